// Package keeper makes every decision of one of the peers that hold a job's record: whom it follows, when it stands for election,
// what it stores before which message leaves, and who else should keep the job.
//
// The keepers of a job are a Raft group whose state is the job's ledger, and whose leader is its request manager. Each spell of
// leadership, a tenure, gets a decide.Manager of its own, which takes the job up as after a restart. A job with one keeper has no
// group, and its changes go straight to the disk.
//
// A seat is one membership of the group, and a roster is a signed list of the seats. The first request manager is the peer that
// took the job: it is named in the signed job, and never deletes its copy. docs/keepers.md has the protocol.
//
// The package has no socket, goroutine, lock or clock, so a real peer and the fault simulation run the same code. The caller
// reports events one at a time, and calls Flush after each batch of them, whenever Pulses or Candidates may answer differently,
// and at the time that Flush returns. No action may call back before it has returned.
package keeper

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// Config describes a job whose record has just been opened, and the peer that opened it.
type Config struct {
	Job     *spec.Job
	Summary *wire.Summary
	// State is nil for a job that has never had another keeper. Entries are its stored log.
	State   *wire.KeeperState
	Entries []*raftpb.Entry

	// Visitor is set in a short-lived peer that has opened another's state folder. It takes no part in a group.
	Visitor bool
	// Owner is the peer that the state folder belongs to.
	Owner peer.ID

	// Self has this peer's ID and name, and Reachable its addresses too. Key is its own.
	Self      *wire.Peer
	Reachable func() *wire.Peer
	Key       crypto.PrivKey
	// Now must run on while the machine is suspended, as the other keepers' clocks do. Otherwise a leader that wakes would count
	// on promises that have ended.
	Now    func() time.Duration
	Random *rand.Rand
	Log    *slog.Logger

	Disk    Disk
	Pulses  Pulses
	Network Network
	// NewManager completes a configuration that has the ledger, its mark, the disk and the keepers.
	NewManager func(decide.Config) *decide.Manager
}

// Disk is this peer's copy of the job. It does what it is asked in order, and reports the outcomes in that order.
type Disk interface {
	decide.Disk
	// Write stores a step, whole or not at all. If the step has entries, it first marks the job unfinished, so that a restart opens it.
	Write(step ledger.Step, done func(error))
	Load(done func(*ledger.Ledger, ledger.Mark, error))
	// Unwanted reports whether the peer would be rid of other peers' jobs: they take more room than they may, or it is drained.
	Unwanted() bool
	// Remove deletes the copy.
	Remove()
}

// Pulses is this peer's pulse.Table, which all its jobs share.
type Pulses interface {
	Given(now time.Duration, to peer.ID) uint64
	Holds(now time.Duration, epoch uint64) bool
	Fresh(now time.Duration, epoch uint64) bool
	Inherited(epoch uint64) bool
	Taken(now time.Duration, from peer.ID) uint64
	Gone(now time.Duration, id peer.ID) (gone bool, diedIn uint64)
}

// Network is the other peers.
type Network interface {
	// Watch has these peers pinged, in place of those named before.
	Watch(peers []*wire.Peer)
	Send(to *wire.Peer, envelope *wire.Envelope)

	// Seek says whether Candidates is wanted. That is not known until a recent lookup has ended.
	Seek(wanted bool)
	Candidates() (candidates []Candidate, known bool)
	Invite(to *wire.Peer, rosters []*wire.Signed, done func(seat uint64, err error))

	// The rest take from another keeper. An error for which files.Exhausted holds is this peer's.

	// Copy, FetchArchives and FetchInputs read from another keeper. An error for which files.Exhausted holds is this peer's own.
	//
	// Copy overwrites this peer's record with the other's, archives included. Its pages may be from different moments, none before
	// the call.
	Copy(from *wire.Peer, seat uint64, done func(summary *wire.Summary, err error))
	// FetchArchives leaves out those that are here already, and those that the other has lost.
	FetchArchives(from *wire.Peer, seat uint64, archives []*wire.Archive, done func(drafts []ledger.Archive, err error))
	// FetchInputs keeps the job's inputs in the cache while the job is open. It succeeds without those that the other has lost.
	FetchInputs(from *wire.Peer, seat uint64, done func(error))
	// Interrupt makes the copies and fetches that are under way fail soon.
	Interrupt()
}

