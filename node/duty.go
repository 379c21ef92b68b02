package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

func (n *Node) applyDuty() {
	n.tiers.requests.SetDrained(n.duty.Drained())
	n.tiers.serviceNode.Refuse(n.offDutyError())
	if n.duty.Off() == "" {
		n.watches.Return()
	}
}

// offDutyError is what the peer tells those who bring it work, or nil.
func (n *Node) offDutyError() error {
	why := n.duty.Off()
	if why == "" {
		return nil
	}
	return wire.OffDuty("it " + why.Explain(n.resources.Whole().Name))
}

// offDutyFor says nothing to a submitter who would be refused in any case, and so should not wait.
func (n *Node) offDutyFor(submitter overlay.ID) overlay.OffDuty {
	if submitter != "" && !n.allows(peer.ID(submitter)) {
		return ""
	}
	return n.duty.Off()
}

// refusesJobs says why the peer takes no job that is handed to it, if it does not.
// A drained one takes a job that will wait, since a user with no peer has nowhere else to leave it.
func (n *Node) refusesJobs(queue bool) error {
	switch {
	case n.draining.Load():
		return errors.New("it is shutting down: it is draining its commands, and takes no new job")
	case n.duty.Drained() && !queue:
		return fmt.Errorf("it %s; with --queue it holds the job until a machine can run it", overlay.Drained.Explain(n.resources.Whole().Name))
	}
	return nil
}

// advertised is the machine as others see it. Off duty, nothing of it is free.
func (n *Node) advertised() space.Machine {
	machine := n.resources.Live()
	if n.duty.Off() != "" {
		for key := range machine.Free {
			machine.Free[key] = 0
		}
	}
	return machine
}

// recallDuty comes before the peer can be reached.
func (n *Node) recallDuty(context.Context) error {
	n.duty.OnChange = n.applyDuty
	if n.role != rolePeer {
		return nil
	}
	n.duty.Folder = n.way.Folder
	return n.duty.Recall(n.settings.WhenIdle > 0, n.log)
}

func (n *Node) startOwnerWatch(context.Context) error {
	if n.role != rolePeer {
		return nil
	}
	apply, err := n.ownerWatch.Prepare(n.settings.WhenIdle)
	if err == nil {
		apply()
	}
	return err
}
