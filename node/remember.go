package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/space"
)

// saveInterval is the least time between two writes of the book.
const saveInterval = time.Second

// recallFleet fills in from the state folder what the configuration leaves out.
// A saved swarm key holds until another is given: forgetting a flag must never
// open a fleet.
func (n *Node) recallFleet() error {
	s := &n.settings
	saved, err := s.folder.Fleet()
	if err != nil {
		return err
	}
	s.port, s.firstRun = saved.Port, saved.SwarmKey == nil && saved.Axes == nil
	if s.SwarmKey == nil && s.Join == "" {
		s.SwarmKey = saved.SwarmKey
	}
	if s.SwarmKey == nil && saved.SwarmKey != nil {
		n.log.Warn("the token is for an open fleet, to which anyone can connect; on joining it, this folder forgets the swarm key of its closed one")
	}
	if !slices.Equal(s.SwarmKey, saved.SwarmKey) {
		return nil // the rest belongs to another fleet
	}
	given := len(s.bootstrap) > 0
	if !given {
		s.bootstrap = saved.Bootstrap
	}
	// A token with a secret names the very fleet that the folder is in. Other peers that are given may be of another.
	if s.Axes == nil && (!given || s.invited.secret != nil) {
		s.Axes = saved.Axes
	}
	if s.book, err = s.folder.Book(); err != nil {
		s.keepBook = errors.Is(err, state.ErrLaterFormat)
		n.log.Warn("starting without the saved peers", "cause", err)
	}
	return nil
}

func (n *Node) saveFleet(axes space.Axes) error {
	s := n.settings
	return s.folder.SaveFleet(state.Fleet{SwarmKey: s.SwarmKey, Bootstrap: s.bootstrap, Axes: axes, Port: s.port, Trust: n.lists.Load().trust})
}

// A scribe writes a peer's fleet and book to its state folder. What it cannot
// write, as on a full disk, it tries again, and the old file stays whole.
type scribe struct {
	node *Node
	// joined is set once the peer has, since only then is there a book to save.
	joined   bool
	fleetDue bool
	failing  bool
}

// startRemembering saves at once what a new peer was told. A folder that
// remembers a fleet keeps it until the peer has joined, so that a start with a
// wrong key, address or axes loses nothing.
func (n *Node) startRemembering() {
	s := &scribe{node: n, fleetDue: n.settings.firstRun}
	s.save()
	n.tasks.Go(s.keepUp)
}

// keepUp saves after each change, and once more when the peer closes.
func (s *scribe) keepUp() {
	for open := true; open; {
		open = s.awaitChange()
		if !s.joined && s.node.standing.hasJoined() {
			s.joined, s.fleetDue = true, true
		}
		if s.joined && s.node.standing.fleetChanged.Swap(false) {
			s.fleetDue = true
		}
		s.save()
	}
}

// awaitChange reports false when the peer closes.
func (s *scribe) awaitChange() bool {
	n := s.node
	if s.failing {
		return n.sleep(saveInterval)
	}
	changed := n.standing.joined
	if s.joined {
		changed = n.standing.bookChanged
		n.sleep(saveInterval)
	}
	select {
	case <-changed:
	case <-n.ctx.Done():
	}
	return n.ctx.Err() == nil
}

// save tells the user when writing begins to fail, and when it works again.
func (s *scribe) save() {
	err := s.write()
	switch {
	case err != nil && !s.failing:
		s.node.log.Warn("cannot save what is needed to rejoin after a restart; the peer goes on, and keeps trying", "cause", err)
	case err == nil && s.failing:
		s.node.log.Info("saved what is needed to rejoin after a restart")
	}
	s.failing = err != nil
}

// write saves the book only after the fleet, whose swarm key its peers need.
func (s *scribe) write() error {
	if s.fleetDue {
		if err := s.writeFleet(); err != nil {
			return err
		}
		s.fleetDue = false
	}
	if !s.joined || s.node.settings.keepBook {
		return nil
	}
	book, err := s.node.member.Book(context.Background())
	if err != nil {
		return err
	}
	return s.node.settings.folder.SaveBook(book)
}

func (s *scribe) writeFleet() error {
	if !s.joined {
		return s.node.saveFleet(nil)
	}
	table, err := s.node.member.Table(context.Background())
	if err != nil {
		return err
	}
	return s.node.saveFleet(table.Axes)
}
