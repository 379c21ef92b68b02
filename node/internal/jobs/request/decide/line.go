package decide

import (
	"maps"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/lineup"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Line is the job's place among the jobs that wait in line; see package lineup. It has Flush called when the job's turn may have
// come. NodeLine and ManagerLine are unrelated: they are streams.
type Line interface {
	Join(ticket lineup.Ticket, stage lineup.Stage)
	Call() (called bool, again time.Duration)
	Report(stage lineup.Stage, why *wire.Waiting)
	Reason() *wire.Waiting
	Leave()
}

// inLine is what the line was last told.
type inLine struct {
	joined bool
	stage  lineup.Stage
	why    *wire.Waiting
	// parked is set while the job holds its inputs, and has no run since it waits for its turn.
	parked bool
	// askAt is when a parked job next asks for its turn or, if it has had that and failed, tries again.
	askAt time.Duration
}

// joinLine reports whether the job has to wait. One under a tender policy never does: its bids depend on its deadline.
func (m *Manager) joinLine() (parked bool) {
	if m.config.Line == nil || m.Job().Game != 0 {
		return false
	}
	counts, stage := m.ledger.Counts(), lineup.Moving
	if counts[job.StateRunning]+counts[job.StateDone]+counts[job.StateFailed] == 0 {
		stage = lineup.Waiting
	}
	m.config.Line.Join(lineup.Ticket{
		Kind: m.Job().LedBy(m.self()).Kind(), Submitted: m.ledger.Summary().GetSubmittedUnixNanos(),
		Priority: m.Job().Priority(), Resumed: !m.config.Submitted, Urgent: len(m.ledger.Nodes()) > 0,
	}, stage)
	m.line = inLine{joined: true, stage: stage}
	m.line.parked = stage == lineup.Waiting && !m.called()
	return m.line.parked
}

func (m *Manager) called() bool {
	called, again := m.config.Line.Call()
	if m.line.askAt = again; called {
		m.line.stage = lineup.Starting
	}
	return called
}

func (m *Manager) leaveLine() {
	if m.line.parked {
		m.config.Disk.ReleaseInputs()
	}
	if m.line.joined {
		m.config.Line.Leave()
	}
	m.line = inLine{}
}

// reviewLine returns when it must be called again.
func (m *Manager) reviewLine(now time.Duration) (wake time.Duration) {
	switch l := &m.line; {
	case !l.joined || len(m.requests) > 0 && m.run == nil:
	case m.working():
		m.reportStage()
	case !l.parked || m.ledger.Ended() || m.mark == ledger.Cancelled:
		m.leaveLine()
	case !m.next.empty() || m.writing != nil:
	case l.stage == lineup.Waiting && !m.called(), l.stage != lineup.Waiting && l.askAt != Never && now < l.askAt:
		return l.askAt
	default:
		m.inTurn(func(error) {}, m.unpark)
	}
	return Never
}

func (m *Manager) unpark(done func(error)) {
	m.takeUp(m.Job(), func(err error) {
		if m.line.parked = m.line.joined && err != nil; !m.line.parked {
			done(nil)
			return
		}
		// Failing to take the job up has released its inputs.
		m.config.Disk.HoldInputs(func(error) {
			m.line.askAt, m.line.why = m.config.Now()+DiskPatience, wire.Waitingf(wire.Waiting_BUSY, "%s", m.config.Disk.Describe(err))
			if m.line.joined {
				m.config.Line.Report(lineup.Blocked, m.line.why)
			}
			done(nil)
		})
	})
}

func (m *Manager) reportStage() {
	r := m.run
	running, queued := r.record.Count(job.StateRunning), r.record.Count(job.StateQueued)
	stage, why := lineup.Moving, (*wire.Waiting)(nil)
	switch started := m.line.stage >= lineup.Moving || r.record.Count(job.StateDone)+r.record.Count(job.StateFailed) > 0; {
	case running > 0 || queued == 0:
	case started:
		stage = lineup.Stalled
	default:
		stage = lineup.Starting
		for _, t := range slices.Sorted(maps.Keys(r.managers)) {
			if why = r.managers[t].outlook.GetWaiting(); why != nil {
				stage = lineup.Blocked
				break
			}
		}
	}
	if stage != m.line.stage || why != m.line.why {
		m.line.stage, m.line.why = stage, why
		m.config.Line.Report(stage, why)
	}
}

// requeueParked is a retry of subtasks that were cancelled before the job's turn came.
func (m *Manager) requeueParked(q *retry) {
	for s := range m.each(q.subtasks) {
		if m.latest(s).State == job.StateCancelled {
			entry := m.edit(s)
			entry.State, entry.Details = job.StateQueued, ledger.Details{}
			q.requeued++
		}
	}
	m.commit(q.answer)
}
