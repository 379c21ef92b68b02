package decide

import (
	"errors"
	"maps"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Cancel is done once the cancellation would survive a crash, and the job's commands have stopped on every node that answers.
func (m *Manager) Cancel(done func(error)) {
	m.requests.take(func(finished func()) {
		answer := func(err error) {
			done(err)
			finished()
		}
		m.config.Disk.MarkCancelled(func(unmarked error) {
			if unmarked == nil {
				m.mark = ledger.Cancelled
			}
			m.commit(func(unstored error) {
				if unmarked != nil && unstored != nil {
					answer(errors.Join(unstored, unmarked))
					return
				}
				m.afterRun(func() { answer(nil) })
			})
		})
		// The mark may queue behind a slow commit, and commands must not start meanwhile.
		m.cancelSubtasks()
	})
}

func (m *Manager) cancelSubtasks() {
	if m.run != nil {
		m.run.halt()
		return
	}
	for s := range m.job.Subtasks {
		if !m.latest(s).State.Ended() {
			m.edit(s).State = job.StateCancelled
		}
	}
}

// applyCancelledMark follows a commit that failed. After a crash the mark would cancel whatever has no stored end,
// so users may be told that now. What they are told must then stand, so the changes that wait are made to agree.
func (m *Manager) applyCancelledMark() {
	cancelled := map[int]*ledger.Entry{}
	for s, waiting := range m.next.Entries {
		switch stored := m.ledger.Entry(s); {
		case m.run != nil && m.run.stopping[s] != "":
		case !stored.State.Ended():
			waiting.State, waiting.Cause = job.StateCancelled, ""
			cancelled[s] = new(*waiting)
			cancelled[s].Output = 0
		case stored.State != waiting.State && stored.State != job.StateDone:
			// A retry that was never stored. The numbers that it gave out are spent all the same.
			stored.Attempts = waiting.Attempts
			*waiting = stored
			delete(m.next.Outputs, s)
		}
	}
	m.ledger.Apply(ledger.Change{Entries: cancelled, Summary: m.summaryWith(cancelled)})
}

// halt cancels a run. Each node first stops its commands and hands in what they printed, and is only
// then told to forget the job. Until then those subtasks are not stored, so that users see each end with its output.
func (r *run) halt() {
	if r.closing {
		return
	}
	for _, n := range r.nodes {
		n.halting = n.linked() && n.session.edition >= wire.EditionHalts
	}
	for s := range r.running {
		if id := r.record.Progress(s).Node; r.nodes[id].halting {
			r.stopping[s] = id
		}
	}
	r.record.Cancel()
	r.close()
	r.after(r.job.LongestGrace()+closePatience, func() {
		for _, n := range r.sortedNodes() {
			if n.halting {
				n.session.hangUp()
			}
		}
	})
}

// endHalt stops waiting for a node's last output.
func (r *run) endHalt(n *node) {
	if !n.halting {
		return
	}
	n.halting, r.m.hurry = false, true
	n.send(&wire.ToNode{Kind: &wire.ToNode_Close{}})
	maps.DeleteFunc(r.stopping, func(_ int, on job.Peer) bool { return on == n.id })
}

func (s *NodeSession) endHaltIfDone() {
	if s.halted && len(s.pulls) == 0 {
		s.run.endHalt(s.node)
	}
}

// wantsLastOutput reports whether an attempt is the one that a cancellation stopped. Word of its start may not have come in time.
func (s *NodeSession) wantsLastOutput(a job.Attempt) bool {
	p := s.run.record.Progress(a.Subtask)
	justStarted := p.Node == "" && a.Number == p.Attempts+1
	return s.node.halting && p.State == job.StateCancelled && (p.Node == s.node.id && a.Number == p.Attempts || justStarted)
}

// keepLastOutput takes in the result of a command that a cancellation stopped.
func (s *NodeSession) keepLastOutput(result *wire.Result, archive *ledger.Archive) {
	a := attemptOf(result)
	s.describe(result, archive).Cause = ""
	s.run.keep(result, archive)
	delete(s.run.stopping, a.Subtask)
}
