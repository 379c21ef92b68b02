package simulation

import (
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

func TestAnAttemptWhoseStartWasNeverStoredKeepsItsNumber(t *testing.T) {
	for name, test := range map[string]struct {
		harm func(*machine)
		// others is the number with which the subtask that had not begun runs.
		others int
	}{
		"the peer restarts":   {func(m *machine) { m.kill(); m.boot() }, 1},
		"the machine reboots": {func(m *machine) { m.reboot(); m.boot() }, 2},
		"the peer is gone":    {(*machine).kill, 2},
		"the machine is away": {func(m *machine) { m.cutOff = true }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 2, 1, 1).lasting(30)
			w.machines[1].taken = true
			w.start().runUntilStarted(1)
			w.killRequestManager()
			test.harm(w.machines[0])
			w.machines[1].taken = false
			w.startRequestManager()
			w.wantRuns(3)
			begun := w.runs[0].Subtask
			if again, other := w.ofSubtask[begun][1], w.ofSubtask[1-begun][0]; again.Number != 2 || other.Number != test.others {
				t.Errorf("the commands were %v", w.runs)
			}
		})
	}
}

func TestAStartThatNeitherManagerHeardOfKeepsItsNumber(t *testing.T) {
	w := newWorld(t, 1, 1, 1, 1).lasting(30).start()
	w.runUntilStarted(1)
	w.runs[0].on.reboot()
	w.managers[0].stop()
	if w.wantRuns(2); w.runs[1].Number != 2 {
		t.Errorf("the commands were %v", w.runs)
	}
}

func TestARestartUsesUpNoRetry(t *testing.T) {
	w := newWorld(t, 1, 1, 1).retrying(1)
	w.fails = func(a job.Attempt) bool { return a.Number == 1 }
	// The failure is stored, and its node never hears so.
	w.start().runUntil(func() bool { return w.disk.entries[0].GetFailures() == 1 })
	w.killRequestManager()
	w.startRequestManager()
	w.wantRuns(2)
}

func TestAReportOnASubtaskThatTheNodeWasNeverGivenIsIgnored(t *testing.T) {
	w := newWorld(t, 1, 2, 1, 1).lasting(30).start()
	w.runUntilStarted(2)
	w.runFor(time.Second)
	others := w.runs[1].Attempt
	for _, a := range []job.Attempt{others, {Subtask: others.Subtask, Number: 2}} {
		result := &wire.Result{Start: &wire.Start{Attempt: wire.PackAttempt(a)}, Outcome: wire.Result_SUCCEEDED, Output: &wire.InlineOutput{}}
		w.runs[0].on.leases[w.job.Hash].report(&wire.FromNode{Kind: &wire.FromNode_Result{Result: result}})
	}
	if w.runFor(time.Second); w.disk.ended > 0 {
		t.Errorf("it is stored as {%v}", w.disk.entries[others.Subtask])
	}
	w.wantRuns(2)
}
