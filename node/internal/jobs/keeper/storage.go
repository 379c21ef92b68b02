package keeper

import (
	"io"
	"log"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// maxLogBytes is how much of the log is kept for a keeper that lags. Past it, that one copies a snapshot.
const maxLogBytes = 64 << 20

var quiet = &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)}

// storage is the stored log, in memory.
//
// A snapshot is only a place in the log. Whoever gets one copies the leader's record while that goes on
// changing. Every change overwrites, so replaying the log from that place brings each key to the same value.
type storage struct {
	*raft.MemoryStorage
	keeper *Keeper
}

func newStorage(k *Keeper, entries []*raftpb.Entry) *storage {
	s := &storage{raft.NewMemoryStorage(), k}
	s.reset(k.state)
	_ = s.Append(entries) // In memory, this and the calls below fail only by a panic.
	return s
}

func (s *storage) reset(state *wire.KeeperState) {
	s.MemoryStorage = raft.NewMemoryStorage()
	_ = s.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: new(state.GetCompacted()), Term: new(state.GetCompactedTerm())}})
}

// follow repeats in memory what a step has done to the log on disk.
func (s *storage) follow(stored *pendingStep, ready *raft.Ready) {
	if stored.ClearLog {
		s.reset(stored.State)
	}
	_ = s.Append(ready.Entries)
	_ = s.Compact(stored.State.GetCompacted())
}

func (s *storage) last() uint64 {
	index, _ := s.LastIndex()
	return index
}

// has reports whether the log has an entry, or had it and has applied it.
func (s *storage) has(index, term uint64) bool {
	stored, err := s.Term(index)
	return err == nil && stored == term || index < s.keeper.state.GetCompacted()
}

// compactable returns the last entry that need not be kept.
func (s *storage) compactable(applied, settled uint64) (index, term uint64) {
	compacted := s.keeper.state.GetCompacted()
	if index = max(compacted, min(applied, settled)); index < applied {
		if kept, _ := s.Entries(index+1, applied+1, maxLogBytes); uint64(len(kept)) < applied-index {
			index = applied
		}
	}
	term, _ = s.Term(index)
	return index, term
}

func (s *storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	state := s.keeper.state
	return &raftpb.HardState{Term: new(state.GetTerm()), Vote: new(state.GetVote()), Commit: new(state.GetCommit())}, configurationOf(s.keeper.roster), nil
}

func (s *storage) Snapshot() (*raftpb.Snapshot, error) {
	k := s.keeper
	term, err := s.Term(k.state.GetApplied())
	if err != nil {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	at := &raftpb.SnapshotMetadata{Index: new(k.state.GetApplied()), Term: new(term), ConfState: configurationOf(k.roster)}
	return &raftpb.Snapshot{Metadata: at, Data: marshal(&wire.Chain{Rosters: k.roster.Chain()})}, nil
}

func configurationOf(roster *spec.Roster) *raftpb.ConfState {
	configuration := raftpb.EnsureConfState(nil)
	for _, seat := range roster.Seats() {
		if seat.GetVotes() {
			configuration.Voters = append(configuration.Voters, seat.GetId())
		} else {
			configuration.Learners = append(configuration.Learners, seat.GetId())
		}
	}
	return configuration
}

// marshal cannot fail: no message here has a required field, or text that is checked.
func marshal(message proto.Message) []byte {
	data, _ := proto.Marshal(message)
	return data
}
