package request

import (
	"github.com/orthant/orthant/node/internal/jobs/keeper"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/scheduler/job"
)

// Job is one user's hold on an open job, from Acquire or Create until Release. After Consult it is safe for concurrent use.
type Job struct {
	*opened
	// view is the manager that answers. It stays the same when leadership moves, and then says that it has.
	view keeper.View
}

// Release lets go of the job. It stays open for as long as this peer works on it.
func (j *Job) Release() {
	j.settle()
	j.service.release(j.ID)
}

// Cancel returns once the commands of these subtasks, or of all if none is given, have been stopped on every node that answers.
func (j *Job) Cancel(subtasks ...int) error {
	return j.loop.ask(func(done func(error)) { j.view.Manager.Cancel(subtasks, done) })
}

// Latest is the job as it was last signed. It differs from Spec only in its limits, or its request manager.
func (j *Job) Latest() (latest *spec.Job) {
	j.loop.read(func() { latest = j.view.Manager.Job() })
	return latest
}

// Retry queues what failed or was cancelled, among these subtasks or, with none, among all. Amended may be nil.
func (j *Job) Retry(subtasks []int, amended *spec.Job) (requeued int, err error) {
	err = j.loop.ask(func(done func(error)) {
		j.view.Manager.Retry(subtasks, amended, func(count int, err error) {
			requeued = count
			done(err)
		})
	})
	return requeued, err
}

// Spoil records that a result cannot be read, so that Retry runs its subtask again.
func (j *Job) Spoil(a job.Attempt, cause error) {
	_ = j.loop.ask(func(done func(error)) { j.view.Manager.Spoil(a, cause, func() { done(nil) }) })
}

// unresumed is why a job that is this peer's alone was not taken up, if it was not.
func (o *opened) unresumed() (err error) {
	if o.Via == nil {
		o.loop.read(func() { err = o.keeper.Unresumed() })
	}
	return err
}
