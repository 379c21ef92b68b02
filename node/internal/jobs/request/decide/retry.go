package decide

import (
	"cmp"
	"fmt"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// retry is one call of Retry.
type retry struct {
	subtasks []int
	amended  *spec.Job
	// swept is set once the nodes that missed the end of the last run have been heard, or outwaited.
	swept    bool
	requeued int
	answer   func(error)
}

// Retry queues what failed or was cancelled, among these subtasks or, with none, among all. It reports how many that was once it is stored.
// Amended, if set, is the job signed anew with other limits, which hold from then on.
func (m *Manager) Retry(subtasks []int, amended *spec.Job, done func(requeued int, err error)) {
	q := &retry{subtasks: subtasks, amended: amended}
	m.inTurn(func(err error) { done(q.requeued, err) }, func(answer func(error)) {
		q.answer = answer
		if err := m.checkRetry(q); err != nil {
			answer(err)
			return
		}
		q.subtasks = m.withBranches(subtasks)
		switch chosen := m.latestCounts(subtasks); {
		case m.working() && amended == nil:
			m.requeue(q)
		case m.line.parked && amended == nil:
			m.requeueParked(q)
		case m.latestCounts(nil).Open() > 0:
			answer(m.Away())
		case chosen[job.StateFailed]+chosen[job.StateCancelled] == 0:
			m.afterRun(func() { answer(nil) })
		default:
			m.afterRun(func() { m.reopen(q) })
		}
	})
}

func (m *Manager) checkRetry(q *retry) error {
	switch id := m.Job().ID; {
	case q.amended == nil:
	case !m.ledger.Suits(q.amended):
		return wire.Faultf(wire.Fault_INVALID, "a retry can change the limits of job %s, but not its tasks", id)
	case m.latestCounts(nil).Open() > 0:
		return wire.Faultf(wire.Fault_INVALID, "job %s has not ended, so its limits cannot change yet; wait for it or cancel it, then retry", id)
	}
	return m.checkSubtasks(q.subtasks)
}

func (m *Manager) latestCounts(subtasks []int) (counts ledger.Counts) {
	for s := range m.each(subtasks) {
		counts[m.latest(s).State]++
	}
	return counts
}

// reopen starts a new run of a job that has ended.
func (m *Manager) reopen(q *retry) {
	unlessFailed := func(step func()) func(error) {
		return func(err error) {
			if err != nil {
				q.answer(err)
				return
			}
			step()
		}
	}
	takeUp := func() {
		if q.amended != nil && !q.swept && len(m.ledger.Nodes()) > 0 && m.ledger.Counts()[job.StateCancelled] > 0 {
			m.takeUp(m.Job(), unlessFailed(func() { m.sweep(q) }))
		} else {
			m.takeUp(cmp.Or(q.amended, m.Job()), unlessFailed(func() { m.requeue(q) }))
		}
	}
	// A cancellation that has only its mark must be in the record before taking up removes the mark.
	m.commit(unlessFailed(func() { m.config.Disk.HoldInputs(unlessFailed(takeUp)) }))
}

// sweep uses a run of the job as it was before the amendment, only to stop the commands that missed a cancellation. A node takes
// an amended job for another job, so when greeted with that it would not mention them.
func (m *Manager) sweep(q *retry) {
	r := m.run
	r.sweeping = true
	m.afterRun(func() {
		if q.swept = !r.sweeping; q.swept {
			m.reopen(q)
		} else {
			q.answer(m.Away())
		}
	})
}

func (m *Manager) requeue(q *retry) {
	m.run.forgiveRemakes()
	for s := range m.each(q.subtasks) {
		if !m.latest(s).Remaking() && m.run.record.RetrySubtask(s) {
			q.requeued++
		}
	}
	m.commit(q.answer)
}

// Spoil fails a subtask whose result cannot be read back, so that Retry runs it again.
func (m *Manager) Spoil(a job.Attempt, cause error, done func()) {
	spoilt := map[int]*ledger.Entry{}
	if entry := m.latest(a.Subtask); entry.Output == a.Number {
		if m.working() {
			m.run.spoil(a.Subtask)
			entry = m.latest(a.Subtask)
		}
		if entry.State == job.StateDone {
			entry.State = job.StateFailed
		}
		entry.Output, entry.Cause = 0, wire.Clip(fmt.Sprintf("%s: %v", wire.DamagedCause, cause))
		spoilt[a.Subtask] = &entry
	}
	answer := m.owe(func(err error) {
		if err != nil {
			// Users may see the failure though it is not stored: after a crash the result would be found damaged again.
			m.ledger.Apply(ledger.Change{Entries: spoilt})
		}
		done()
	})
	if m.abandoned != nil {
		answer(m.abandoned)
		return
	}
	for s, entry := range spoilt {
		*m.edit(s) = *entry
	}
	m.commit(answer)
}
