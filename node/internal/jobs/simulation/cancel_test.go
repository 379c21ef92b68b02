package simulation

import (
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/spec"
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
	w.runFor(2 * time.Second)
	w.succeed(w.user.cancel())
	w.disk.full = false
	w.succeed(w.user.cancel())
	if entry := w.disk.entries[0]; entry.GetState() != wire.State_FAILED || w.disk.printed(0) != w.runs[0].printed || len(w.runs) != 2 {
		t.Errorf("after %d runs it is {%v} with output %q, and must keep its first result", len(w.runs), entry, w.disk.printed(0))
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

func TestACancelThatACrashUndoesHasCostNoResult(t *testing.T) {
	for _, edition := range []uint32{0, wire.Edition} {
		w := newWorld(t, 1, 2, 2).withKeepers(true).watched()
		w.takes = func(s int) float64 { return []float64{2, 60}[s] }
		w.machines[0].edition = edition
		w.start().runFor(time.Second)
		w.disk.full = true
		w.runFor(2 * time.Second)
		w.await(w.user.cancel())
		if w.runFor(10 * time.Second); len(w.running()) > 0 {
			t.Errorf("edition %d: %v still run", edition, w.running())
		}
		w.killRequestManager()
		w.disk.full = false
		w.startRequestManager()
		if w.wantRuns(3); len(w.ofSubtask[0]) != 1 {
			t.Errorf("edition %d: the commands were %v", edition, w.runs)
		}
	}
}

func TestARetryWaitsForANodeThatMissedTheCancel(t *testing.T) {
	for _, amend := range []bool{false, true} {
		for _, back := range []bool{false, true} {
			w := newWorld(t, 1, 2, 1, 1).lasting(60).watched().start()
			w.runFor(5 * time.Second)
			missed := w.machines[0]
			missed.cutOff = true
			missed.life.leases[w.job.Hash].link.cut()
			w.runFor(tick)
			if w.succeed(w.user.cancel()); len(w.running()) != 1 || len(w.disk.nodes) != 1 {
				t.Fatalf("%v still run, and %v are enrolled", w.running(), w.disk.nodes)
			}
			missed.cutOff = !back
			retried := w.now
			w.succeed(w.user.retryAs(map[bool]*spec.Job{true: w.amended(time.Hour)}[amend]))
			if w.runUntilStarted(3); back && w.now-retried > time.Second {
				t.Errorf("amended %v: it waited %v for a node that answers", amend, w.now-retried)
			}
			clear(w.disk.recorded)
			w.wantRuns(4)
		}
	}
}
