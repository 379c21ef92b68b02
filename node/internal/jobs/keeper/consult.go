package keeper

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// electionTakes is how long a user waits for a leader to be elected, before being told that there is none.
	electionTakes = 2500 * time.Millisecond
	// callTakes also covers the end of a promise to a leader that has just fallen silent.
	callTakes = 6 * time.Second
)

// Answer says who answers for the job.
type Answer struct {
	// Leader is set if another peer does. Otherwise View is: the leader's own, or else this peer's copy.
	Leader *wire.Peer
	View   View
	// Ask has the keepers that may know better than this peer's copy.
	Ask []*wire.Peer
}

// caller is a user's request that waits for a leader.
type caller struct {
	since time.Duration
	// try reports whether it has answered. Final means that no leader is in sight.
	try func(final bool) bool
}

func (k *Keeper) call(try func(final bool) bool) {
	k.attending++
	k.callers = append(k.callers, &caller{since: k.now(), try: try})
}

func (k *Keeper) answerCallers() {
	callers := k.callers
	k.callers = nil
	for _, c := range callers {
		hopeless := k.leaderless && (k.reached(k.leaderlessSince+electionTakes) || len(k.refusing()) > len(k.voters())-k.majority())
		if !c.try(hopeless || k.stopped || k.role >= unseated || k.reached(c.since+callTakes)) {
			k.callers = append(k.callers, c)
			continue
		}
		// Through later, so that Flush goes round again and does what it put off while the caller waited.
		k.later = append(k.later, func() { k.attending-- })
	}
}

// Consult finds out who answers for the job, and wakes the group for an election if need be. With toRetry, the first request
// manager of a job that has ended goes on alone if the processes of all its other keepers have ended, as it would have done had
// the job been running.
func (k *Keeper) Consult(toRetry bool, done func(Answer, error)) {
	k.stayAwake()
	k.call(func(final bool) bool {
		view, leads := k.Tenure()
		switch leader := k.followed(); {
		case leads:
			k.stayAwake()
			done(Answer{View: view}, nil)
		case leader != nil:
			done(Answer{Leader: leader}, nil)
		case !final:
			return false
		case toRetry && k.ended() && k.tookJob() && k.role == seated && k.state.GetWhole() && k.awaited == 0 && len(k.refusing()) == len(k.voters())-1:
			toRetry = false
			k.takeOver(func(error) {})
			k.Consult(false, done)
		default:
			k.showCopy(k.role != seated || k.roster == nil, done)
		}
		return true
	})
}

// Read is Consult for a caller that changes nothing. If every subtask has succeeded, any whole copy is as good as the leader's.
func (k *Keeper) Read(done func(Answer, error)) {
	switch view, leads := k.Tenure(); {
	case leads:
		k.stayAwake()
		done(Answer{View: view}, nil)
	case k.progress == wire.State_DONE && k.state.GetWhole() && k.state.GetApplied() > 0 && k.followed() == nil:
		k.showCopy(false, done)
	default:
		k.Consult(false, done)
	}
}

// showCopy answers from this peer's copy, with a manager that decides nothing.
func (k *Keeper) showCopy(doubtful bool, done func(Answer, error)) {
	reported := k.await()
	k.config.Disk.Load(func(loaded *ledger.Ledger, mark ledger.Mark, err error) {
		if reported(); err != nil {
			done(Answer{}, err)
			return
		}
		answer := Answer{View: View{Ledger: loaded, Manager: k.config.NewManager(decide.Config{Ledger: loaded, Mark: mark, Disk: &tenure{Disk: k.config.Disk, keeper: k}})}}
		if answer.View.Manager.Abandon(k.noLeader()); doubtful {
			if answer.Ask = k.otherKeepers(); k.known == nil {
				answer.Ask = []*wire.Peer{{Id: string(k.job.RequestManager)}}
			}
		}
		done(answer, nil)
	})
}

// Tenure returns the view of this peer's own request manager, if it has one that may answer now.
func (k *Keeper) Tenure() (View, bool) {
	if k.tenure == nil || !k.tenure.ready || !k.leads() {
		return View{}, false
	}
	return k.tenure.View, true
}

// Unresumed is why a job that has no other keeper was not taken up. It is tried again when it is next opened.
func (k *Keeper) Unresumed() error {
	if k.tenure == nil || k.roster != nil {
		return nil
	}
	return k.tenure.Manager.Unresumed()
}

// Waiting is why the job has no leader, if this keeper knows that it has none.
func (k *Keeper) Waiting() []*wire.Waiting {
	if !k.leaderless {
		return nil
	}
	return []*wire.Waiting{wire.WaitingFor(k.noLeader())}
}

