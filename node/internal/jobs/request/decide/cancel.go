package decide

import (
	"errors"
	"maps"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Cancel ends these subtasks, or the whole job if none is given. It is done once that would
// survive a crash, and their commands have stopped on every node that answers.
func (m *Manager) Cancel(subtasks []int, done func(error)) {
	m.inTurn(done, func(answer func(error)) {
		if err := m.checkSubtasks(subtasks); err != nil {
			answer(err)
		} else if len(subtasks) > 0 {
			m.cancelSome(subtasks, answer)
		} else {
			m.cancelAll(answer)
		}
	})
}

func (m *Manager) cancelAll(answer func(error)) {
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
	if m.run != nil {
		m.run.halt()
	} else {
		m.cancelEntries(nil)
	}
}

func (m *Manager) cancelSome(subtasks []int, answer func(error)) {
	m.awaitingStops = answer
	if !m.working() {
		m.cancelEntries(subtasks)
		return
	}
	r := m.run
	// A subtask that is being remade has succeeded and must stay so, although the record has it as open.
	subtasks = slices.DeleteFunc(slices.Clone(subtasks), func(s int) bool { return m.latest(s).Remaking() })
	awaited := map[int]int{}
	for _, s := range subtasks {
		if p := r.record.Progress(s); p.State == job.StateRunning && r.nodes[p.Node].halts() {
			r.stopping[s], awaited[s] = p.Node, p.Attempts
		}
	}
	r.record.CancelSubtasks(subtasks)
	r.after(r.job.LongestGrace()+closePatience, func() {
		// By now a later attempt may be stopping.
		maps.DeleteFunc(r.stopping, func(s int, _ job.Peer) bool { return awaited[s] == r.record.Progress(s).Attempts })
	})
}

// cancelEntries cancels subtasks directly in the next commit. It is for a job with no run, or one that is closing.
func (m *Manager) cancelEntries(subtasks []int) {
	for s := range m.each(subtasks) {
		if !m.latest(s).State.Ended() {
			m.edit(s).State = job.StateCancelled
		}
	}
}

// applyCancelledMark comes after a failed commit of a job that is marked as cancelled. After a crash the mark would cancel every
// subtask with no stored end, so the ledger may show those as cancelled now. What users see must then stand, so the changes that
// wait for the next commit are made to agree.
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
		n.halting = n.halts()
	}
	for _, s := range r.m.Running() {
		p := r.record.Progress(s)
		if n := r.nodes[p.Node]; n.halting {
			r.stopping[s] = n.id
		} else if n.linked() {
			n.session.dropAtOnce(job.Attempt{Subtask: s, Number: p.Attempts})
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

// dropAtOnce stops a command on a node of the first release, which cannot halt. A result that is known to be there stays.
func (s *NodeSession) dropAtOnce(a job.Attempt) {
	if s.pulls[a] == nil {
		s.node.send(&wire.ToNode{Kind: &wire.ToNode_Drop{Drop: wire.PackAttempts([]job.Attempt{a})}})
	}
}

func (s *NodeSession) heardWhileClosing(message *wire.FromNode) {
	r := s.run
	switch kind := message.GetKind().(type) {
	case *wire.FromNode_Started:
		a := kind.Started.GetAttempt().Unpack()
		if r.record.Given(s.node.id, a) && a.Number > r.m.latest(a.Subtask).Attempts {
			r.m.edit(a.Subtask).Attempts = a.Number
		}
		if !s.node.halting {
			s.dropAtOnce(a)
		}
	case *wire.FromNode_Result:
		if s.node.halting {
			s.resulted(kind.Result)
		}
	case *wire.FromNode_Halted:
		s.halted = true
	}
	s.endHaltIfDone()
}

// endHalt stops waiting for a node's last output.
func (r *run) endHalt(n *node) {
	n.halting, r.m.hurry = false, r.m.hurry || n.halting
	maps.DeleteFunc(r.stopping, func(_ int, on job.Peer) bool { return on == n.id })
}

func (s *NodeSession) endHaltIfDone() {
	if s.halted && s.node.halting && len(s.pulls) == 0 {
		s.run.endHalt(s.node)
	}
}

// wantsLastOutput reports whether an attempt is the one that a cancellation stopped. Word of its start may not have come in time.
func (s *NodeSession) wantsLastOutput(a job.Attempt) bool {
	p := s.run.record.Progress(a.Subtask)
	wasRunning := s.run.stopping[a.Subtask] == s.node.id && a.Number == p.Attempts
	justStarted := s.node.halting && a.Number == p.Attempts+1
	return p.State == job.StateCancelled && (wasRunning || justStarted) && !s.run.m.latest(a.Subtask).Remaking()
}

// keepLastOutput takes in the result of a command that a cancellation stopped.
func (s *NodeSession) keepLastOutput(result *wire.Result, archive *ledger.Archive) {
	if archive != nil || result.GetOutput() != nil {
		s.describe(result, archive).Cause = ""
		s.run.keepOutput(result, archive)
	}
	delete(s.run.stopping, attemptOf(result).Subtask)
}
