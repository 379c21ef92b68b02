package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

func stage(name string, items int) *wire.Task {
	return &wire.Task{Name: name, Command: []string{name}, Array: &wire.Range{First: 1, Last: int64(items)}, Temporary: true}
}

func forEach(name, source string) *wire.Task {
	return &wire.Task{Name: name, Command: []string{name}, ForEach: source, Temporary: true}
}

func after(task *wire.Task, awaited ...string) *wire.Task {
	task.After = awaited
	return task
}

func lasting(task *wire.Task) *wire.Task {
	task.Temporary = false
	return task
}

// chain is count, scale and merge.
func chain(items int) []*wire.Task {
	return []*wire.Task{stage("count", items), forEach("scale", "count"), lasting(after(stage("merge", 1), "scale"))}
}

func (w *world) staged(tasks ...*wire.Task) *world {
	w.tasks = tasks
	w.leavesFiles = func(s int) bool { return !w.job.GroupOf(s).GetTemporary() }
	return w
}

// randomStages has two to five tasks, each of which may follow or await any before it.
func (w *world) randomStages() *world {
	tasks := []*wire.Task{stage("0", 2+w.random.IntN(6))}
	for i := range 1 + w.random.IntN(4) {
		name, earlier := string(rune('1'+i)), func() string { return tasks[w.random.IntN(len(tasks))].GetName() }
		task := forEach(name, earlier())
		switch w.random.IntN(4) {
		case 0:
			task = after(stage(name, 1+w.random.IntN(3)), earlier(), earlier())
		case 1:
			task = after(task, earlier())
		}
		task.Temporary, task.Cache = w.random.IntN(4) > 0, w.random.IntN(4) == 0
		tasks = append(tasks, task)
	}
	w.work = func(s int) float64 { return 0.01 + float64(s*s%5) }
	w.evicts, w.maxRunning = w.random.IntN(2) == 0, w.random.IntN(2)*w.random.IntN(5)
	return w.staged(tasks...)
}

// ran counts the commands of a subtask that began their work.
func (w *world) ran(s int) (count int) {
	for _, c := range w.ofSubtask[s] {
		if !c.starved && c.preparing == nil {
			count++
		}
	}
	return count
}

func (w *world) wantEnd(s int, state wire.State, cause string) {
	w.t.Helper()
	if entry := w.disk.entries[s]; entry.GetState() != state || !strings.Contains(entry.GetCause(), cause) {
		w.t.Errorf("subtask %d is {%v}, want %v: %s", s, entry, state, cause)
	}
}

func TestAStageRunsWhereItsFilesAre(t *testing.T) {
	w := newWorld(t, 1, 0, 2, 2, 2, 2).staged(stage("count", 200), lasting(forEach("scale", "count"))).lasting(0.05).start()
	w.wantRuns(400)
	if w.wantRightValues(); w.moved > 20 {
		t.Errorf("%d of 200 files moved", w.moved)
	}
}

func TestIdleMachinesTakeWorkWhoseFilesAreOnABusyOne(t *testing.T) {
	w := newWorld(t, 1, 0, 1, 1, 1, 1).staged(stage("count", 12), lasting(forEach("scale", "count")))
	w.takes = func(s int) float64 { return []float64{0.01, 10}[s/12] }
	for _, m := range w.machines[1:] {
		m.taken = true
		w.after(2*time.Second, func() { m.taken = false })
	}
	if w.start().wantRuns(24); w.now > 34*time.Second {
		t.Errorf("took %v, and 32 s is ideal", w.now)
	}
}

func TestAFailureStopsOnlyItsBranchAndARetryResumesIt(t *testing.T) {
	w, mended := newWorld(t, 1, 0, 2, 2).staged(chain(3)...).watched(), false
	w.fails = func(a job.Attempt) bool { return a.Subtask == 1 && !mended }
	w.start().runFor(500 * time.Millisecond)
	for s, want := range map[int]string{4: "it waits for subtask 2 (count, 2)", 6: "it waits for task scale, of which 3 of 3"} {
		if why := w.request.Subtask(s).GetWaiting(); why.GetReason() != wire.Waiting_UPSTREAM || !strings.HasPrefix(why.GetDetail(), want) {
			t.Errorf("subtask %d: %v", s, why)
		}
	}
	w.wantClosed()
	w.wantEnd(4, wire.State_CANCELLED, "subtask 2 (count, 2), which failed")
	w.wantEnd(6, wire.State_CANCELLED, "subtask 5 (scale, 2), which cannot start")
	if done := w.disk.count(wire.State_DONE); done != 4 {
		t.Errorf("%d succeeded", done)
	}
	mended = true
	if requeued := w.succeed(w.user.retry(1)).requeued; requeued != 3 {
		t.Errorf("%d were queued again", requeued)
	}
	w.finish()
	if w.wantRightValues(); len(w.runs) != 8 {
		t.Errorf("%d commands ran: %v", len(w.runs), w.runs)
	}
}

