package keeper

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// replaceAfter outlasts a restart, or a short cut in the network.
	replaceAfter = 12 * time.Second
	// replaceEndedAfter is for a keeper whose process ended without a pledge. While it has a seat, the end of one more would stop the job.
	replaceEndedAfter = 3 * time.Second
	// shrinkAfter is how long an even number of voters waits for one more, before one of them is let go.
	shrinkAfter = 20 * time.Second
)

// census sorts a group's seats by what the leader should do about them. The leader itself is sound.
type census struct {
	// Of the voters, lost have stopped answering and leaving have asked to go.
	sound, lost, leaving []*wire.Seat
	// Of the seats with no vote, ready have caught up, copying have yet to, and failed are lost or leaving.
	ready, copying, failed []*wire.Seat
}

func (c census) voters() int { return len(c.sound) + len(c.lost) + len(c.leaving) }

// staying counts the seats that are, or will be, sound voters.
func (c census) staying() int { return len(c.sound) + len(c.ready) + len(c.copying) }

func (k *Keeper) takeCensus() (c census) {
	for _, seat := range k.roster.Seats() {
		list := &c.copying
		switch self := seat.GetId() == k.seat(); {
		case self:
			list = &c.sound
		case k.lost(seat):
			list = &c.lost
		case k.promiseOf(seat.GetId()).GetFirm():
			list = &c.leaving
		case seat.GetVotes():
			list = &c.sound
		case k.caughtUp(seat):
			list = &c.ready
		}
		if !seat.GetVotes() && (list == &c.lost || list == &c.leaving) {
			list = &c.failed
		}
		*list = append(*list, seat)
	}
	return c
}

func (k *Keeper) lost(seat *wire.Seat) bool {
	s, patience := k.statusOf(seat.GetId()), replaceAfter
	if k.gone(seat) && !k.knownPledged(seat) {
		patience = replaceEndedAfter
	}
	return k.other(seat.GetId()).absent || !s.supports && k.reached(s.since+patience)
}

// reviewSeats moves the group one seat at a time towards an odd number of sound voters, as near as it can to what the job asks.
func (k *Keeper) reviewSeats() {
	k.tellFormer()
	if k.tenure == nil || !k.tenure.ready || k.Unresumed() != nil || !k.mayHaveOthers() || k.stopped || k.leaving && !k.tookJob() || k.role == seated && k.term != k.status.GetTerm() {
		k.recruiting = false
		k.seek(k.searchFleet())
		return
	}
	c := census{sound: []*wire.Seat{nil}}
	if k.role == seated {
		c = k.takeCensus()
	}
	k.recruit(c)
	switch {
	case k.reseating || k.regrouping:
	case k.role == alone:
		k.formGroup()
	case k.leading() && k.leads():
		if seats := k.nextSeats(c); seats != nil {
			k.propose(seats)
		}
	}
	k.recruiting = k.recruiting || k.reseating
}

// nextSeats returns nil if the roster should stay as it is for now.
func (k *Keeper) nextSeats(c census) []*wire.Seat {
	// A job that has ended needs no leader, so its copies are worth more than a majority that is easy to get.
	// Nor is a pair worth more than three of which one is the peer that took the job, which may well be back.
	replaceable := len(c.ready) > 0 || !k.ended() && (c.voters() != 3 || !slices.ContainsFunc(c.lost, k.seatTookJob))
	joining := k.awaitsAnswers() || len(c.copying) > 0
	switch promoted := k.toPromote(c); {
	case len(c.failed) > 0:
		return k.without(c.failed[0])
	case len(k.accepted) > 0:
		return append(slices.Clone(k.roster.Seats()), k.takeAccepted()...)
	case len(c.lost) > 0 && (replaceable || len(c.leaving) > 0):
		return k.without(c.lost[0])
	case promoted != nil:
		return append(k.without(promoted), &wire.Seat{Id: promoted.GetId(), Peer: promoted.GetPeer(), Votes: true})
	case len(c.leaving) > 0 && (!joining || k.waited(&k.leavingSince, replaceAfter)) && k.canSpare(c.leaving[0]):
		return k.without(c.leaving[0])
	case joining:
		return nil
	case len(c.ready) > 0 && (c.voters() > 1 || k.tenure.Manager.NodesKnowKept()):
		// Nobody has been found to make the number odd again.
		return k.without(c.ready[0])
	case c.voters() > k.job.Keepers(), c.voters()%2 == 0 && !k.ended() && k.waited(&k.evenSince, shrinkAfter):
		if spare := k.spare(c); spare != nil && k.canSpare(spare) {
			return k.without(spare)
		}
	}
	return nil
}

// canSpare reports whether the group would still have a majority without a voter. Promises are not proof enough, since one holds
// for some seconds after its keeper has gone for good. So a majority of those that would be left must also answer a roll call.
func (k *Keeper) canSpare(voter *wire.Seat) bool {
	left := slices.DeleteFunc(k.voters(), func(seat *wire.Seat) bool { return seat == voter })
	majority := len(left)/2 + 1
	return k.serving(left) >= majority && (majority == 1 || k.serving(k.callRoll(left)) >= majority)
}

// rollCall is an empty entry. Only a keeper that still has its copy can store it, and no late envelope can pass for an answer.
type rollCall struct {
	// serial is that of the roster, and after the end of the log before the call.
	serial, after uint64
}

