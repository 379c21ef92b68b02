package simulation

import (
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// wantRuns finishes the job, which must succeed after this many commands.
func (w *world) wantRuns(want int) {
	w.t.Helper()
	w.finish()
	for s := range w.subtasks {
		w.wantOneEnd(s, wire.State_DONE)
	}
	w.wantWholeResults()
	if len(w.runs) != want {
		w.t.Errorf("%d commands ran, want %d", len(w.runs), want)
	}
}

// wantEachDoneOnce finishes the job, which must succeed with one recorded result for each subtask.
func (w *world) wantEachDoneOnce() {
	w.t.Helper()
	w.finish()
	w.wantClosed()
	for s := range w.subtasks {
		w.wantOneEnd(s, wire.State_DONE)
	}
	w.wantWholeResults()
}

func (w *world) wantOneEnd(s int, state wire.State) {
	w.t.Helper()
	if w.disk.entries[s].GetState() != state || w.disk.recorded[s] != 1 {
		w.t.Errorf("subtask %d is {%v}, with %d results recorded", s, w.disk.entries[s], w.disk.recorded[s])
	}
}

// wantWholeResults checks that the disk has, for each success, the output of a command of that subtask which ran to its end.
func (w *world) wantWholeResults() {
	w.t.Helper()
	byOutput := map[string]*command{}
	for _, c := range w.runs {
		byOutput[c.printed] = c
	}
	for s, entry := range w.disk.entries {
		if c := byOutput[w.disk.printed(s)]; entry.GetState() == wire.State_DONE && (c == nil || c.Subtask != s || !c.whole || entry.GetNode().GetId() != string(c.on.id)) {
			w.t.Errorf("subtask %d is {%v}, and its output is that of %v", s, entry, c)
		}
	}
}

// wantAlone is checked whenever a command starts or is thawed, in every test.
func (w *world) wantAlone(c *command) {
	for _, other := range w.ofSubtask[c.Subtask] {
		if other != c && !other.over && !other.paused {
			w.t.Fatalf("at %v, %v runs beside %v", w.now, c, other)
		}
	}
}

// wantFreshNumber is checked whenever a command starts, in every test.
func (w *world) wantFreshNumber(c *command) {
	for _, other := range w.ofSubtask[c.Subtask] {
		if other.Number == c.Number {
			w.t.Fatalf("%v has the number of %v", c, other)
		}
	}
	if stored := w.disk.entries[c.Subtask]; c.Number > int(stored.GetAttempts())+1 {
		w.t.Fatalf("%v began while the disk has {%v}", c, stored)
	}
}

func (w *world) wantRepeatsOnlyOn(harmed []*machine) {
	w.t.Helper()
	last := map[int]*command{}
	for _, c := range w.runs {
		if earlier := last[c.Subtask]; earlier != nil && !slices.Contains(harmed, earlier.on.machine) {
			w.t.Errorf("%v came to no harm, and ran again as %v", earlier, c)
		}
		last[c.Subtask] = c
	}
}

// wantClosed runs until the request manager has let go of a job that has ended, and checks what is left.
func (w *world) wantClosed() {
	w.t.Helper()
	w.runUntil(func() bool { return w.request != nil && w.request.ready && w.request.idle() && len(w.running()) == 0 })
	d := w.disk
	if d.ended != w.subtasks || d.mark != ledger.Unmarked || w.request.queue.holdsInput {
		w.t.Errorf("the job was closed with mark %d, inputs held %v, and %v", d.mark, w.request.queue.holdsInput, d)
	}
	stored := []uint32{d.summary.GetDone(), d.summary.GetFailed(), d.summary.GetCancelled()}
	if counted := []uint32{uint32(d.count(wire.State_DONE)), uint32(d.count(wire.State_FAILED)), uint32(d.count(wire.State_CANCELLED))}; !slices.Equal(stored, counted) {
		w.t.Errorf("the summary counts %v, and the entries %v", stored, counted)
	}
}
