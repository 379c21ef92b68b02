package simulation

import (
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

func TestRetryRunsOnlyWhatFailed(t *testing.T) {
	w := newWorld(t, 1, 20, 4).watched()
	w.fails = func(a job.Attempt) bool { return a.Subtask%5 == 0 && a.Number == 1 }
	w.start().finish()
	for s := 0; s < 20; s += 5 {
		delete(w.disk.recorded, s)
	}
	if requeued := w.succeed(w.user.retry()).requeued; requeued != 4 {
		t.Errorf("requeued %d, want 4", requeued)
	}
	w.wantRuns(24)
}

func TestARetryThatWasAnsweredLastsThroughACrash(t *testing.T) {
	w := newWorld(t, 1, 3, 1).watched().start()
	w.runUntilStarted(1)
	w.succeed(w.user.cancel())
	w.succeed(w.user.retry())
	w.killRequestManager()
	w.startRequestManager()
	w.finish()
	w.wantShown(wire.State_DONE, 3)
}

func TestARetryThatCannotBeginChangesNothing(t *testing.T) {
	for name, harm := range map[string]func(*disk){"full": func(d *disk) { d.full = true }, "evicted": func(d *disk) { d.inputsEvicted = true }} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 2, 2).watched()
			w.fails = func(job.Attempt) bool { return true }
			w.start().finish()
			harm(w.disk)
			if err := w.await(w.user.retry()).err; err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("got %v", err)
			}
			w.reopen()
			if w.wantClosed(); len(w.runs) != 2 {
				t.Errorf("%d commands ran", len(w.runs))
			}
			w.wantShown(wire.State_FAILED, 2)
		})
	}
}

func TestARetryThatIsNotYetStoredSaysWhatHoldsItUp(t *testing.T) {
	w := newWorld(t, 1, 2, 2).watched()
	w.fails = func(a job.Attempt) bool { return a.Number == 1 }
	w.start().finish()
	w.wantClosed()
	answer := w.user.retry()
	w.runUntil(func() bool { return w.request.current != nil })
	w.disk.full = true
	if err, problem := w.await(answer).err, w.request.Summary().GetProblem(); err == nil || !strings.Contains(problem, "disk is full") {
		t.Errorf("got %v, and the problem %q", err, problem)
	}
}

// Each commit of a job that has ended may remove its mark, and a retry must set it last.
func TestARetriedJobIsResumedAfterACrashWhateverElseWasStoredMeanwhile(t *testing.T) {
	for pause := time.Duration(0); pause < 4*syncTakes; pause += syncTakes / 2 {
		w := newWorld(t, 1, 10, 2).withFiles().watched().start()
		w.runFor(2500 * time.Millisecond)
		w.disk.full = true
		w.succeed(w.user.cancel())
		w.disk.full = false
		answer := w.user.retry()
		for _, c := range w.runs[:2] {
			w.user.spoil(c.Attempt)
			w.runFor(pause)
		}
		if w.succeed(answer); w.disk.mark != ledger.Unfinished {
			t.Errorf("with a pause of %v it runs under mark %d", pause, w.disk.mark)
		}
	}
}

func TestARetryThatACrashUndoesHasRunNothing(t *testing.T) {
	w := newWorld(t, 1, 2, 2).watched()
	w.takes = func(s int) float64 { return []float64{0.01, 60}[s] }
	w.fails = func(a job.Attempt) bool { return a.Subtask == 0 && a.Number == 1 }
	w.start().runFor(time.Second)
	w.disk.full = true
	w.user.retry()
	w.runFor(5 * time.Second)
	w.killRequestManager()
	w.runFor(time.Second)
	w.disk.full = false
	w.startRequestManager()
	w.runFor(5 * time.Second)
	w.wantOneEnd(0, wire.State_FAILED)
	delete(w.disk.recorded, 0)
	w.succeed(w.user.retry())
	w.wantRuns(3)
}

func TestADamagedResultFailsAndRunsAgainOnRetry(t *testing.T) {
	for name, ended := range map[string]int{"in mid-job": 1, "after the end": 3} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 3, 1).withFiles().watched().start()
			w.runUntil(func() bool { return w.disk.ended == ended })
			damaged := w.runs[0].Attempt
			w.await(w.user.spoil(damaged))
			if entry := w.disk.entries[damaged.Subtask]; entry.GetState() != wire.State_FAILED || !strings.Contains(entry.GetCause(), "checksum") {
				t.Errorf("it is stored as {%v}", entry)
			}
			delete(w.disk.recorded, damaged.Subtask)
			w.succeed(w.user.retry())
			w.wantRuns(4)
		})
	}
}
