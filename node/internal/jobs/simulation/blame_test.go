package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

func always(outcome job.Outcome) func(int) job.Outcome {
	return func(int) job.Outcome { return outcome }
}

func (w *world) setAside() []*wire.SetAside { return w.request.Summary().GetSetAside() }

// eachFleet runs a test on three machines of several sizes, of which the first is to be broken.
func eachFleet(t *testing.T, subtasks int, test func(*testing.T, *world)) {
	for _, cores := range [][]int{{1, 1, 1}, {2, 2, 2}, {8, 4, 4}, {64, 1, 1}} {
		for seed := range uint64(3) {
			t.Run(fmt.Sprint(cores, seed), func(t *testing.T) { test(t, newWorld(t, seed, subtasks, cores...).lasting(0.3)) })
		}
	}
}

func TestARetryGoesToAMachineThatHasNotFailedIt(t *testing.T) {
	eachFleet(t, 60, func(t *testing.T, w *world) {
		w.machines[0].broken = always(job.Failed)
		w.retrying(1).start().finish()
		if done := w.disk.count(wire.State_DONE); done != 60 {
			t.Errorf("%d succeeded", done)
		}
	})
}

func TestAMachineThatFailsWhatOthersFinishIsSetAside(t *testing.T) {
	eachFleet(t, 60, func(t *testing.T, w *world) {
		w.machines[0].broken = always(job.Failed)
		w.start().finish()
		if failed := w.disk.count(wire.State_FAILED); failed > 6 {
			t.Errorf("%d failed", failed)
		}
		want := &wire.SetAside{
			Node: &wire.Peer{Id: "m0", Name: "m0"}, Failures: uint32(len(w.runsOn(w.machines[0]))), FinishedElsewhere: uint32(w.disk.count(wire.State_DONE)),
		}
		if got := w.setAside(); len(got) != 1 || !proto.Equal(got[0], want) {
			t.Errorf("set aside: %+v, want %+v", got, want)
		}
	})
}

func TestACommandThatNeverStartedMovesForFree(t *testing.T) {
	eachFleet(t, 60, func(t *testing.T, w *world) {
		w.machines[0].broken, w.machines[1].broken = always(job.NeverStarted), always(job.NeverStarted)
		w.start().finish()
		if done := w.disk.count(wire.State_DONE); done != 60 {
			t.Errorf("%d succeeded", done)
		}
	})
}

func TestABatchThatFailsEverywhereEndsSoon(t *testing.T) {
	for outcome, mostRuns := range map[job.Outcome]int{job.Failed: 1, job.NeverStarted: 4} {
		eachFleet(t, 1000, func(t *testing.T, w *world) {
			for _, m := range w.machines {
				m.broken = always(outcome)
			}
			w.start().finish()
			if w.disk.count(wire.State_FAILED) != 1000 || len(w.runs) > mostRuns*1000 || w.now > 15*time.Second || len(w.setAside()) > 0 {
				t.Errorf("%d failed in %d runs and %v; set aside: %v", w.disk.count(wire.State_FAILED), len(w.runs), w.now, w.setAside())
			}
		})
	}
}

func TestAMissingProgramIsTriedOnABoundedNumberOfMachines(t *testing.T) {
	w := newWorld(t, 1, 1, slices.Repeat([]int{1}, 3*job.MaxMoves)...)
	for _, m := range w.machines {
		m.broken = always(job.NeverStarted)
	}
	w.start().finish()
	if len(w.runs) != job.MaxMoves || w.disk.count(wire.State_FAILED) != 1 {
		t.Errorf("%d runs gave %+v", len(w.runs), w.disk.entries)
	}
}

func TestASubtaskDoesNotWaitLongForAMachineThatOthersHold(t *testing.T) {
	w := newWorld(t, 1, 1, 1, 1)
	w.machines[0].broken = always(job.NeverStarted)
	w.machines[1].taken = true
	w.start().finish()
	if w.disk.count(wire.State_FAILED) != 1 || w.now > 15*time.Second {
		t.Errorf("after %v: %+v", w.now, w.disk.entries)
	}
}

