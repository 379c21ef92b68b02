package keeper

import (
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/orthant/orthant/node/internal/jobs/keeper/pulse"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// The pause between two campaigns doubles, and starts over whenever another keeper comes into reach.
	firstCampaignPause = 400 * time.Millisecond
	lastCampaignPause  = 30 * time.Second
	// headStart is how long the others wait to stand when the peer that took a job stops without naming a successor. If it
	// restarts in that time it wins all its jobs back, and they keep their order in its line.
	headStart = 3 * time.Second
	// askRestingLeader is when a follower of an ended job asks whether its leader still leads. If the resignation was lost, the
	// promise would keep the job open for ever.
	askRestingLeader = 10 * time.Second
)

// voter is whom this keeper follows, and when it stands for election.
//
// A follower promises its leader to help elect nobody else, and the leader renews leases on the strength of that. The promise
// lasts while the leader's pings do, and is then dropped.
//
// In two cases it outlasts them, and is called a pledge: the follower has asked to leave, which makes the promise Firm, or its
// process has restarted. Say that L leads A and B, and both are killed. L goes on alone, records more results, and is killed too.
// If A and B came back and elected one of themselves, those results would be made a second time. So L goes on alone only if it
// knows that all the others are pledged, and pledged keepers never elect one another. Had B lived, its promise would have been
// dropped. That proves that L did not go on, and A may vote with B.
type voter struct {
	promise *wire.Promise
	// leaderless is set while the job needs a leader and this keeper knows of none, as it has since leaderlessSince.
	leaderless      bool
	leaderlessSince time.Duration
	campaignAt      time.Duration
	campaignPause   time.Duration
	// inReach is how many other keepers answered pings at the last campaign.
	inReach int
	askAt   time.Duration
}

// promised reports whether a leader may be counting on this keeper at this instant.
func (k *Keeper) promised() bool {
	return k.promise != nil && k.config.Pulses.Holds(k.now(), k.promise.GetEpoch())
}

func (k *Keeper) reviewPromise() {
	p := k.promise
	switch {
	case p == nil:
	case !k.promised():
		pledge := p.GetFirm() || k.config.Pulses.Inherited(p.GetEpoch())
		// A leader whose seat is gone cannot go on alone.
		removed := k.roster != nil && k.roster.Seat(p.GetLeader()) == nil && k.known.Compare(k.roster) == 0
		if (!pledge || removed) && !k.stopped {
			k.promise = nil
		}
	case !p.GetFirm() && !k.config.Pulses.Inherited(p.GetEpoch()) && k.wantsOut():
		k.promise = &wire.Promise{Leader: p.GetLeader(), Term: p.GetTerm(), Epoch: p.GetEpoch(), Firm: true}
	}
}

// wantsOut reports whether this keeper should be replaced.
func (k *Keeper) wantsOut() bool {
	return k.noRoom() || !k.tookJob() && !k.ended() && (k.leaving || k.config.Disk.Unwanted())
}

// heardLeader puts off this keeper's campaign, and promises to follow a leader whose message Raft has accepted.
func (k *Keeper) heardLeader(seat, term uint64) {
	if k.other(seat).resigned >= term {
		return
	}
	k.campaignAt, k.campaignPause = max(k.campaignAt, k.now()+2*pulse.Every), 0
	epoch := k.config.Pulses.Given(k.now(), idOf(k.seatNumbered(seat).GetPeer()))
	sameLeader := k.promise.GetLeader() == seat && k.promise.GetTerm() == term
	if epoch != 0 && (!sameLeader || k.promise.GetEpoch() != epoch) {
		// Firm from the start, or two keepers that both want out would hand the job to and fro.
		firm := sameLeader && k.promise.GetFirm() || k.wantsOut() && !k.config.Pulses.Inherited(epoch)
		k.promise = &wire.Promise{Leader: seat, Term: term, Epoch: epoch, Firm: firm}
		k.askAt = k.now() + askRestingLeader
	}
}

