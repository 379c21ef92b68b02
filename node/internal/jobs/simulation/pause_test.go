package simulation

import (
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler/job"
)

func TestAWorkerThatIsCutOffPausesItsCommandAndKillsItOnceItIsBack(t *testing.T) {
	w := newWorld(t, 1, 1, 1, 1).lasting(60).start()
	w.runFor(10 * time.Second)
	cut, first := w.now, w.runs[0]
	first.on.cutOff = true
	if w.runUntilStarted(2); !first.paused || first.over || w.now-cut > 16*time.Second {
		t.Errorf("%v after the cut, %v is paused: %v", w.now-cut, first, first.paused)
	}
	w.wantRuns(2)
	w.wantClosed()
	first.on.cutOff = false
	if w.runFor(3 * time.Second); !first.over || !first.paused {
		t.Errorf("%v is over: %v, and never ran again: %v", first, first.over, first.paused)
	}
}

func TestACutThatOutlastsTheLeaseButNotTheRequestManagersPatienceCostsNoWork(t *testing.T) {
	w := newWorld(t, 1, 1, 1, 1).lasting(60).start()
	w.runFor(10 * time.Second)
	w.runs[0].on.cutOff = true
	w.runUntil(func() bool { return w.runs[0].paused })
	w.runs[0].on.cutOff = false
	if w.wantRuns(1); w.now > 61*time.Second {
		t.Errorf("it took %v", w.now)
	}
}

func TestPausedCommandsGoOnAfterMinutesWithNoLeader(t *testing.T) {
	w := newWorld(t, 1, 4, 2, 2).lasting(60).withKeepers(true).start()
	w.runFor(30 * time.Second)
	w.depose()
	if w.runFor(5 * time.Minute); len(w.paused()) != 4 {
		t.Errorf("%v are paused", w.paused())
	}
	elected := w.now
	w.elect("second")
	if w.wantRuns(4); w.now-elected < 30*time.Second-job.Lease || w.now-elected > 24*time.Second {
		t.Errorf("the rest of the work took %v", w.now-elected)
	}
}

func TestANodeThatMissedACancelIsToldToKillItsPausedCommands(t *testing.T) {
	w := newWorld(t, 1, 2, 2).lasting(60).watched().start()
	w.runFor(5 * time.Second)
	w.machines[0].cutOff = true
	w.machines[0].life.leases[w.job.Hash].link.cut()
	w.succeed(w.user.cancel())
	w.machines[0].cutOff = false
	if w.runFor(15 * time.Second); len(w.paused())+len(w.running()) > 0 {
		t.Errorf("%v are paused, and %v run", w.paused(), w.running())
	}
}
