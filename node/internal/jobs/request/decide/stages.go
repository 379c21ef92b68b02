package decide

import (
	"fmt"
	"maps"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/scheduler/job"
)

// pipeline is what a run knows of a job's stages, products and cached results. All of it can be worked out again from the ledger.
//
// The record asks whether a subtask is ready, and lets it sleep if not. Each event wakes only the subtasks that it concerns, and
// `after` is judged for a whole task at once. So two stages of m and n subtasks cost m + n, and not m × n.
type pipeline struct {
	stages []stage
	bases  *ledger.Bases
	// later has what must wait until the record has returned, since its actions must not call back into it.
	later []func()
	holdings
	reuse
}

// stage is one task as submitted.
type stage struct {
	// broken has the subtasks that failed or were cancelled, whether that is stored yet or not. Culprit is the first, or -1 if that is not known.
	broken  map[int]struct{}
	culprit int
	gathering
}

func (r *run) startPipeline() {
	r.pipeline = &pipeline{stages: make([]stage, len(r.job.Groups)), holdings: newHoldings(), reuse: newReuse()}
	r.pipeline.bases = ledger.NewBases(r.job, func(s int) ledger.Lineage { return r.m.latest(s).Line() })
	for g := range r.pipeline.stages {
		r.pipeline.stages[g] = stage{broken: map[int]struct{}{}, culprit: -1}
	}
	for s := range r.job.Subtasks {
		entry := r.m.latest(s)
		if isBroken(entry.State) {
			r.stageOf(s).broken[s] = struct{}{}
		}
		if r.noteHolding(s, entry); entry.Remaking() {
			r.pipeline.remakes[s] = remake{}
		}
	}
}

func isBroken(state job.State) bool { return state == job.StateFailed || state == job.StateCancelled }

func (r *run) stageOf(s int) *stage { return &r.pipeline.stages[r.job.GroupNumberOf(s)] }

func (r *run) later(step func()) { r.pipeline.later = append(r.pipeline.later, step) }

// flushRecord goes on until the stages and the record have nothing more to tell each other.
func (r *run) flushRecord() {
	for again := true; again; {
		for r.pipeline != nil && len(r.pipeline.later) > 0 {
			steps := r.pipeline.later
			r.pipeline.later = nil
			for _, step := range steps {
				step()
			}
		}
		r.record.Flush(r.now())
		again = r.pipeline != nil && len(r.pipeline.later) > 0
	}
	if r.pipeline != nil {
		r.askCache()
	}
}

// ready is job.RecordConfig.Ready. It also ends a subtask that can never start.
func (r *run) ready(s int) bool {
	g, remaking := r.job.GroupOf(s), r.m.latest(s).Remaking()
	if remaking && !r.pipeline.remakes[s].wanted {
		return false
	}
	if cause := r.whyNeverStarts(s); cause != "" {
		r.conclude(s, job.StateCancelled, cause)
		return false
	}
	if _, waits := r.awaitedBy(s); waits || g.GetCache() && !remaking && !r.missedCache(s) {
		return false
	}
	switch products := r.availabilityOf(s); {
	case products.lostFor != "":
		r.conclude(s, job.StateFailed, products.lostFor)
	case products.pending:
		r.pipeline.starved[s] = struct{}{}
	default:
		return true
	}
	return false
}

// conclude ends a subtask that cannot run.
func (r *run) conclude(s int, state job.State, cause string) {
	r.later(func() {
		if r.record.Lendable(s) {
			r.record.Conclude([]int{s}, state)
			r.edit(s).Cause = cause
		}
	})
}

// whyNeverStarts names the failed or cancelled subtask that this one waits for. It is empty if there is none.
func (r *run) whyNeverStarts(s int) string {
	g, culprit := r.job.GroupOf(s), -1
	if g.Source != spec.NoGroup && isBroken(r.m.latest(r.job.Counterpart(s, g.Source)).State) {
		culprit = r.job.Counterpart(s, g.Source)
	}
	for _, awaited := range g.Awaited {
		if st := &r.pipeline.stages[awaited]; culprit < 0 && len(st.broken) > 0 {
			if st.culprit < 0 {
				st.culprit = slices.Min(slices.Collect(maps.Keys(st.broken)))
			}
			culprit = st.culprit
		}
	}
	switch {
	case culprit < 0:
		return ""
	case r.m.latest(culprit).State == job.StateFailed:
		return fmt.Sprintf("it waits for %s, which failed", r.job.Describe(culprit))
	case r.m.latest(culprit).Cause != "":
		return fmt.Sprintf("it waits for %s, which cannot start since an earlier one failed or was cancelled", r.job.Describe(culprit))
	}
	return fmt.Sprintf("it waits for %s, which was cancelled", r.job.Describe(culprit))
}