func (k *Keeper) noteResignation(envelope *wire.Envelope) {
	if k.promise.GetLeader() != envelope.GetFrom() || envelope.GetResigned() < k.promise.GetTerm() {
		return
	}
	k.promise, k.leaderless, k.leaderlessSince, k.campaignAt = nil, true, k.now(), k.now()
	if envelope.GetSuccessor() != k.seat() {
		k.campaignAt += firstCampaignPause + k.jitter(firstCampaignPause)
	}
	if envelope.GetSuccessor() == 0 && !k.ended() && k.seatTookJob(k.seatNumbered(envelope.GetFrom())) {
		k.campaignAt += headStart
	}
}

// mayVote is false while a leader may be counting on this keeper, and between two keepers that are both pledged; see voter.
func (k *Keeper) mayVote(candidate *wire.Envelope) bool {
	return !k.leading() && !k.promised() && (k.promise == nil || !candidate.GetPledged())
}

// heardCandidate leaves a candidate time to win.
func (k *Keeper) heardCandidate(request *raftpb.Message) {
	if k.status.GetVote() == request.GetFrom() && request.GetType() == raftpb.MsgVote {
		k.campaignAt = max(k.campaignAt, k.now()+pulse.Every+k.campaignPause)
	}
}

func (k *Keeper) jitter(limit time.Duration) time.Duration {
	return time.Duration(k.config.Random.Int64N(int64(limit)))
}

func (k *Keeper) reviewElection() {
	if k.role != seated || k.stopped {
		return
	}
	if k.promise != nil && !k.needsLeader() && k.reached(k.askAt) {
		k.askAt = k.now() + askRestingLeader + k.campaignPause
		k.campaignPause = min(2*k.campaignPause+askRestingLeader, time.Hour)
		k.reached(k.askAt)
		k.ask(k.promise.GetLeader())
	}
	// A promise that an earlier process made says nothing about whether the leader is there.
	following := k.promised() && !k.config.Pulses.Inherited(k.promise.GetEpoch())
	if k.leading() || following || !k.needsLeader() {
		k.leaderless = false
		return
	}
	k.scheduleCampaign()
	if k.writing || k.restarting || !k.reached(k.campaignAt) {
		return
	}
	k.campaignPause = min(max(2*k.campaignPause, firstCampaignPause), lastCampaignPause)
	k.campaignAt = k.now() + k.campaignPause + k.jitter(k.campaignPause)
	k.reached(k.campaignAt)
	for _, seat := range k.known.Seats() {
		k.ask(seat.GetId())
	}
	// If fewer than a majority answer its pings, it could win the vote and still not lead.
	if !k.promised() && k.inReach+1 >= k.majority() {
		k.guard(func() { _ = k.raft.Campaign() }) // One that may not stand does nothing.
	}
}

func (k *Keeper) scheduleCampaign() {
	inReach := 0
	for _, seat := range k.voters() {
		if seat.GetId() != k.seat() && k.answersPings(seat.GetPeer()) {
			inReach++
		}
	}
	// The peer that took the job, and one at which a user is waiting, stand first.
	soon := k.now()
	if !k.tookJob() && k.attending == 0 {
		soon += k.jitter(firstCampaignPause)
	}
	switch {
	case !k.leaderless:
		k.leaderless, k.leaderlessSince, k.campaignAt, k.campaignPause = true, k.now(), max(k.campaignAt, soon), 0
	case inReach > k.inReach && k.campaignPause > 0:
		k.campaignAt, k.campaignPause = min(k.campaignAt, soon), 0
	}
	k.inReach = inReach
}

// resignedUpTo is the last term in which this keeper can never lead again, even after a crash. Followers drop their promises on
// hearing it, so it goes by the stored term, which a restart cannot take back.
func (k *Keeper) resignedUpTo() uint64 {
	status, stored := k.status, k.state.GetTerm()
	mayLead := !k.restarting && (status.RaftState == raft.StateLeader || status.RaftState == raft.StateCandidate)
	if k.role != seated || mayLead && status.GetTerm() == stored {
		return max(stored, 1) - 1
	}
	return stored
}

func (k *Keeper) voters() (voters []*wire.Seat) {
	for _, seat := range k.roster.Seats() {
		if seat.GetVotes() {
			voters = append(voters, seat)
		}
	}
	return voters
}

func (k *Keeper) majority() int { return len(k.voters())/2 + 1 }
