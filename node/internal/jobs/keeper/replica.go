package keeper

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// replica connects Raft to the disk. One write is under way at a time, and Raft's messages leave only after it. A vote or an
// acknowledgement that left sooner could be forgotten in a crash, which would allow two leaders in one term, or lose an entry that
// was counted as committed.
type replica struct {
	// raft is nil unless the keeper is seated.
	raft *raft.RawNode
	// status is as of the last use of raft. Asking for it allocates.
	status raft.BasicStatus
	log    *storage
	// restarting has Raft made anew from what is stored, as a follower, once the write under way is over.
	restarting bool
	writing    bool
	// trouble is why the last write failed. The next is not tried before retryAt.
	trouble error
	retryAt time.Duration
	// marked is set while the job may be marked unfinished on the group's account.
	marked bool
	// drafts has the archives that are here, of entries that have yet to be stored.
	drafts map[archiveName]ledger.Archive
	// settled is the index up to which every keeper has the log, so that none will ask for the entries before it.
	settled uint64
	// rosterIndex is an index of the log at or after the last change of the roster. Whoever has applied it has the present roster.
	rosterIndex uint64
}

type archiveName struct {
	job.Attempt
	checksum uint32
}

func nameOf(archive *wire.Archive) archiveName {
	return archiveName{archive.GetAttempt().Unpack(), archive.GetChecksum()}
}

func (k *Keeper) addDrafts(drafts []ledger.Archive) {
	for _, draft := range drafts {
		name := archiveName{draft.Attempt, draft.Checksum}
		if earlier, twice := k.drafts[name]; twice && earlier != draft {
			k.config.Disk.Discard(earlier)
		}
		k.drafts[name] = draft
	}
}

// guard turns a panic of Raft's, which is how it meets a message that breaks its rules, into a restart of this keeper.
func (k *Keeper) guard(use func()) {
	err := recovering(use)
	if k.raft != nil {
		k.status = k.raft.BasicStatus()
	}
	if err != nil {
		k.config.Log.Error("a job's keepers disagree; starting again from the disk", "job", k.job.ID, "cause", err)
		k.resign(0)
		k.restarting, k.held = true, nil
	}
}

func recovering(use func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	use()
	return nil
}

// pump stores what Raft has ready, and then lets it go on.
func (k *Keeper) pump() {
	for !k.writing && k.raft != nil && !k.stopped && k.reached(k.retryAt) {
		if k.restarting {
			k.restartRaft()
		}
		if k.goAloneIfLast() {
			return
		}
		k.takeHeld()
		var ready *raft.Ready
		if k.raft.HasReady() {
			k.guard(func() { ready = new(k.raft.Ready()) })
		}
		if k.restarting {
			continue
		}
		if ready == nil && k.promise == k.state.GetPromise() {
			return
		}
		k.store(ready)
	}
}

// pendingStep is a ledger.Step that is to be written, with what changes in memory once it has been.
type pendingStep struct {
	ledger.Step
	// rosters are those that the step applies, in order.
	rosters  []*spec.Roster
	progress wire.State
}

func (k *Keeper) newStep() *pendingStep {
	state := proto.CloneOf(k.state)
	if state == nil {
		state = &wire.KeeperState{Whole: true}
	}
	state.Promise = k.promise
	return &pendingStep{Step: ledger.Step{State: state}, progress: k.progress}
}

// store writes what Raft has ready, with the present promise, and then lets Raft advance. Ready is nil if only the promise has changed.
func (k *Keeper) store(ready *raft.Ready) {
	next, node := k.newStep(), k.raft
	if ready != nil {
		k.plan(next, ready)
	}
	advance := func() {
		if ready == nil {
			return
		}
		k.log.follow(next, ready)
		k.guard(func() { k.advance(node, next, ready) })
	}
	if len(next.Entries) == 0 && proto.Equal(next.State, k.state) {
		k.state = next.State
		advance()
		return
	}
	k.write(next, func(err error) {
		if err == nil {
			advance()
			return
		}
		k.resign(0)
		k.restarting, k.held = true, nil
	})
}

func (k *Keeper) write(next *pendingStep, done func(error)) {
	reported := k.await()
	k.writing, k.marked = true, true
	k.config.Disk.Write(next.Step, func(err error) {
		reported()
		if err != nil && k.trouble == nil {
			k.config.Log.Error("cannot write this peer's copy of a job", "job", k.job.ID, "error", err)
		}
		if k.writing, k.trouble = false, err; err != nil {
			k.retryAt = k.now() + decide.DiskPatience
		} else {
			if next.State.GetPromise() != k.state.GetPromise() {
				k.tell(next.State.GetPromise().GetLeader())
			}
			k.state, k.progress = next.State, next.progress
		}
		done(err)
	})
}

func (k *Keeper) plan(next *pendingStep, ready *raft.Ready) {
	state, roster := next.State, k.roster
	if !raft.IsEmptyHardState(ready.HardState) {
		state.Term, state.Vote, state.Commit = ready.GetTerm(), ready.GetVote(), ready.GetCommit()
	}
	if !raft.IsEmptySnap(ready.Snapshot) {
		at := ready.Snapshot.GetMetadata()
		roster, _ = k.openChain(ready.Snapshot.GetData()) // It was checked when it came.
		state.Applied, state.Compacted, state.CompactedTerm, state.Whole = at.GetIndex(), at.GetIndex(), at.GetTerm(), true
		next.ClearLog, next.progress, next.rosters = true, k.copied, []*spec.Roster{roster}
	} else if len(ready.Entries)+len(ready.CommittedEntries) > 0 {
		state.Compacted, state.CompactedTerm = k.log.compactable(state.GetApplied(), k.settled)
	}
	next.Entries = ready.Entries
	for _, entry := range ready.Entries {
		for _, archive := range archivesOf(entry) {
			if draft, here := k.drafts[nameOf(archive)]; here {
				next.Archives = append(next.Archives, draft)
			}
		}
	}
	for _, entry := range ready.CommittedEntries {
		state.Applied = entry.GetIndex()
		if newer := k.apply(next, entry); newer.Generation() == roster.Generation() && newer.Compare(roster) > 0 {
			roster, next.rosters = newer, append(next.rosters, newer)
		}
	}
	state.Rosters = roster.Chain()
}

