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

// deskAndWorkers has a first machine that takes the job and runs none of it.
func deskAndWorkers(t *testing.T, seed uint64, subtasks, workers int, seconds float64) (g *group, desk *host) {
	g = newGroup(t, seed, subtasks, slices.Repeat([]int{2}, 1+workers)...)
	g.withFiles().lasting(seconds)
	g.hosts[0].taken = true
	return g.start(3), g.hosts[0]
}

// wantAllDone finishes the job, which must succeed after this many commands.
func (g *group) wantAllDone(runs int) {
	g.t.Helper()
	g.runUntil(func() bool { return len(g.results) == g.subtasks && g.disk.ended == g.subtasks })
	if g.wantResults(g.disk); len(g.runs) != runs {
		g.t.Errorf("%d commands ran, want %d: %v", len(g.runs), runs, g.runs)
	}
}

// reason is why a peer says that the job waits.
func (g *group) reason(h *host) *wire.Waiting {
	op := g.ask(h, read)
	g.runUntil(func() bool { return op.over })
	why, _ := errors.AsType[*wire.Waiting](op.err)
	return why
}

func TestTheLossOfTheLeadersMachineInterruptsNoCommand(t *testing.T) {
	for seed := range uint64(20) {
		g, desk := deskAndWorkers(t, seed, 24, 4, 20)
		g.awaitKeepers(3)
		g.runFor(25*time.Second + g.upTo(2*time.Second))
		desk.cutOff = true
		g.wantAllDone(24)
		if at := slices.IndexFunc(g.runs, func(c *command) bool { return c.end-c.start != 20*time.Second }); at >= 0 {
			t.Errorf("seed %d: %v was paused", seed, g.runs[at])
		}
		if current := g.current(); len(current) != 3 || slices.Contains(current, desk) {
			t.Errorf("seed %d: %d keepers are current", seed, len(current))
		}
	}
}

func TestNewCommandsStartSoonAfterTheLossOfALeaderThatRanSomeItself(t *testing.T) {
	for seed := range uint64(20) {
		g := newGroup(t, seed, 200, 2, 2, 2, 2, 2)
		g.start(3).awaitKeepers(3)
		g.runFor(5*time.Second + g.upTo(2*time.Second))
		g.hosts[0].freeze()
		lost := g.now
		g.runUntil(func() bool { return g.leader() != nil })
		if g.runUntilStarted(len(g.runs) + 1); g.now-lost > 18*time.Second {
			t.Errorf("seed %d: the next command began after %v", seed, g.now-lost)
		}
	}
}

func TestAJobWithNoThirdKeeperStaysWithOneUntilThereIs(t *testing.T) {
	g := newGroup(t, 1, 1, 1, 1, 1)
	g.lasting(300)
	g.hosts[2].cutOff = true
	if g.start(3).runFor(time.Minute); len(g.holders()) != 1 || g.hosts[0].copy.state != nil {
		t.Errorf("%v have copies", g.holders())
	}
	g.hosts[2].cutOff = false
	followers := g.awaitKeepers(3)
	idle := followers[slices.IndexFunc(followers, func(h *host) bool { return len(g.runsOn(h.machine)) == 0 })]
	idle.cutOff = true
	if g.runFor(time.Minute); len(g.leader().Keepers()) != 1 || len(g.holders()) != 2 {
		t.Errorf("it has the keepers %v, and %v have copies", g.leader().Keepers(), g.holders())
	}
	g.wantAllDone(1)
}

func TestAJobInWhichNothingHappensIsSilent(t *testing.T) {
	g, _ := deskAndWorkers(t, 1, 4, 2, 500)
	g.awaitKeepers(3)
	g.runFor(5 * time.Second)
	mail, commits := g.mail, g.disk.commits
	if g.runFor(5 * time.Minute); g.mail != mail || g.disk.commits != commits {
		t.Errorf("it sent %d envelopes, and made %d commits", g.mail-mail, g.disk.commits-commits)
	}
}