// awaitedBy returns a task whose success a subtask still waits for. Only a stored success counts, since a crash could take any
// other back after the subtask had run on its files.
func (r *run) awaitedBy(s int) (group int, waits bool) {
	g := r.job.GroupOf(s)
	if g.Source != spec.NoGroup && r.m.ledger.Entry(r.job.Counterpart(s, g.Source)).State != job.StateDone {
		return g.Source, true
	}
	for _, awaited := range g.Awaited {
		if !r.succeeded(awaited) {
			return awaited, true
		}
	}
	return 0, false
}

func (r *run) succeeded(group int) bool {
	return r.m.ledger.Stage(group).Counts[job.StateDone] == r.job.Groups[group].Count
}

// pipelineChanged follows a change of a subtask's state that has yet to be stored.
func (r *run) pipelineChanged(s int, before, now job.State) {
	st := r.stageOf(s)
	if before == job.StateDone || now == job.StateDone {
		r.pipeline.bases.Forget(r.job.GroupNumberOf(s))
	}
	switch {
	case isBroken(now) && !isBroken(before):
		st.broken[s] = struct{}{}
		first := len(st.broken) == 1
		r.later(func() {
			if r.wakeFollowers(s); first {
				r.wakeGatherers(r.job.GroupNumberOf(s))
			}
		})
	case isBroken(before) && !isBroken(now):
		delete(st.broken, s)
		delete(r.pipeline.missed, s)
		st.culprit = -1
	}
}

// pipelineStored wakes the subtasks that waited for the successes in a commit.
func (r *run) pipelineStored(entries map[int]*ledger.Entry) {
	touched, remade := make([]bool, len(r.job.Groups)), false
	for _, s := range slices.Sorted(maps.Keys(entries)) {
		if entries[s].State != job.StateDone {
			continue
		}
		r.holdingStored(s, entries[s])
		if _, again := r.pipeline.remakes[s]; again {
			remade = true
		}
		if !entries[s].Remaking() {
			touched[r.job.GroupNumberOf(s)] = true
			r.wakeFollowers(s)
		}
	}
	for group, changed := range touched {
		if changed && r.succeeded(group) {
			r.wakeGatherers(group)
			r.releaseGathered(group)
		}
	}
	if remade {
		r.recheckMissing()
	}
	r.sendRetentions()
}

func (r *run) wakeFollowers(s int) {
	for _, follower := range r.job.GroupOf(s).Followers {
		r.record.Wake(r.job.Counterpart(s, follower))
	}
}

func (r *run) wakeGatherers(group int) {
	for _, gatherer := range r.job.Groups[group].Gatherers {
		for g, i := &r.job.Groups[gatherer], 0; i < g.Count; i++ {
			r.record.Wake(g.First + i)
		}
	}
}

// hurryFor has a success stored at once if slots may stand idle until it is.
func (r *run) hurryFor(s int) {
	g, running := r.job.GroupOf(s), r.record.Count(job.StateRunning)
	if lent := r.record.Out() - running; len(g.Followers) > 0 && lent <= running || len(g.Gatherers) > 0 && lent == 0 {
		r.m.hurry = true
	}
}

// withBranches adds to some subtasks those downstream that were cancelled since they could not start.
func (m *Manager) withBranches(subtasks []int) []int {
	j := m.Job()
	if len(subtasks) == 0 || !j.Staged() {
		return subtasks
	}
	chosen, anyChosen := map[int]bool{}, make([]bool, len(j.Groups))
	for _, s := range subtasks {
		chosen[s], anyChosen[j.GroupNumberOf(s)] = true, true
	}
	for _, group := range j.Order {
		g := &j.Groups[group]
		gathers := slices.ContainsFunc(g.Awaited, func(awaited int) bool { return anyChosen[awaited] })
		for s := g.First; s < g.First+g.Count; s++ {
			follows := gathers || g.Source != spec.NoGroup && chosen[j.Counterpart(s, g.Source)]
			if entry := m.latest(s); follows && entry.State == job.StateCancelled && entry.Cause != "" {
				chosen[s], anyChosen[group] = true, true
			}
		}
	}
	return slices.Sorted(maps.Keys(chosen))
}
