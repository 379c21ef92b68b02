package simulation

import (
	"errors"
	"strings"
	"testing"
	"time"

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

// The node holds the result of attempt 2, of which the record knows nothing.
func TestARetryRightAfterACrashUndidTheLastOneStillRuns(t *testing.T) {
	w := newWorld(t, 1, 2, 2).watched()
	w.takes = func(s int) float64 { return []float64{0.01, 60}[s] }
	w.fails = func(a job.Attempt) bool { return a.Subtask == 0 && a.Number < 3 }
	w.start().runFor(time.Second)
	w.disk.full = true
	w.user.retry()
	w.runUntilStarted(3)
	w.killRequestManager()
	w.runFor(time.Second)
	w.disk.full = false
	w.startRequestManager()
	w.runUntil(func() bool { return w.runs[2].reported })
	w.succeed(w.user.retry())
	w.finish()
	w.wantShown(wire.State_DONE, 2)
}

func TestADamagedResultFailsAndRunsAgainOnRetry(t *testing.T) {
	for name, ended := range map[string]int{"in mid-job": 1, "after the end": 3} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 3, 1).withFiles().start()
			w.runUntil(func() bool { return w.disk.ended == ended })
			damaged, stored := w.runs[0].Attempt, false
			w.request.update(func() { w.request.Spoil(damaged, errors.New("it fails its checksum"), func() { stored = true }) })
			w.runUntil(func() bool { return stored })
			if entry := w.disk.entries[damaged.Subtask]; entry.GetState() != wire.State_FAILED || !strings.Contains(entry.GetCause(), "checksum") {
				t.Errorf("it is stored as {%v}", entry)
			}
			delete(w.disk.recorded, damaged.Subtask)
			w.succeed(w.watched().user.retry())
			w.wantRuns(4)
		})
	}
}
