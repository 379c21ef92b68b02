package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/orthant/orthant/node/internal/federation"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// A Tender is how a subtask fared under one of the tender policies.
type Tender struct {
	// Contract is the latest one, and nil while there is none.
	Contract *Contract `json:"contract"`
	// Rejections are from the federations that were asked before, in order.
	Rejections []Rejection `json:"rejections,omitempty"`
}

// A Contract binds a subtask to the agent that won it.
type Contract struct {
	// Federation is empty for the peers that are in none.
	Federation string `json:"federation"`
	Agent      string `json:"agent"`
	// End is when the agent planned to end it, in seconds after submission. It is never past the
	// deadline, and is 0 behind work of unknown length.
	End float64 `json:"end"`
	// Bids holds the highest few, highest first.
	Bids []Bid `json:"bids"`
}

// A Bid is what an agent offered for a subtask that it expected to take that many seconds.
type Bid struct {
	Agent   string  `json:"agent"`
	Value   float64 `json:"value"`
	Seconds float64 `json:"seconds"`
}

// A Rejection is a federation's reason for not taking a subtask.
type Rejection struct {
	Federation string `json:"federation"`
	Reason     string `json:"reason"`
}

func newTender(t *wire.Tender) *Tender {
	if t == nil {
		return nil
	}
	tender := new(Tender)
	if c := t.GetContract(); c != nil {
		tender.Contract = &Contract{Federation: t.GetFederation(), Agent: c.GetAgent(), End: seconds(c.GetEndNanos()), Bids: []Bid{}}
		for _, bid := range c.GetBids() {
			tender.Contract.Bids = append(tender.Contract.Bids, Bid{bid.GetAgent(), bid.GetValue(), bid.GetSeconds()})
		}
	}
	for _, r := range t.GetRejections() {
		tender.Rejections = append(tender.Rejections, Rejection{r.GetFederation(), r.GetReason()})
	}
	return tender
}

func (n *Node) serveTenders(context.Context) error {
	n.tenders = federation.New(federation.Config{
		Mesh: n.mesh, Gossip: n.gossip, Federation: federation.Of(n.resources.Whole()), Offer: n.offer,
		Entrusts: (&tier.Peer{Users: n.users()}).Entrusts,
	})
	return nil
}

// offer says how this machine would serve a task. Only what it has granted counts against it: like
// any other work, a contract is not held back by what else the host's processors do.
func (n *Node) offer(terms federation.Terms) (job.Machine, error) {
	machine := n.resources.Whole()
	switch offDuty := n.offDutyError(); {
	case offDuty != nil:
		return job.Machine{}, offDuty
	case n.role == roleVisitor || !n.takes(terms.Submitter):
		return job.Machine{}, errors.New("it takes no work from this submitter")
	case !terms.Requirement.Fits(machine):
		return job.Machine{}, fmt.Errorf("it does not meet %s", terms.Requirement)
	}
	granted, idle := n.resources.Granted(), true
	whole := machine.Free
	machine.Free = space.Amounts{}
	for key, amount := range whole {
		machine.Free[key], idle = max(0, amount-granted[key]), idle && granted[key] == 0
	}
	demand := terms.Requirement.Demand()
	demand[space.CPU] = cmp.Or(demand[space.CPU], 1)
	offer := tier.MachineOf(overlay.Match{Machine: machine}, demand)
	if idle {
		// A machine that is smaller than the demand still has its one slot.
		offer.FreeSlots = offer.Slots
	}
	return offer, nil
}