// callRoll calls once for each roster, and returns the seats that have answered, with the leader's own.
func (k *Keeper) callRoll(seats []*wire.Seat) []*wire.Seat {
	if k.roll.serial != k.roster.Serial() {
		k.roll = rollCall{serial: k.roster.Serial(), after: k.log.last()}
		k.guard(func() {
			if k.raft.Propose(nil) != nil {
				k.resign(0)
			}
		})
	}
	return slices.DeleteFunc(slices.Clone(seats), func(seat *wire.Seat) bool {
		return seat.GetId() != k.seat() && k.statusOf(seat.GetId()).progress.Match <= k.roll.after
	})
}

// waited reports whether patience has passed since the first call with this since under the present roster.
func (k *Keeper) waited(since *rosterTime, patience time.Duration) bool {
	if since.serial != k.roster.Serial() {
		*since = rosterTime{serial: k.roster.Serial(), at: k.now()}
	}
	return k.reached(since.at + patience)
}

type rosterTime struct {
	serial uint64
	at     time.Duration
}

func (k *Keeper) toPromote(c census) *wire.Seat {
	// A node that thinks the job has one keeper extends its own lease when that keeper's process ends. If a second voter could be
	// elected then, it would start the same subtasks elsewhere. So none gets a vote until every node knows better.
	if len(c.ready) == 0 || c.voters() == 1 && !k.tenure.Manager.NodesKnowKept() {
		return nil
	}
	if first := slices.IndexFunc(c.ready, k.seatTookJob); first >= 0 {
		return c.ready[first]
	}
	if len(c.sound) < k.job.Keepers() && (len(c.sound)%2 == 0 || len(c.ready) > 1) {
		return c.ready[0]
	}
	return nil
}

func (k *Keeper) seatTookJob(seat *wire.Seat) bool {
	return idOf(seat.GetPeer()) == k.job.RequestManager
}

// spare picks the voter to let go: neither this peer nor the one that took the job, and a silent one if there is any.
func (k *Keeper) spare(c census) (spare *wire.Seat) {
	for _, seat := range slices.Concat(c.sound, c.lost) {
		if seat.GetId() != k.seat() && !k.seatTookJob(seat) && (spare == nil || !k.supports(seat)) {
			spare = seat
		}
	}
	return spare
}

func (k *Keeper) without(seat *wire.Seat) []*wire.Seat {
	return slices.DeleteFunc(slices.Clone(k.roster.Seats()), func(other *wire.Seat) bool { return other == seat })
}

func (k *Keeper) propose(seats []*wire.Seat) {
	for _, seat := range k.roster.Seats() {
		if !slices.ContainsFunc(seats, func(other *wire.Seat) bool { return other.GetId() == seat.GetId() }) {
			k.config.Log.Info("dropping a keeper of a job", "job", k.job.ID, "keeper", seat.GetPeer().Label())
			k.shun(seat.GetPeer(), k.promiseOf(seat.GetId()).GetFirm())
		}
	}
	next, err := k.job.SignRoster(k.config.Key, k.roster, k.roster.Generation(), seats)
	if err != nil {
		k.config.Log.Debug("cannot change a job's keepers", "job", k.job.ID, "error", err)
		return
	}
	change := &raftpb.ConfChangeV2{Changes: differences(k.roster, next), Context: marshal(&wire.Chain{Rosters: next.Chain()})}
	k.guard(func() { k.reseating = len(change.GetChanges()) > 0 && k.raft.ProposeConfChange(change) == nil })
}

// formGroup makes the record of a job that was alone the first snapshot of a group, in which only this peer votes so far.
func (k *Keeper) formGroup() {
	if len(k.accepted) == 0 || k.awaitsAnswers() || k.tenure.cancelMarked || k.writing || !k.reached(k.retryAt) {
		return
	}
	own := &wire.Seat{Id: cmp.Or(k.seat(), newSeatID(k.config.Random)), Peer: k.config.Reachable(), Votes: true}
	roster, err := k.job.SignRoster(k.config.Key, k.roster, k.roster.Generation(), append([]*wire.Seat{own}, k.takeAccepted()...))
	if err != nil {
		k.config.Log.Debug("cannot add keepers to a job", "job", k.job.ID, "error", err)
		return
	}
	next := k.newHistory(own.GetId(), roster.Chain())
	k.regrouping = true
	k.write(next, func(err error) {
		if k.regrouping = false; err == nil && k.role == alone {
			k.adopt(roster)
			k.role, k.log = seated, newStorage(k, nil)
			k.restartRaft()
			k.guard(func() { _ = k.raft.Campaign() })
		}
		k.releaseCommits()
	})
}

// newHistory returns a step that empties the log, and makes the record as it stands the snapshot from which a new log begins.
func (k *Keeper) newHistory(seat uint64, rosters []*wire.Signed) *pendingStep {
	next := k.newStep()
	index, term := k.state.GetCommit()+1, k.state.GetTerm()+1
	next.ClearLog, next.State = true, &wire.KeeperState{
		Seat: seat, Term: term, Commit: index, Applied: index, Compacted: index, CompactedTerm: term, Rosters: rosters, Whole: true, Former: k.former,
	}
	return next
}

// newSeatID draws the Raft ID of a seat. Each empty copy gets a new one: under its old ID, a peer that had lost its log could vote
// twice in a term, and would be counted as having entries that it has not.
func newSeatID(random *rand.Rand) uint64 { return 1 + random.Uint64N(1<<63-1) }
