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

// keepers is a decide.Keepers whose members all see the world's one disk.
type keepers struct {
	leader            string
	kept, lostContact bool
}

func (k *keepers) Rosters() []*wire.Signed { return []*wire.Signed{{}} }
func (k *keepers) Leads() bool             { return !k.lostContact }
func (k *keepers) Kept() bool              { return k.kept }

var errDeposed = fmt.Errorf("it no longer leads: %w", wire.Waitingf(wire.Waiting_NO_MAJORITY, "only one keeper answers"))

func (w *world) withKeepers(kept bool) *world {
	w.keepers = &keepers{leader: requestManagerID, kept: kept}
	return w
}

func (w *world) changeKeepers(change func(*keepers)) { w.request.update(func() { change(w.keepers) }) }

// depose ends a spell of leadership. What its disk had begun is stored or not, and it hears of that when it no longer leads.
func (w *world) depose() *requestManager {
	r := w.request
	r.queue.crash()
	unheard := r.queue.steps
	r.queue.steps, r.abandoned = nil, true
	r.Abandon(errDeposed)
	if r.current != nil {
		w.t.Fatal("the run of an abandoned job has not ended")
	}
	for _, step := range unheard {
		if step.done != nil {
			step.done(nil)
		}
	}
	r.Flush()
	w.request = nil
	return r
}

func (w *world) elect(leader string) {
	w.keepers.leader, w.keepers.lostContact = leader, false
	w.startRequestManager()
}

func TestAnElectionOfFiveSecondsInterruptsNoCommand(t *testing.T) {
	for lead := time.Duration(0); lead < 3*time.Second; lead += tick {
		w := newWorld(t, 1, 8, 2, 2).lasting(30).withKeepers(true).start()
		w.runFor(10*time.Second + lead)
		w.depose()
		w.runFor(5 * time.Second)
		w.elect("second")
		if w.wantRuns(8); w.now > 61*time.Second {
			t.Errorf("it took %v", w.now)
		}
		if manager := w.request.Summary().GetRequestManager(); manager != "second" || w.request.Job() != w.job {
			t.Errorf("the summary names %q, and the job was signed anew: %v", manager, w.request.Job() != w.job)
		}
	}
}

func TestAnAbandonedJobFailsEveryRequestAndShowsWhy(t *testing.T) {
	w := newWorld(t, 1, 4, 2).withFiles().withKeepers(true).watched().start()
	w.runFor(1500 * time.Millisecond)
	w.disk.delay = time.Minute
	w.runFor(time.Second)
	asked := []*answer{w.user.retry(), w.user.cancel()}
	r := w.depose()
	r.Cancel(nil, func(err error) { asked = append(asked, &answer{err: err}) })
	r.Resume(func(err error) { asked = append(asked, &answer{err: err}) })
	if len(asked) != 4 || slices.ContainsFunc(asked, func(a *answer) bool { return !errors.Is(a.err, errDeposed) }) || !errors.Is(r.Away(), errDeposed) {
		t.Errorf("it answered %v, and is away for %v", asked, r.Away())
	}
	if summary := r.Summary(); summary.GetDone() != 2 || summary.GetQueued() != 2 || summary.GetWaiting()[0].GetReason() != wire.Waiting_NO_MAJORITY {
		t.Errorf("it shows {%v}", summary)
	}
	spoilt := false
	r.Spoil(w.runs[0].Attempt, errBroken, func() { spoilt = true })
	if r.Flush(); !spoilt || r.Subtask(w.runs[0].Subtask).GetState() != wire.State_FAILED {
		t.Errorf("a damaged result is shown as {%v}", r.Subtask(w.runs[0].Subtask))
	}
	w.disk.delay = syncTakes
	w.elect("second")
	w.wantRuns(4)
}

func TestALeaderThatMayHaveBeenReplacedRenewsNothingAndGivesUpNobody(t *testing.T) {
	w := newWorld(t, 1, 4, 2, 2).lasting(30).withKeepers(true).start()
	w.runFor(10 * time.Second)
	w.changeKeepers(func(k *keepers) { k.lostContact = true })
	w.machines[0].life.leases[w.job.Hash].link.cut()
	if w.runFor(time.Minute); len(w.paused()) != 4 || len(w.disk.nodes) != 2 {
		t.Errorf("%v are paused, and %d nodes enrolled", w.paused(), len(w.disk.nodes))
	}
	w.changeKeepers(func(k *keepers) { k.lostContact = false })
	if w.runFor(time.Second); len(w.running()) != 4 {
		t.Errorf("only %v were thawed", w.running())
	}
	w.wantRuns(4)
}

