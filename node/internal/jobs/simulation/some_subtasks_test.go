package simulation

import (
	"errors"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/scheduler/job"
)

func TestCancellingSomeSubtasksKeepsTheirOutputAndTheOthersGoOn(t *testing.T) {
	eachKindOfResult(t, func(t *testing.T, shape func(*world) *world) {
		w := shape(newWorld(t, 1, 4, 2)).lasting(60).watched().start()
		w.runFor(5 * time.Second)
		stopped, queued, asked := w.runs[0], 3, w.now
		w.succeed(w.user.cancel(stopped.Subtask, queued))
		if printed := w.disk.printed(stopped.Subtask); !stopped.over || printed != stopped.printed || w.now-asked > time.Second {
			t.Errorf("after %v, %v left %q", w.now-asked, stopped, printed)
		}
		w.finish()
		w.wantShown(wire.State_CANCELLED, 2)
		if w.wantShown(wire.State_DONE, 2); len(w.runs) != 3 {
			t.Errorf("the commands were %v", w.runs)
		}
		if requeued := w.succeed(w.user.retry(queued, w.runs[1].Subtask)).requeued; requeued != 1 {
			t.Errorf("requeued %d, want 1", requeued)
		}
		w.finish()
		w.wantShown(wire.State_DONE, 3)
	})
}

func TestARetriedSubtaskWaitsForItsCancelledCommandToEnd(t *testing.T) {
	for name, harm := range map[string]func(*machine){
		"it is slow to stop":  func(m *machine) { m.stopTakes = 6 * time.Second },
		"its node is cut off": func(m *machine) { m.cutOff = true },
		"its node is cut off and old": func(m *machine) {
			m.edition = 0
			m.life.leases[m.job.Hash].link.cut()
			m.runFor(time.Second)
			m.cutOff = true
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 2, 1, 1, 1).lasting(60).watched().start()
			w.runFor(5 * time.Second)
			first := w.runs[0]
			harm(first.on.machine)
			w.succeed(w.user.cancel(first.Subtask))
			if w.succeed(w.user.retry(first.Subtask)); first.over || first.paused {
				t.Fatal("the retry came too late to overlap")
			}
			delete(w.disk.recorded, first.Subtask)
			w.wantRuns(3)
		})
	}
}

func TestASubtaskThatTheJobLacksIsRefused(t *testing.T) {
	w := newWorld(t, 1, 2, 2).lasting(5).watched().start()
	for _, asked := range []*answer{w.user.cancel(0, 2), w.user.retry(-1)} {
		if err := w.await(asked).err; !errors.Is(err, rpc.ErrInvalid) {
			t.Errorf("got %v", err)
		}
	}
	w.wantRuns(2)
}

func TestOtherLimitsAreRefusedUntilTheJobHasEndedAndThenLast(t *testing.T) {
	w := newWorld(t, 1, 2, 2).watched()
	w.fails = func(a job.Attempt) bool { return a.Number < 3 }
	amended := w.start().amended(time.Hour)
	if err := w.await(w.user.retryAs(amended)).err; !errors.Is(err, rpc.ErrInvalid) {
		t.Errorf("in mid-job: %v", err)
	}
	w.finish()
	w.succeed(w.user.retryAs(amended))
	w.finish()
	w.reopen()
	w.succeed(w.user.retry())
	w.finish()
	w.wantShown(wire.State_DONE, 2)
	for _, c := range w.runs {
		if (c.key == amended.Hash) != (c.Number > 1) {
			t.Errorf("%v ran with the wrong limits", c)
		}
	}
}
