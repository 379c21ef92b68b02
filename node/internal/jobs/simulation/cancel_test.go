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

func TestACancelStopsCommandsWithoutWaitingForASlowDisk(t *testing.T) {
	w := newWorld(t, 1, 200, 2).watched().start()
	w.runFor(2500 * time.Millisecond)
	w.disk.delay = 30 * time.Second
	w.runFor(time.Second)
	started, answer := len(w.runs), w.user.cancel()
	if w.runFor(10 * latency); len(w.running()) > 0 || answer.arrived {
		t.Errorf("%v still run; answered before it was stored: %v", w.running(), answer.arrived)
	}
	if w.succeed(answer); len(w.runs) != started {
		t.Errorf("%d commands began after the cancel", len(w.runs)-started)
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
	w.fails = func(a job.Attempt) bool { return a.Number == 1 }
	w.start().runFor(2 * time.Second)
	w.disk.full = true
	w.user.retry()
	w.runUntilStarted(3)
	w.runFor(2 * time.Second)
	w.succeed(w.user.cancel())
	w.disk.full = false
	w.succeed(w.user.cancel())
	if entry := w.disk.entries[0]; entry.GetState() != wire.State_FAILED || w.disk.printed(0) != w.runs[0].printed || entry.GetAttempts() != 2 {
		t.Errorf("it is {%v} with output %q, and must keep its first result and the number that the retry used", entry, w.disk.printed(0))
	}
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