func TestWithoutAMajorityCommandsPauseAndThenGoOn(t *testing.T) {
	for _, remedy := range []string{"return", "takeover"} {
		g := newGroup(t, 1, 1, 1, 1, 1, 1)
		g.lasting(60)
		for _, h := range g.hosts[:3] {
			h.taken = true
		}
		g.hosts[3].crowded = true
		g.start(3).awaitKeepers(3)
		g.runFor(10 * time.Second)
		g.hosts[0].freeze()
		g.hosts[1].freeze()
		g.runFor(5 * time.Minute)
		if why := g.reason(g.hosts[2]); why.GetReason() != wire.Waiting_NO_MAJORITY || !strings.Contains(why.GetDetail(), "m0 and m1") || len(g.paused()) != 1 {
			t.Errorf("it waits for {%v}, with %v paused", why, g.paused())
		}
		if remedy == "return" {
			g.hosts[1].thaw()
		} else if err := g.takeOver(g.hosts[2]); err != nil {
			t.Fatal(err)
		}
		g.wantAllDone(1)
	}
}

func TestATakeoverIsRefusedWhileTheJobHasALeader(t *testing.T) {
	g, desk := deskAndWorkers(t, 1, 4, 2, 60)
	for _, h := range append(g.awaitKeepers(3), desk) {
		if err := g.takeOver(h); err == nil || !strings.Contains(err.Error(), "lead") {
			t.Errorf("%s: %v", h.name, err)
		}
	}
	g.wantAllDone(4)
}

func TestANewGenerationBeatsAnOldOneThatStillHasAMajority(t *testing.T) {
	g, desk := deskAndWorkers(t, 1, 4, 2, 300)
	g.awaitKeepers(3)
	g.runFor(time.Second)
	desk.cutOff = true
	g.runFor(time.Minute)
	if err := g.takeOver(desk); err != nil {
		t.Fatal(err)
	}
	desk.cutOff = false
	g.runFor(10 * time.Second)
	if g.awaitKeepers(3); g.leader().process.host != desk {
		t.Errorf("%s leads", g.leader().process.name)
	}
	g.wantAllDone(4)
}

func TestALeaderWhoseKeepersAreKilledGoesOnAlone(t *testing.T) {
	for seed := range uint64(40) {
		g, _ := deskAndWorkers(t, seed, 40, 3, 3)
		followers := g.awaitKeepers(3)
		g.runFor(g.upTo(3 * time.Second))
		followers[0].kill()
		// The second may go at any step of the first one's replacement.
		g.runFor(map[bool]time.Duration{false: g.upTo(20 * time.Second), true: 12*time.Second + g.upTo(4*time.Second)}[seed%2 == 0])
		followers[1].kill()
		g.runUntil(func() bool { return len(g.results) == 40 })
		g.wantResults(g.hosts[0].copy)
	}
}

// Were they to elect one of themselves, the results that the leader recorded alone would be made again, and differently.
func TestKeepersThatWereLeftBehindDoNotGoOnWithoutTheirLeader(t *testing.T) {
	g, desk := deskAndWorkers(t, 1, 20, 3, 5)
	followers := g.awaitKeepers(3)
	for _, h := range followers {
		h.kill()
	}
	g.runUntil(func() bool { return len(g.results) >= 4 })
	desk.kill()
	for _, h := range followers {
		h.boot()
	}
	g.runFor(2 * time.Minute)
	if why := g.reason(followers[0]); why.GetReason() != wire.Waiting_NO_MAJORITY || !strings.Contains(why.GetDetail(), "m0, is silent") {
		t.Errorf("it waits for {%v}", why)
	}
	desk.boot()
	g.runUntil(func() bool { return len(g.results) == 20 })
	g.wantResults(desk.copy)
}

func TestAKeeperThatRestartedVotesWithOneThatDidNot(t *testing.T) {
	g, desk := deskAndWorkers(t, 1, 8, 3, 30)
	restarted := g.awaitKeepers(3)[0]
	desk.cutOff = true
	restarted.kill()
	g.runFor(time.Minute)
	restarted.boot()
	g.runUntil(func() bool { return len(g.results) == 8 })
}

func TestTheFirstRequestManagerLeadsAgainWhenItIsBack(t *testing.T) {
	for name, loses := range map[string]bool{"with its disk": false, "without": true} {
		g, desk := deskAndWorkers(t, 1, 24, 4, 40)
		g.awaitKeepers(3)
		if desk.kill(); loses {
			desk.copy = nil
		}
		g.runFor(time.Minute)
		desk.boot()
		g.runFor(15 * time.Second)
		if leader := g.leader().process.host; (leader == desk) == loses || len(g.current()) != 3 || len(g.holders()) != 3 {
			t.Errorf("%s: %s leads, and %v have copies", name, leader.name, g.holders())
		}
		g.wantAllDone(24)
	}
}

