package decide

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

const (
	// commitEvery lets many results share one sync.
	commitEvery = 100 * time.Millisecond
	// DiskPatience is the pause before a use of the disk that failed is tried again.
	DiskPatience = time.Second
)

// batch is what one commit stores, and the messages that must not leave before it has.
type batch struct {
	ledger.Change
	// drops tell a node to forget attempts. If they left sooner, a crash here would lose those results for good.
	drops map[job.Peer][]job.Attempt
	// enrolled are the nodes to greet. If that came sooner, a restart would not know to ask them what they run.
	enrolled []*node
}

func newBatch() batch {
	return batch{
		Change: ledger.Change{
			Entries: map[int]*ledger.Entry{}, Nodes: map[job.Peer]*wire.Peer{},
			Outputs: map[int]*wire.InlineOutput{}, Attempts: map[job.Attempt]*wire.InlineOutput{},
		},
		drops: map[job.Peer][]job.Attempt{},
	}
}

func (b *batch) empty() bool { return b.Empty() && len(b.drops)+len(b.enrolled) == 0 }

// absorb adds later changes to those of a commit that failed.
func (b *batch) absorb(later batch) {
	maps.Copy(b.Entries, later.Entries)
	maps.Copy(b.Nodes, later.Nodes)
	maps.Copy(b.Outputs, later.Outputs)
	maps.Copy(b.Attempts, later.Attempts)
	for id, attempts := range later.drops {
		b.drops[id] = append(b.drops[id], attempts...)
	}
	b.Archives, b.enrolled = append(b.Archives, later.Archives...), append(b.enrolled, later.enrolled...)
}

// latest returns a subtask with every change so far, stored or not.
func (m *Manager) latest(s int) ledger.Entry {
	if entry := m.next.Entries[s]; entry != nil {
		return *entry
	}
	if m.writing != nil && m.writing.Entries[s] != nil {
		return *m.writing.Entries[s]
	}
	return m.ledger.Entry(s)
}

// edit returns the entry that the next commit stores. It is good until the next Flush.
func (m *Manager) edit(s int) *ledger.Entry {
	if m.next.Entries[s] == nil {
		m.next.Entries[s] = new(m.latest(s))
	}
	return m.next.Entries[s]
}

// commit has every change so far stored at the next Flush, without waiting for more, and calls done with the outcome.
func (m *Manager) commit(done func(error)) { m.awaitingCommit = append(m.awaitingCommit, done) }

func (m *Manager) commitDue() time.Duration {
	switch {
	case m.writing != nil:
		return Never
	case len(m.awaitingCommit) > 0 || m.stopsAreOver():
		return 0
	case m.run == nil && !m.line.parked || m.next.empty():
		return Never
	case m.problems.commitStalled:
		return m.lastCommit + DiskPatience
	case m.hurry:
		return 0
	}
	return m.lastCommit + commitEvery
}

func (m *Manager) stopsAreOver() bool {
	return m.awaitingStops != nil && (m.run == nil || len(m.run.stopping) == 0)
}

func (m *Manager) startCommit() {
	if m.stopsAreOver() {
		m.commit(m.awaitingStops)
		m.awaitingStops = nil
	}
	taken, awaiting := m.next, m.awaitingCommit
	m.next, m.writing, m.awaitingCommit, m.hurry = newBatch(), &taken, nil, false
	if m.run != nil {
		for s := range m.run.stopping {
			m.next.Entries[s] = taken.Entries[s]
			delete(taken.Entries, s)
		}
	}
	done := func(err error) {
		m.endCommit(err)
		if err != nil {
			err = fmt.Errorf("cannot write the record of job %s: %w", m.Job().ID, err)
		}
		for _, tell := range awaiting {
			tell(err)
		}
	}
	if taken.Empty() {
		done(nil)
		return
	}
	taken.Summary = m.summaryWith(taken.Entries)
	m.config.Disk.Commit(taken.Change, done)
}

// summaryWith returns the summary that is stored with a change to these entries.
func (m *Manager) summaryWith(entries map[int]*ledger.Entry) *wire.Summary {
	summary := m.summarize(m.ledger.CountsWith(entries))
	if !m.ledger.Ended() {
		summary.ElapsedNanos = int64(m.age())
	}
	return summary
}

// endCommit applies a batch that was stored, and sends what waited for it. One that failed is kept for the next commit. The nodes
// keep their results meanwhile, so nothing is lost.
func (m *Manager) endCommit(err error) {
	written := m.writing
	m.writing, m.lastCommit, m.problems.commitStalled = nil, m.config.Now(), err != nil
	if err == nil {
		m.ledger.Apply(written.Change)
		m.reviewStoring()
		m.sendAfterCommit(written)
	} else {
		written.absorb(m.next)
		m.next = *written
		if m.cannotStore(err); m.mark == ledger.Cancelled {
			m.applyCancelledMark()
		}
	}
	m.reviewEnd()
	m.config.Changed()
}

// sendAfterCommit sends the messages that waited for a batch to be stored.
func (m *Manager) sendAfterCommit(stored *batch) {
	if m.run == nil {
		return
	}
	if m.run.pipeline != nil && !m.run.closing {
		m.run.pipelineStored(stored.Entries)
	}
	for _, n := range stored.enrolled {
		m.run.greet(n)
	}
	for _, id := range slices.Sorted(maps.Keys(stored.drops)) {
		if n := m.run.nodes[id]; n != nil && n.linked() {
			n.session.line.SendSoon(&wire.ToNode{Kind: &wire.ToNode_Drop{Drop: wire.PackAttempts(stored.drops[id])}})
			n.session.outwaitDrops(stored.drops[id])
		}
	}
}

// reviewEnd closes a job that has ended. One with entries yet to be stored may have been retried since.
func (m *Manager) reviewEnd() {
	if !m.ledger.Ended() || m.working() && m.run.sweeping {
		return
	}
	if len(m.next.Entries) == 0 {
		m.problems.inputs = ""
		if m.mark != ledger.Unmarked && !m.takingUp {
			m.mark = ledger.Unmarked
			m.config.Disk.MarkEnded()
		}
		if m.run != nil {
			m.run.close()
		}
	}
	if m.run != nil && m.run.closing {
		m.run.windDown()
	}
}
