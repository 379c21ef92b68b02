// Package scribe keeps in a peer's state folder what the peer needs to rejoin its fleet after a restart.
package scribe

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/joining"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/node/internal/standing"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/space"
)

// saveInterval is the least time between two writes of the book.
const saveInterval = time.Second

// Config is the peer that a Scribe writes for.
type Config struct {
	Way      joining.Way
	Recalled joining.Recalled
	Standing *standing.Standing
	Member   *membership.Member
	// Trust returns the peers that are trusted now.
	Trust func() []peer.ID
}

// A Scribe tries again what it cannot write, as on a full disk, and the old file stays whole meanwhile.
type Scribe struct {
	Config
	trustChanged chan struct{}
	// joined is set once the peer has, since only then is there a book to save.
	joined   bool
	fleetDue bool
	failing  bool
}

// New saves at once what a new peer was told. A folder that remembers a fleet keeps it until
// the peer has joined, so that a start with a wrong key, address or axes loses nothing.
func New(config Config) *Scribe {
	s := &Scribe{Config: config, trustChanged: make(chan struct{}, 1), fleetDue: config.Recalled.FirstRun}
	s.save()
	return s
}

// TrustChanged returns at once.
func (s *Scribe) TrustChanged() { routine.Wake(s.trustChanged) }

// KeepUp saves after each change, and once more when the peer closes.
func (s *Scribe) KeepUp(ctx context.Context) {
	for open := true; open; {
		open = s.awaitChange(ctx)
		if !s.joined && s.Standing.HasJoined() {
			s.joined, s.fleetDue = true, true
		}
		// A change of trust may have come together with the closing, or with a failure.
		if s.joined && len(s.trustChanged) > 0 {
			<-s.trustChanged
			s.fleetDue = true
		}
		s.save()
	}
}

// awaitChange reports false when the peer closes.
func (s *Scribe) awaitChange(ctx context.Context) bool {
	if s.failing {
		return routine.Sleep(ctx, saveInterval)
	}
	changed, trustChanged := s.Standing.Joined(), (<-chan struct{})(nil)
	if s.joined {
		changed, trustChanged = s.Standing.BookChanged(), s.trustChanged
		routine.Sleep(ctx, saveInterval)
	}
	select {
	case <-changed:
	case <-trustChanged:
		s.fleetDue = true
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// save tells the user when writing begins to fail, and when it works again.
func (s *Scribe) save() {
	err := s.write()
	switch {
	case err != nil && !s.failing:
		s.Way.Log.Warn("cannot save what is needed to rejoin after a restart; the peer goes on, and keeps trying", "cause", err)
	case err == nil && s.failing:
		s.Way.Log.Info("saved what is needed to rejoin after a restart")
	}
	s.failing = err != nil
}

// write saves the book only after the fleet, whose swarm key its peers need.
func (s *Scribe) write() error {
	if s.fleetDue {
		if err := s.writeFleet(); err != nil {
			return err
		}
		s.fleetDue = false
	}
	if !s.joined || s.Recalled.KeepBook {
		return nil
	}
	book, err := s.Member.Book(context.Background())
	if err != nil {
		return err
	}
	return s.Way.Folder.SaveBook(book)
}

func (s *Scribe) writeFleet() error {
	if !s.joined {
		return s.saveFleet(nil)
	}
	table, err := s.Member.Table(context.Background())
	if err != nil {
		return err
	}
	return s.saveFleet(table.Axes)
}

func (s *Scribe) saveFleet(axes space.Axes) error {
	return s.Way.Folder.SaveFleet(state.Fleet{SwarmKey: s.Way.SwarmKey, Bootstrap: s.Way.Bootstrap, Axes: axes, Port: s.Recalled.Port, Trust: s.Trust()})
}