func TestAKeeperThatStopsHandsItsSeatOnFirst(t *testing.T) {
	g, _ := deskAndWorkers(t, 1, 8, 4, 60)
	leaving, stopped := g.awaitKeepers(3)[0], false
	leaving.stop(func() { stopped = true })
	g.runUntil(func() bool { return stopped })
	if g.runFor(time.Second); len(g.current()) != 3 || slices.Contains(g.current(), leaving) || g.now > 3*time.Second {
		t.Errorf("at %v, %d keepers are current", g.now, len(g.current()))
	}
}

func TestALeaderThatStopsNamesItsSuccessor(t *testing.T) {
	g, desk := deskAndWorkers(t, 1, 4, 2, 60)
	g.awaitKeepers(3)
	desk.stop(func() {})
	stopped := g.now
	if g.runUntil(func() bool { return desk.process == nil && g.leader() != nil }); g.now-stopped > time.Second {
		t.Errorf("the next leader came after %v", g.now-stopped)
	}
	g.wantAllDone(4)
}

func TestKeepersThatRunOutOfRoomLeaveAndTheJobGoesOn(t *testing.T) {
	for name, harm := range map[string]func(*host){
		"crowded": func(h *host) { h.crowded = true },
		"no room for a file": func(h *host) {
			h.crowded, h.copy.noRoomForFiles = true, true
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, _ := deskAndWorkers(t, 1, 40, 2, 5)
			for _, h := range g.awaitKeepers(3) {
				harm(h)
			}
			if g.wantAllDone(40); len(g.holders()) != 1 {
				t.Errorf("%v have copies", g.holders())
			}
		})
	}
}

func TestAJobThatHasEndedRestsAndCanBeRetriedFromAnyKeeper(t *testing.T) {
	g := newGroup(t, 1, 4, 1, 1, 1)
	g.fails = func(a job.Attempt) bool { return a.Number == 1 }
	g.start(3).finish()
	g.wantRest()
	g.hosts[0].cutOff = true
	op := g.ask(g.hosts[1], retry)
	if g.runUntil(func() bool { return op.over }); op.requeued != 4 || op.settled-op.began > time.Second {
		t.Errorf("it requeued %d after %v: %v", op.requeued, op.settled-op.began, op.err)
	}
	g.wantAllDone(8)
}

func TestAKeeperThatMissedTheEndOfAJobCatchesUpUnasked(t *testing.T) {
	for seed := range uint64(10) {
		g, desk := deskAndWorkers(t, seed, 4, 2, 5)
		away := append(g.awaitKeepers(3), desk)[seed%3]
		g.runFor(time.Second)
		away.cutOff = true
		g.runUntil(func() bool { return len(g.results) == 4 })
		g.runFor(time.Minute)
		away.cutOff = false
		if g.wantRest(); away.copy != nil && away.copy.ended != 4 {
			t.Errorf("seed %d: %s has %d results", seed, away.name, away.copy.ended)
		}
	}
}

func TestASlowDiskMakesNoMoreCopiesThanAreWanted(t *testing.T) {
	for seed := range uint64(10) {
		g, desk := deskAndWorkers(t, seed, 1, 6, 60)
		desk.copy.delay = 300 * time.Millisecond
		g.runUntil(func() bool { return len(g.holders()) > 3 || len(g.results) == 1 })
		if holders := g.holders(); len(holders) != 3 {
			t.Errorf("seed %d: %v have copies", seed, holders)
		}
	}
}

func TestTheFirstRequestManagerCanRetryAJobWhoseOtherKeepersHaveEnded(t *testing.T) {
	g := newGroup(t, 1, 4, 1, 1, 1)
	g.fails = func(a job.Attempt) bool { return a.Number == 1 }
	g.start(3).finish()
	g.wantRest()
	g.hosts[1].kill()
	g.hosts[2].kill()
	op := g.ask(g.hosts[0], retry)
	if g.runUntil(func() bool { return op.over }); op.requeued != 4 {
		t.Errorf("it requeued %d: %v", op.requeued, op.err)
	}
	g.wantAllDone(8)
}