// gated has a second use of the first task's file wait for a slow task.
func gated(t *testing.T, first *wire.Task) *world {
	w := newWorld(t, 1, 0, 1, 1, 1).staged(first, lasting(forEach("early", "make")), lasting(stage("slow", 1)), lasting(after(forEach("late", "make"), "slow"))).watched()
	w.work = func(s int) float64 { return []float64{1, 1, 30, 1}[s] }
	w.start().runUntil(func() bool { return w.disk.ended == 2 })
	for _, m := range w.machines {
		clear(m.cache)
	}
	return w
}

func TestALostFileIsMadeAgainAndItsResultStands(t *testing.T) {
	w := gated(t, stage("make", 1))
	printed := w.disk.printed(0)
	w.wantEachDoneOnce()
	if w.wantRightValues(); w.ran(0) != 2 || w.disk.printed(0) != printed || w.disk.entries[3].GetAttempts() != 1+uint32(len(w.disk.entries[3].GetUnusedNumbers())) {
		t.Errorf("it ran %d times, and its user is {%v}", w.ran(0), w.disk.entries[3])
	}
}

func TestAFileThatIsNotTemporaryComesFromTheRequestManager(t *testing.T) {
	w := gated(t, lasting(stage("make", 1)))
	w.wantRuns(4)
	w.wantRightValues()
}

func TestAFileThatDiffersWhenMadeAgainFailsTheUsersThatRemain(t *testing.T) {
	w := gated(t, stage("make", 1))
	w.erratic = func(s int) bool { return s == 0 }
	w.wantClosed()
	w.wantOneEnd(0, wire.State_DONE)
	w.wantEnd(3, wire.State_FAILED, "differ when made again from those that subtask 2 (early, 1) used")
	w.succeed(w.user.retry())
	w.finish()
	w.wantEnd(3, wire.State_DONE, "")
}

func TestAFileThatCannotBeMadeAgainFailsItsUsers(t *testing.T) {
	w := gated(t, stage("make", 1))
	w.fails = func(a job.Attempt) bool { return a == job.Attempt{Number: 2} }
	w.wantClosed()
	w.wantOneEnd(0, wire.State_DONE)
	w.wantEnd(3, wire.State_FAILED, "making them again failed")
	w.succeed(w.user.retry())
	w.finish()
	w.wantRightValues()
}

func TestWithTheCacheOnlyWhatChangedRunsAndLostFilesAreMadeOnlyIfNeeded(t *testing.T) {
	for lost, wantRuns := range []int{1, 7} {
		tasks := chain(3)
		for _, task := range tasks {
			task.Cache = true
		}
		first := newGroup(t, 1, 0, 1, 1, 1)
		first.staged(tasks...)
		first.start(1).finish()
		tasks[2].Command = []string{"other"}
		second := newGroup(t, 2, 0, 1, 1, 1)
		second.staged(tasks...).blobs = first.blobs
		for _, stored := range first.disk.entries {
			second.earlier[string(stored.GetCacheKey().GetDigest())] = ledger.Details{Node: stored.GetNode(), Lineage: ledger.Unpack(stored).Lineage}
		}
		for i, m := range second.machines {
			if lost == 0 {
				m.cache = first.machines[i].cache
			}
		}
		second.start(1).finish()
		ran := slices.DeleteFunc(slices.Clone(second.runs), func(c *command) bool { return c.starved })
		if second.wantRightValues(); len(ran) != wantRuns || !second.disk.entries[0].GetCached() {
			t.Errorf("%d commands ran, want %d: %v", len(ran), wantRuns, ran)
		}
	}
}

func TestMaxRunningIsReachedAndNeverPassed(t *testing.T) {
	w := newWorld(t, 1, 60, 4, 4, 4)
	w.maxRunning = 3
	if w.start().wantRuns(60); w.now > 21*time.Second {
		t.Errorf("took %v, and 20 s is ideal", w.now)
	}
}