func TestNodesStopExtendingLeasesOnceTheyKnowThatTheJobIsKept(t *testing.T) {
	for _, edition := range []uint32{0, wire.Edition} {
		w := newWorld(t, 1, 2, 1, 1).lasting(600).withKeepers(false)
		w.machines[0].edition = edition
		w.start().runFor(5 * time.Second)
		w.machines[0].cutOff = true
		w.changeKeepers(func(k *keepers) { k.kept = true })
		if w.runFor(2 * time.Second); w.request.NodesKnowKept() {
			t.Errorf("edition %d: a node that is cut off is taken to know", edition)
		}
		w.machines[0].cutOff = false
		if w.runFor(time.Second); !w.request.NodesKnowKept() || len(w.running()) != 2 {
			t.Errorf("edition %d: %v run, and the nodes know: %v", edition, w.running(), w.request.NodesKnowKept())
		}
		w.killRequestManager()
		if w.runFor(job.Lease + time.Second); len(w.running()) > 0 {
			t.Errorf("edition %d: %v outlived their lease", edition, w.running())
		}
	}
}

func TestGreetingAnOldNodeAgainCostsNoAttempt(t *testing.T) {
	for wait := time.Duration(0); wait < 1500*time.Millisecond; wait += latency {
		w := newWorld(t, 1, 6, 2).lasting(1).withKeepers(false)
		w.machines[0].edition = 0
		w.start().runFor(wait)
		w.changeKeepers(func(k *keepers) { k.kept = true })
		w.wantRuns(6)
		for s, entry := range w.disk.entries {
			if entry.GetLosses() > 0 || int(entry.GetAttempts()) != 1+len(entry.GetUnusedNumbers()) {
				t.Fatalf("with keepers after %v, subtask %d ends as {%v}", wait, s, entry)
			}
		}
	}
}

func TestAnAnswerToAnEarlierChangeDoesNotConfirmThatTheJobIsKept(t *testing.T) {
	w := newWorld(t, 1, 1, 1).lasting(60).withKeepers(false).start()
	w.runFor(time.Second)
	w.changeKeepers(func(k *keepers) { k.kept = true })
	w.runFor(latency)
	w.changeKeepers(func(k *keepers) { k.kept = false })
	w.changeKeepers(func(k *keepers) { k.kept = true })
	if w.runFor(latency); w.request.NodesKnowKept() {
		t.Error("the first of three answers was enough")
	}
	if w.runFor(latency); !w.request.NodesKnowKept() {
		t.Error("the last answer was not enough")
	}
}

func TestAnOldNodesRefusalOfANewLeaderDoesNotShortenItsLease(t *testing.T) {
	w := newWorld(t, 1, 2, 1, 2).lasting(60).withKeepers(true)
	w.machines[0].edition, w.machines[1].taken = 0, true
	w.start().runFor(10 * time.Second)
	w.machines[1].taken = false
	w.depose()
	w.elect("second")
	if w.wantRuns(3); w.ofSubtask[w.runs[0].Subtask][1].start < 10*time.Second+job.Lease {
		t.Errorf("the commands were %v", w.runs)
	}
}

func TestAJobThatFitsOnlyOldNodesWaitsForItsFirstRequestManager(t *testing.T) {
	w := newWorld(t, 1, 2, 1).lasting(60).withKeepers(true)
	w.machines[0].edition = 0
	w.start().runFor(10 * time.Second)
	w.depose()
	w.elect("second")
	w.runFor(20 * time.Second)
	refusal := wire.Waitingf(wire.Waiting_UNWILLING, "the job names another request manager")
	w.managers[len(w.managers)-1].report(&wire.FromManager{Kind: &wire.FromManager_Outlook{Outlook: &wire.Outlook{Waiting: refusal, Stuck: true}}})
	if w.runFor(5 * time.Minute); !strings.Contains(fmt.Sprint(w.request.Summary().GetWaiting()), refusal.GetDetail()) {
		t.Errorf("it shows {%v}", w.request.Summary())
	}
	w.depose()
	w.elect(requestManagerID)
	w.wantRuns(3)
}

func TestChangesOfLeaderAmongRandomFaultsRepeatOnlyWhatAHarmedMachineHeld(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := mixedWorld(t, seed).withKeepers(true).start()
		var harmed []*machine
		for i := range 12 {
			if w.awaitAMoment(); w.request == nil || w.random.IntN(2) == 0 {
				harmed = append(harmed, w.fault()...)
				continue
			}
			w.log("the leader loses its majority")
			w.changeKeepers(func(k *keepers) { k.lostContact = true })
			w.runFor(w.upTo(3 * time.Second))
			w.depose()
			w.runFor(w.upTo(8 * time.Second))
			w.log("keeper %d leads", i)
			w.elect(fmt.Sprint("keeper ", i))
		}
		w.wantEachDoneOnce()
		w.wantRepeatsOnlyOn(harmed)
	})
}
