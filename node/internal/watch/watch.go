package watch

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// ErrTooMany ends a watch that more than MaxMachines fit.
var ErrTooMany = fmt.Errorf("more machines fit than the limit of %d for one watch; narrow the requirement", MaxMachines)

// A State is where a fitting machine stands.
type State int

// The states. A machine that a watch has not heard from yet has none.
const (
	Matching State = iota + 1
	// Busy means that it would match if it were idle.
	Busy
	// Left means that it said it was going.
	Left
	// Lost means that it died, fell silent or was cut off.
	Lost
)

// A Query says what to watch.
type Query struct {
	Requirement space.Requirement
	// ByCapacity ignores load, so no machine is ever Busy.
	ByCapacity bool
	// Submitter, if set, limits the watch to peers that would take its work.
	Submitter overlay.ID
}

// A Change is a machine's step from one state to another.
type Change struct {
	overlay.Match
	From, To State
	// Present means that the machine was there when the watch began, and that this is its first state.
	Present bool
}

// Appearances calls found, on this goroutine, with each machine that fits the query now, and then
// with each that appears or comes back. It may name one twice. It follows none of them, so it suits
// a job, which queues at a busy machine. It returns when ctx ends or the service closes.
func (s *Service) Appearances(ctx context.Context, q Query, found func(overlay.Match)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	return s.runFinder(ctx, q, func(matches []overlay.Match) error {
		for _, match := range matches {
			found(match)
		}
		return nil
	})
}

type watcher struct {
	*Service
	query     Query
	followers map[overlay.ID]*follower
	reports   chan report
	running   sync.WaitGroup
}

// Watch calls changed, on this goroutine, at each change in the state of a machine that fits the
// query. It returns when ctx ends, the service closes, changed fails, or the first lookup does.
func (s *Service) Watch(ctx context.Context, q Query, changed func(Change) error) error {
	w := &watcher{Service: s, query: q, followers: map[overlay.ID]*follower{}, reports: make(chan report)}
	defer w.running.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.ctx, func() { cancel(errors.New("the peer has stopped")) })()

	surveys := make(chan []overlay.Match)
	w.running.Go(func() {
		cancel(s.runFinder(ctx, q, func(matches []overlay.Match) error {
			if len(matches) > MaxMachines {
				return ErrTooMany
			}
			select {
			case surveys <- matches:
			case <-ctx.Done():
			}
			return nil
		}))
	})
	for first := true; ; {
		select {
		case matches := <-surveys:
			for _, match := range matches {
				w.found(ctx, match, first)
			}
			first = false
		case r := <-w.reports:
			if change, ok := w.apply(r); ok {
				if err := changed(change); err != nil {
					return err
				}
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// found follows a machine, afresh if it was lost: it may be back with other addresses or hardware.
func (w *watcher) found(ctx context.Context, match overlay.Match, present bool) {
	f := &follower{match: match, present: present}
	if old := w.followers[match.Contact.ID]; old != nil {
		if old.state != Lost {
			return
		}
		old.stop()
		f.state = Lost
	}
	ctx, f.stop = context.WithCancel(ctx)
	w.followers[match.Contact.ID] = f
	w.running.Go(func() { w.follow(ctx, f, membership.AddrInfo(match.Contact)) })
}

func (w *watcher) apply(r report) (change Change, ok bool) {
	f := r.from
	if w.followers[f.match.Contact.ID] != f {
		return change, false
	}
	if r.last {
		f.stop()
		delete(w.followers, f.match.Contact.ID)
	}
	if r.state == Matching || r.state == Busy {
		f.match.Machine.Free = r.free
	}
	change = Change{Match: f.match, From: f.state, To: r.state, Present: f.present}
	f.state, f.present = r.state, false
	return change, change.From != change.To
}
