package keeper

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/keeper/pulse"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// maxHeld is more than a leader has in flight. It sends again what is dropped.
	maxHeld = 64
	// noRoomFor lets a keeper that the others cannot do without find out that room has been made.
	noRoomFor = 30 * time.Second
)

// follower brings in the files behind the leader's messages. Raft sees an entry or a snapshot only
// once its files are here, so whatever a majority has acknowledged is whole on a majority of disks.
type follower struct {
	// held has the messages that wait, in order. Fetching is set while the first one's files are on their way.
	held              []*raftpb.Message
	fetching, copying bool
	// fetchTerm is that of the leader that was last fetched from.
	fetchTerm uint64
	// supplied is the held message whose files have arrived.
	supplied *raftpb.Message
	// copied is where the job stood in the last snapshot.
	copied      wire.State
	noRoomUntil time.Duration

	hasInputs, fetchingInputs bool
	inputsAt                  time.Duration
}

// noRoom reports whether this peer's disk has lately turned away something of the job, and taken nothing since.
func (k *Keeper) noRoom() bool { return !k.reached(k.noRoomUntil) }

func (k *Keeper) noteRoom(err error) {
	if files.Exhausted(err) {
		k.noRoomUntil = k.now() + noRoomFor
	}
}

func isSnapshot(message *raftpb.Message) bool { return message.GetType() == raftpb.MsgSnap }

func (k *Keeper) awaitsSnapshot() bool { return k.copying || slices.ContainsFunc(k.held, isSnapshot) }

func (k *Keeper) hold(message *raftpb.Message) {
	if len(k.held) < maxHeld && (!isSnapshot(message) || !k.awaitsSnapshot()) {
		k.held = append(k.held, message)
	}
}

// takeHeld gives Raft the held messages in order, each after its files have been fetched. It goes on only while Raft has nothing
// to store, since fetchFor tells from the stored log which files a message needs.
func (k *Keeper) takeHeld() {
	for len(k.held) > 0 && !k.fetching && !k.restarting && !k.raft.HasReady() {
		message := k.held[0]
		from := k.seatNumbered(message.GetFrom()).GetPeer()
		if from != nil && message != k.supplied && message.GetTerm() >= k.status.GetTerm() && k.fetchFor(message, from) {
			return
		}
		if k.held, k.supplied = k.held[1:], nil; from != nil {
			k.step(message)
		}
	}
}

// fetchFor begins to fetch a message's files. It reports false if the message needs none, or Raft will turn it down.
func (k *Keeper) fetchFor(message *raftpb.Message, from *wire.Peer) bool {
	var archives []*wire.Archive
	if at := message.GetSnapshot().GetMetadata(); isSnapshot(message) {
		if at.GetIndex() <= k.state.GetCommit() || k.log.has(at.GetIndex(), at.GetTerm()) {
			return false
		}
	} else if archives = k.lackingArchives(message); len(archives) == 0 {
		return false
	}
	reported, seat := k.await(), k.seat()
	k.fetchTerm = message.GetTerm()
	done := func(err error) {
		reported()
		k.fetching, k.copying, k.supplied = false, false, message
		if err == nil {
			k.noRoomUntil = 0
		} else {
			k.config.Log.Debug("cannot copy a job's files", "job", k.job.ID, "from", from.Label(), "error", err)
			k.held = nil
			k.noteRoom(err)
		}
	}
	if k.fetching, k.copying = true, isSnapshot(message); k.copying {
		k.config.Network.Copy(from, seat, func(summary *wire.Summary, err error) {
			k.copied = summary.GetState()
			done(err)
		})
		return true
	}
	k.config.Network.FetchArchives(from, seat, archives, func(drafts []ledger.Archive, err error) {
		k.addDrafts(drafts)
		done(err)
	})
	return true
}

func (k *Keeper) lackingArchives(message *raftpb.Message) (lacking []*wire.Archive) {
	if message.GetIndex() < k.state.GetCommit() || !k.log.has(message.GetIndex(), message.GetLogTerm()) {
		return nil
	}
	for _, entry := range message.GetEntries() {
		if k.log.has(entry.GetIndex(), entry.GetTerm()) {
			continue
		}
		for _, archive := range archivesOf(entry) {
			if _, here := k.drafts[nameOf(archive)]; !here {
				lacking = append(lacking, archive)
			}
		}
	}
	return lacking
}

// reviewFetches keeps a leader that has frozen in mid-transfer from holding up its successor.
func (k *Keeper) reviewFetches() {
	if (k.fetching || k.fetchingInputs) && (k.role != seated || k.stopped || k.leaderless || k.status.GetTerm() > k.fetchTerm) {
		k.config.Network.Interrupt()
	}
}

// reviewInputs gets the inputs of a job that has just been given to this keeper, or has been retried since they left its cache.
func (k *Keeper) reviewInputs() {
	if k.hasInputs || k.fetchingInputs || k.noRoom() || k.role != seated || k.stopped || !k.promised() || k.ended() && k.roster.Seat(k.seat()).GetVotes() {
		return
	}
	from := k.seatNumbered(k.promise.GetLeader())
	if from == nil || !k.reached(k.inputsAt) {
		return
	}
	reported := k.await()
	k.fetchingInputs, k.fetchTerm = true, k.promise.GetTerm()
	k.config.Network.FetchInputs(from.GetPeer(), k.seat(), func(err error) {
		reported()
		k.fetchingInputs, k.hasInputs, k.inputsAt = false, err == nil, k.now()+pulse.Every
		k.noteRoom(err)
		k.tell(from.GetId())
	})
}

// Serves reports whether a peer may copy the job's record and files from this one.
func (k *Keeper) Serves(to peer.ID, seat uint64) bool {
	return k.role == seated && k.roster.Seat(seat) != nil && idOf(k.roster.Seat(seat).GetPeer()) == to
}

// SitsWith reports whether this peer and another both have a seat.
func (k *Keeper) SitsWith(id peer.ID) bool { return k.role == seated && k.roster.SeatOf(id) != nil }
