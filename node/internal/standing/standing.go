// Package standing follows how a peer stands with its fleet, and tells its user of trouble.
package standing

import (
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/doctor"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/overlay"
)

// remindEvery is how often the user is told again of a trouble that lasts.
const remindEvery = time.Minute

// Standing is how a peer stands with its fleet, as the overlay reports it.
type Standing struct {
	joined      chan struct{}
	failed      chan error
	placed      chan struct{}
	bookChanged chan struct{}

	mu      sync.Mutex
	trouble *doctor.Finding // what keeps the peer out of the fleet
	told    map[notice]time.Time
}

// A notice is a kind of trouble with one peer.
type notice struct {
	kind overlay.EventKind
	peer overlay.ID
}

// New is the standing of a peer that has not joined.
func New() *Standing {
	return &Standing{
		joined: make(chan struct{}), failed: make(chan error, 1), placed: make(chan struct{}, 1), bookChanged: make(chan struct{}, 1),
		told: make(map[notice]time.Time),
	}
}

// Joined is closed when the peer has first joined.
func (s *Standing) Joined() <-chan struct{} { return s.joined }

// Placed gets a value when the peer joins, and when it joins again at another point.
func (s *Standing) Placed() <-chan struct{} { return s.placed }

// BookChanged gets a value when the book is worth saving.
func (s *Standing) BookChanged() <-chan struct{} { return s.bookChanged }

// Failed yields an error if the peer can never be a member.
func (s *Standing) Failed() <-chan error { return s.failed }

// Fail passes an error to Failed, unless one waits there already.
func (s *Standing) Fail(err error) { routine.Offer(s.failed, err) }

// HasJoined reports whether Joined is closed.
func (s *Standing) HasJoined() bool {
	select {
	case <-s.joined:
		return true
	default:
		return false
	}
}

// worthTelling reports whether the user has not heard of an event lately.
// Other peers can cause events, so only so many are told at a time.
func (s *Standing) worthTelling(event overlay.Event) bool {
	const most = 32
	s.mu.Lock()
	defer s.mu.Unlock()
	for old, at := range s.told {
		if time.Since(at) > remindEvery {
			delete(s.told, old)
		}
	}
	key := notice{event.Kind, event.Peer.ID}
	if _, told := s.told[key]; told || len(s.told) >= most {
		return false
	}
	s.told[key] = time.Now()
	return true
}

func (s *Standing) setTrouble(trouble *doctor.Finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trouble = trouble
}

// Trouble is what keeps the peer out of its fleet, or nil.
func (s *Standing) Trouble() *doctor.Finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trouble
}
