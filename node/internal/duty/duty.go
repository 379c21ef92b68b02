// Package duty decides whether a peer takes new work: not while it is drained, or while its machine's owner is using it.
package duty

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/overlay"
)

// State is whether a peer takes new work. Anyone may read it at any time, the overlay's loop too.
type State struct {
	// Folder keeps the peer drained over a restart. It is empty for a peer that owns none.
	Folder state.Folder
	// OnChange is called after each change, and never twice at once.
	OnChange func()

	changing       sync.Mutex
	drained, inUse atomic.Bool
}

// Recall comes before the peer can be reached, so that a drained one never takes work in the moment after its start.
// A machine whose owner is watched for counts as in use until it is seen to be idle.
func (s *State) Recall(whenIdle bool, log *slog.Logger) error {
	drained, err := s.Folder.Drained()
	if errors.Is(err, state.ErrLaterFormat) {
		return rpc.Invalid(err)
	} else if err != nil {
		log.Warn("taking this peer to be drained", "cause", err)
	}
	if drained {
		log.Warn("this peer is drained, and takes no work until `orthant resume`")
	}
	s.drained.Store(drained)
	s.inUse.Store(whenIdle)
	return nil
}

// Off says why the peer takes no work, and is empty if it does.
func (s *State) Off() overlay.OffDuty {
	switch {
	case s.drained.Load():
		return overlay.Drained
	case s.inUse.Load():
		return overlay.InUse
	}
	return ""
}

// Drained reports whether the peer has been told to take no work.
func (s *State) Drained() bool { return s.drained.Load() }

// SetDrained reports whether that is a change. It is on disk before it takes effect.
func (s *State) SetDrained(drained bool) (changed bool, err error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.drained.Load() == drained {
		return false, nil
	}
	if s.Folder != "" {
		if err := s.Folder.SaveDrained(drained); err != nil {
			return false, fmt.Errorf("nothing has changed, since the state folder cannot be written: %w", err)
		}
	}
	s.drained.Store(drained)
	s.OnChange()
	return true, nil
}

// SetInUse reports whether that is a change.
func (s *State) SetInUse(inUse bool) (changed bool) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if changed = s.inUse.Swap(inUse) != inUse; changed {
		s.OnChange()
	}
	return changed
}