func TestACheckpointOutlivesAnyMachine(t *testing.T) {
	for seed := range uint64(12) {
		g := newGroup(t, seed, 0, 1, 1, 1, 1)
		g.staged(&wire.Task{Command: []string{"steps"}, Checkpoints: []string{"state"}}).lasting(40.5)
		g.start(3).runUntil(func() bool { return g.stepsDone == 28 })
		g.runs[0].on.cutOff = true
		g.runs[0].on.kill()
		g.hosts[slices.Index(g.machines, g.runs[0].on.machine)].process = nil
		if g.finish(); g.disk.count(wire.State_DONE) != 1 || g.stepsDone > 41 {
			t.Errorf("seed %d: %d steps were done, by %v", seed, g.stepsDone, g.runs)
		}
	}
}

func TestACheckpointIsNotUsedWithOtherFilesThanItCameFrom(t *testing.T) {
	for erratic, wantSteps := range map[bool]int{false: 20, true: 30} {
		long := lasting(forEach("long", "make"))
		long.Checkpoints = []string{"state"}
		w := newWorld(t, 1, 0, 1).staged(stage("make", 1), long)
		w.takes, w.erratic = func(s int) float64 { return 0.5 + 20*float64(s) }, func(int) bool { return erratic }
		w.start().runUntil(func() bool { return w.stepsDone == 10 })
		w.runFor(200 * time.Millisecond)
		w.machines[0].kill()
		clear(w.machines[0].cache)
		w.machines[0].boot()
		if w.wantEachDoneOnce(); w.stepsDone != wantSteps {
			t.Errorf("%d steps were done, want %d", w.stepsDone, wantSteps)
		}
	}
}

func TestTheFilesOfALargeStageAreListedInPages(t *testing.T) {
	w := newWorld(t, 1, 0, 8, 8).staged(stage("first", 2500), lasting(after(stage("second", 2), "first"))).lasting(0.01).start()
	if w.wantRuns(2502); len(w.ofSubtask[2500][0].inputs) != 2500 {
		t.Errorf("it got %d files", len(w.ofSubtask[2500][0].inputs))
	}
}

// The machine may be a worker, a keeper, the leader or all three. Half of the time its connections are refused, and otherwise it is silent.
func TestAPipelineGivesTheRightResultWhicheverMachineIsLostAndWhenever(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		g := newGroup(t, seed, 0, []int{1, 2, 1, 2, 1}[:3+seed%3]...)
		g.randomStages()
		g.start(3).awaitKeepers(3)
		ends := g.random.IntN(g.subtasks)
		g.runUntil(func() bool { return g.disk.ended >= ends })
		g.runFor(g.upTo(time.Second) * time.Duration(g.random.IntN(2)))
		lost := g.victim()
		g.log("%s is lost", lost.name)
		lost.cutOff = g.random.IntN(2) == 0
		lost.kill()
		// A leader that finds the job ended when it is elected changes nothing, so the world may still be looking at the lost disk.
		complete := func(h *host) bool { return h != lost && h.copy != nil && h.copy.ended == g.subtasks }
		g.runUntil(func() bool { return slices.ContainsFunc(g.hosts, complete) })
		g.disk = g.hosts[slices.IndexFunc(g.hosts, complete)].copy
		g.wantResults(g.disk)
		g.wantRightValues()
	})
}

func TestAPipelineAmongRandomFaultsCancelsAndRetriesGivesTheRightResult(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		w, mended := newWorld(t, seed, 0, 1, 2, 2).randomStages().watched(), false
		w.fails = func(a job.Attempt) bool { return !mended && (a.Subtask+a.Number)%11 == 7 }
		w.start()
		for range 10 {
			w.awaitAMoment()
			switch kind := w.random.IntN(12); {
			case kind > 3 || w.request == nil || !w.request.ready:
				for _, m := range w.fault() {
					clear(m.cache)
				}
			case kind == 0:
				w.user.cancel(w.someSubtasks()[:w.random.IntN(2)]...)
			case kind == 1:
				w.user.retry(w.someSubtasks()...)
			default:
				w.user.retry()
			}
		}
		mended = true
		w.runFor(30 * time.Second)
		w.runUntil(func() bool { return len(w.user.ends) == w.subtasks })
		w.succeed(w.user.retry())
		w.finish()
		w.wantClosed()
		w.wantWholeResults()
		w.wantRightValues()
	})
}
