package simulation

import (
	"math"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

func TestWithoutFaultsEachSubtaskRunsOnceAndNoSlotIdles(t *testing.T) {
	w := newWorld(t, 1, 200, 2, 4, 4).start()
	w.wantRuns(200)
	if ideal := 20 * time.Second; w.now > ideal+ideal/20 {
		t.Errorf("took %v, and %v is ideal", w.now, ideal)
	}
}

func TestAWorkerDiesAfterFinishingAndBeforeReporting(t *testing.T) {
	w := newWorld(t, 1, 1, 1, 1).start()
	w.runUntil(func() bool { return len(w.runs) == 1 && w.runs[0].over })
	died := w.now
	w.runs[0].on.kill()
	w.wantRuns(2)
	if again := w.runs[1]; again.Number != 2 || again.start-died > time.Second {
		t.Errorf("attempt %d began %v after the death", again.Number, again.start-died)
	}
}

func TestAShortCutCostsNothing(t *testing.T) {
	w := newWorld(t, 1, 4, 2, 2).lasting(30).start()
	w.runFor(10 * time.Second)
	w.machines[0].cutOff = true
	w.runFor(5 * time.Second)
	w.machines[0].cutOff = false
	w.wantRuns(4)
}

func TestAServiceManagerDiesAndItsCommandsRunOn(t *testing.T) {
	w := newWorld(t, 1, 9, 2).lasting(30).start()
	w.runFor(45 * time.Second)
	w.managers[0].stop()
	w.wantRuns(9)
}

func TestTheRequestManagerIsDownForMinutes(t *testing.T) {
	w := newWorld(t, 1, 6, 2).lasting(100).start()
	w.runFor(50 * time.Second)
	w.killRequestManager()
	w.runFor(5 * time.Minute)
	w.startRequestManager()
	w.wantRuns(6)
}

func TestTheRequestManagerDiesBeforeAResultReachesItsDisk(t *testing.T) {
	w := newWorld(t, 1, 1, 1).start()
	w.runUntil(func() bool { return len(w.runs) == 1 && w.runs[0].reported })
	w.killRequestManager()
	w.startRequestManager()
	w.wantRuns(1)
}

func TestAnAcknowledgementIsLost(t *testing.T) {
	w := newWorld(t, 1, 3, 1).start()
	w.runUntil(func() bool { return w.disk.ended == 1 })
	w.machines[0].life.leases[w.job.Hash].link.cut()
	w.wantRuns(3)
}

func TestAttemptsAreBoundedWhenACommandKillsEveryMachine(t *testing.T) {
	w := newWorld(t, 1, 1, 1).start()
	for lost := range job.MaxLosses {
		w.runUntilStarted(lost + 1)
		w.machines[0].kill()
		w.machines[0].boot()
	}
	w.finish()
	if p := w.disk.entries[0]; p.GetState() != wire.State_FAILED || p.GetAttempts() != job.MaxLosses || len(w.runs) != job.MaxLosses {
		t.Errorf("got %+v after %d runs", p, len(w.runs))
	}
}

func TestSlowSlotsLeaveTheLastSubtasksToFastOnes(t *testing.T) {
	for seed := range uint64(20) {
		w := newWorld(t, seed, 80, 2, 2, 2, 2).lasting(10)
		total := 0.0
		for i, speed := range []float64{1, 2, 5, 10} {
			w.machines[i].speed, total = speed, total+2*speed
		}
		w.start().wantRuns(80)
		if ratio := w.now.Seconds() / (800 / total); ratio > 1.15 {
			t.Errorf("seed %d took %.2f times the ideal", seed, ratio)
		}
	}
}

func TestAMadeUpAttemptNumberDoesNotUseUpTheRest(t *testing.T) {
	w := newWorld(t, 1, 2, 1).start()
	w.runUntilStarted(1)
	w.runs[0].on.Report(w.job.Hash, job.Attempt{Subtask: 1 - w.runs[0].Subtask, Number: math.MaxUint32}, job.Lost)
	if w.wantRuns(2); w.runs[1].Number != 1 {
		t.Errorf("it ran as attempt %d", w.runs[1].Number)
	}
}
