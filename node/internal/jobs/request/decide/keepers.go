package decide

import (
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// renewKeptEvery leaves enough of a lease, whenever the leader vanishes, for an election of 5 s.
const renewKeptEvery = 1500 * time.Millisecond

// Keepers is the group that holds the job's ledger, as its leader sees it.
type Keepers interface {
	// Rosters is the chain that shows other peers that this one is a keeper. It is empty if the job never had others.
	Rosters() []*wire.Signed
	// Leads reports whether, at this instant, no other keeper can have been elected. Only then may a lease be renewed.
	Leads() bool
	// Kept reports whether another keeper could take over, or is about to be able to.
	Kept() bool
}

// alone stands for the keepers of a job that can have none but this peer.
type alone struct{}

func (alone) Rosters() []*wire.Signed { return nil }
func (alone) Leads() bool             { return true }
func (alone) Kept() bool              { return false }

// isKeeper reports whether this peer may lead the job whichever request manager that names.
func (m *Manager) isKeeper() bool {
	return m.config.Keepers != nil && m.config.Durable && m.ledger.Header().GetDurable()
}

// standsIn reports that this peer leads a job which another took. Peers of the first release then refuse it.
func (r *run) standsIn() bool { return r.job.RequestManager != r.m.self() }

func (r *run) renewals() (every time.Duration, allowed bool) {
	if r.kept {
		return renewKeptEvery, r.m.keepers.Leads()
	}
	return job.RenewEvery, r.m.keepers.Leads()
}

// NodesKnowKept reports that every node knows that the job has other keepers, and so will not extend its own lease when this
// peer's process ends. Until then no other keeper may get a vote: it could be elected, and give away work that still runs.
func (m *Manager) NodesKnowKept() bool {
	if m.run == nil {
		return len(m.ledger.Nodes()) == 0
	}
	for _, n := range m.run.nodes {
		if n.mayExtend {
			return false
		}
	}
	return true
}

// reviewKept tells the linked nodes when the job has become kept, or has ceased to be.
func (r *run) reviewKept() {
	kept := r.m.keepers.Kept()
	if kept == r.kept {
		return
	}
	r.kept = kept
	for _, n := range r.sortedNodes() {
		if n.linked() {
			n.session.tellKept()
		}
	}
}

func (s *NodeSession) tellKept() {
	r, n := s.run, s.node
	switch {
	case s.kept == r.kept:
	case s.edition >= wire.EditionKeeps:
		s.kept, n.mayExtend = r.kept, true
		s.unconfirmed++
		n.send(&wire.ToNode{Kind: &wire.ToNode_Kept{Kept: r.kept}})
	case r.kept:
		// A node of the first release stops extending leases only when it is greeted with no address to check.
		s.hangUp()
		r.record.NodeInterrupted(r.now(), n.id)
		r.greet(n)
	}
}

// confirmKept takes the answer to a greeting, or to a later change. Only the answer to the last one counts.
func (s *NodeSession) confirmKept() {
	if s.unconfirmed = max(0, s.unconfirmed-1); s.unconfirmed == 0 && s.kept {
		s.node.mayExtend = false
	}
}
