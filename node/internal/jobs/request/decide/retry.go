package decide

import (
	"fmt"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Retry queues what failed or was cancelled, and reports how many subtasks that was once it is stored.
func (m *Manager) Retry(done func(requeued int, err error)) {
	m.requests.take(func(finished func()) {
		answer := func(requeued int, err error) {
			done(requeued, err)
			finished()
		}
		switch counts := m.latestCounts(); {
		case m.working():
			m.requeue(answer)
		case counts.Open() > 0:
			answer(0, m.Away())
		case counts[job.StateFailed]+counts[job.StateCancelled] == 0:
			m.afterRun(func() { answer(0, nil) })
		default:
			m.afterRun(func() { m.reopen(answer) })
		}
	})
}

func (m *Manager) latestCounts() (counts ledger.Counts) {
	for s := range m.job.Subtasks {
		counts[m.latest(s).State]++
	}
	return counts
}

// reopen starts a new run of a job that has ended.
func (m *Manager) reopen(done func(requeued int, err error)) {
	unlessFailed := func(step func()) func(error) {
		return func(err error) {
			if err != nil {
				done(0, err)
				return
			}
			step()
		}
	}
	takeUp := func() { m.takeUp(unlessFailed(func() { m.requeue(done) })) }
	// A cancellation that has only its mark must be in the record before taking up removes the mark.
	m.commit(unlessFailed(func() { m.config.Disk.HoldInputs(unlessFailed(takeUp)) }))
}

func (m *Manager) requeue(done func(requeued int, err error)) {
	requeued := m.run.record.Retry()
	m.commit(func(err error) { done(requeued, err) })
}

// Spoil fails a subtask whose result cannot be read back, so that Retry runs it again.
func (m *Manager) Spoil(a job.Attempt, cause error, done func()) {
	if m.latest(a.Subtask).Output != a.Number {
		m.commit(func(error) { done() })
		return
	}
	if m.working() {
		m.run.record.Spoil(a.Subtask)
	}
	entry := m.edit(a.Subtask)
	if entry.State == job.StateDone {
		entry.State = job.StateFailed
	}
	entry.Output, entry.Cause = 0, wire.Clip(fmt.Sprintf("%s: %v", wire.DamagedCause, cause))
	spoilt := map[int]*ledger.Entry{a.Subtask: new(*entry)}
	m.commit(func(err error) {
		if err != nil {
			// The damage outlasts a crash as well as any record of it would.
			m.ledger.Apply(ledger.Change{Entries: spoilt})
		}
		done()
	})
}
