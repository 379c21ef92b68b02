package simulation

import (
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

func eachKindOfResult(t *testing.T, test func(t *testing.T, shape func(*world) *world)) {
	t.Run("inline", func(t *testing.T) { test(t, func(w *world) *world { return w }) })
	t.Run("pulled", func(t *testing.T) { test(t, (*world).withFiles) })
}

func TestManyResultsShareACommit(t *testing.T) {
	w := newWorld(t, 1, 2000, 8, 8).lasting(0.01).start()
	w.wantRuns(2000)
	// Taking the job up, enrolling each node and the last result do not wait.
	if most := int(w.now/(100*time.Millisecond)) + 5; w.disk.commits > most {
		t.Errorf("%d commits in %v", w.disk.commits, w.now)
	}
}

func TestTheLastResultIsStoredAtOnce(t *testing.T) {
	w := newWorld(t, 1, 1, 1).lasting(0.001).start()
	w.wantRuns(1)
	if waited := w.now - w.runs[0].end; waited > syncTakes+2*latency {
		t.Errorf("it was stored %v after the command ended", waited)
	}
}

func TestADiskSlowerThanALeaseCostsNoCommand(t *testing.T) {
	w := newWorld(t, 1, 8, 2, 2).lasting(40).start()
	w.runUntilStarted(4)
	w.disk.delay = 30 * time.Second
	w.wantRuns(8)
}

func TestAFullDiskHoldsTheJobAndLosesNothing(t *testing.T) {
	eachKindOfResult(t, func(t *testing.T, shape func(*world) *world) {
		w := shape(newWorld(t, 1, 40, 2, 2)).watched().start()
		w.runFor(2500 * time.Millisecond)
		w.disk.full = true
		w.runFor(5 * time.Second)
		started := len(w.runs)
		w.runFor(5 * time.Minute)
		summary := w.request.Summary()
		if len(w.runs) != started || summary.GetRunning() != 0 || int(summary.GetDone()) != w.disk.ended || !strings.Contains(summary.GetProblem(), "disk is full") {
			t.Errorf("%d more commands began, with %d ends stored and the summary {%v}", len(w.runs)-started, w.disk.ended, summary)
		}
		w.disk.full = false
		w.wantRuns(40)
		if w.wantClosed(); len(w.disk.drafts) > 0 {
			t.Errorf("%d drafts are left", len(w.disk.drafts))
		}
	})
}

func TestAnEndIsShownOnlyOnceItIsStored(t *testing.T) {
	w := newWorld(t, 1, 1, 1).start()
	w.runUntil(func() bool { return len(w.runs) == 1 && w.runs[0].reported })
	if shown := w.request.Subtask(0); shown.GetState() != wire.State_RUNNING || w.request.Summary().GetDone() != 0 {
		t.Errorf("before the commit it is {%v}", shown)
	}
	if w.finish(); w.request.Subtask(0).GetState() != wire.State_DONE {
		t.Errorf("after the commit it is {%v}", w.request.Subtask(0))
	}
}

func TestACommandWhoseStartWasNeverStoredOutlivesTwoRestarts(t *testing.T) {
	w := newWorld(t, 1, 1, 1).lasting(60).start()
	w.runUntilStarted(1)
	for range 2 {
		w.killRequestManager()
		w.startRequestManager()
		w.runFor(5 * time.Second)
	}
	if node := w.request.Subtask(0).GetNode(); node.GetName() != "m0" {
		t.Errorf("it is shown on {%v}", node)
	}
	w.wantRuns(1)
}

func TestAJobThatCannotBeTakenUpSaysWhyAndGoesOnLater(t *testing.T) {
	w := newWorld(t, 1, 4, 1).start()
	w.runUntil(func() bool { return w.disk.ended == 1 })
	w.stopRequestManager()
	w.disk.full = true
	w.startRequestManager()
	w.runUntil(func() bool { return w.request.ready })
	if waiting := w.request.Summary().GetWaiting(); len(waiting) != 1 || !strings.Contains(waiting[0].GetDetail(), "disk is full") {
		t.Errorf("it waits for %v", waiting)
	}
	w.disk.full = false
	w.wantRuns(4)
}
