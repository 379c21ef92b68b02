package keeper

import (
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// mailbox is what this keeper has heard from the others, and owes them.
type mailbox struct {
	others map[uint64]*other
	// notices are the peers that are owed the newest roster, and may have no seat on it.
	notices []*wire.Peer
	// watching is what Network.Watch was last given.
	watching []*wire.Peer
}

// other is what another keeper last said of itself.
type other struct {
	// serial is that of the newest roster that it is known to have.
	serial                             uint64
	promise                            *wire.Promise
	applied, resigned                  uint64
	hasInputs, copying, noRoom, absent bool
	// owed is set if it must be sent an envelope with this keeper's state, and asked if it must answer with its own.
	owed, asked bool
}

func (k *Keeper) other(seat uint64) *other {
	if k.others[seat] == nil {
		k.others[seat] = &other{}
	}
	return k.others[seat]
}

// absent reports whether a seat's peer has said that it has no copy.
func (k *Keeper) absent(seat *wire.Seat) bool {
	o := k.others[seat.GetId()]
	return o != nil && o.absent
}

// gone reports whether the process of a seat's peer is known to have ended.
func (k *Keeper) gone(seat *wire.Seat) bool {
	gone, _ := k.config.Pulses.Gone(k.now(), idOf(seat.GetPeer()))
	return gone
}

func (k *Keeper) answersPings(p *wire.Peer) bool { return k.config.Pulses.Taken(k.now(), idOf(p)) != 0 }

// seatNumbered returns a keeper that is on the applied roster, or on a newer one.
func (k *Keeper) seatNumbered(id uint64) *wire.Seat {
	if seat := k.known.Seat(id); seat != nil {
		return seat
	}
	return k.roster.Seat(id)
}

// Absent is the answer of a peer that has no copy of a job, or nil if none is due.
func Absent(to *wire.Envelope) *wire.Envelope {
	if to.GetAbsent() {
		return nil
	}
	return &wire.Envelope{Job: to.GetJob(), From: to.GetTo(), To: to.GetFrom(), Absent: true}
}

// Receive takes in an envelope, and reports whether it came from one of the job's keepers.
func (k *Keeper) Receive(from peer.ID, envelope *wire.Envelope) (fromKeeper bool) {
	sender := &wire.Peer{Id: string(from)}
	switch {
	case k.stopped || k.role == founding || !k.job.Trusts(from) || from == k.self:
		return false
	case k.role == removed || k.state == nil:
		k.answerAbsent(sender, envelope)
		return false
	}
	sameGeneration := k.compareRosters(sender, envelope)
	if envelope.GetReturning() != nil && from == k.job.RequestManager && idOf(envelope.GetReturning()) == from {
		k.welcomeBack(envelope.GetReturning())
	}
	if envelope.GetTo() != 0 && envelope.GetTo() != k.seat() {
		k.answerAbsent(sender, envelope)
		return false
	}
	seat := k.seatNumbered(envelope.GetFrom())
	if k.role != seated || seat == nil || idOf(seat.GetPeer()) != from || !sameGeneration {
		return false
	}
	k.note(envelope)
	if len(envelope.GetRaft()) == 0 {
		return true
	}
	message, err := k.openMessage(envelope)
	if err != nil {
		k.config.Log.Debug("refused a keeper's message", "job", k.job.ID, "from", seat.GetPeer().Label(), "error", err)
		return false
	}
	k.hear(message, envelope)
	return true
}

func (k *Keeper) answerAbsent(to *wire.Peer, envelope *wire.Envelope) {
	if answer := Absent(envelope); answer != nil {
		k.config.Network.Send(to, answer)
	}
}

// compareRosters brings whichever of the two keepers has the older roster up to date. Only if it reports true may Raft see the
// envelope's message: the logs of two generations have nothing to do with each other.
func (k *Keeper) compareRosters(sender *wire.Peer, envelope *wire.Envelope) (sameGeneration bool) {
	generation := spec.Generation{Number: envelope.GetGeneration(), Founder: peer.ID(envelope.GetFounder())}
	order := func() int {
		if order := generation.Compare(k.known.Generation()); order != 0 {
			return order
		}
		return int(min(envelope.GetSerial(), 1<<62)) - int(k.known.Serial())
	}
	if envelope.GetAbsent() || order() == 0 {
		k.told(idOf(sender))
	}
	switch {
	case envelope.GetAbsent():
		return true
	case order() > 0 && len(envelope.GetRosters()) > 0:
		roster, err := k.job.OpenRoster(envelope.GetRosters())
		if err != nil {
			k.config.Log.Debug("refused a list of keepers", "job", k.job.ID, "from", sender.Label(), "error", err)
			return false
		}
		k.hearOf(roster)
	case order() != 0 && k.known.SeatOf(idOf(sender)).GetId() == envelope.GetFrom() && envelope.GetFrom() != 0:
		k.tell(envelope.GetFrom())
	case order() != 0, envelope.GetAsks() && envelope.GetTo() == 0:
		k.notify(sender)
	}
	return generation == k.known.Generation() && order() <= 0
}

func (k *Keeper) note(envelope *wire.Envelope) {
	o := k.other(envelope.GetFrom())
	if envelope.GetAbsent() {
		o.absent = true
		return
	}
	if envelope.GetAsks() {
		// It may have restarted, and forgotten a roster that it had only heard of.
		o.serial, o.owed = 0, true
		k.beatSoon()
		if envelope.GetApplied() < k.state.GetApplied() {
			// It may have missed the job's end, and only a leader can bring it up to date.
			k.stayAwake()
		}
	}
	o.serial, o.applied, o.resigned = max(o.serial, envelope.GetSerial()), max(o.applied, envelope.GetApplied()), max(o.resigned, envelope.GetResigned())
	if envelope.GetSerial() < k.known.Serial() {
		o.serial = envelope.GetSerial()
	}
	o.hasInputs, o.copying, o.noRoom = envelope.GetHasInputs(), envelope.GetCopying(), envelope.GetNoRoom()
	if promise := envelope.GetPromise(); promise.GetLeader() == k.seat() {
		k.notePromise(envelope.GetFrom(), promise)
	}
	k.noteResignation(envelope)
}

// hear gives Raft a message, now or once this keeper is ready for it.
func (k *Keeper) hear(message *raftpb.Message, envelope *wire.Envelope) {
	switch message.GetType() {
	case raftpb.MsgPreVote, raftpb.MsgVote:
		if k.mayVote(envelope) {
			k.step(message)
			k.heardCandidate(message)
		}
	case raftpb.MsgApp, raftpb.MsgSnap:
		k.settled = envelope.GetSettled()
		k.hold(message)
	case raftpb.MsgHeartbeat:
		if k.copying {
			// An old entry that was applied now would overwrite what has been copied.
			message.Commit = nil
		}
		k.step(message)
	default:
		k.step(message)
	}
}

func (k *Keeper) step(message *raftpb.Message) {
	if k.restarting {
		return
	}
	k.guard(func() { _ = k.raft.Step(message) }) // It fails only for an answer from a seat that has been removed.
	if status := k.status; status.RaftState == raft.StateFollower && status.Lead == message.GetFrom() && status.GetTerm() == message.GetTerm() {
		if kind := message.GetType(); kind == raftpb.MsgHeartbeat || kind == raftpb.MsgApp || kind == raftpb.MsgSnap {
			k.heardLeader(message.GetFrom(), message.GetTerm())
		}
	}
}

// tell has this keeper's state sent to a seat before the Flush ends.
func (k *Keeper) tell(seat uint64) {
	if seat != k.seat() && k.seatNumbered(seat) != nil {
		k.other(seat).owed = true
	}
}

func (k *Keeper) ask(seat uint64) {
	if k.tell(seat); k.others[seat] != nil {
		k.others[seat].asked = true
	}
}

// notify sends a peer the newest roster.
func (k *Keeper) notify(p *wire.Peer) {
	if !slices.ContainsFunc(k.notices, func(other *wire.Peer) bool { return other.GetId() == p.GetId() }) {
		k.notices = append(k.notices, p)
	}
}

func (k *Keeper) post(message *raftpb.Message) { k.send(message.GetTo(), marshal(message)) }

func (k *Keeper) send(to uint64, message []byte) {
	seat := k.seatNumbered(to)
	if seat == nil {
		return
	}
	o, envelope := k.other(to), k.envelope()
	envelope.To, envelope.Raft, envelope.Asks = to, message, o.asked
	if o.owed, o.asked = false, false; o.serial >= k.known.Serial() {
		envelope.Rosters = nil
	}
	k.config.Network.Send(seat.GetPeer(), envelope)
}

// envelope describes this keeper to another. It carries the stored promise, and not one that has yet to be written: the leader
// counts on a promise, so a crash here must not forget it.
func (k *Keeper) envelope() *wire.Envelope {
	generation := k.known.Generation()
	return &wire.Envelope{
		Job: k.job.ID, From: k.seat(), Generation: generation.Number, Founder: string(generation.Founder), Serial: k.known.Serial(), Rosters: k.known.Chain(),
		Resigned: k.resignedUpTo(), Successor: k.namedSuccessor, Promise: k.state.GetPromise(), Pledged: k.promise != nil,
		Applied: k.state.GetApplied(), HasInputs: k.hasInputs, Copying: k.awaitsSnapshot(), NoRoom: k.noRoom(), Settled: k.settled,
	}
}

func (k *Keeper) sendMail() {
	for _, seat := range slices.Sorted(maps.Keys(k.others)) {
		if k.others[seat].owed {
			k.send(seat, nil)
		}
	}
	for _, p := range k.notices {
		k.config.Network.Send(p, k.envelope())
	}
	k.notices = nil
}

// reviewWatch pings whom a leader depends on, whom a candidate needs, and who has yet to hear of a takeover.
func (k *Keeper) reviewWatch() {
	var peers []*wire.Peer
	if k.role == seated && !k.stopped && (k.leading() || k.needsLeader() && !k.promised()) {
		for _, seat := range k.roster.Seats() {
			if seat.GetId() != k.seat() {
				peers = append(peers, seat.GetPeer())
			}
		}
	}
	if !k.ended() && !k.stopped && (k.role == alone || k.role == seated) {
		peers = append(peers, k.former...)
	}
	if !slices.Equal(peers, k.watching) {
		k.watching = peers
		k.config.Network.Watch(peers)
	}
}
