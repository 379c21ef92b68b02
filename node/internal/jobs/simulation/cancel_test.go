package simulation

import (
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

func (w *world) wantShown(state wire.State, want int) {
	w.t.Helper()
	got := 0
	for s := range w.subtasks {
		if w.request.Subtask(s).GetState() == state {
			got++
		}
	}
	if got != want {
		w.t.Errorf("%d subtasks are shown as %v, want %d", got, state, want)
	}
}

func TestACancelStopsCommandsAndKeepsWhatTheyPrinted(t *testing.T) {
	eachKindOfResult(t, func(t *testing.T, shape func(*world) *world) {
		w := shape(newWorld(t, 1, 10, 2, 2)).lasting(60).watched().start()
		w.runFor(5 * time.Second)
		asked := w.now
		w.succeed(w.user.cancel())
		if len(w.running()) > 0 || len(w.runs) != 4 || w.now-asked > time.Second {
			t.Errorf("after %v, %d of %d commands still run", w.now-asked, len(w.running()), len(w.runs))
		}
		for _, c := range w.runs {
			if printed := w.disk.printed(c.Subtask); printed != c.printed {
				t.Errorf("%v left %q", c, printed)
			}
		}
		w.wantShown(wire.State_CANCELLED, 10)
		w.wantClosed()
	})
}

func TestACancelWaitsOnlyBrieflyForANodeThatIsCutOff(t *testing.T) {
	w := newWorld(t, 1, 4, 2, 2).lasting(60).watched().start()
	w.runFor(5 * time.Second)
	asked := w.now
	w.machines[0].cutOff = true
	if w.succeed(w.user.cancel()); w.now-asked > 5*time.Second {
		t.Errorf("it took %v", w.now-asked)
	}
	if w.wantClosed(); w.now-asked > 10*time.Second {
		t.Errorf("a command outlived its lease: it ran for %v more", w.now-asked)
	}
}

func TestACancelOnAFullDiskLastsThroughACrash(t *testing.T) {
	w := newWorld(t, 1, 10, 2).watched().start()
	w.runFor(2500 * time.Millisecond)
	w.disk.full = true
	w.succeed(w.user.cancel())
	started := len(w.runs)
	w.killRequestManager()
	w.disk.full = false
	w.startRequestManager()
	w.wantClosed()
	w.wantShown(wire.State_DONE, 4)
	if w.wantShown(wire.State_CANCELLED, 6); len(w.runs) != started {
		t.Errorf("%d commands began after the cancel", len(w.runs)-started)
	}
}

// A crash at the cancel would have left the failure, so that is what must stand.
func TestACancelOnAFullDiskUndoesARetryThatWasNotStored(t *testing.T) {
	w := newWorld(t, 1, 2, 2).watched()
	w.takes = func(s int) float64 { return []float64{1, 60}[s] }
	w.fails = func(job.Attempt) bool { return true }
	w.start().runFor(2 * time.Second)
	w.disk.full = true
	w.await(w.user.retry())
	w.succeed(w.user.cancel())
	w.disk.full = false
	w.succeed(w.user.cancel())
	w.wantOneEnd(0, wire.State_FAILED)
	w.wantOneEnd(1, wire.State_CANCELLED)
}

func TestAJobEndsWithAPeerThatWillNotComeBack(t *testing.T) {
	for name, end := range map[string]func(*world){"stopped": (*world).stopRequestManager, "killed": (*world).killRequestManager} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 6, 2).lasting(30).watched()
			w.durable = false
			w.start().runFor(40 * time.Second)
			end(w)
			w.runFor(10 * time.Second)
			if running := w.running(); len(running) > 0 {
				t.Errorf("%v still run", running)
			}
			w.startRequestManager()
			w.wantClosed()
			w.wantShown(wire.State_CANCELLED, 4)
			w.succeed(w.user.retry())
			w.finish()
			w.wantShown(wire.State_DONE, 6)
		})
	}
}