// Candidate is a peer that might keep the job.
type Candidate struct {
	Peer *wire.Peer
	// Site and Host say which candidates may fail together. Either may be empty.
	Site, Host string
	// WhenIdle is set for a desktop, which is taken only if there is no other.
	WhenIdle bool
}

type role uint8

const (
	// alone is the job's only keeper.
	alone role = iota
	// seated is a member of a Raft group, or has been invited to be.
	seated
	// founding is taking over, and waits for its disk.
	founding
	// unseated is the first request manager after the group has gone on without it. It keeps its old copy.
	unseated
	// onlooker is a visitor that has opened a job with several keepers. It only reads the copy.
	onlooker
	// removed has given up its copy.
	removed
)

// Keeper is one peer's part in keeping one job.
type Keeper struct {
	config Config
	job    *spec.Job
	self   peer.ID
	role   role

	// state, roster and progress are as on disk. Known is the newest roster that has been heard of, and may be ahead of roster.
	state         *wire.KeeperState
	roster, known *spec.Roster
	progress      wire.State

	replica
	voter
	follower
	leader
	recruiter
	managing
	mailbox
	search

	// awaited counts the actions that have yet to report, and later has the outcomes that need no action.
	awaited int
	later   []func()
	// wake is the next time that something was found to be waiting for, in the present Flush.
	wake time.Duration
	// The group of a job that has ended stays awake until wantedUntil, and while attending counts any user's request.
	wantedUntil      time.Duration
	attending        int
	leaving, stopped bool
}

// NewSeat returns the state to store a new, empty copy of a job with. Roster is the one that came with the invitation.
func NewSeat(random *rand.Rand, roster *spec.Roster) *wire.KeeperState {
	return &wire.KeeperState{Seat: newSeatID(random), KnownRosters: roster.Chain()}
}

// New fails if what is stored makes no sense. The keeper does nothing until Open.
func New(config Config) (k *Keeper, err error) {
	k = &Keeper{
		config: config, job: config.Job, self: peer.ID(config.Self.GetId()), state: config.State, progress: config.Summary.GetState(),
	}
	k.promise, k.drafts, k.others = k.state.GetPromise(), map[archiveName]ledger.Archive{}, map[uint64]*other{}
	k.invitations, k.former, k.openedAt = map[peer.ID]*invitation{}, k.state.GetFormer(), k.now()
	if k.roster, err = k.job.OpenRoster(k.state.GetRosters()); err != nil {
		return nil, err
	}
	if k.known, err = k.job.OpenRoster(k.state.GetKnownRosters()); err != nil {
		return nil, err
	}
	k.learn(k.roster)
	switch {
	case k.state == nil:
		return k, nil
	case config.Visitor && len(k.roster.Seats()) == 1 && k.roster.SeatOf(config.Owner) != nil && k.state.GetApplied() >= lastIndex(k.state, config.Entries):
		k.state, k.roster, k.known, k.former = nil, nil, nil, nil
		return k, nil
	case config.Visitor:
		k.role = onlooker
		return k, nil
	case k.seat() == 0:
		k.role = unseated
		return k, nil
	}
	if err := k.startRaft(config.Entries); err != nil {
		return nil, fmt.Errorf("its log cannot be used: %w", err)
	}
	k.role = seated
	k.goAloneIfLast()
	return k, nil
}

func lastIndex(state *wire.KeeperState, entries []*raftpb.Entry) uint64 {
	return state.GetCompacted() + uint64(len(entries))
}

// mayHaveOthers reports whether this peer could sign a roster that others accept. The first must be signed by the
// request manager that the job names, and a job that was submitted with no peer running names a process that is gone.
func (k *Keeper) mayHaveOthers() bool { return !k.config.Visitor && (k.roster != nil || k.tookJob()) }