func TestTrialsCostNoSubtaskAndAMendedMachineGetsWorkAgain(t *testing.T) {
	w := newWorld(t, 1, 600, 2, 2)
	broken := w.machines[0]
	broken.broken = always(job.Failed)
	w.start().runFor(5 * time.Second)
	failed := w.disk.count(wire.State_FAILED)
	w.runFor(time.Minute)
	tried := len(w.runsOn(broken))
	if w.disk.count(wire.State_FAILED) != failed || tried == failed || tried > failed+10 {
		t.Fatalf("%d failed at first and %d in the end, of %d on the broken machine", failed, w.disk.count(wire.State_FAILED), tried)
	}
	broken.broken = nil
	w.finish()
	if since := len(w.runsOn(broken)) - tried; since < 100 || len(w.setAside()) > 0 {
		t.Errorf("it ran %d once mended; set aside: %v", since, w.setAside())
	}
}

func TestSubtasksThatFailByThemselvesRunOnceAndCostNoMachine(t *testing.T) {
	for seed := range uint64(20) {
		w := newWorld(t, seed, 1200, 2, 4, 4).lasting(0.5)
		bad := map[int]bool{}
		for s := range 1200 {
			bad[s] = w.random.IntN(10) < 3
		}
		w.fails = func(a job.Attempt) bool { return bad[a.Subtask] }
		w.start().finish()
		if ideal := 60 * time.Second; len(w.runs) != 1200 || w.now > ideal+ideal/10 {
			t.Errorf("seed %d: %d runs in %v, and %v is ideal", seed, len(w.runs), w.now, ideal)
		}
	}
}

func TestRetriesOfSubtasksThatFailEverywhereCostNoMachine(t *testing.T) {
	eachFleet(t, 60, func(t *testing.T, w *world) {
		w.fails = func(a job.Attempt) bool { return a.Subtask%3 == 0 }
		w.takes = func(s int) float64 { return map[bool]float64{true: 0.01, false: 0.3}[s%3 == 0] }
		w.retrying(5).start().finish()
		if aside := w.setAside(); len(aside) > 0 || len(w.runs) != 40+20*6 {
			t.Errorf("%d runs; set aside: %+v", len(w.runs), aside)
		}
	})
}

func TestAShortageOnTheSoundMachineSendsNothingBackToTheBrokenOne(t *testing.T) {
	for outcome, retries := range map[job.Outcome]int{job.NeverStarted: 0, job.Failed: 1} {
		for seed := range uint64(5) {
			w := newWorld(t, seed, 200, 2, 2).retrying(retries)
			w.machines[0].broken = always(outcome)
			w.start().runFor(5 * time.Second)
			w.machines[1].broken = always(job.Unable)
			w.runFor(2 * time.Minute)
			w.machines[1].broken = nil
			if w.finish(); w.disk.count(wire.State_DONE) != 200 {
				t.Errorf("outcome %d, seed %d: %d succeeded", outcome, seed, w.disk.count(wire.State_DONE))
			}
		}
	}
}

func TestAMissingProgramWaitsOutOnlyAShortShortageOnAnUntriedMachine(t *testing.T) {
	for shortage, want := range map[time.Duration]wire.State{3 * time.Second: wire.State_DONE, 30 * time.Second: wire.State_FAILED} {
		w := newWorld(t, 1, 1, 1, 1, 1)
		w.machines[0].broken, w.machines[1].broken, w.machines[2].broken = always(job.NeverStarted), always(job.Unable), always(job.Unable)
		w.start().runFor(shortage)
		w.machines[1].broken = nil
		if w.finish(); w.disk.count(want) != 1 {
			t.Errorf("after a shortage of %v: %+v", shortage, w.disk.entries)
		}
	}
}

