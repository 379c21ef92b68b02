package decide

import (
	"crypto/sha256"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// saving pulls the checkpoint of a command that runs. One that is missed costs little: the node offers it again.
func (s *NodeSession) saving(saving *wire.Saving) {
	r, a := s.run, saving.GetAttempt().Unpack()
	if !r.runsOn(s.node.id, a) || s.savings[a] || !r.wantsCheckpoint(a.Subtask, saving.GetProduct()) {
		return
	}
	s.savings[a] = true
	s.pullCheckpoint(saving, func() bool { return r.runsOn(s.node.id, a) && s.pulls[a] == nil }, func() { delete(s.savings, a) })
}

// lastCheckpoint returns what a command that did not succeed saved as it ended, if that is of use.
func (s *NodeSession) lastCheckpoint(result *wire.Result) *wire.Saving {
	r, a := s.run, attemptOf(result)
	// An attempt that was given up for lost may be far behind the one that took its place.
	if result.GetOutcome() == wire.Result_SUCCEEDED || a.Number < r.record.Progress(a.Subtask).Attempts || !r.wantsCheckpoint(a.Subtask, result.GetProduct()) {
		return nil
	}
	return &wire.Saving{Attempt: wire.PackAttempt(a), Product: result.GetProduct(), Basis: result.GetBasis()}
}

func (r *run) wantsCheckpoint(s int, product *wire.Product) bool {
	entry := r.m.latest(s)
	return len(r.job.GroupOf(s).GetCheckpoints()) > 0 && product.Checked() != nil && entry.State != job.StateDone && !entry.Checkpoint.GetProduct().Same(product)
}

// pullCheckpoint calls done only while the session is open.
func (s *NodeSession) pullCheckpoint(saving *wire.Saving, stillWanted func() bool, done func()) {
	r, subtask := s.run, saving.GetAttempt().Unpack().Subtask
	s.line.PullCheckpoint(saving, func(archive ledger.Archive, err error) {
		switch {
		case err != nil:
			r.m.config.Log.Debug("cannot save a checkpoint", "job", r.job.ID, "node", s.node.peer.Label(), "error", err)
		case s.open() && stillWanted() && r.wantsCheckpoint(subtask, saving.GetProduct()):
			r.keepCheckpoint(subtask, saving, archive)
		default:
			r.m.config.Disk.Discard(archive)
		}
		if s.open() {
			done()
		}
	})
}

// keepCheckpoint stores a checkpoint as an archive, so that each keeper gets it as it gets a result. See ledger.FirstCheckpoint
// for its number.
func (r *run) keepCheckpoint(s int, saving *wire.Saving, archive ledger.Archive) {
	m := r.m
	taken := []uint32{m.ledger.Entry(s).Checkpoint.GetNumber()}
	if m.writing != nil && m.writing.Entries[s] != nil {
		taken = append(taken, m.writing.Entries[s].Checkpoint.GetNumber())
	}
	number := uint32(ledger.FirstCheckpoint)
	for slices.Contains(taken, number) {
		number++
	}
	m.next.Archives = slices.DeleteFunc(m.next.Archives, func(earlier ledger.Archive) bool {
		replaced := earlier.Subtask == s && earlier.Number >= ledger.FirstCheckpoint
		if replaced {
			m.config.Disk.Discard(earlier)
		}
		return replaced
	})
	archive.Attempt = job.Attempt{Subtask: s, Number: int(number)}
	m.next.Archives, m.hurry = append(m.next.Archives, archive), true
	basis := saving.GetBasis()[:min(len(saving.GetBasis()), sha256.Size)]
	r.edit(s).Checkpoint = &wire.Checkpoint{Product: saving.GetProduct().Checked(), Number: number, Checksum: archive.Checksum, Basis: basis}
	delete(r.pipeline.archiveMisses, archive.Attempt)
}

// checkpointOf returns nil for a subtask that starts from the beginning, as it must if its checkpoint came from files that have been replaced since.
func (r *run) checkpointOf(s int) *wire.Source {
	entry := r.m.ledger.Entry(s)
	a := job.Attempt{Subtask: s, Number: int(entry.Checkpoint.GetNumber())}
	if entry.Checkpoint == nil || entry.State == job.StateDone || r.isStale(s, entry.Checkpoint.GetBasis()) || r.pipeline.archiveMisses[a] >= archiveTries {
		return nil
	}
	r.fleet.Offer(entry.Checkpoint.GetProduct(), a)
	return &wire.Source{Subtask: uint32(s), Product: entry.Checkpoint.GetProduct(), Holders: []*wire.Peer{r.m.config.Self}}
}