// Open resumes the job if this peer is its only keeper, and calls done with the outcome. In a group it calls done at once.
func (k *Keeper) Open(done func(error)) {
	if k.role == alone {
		k.beginTenure(done)
	} else {
		done(nil)
	}
}

// Flush acts on the events so far, and on the time. It returns when it must be called again.
func (k *Keeper) Flush() (wake time.Duration) {
	for again := true; again; again = len(k.later) > 0 {
		k.wake = decide.Never
		for len(k.later) > 0 {
			next := k.later[0]
			k.later = k.later[1:]
			next()
		}
		k.reviewPromise()
		k.reviewLeadership()
		k.reviewTenure()
		k.reviewElection()
		k.reviewSeats()
		k.flushManager()
		k.reviewFetches()
		k.reviewInputs()
		k.reviewSeatless()
		k.pump()
		k.reviewRest()
		k.reviewWatch()
		k.sendMail()
		k.answerCallers()
	}
	return k.wake
}

// Busy reports whether the job must stay open although no user holds it.
func (k *Keeper) Busy() bool {
	switch {
	case k.awaited > 0 || k.attending > 0 || k.working():
		return true
	case k.stopped || k.role == removed || k.role == onlooker:
		return false
	case k.role == alone:
		return k.recruiting || !k.ended() && k.roster != nil
	}
	return k.needsLeader() || k.promise != nil || k.leading() || k.role == seated && k.roster == nil
}

// Leave asks for this peer's seat to be handed on, since the peer will stop. The first request manager keeps its own.
func (k *Keeper) Leave() { k.leaving = true }

// HandingOn reports whether a leader is still looking for a peer to take this one's seat.
func (k *Keeper) HandingOn() bool {
	return k.role == seated && !k.ended() && !k.tookJob() && (k.promised() || k.leading() && k.successor() != 0)
}

// Stop ends all work, since the peer is stopping. A leader names its successor, so that nobody waits for its pulse to end.
func (k *Keeper) Stop() {
	k.stopped = true
	if k.role != alone {
		k.resign(k.successor())
	} else if k.tenure != nil {
		k.tenure.Manager.Stop()
	}
}

func (k *Keeper) now() time.Duration { return k.config.Now() }

// reached reports whether a time has come, and otherwise has Flush called then. A call whose result is unused only sets that timer.
func (k *Keeper) reached(at time.Duration) bool {
	if k.now() < at {
		k.wake = min(k.wake, at)
		return false
	}
	return true
}

// await counts an action until it has reported.
func (k *Keeper) await() (reported func()) {
	k.awaited++
	return func() { k.awaited-- }
}

func (k *Keeper) ended() bool { return k.progress.Ended() }

func (k *Keeper) seat() uint64 { return k.state.GetSeat() }

// tookJob reports whether this peer is the job's first request manager.
func (k *Keeper) tookJob() bool { return k.self == k.job.RequestManager }

func (k *Keeper) learn(roster *spec.Roster) {
	if roster.Compare(k.known) > 0 {
		k.known = roster
	}
}

// needsLeader reports whether the group must have a leader. Even that of an ended job does while an entry is unapplied, as that
// may be a retry.
func (k *Keeper) needsLeader() bool {
	unapplied := k.role == seated && k.log.last() > k.state.GetApplied()
	return !k.stopped && (!k.ended() || unapplied || k.attending > 0 || !k.reached(k.wantedUntil))
}

func (k *Keeper) stayAwake() { k.wantedUntil = max(k.wantedUntil, k.now()+restAfter) }

// reviewRest unmarks a job that has ended, once there is nothing left to do about it after a restart.
func (k *Keeper) reviewRest() {
	if k.marked && !k.stopped && !k.Busy() && k.role != removed && k.ended() {
		k.marked = false
		k.config.Disk.MarkEnded()
	}
}

func idOf(p *wire.Peer) peer.ID { return peer.ID(p.GetId()) }