func TestAKeeperThatAsksToLeaveStaysWhileAnotherIsSilent(t *testing.T) {
	g, desk := deskAndWorkers(t, 1, 40, 2, 5)
	g.awaitKeepers(3)
	desk.cutOff = true
	g.runUntil(func() bool { return g.leader() != nil && g.leader().process.host != desk })
	g.hosts[1].crowded, g.hosts[2].crowded = true, true
	g.wantAllDone(40)
}

// The promise of a keeper outlasts it by some seconds. A leader that let the other go in that time would be left with no majority for good.
func TestAKeeperThatAsksToLeaveJustAfterAnotherIsLostStays(t *testing.T) {
	losses := map[string]func(*host){
		"vanishes": func(h *host) { h.cutOff = true },
		"loses its disk": func(h *host) {
			// The leader's slow disk lets the peer be back before the leader can go on alone.
			h.group.hosts[0].copy.delay = 400 * time.Millisecond
			h.loseDisk()
			h.after(2500*time.Millisecond, h.boot)
		},
	}
	leavings := map[string]func(*host){
		"is crowded": func(h *host) { h.crowded = true },
		"restarts":   func(h *host) { h.stop(func() { h.after(5*time.Second, h.boot) }) },
	}
	for loss, lose := range losses {
		for leaving, leave := range leavings {
			for later := time.Duration(0); later <= 4*time.Second; later += time.Second / 2 {
				t.Run(fmt.Sprintf("one %s, and after %v the other %s", loss, later, leaving), func(t *testing.T) {
					g := newGroup(t, 1, 12, 1, 1, 1)
					g.lasting(5)
					followers := g.start(3).awaitKeepers(3)
					lose(followers[0])
					g.runFor(later)
					leave(followers[1])
					g.runUntil(func() bool { return len(g.results) == g.subtasks })
					g.wantResults(g.disk)
				})
			}
		}
	}
}

func TestAFullKeeperBesideALostOneIsNamedAndCanBeTakenOverFrom(t *testing.T) {
	g, desk := deskAndWorkers(t, 1, 40, 2, 5)
	g.awaitKeepers(3)
	desk.cutOff, g.hosts[2].copy.noRoomForFiles = true, true
	g.runFor(time.Minute)
	var why *wire.Waiting
	for tries := 0; why.GetReason() != wire.Waiting_NO_MAJORITY && tries < 5; tries++ {
		why = g.reason(g.hosts[1])
	}
	if !strings.Contains(why.GetDetail(), "hears nothing from m0, and finds no room on m2") {
		t.Errorf("it waits for {%v}", why)
	}
	if err := g.takeOver(g.hosts[1]); err != nil {
		t.Fatal(err)
	}
	g.runUntil(func() bool { return len(g.results) == 40 })
}

func TestAJobGoesOnOnceRoomIsMadeOnAKeeperThatItCannotDoWithout(t *testing.T) {
	g, desk := deskAndWorkers(t, 1, 40, 2, 5)
	g.awaitKeepers(3)
	desk.cutOff, g.hosts[2].copy.noRoomForFiles = true, true
	g.runFor(time.Minute)
	g.hosts[2].copy.noRoomForFiles = false
	g.runUntil(func() bool { return len(g.results) == 40 })
}

func TestThePeerThatTookAJobKeepsItsSeatWhileNobodyCanTakeIt(t *testing.T) {
	g, desk := deskAndWorkers(t, 1, 40, 2, 5)
	g.awaitKeepers(3)
	desk.cutOff = true
	g.runFor(30 * time.Second)
	g.leader().process.cutOff, desk.cutOff = true, false
	g.runUntil(func() bool { return len(g.results) == 40 })
}

func TestAKeeperWhoseFellowsHaveAllBeenReplacedFindsOutAndDropsItsCopy(t *testing.T) {
	g, desk := deskAndWorkers(t, 1, 1, 5, 500)
	followers := g.awaitKeepers(3)
	for _, h := range append(followers, desk) {
		h.cutOff = true
		g.runFor(time.Minute)
	}
	followers[0].cutOff = false
	if g.runFor(5 * time.Minute); followers[0].copy != nil {
		t.Errorf("it still has a copy:%v", g)
	}
}
