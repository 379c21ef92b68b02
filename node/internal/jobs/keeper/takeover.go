package keeper

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// tellFormerEvery repeats the news of a takeover to a keeper that is in reach, and has not answered.
const tellFormerEvery = 2 * time.Second

// TakeOver goes on with this peer as the job's only keeper. It is for a group that has lost its majority.
func (k *Keeper) TakeOver(done func(warning string, err error)) {
	k.call(func(final bool) bool {
		leader := k.followed()
		switch {
		case k.role == alone:
			done("", wire.Faultf(wire.Fault_INVALID, "this peer is the only keeper of job %s already", k.job.ID))
		case k.leads():
			done("", wire.Faultf(wire.Fault_INVALID, "this peer leads job %s, and has a majority of its keepers", k.job.ID))
		case leader != nil:
			done("", wire.Faultf(wire.Fault_INVALID, "job %s has a leader, %s, so there is nothing to take over", k.job.ID, leader.Label()))
		case k.role == onlooker:
			done("", wire.Faultf(wire.Fault_INVALID, "no peer runs on this state folder; start it with `orthant node` first"))
		case k.role == removed || !k.state.GetWhole():
			done("", wire.Faultf(wire.Fault_INVALID, "this peer has no whole copy of job %s; run this on another of its keepers", k.job.ID))
		case !k.job.MayLead(k.known, k.self):
			done("", wire.Faultf(wire.Fault_INVALID, "job %s has gone on without this peer; run this on one of its keepers: %s", k.job.ID, names(k.otherKeepers())))
		case k.stopped:
			done("", k.noLeader())
		case !final || k.awaited > 0 || k.promised():
			return false
		default:
			warning := fmt.Sprintf("results that only %s had recorded are lost, and their subtasks run again; those keepers drop their copies when they are back", names(k.otherKeepers()))
			k.config.Log.Info("taking over a job, as a user asked", "job", k.job.ID)
			k.takeOver(func(err error) { done(warning, err) })
		}
		return true
	})
}

func (k *Keeper) otherKeepers() (peers []*wire.Peer) {
	for _, seat := range k.known.Seats() {
		if idOf(seat.GetPeer()) != k.self {
			peers = append(peers, seat.GetPeer())
		}
	}
	return peers
}

// outlivedAll reports whether this leader should go on alone. That is safe only if every other voter is known to be pledged to it,
// so that they cannot elect one of themselves and record other results; see voter.
func (k *Keeper) outlivedAll() bool {
	free := func(seat *wire.Seat) bool { return seat.GetId() != k.seat() && !k.knownPledged(seat) }
	idle := !k.writing && k.status.GetCommit() == k.state.GetApplied()
	if k.ended() && k.log.last() == k.state.GetApplied() || k.leaving && !k.tookJob() || k.majority() == 1 || !idle || slices.ContainsFunc(k.voters(), free) {
		return false
	}
	// Keepers that have asked to leave usually go on serving until they are replaced.
	willing := func(seat *wire.Seat) bool {
		return seat.GetId() != k.seat() && !k.gone(seat) && !k.other(seat.GetId()).noRoom
	}
	return k.reached(k.retryAt) && (!slices.ContainsFunc(k.voters(), willing) || k.waited(&k.pledgedSince, 2*replaceAfter))
}

// takeOver begins a generation with this peer as its only keeper. It applies the whole log, committed or not, since an earlier
// leader may have committed an entry, and shown it to users, without this keeper's hearing of that.
func (k *Keeper) takeOver(done func(error)) {
	own := &wire.Seat{Id: newSeatID(k.config.Random), Peer: k.config.Reachable(), Votes: true}
	roster, err := k.job.SignRoster(k.config.Key, k.known, spec.Generation{Number: k.known.Generation().Number + 1, Founder: k.self}, []*wire.Seat{own})
	if err != nil {
		k.retryAt = k.now() + lastCampaignPause
		done(err)
		return
	}
	next := k.newHistory(own.GetId(), roster.Chain())
	next.State.Former = slices.Concat(k.otherKeepers(), k.former)
	next.State.Former = next.State.Former[:min(len(next.State.Former), 2*spec.MaxKeepers)]
	if k.role == seated && k.log.last() > k.state.GetApplied() {
		tail, _ := k.log.Entries(k.state.GetApplied()+1, k.log.last()+1, math.MaxUint64) // They are in memory.
		for _, entry := range tail {
			k.apply(next, entry)
		}
	}
	// Until the write is over this keeper is silent in the old generation, and has resigned nothing.
	before := k.role
	k.dropRaft(founding)
	k.regrouping = true
	k.reviewTenure()
	k.write(next, func(err error) {
		switch k.regrouping = false; {
		case k.role != founding:
		case err == nil:
			k.role, k.promise, k.former, k.tellFormerAt = alone, nil, next.State.GetFormer(), 0
			k.adopt(roster)
		case before == seated:
			k.role = seated
			k.restartRaft()
		default:
			k.role = before
		}
		done(err)
	})
}

// tellFormer makes sure that an older generation, which may still have a majority, meets this one.
func (k *Keeper) tellFormer() {
	if k.stopped || !slices.ContainsFunc(k.former, k.answersPings) || !k.reached(k.tellFormerAt) {
		return
	}
	k.tellFormerAt = k.now() + tellFormerEvery
	k.reached(k.tellFormerAt)
	for _, p := range k.former {
		if k.answersPings(p) {
			notice := k.envelope()
			notice.Asks = true
			k.config.Network.Send(p, notice)
		}
	}
}

// told notes that a peer has this generation's roster, or no copy.
func (k *Keeper) told(id peer.ID) {
	k.former = slices.DeleteFunc(slices.Clone(k.former), func(p *wire.Peer) bool { return idOf(p) == id })
}
