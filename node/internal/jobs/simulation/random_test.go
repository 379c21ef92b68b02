package simulation

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

var (
	seeds     = flag.Uint64("seeds", 100, "how many seeds each test of random faults runs")
	firstSeed = flag.Uint64("first-seed", 0, "the first of them")
)

func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	count := *seeds
	if testing.Short() {
		count /= 10
	}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, seed) })
	}
}

func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(limit.Milliseconds())) * time.Millisecond
}

// awaitAMoment runs for a while, and half of the time stops in the middle of an exchange.
func (w *world) awaitAMoment() {
	w.runFor(w.upTo(4 * time.Second))
	started, commits, deadline := len(w.runs), w.disk.commits, w.now+5*time.Second
	switch w.random.IntN(4) {
	case 0:
		w.runUntil(func() bool { return len(w.runs) > started || w.now > deadline })
	case 1:
		w.runUntil(func() bool { return w.disk.commits > commits || w.now > deadline })
	}
	w.runFor(w.upTo(4 * latency))
}

// fault does one random harm, and undoes it later. It returns the machines whose work may have to run again.
func (w *world) fault() (harmed []*machine) {
	m, later := w.machines[w.random.IntN(len(w.machines))], w.upTo(20*time.Second)
	undo := func(harm string, mend func()) {
		w.log("%s for %v", harm, later)
		w.after(later, mend)
	}
	switch kind := w.random.IntN(8); {
	case kind == 0 && m.life != nil:
		if w.random.IntN(2) == 0 {
			m.kill()
			undo(string(m.id)+" is down", m.boot)
		} else {
			m.reboot()
			undo(string(m.id)+" reboots", m.boot)
		}
		return []*machine{m}
	case kind == 1 && !m.cutOff:
		m.cutOff = true
		undo(string(m.id)+" is cut off", func() { m.cutOff = false })
		return []*machine{m}
	case kind == 2 && w.request != nil:
		w.killRequestManager()
		undo("the request manager is killed", w.startRequestManager)
	case kind == 3 && w.request != nil:
		w.stopRequestManager()
		undo("the request manager is stopped", w.startRequestManager)
	case kind == 4 && len(w.managers) > 0:
		w.log("a service manager stops")
		w.managers[w.random.IntN(len(w.managers))].stop()
	case kind == 5 && len(w.links) > 0:
		w.log("a link breaks")
		w.links[w.random.IntN(len(w.links))].cut()
	case kind == 6 && w.disk.delay == syncTakes:
		w.disk.delay = w.upTo(2 * time.Second)
		undo(fmt.Sprint("a write takes ", w.disk.delay), func() { w.disk.delay = syncTakes })
	case kind == 7 && !w.disk.full:
		w.disk.full = true
		undo("the disk is full", func() { w.disk.full = false })
	}
	return nil
}

func (w *world) someSubtasks() []int {
	return w.random.Perm(w.subtasks)[:1+w.random.IntN(w.subtasks/2)]
}

func mixedWorld(t *testing.T, seed uint64) *world {
	w := newWorld(t, seed, 60, 1, 2, 2, 3).watched()
	w.work = func(s int) float64 { return 0.01 + float64(s*s%7) }
	w.leavesFiles = func(s int) bool { return s%3 == 0 }
	return w
}

// wantToSurviveFaults runs a job that has started to its end, among random faults.
func (w *world) wantToSurviveFaults() {
	var harmed []*machine
	for range 12 {
		w.awaitAMoment()
		harmed = append(harmed, w.fault()...)
	}
	w.wantEachDoneOnce()
	w.wantRepeatsOnlyOn(harmed)
}

func TestRandomFaultsLoseNothingAndRepeatOnlyWhatAHarmedMachineHeld(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		mixedWorld(t, seed).start().wantToSurviveFaults()
	})
}

// The user checks, after every commit and restart, that no end is taken back except by a retry.
func TestCancelsAndRetriesAmongRandomFaultsTakeNothingBack(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := mixedWorld(t, seed)
		mended := false
		w.stopTakes = latency + w.upTo(time.Second)
		w.fails = func(a job.Attempt) bool { return !mended && a.Subtask%10 == 7 }
		w.start()
		for range 10 {
			w.awaitAMoment()
			for range 1 + w.random.IntN(3) {
				if w.request != nil && w.request.idle() && w.random.IntN(2) == 0 {
					w.reopen()
				}
				switch kind := w.random.IntN(12); {
				case kind > 7 || w.request == nil || !w.request.ready:
					w.fault()
				case kind < 2:
					w.user.cancel()
				case kind < 4:
					w.user.cancel(w.someSubtasks()...)
				case kind == 4:
					w.user.retry(w.someSubtasks()...)
				case kind == 5:
					w.user.retryAs(w.amended(time.Hour + w.upTo(time.Hour)))
				default:
					w.user.retry()
				}
				w.runFor(w.upTo(20 * latency))
			}
		}
		mended = true
		w.runFor(time.Minute)
		w.runUntil(func() bool { return len(w.user.ends) == w.subtasks })
		w.succeed(w.user.retry())
		w.finish()
		w.wantClosed()
		if done := w.disk.count(wire.State_DONE); done != w.subtasks {
			t.Errorf("%d succeeded after the last retry", done)
		}
		w.wantWholeResults()
	})
}

// Whatever else goes wrong, a subtask fails only by its own fault, and within its retries.
func TestRandomFaultsOnBrokenMachinesBlameTheRightParty(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, 60, 1, 2, 2, 3, 4).retrying(2)
		if seed%4 == 3 {
			w.inGroups(4)
		}
		w.work = func(s int) float64 { return 0.01 + float64(s*s%7)/2 }
		w.fails = func(a job.Attempt) bool { return a.Subtask%20 == 7 }
		kinds := []job.Outcome{job.Failed, job.NeverStarted, job.Unable}
		w.machines[w.random.IntN(5)].broken = always(kinds[seed%3])
		w.start().runUntil(func() bool { return len(w.managers) > 0 })
		// The other machines stay in reach: a broken machine that is the only one left is used as a last resort.
		for range 8 {
			w.runFor(w.upTo(time.Second))
			switch w.random.IntN(3) {
			case 0:
				w.managers[w.random.IntN(len(w.managers))].stop()
			case 1:
				w.links[w.random.IntN(len(w.links))].cut()
			case 2:
				m := w.machines[w.random.IntN(5)]
				m.kill()
				m.boot()
			}
		}
		w.finish()
		for s, entry := range w.disk.entries {
			if w.wantOneEnd(s, map[bool]wire.State{false: wire.State_DONE, true: wire.State_FAILED}[s%20 == 7]); entry.GetFailures() > 2 {
				t.Errorf("subtask %d is {%v}", s, entry)
			}
		}
	})
}

func TestASeedReplaysExactly(t *testing.T) {
	story := func(seed uint64) string {
		w := mixedWorld(t, seed).start()
		for range 12 {
			w.awaitAMoment()
			w.fault()
		}
		w.finish()
		return fmt.Sprint(w.now, w.disk.commits, w.runs)
	}
	for seed := range uint64(10) {
		if first, second := story(seed), story(seed); first != second {
			t.Errorf("seed %d gave\n%s\nand then\n%s", seed, first, second)
		}
	}
}
