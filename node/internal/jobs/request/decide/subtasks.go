package decide

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Subtask is a subtask as users see it. An end is shown only from the ledger, so that no crash can take it back.
func (m *Manager) Subtask(s int) *wire.Subtask {
	entry, unstoredEnd := m.ledger.Entry(s), false
	if !entry.State.Ended() {
		entry = m.present(s)
		if unstoredEnd = entry.State.Ended(); unstoredEnd {
			entry.State, entry.Cause, entry.Output = job.StateRunning, "", 0
		}
	}
	shown := entry.Pack()
	shown.Index, shown.Item, shown.TaskName = m.Job().Index(s), m.Job().Item(s), m.Job().TaskName(entry.Task)
	shown.Columns, shown.Values = m.Job().GroupOf(s).Columns(), m.Job().Values(s)
	shown.Product, shown.Holder, shown.Remake, shown.CacheKey, shown.Checkpoint = nil, "", nil, nil, nil
	if m.run != nil && m.run.pipeline != nil && shown.GetChanged() == nil {
		shown.Changed = m.run.pipeline.missed[s]
	}
	switch {
	case entry.State == job.StateRunning && m.onHold() && (unstoredEnd || m.run.isArriving(s)):
		shown.State, shown.Waiting = wire.State_QUEUED, unstored
	case entry.State == job.StateQueued:
		shown.Node, shown.Manager, shown.Waiting = nil, nil, m.waitingOf(s)
	case entry.State == job.StateRunning:
		shown.ElapsedNanos = int64(m.age() - entry.Started)
	case entry.State == job.StateFailed && entry.Losses >= job.MaxLosses:
		shown.Cause = fmt.Sprintf("%d attempts were lost with their machines; the last: %s", job.MaxLosses, cmp.Or(entry.Cause, "it stopped answering"))
	}
	return shown
}

// present is latest, with what is true only of this run. With no run nothing is known to be running.
func (m *Manager) present(s int) ledger.Entry {
	entry := m.latest(s)
	switch {
	case m.working():
		entry.SetProgress(m.run.record.Progress(s))
	case entry.State == job.StateRunning:
		entry.State = job.StateQueued
	}
	return entry
}

func (r *run) isArriving(s int) bool {
	_, arriving := r.arriving[s]
	return arriving
}

func (m *Manager) waitingOf(s int) *wire.Waiting {
	r := m.run
	if r == nil {
		return m.awayReason()
	}
	if r.record.InDoubt(s) {
		if awaited := r.awaited(); awaited != nil {
			return awaited
		}
	}
	if why := r.heldBack(s); why != nil {
		return why
	}
	if manager := r.managers[r.record.Progress(s).Task]; manager != nil && manager.outlook.GetWaiting() != nil {
		return manager.outlook.GetWaiting()
	}
	return starting
}

// each goes through the subtasks that a request names, or through all if it names none.
func (m *Manager) each(subtasks []int) iter.Seq[int] {
	if len(subtasks) > 0 {
		return slices.Values(subtasks)
	}
	return func(yield func(int) bool) {
		for s := range m.Job().Subtasks {
			if !yield(s) {
				return
			}
		}
	}
}

func (m *Manager) checkSubtasks(subtasks []int) error {
	for _, s := range subtasks {
		if s < 0 || s >= m.Job().Subtasks {
			return wire.Faultf(wire.Fault_INVALID, "job %s has only %d subtasks", m.Job().ID, m.Job().Subtasks)
		}
	}
	return nil
}

// Running returns the subtasks whose commands run, in order.
func (m *Manager) Running() []int {
	if m.run == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(m.run.running))
}

// NodeOf returns where a subtask's command can be asked for its output, or nil.
func (m *Manager) NodeOf(s int) *wire.Peer {
	if m.run == nil || m.run.record.Progress(s).State != job.StateRunning || m.ledger.Entry(s).State.Ended() {
		return nil
	}
	return m.run.nodes[m.run.record.Progress(s).Node].peer
}

// Unstored returns what an attempt left, if that has yet to be committed.
func (m *Manager) Unstored(a job.Attempt) (*wire.InlineOutput, *ledger.Archive) {
	for _, b := range []*batch{&m.next, m.writing} {
		if b == nil {
			break
		}
		if output := b.Attempts[a]; output != nil {
			return output, nil
		}
		if at := slices.IndexFunc(b.Archives, func(archive ledger.Archive) bool { return archive.Attempt == a }); at >= 0 {
			return nil, new(b.Archives[at])
		}
	}
	return nil, nil
}
