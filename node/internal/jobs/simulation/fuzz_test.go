package simulation

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// amongLiars ends a story at the first broken promise, since those hold only among honest peers.
type amongLiars struct{ testing.TB }

func (l amongLiars) Fatal(...any)          { l.SkipNow() }
func (l amongLiars) Fatalf(string, ...any) { l.SkipNow() }
func (l amongLiars) Errorf(string, ...any) { l.SkipNow() }
func (amongLiars) Logf(string, ...any)     {}

// endure runs on after a lie. It fails at a storm of events, and at a record that could not be read back.
func (w *world) endure(t *testing.T, d time.Duration) {
	w.t, w.forgeries = amongLiars{t}, true
	defer func() {
		w.t = t
		w.disk.load()
	}()
	over := false
	w.after(d, func() { over = true })
	for steps := 0; !over; w.step() {
		if steps++; steps > 200_000 {
			t.Fatalf("a storm of events at %v", w.now)
		}
	}
}

// fuzzedStages has a task of each kind, in subtasks 0 and 1, 2 and 3, and 4.
func fuzzedStages() []*wire.Task {
	tasks := chain(2)
	tasks[1].Checkpoints, tasks[1].Cache = []string{"state"}, true
	return tasks
}

func someProduct() *wire.Product {
	return &wire.Product{Digest: make([]byte, 32), Size: 1, Fingerprint: make([]byte, 32)}
}

// FuzzKeeper has one keeper lie to another, and die. What is fuzzed is laid over a true envelope, with a true Raft message.
func FuzzKeeper(f *testing.F) {
	start := func(t testing.TB) forger {
		g := newGroup(t, 1, 0, 1, 1, 1)
		g.staged(fuzzedStages()...).lasting(2)
		follower := g.start(3).awaitKeepers(3)[0]
		g.runFor(time.Second)
		return forger{group: g, leader: g.hosts[0], follower: follower}
	}
	add := func(toLeader bool, envelope *wire.Envelope, message *raftpb.Message, change *wire.Change) {
		f.Add(toLeader, encode(f, envelope), encode(f, message), encode(f, change))
	}
	sample := start(f)
	state, node := sample.follower.copy.state, sample.follower.peer()
	chain, later := encode(f, &wire.Chain{Rosters: state.GetRosters()}), new(state.GetCommit()+9)
	for _, entry := range []*wire.Subtask{
		{State: wire.State_RUNNING, Attempts: math.MaxUint32, Failures: math.MaxUint32, Node: &wire.Peer{Id: "nobody"}, UnusedNumbers: []uint32{0}},
		{State: wire.State_RUNNING, Checkpoint: &wire.Checkpoint{Number: ledger.FirstCheckpoint}},
		{State: wire.State_DONE, OutputAttempt: 1, Product: someProduct(), Holder: node.GetId(), Remake: &wire.Remake{Node: node.GetId()}, CacheKey: &wire.CacheKey{}},
		{State: wire.State_DONE}, {State: wire.State_FAILED}, {State: wire.State_CANCELLED},
	} {
		for _, s := range []int{0, 2, 4} {
			entry.Task = uint32(sample.job.FirstTaskOf(s))
			add(false, nil, nil, &wire.Change{Subtasks: []*wire.ChangedSubtask{{Number: uint32(s), Entry: entry, NewOutput: true, Output: &wire.InlineOutput{Stdout: []byte("x")}}}})
		}
	}
	add(false, &wire.Envelope{Settled: 99}, nil, &wire.Change{Header: &wire.Header{Durable: true, Run: math.MaxUint32}, Struck: []string{node.GetId()}, Archives: []*wire.Archive{{}}})
	add(false, nil, nil, &wire.Change{Summary: &wire.Summary{Id: sample.job.ID, Submitter: string(sample.job.Submitter), State: wire.State_DONE}, Enrolled: []*wire.Peer{{Id: "nobody"}}})
	add(false, nil, &raftpb.Message{Term: later, Index: new(uint64(0)), LogTerm: new(uint64(0)), Entries: []*raftpb.Entry{{Term: later, Index: new(uint64(1))}}}, nil)
	add(false, nil, &raftpb.Message{Entries: []*raftpb.Entry{{
		Type: raftpb.EntryConfChangeV2.Enum(), Term: new(state.GetTerm()), Index: new(state.GetCommit() + 1), Data: encode(f, &raftpb.ConfChangeV2{Context: chain}),
	}}, Commit: later}, nil)
	for _, toLeader := range []bool{false, true} {
		add(toLeader, &wire.Envelope{Copying: true}, &raftpb.Message{
			Type: raftpb.MsgSnap.Enum(), Term: later, Snapshot: &raftpb.Snapshot{Data: chain, Metadata: &raftpb.SnapshotMetadata{Index: later, Term: later}},
		}, nil)
		add(toLeader, &wire.Envelope{Asks: true, Resigned: 9, Successor: state.GetSeat(), Applied: 99, NoRoom: true}, &raftpb.Message{Type: raftpb.MsgHeartbeat.Enum()}, nil)
		add(toLeader, &wire.Envelope{Pledged: true, Serial: 99, Rosters: state.GetRosters()}, &raftpb.Message{Type: raftpb.MsgVote.Enum(), Term: later}, nil)
		add(toLeader, &wire.Envelope{Promise: state.GetPromise()}, &raftpb.Message{Type: raftpb.MsgAppResp.Enum(), Reject: new(true), RejectHint: later}, nil)
	}
	f.Fuzz(func(t *testing.T, toLeader bool, packedEnvelope, packedMessage, change []byte) {
		g := start(t)
		if toLeader {
			g.leader, g.follower = g.follower, g.leader
		}
		message, over := g.message(raftpb.MsgApp), proto.UnmarshalOptions{Merge: true}
		if len(change) > 0 {
			message = g.message(raftpb.MsgApp, &raftpb.Entry{Data: change})
		}
		envelope := g.envelope(slices.Concat(encode(t, message), packedMessage))
		if over.Unmarshal(packedEnvelope, envelope) != nil {
			t.Skip()
		}
		g.forgeries = true
		k := g.follower.process.open
		k.update(func() { k.Receive(peer.ID(g.leader.id), envelope) })
		g.leader.kill()
		g.endure(t, 6*time.Second)
		// It fails unless the copy opens.
		g.follower.kill()
		g.follower.boot()
		if g.follower.process.acquire() != nil {
			g.follower.copy.load()
		}
	})
}

