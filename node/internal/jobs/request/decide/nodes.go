package decide

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

const redialEvery = 500 * time.Millisecond

// NodeLine is the stream of a NodeSession. Its transfers end with it.
type NodeLine interface {
	Send(*wire.ToNode)
	// SendSoon may wait a moment for other messages to share its write.
	SendSoon(*wire.ToNode)
	// Supply sends the node the inputs that it lacks, of a task as submitted.
	Supply(group int, done func(unreadable bool))
	// Pull tries once to fetch an archive into a draft. With noRoom, the failure is this peer's.
	Pull(a job.Attempt, done func(archive ledger.Archive, noRoom bool, err error))
	// PullCheckpoint does the same for a checkpoint. The caller gives the draft its attempt.
	PullCheckpoint(saving *wire.Saving, done func(archive ledger.Archive, err error))
	HangUp()
}

// node is a service node that is enrolled in the job.
type node struct {
	id   job.Peer
	peer *wire.Peer
	// session is nil between one that has ended and the next.
	session *NodeSession
	// why is the reason for which the last session ended.
	why *wire.Waiting
	// halting is set from a cancellation until the node has handed in its last output.
	halting bool
	// leased is set if it may hold a lease, of this run or an earlier one.
	leased bool
	// mayExtend is set until it is known not to extend that lease by itself.
	mayExtend bool
	// summoned is set if it was enrolled only for the products that it holds.
	summoned bool
	// closed is set once it has been told to forget the job, and left once it is known to run nothing of it.
	closed, left bool
}

func (n *node) linked() bool { return n.session != nil && n.session.answered }

// halts reports whether the node can be asked to stop commands and hand in their output.
func (n *node) halts() bool { return n.linked() && n.session.edition >= wire.EditionHalts }

// send drops the message of a node that is not linked. Its next greeting makes up for that.
func (n *node) send(message *wire.ToNode) {
	if n.linked() {
		n.session.line.Send(message)
	}
}

// NodeSession is one stream to a node. Once it has ended or been hung up, it ignores every event.
type NodeSession struct {
	run      *run
	node     *node
	line     NodeLine
	began    time.Duration
	answered bool
	edition  uint32
	// pulls has each result whose archive has yet to arrive. Those in waitingPulls have not been asked for.
	pulls        map[job.Attempt]*pull
	waitingPulls []*pull
	// savings has the commands whose checkpoints are being pulled.
	savings map[job.Attempt]bool
	// supplying counts the transfers of inputs.
	supplying int
	// halted is set once the node has reported every command that a cancellation stopped.
	halted bool
	// kept is what the node was last told of Keepers.Kept, and unconfirmed counts those messages that it has yet to answer.
	kept        bool
	unconfirmed int
}

func (s *NodeSession) open() bool { return s.node.session == s }

// Enrol and the three methods below it are actions of the job.Record. The node is greeted only after the next commit, which stores
// its name.
func (r *run) Enrol(id job.Peer) {
	r.m.next.enrolled, r.m.hurry = append(r.m.next.enrolled, r.nodes[id]), true
}

func (r *run) Strike(id job.Peer) {
	n := r.nodes[id]
	if n.session.hangUp(); n.leased && !n.left {
		r.tellGivenUp(n, r.record.Epoch(), 0)
	}
	delete(r.nodes, id)
	r.endStraysOn(id)
	r.holderGone(id)
	r.struck = append(r.struck, id)
}

func (r *run) Renew(id job.Peer) {
	r.nodes[id].leased = true
	r.nodes[id].send(&wire.ToNode{Kind: &wire.ToNode_Renew{}})
}

func (r *run) Fence(id job.Peer, t int, epoch uint64) {
	r.nodes[id].send(&wire.ToNode{Kind: &wire.ToNode_Fence{Fence: &wire.Fence{Task: uint32(t), Epoch: epoch}}})
}

// forgetStruck takes the nodes that were struck off out of the ledger. The record must be Settled, or a restart would not know to
// skip the attempt numbers that they may have used.
func (r *run) forgetStruck() {
	for _, id := range r.struck {
		if r.nodes[id] == nil {
			r.m.next.Nodes[id] = nil
		}
	}
	r.struck = nil
}

