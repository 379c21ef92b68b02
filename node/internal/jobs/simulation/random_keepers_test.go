package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// mixedGroup has three to six machines whose clocks differ by up to 6%, and a network that repeats packets.
func mixedGroup(t *testing.T, seed uint64) *group {
	g := newGroup(t, seed, 36, []int{1, 2, 1, 2, 1, 1}[:3+seed%4]...)
	g.work = func(s int) float64 { return 0.01 + 3*float64(s*s%7) }
	g.leavesFiles = func(s int) bool { return s%3 == 0 }
	g.repeats = 0.05
	for _, h := range g.hosts {
		h.rate = 0.97 + 0.06*g.random.Float64()
	}
	return g.start(map[bool]int{false: 3, true: 5}[seed%8 == 7])
}

// victim is the leader half of the time.
func (g *group) victim() *host {
	if leader := g.leader(); leader != nil && g.random.IntN(2) == 0 {
		return leader.process.host
	}
	return g.hosts[g.random.IntN(len(g.hosts))]
}

// fault does one random harm, and undoes it later. A disk is lost only while the job has three keepers, as the guarantee asks.
func (g *group) fault() (lostDisk bool) {
	h, other, later := g.victim(), g.victim(), g.upTo(25*time.Second)
	undo := func(harm string, mend func()) {
		g.log("%s %s for %v", h.name, harm, later)
		g.after(later, mend)
	}
	block := func(harm string, pairs ...[2]*machine) {
		for _, pair := range pairs {
			g.blocked[pair] = true
		}
		undo(harm, func() {
			for _, pair := range pairs {
				delete(g.blocked, pair)
			}
		})
	}
	var out, in [][2]*machine
	for _, m := range g.machines {
		out, in = append(out, [2]*machine{h.machine, m}), append(in, [2]*machine{m, h.machine})
	}
	up, d := h.process != nil && !h.process.leaving, h.copy
	switch kind := g.random.IntN(13); {
	case kind < 2 && up:
		h.kill()
		undo("is killed", h.boot)
	case kind == 2 && up && len(g.current()) >= 3 && g.soundKeepers():
		h.loseDisk()
		undo("loses its disk, and is down", h.boot)
		return true
	case kind == 3 && up:
		h.stop(func() { undo("is stopped", h.boot) })
	case kind == 4 && up && !h.frozen:
		h.freeze()
		undo("is frozen", h.thaw)
	case kind == 5:
		block("is cut off", append(out, in...)...)
	case kind == 6:
		block("is not heard", out...)
	case kind == 7:
		block("hears nothing", in...)
	case kind == 8:
		block("is not heard by "+other.name, [2]*machine{h.machine, other.machine})
	case kind == 9:
		h.lag = g.upTo(5 * time.Second)
		undo(fmt.Sprint("lags by ", h.lag), func() { h.lag = 0 })
	case kind == 10 && d != nil:
		d.delay = g.upTo(2 * time.Second)
		undo(fmt.Sprint("takes ", d.delay, " to write"), func() { d.delay = syncTakes })
	case kind == 11 && d != nil:
		d.full, d.noRoomForFiles = g.random.IntN(2) == 0, true
		undo("has a full disk", func() { d.full, d.noRoomForFiles = false, false })
	case kind == 12:
		h.crowded = true
		undo("is crowded", func() { h.crowded = false })
	}
	return false
}

// soundKeepers reports whether the job has got over every harm to its keepers, also any that the leader has yet to notice.
func (g *group) soundKeepers() bool {
	return len(g.current()) == len(g.leader().Keepers()) && !slices.ContainsFunc(g.current(), func(h *host) bool {
		return h.process == nil || h.copy == nil || h.copy.noRoomForFiles || h.crowded || h.process.leaving
	})
}

