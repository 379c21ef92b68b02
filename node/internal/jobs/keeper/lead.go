package keeper

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/orthant/orthant/node/internal/jobs/keeper/pulse"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// beatEvery is how often a leader repeats itself, while a keeper that is in reach has not caught up.
	beatEvery = 500 * time.Millisecond
	// restAfter lets a few commands about a job that has ended share one election.
	restAfter = 3 * time.Second
	// handBackAfter keeps a first request manager that has come back only for a moment from taking the job.
	handBackAfter = 2 * time.Second
)

// leader is what lasts for one term in which this keeper was elected.
type leader struct {
	term uint64
	// supportedAt is when it last had a majority, or was elected.
	supportedAt time.Duration
	unsupported bool
	beatAt      time.Duration
	followers   map[uint64]*followerStatus
	// reseating is set from when a roster is proposed until it is applied.
	reseating bool
	roll      rollCall
}

// followerStatus is what the leader knows of one follower in this term.
type followerStatus struct {
	// supports is whether the follower's promise holds, and since is when that last changed.
	supports bool
	since    time.Duration
	// greeted is the last epoch of its pulse in which it was sent a heartbeat.
	greeted  uint64
	progress tracker.Progress
}

// leading reports whether Raft has this keeper as its leader. It may have lost its majority; see leads.
func (k *Keeper) leading() bool { return !k.restarting && k.status.RaftState == raft.StateLeader }

// leads reports whether, at this instant, no other keeper can have been elected, because a majority's promises hold. Leases are
// renewed and users answered only while it is true. Otherwise a leader that was cut off could keep commands running whose subtasks
// its successor has given to other nodes.
func (k *Keeper) leads() bool {
	if k.role == alone || k.role == seated && k.majority() == 1 && k.roster.Seat(k.seat()).GetVotes() && !k.restarting {
		return true
	}
	return k.leading() && k.serving(k.voters()) >= k.majority()
}

// serving counts the seats that support this leader and can store its entries, its own included.
func (k *Keeper) serving(seats []*wire.Seat) (count int) {
	for _, seat := range seats {
		if seat.GetId() == k.seat() || k.supports(seat) && !k.other(seat.GetId()).noRoom {
			count++
		}
	}
	return count
}

// promiseOf returns what a seat has promised this leader in this term, or nil.
func (k *Keeper) promiseOf(seat uint64) *wire.Promise {
	if o := k.others[seat]; o != nil && o.promise.GetTerm() == k.status.GetTerm() {
		return o.promise
	}
	return nil
}

// supports reports whether a seat's promise to this leader can be counted on at this instant.
func (k *Keeper) supports(seat *wire.Seat) bool {
	promise := k.promiseOf(seat.GetId())
	return promise != nil && promise.GetEpoch() == k.config.Pulses.Taken(k.now(), idOf(seat.GetPeer()))
}

// knownPledged reports whether a seat is sure to be pledged to this leader: it has asked to leave, or it died under its promise.
func (k *Keeper) knownPledged(seat *wire.Seat) bool {
	promise := k.promiseOf(seat.GetId())
	_, diedIn := k.config.Pulses.Gone(k.now(), idOf(seat.GetPeer()))
	return promise != nil && (promise.GetFirm() || promise.GetEpoch() == diedIn)
}

func (k *Keeper) notePromise(from uint64, promise *wire.Promise) {
	switch earlier := k.promiseOf(from); {
	case promise.GetTerm() <= k.resignedUpTo():
		k.tell(from)
	case promise.GetEpoch() == 0 || promise.GetTerm() != k.status.GetTerm() || earlier.GetFirm() && !promise.GetFirm():
	case promise.GetFirm() || !k.supports(k.seatNumbered(from)):
		// An envelope that comes late must not displace a promise that holds.
		k.other(from).promise = promise
	}
}

func (k *Keeper) beatSoon() { k.beatAt = 0 }

func (k *Keeper) reviewLeadership() {
	if k.role == seated && k.roster != nil && k.roster.Seat(k.seat()) == nil && !k.stopped {
		// It has applied its own removal. It may even have been elected with that in its log.
		k.resign(0)
		k.sendMail()
		k.giveUpSeat()
	}
	if !k.leading() || k.stopped {
		return
	}
	now := k.now()
	if term := k.status.GetTerm(); k.term != term {
		k.leader, k.promise, k.namedSuccessor = leader{term: term, supportedAt: now, followers: map[uint64]*followerStatus{}}, nil, 0
		k.stayAwake()
		if !k.tookJob() && !k.ended() {
			k.config.Log.Info("elected to lead a job", "job", k.job.ID)
		}
	}
	k.reviewFollowers()
	if k.leads() || !k.unsupported {
		k.supportedAt = now
	}
	k.unsupported = !k.leads()
	switch {
	case k.outlivedAll():
		k.config.Log.Info("going on alone with a job, since its other keepers have ended or left", "job", k.job.ID)
		k.takeOver(func(error) {})
	case k.unsupported && k.reached(k.supportedAt+pulse.PromiseFor):
		// Its pings may still arrive, and keep the others from electing one of themselves.
		k.resign(0)
	case k.wantsOut() && k.successor() != 0:
		k.resign(k.successor())
	case k.mayHandBack():
		k.resign(k.roster.SeatOf(k.job.RequestManager).GetId())
	case k.mayRest():
		k.resign(0)
	}
}

