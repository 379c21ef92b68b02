package decide

import (
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// closePatience is how long nodes get to kill a job's commands and say so.
const closePatience = 4 * time.Second

// close ends the work of the other tiers. Nodes keep what they hold until closeNodes.
func (r *run) close() {
	if r.closing {
		return
	}
	r.closing, r.m.hurry = true, true
	r.dischargeAll()
	for _, n := range r.sortedNodes() {
		switch {
		case n.halting:
			n.send(&wire.ToNode{Kind: &wire.ToNode_Halt{}})
		case !n.linked():
			n.session.hangUp()
		}
	}
}

// closeNodes lets nodes forget the job, once no crash here could make their results wanted again.
func (r *run) closeNodes() {
	m := r.m
	stored := m.writing == nil && len(m.next.Entries) == 0 || m.problems.commitStalled
	// A job that is not durable would be cancelled after a crash.
	if !r.closing || m.config.Durable && (!m.ledger.Ended() || !stored) {
		return
	}
	for _, n := range r.sortedNodes() {
		if n.linked() && !n.halting && !n.closed {
			n.closed = true
			n.send(&wire.ToNode{Kind: &wire.ToNode_Close{}})
		}
	}
}

// windDown ends a closing run once each node has let go of the job, or has had the time to.
func (r *run) windDown() {
	if !r.windingDown {
		r.windingDown = true
		r.after(closePatience, r.end)
	}
	r.endIfAlone()
}

func (r *run) endIfAlone() {
	if !r.windingDown {
		return
	}
	for _, n := range r.nodes {
		if n.session != nil {
			return
		}
	}
	r.end()
}

// end finishes the run with a last commit. A node that has not let go of the job stays enrolled, so that the next run asks it what
// it holds, or waits out its lease.
func (r *run) end() {
	m := r.m
	if m.run != r {
		return
	}
	m.setAside = m.evidence()
	if r.hangUpAll(); r.closing {
		r.partWithNodes()
	}
	// If this fails, the job resumes from what is on disk.
	m.commit(func(error) {
		m.endFleet()
		for _, tell := range r.awaitingEnd {
			tell()
		}
	})
}

func (r *run) partWithNodes() {
	settled := r.record.Settled()
	if settled {
		r.forgetStruck()
	}
	for _, n := range r.sortedNodes() {
		switch {
		case n.leased && !n.left:
			// Its commands are paused only once its lease has run out.
			r.tellGivenUp(n, r.record.Epoch()+1, leaseOutlasted)
		case !n.leased || settled:
			r.m.next.Nodes[n.id] = nil
		}
	}
}

// hangUpAll detaches the run from its Manager and closes its streams, without telling any peer why.
func (r *run) hangUpAll() {
	r.m.run, r.timers = nil, nil
	r.dischargeAll()
	for _, n := range r.sortedNodes() {
		n.halting = false
		n.session.hangUp()
	}
}

func (m *Manager) endFleet() {
	m.config.Disk.ReleaseInputs()
	if m.fleet != nil {
		m.fleet.End()
		m.fleet = nil
	}
}

// afterRun calls then once the present run, if any, has ended.
func (m *Manager) afterRun(then func()) {
	if m.run == nil {
		m.commit(func(error) { then() })
	} else {
		m.run.awaitingEnd = append(m.run.awaitingEnd, then)
	}
}
