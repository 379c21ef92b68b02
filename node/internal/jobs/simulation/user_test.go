package simulation

import (
	"errors"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/scheduler/job"
)

// user watches the job, and cancels and retries it. It fails the test if anything that it was told is taken back.
type user struct {
	*world
	// ends has the end that was last shown of each subtask.
	ends map[int]*shownEnd
	// retrying counts the retries that have not been answered.
	retrying int
	// retryInDoubt is set from a retry that failed, or got no answer, since that may still take effect.
	retryInDoubt bool
}

type shownEnd struct {
	*wire.Subtask
	printed string
	// undoable is set once the user has asked for something that may undo it.
	undoable bool
}

// answer is the outcome of a request. It never arrives if the request manager dies first.
type answer struct {
	arrived  bool
	requeued int
	err      error
}

func (w *world) watched() *world {
	w.user = &user{world: w, ends: map[int]*shownEnd{}}
	return w
}

// look does nothing in a world with no user, nor does loseAnswers.
func (u *user) look() {
	if u == nil || !u.request.ready {
		return
	}
	for s := range u.subtasks {
		shown, before := u.request.Subtask(s), u.ends[s]
		if before != nil && u.stands(s, before, shown) {
			continue
		}
		if before != nil && !before.undoable {
			u.t.Fatalf("at %v subtask %d is {%v}, after it was shown as {%v}", u.now, s, shown, before.Subtask)
		}
		if delete(u.ends, s); shown.GetState().Ended() {
			retried := (u.retrying > 0 || u.retryInDoubt) && shown.GetState() != wire.State_DONE
			u.ends[s] = &shownEnd{Subtask: shown, printed: u.disk.printed(s), undoable: retried}
		}
	}
}

// stands allows a cancelled subtask to gain the last output of its command.
func (u *user) stands(s int, before *shownEnd, now *wire.Subtask) bool {
	sameResult := now.GetOutputAttempt() == before.GetOutputAttempt() && u.disk.printed(s) == before.printed
	return now.GetState() == before.GetState() && (sameResult || now.GetState() == wire.State_CANCELLED)
}

func (u *user) loseAnswers() {
	if u != nil && u.retrying > 0 {
		u.retrying, u.retryInDoubt = 0, true
	}
}

func (u *user) cancel(subtasks ...int) *answer {
	r, a := u.request, &answer{}
	u.log("cancel %v", subtasks)
	r.update(func() {
		r.Cancel(subtasks, func(err error) {
			u.log("the cancel is answered: %v", err)
			a.arrived, a.err = true, err
			u.look()
			for s := range u.subtasks {
				if err == nil && chosen(subtasks, s) && u.ends[s] == nil {
					u.t.Fatalf("at %v a cancel was answered, and subtask %d has not ended", u.now, s)
				}
			}
		})
	})
	return a
}

func chosen(subtasks []int, s int) bool { return len(subtasks) == 0 || slices.Contains(subtasks, s) }

func (u *user) retry(subtasks ...int) *answer { return u.retryAs(nil, subtasks...) }

func (u *user) retryAs(amended *spec.Job, subtasks ...int) *answer {
	r, a := u.request, &answer{}
	for s, end := range u.ends {
		onABranch := end.GetState() == wire.State_CANCELLED && end.GetCause() != ""
		end.undoable = end.undoable || onABranch || chosen(subtasks, s) && end.GetState() != wire.State_DONE
	}
	u.retrying++
	u.log("retry %v, amended: %v", subtasks, amended != nil)
	r.update(func() {
		r.Retry(subtasks, amended, func(requeued int, err error) {
			u.log("the retry is answered: %d, %v", requeued, err)
			u.look()
			u.retrying--
			a.arrived, a.requeued, a.err = true, requeued, err
			// Only a retry that is stored settles the doubt, and one that was refused adds none.
			if !errors.Is(err, rpc.ErrInvalid) {
				u.retryInDoubt = err != nil
			}
		})
	})
	return a
}

// spoil reports that a result cannot be read back.
func (u *user) spoil(damaged job.Attempt) *answer {
	r, a := u.request, &answer{}
	u.ends[damaged.Subtask].undoable = true
	r.update(func() { r.Spoil(damaged, errors.New("it fails its checksum"), func() { a.arrived = true }) })
	return a
}

// await runs until a request has been answered.
func (w *world) await(a *answer) *answer {
	w.t.Helper()
	w.runUntil(func() bool { return a.arrived })
	return a
}

// succeed runs until a request has been answered, which must be without an error.
func (w *world) succeed(a *answer) *answer {
	w.t.Helper()
	if w.await(a).err != nil {
		w.t.Fatal(a.err)
	}
	return a
}
