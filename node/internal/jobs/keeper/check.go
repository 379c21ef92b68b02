package keeper

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// maxLeap bounds how far one message may move a term or an index, so that a made-up one cannot use them all up.
const maxLeap = 1 << 40

var errMalformed = errors.New("it breaks the rules of Raft")

// openMessage decodes a Raft message, and refuses one that no correct keeper sends. Raft trusts its peers, and would panic or be misled.
func (k *Keeper) openMessage(envelope *wire.Envelope) (*raftpb.Message, error) {
	m := &raftpb.Message{}
	if err := proto.Unmarshal(envelope.GetRaft(), m); err != nil {
		return nil, err
	}
	if m.GetFrom() != envelope.GetFrom() || m.GetTo() != k.seat() || m.GetTerm() == 0 || m.GetTerm() > k.state.GetTerm()+maxLeap || m.GetIndex() > k.log.last()+maxLeap {
		return nil, errMalformed
	}
	m.Context, m.Responses = nil, nil
	switch m.GetType() {
	case raftpb.MsgPreVote, raftpb.MsgPreVoteResp, raftpb.MsgVote, raftpb.MsgVoteResp, raftpb.MsgHeartbeatResp:
		return m, nil
	case raftpb.MsgHeartbeat:
		// A leader commits only what this keeper has said that it stored.
		return m, malformedUnless(m.GetCommit() <= k.log.last() || m.GetTerm() < k.status.GetTerm())
	case raftpb.MsgAppResp:
		return m, malformedUnless(m.GetIndex() <= k.log.last() || m.GetTerm() != k.status.GetTerm() || !k.leading())
	case raftpb.MsgApp:
		return m, k.checkEntries(m)
	case raftpb.MsgSnap:
		return m, k.checkSnapshot(m)
	}
	return nil, errMalformed
}

func malformedUnless(sound bool) error {
	if !sound {
		return errMalformed
	}
	return nil
}

func (k *Keeper) checkEntries(m *raftpb.Message) error {
	index, term := m.GetIndex(), m.GetLogTerm()
	for _, entry := range m.GetEntries() {
		if index++; entry.GetIndex() != index || entry.GetTerm() < max(term, 1) || entry.GetTerm() > m.GetTerm() {
			return errMalformed
		}
		term = entry.GetTerm()
	}
	return malformedUnless(!slices.ContainsFunc(m.GetEntries(), k.unusable))
}

func (k *Keeper) checkSnapshot(m *raftpb.Message) error {
	roster, err := k.openChain(m.GetSnapshot().GetData())
	if err != nil {
		return err
	}
	at := m.GetSnapshot().GetMetadata()
	inRange := at.GetIndex() > 0 && at.GetIndex() <= k.log.last()+maxLeap && at.GetTerm() > 0 && at.GetTerm() <= m.GetTerm()
	if !inRange || roster.Seat(k.seat()) == nil || roster.Generation() != k.known.Generation() {
		return errMalformed
	}
	at.ConfState = configurationOf(roster)
	return nil
}

func (k *Keeper) unusable(entry *raftpb.Entry) bool {
	_, _, err := k.openEntry(entry)
	return err != nil
}

// openEntry returns a change, a roster, or neither for the empty entry with which a leader begins.
func (k *Keeper) openEntry(entry *raftpb.Entry) (*ledger.Change, *spec.Roster, error) {
	switch {
	case entry.GetType() == raftpb.EntryConfChangeV2:
		change := &raftpb.ConfChangeV2{}
		if err := proto.Unmarshal(entry.GetData(), change); err != nil {
			return nil, nil, err
		}
		roster, err := k.openChain(change.GetContext())
		return nil, roster, err
	case entry.GetType() != raftpb.EntryNormal:
		return nil, nil, errMalformed
	case len(entry.GetData()) == 0:
		return nil, nil, nil
	}
	packed := &wire.Change{}
	if err := proto.Unmarshal(entry.GetData(), packed); err != nil {
		return nil, nil, err
	}
	change, err := ledger.UnpackChange(k.job, packed)
	if err != nil {
		return nil, nil, err
	}
	return &change, nil, nil
}

func (k *Keeper) openChain(data []byte) (*spec.Roster, error) {
	chain := &wire.Chain{}
	if err := proto.Unmarshal(data, chain); err != nil {
		return nil, err
	}
	if len(chain.GetRosters()) == 0 {
		return nil, errMalformed
	}
	return k.job.OpenRoster(chain.GetRosters())
}

// archivesOf reads no more of an entry than its archives.
func archivesOf(entry *raftpb.Entry) []*wire.Archive {
	named := &wire.Archives{}
	if entry.GetType() != raftpb.EntryNormal || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(entry.GetData(), named) != nil {
		return nil
	}
	return named.GetArchives()
}