// FuzzReports has a service node and a service manager lie to the request manager of a pipeline, at any stage.
func FuzzReports(f *testing.F) {
	add := func(fromNode *wire.FromNode, fromManager *wire.FromManager) {
		for _, started := range []uint8{0, 2, 4} {
			f.Add(started, encode(f, fromNode), encode(f, fromManager))
		}
	}
	attempt, attempts := &wire.Attempt{Subtask: 2, Number: 1}, &wire.Attempts{Subtasks: []uint32{2, 4}, Numbers: []uint32{1, 1}}
	products := &wire.Products{Subtasks: []uint32{0, 2}, Products: []*wire.Product{someProduct(), someProduct()}}
	add(&wire.FromNode{Kind: &wire.FromNode_NeedsBriefing{NeedsBriefing: attempt}}, &wire.FromManager{Kind: &wire.FromManager_Returned{Returned: attempts}})
	add(&wire.FromNode{Kind: &wire.FromNode_NeedsCatalogue{NeedsCatalogue: &wire.Catalogue{Group: 1, First: 2}}},
		&wire.FromManager{Kind: &wire.FromManager_Doubt{Doubt: &wire.Doubt{Node: "m0", Sent: attempts}}})
	add(&wire.FromNode{Kind: &wire.FromNode_Lacks{Lacks: products}},
		&wire.FromManager{Kind: &wire.FromManager_Enlist{Enlist: &wire.Enlistment{Node: &wire.Peer{Id: "nobody"}, Speed: math.NaN(), Slots: math.MaxUint32}}})
	add(&wire.FromNode{Kind: &wire.FromNode_Unfetched{Unfetched: &wire.Shelf{Holders: []*wire.Peer{{Id: "m0"}}, Products: products}}},
		&wire.FromManager{Kind: &wire.FromManager_Tendered{Tendered: &wire.Tendered{Lots: []*wire.TenderedLot{{Attempt: attempt, Contract: &wire.Contract{}}}}}})
	add(&wire.FromNode{Kind: &wire.FromNode_Saving{Saving: &wire.Saving{Attempt: attempt, Product: someProduct(), Basis: []byte("x")}}}, nil)
	add(&wire.FromNode{Kind: &wire.FromNode_Paused{Paused: attempts}}, nil)
	add(&wire.FromNode{Kind: &wire.FromNode_Result{Result: &wire.Result{
		Start: &wire.Start{Attempt: attempt, Task: 1}, Outcome: wire.Result_SUCCEEDED, Blame: wire.Result_UPSTREAM, ElapsedNanos: -1, Product: someProduct(),
	}}}, nil)
	f.Fuzz(func(t *testing.T, started uint8, packedNodes, packedManagers []byte) {
		fromNode, fromManager := &wire.FromNode{}, &wire.FromManager{}
		if proto.Unmarshal(packedNodes, fromNode) != nil || proto.Unmarshal(packedManagers, fromManager) != nil {
			t.Skip()
		}
		w := newWorld(t, 1, 0, 1, 1).staged(fuzzedStages()...).start()
		w.runUntilStarted(1 + int(started)%w.subtasks)
		c := w.runs[len(w.runs)-1]
		c.on.leases[c.key].report(fromNode)
		up := w.managers[len(w.managers)-1].up
		up.toRequestManager(func() { up.session.Heard(fromManager) })
		w.endure(t, 10*time.Second)
	})
}

// FuzzReplies has invited keepers lie about their seats, and service nodes about their room.
func FuzzReplies(f *testing.F) {
	f.Add(uint64(0), uint32(math.MaxUint32), int64(math.MinInt64), int64(math.MaxInt64))
	f.Add(uint64(1), uint32(0), int64(math.MaxInt64), int64(-1))
	f.Add(uint64(2), uint32(1), int64(time.Second), int64(time.Second))
	f.Add(uint64(math.MaxUint64), uint32(1), int64(1), int64(1))
	f.Fuzz(func(t *testing.T, seat uint64, slots uint32, gap, keptFor int64) {
		g := newGroup(t, 1, 12, 1, 1, 1, 1)
		g.falseSeat = seat
		g.lasting(2)
		g.start(3).runUntilStarted(1)
		for _, m := range g.managers {
			m.update(func() {
				for _, node := range g.machines {
					m.manager.OfferedGap(g.now, node.id, time.Duration(gap))
					m.manager.KeepsRoom(g.now, node.id, time.Duration(keptFor))
					m.manager.Offered(g.now, node.id, int(slots))
				}
			})
		}
		g.endure(t, 20*time.Second)
	})
}
