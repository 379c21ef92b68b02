package request

import (
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Moment comes with each snapshot of a job, and says how to wait for the next.
type Moment struct {
	// Changed is closed when there may be something new to see.
	Changed <-chan struct{}
	// Away is why nobody works on the job, so that nothing will change by itself. It is nil otherwise.
	Away error
}

func (j *Job) moment() Moment {
	if j.changed == nil {
		j.changed = make(chan struct{})
	}
	return Moment{Changed: j.changed, Away: j.view.Manager.Away()}
}

func (o *opened) announce() {
	if o.changed != nil {
		close(o.changed)
		o.changed = nil
	}
}

// Summary is the job as users see it.
func (j *Job) Summary() (summary *wire.Summary) {
	j.loop.read(func() { summary = j.complete(j.view.Manager.Summary()) })
	return summary
}

// Usage sums up what each task's commands used.
func (j *Job) Usage() (usage []*wire.Usage) {
	j.loop.read(func() { usage = j.view.Manager.Usage() })
	return usage
}

// Subtasks returns up to count subtasks as users see them. The job waits while they are read.
func (j *Job) Subtasks(first, count int) (subtasks []*wire.Subtask) {
	j.loop.read(func() {
		for s := first; s < min(first+count, j.Spec.Subtasks); s++ {
			subtasks = append(subtasks, j.view.Manager.Subtask(s))
		}
	})
	return subtasks
}

// Sight is a subtask at one moment.
type Sight struct {
	Moment
	Subtask *wire.Subtask
	// Command is set while the subtask's node can be asked for its output.
	Command *Command
}

// Look returns a subtask as it is now.
func (j *Job) Look(s int) (sight Sight) {
	j.loop.read(func() {
		sight = Sight{Moment: j.moment(), Subtask: j.view.Manager.Subtask(s)}
		if node := j.view.Manager.NodeOf(s); node != nil {
			sight.Command = &Command{Node: node, fleet: j.fleet}
		}
	})
	return sight
}

// Running returns the subtasks whose commands run, in order.
func (j *Job) Running() (subtasks []int) {
	j.loop.read(func() { subtasks = j.view.Manager.Running() })
	return subtasks
}

// End is the next in the order in which a job's results were stored.
type End struct {
	Moment
	// Subtask is nil if there is no further end yet. Last then says that there will be none.
	Subtask *wire.Subtask
	Last    bool
	// Number is the subtask's, and Place is what to ask after next.
	Number, Place int
}

// EndAfter starts from 0. A subtask that is retried comes up again.
func (j *Job) EndAfter(place int) (end End) {
	j.loop.read(func() {
		var found bool
		if end.Number, end.Place, found = j.view.Ledger.NextEnd(place); found {
			end.Subtask = j.view.Manager.Subtask(end.Number)
		} else {
			end.Moment, end.Last = j.moment(), j.view.Ledger.Ended()
		}
	})
	return end
}

// Unstored returns what an attempt left, if that is not in the Record yet.
func (j *Job) Unstored(a job.Attempt) (output *wire.InlineOutput, draft *ledger.Archive) {
	j.loop.read(func() { output, draft = j.view.Manager.Unstored(a) })
	return output, draft
}
