package simulation

import (
	"math"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

func encode(t testing.TB, message proto.Message) []byte {
	data, err := proto.Marshal(message)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// forger writes to a follower in its leader's name.
type forger struct {
	*group
	leader, follower, stranger *host
}

func newForger(t *testing.T) forger {
	g, desk := deskAndWorkers(t, 1, 24, 3, 5)
	f := forger{group: g, leader: desk, follower: g.awaitKeepers(3)[0]}
	g.runFor(7 * time.Second)
	for _, h := range g.hosts {
		if h.copy == nil {
			f.stranger = h
		}
	}
	g.forgeries = true
	return f
}

func (f forger) envelope(message []byte) *wire.Envelope {
	return &wire.Envelope{Job: f.job.ID, From: f.leader.copy.state.GetSeat(), To: f.follower.copy.state.GetSeat(), Raft: message}
}

// message would be taken as the leader's next.
func (f forger) message(kind raftpb.MessageType, entries ...*raftpb.Entry) *raftpb.Message {
	state := f.follower.copy.state
	for i, entry := range entries {
		entry.Term, entry.Index = new(state.GetTerm()), new(state.GetCommit()+1+uint64(i))
	}
	return &raftpb.Message{
		Type: kind.Enum(), From: new(f.leader.copy.state.GetSeat()), To: new(state.GetSeat()), Entries: entries,
		Term: new(state.GetTerm()), LogTerm: new(state.GetTerm()), Index: new(state.GetCommit()), Commit: new(state.GetCommit() + uint64(len(entries))),
	}
}

func (f forger) deliver(from *host, envelope *wire.Envelope) (taken bool) {
	k := f.follower.process.open
	k.update(func() { taken = k.Receive(peer.ID(from.id), envelope) })
	return taken
}

// usurping is a chain that starts with the stranger's word that it leads.
func (f forger) usurping() []*wire.Signed {
	own := *f.job
	own.RequestManager = peer.ID(f.stranger.id)
	roster, err := own.SignRoster(f.stranger.key, nil, spec.Generation{Number: 9}, []*wire.Seat{{Id: 1, Peer: f.stranger.peer(), Votes: true}})
	if err != nil {
		f.t.Fatal(err)
	}
	return roster.Chain()
}

func TestAForgedMessageOrListOfKeepersIsRefused(t *testing.T) {
	f := newForger(t)
	with := func(m *raftpb.Message, change func(*raftpb.Message)) *wire.Envelope {
		change(m)
		return f.envelope(encode(t, m))
	}
	appending := func(entry *raftpb.Entry) *wire.Envelope {
		return f.envelope(encode(t, f.message(raftpb.MsgApp, entry)))
	}
	changing := func(change *wire.Change) *wire.Envelope { return appending(&raftpb.Entry{Data: encode(t, change)}) }
	usurping := encode(t, &wire.Chain{Rosters: f.usurping()})
	fromLeader := map[string]*wire.Envelope{
		"no Raft message":            f.envelope([]byte("\xff\xff")),
		"a commit past the log":      with(f.message(raftpb.MsgHeartbeat), func(m *raftpb.Message) { m.Commit = new(uint64(1e6)) }),
		"the last term there is":     with(f.message(raftpb.MsgHeartbeat), func(m *raftpb.Message) { m.Term = new(uint64(math.MaxUint64)) }),
		"a message for Raft itself":  with(f.message(raftpb.MsgHup), func(*raftpb.Message) {}),
		"an order to stand":          with(f.message(raftpb.MsgTimeoutNow), func(*raftpb.Message) {}),
		"a gap between entries":      with(f.message(raftpb.MsgApp, &raftpb.Entry{}), func(m *raftpb.Message) { m.Entries[0].Index = new(uint64(1e6)) }),
		"an entry that is no change": appending(&raftpb.Entry{Data: []byte("\xff")}),
		"a subtask that is none":     changing(&wire.Change{Subtasks: []*wire.ChangedSubtask{{Number: 99, Entry: &wire.Subtask{}}}}),
		"a task that is none":        changing(&wire.Change{Subtasks: []*wire.ChangedSubtask{{Entry: &wire.Subtask{Task: 99}}}}),
		"a job that nobody signed":   changing(&wire.Change{Header: &wire.Header{Durable: true, Job: &wire.Signed{Body: f.job.Signed.GetBody()}}}),
		"an unsigned configuration":  appending(&raftpb.Entry{Type: raftpb.EntryConfChangeV2.Enum(), Data: encode(t, &raftpb.ConfChangeV2{})}),
		"a stranger's configuration": appending(&raftpb.Entry{Type: raftpb.EntryConfChangeV2.Enum(), Data: encode(t, &raftpb.ConfChangeV2{Context: usurping})}),
		"a stranger's snapshot":      with(f.message(raftpb.MsgSnap), func(m *raftpb.Message) { m.Snapshot = &raftpb.Snapshot{Data: usurping} }),
	}
	fromStranger := map[string]*wire.Envelope{
		"the leader's heartbeat": f.envelope(encode(t, f.message(raftpb.MsgHeartbeat))),
		"its own roster":         {Job: f.job.ID, From: 1, Generation: 9, Serial: 1, Rosters: f.usurping()},
		"a resignation":          {Job: f.job.ID, From: f.leader.copy.state.GetSeat(), Resigned: 99},
	}
	if !f.deliver(f.leader, f.envelope(encode(t, f.message(raftpb.MsgHeartbeat)))) {
		t.Fatal("a true heartbeat was refused, so the refusals below prove nothing")
	}
	before := f.follower.copy.state
	for from, envelopes := range map[*host]map[string]*wire.Envelope{f.leader: fromLeader, f.stranger: fromStranger} {
		for name, envelope := range envelopes {
			if f.deliver(from, envelope) {
				t.Errorf("%s from %s was taken", name, from.name)
			}
		}
	}
	if f.runFor(time.Second); !proto.Equal(f.follower.copy.state, before) {
		t.Errorf("the follower's state went from {%v} to {%v}", before, f.follower.copy.state)
	}
	f.wantAllDone(24)
}

func TestAMessageWithRandomDamageNeverStopsAKeeper(t *testing.T) {
	f := newForger(t)
	change := &wire.Change{Subtasks: []*wire.ChangedSubtask{{Number: 20, Entry: &wire.Subtask{Task: 1}}}, Archives: []*wire.Archive{{}}}
	refused := 0
	for range 3000 {
		if f.follower.process.open == nil {
			t.Fatal("the follower has given up its copy")
		}
		message := f.message(raftpb.MsgApp, &raftpb.Entry{Data: encode(t, change)})
		message.Commit = nil
		damaged := encode(t, message)
		for range 1 + f.random.IntN(3) {
			damaged[f.random.IntN(len(damaged))] = byte(f.random.Uint32())
		}
		if !f.deliver(f.leader, f.envelope(damaged)) {
			refused++
		}
		f.runFor(latency)
	}
	if f.runUntil(func() bool { return len(f.results) == f.subtasks }); refused < 1500 {
		t.Errorf("only %d were refused", refused)
	}
}
