package keeper

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// aloneFor is how long a job that someone watches runs before it gets other keepers, so that a short one pays nothing.
	aloneFor = 2 * time.Second
	// The pause before a peer is invited again doubles each time that it refuses, or leaves.
	firstInvitationPause = 5 * time.Second
	lastInvitationPause  = 10 * time.Minute
)

// recruiter finds a leader more keepers.
type recruiter struct {
	invitations map[peer.ID]*invitation
	// accepted have made an empty copy, and are on no roster yet.
	accepted []*wire.Seat
	// returning is the first request manager, if it has asked for a seat.
	returning *wire.Peer
	// recruiting is set while the group is about to change, and seeking while it wants Candidates.
	recruiting, seeking bool
	// regrouping is set while the disk turns a job with one keeper into a group, or back.
	regrouping bool
	openedAt   time.Duration
	// A detached job may end before its first lookup of candidates does, and its results should get other keepers all the same. So
	// owedRound is set when such a job is first seen unfinished, and cleared by that lookup.
	owedRound, sawUnfinished bool

	evenSince, leavingSince, pledgedSince rosterTime
}

type invitation struct {
	awaited bool
	againAt time.Duration
	pause   time.Duration
}

func (k *Keeper) invitationOf(p *wire.Peer) *invitation {
	if k.invitations[idOf(p)] == nil {
		k.invitations[idOf(p)] = &invitation{}
	}
	return k.invitations[idOf(p)]
}

// shun keeps a peer from being invited for a while. With again the pause doubles, for a peer that refused or asked to leave.
func (k *Keeper) shun(p *wire.Peer, again bool) {
	i := k.invitationOf(p)
	if i.pause = min(max(2*i.pause, firstInvitationPause), lastInvitationPause); !again {
		i.pause = firstInvitationPause
	}
	i.againAt = k.now() + i.pause
}

func (k *Keeper) countInvited() (count int) {
	for _, i := range k.invitations {
		if i.awaited {
			count++
		}
	}
	return count
}

// awaitsAnswers reports whether more keepers may be about to accept.
func (k *Keeper) awaitsAnswers() bool {
	if k.seeking {
		if _, known := k.config.Network.Candidates(); !known {
			return true
		}
	}
	return k.countInvited() > 0
}

func (k *Keeper) takeAccepted() []*wire.Seat {
	accepted := slices.DeleteFunc(k.accepted, func(seat *wire.Seat) bool {
		return k.roster.SeatOf(idOf(seat.GetPeer())) != nil || k.roster.Seat(seat.GetId()) != nil
	})
	k.accepted = nil
	return accepted
}

func (k *Keeper) seek(wanted bool) {
	if wanted != k.seeking {
		k.seeking = wanted
		k.config.Network.Seek(wanted)
	}
}

// welcomeBack wakes the group, so that its leader can give the first request manager a seat again.
func (k *Keeper) welcomeBack(first *wire.Peer) {
	if k.role == seated || k.role == alone {
		k.stayAwake()
		k.returning = wire.PackPeer(first.AddrInfo())
		k.returning.Name = wire.Clip(first.GetName())
	}
}

func (k *Keeper) recruit(c census) {
	if !k.ended() && !k.sawUnfinished {
		k.sawUnfinished, k.owedRound = true, k.job.Annex.GetKeepAtOnce()
	}
	if k.returning != nil && k.mayInvite(k.returning) {
		k.invite(k.returning)
		k.returning = nil
	}
	if k.reseating || k.regrouping {
		// Those that are being seated are on no list, and would be counted as missing.
		k.recruiting = true
		return
	}
	staying := c.staying() + len(k.accepted) + k.countInvited()
	growing := len(k.accepted)+len(c.ready)+len(c.copying) > 0
	due := k.owedRound || growing || !k.ended() && (k.roster != nil || k.job.Annex.GetKeepAtOnce() || k.reached(k.openedAt+aloneFor))
	k.seek(due && staying < k.job.Keepers() && !k.tenure.cancelMarked)
	if candidates, known := k.config.Network.Candidates(); k.seeking && known {
		k.owedRound = false
		usable := slices.DeleteFunc(slices.Clone(candidates), func(c Candidate) bool { return !k.mayInvite(c.Peer) })
		count := min(k.job.Keepers()-staying, len(usable))
		if (staying+count)%2 == 0 {
			count--
		}
		for range count {
			best := k.bestCandidate(usable, candidates)
			k.invite(usable[best].Peer)
			usable = slices.Delete(usable, best, best+1)
		}
		if k.role == alone && staying+max(count, 0) < spec.DefaultKeepers && k.countInvited() == 0 && !slices.ContainsFunc(k.accepted, k.seatTookJob) {
			// Two keepers can lose neither, so a lone newcomer is not seated. It drops its empty copy by itself.
			for _, seat := range k.takeAccepted() {
				k.shun(seat.GetPeer(), true)
			}
		}
	}
	k.recruiting = growing || k.awaitsAnswers()
}

func (k *Keeper) mayInvite(p *wire.Peer) bool {
	id := idOf(p)
	isAccepted := func(seat *wire.Seat) bool { return idOf(seat.GetPeer()) == id }
	if id == k.self || !k.job.Trusts(id) || k.roster.SeatOf(id) != nil || slices.ContainsFunc(k.accepted, isAccepted) {
		return false
	}
	i := k.invitations[id]
	return i == nil || !i.awaited && k.reached(i.againAt)
}

// bestCandidate prefers the first request manager, then a machine that is no desktop, and then a site and a host that the job's keepers do not have.
func (k *Keeper) bestCandidate(usable, all []Candidate) int {
	var taken []Candidate
	for _, c := range all {
		if id := idOf(c.Peer); id == k.self || k.roster.SeatOf(id) != nil || k.invitations[id] != nil && k.invitations[id].awaited {
			taken = append(taken, c)
		}
	}
	risk := func(c Candidate) (risk int) {
		if idOf(c.Peer) == k.job.RequestManager {
			return -1
		}
		if c.WhenIdle {
			risk = (spec.MaxKeepers + 1) * (len(taken) + 1) // more than all that follows
		}
		for _, other := range taken {
			if c.Host != "" && c.Host == other.Host {
				risk += spec.MaxKeepers
			}
			if c.Site != "" && c.Site == other.Site {
				risk++
			}
		}
		return risk
	}
	return slices.MinFunc(k.config.Random.Perm(len(usable)), func(a, b int) int { return cmp.Compare(risk(usable[a]), risk(usable[b])) })
}

func (k *Keeper) invite(p *wire.Peer) {
	i, reported, tenure := k.invitationOf(p), k.await(), k.tenure
	i.awaited = true
	k.config.Network.Invite(p, k.roster.Chain(), func(seat uint64, err error) {
		reported()
		switch i.awaited = false; {
		case err != nil || !spec.ValidSeatID(seat):
			k.config.Log.Debug("a peer will not keep a job", "job", k.job.ID, "peer", p.Label(), "error", err)
			k.shun(p, true)
		case k.tenure == tenure:
			k.accepted = append(k.accepted, &wire.Seat{Id: seat, Peer: p})
		}
	})
}
