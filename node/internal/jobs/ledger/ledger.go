// Package ledger is a job's durable state, and the changes to it.
//
// It does no I/O. A change is applied only once it would survive a crash, so
// whatever a ledger says can be shown to users without ever being taken back.
package ledger

import (
	"bytes"
	"maps"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Ledger is what a job would be after a crash.
type Ledger struct {
	job     *spec.Job
	header  *wire.Header
	summary *wire.Summary
	// entries has nil for a subtask that nothing has happened to.
	entries []*Entry
	counts  Counts
	// stages has the counts of each task as submitted.
	stages []Stage
	nodes  map[job.Peer]*wire.Peer
	// names has one copy of each peer that an entry names, however many subtasks it ran.
	names map[job.Peer]*wire.Peer
	// ends lists subtasks in the order in which they ended. One that is retried is listed again.
	ends []int
	// places has each subtask's place in ends, from 1, or 0 while it has not ended.
	places []uint32
}

// New returns the ledger of a job in which nothing has happened.
func New(j *spec.Job) *Ledger {
	stages := make([]Stage, len(j.Groups))
	for i, g := range j.Groups {
		stages[i].Counts[job.StateQueued] = g.Count
	}
	return &Ledger{
		stages: stages,
		job:    j, entries: make([]*Entry, j.Subtasks), places: make([]uint32, j.Subtasks), counts: Counts{job.StateQueued: j.Subtasks},
		nodes: map[job.Peer]*wire.Peer{}, names: map[job.Peer]*wire.Peer{},
	}
}

// Apply makes a change, whose entries must fit the job. A change only overwrites, so applying it again changes nothing more.
// Keepers rely on that when they replay the log over a copied record that has some of it already.
func (l *Ledger) Apply(change Change) {
	if change.Header != nil {
		l.header = change.Header
		l.followHeader()
	}
	if change.Summary != nil {
		l.summary = change.Summary
	}
	for _, s := range slices.Sorted(maps.Keys(change.Entries)) {
		l.put(s, *change.Entries[s])
	}
	for id, node := range change.Nodes {
		if node == nil {
			delete(l.nodes, id)
		} else {
			l.nodes[id] = node
		}
	}
}

// followHeader switches to the job in the header, if that has been signed anew with the same tasks.
func (l *Ledger) followHeader() {
	if bytes.Equal(l.header.GetJob().GetBody(), l.job.Signed.GetBody()) {
		return
	}
	if signed, err := spec.Open(l.header.GetJob(), l.header.GetAnnex()); err == nil && l.Suits(signed) {
		l.job = signed
	}
}

// Suits reports whether a job has the same subtasks, in the same tasks, as the ledger's.
func (l *Ledger) Suits(j *spec.Job) bool {
	return j.ID == l.job.ID && j.Submitter == l.job.Submitter && slices.EqualFunc(j.Tasks, l.job.Tasks, func(a, b job.Task) bool {
		return a.Group == b.Group && a.First == b.First && a.Count == b.Count
	})
}

func (l *Ledger) put(s int, entry Entry) {
	before := l.Entry(s)
	entry.Node, entry.Manager = l.intern(entry.Node), l.intern(entry.Manager)
	l.entries[s] = &entry
	l.counts.move(before.State, entry.State)
	stage := &l.stages[l.job.GroupNumberOf(s)]
	stage.tally(before, -1)
	stage.tally(entry, +1)
	switch {
	case !entry.State.Ended():
		l.places[s] = 0
	// An attempt number may be used up after the subtask has ended. That alone is no new end.
	case entry.State != before.State || entry.Attempts != before.Attempts && entry.Output != before.Output:
		l.ends = append(l.ends, s)
		l.places[s] = uint32(len(l.ends))
	}
}

func (l *Ledger) intern(p *wire.Peer) *wire.Peer {
	id := job.Peer(p.GetId())
	if known := l.names[id]; id != "" && (known == nil || p.GetName() != "" && known.GetName() != p.GetName()) {
		l.names[id] = p
	}
	return l.names[id]
}

// Job returns the job as it was last signed.
func (l *Ledger) Job() *spec.Job { return l.job }

// Header returns the job as it was last taken up.
func (l *Ledger) Header() *wire.Header { return l.header }

// Summary returns what a list of jobs shows. It must not be modified.
func (l *Ledger) Summary() *wire.Summary { return l.summary }

// Entry returns where a subtask stands.
func (l *Ledger) Entry(subtask int) Entry {
	if entry := l.entries[subtask]; entry != nil {
		return *entry
	}
	return Entry{Task: l.job.FirstTaskOf(subtask)}
}

// Counts returns the number of subtasks in each state.
func (l *Ledger) Counts() Counts { return l.counts }

// Stage returns the counts of one task as submitted.
func (l *Ledger) Stage(group int) Stage { return l.stages[group] }

// CountsWith returns what Counts would be after a change to these entries.
func (l *Ledger) CountsWith(entries map[int]*Entry) Counts {
	counts := l.counts
	for s, entry := range entries {
		counts.move(l.Entry(s).State, entry.State)
	}
	return counts
}

// Ended reports whether every subtask has ended.
func (l *Ledger) Ended() bool { return l.counts.Open() == 0 }

// Nodes returns the nodes that may hold attempts, in order of ID.
func (l *Ledger) Nodes() (nodes []*wire.Peer) {
	for _, id := range slices.Sorted(maps.Keys(l.nodes)) {
		nodes = append(nodes, l.nodes[id])
	}
	return nodes
}

// Named returns a peer that some entry names, or nil.
func (l *Ledger) Named(id job.Peer) *wire.Peer { return l.names[id] }

// NextEnd returns the first subtask that ended after a place in the order of ends, and its own place.
// Start from 0. An end that a retry has undone since is left out.
func (l *Ledger) NextEnd(after int) (subtask, place int, ok bool) {
	for place = after + 1; place <= len(l.ends); place++ {
		if subtask = l.ends[place-1]; int(l.places[subtask]) == place {
			return subtask, place, true
		}
	}
	return 0, after, false
}

// Counts has a number of subtasks for each job.State.
type Counts [job.StateCancelled + 1]int

// Open is the number of subtasks that have not ended.
func (c Counts) Open() int { return c[job.StateQueued] + c[job.StateRunning] }

func (c *Counts) move(from, to job.State) {
	c[from]--
	c[to]++
}

// Stage is where the subtasks of one task stand.
type Stage struct {
	Counts Counts
	// Cached and Remaking count subtasks that are also counted as done.
	Cached, Remaking int
}

func (s *Stage) tally(e Entry, sign int) {
	if s.Counts[e.State] += sign; e.State == job.StateDone && e.Line().Cached {
		s.Cached += sign
	}
	if e.Remaking() {
		s.Remaking += sign
	}
}