// followed returns the leader that this keeper follows, if that has not missed its pings.
func (k *Keeper) followed() *wire.Peer {
	if k.role != seated || k.promise == nil || !k.config.Pulses.Fresh(k.now(), k.promise.GetEpoch()) {
		return nil
	}
	return k.seatNumbered(k.promise.GetLeader()).GetPeer()
}

// refusing lists the voters that are known not to be there.
func (k *Keeper) refusing() []*wire.Seat {
	return slices.DeleteFunc(k.voters(), func(seat *wire.Seat) bool {
		return !k.gone(seat) && !k.absent(seat)
	})
}

func (k *Keeper) silent(seat *wire.Seat) bool {
	return seat.GetId() != k.seat() && (k.absent(seat) || !k.answersPings(seat.GetPeer()))
}

// Keepers lists the peers that hold the job's record. It is empty if there has only ever been one.
func (k *Keeper) Keepers() (keepers []*wire.Keeper) {
	for _, seat := range k.known.Seats() {
		current := seat.GetVotes()
		switch {
		case seat.GetId() == k.seat() || !current:
		case k.leading():
			// A follower can stand in for the leader only once it has applied the roster that gives it a vote, and there is a third voter.
			current = k.caughtUp(seat) && k.other(seat.GetId()).applied >= k.rosterIndex && (len(k.voters()) > 2 || k.ended())
		case k.leaderless:
			current = !k.silent(seat)
		}
		keepers = append(keepers, &wire.Keeper{Peer: seat.GetPeer(), Current: current})
	}
	return keepers
}

// leaderlessError is a fault that is also a reason to wait.
type leaderlessError struct{ why *wire.Waiting }

// leaderlessf is why a job has no request manager, as both a LEADERLESS fault and a reason to wait.
func leaderlessf(reason wire.Waiting_Reason, format string, args ...any) error {
	return leaderlessError{wire.Waitingf(reason, format, args...)}
}

func (e leaderlessError) Error() string { return e.why.GetDetail() }

func (e leaderlessError) Unwrap() []error {
	return []error{wire.Faultf(wire.Fault_LEADERLESS, "%s", e.why.GetDetail()), e.why}
}

func (k *Keeper) noLeader() error {
	var silent, full, here []*wire.Peer
	for _, seat := range k.voters() {
		switch o := k.others[seat.GetId()]; {
		case k.silent(seat):
			silent = append(silent, seat.GetPeer())
		case o != nil && o.noRoom, seat.GetId() == k.seat() && k.noRoom():
			full = append(full, seat.GetPeer())
		default:
			here = append(here, seat.GetPeer())
		}
	}
	var lacking []string
	if len(silent) > 0 {
		lacking = append(lacking, "hears nothing from "+names(silent))
	}
	if len(full) > 0 {
		lacking = append(lacking, "finds no room on "+names(full))
	}
	remedy := fmt.Sprintf("or after `orthant takeover %s` on %s", k.job.ID, k.config.Self.Label())
	switch pledgedTo := k.seatNumbered(k.promise.GetLeader()); {
	case k.followed() != nil:
		return leaderlessf(wire.Waiting_STARTING, "%s leads the job", k.followed().Label())
	case k.role == onlooker:
		return leaderlessf(wire.Waiting_NO_MAJORITY, "none of the job's keepers leads it; they are %s. Start them with `orthant node`", names(k.otherKeepers()))
	case k.role == unseated:
		return leaderlessf(wire.Waiting_NO_MAJORITY, "the job has moved to %s, and none of them leads it; it goes on when they are back, or after `orthant takeover %s` on one of them",
			names(k.otherKeepers()), k.job.ID)
	case k.trouble != nil:
		return leaderlessf(wire.Waiting_BUSY, "%s; the job goes on by itself once that is mended", k.config.Disk.Describe(k.trouble))
	case k.role != seated || k.roster == nil:
	case len(here) < k.majority():
		return leaderlessf(wire.Waiting_NO_MAJORITY, "the job needs %d of its %d keepers, and %s; it goes on when enough are back, %s",
			k.majority(), len(k.voters()), strings.Join(lacking, ", and "), remedy)
	case pledgedTo != nil && k.silent(pledgedTo) && k.leaderless && k.now() >= k.leaderlessSince+callTakes:
		return leaderlessf(wire.Waiting_NO_MAJORITY, "the job's last leader, %s, is silent, and may have gone on alone while %s were down; the job goes on when it is back, %s",
			pledgedTo.GetPeer().Label(), names(here), remedy)
	}
	return leaderlessf(wire.Waiting_STARTING, "the job's keepers are electing its request manager")
}

func names(peers []*wire.Peer) string {
	labels := make([]string, len(peers))
	for i, p := range peers {
		labels[i] = p.Label()
	}
	if len(labels) < 2 {
		return strings.Join(labels, "")
	}
	return strings.Join(labels[:len(labels)-1], ", ") + " and " + labels[len(labels)-1]
}
