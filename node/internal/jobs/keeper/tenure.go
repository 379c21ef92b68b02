package keeper

import (
	"bytes"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// maxEntry is the size past which a change is cut into several entries. A crash may then store only the first of them.
const maxEntry = 16 << 20

// View is a job's ledger with the manager that answers for it.
type View struct {
	Manager *decide.Manager
	Ledger  *ledger.Ledger
}

// managing is this keeper's state as the job's request manager.
type managing struct {
	// tenure is set while this peer leads. Loading is set while the ledger is read for one.
	tenure  *tenure
	loading bool
	// beginAt keeps a tenure that cannot begin from being tried in a tight loop.
	beginAt time.Duration
	callers []*caller
	// namedSuccessor is the seat that this keeper named when it last resigned, or 0.
	namedSuccessor uint64
	// former are the keepers of older generations that have yet to hear of this one.
	former       []*wire.Peer
	tellFormerAt time.Duration
}

// tenure is one spell of leadership. It is the decide.Disk and the decide.Keepers of its manager.
type tenure struct {
	View
	decide.Disk
	keeper *Keeper
	// ready is set once the job has been resumed.
	ready bool
	// holding is set from HoldInputs, so that one tenure never releases another's hold.
	holding bool
	// cancelMarked is set while a cancellation may be only in this peer's ledger.Mark. The job gets no other keepers meanwhile:
	// they would not see the mark, and one that was elected would run the job on.
	cancelMarked bool
	// waiting are commits that have yet to be begun. Proposed has an element for each entry on its way through Raft.
	waiting  []commit
	proposed []func(error)
}

type commit struct {
	ledger.Change
	done func(error)
}

func (k *Keeper) working() bool { return k.loading || k.tenure != nil && !k.tenure.Manager.Idle() }

// reviewTenure ends a tenure as soon as this keeper cannot be sure that it leads. It begins one only when an entry of the present
// term, and the whole log, have been applied. Sooner, the ledger could lack what an earlier leader recorded, and the manager would
// run those subtasks again and reuse their numbers.
func (k *Keeper) reviewTenure() {
	switch t := k.tenure; {
	case t != nil && (!k.leads() || k.stopped && k.role != alone):
		k.endTenure()
	case t != nil && t.ready && k.roster != nil && t.Manager.Unresumed() != nil:
		k.endTenure()
		k.beginAt = k.now() + decide.DiskPatience
		k.reached(k.beginAt)
	case t == nil && !k.loading && k.roster != nil && k.mayBegin() && k.reached(k.beginAt):
		k.beginTenure(func(error) {})
	}
}

func (k *Keeper) mayBegin() bool {
	if k.stopped || k.writing {
		return false
	}
	return k.role == alone || k.leading() && k.leads() && k.log.has(k.state.GetApplied(), k.status.GetTerm()) && k.state.GetApplied() == k.log.last() && !k.raft.HasReady()
}

func (k *Keeper) beginTenure(done func(error)) {
	reported, state, term := k.await(), k.state, k.status.GetTerm()
	k.loading = true
	k.config.Disk.Load(func(loaded *ledger.Ledger, mark ledger.Mark, err error) {
		reported()
		k.loading = false
		if err != nil || k.state != state || k.status.GetTerm() != term || !k.leads() || k.stopped {
			if err != nil {
				k.cannotLead(err)
			}
			done(err)
			return
		}
		t := &tenure{Disk: k.config.Disk, keeper: k, cancelMarked: mark == ledger.Cancelled}
		config := decide.Config{Ledger: loaded, Mark: mark, Disk: t}
		if k.mayHaveOthers() {
			config.Keepers = t
		}
		t.View = View{Ledger: loaded, Manager: k.config.NewManager(config)}
		k.tenure, k.accepted = t, nil
		t.Manager.Resume(func(err error) {
			if t.ready = true; err != nil && k.tenure == t && k.roster != nil {
				k.cannotLead(err)
			}
			done(err)
		})
	})
}

// cannotLead leaves the job to a keeper whose copy can be read.
func (k *Keeper) cannotLead(err error) {
	if k.roster != nil && k.trouble == nil {
		k.config.Log.Error("cannot take up a job", "job", k.job.ID, "error", err)
	}
	k.trouble, k.beginAt = err, k.now()+decide.DiskPatience
	k.later = append(k.later, k.endTenure)
	k.resign(k.successor())
	k.campaignAt = k.now() + replaceAfter
}

func (k *Keeper) endTenure() {
	t := k.tenure
	if t == nil {
		return
	}
	k.tenure, k.accepted = nil, nil
	why := wire.Faultf(wire.Fault_LEADERLESS, "%s has stopped leading job %s", k.config.Self.Label(), k.job.ID)
	t.Manager.Abandon(why)
	for _, c := range t.waiting {
		t.proposed = append(t.proposed, c.done)
	}
	for _, done := range t.proposed {
		done(why)
	}
	t.waiting, t.proposed = nil, nil
}

func (k *Keeper) flushManager() {
	if k.tenure != nil {
		k.wake = min(k.wake, k.tenure.Manager.Flush())
		k.releaseCommits()
	}
}

func (t *tenure) Rosters() []*wire.Signed { return t.keeper.roster.Chain() }
func (t *tenure) Leads() bool             { return t.keeper.tenure == t && t.keeper.leads() }
func (t *tenure) Kept() bool              { return len(t.keeper.roster.Seats()) > 1 }

// direct reports whether a change needs no other keeper, and none is ahead of it.
func (t *tenure) direct() bool {
	return t.keeper.tenure == t && t.keeper.role == alone && !t.keeper.regrouping && len(t.waiting) == 0
}

func (t *tenure) TakeUp(header *wire.Header, done func(error)) {
	if t.direct() {
		t.cancelMarked = false
		t.Disk.TakeUp(header, done)
		return
	}
	if bytes.Equal(header.GetJob().GetSignature(), t.Ledger.Header().GetJob().GetSignature()) {
		header = &wire.Header{Run: header.GetRun(), Durable: header.GetDurable()}
	}
	t.Commit(ledger.Change{Header: header}, done)
}

func (t *tenure) Commit(change ledger.Change, done func(error)) {
	if t.keeper.tenure != t {
		t.fail(done, errNotLeading)
		return
	}
	t.waiting = append(t.waiting, commit{change, done})
	t.keeper.releaseCommits()
}

var (
	errNotLeading = errors.New("this peer does not lead the job")
	errNoMark     = errors.New("a cancellation must reach a majority of the job's keepers")
)

func (t *tenure) fail(done func(error), err error) {
	t.keeper.later = append(t.keeper.later, func() { done(err) })
}

func (t *tenure) MarkCancelled(done func(error)) {
	if !t.direct() {
		t.fail(done, errNoMark)
		return
	}
	t.cancelMarked = true
	t.Disk.MarkCancelled(done)
}

func (t *tenure) HoldInputs(done func(error)) {
	t.holding = true
	t.Disk.HoldInputs(done)
}

func (t *tenure) ReleaseInputs() {
	if t.holding {
		t.holding = false
		t.Disk.ReleaseInputs()
	}
}

func (t *tenure) MarkEnded() {
	if t.cancelMarked = false; t.direct() {
		t.Disk.MarkEnded()
	}
}

// releaseCommits begins the commits that wait, unless the job is between having one keeper and having a group.
func (k *Keeper) releaseCommits() {
	for t := k.tenure; t != nil && len(t.waiting) > 0 && !k.regrouping && (k.role == alone || k.leading()); {
		c := t.waiting[0]
		if t.waiting = t.waiting[1:]; k.role == alone {
			k.commitAlone(c)
			continue
		}
		k.addDrafts(c.Archives)
		pieces := cut(c.Pack())
		for range pieces[1:] {
			t.proposed = append(t.proposed, func(error) {})
		}
		t.proposed = append(t.proposed, c.done)
		for _, piece := range pieces {
			k.guard(func() {
				if k.raft.Propose(marshal(piece)) != nil {
					k.resign(0)
				}
			})
		}
	}
}

func (k *Keeper) commitAlone(c commit) {
	reported := k.await()
	done := func(err error) {
		if reported(); err == nil && c.Summary != nil {
			k.progress = c.Summary.GetState()
		}
		c.done(err)
	}
	if c.Header != nil {
		k.config.Disk.TakeUp(c.Header, done)
	} else {
		k.config.Disk.Commit(c.Change, done)
	}
}

// applied reports as done the commits whose entries have just reached this keeper's ledger. It only counts them: a tenure begins
// with the log applied, so every later change is its own, in the order of proposed.
func (k *Keeper) applied(changes int) {
	for t := k.tenure; t != nil && changes > 0 && len(t.proposed) > 0 && k.leading(); changes-- {
		done := t.proposed[0]
		t.proposed = t.proposed[1:]
		// Outside the guard, which is for Raft's panics alone.
		k.later = append(k.later, func() { done(nil) })
	}
}

// cut divides a change that is too large for one entry. A crash may store only the first pieces, so the archives go in the first,
// before any subtask names them, and the summary in the last, after all that it counts.
func cut(change *wire.Change) (pieces []*wire.Change) {
	if proto.Size(change) <= maxEntry {
		return []*wire.Change{change}
	}
	piece, size := &wire.Change{Archives: change.GetArchives()}, 0
	makeRoom := func(part proto.Message) {
		if size += proto.Size(part); size > maxEntry {
			pieces, piece, size = append(pieces, piece), &wire.Change{}, proto.Size(part)
		}
	}
	for _, attempt := range change.GetAttempts() {
		makeRoom(attempt)
		piece.Attempts = append(piece.Attempts, attempt)
	}
	for _, subtask := range change.GetSubtasks() {
		makeRoom(subtask)
		piece.Subtasks = append(piece.Subtasks, subtask)
	}
	piece.Header, piece.Summary, piece.Enrolled, piece.Struck = change.GetHeader(), change.GetSummary(), change.GetEnrolled(), change.GetStruck()
	return append(pieces, piece)
}
