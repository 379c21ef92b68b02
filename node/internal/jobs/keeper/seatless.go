package keeper

import (
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// invitationLasts is how long an empty copy waits for a leader.
const invitationLasts = time.Minute

// Invited gives this peer a seat whose log is empty. Whatever its record holds is overwritten by the first snapshot.
func (k *Keeper) Invited(from peer.ID, rosters []*wire.Signed, done func(seat uint64, err error)) {
	roster, err := k.job.OpenRoster(rosters)
	if err == nil && !k.job.MayLead(roster, from) {
		err = errors.New("the invitation is not from one of the job's keepers")
	}
	switch {
	case err != nil:
	case k.stopped || k.leaving || k.role == removed:
		err = errors.New("it is leaving")
	case roster.Compare(k.known) < 0 || k.state == nil:
		k.notify(&wire.Peer{Id: string(from)})
		err = errors.New("it knows of later keepers")
	case roster.SeatOf(k.self) != nil:
		err = errors.New("it has a seat already")
	case k.awaited > 0:
		err = errors.New("it is busy with its copy")
	case k.unlisted() && roster.Generation() == k.known.Generation():
		// The answer to an earlier invitation was lost.
		k.learn(roster)
		k.openedAt = k.now()
		done(k.seat(), nil)
		return
	}
	if err != nil {
		done(0, err)
		return
	}
	k.learn(roster)
	k.giveUpSeat()
	next := k.newStep()
	next.ClearLog, next.State = true, &wire.KeeperState{Seat: newSeatID(k.config.Random), KnownRosters: k.known.Chain(), Whole: k.state.GetWhole()}
	k.write(next, func(err error) {
		if err == nil && k.role == unseated {
			k.role, k.roster, k.log, k.openedAt = seated, nil, newStorage(k, nil), k.now()
			k.restartRaft()
		}
		done(next.State.GetSeat(), err)
	})
}

// unlisted reports whether this peer has been invited, and has yet to hear of a roster that has it.
func (k *Keeper) unlisted() bool {
	return k.role == seated && k.roster == nil && k.state.GetTerm() == 0 && k.known.Seat(k.seat()) == nil
}

// hearOf takes in a roster that a group has committed.
func (k *Keeper) hearOf(roster *spec.Roster) {
	if roster.Compare(k.known) <= 0 {
		return
	}
	before, unlisted := k.known, k.unlisted()
	if k.known = roster; k.role == unseated {
		k.campaignAt, k.campaignPause = 0, 0
	}
	if roster.Generation() != before.Generation() {
		// The one that took over may not know of every keeper of the generation that it has beaten.
		for _, seat := range before.Seats() {
			if idOf(seat.GetPeer()) != k.self {
				k.notify(seat.GetPeer())
			}
		}
	} else if roster.Seat(k.seat()) != nil {
		return
	}
	if !unlisted {
		k.giveUpSeat()
	}
}

func (k *Keeper) giveUpSeat() {
	k.dropRaft(unseated)
	k.promise, k.former, k.noRoomUntil, k.campaignAt, k.campaignPause = nil, nil, 0, 0, 0
	clear(k.others)
	k.reviewTenure()
}

// search is the state of searchFleet. That is for a keeper which has been away so long that all those it knows may have been replaced.
type search struct {
	// searchAt is 0 while the keeper is not looking for a leader. The pause between two searches doubles.
	searchAt, searchPause time.Duration
}

// searchFleet shows this keeper's roster to the peers among which keepers are picked, so that one which has a later one answers.
// It reports whether it is waiting for Candidates.
func (k *Keeper) searchFleet() (seeking bool) {
	const firstPause, lastPause = 5 * time.Second, time.Hour
	if adrift := k.role == seated && k.leaderless || k.role == unseated && k.needsLeader(); !adrift || k.stopped || k.known == nil {
		k.search = search{}
		return false
	}
	if k.searchAt == 0 {
		k.search = search{searchAt: k.now() + firstPause, searchPause: firstPause}
	}
	if !k.reached(k.searchAt) {
		return false
	}
	k.seek(true)
	candidates, known := k.config.Network.Candidates()
	if !known {
		return true
	}
	for _, c := range candidates {
		if id := idOf(c.Peer); id != k.self && k.job.Trusts(id) && k.known.SeatOf(id) == nil {
			k.notify(c.Peer)
		}
	}
	k.searchPause = min(2*k.searchPause, lastPause)
	k.searchAt = k.now() + k.searchPause
	k.reached(k.searchAt)
	return false
}

// reviewSeatless has a peer without a seat drop its copy. The first request manager keeps its own, and asks for a seat again.
func (k *Keeper) reviewSeatless() {
	if k.stopped {
		return
	}
	if k.role == seated && k.roster == nil {
		if k.promised() || k.copying {
			k.openedAt = k.now()
		} else if k.reached(k.openedAt + invitationLasts) {
			k.giveUpSeat()
		}
	}
	switch {
	case k.role != unseated || k.awaited > 0:
	case !k.tookJob():
		k.role = removed
		k.config.Disk.Remove()
	case k.seat() != 0 && k.reached(k.retryAt):
		next := k.newStep()
		next.ClearLog, next.State = true, &wire.KeeperState{KnownRosters: k.known.Chain(), Whole: k.state.GetWhole()}
		k.write(next, func(error) {})
	case k.needsLeader() && !k.leaving && k.reached(k.campaignAt):
		k.campaignPause = min(max(2*k.campaignPause, time.Second), lastCampaignPause)
		k.campaignAt = k.now() + k.campaignPause
		k.reached(k.campaignAt)
		for _, seat := range k.known.Seats() {
			request := k.envelope()
			request.From, request.Returning = 0, k.config.Reachable()
			k.config.Network.Send(seat.GetPeer(), request)
		}
	}
}