// apply adds an entry's change to a step, or returns its roster. Entries are checked before they get into the log.
func (k *Keeper) apply(next *pendingStep, entry *raftpb.Entry) *spec.Roster {
	change, roster, _ := k.openEntry(entry)
	if change != nil {
		if next.Changes = append(next.Changes, *change); change.Summary != nil {
			next.progress = change.Summary.GetState()
		}
	}
	return roster
}

// advance comes after a step has been stored. Only now do Raft's messages leave, and are commits reported as done.
func (k *Keeper) advance(node *raft.RawNode, stored *pendingStep, ready *raft.Ready) {
	for _, draft := range stored.Archives {
		delete(k.drafts, archiveName{draft.Attempt, draft.Checksum})
	}
	before := k.roster
	for _, roster := range stored.rosters {
		k.adopt(roster)
	}
	if k.restarting || k.raft != node {
		return
	}
	for i, roster := range stored.rosters {
		if i > 0 || !stored.ClearLog {
			for _, change := range differences(before, roster) {
				node.ApplyConfChange(&raftpb.ConfChangeV2{Changes: []*raftpb.ConfChangeSingle{change}})
			}
		}
		before = roster
	}
	for _, message := range ready.Messages {
		k.post(message)
	}
	node.Advance(*ready)
	k.applied(len(stored.Changes))
}

// adopt takes up a roster that is on disk, and tells those whom it leaves out.
func (k *Keeper) adopt(roster *spec.Roster) {
	for _, seat := range k.roster.Seats() {
		if roster.Seat(seat.GetId()) == nil {
			if delete(k.others, seat.GetId()); k.leading() {
				k.notify(seat.GetPeer())
			}
		}
	}
	k.roster, k.rosterIndex, k.reseating = roster, k.state.GetApplied(), false
	k.learn(roster)
}

// differences turns one roster into the next. Raft is never told more than the signed rosters say.
func differences(from, to *spec.Roster) (changes []*raftpb.ConfChangeSingle) {
	add := func(kind raftpb.ConfChangeType, seat *wire.Seat) {
		changes = append(changes, &raftpb.ConfChangeSingle{Type: kind.Enum(), NodeId: new(seat.GetId())})
	}
	for _, seat := range to.Seats() {
		if seat.GetVotes() && !from.Seat(seat.GetId()).GetVotes() {
			add(raftpb.ConfChangeAddNode, seat)
		}
	}
	for _, seat := range to.Seats() {
		if before := from.Seat(seat.GetId()); !seat.GetVotes() && (before == nil || before.GetVotes()) {
			add(raftpb.ConfChangeAddLearnerNode, seat)
		}
	}
	for _, seat := range from.Seats() {
		if to.Seat(seat.GetId()) == nil {
			add(raftpb.ConfChangeRemoveNode, seat)
		}
	}
	return changes
}

// goAloneIfLast ends a group that has shrunk to this peer.
func (k *Keeper) goAloneIfLast() bool {
	last := len(k.roster.Seats()) == 1 && k.roster.Seat(k.seat()) != nil
	if !last || k.log.last() > k.state.GetApplied() || k.raft.HasReady() || k.tenure != nil && len(k.tenure.proposed) > 0 {
		return false
	}
	k.dropRaft(alone)
	k.promise = nil
	k.later = append(k.later, k.releaseCommits)
	return true
}

func (k *Keeper) dropRaft(next role) {
	k.role, k.raft, k.status, k.restarting, k.held, k.leader = next, nil, raft.BasicStatus{}, false, nil, leader{}
}

func (k *Keeper) startRaft(entries []*raftpb.Entry) error {
	state := k.state
	contiguous := func(i int) bool { return entries[i].GetIndex() == state.GetCompacted()+1+uint64(i) }
	if len(entries) > 0 && (!contiguous(0) || !contiguous(len(entries)-1)) || slices.ContainsFunc(entries, k.unusable) {
		return errors.New("an entry is missing, or does not fit the job")
	}
	return recovering(func() {
		k.log, k.marked = newStorage(k, entries), true
		k.restartRaft()
	})
}

func (k *Keeper) restartRaft() {
	const (
		// maxMessage is a soft limit: a larger entry goes alone.
		maxMessage  = 1 << 20
		maxInFlight = 16
	)
	// Only a leader is ever ticked, and then sends a heartbeat. Elections are started from outside.
	node, err := raft.NewRawNode(&raft.Config{
		ID: k.seat(), ElectionTick: 2, HeartbeatTick: 1, Storage: k.log, Applied: k.state.GetApplied(), PreVote: true, DisableProposalForwarding: true,
		MaxSizePerMsg: maxMessage, MaxInflightMsgs: maxInFlight, MaxInflightBytes: maxInFlight * maxMessage, Logger: quiet,
	})
	if err != nil {
		panic(err) // The configuration is fixed.
	}
	k.raft, k.status, k.restarting, k.leader, k.rosterIndex = node, node.BasicStatus(), false, leader{}, k.state.GetApplied()
}