func (g *group) randomRequest() {
	h := g.hosts[g.random.IntN(len(g.hosts))]
	switch kind := g.random.IntN(16); {
	case kind == 0:
		g.ask(h, cancel)
	case kind < 3:
		g.ask(h, cancel, g.random.Perm(g.subtasks)[:3]...)
	case kind < 5:
		g.ask(h, retry, g.random.IntN(g.subtasks))
	case kind < 8:
		g.ask(h, retry)
	default:
		g.ask(h, read)
	}
}

// insist repeats a request at one peer after another until it succeeds. Only the loss of a disk may call for a takeover.
func (g *group) insist(what verb, lostDisk bool) *operation {
	g.t.Helper()
	for try := range 60 {
		op := g.ask(g.hosts[try%len(g.hosts)], what)
		if g.runUntil(func() bool { return op.over || g.now-op.began > 30*time.Second }); op.succeeded {
			return op
		}
		if why, _ := errors.AsType[*wire.Waiting](op.err); try > 40 && lostDisk && strings.Contains(why.GetDetail(), "may have gone on alone") {
			g.takeOverOnBestCopy()
		}
		g.runFor(time.Second)
	}
	g.t.Fatalf("no %s succeeds:%v", what, g)
	return nil
}

func (g *group) takeOverOnBestCopy() {
	var best *host
	length := func(h *host) uint64 { return h.copy.state.GetCompacted() + uint64(len(h.copy.log)) }
	for _, h := range g.hosts {
		if h.copy != nil && h.copy.state.GetApplied() > 0 && (best == nil || length(h) > length(best)) {
			best = h
		}
	}
	g.log("takeover on %s: %v", best.name, g.takeOver(best))
}

func (g *group) takeOver(h *host) (err error) {
	k, answered := h.process.acquire(), false
	k.update(func() { k.TakeOver(func(_ string, failure error) { answered, err = true, failure }) })
	g.runUntil(func() bool { return answered })
	return err
}

// tellRandomStory checks all along that no result changes and no two attempts of a subtask run at once.
func tellRandomStory(t *testing.T, seed uint64) *group {
	g, mended, lostDisk := mixedGroup(t, seed), false, false
	g.fails = func(a job.Attempt) bool { return !mended && a.Subtask%10 == 7 }
	if seed%5 > 0 {
		g.awaitKeepers(g.job.Keepers())
	}
	for range 12 {
		g.awaitAMoment()
		lostDisk = g.fault() || lostDisk
		for range g.random.IntN(3) {
			g.runFor(g.upTo(3 * time.Second))
			g.randomRequest()
		}
	}
	mended = true
	g.runFor(40 * time.Second)
	// A failure that was on its way, or an unanswered cancel, may still be recorded after the first retry.
	for range 2 {
		g.insist(retry, lostDisk)
		for len(g.insist(read, lostDisk).seen) < g.subtasks {
			if g.runFor(20 * time.Second); g.now > 20*time.Minute {
				t.Fatalf("the job does not end: %v%v", g.disk, g)
			}
		}
	}
	return g
}

func TestKeepersAmongRandomFaultsLoseNothingAndAnswerAsOneMachine(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		g := tellRandomStory(t, seed)
		if g.wantResults(g.disk); len(g.results) != g.subtasks {
			t.Errorf("only %d subtasks succeeded: %v", len(g.results), g.disk.entries)
		}
		g.wantWholeResults()
		g.wantLinearizable()
		g.wantRest()
	})
}

// wantRest checks that every peer closes a job that has ended.
func (g *group) wantRest() {
	g.t.Helper()
	g.runFor(3 * time.Minute)
	for _, h := range g.hosts {
		if h.process.open != nil {
			g.t.Errorf("%s keeps the job open:%v", h.name, g)
		}
	}
}

func TestASeedWithKeepersReplaysExactly(t *testing.T) {
	for seed := range uint64(4) {
		story := func() string {
			g := tellRandomStory(t, seed)
			return fmt.Sprint(g.now, g.mail, g.runs)
		}
		if first, second := story(), story(); first != second {
			t.Errorf("seed %d gave\n%s\nand then\n%s", seed, first, second)
		}
	}
}