// A machine holds such a command to account only when it ran alone.
func TestSlowCommandsThatFillAnyDiskComeToAnEnd(t *testing.T) {
	w := newWorld(t, 1, 3, 4).lasting(25)
	overlapped := false
	w.machines[0].interrupts = func(others int) job.Outcome {
		crowded := overlapped || others > 0
		if overlapped = others > 0; crowded {
			return job.Unable
		}
		return job.Lost
	}
	w.start().runFor(10 * time.Minute)
	if w.finish(); w.disk.count(wire.State_FAILED) != 3 {
		t.Errorf("got %+v", w.disk.entries)
	}
}

func TestSlowCommandsThatFitOnlyAFewAtOnceSucceed(t *testing.T) {
	w := newWorld(t, 1, 6, 6).lasting(60)
	w.machines[0].interrupts = func(int) job.Outcome {
		longOver := func(c *command) bool { return c.over && c.end < w.now-45*time.Second }
		if len(slices.DeleteFunc(slices.Clone(w.runs), longOver)) > 2 {
			return job.Unable
		}
		return job.Succeeded
	}
	w.start().runFor(10 * time.Minute)
	if w.finish(); w.disk.count(wire.State_DONE) != 6 {
		t.Errorf("got %+v", w.disk.entries)
	}
}

func TestAMachineThatIsShortOfSomethingRunsFewerAtOnce(t *testing.T) {
	w := newWorld(t, 1, 128, 32)
	w.machines[0].broken = func(others int) job.Outcome {
		if others >= 5 {
			return job.Unable
		}
		return job.Unfinished
	}
	w.start().finish()
	if w.disk.count(wire.State_DONE) != 128 || len(w.runs) > 2*128 || w.now > 35*time.Second {
		t.Errorf("%d succeeded in %d runs and %v", w.disk.count(wire.State_DONE), len(w.runs), w.now)
	}
}

func TestAMachinesTroubleIsNeverForGood(t *testing.T) {
	w := newWorld(t, 1, 80, 8)
	w.machines[0].broken = always(job.Unable)
	w.start().runFor(5 * time.Minute)
	tries, mended := len(w.runs), w.now
	w.machines[0].broken = nil
	w.finish()
	if w.disk.count(wire.State_DONE) != 80 || tries > 50 || w.now-mended > 25*time.Second {
		t.Errorf("%d tries while it lasted; then %d succeeded in %v", tries, w.disk.count(wire.State_DONE), w.now-mended)
	}
}

// The first report makes the request manager check its own copy, and the second ends the subtask.
func TestBadInputUsesNoRetry(t *testing.T) {
	w := newWorld(t, 1, 1, 1, 1).retrying(5)
	w.machines[0].broken, w.machines[1].broken = always(job.BadInput), always(job.BadInput)
	w.disk.inputsDamaged = true
	w.start().finish()
	if len(w.runs) != 2 || w.disk.entries[0].GetFailures() > 0 || w.disk.count(wire.State_FAILED) != 1 {
		t.Errorf("%d runs gave %+v", len(w.runs), w.disk.entries)
	}
}

func TestAMachineThatFailsManySmallTasksIsSetAsideForAll(t *testing.T) {
	eachFleet(t, 60, func(t *testing.T, w *world) {
		w.machines[0].broken = always(job.Failed)
		w.inGroups(2).start().finish()
		aside := w.setAside()
		if failed := w.disk.count(wire.State_FAILED); failed > 10 || len(aside) != 1 || aside[0].GetNode().GetId() != "m0" || aside[0].GetTask() != "" {
			t.Errorf("%d failed; set aside: %+v", failed, aside)
		}
	})
}

func TestManySmallTasksThatFailEverywhereRunOnceAndEndSoon(t *testing.T) {
	eachFleet(t, 60, func(t *testing.T, w *world) {
		for _, m := range w.machines {
			m.broken = always(job.Failed)
		}
		w.inGroups(2).start().finish()
		if len(w.runs) != 60 || w.now > 15*time.Second || len(w.setAside()) > 0 {
			t.Errorf("%d runs in %v; set aside: %v", len(w.runs), w.now, w.setAside())
		}
	})
}
