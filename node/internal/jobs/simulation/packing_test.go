package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// packingSeeds runs a test for a twentieth of -seeds, on each kind of mix.
func packingSeeds(t *testing.T, test func(t *testing.T, kind mixKind, seed uint64)) {
	for _, kind := range mixes {
		for seed := *firstSeed / 20; seed < (*firstSeed+*seeds)/20; seed++ {
			t.Run(fmt.Sprint(kind.name, "/", seed), func(t *testing.T) { test(t, kind, seed) })
		}
	}
}

// wastes reports, of a job that has ended, whether a machine had free cores at a time although a subtask fitted them.
// It may keep them for a wider subtask, but only from those that would have delayed it.
func (w *world) wastes(m *machine, at time.Duration) bool {
	var running, waiting []*command
	free := m.cores
	for _, c := range w.runs {
		if c.start > at {
			waiting = append(waiting, c)
		} else if c.on.machine == m && c.end > at {
			running, free = append(running, c), free-w.width(c.Subtask)
		}
	}
	slices.SortFunc(running, func(a, b *command) int { return cmp.Compare(a.end, b.end) })
	gap := time.Hour
	for _, wide := range waiting {
		room := free
		for _, c := range running {
			if room < w.width(wide.Subtask) {
				if room += w.width(c.Subtask); room >= w.width(wide.Subtask) {
					gap = min(gap, c.end-at)
				}
			}
		}
	}
	return slices.ContainsFunc(waiting, func(c *command) bool { return w.width(c.Subtask) <= free && c.end-c.start <= gap })
}

func TestNoSlotIdlesWhileWorkThatFitsItWaits(t *testing.T) {
	const step = 100 * time.Millisecond
	packingSeeds(t, func(t *testing.T, kind mixKind, seed uint64) {
		m := kind.drawn(seed)
		// A slow machine rightly leaves work to faster ones.
		m.speeds = nil
		w := m.world(t, seed, exactly).start()
		w.wantRuns(w.subtasks)
		var wasted, allowed time.Duration
		for _, on := range w.machines {
			// The first second goes to the slow start, and it takes a moment to hear that a slot is free.
			for at, since := time.Second, time.Second; at < w.now; at += step {
				if !w.wastes(on, at) {
					since = at
				} else if at-since > step {
					wasted += step
				}
			}
		}
		if len(m.loads) > 2 {
			// Where several wide subtasks wait, the bound on how often one is passed can leave a gap unfilled.
			allowed = w.now * time.Duration(len(w.machines)) / 50
		}
		if wasted > allowed {
			t.Errorf("machines had room for %v of %v: %v", wasted, w.now, w.runs)
		}
	})
}

func TestWithTrueEstimatesAJobEndsNearTheLeastTime(t *testing.T) {
	packingSeeds(t, func(t *testing.T, kind mixKind, seed uint64) {
		if ratio := kind.drawn(seed).timesLeast(t, seed, exactly); ratio > kind.bound {
			t.Errorf("it took %.3f times the least", ratio)
		}
	})
}

func TestALongSubtaskStartsAtOnceWhereverItIsListed(t *testing.T) {
	for _, c := range []struct{ short, every, maxRunning int }{{91, 5, 0}, {91, 45, 6}, {2500, 2500, 0}} {
		for at := 0; at <= c.short; at += c.every {
			w := mix{loads: []load{{1, slices.Insert(equal(c.short, 2), at, 14)}}, cores: smallFleet}.world(t, uint64(at), exactly)
			w.maxRunning = c.maxRunning
			if w.start().runFor(time.Second); len(w.ofSubtask[at]) != 1 {
				t.Errorf("%+v: number %d is not among %v", c, at, w.runs)
			}
		}
	}
}

func TestRoughEstimatesDoBetterThanNone(t *testing.T) {
	for _, kind := range mixes {
		var rough, none float64
		for seed := range uint64(4) {
			m := kind.drawn(seed)
			rough, none = rough+m.timesLeast(t, seed, roughly), none+m.timesLeast(t, seed, notAtAll)
		}
		if rough > none {
			t.Errorf("%s: %.3f times the least, and %.3f with no estimates", kind.name, rough/4, none/4)
		}
	}
}

// idleCores is how many have nothing to do, of all machines.
func (w *world) idleCores() (idle int) {
	for _, m := range w.machines {
		idle += m.cores - m.life.coresTaken
	}
	return idle
}

// lateWide has five machines full of 1-core subtasks of 20 to 40 s, when one subtask of 8 cores becomes ready. That is the last.
func lateWide(t *testing.T, seed uint64, estimate estimator) *world {
	narrow := between(rand.New(rand.NewPCG(seed, 4)), 400, 20, 40)
	w := mix{loads: []load{{1, narrow}, {1, equal(1, 70)}, {8, equal(1, 5)}}, cores: slices.Repeat([]int{8}, 5)}.world(t, seed, estimate)
	w.tasks[1].Name, w.tasks[2].After = "before", []string{"before"}
	w.start().runUntil(func() bool { return len(w.ofSubtask[len(narrow)]) > 0 && w.ofSubtask[len(narrow)][0].over })
	return w
}

func TestOneMachineKeepsRoomForOneWideSubtask(t *testing.T) {
	for seed := range uint64(5) {
		w := lateWide(t, seed, exactly)
		for len(w.ofSubtask[w.subtasks-1]) == 0 {
			if w.runFor(time.Second); w.idleCores() > 8 {
				t.Fatalf("seed %d: at %v, %d cores are idle", seed, w.now, w.idleCores())
			}
		}
	}
}

func TestAWideSubtaskIsNotStarvedByWrongEstimates(t *testing.T) {
	for i, estimate := range []estimator{
		exactly, roughly, atRandom, notAtAll,
		func(length float64, _ *rand.Rand) float64 { return length / 20 },
		func(length float64, _ *rand.Rand) float64 { return length * 20 },
	} {
		for seed := range uint64(3) {
			// It may wait for a machine that turns out to be late, and then for what runs on the others.
			w := lateWide(t, seed, estimate)
			if w.runFor(2 * 40 * time.Second); len(w.ofSubtask[w.subtasks-1]) == 0 {
				t.Errorf("estimator %d, seed %d: it has not started", i, seed)
			}
		}
	}
}

func TestEstimatesGainNothingAgainstAnotherUser(t *testing.T) {
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 4))
		w := mix{loads: []load{{1, between(random, 300, 1, 8)}, {2, between(random, 60, 1, 8)}}, cores: smallFleet}.world(t, seed, exactly)
		w.withRival(3 * time.Second).runFor(5 * time.Second)
		w.start().runFor(100 * time.Second)
		var had time.Duration
		for _, c := range w.runs {
			had += time.Duration(w.width(c.Subtask)) * (cmp.Or(c.end, w.now) - c.start)
		}
		if share := had.Seconds() / (14 * 100); share < 0.4 || share > 0.6 {
			t.Errorf("seed %d: it had %.2f of the cores", seed, share)
		}
	}
}

func TestRandomFaultsAmongWideSubtasksLoseNothing(t *testing.T) {
	for seed := *firstSeed / 5; seed < (*firstSeed+*seeds)/5; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 4))
			m := mix{loads: []load{{1, between(random, 50, 0.1, 8)}, {2, between(random, 10, 1, 4)}, {4, between(random, 6, 1, 6)}}, cores: []int{2, 4, 4, 6}}
			m.world(t, seed, roughly).watched().start().wantToSurviveFaults()
		})
	}
}
