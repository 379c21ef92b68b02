package spec

import (
	"cmp"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/scheduler/job"
)

// estimate is 0 for an item that has none. The item may be nil.
func (g *Group) estimate(item *wire.Item) time.Duration {
	return time.Duration(cmp.Or(item.GetEstimateNanos(), g.GetEstimateNanos()))
}

func (g *Group) readEstimates() {
	shortest := g.estimate(g.item(g.First))
	g.Longest = shortest
	for _, item := range g.GetItems() {
		shortest, g.Longest = min(shortest, g.estimate(item)), max(g.Longest, g.estimate(item))
	}
	g.Estimated, g.Varied = shortest > 0, shortest < g.Longest
}

// Work is a subtask's estimate in seconds, or 1.
func (j *Job) Work(subtask int) float64 {
	g := j.GroupOf(subtask)
	return cmp.Or(g.estimate(g.item(subtask)), time.Second).Seconds()
}

// LongestFirst is true of LBMM, whose own order leaves the longest subtasks to the end. The other policies are chosen for their order, and keep it.
func (j *Job) LongestFirst() bool {
	return j.Policy.Name() == scheduler.DefaultPolicy || j.Policy.Name() == "lbmm"
}

// Ranked reports whether nodes serve the job's tasks by how long each has to go. In a pipeline that depends on the later stages,
// so its tasks take turns.
func (j *Job) Ranked() bool {
	return len(j.Groups) > 1 && j.LongestFirst() && !slices.ContainsFunc(j.Groups, func(g Group) bool { return !g.Estimated || g.Waits() })
}

// keepWholeIfVaried undoes the cut of a new flat batch whose subtasks differ in length, since only a manager that has
// them all can start the longest first. The first release cuts it regardless, but has a task 0 too, and asks only for its group.
func (j *Job) keepWholeIfVaried() {
	if j.Game == 0 && len(j.Groups) == 1 && j.Groups[0].Varied {
		j.Tasks = []job.Task{{Count: j.Subtasks, Retries: j.Tasks[0].Retries}}
		j.Annex.Cuts = packCuts(j.Tasks)
	}
}