// reviewFollowers sends heartbeats only while one is needed, so a job in which nothing happens is silent.
func (k *Keeper) reviewFollowers() {
	now, needed := k.now(), false
	k.settled = k.log.last()
	k.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		seat := k.roster.Seat(id)
		if id == k.seat() || seat == nil {
			return
		}
		s := k.statusOf(id)
		if s.progress, k.settled = progress, min(k.settled, progress.Match); s.supports != k.supports(seat) {
			s.supports, s.since = !s.supports, now
		}
		epoch := k.config.Pulses.Taken(now, idOf(seat.GetPeer()))
		if epoch != 0 && !k.other(id).absent && !k.inStep(seat) {
			if needed = true; !s.supports && s.greeted != epoch {
				k.beatSoon()
			}
			s.greeted = epoch
		}
	})
	if !needed {
		// Raft's own messages usually arrive, so a heartbeat is due only some time after they were sent.
		k.beatAt = now + beatEvery
		return
	}
	if !k.reached(k.beatAt) {
		return
	}
	k.beatAt = now + beatEvery
	k.reached(k.beatAt)
	k.guard(func() {
		for _, seat := range k.roster.Seats() {
			if id := seat.GetId(); k.statusOf(id).progress.State == tracker.StateSnapshot && !k.other(id).copying {
				k.raft.ReportSnapshot(id, raft.SnapshotFailure)
			}
		}
		k.raft.Tick()
	})
}

func (k *Keeper) statusOf(seat uint64) *followerStatus {
	if k.followers[seat] == nil {
		k.followers[seat] = &followerStatus{since: k.now()}
	}
	return k.followers[seat]
}

// inStep reports whether a follower has nothing more to hear or to say.
func (k *Keeper) inStep(seat *wire.Seat) bool {
	o := k.other(seat.GetId())
	return k.supports(seat) && o.applied >= k.log.last() && (o.hasInputs || k.ended() && seat.GetVotes())
}

// caughtUp reports whether a follower lacks no more than is on its way to it.
func (k *Keeper) caughtUp(seat *wire.Seat) bool {
	const inFlight = 2
	s, o := k.followers[seat.GetId()], k.others[seat.GetId()]
	return s != nil && k.supports(seat) && !k.promiseOf(seat.GetId()).GetFirm() && (o.hasInputs || k.ended() && seat.GetVotes()) &&
		s.progress.Match > 0 && s.progress.Match+inFlight >= k.state.GetApplied()
}

// successor is the follower that is best placed to lead next, or 0.
func (k *Keeper) successor() (best uint64) {
	if !k.leading() {
		return 0
	}
	for _, seat := range k.voters() {
		if id := seat.GetId(); k.caughtUp(seat) && (best == 0 || k.followers[id].progress.Match > k.followers[best].progress.Match) {
			best = id
		}
	}
	return best
}

// mayHandBack reports whether the first request manager is ready to lead again. Nodes of the first release serve no other.
func (k *Keeper) mayHandBack() bool {
	seat := k.roster.SeatOf(k.job.RequestManager)
	if k.ended() || k.tookJob() || k.reseating || !seat.GetVotes() || !k.caughtUp(seat) || k.other(seat.GetId()).applied < k.rosterIndex {
		return false
	}
	return k.reached(k.statusOf(seat.GetId()).since+handBackAfter) && k.statusOf(seat.GetId()).progress.Match == k.log.last() && !k.writing
}

// mayRest reports whether the group of a job that has ended has nothing left to do.
func (k *Keeper) mayRest() bool {
	lagging := func(seat *wire.Seat) bool { return seat.GetId() != k.seat() && k.supports(seat) && !k.inStep(seat) }
	if !k.ended() || k.working() || k.tenure == nil {
		k.stayAwake()
		return false
	}
	return !k.needsLeader() && !k.recruiting && !k.writing && !slices.ContainsFunc(k.roster.Seats(), lagging)
}

// resign stops leading, and releases the followers from their promises. The successor, unless it is 0, stands for election at once.
func (k *Keeper) resign(successor uint64) {
	if !k.leading() {
		return
	}
	k.restarting, k.namedSuccessor, k.campaignAt = true, successor, k.now()+pulse.Every
	for _, seat := range k.roster.Seats() {
		k.tell(seat.GetId())
	}
	// The empty step makes Flush go round again, and act on the resignation.
	k.later = append(k.later, func() {})
}
