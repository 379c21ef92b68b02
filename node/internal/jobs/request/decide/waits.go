package decide

import (
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

var starvedReason = wire.Waitingf(wire.Waiting_UPSTREAM, "files of an earlier task are on a machine that is not answering, or were lost and are being made again")

// heldBack says why this peer does not lend a queued subtask, or returns nil.
func (r *run) heldBack(s int) *wire.Waiting {
	if !r.record.Lendable(s) {
		return nil
	}
	if r.pipeline != nil {
		switch group, waits := r.awaitedBy(s); {
		case waits && group == r.job.GroupOf(s).Source:
			return wire.Waitingf(wire.Waiting_UPSTREAM, "it waits for %s", r.job.Describe(r.job.Counterpart(s, group)))
		case waits:
			count := r.job.Groups[group].Count
			return wire.Waitingf(wire.Waiting_UPSTREAM, "it waits for task %s, of which %d of %d have yet to succeed",
				r.m.groupName(group), count-r.m.ledger.Stage(group).Counts[job.StateDone], count)
		}
		if _, starved := r.pipeline.starved[s]; starved {
			return starvedReason
		}
	}
	return r.atMaxRunning()
}

func (r *run) atMaxRunning() *wire.Waiting {
	if limit := r.job.MaxRunning; limit > 0 && r.record.Out() >= limit && r.record.Count(job.StateQueued)+r.record.Count(job.StateRunning) > r.record.Out() {
		return wire.Waitingf(wire.Waiting_BUSY, "the job is at its --max-running of %d", limit)
	}
	return nil
}

// stages counts as Summary does, for each task of a job that has stages.
func (m *Manager) stages() (all []*wire.Stage) {
	j := m.Job()
	if !j.Staged() {
		return nil
	}
	running := make([]int, len(j.Groups))
	for _, s := range m.Running() {
		running[j.GroupNumberOf(s)]++
	}
	for i, g := range j.Groups {
		stage := m.ledger.Stage(i)
		open := stage.Counts.Open()
		all = append(all, &wire.Stage{
			Task: m.groupName(i), ForEach: g.GetForEach(), After: g.GetAfter(), Cached: uint32(stage.Cached),
			Queued: uint32(open - min(open, running[i])), Running: uint32(min(open, running[i])),
			Done: uint32(stage.Counts[job.StateDone]), Failed: uint32(stage.Counts[job.StateFailed]), Cancelled: uint32(stage.Counts[job.StateCancelled]),
		})
	}
	return all
}
