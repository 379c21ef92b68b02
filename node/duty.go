package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// duty is whether a peer takes new work. Anyone may read it; changes are made under mu, and end in applyDuty.
type duty struct {
	mu             sync.Mutex
	drained, inUse atomic.Bool
}

func (d *duty) off() overlay.OffDuty {
	switch {
	case d.drained.Load():
		return overlay.Drained
	case d.inUse.Load():
		return overlay.InUse
	}
	return ""
}

// recallDuty comes before the peer can be reached, so that a drained one never takes work in the moment after its start.
func (n *Node) recallDuty(context.Context) error {
	if n.role != rolePeer {
		return nil
	}
	drained, err := n.settings.folder.Drained()
	if errors.Is(err, state.ErrLaterFormat) {
		return invalid(err)
	} else if err != nil {
		n.log.Warn("taking this peer to be drained", "cause", err)
	}
	if drained {
		n.log.Warn("this peer is drained, and takes no work until `orthant resume`")
	}
	n.duty.drained.Store(drained)
	n.duty.inUse.Store(n.settings.WhenIdle > 0)
	return nil
}

// setDrained reports whether that is a change. It is on disk before it takes effect.
func (n *Node) setDrained(drained bool) (changed bool, err error) {
	n.duty.mu.Lock()
	defer n.duty.mu.Unlock()
	if n.duty.drained.Load() == drained {
		return false, nil
	}
	if n.role == rolePeer {
		if err := n.settings.folder.SaveDrained(drained); err != nil {
			return false, fmt.Errorf("nothing has changed, since the state folder cannot be written: %w", err)
		}
	}
	n.duty.drained.Store(drained)
	n.applyDuty()
	return true, nil
}

func (n *Node) setInUse(inUse bool) (changed bool) {
	n.duty.mu.Lock()
	defer n.duty.mu.Unlock()
	if changed = n.duty.inUse.Swap(inUse) != inUse; changed {
		n.applyDuty()
	}
	return changed
}

func (n *Node) applyDuty() {
	n.tiers.requests.SetDrained(n.duty.drained.Load())
	n.tiers.worker.Refuse(n.offDutyError())
	if n.duty.off() == "" {
		n.watches.Return()
	}
}

// offDutyError is what the peer tells those who bring it work, or nil.
func (n *Node) offDutyError() error {
	why := n.duty.off()
	if why == "" {
		return nil
	}
	return wire.OffDuty("it " + why.Explain(n.resources.described().whole.Name))
}

// offDutyFor says nothing to a submitter who would be refused in any case, and so should not wait.
func (n *Node) offDutyFor(submitter overlay.ID) overlay.OffDuty {
	if submitter != "" && !n.allows(peer.ID(submitter)) {
		return ""
	}
	return n.duty.off()
}

// refusesJobs says why the peer takes no job that is handed to it, if it does not.
// A drained one takes a job that will wait, since a user with no peer has nowhere else to leave it.
func (n *Node) refusesJobs(queue bool) error {
	switch {
	case n.draining.Load():
		return errors.New("it is shutting down: it is draining its commands, and takes no new job")
	case n.duty.drained.Load() && !queue:
		return fmt.Errorf("it %s; with --queue it holds the job until a machine can run it", overlay.Drained.Explain(n.resources.described().whole.Name))
	}
	return nil
}

// advertised is the machine as others see it. Off duty, nothing of it is free.
func (n *Node) advertised() space.Machine {
	machine := n.resources.machine()
	if n.duty.off() != "" {
		for key := range machine.Free {
			machine.Free[key] = 0
		}
	}
	return machine
}

// dutyFindings is the part of Doctor that says why a sound peer runs nothing.
func dutyFindings(info Info) []Finding {
	note := Finding{Kind: FindingNote, Subject: info.ID}
	switch info.OffDuty {
	case overlay.Drained:
		note.Detail, note.Fix = "this peer is drained, and takes no new work", "run `orthant resume`"
	case overlay.InUse:
		note.Detail = "this machine " + overlay.InUse.Explain(info.Name)
		if info.OwnerSign != "" {
			note.Detail += "; the last sign was " + info.OwnerSign
		}
	default:
		return nil
	}
	return []Finding{note}
}