func (r *run) greet(n *node) {
	if r.closing || r.nodes[n.id] != n {
		return
	}
	r.reviewKept()
	n.session = &NodeSession{run: r, node: n, began: r.now(), pulls: map[job.Attempt]*pull{}, savings: map[job.Attempt]bool{}, kept: r.kept, unconfirmed: 1}
	n.mayExtend = n.mayExtend || !r.kept
	greeting := &wire.Greeting{
		Job: r.job.Signed, Annex: r.job.Annex, Epoch: r.record.Epoch(), Durable: r.m.config.Durable,
		Rosters: r.m.keepers.Rosters(), Kept: r.kept, Thaws: true,
	}
	n.session.line = r.fleet.Greet(n.session, n.peer, greeting)
}

// Answered reports that the node took the greeting.
func (s *NodeSession) Answered(answer *wire.Answer) {
	if !s.open() {
		return
	}
	r, n := s.run, s.node
	s.answered, s.edition, n.why = true, answer.GetEdition(), nil
	if r.m.problems.storing != "" {
		n.send(r.m.holdMessage())
	}
	r.noteName(n.id, answer.GetName())
	held := answer.GetHeld().Unpack()
	// A node of the first release does not say whether it has been restarted.
	r.record.Account(n.id, answer.GetSpent().Unpack(), answer.GetBlank() || s.edition < wire.EditionKeeps && len(held) == 0)
	if answer.GetBlank() && len(held) == 0 && n.leased && !r.record.Settled() {
		// The node has forgotten what it began, and the numbers that it may have used are not all skipped yet. A renewal would end
		// its saying so, and a crash here could then reuse them. So it is struck off, and enlisted again later.
		n.left, n.why = true, wire.Waitingf(wire.Waiting_STARTING, "it has been restarted")
		r.record.NodeGone(n.id)
		return
	}
	r.endStraysOn(n.id)
	r.record.NodeUp(r.now(), n.id, slices.DeleteFunc(held, s.disown))
	s.confirmKept()
	s.tellKept()
	r.holderUp(n.id)
}

// Heard reports a message from the node.
func (s *NodeSession) Heard(message *wire.FromNode) {
	r, id := s.run, s.node.id
	if !s.open() {
		return
	}
	if r.closing {
		s.heardWhileClosing(message)
		return
	}
	switch kind := message.GetKind().(type) {
	case *wire.FromNode_Renewed:
		r.record.Renewed(id)
	case *wire.FromNode_Kept:
		s.confirmKept()
	case *wire.FromNode_Paused:
		s.paused(kind.Paused.Unpack())
	case *wire.FromNode_Fenced:
		r.record.Fenced(id, kind.Fenced)
	case *wire.FromNode_Started:
		s.started(kind.Started)
	case *wire.FromNode_Result:
		s.resulted(kind.Result)
	case *wire.FromNode_NeedsInputs:
		s.supply(int(kind.NeedsInputs))
	default:
		s.heardOfProducts(message)
	}
}

// Ended reports that the stream failed or was closed. An error that is a *wire.Waiting is the node's refusal.
// Gone means that its host refused the connection, so the node's process has ended.
func (s *NodeSession) Ended(err error, gone bool) {
	if !s.open() {
		return
	}
	r, n := s.run, s.node
	n.left = gone || n.closed && errors.Is(err, io.EOF)
	if s.hangUp(); r.closing {
		return
	}
	if n.why = wire.WaitingFor(err); s.answered {
		n.why = wire.Waitingf(wire.Waiting_UNREACHABLE, "the connection broke; its work moves once its lease has run out")
		r.record.NodeDown(r.now(), n.id)
	}
	_, refused := errors.AsType[*wire.Waiting](err)
	r.refused = r.refused || refused
	// A node that refuses one keeper may be running commands for another.
	mayRun := n.leased && len(r.m.keepers.Rosters()) > 0
	// A peer's commands die with it, so there is no lease to wait out.
	if gone || refused && !mayRun || n.summoned && !n.leased {
		r.m.config.Log.Debug("lost a service node", "job", r.job.ID, "node", n.peer.Label(), "error", err)
		n.left = true
		r.record.NodeGone(n.id)
		return
	}
	r.after(s.began+redialEvery-r.now(), func() { r.greet(n) })
}

// hangUp does nothing to a nil session. The node reports what it still holds when it is greeted again.
func (s *NodeSession) hangUp() {
	if s == nil {
		return
	}
	s.run.endHalt(s.node)
	s.node.session = nil
	s.line.HangUp()
	s.abandonPulls()
	s.run.endIfAlone()
}
