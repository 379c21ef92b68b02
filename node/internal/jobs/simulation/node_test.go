package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

type machine struct {
	*world
	id     job.Peer
	cores  int
	speed  float64
	cutOff bool
	// taken stands for other jobs that have all its cores.
	taken bool
	// broken, if set, may end an attempt at once, given how many others run.
	broken func(others int) job.Outcome
	// interrupts, if set, ends each attempt in place of its result, given how many others run.
	interrupts func(others int) job.Outcome
	// life is nil while the peer's process is down.
	life *nodeLife
}

// nodeLife is one life of a service node's process.
type nodeLife struct {
	*machine
	node *job.Node
	// lease is nil while the request manager is not linked.
	lease    *nodeLine
	halting  bool
	sessions map[job.Session]*session
	// held has each command until its result is dropped. Of those, running have not ended.
	held    map[job.Attempt]*command
	running int
}

// command is one start of a subtask.
type command struct {
	job.Attempt
	on *nodeLife
	// printed is unlike the output of any other command.
	printed    string
	start, end time.Duration
	// over is set once it has ended, and whole if nothing cut it short.
	over, whole bool
	// reported is set once its result has reached a request manager.
	reported bool
	// missedCancel is set if it was out of reach of a cancellation.
	missedCancel bool
}

func (c *command) String() string {
	return fmt.Sprintf("%v on %s from %v to %v", c.Attempt, c.on.id, c.start, c.end)
}

func (m *machine) boot() {
	n := &nodeLife{machine: m, sessions: map[job.Session]*session{}, held: map[job.Attempt]*command{}}
	n.node, m.life = job.NewNode(space.Amounts{space.CPU: float64(m.cores)}, n), n
	n.node.TakeCare(job.MaxSlots)
	m.every(func() bool { return m.life == n }, func() {
		n.update(func() {
			if m.request == nil && !m.cutOff {
				n.node.RequestManagerDown(m.now, m.job.Hash)
			}
		})
	})
}

func (m *machine) kill() {
	for _, c := range m.life.held {
		if !c.over {
			c.over, c.end = true, m.now
		}
	}
	m.life = nil
	for _, l := range slices.Clone(m.links) {
		if l.machine == m {
			l.cut()
		}
	}
}

func (n *nodeLife) update(events func()) {
	if n.life == n {
		events()
		var room space.Amounts
		if n.taken {
			room = space.Amounts{space.CPU: 0}
		}
		n.node.Flush(n.now, room)
	}
}

func (n *nodeLife) greet(l *nodeLine, greeting *wire.Greeting) {
	n.update(func() {
		if n.lease != nil {
			n.lease.link.close()
		}
		n.lease, n.halting = l, false
		answer := &wire.Answer{Name: string(n.id), Edition: wire.Edition}
		answer.Held = wire.PackAttempts(n.node.Greet(n.now, n.job.Hash, greeting.GetEpoch(), greeting.GetDurable()))
		n.node.Hold(n.job.Hash, false)
		l.toRequestManager(func() { l.session.Answered(answer) })
		n.node.Resend(n.job.Hash)
	})
}

func (n *nodeLife) unlink(l *nodeLine) {
	n.update(func() {
		if n.lease == l {
			n.lease = nil
			n.node.Unlink(n.job.Hash)
		}
	})
}

func (n *nodeLife) obey(l *nodeLine, message *wire.ToNode) {
	if n.lease != l {
		return
	}
	n.update(func() {
		switch kind := message.GetKind().(type) {
		case *wire.ToNode_Renew:
			n.node.Renew(n.now, n.job.Hash)
			n.report(&wire.FromNode{Kind: &wire.FromNode_Renewed{}})
		case *wire.ToNode_Fence:
			n.node.Fence(n.job.Hash, int(kind.Fence.GetTask()), kind.Fence.GetEpoch())
			n.report(&wire.FromNode{Kind: &wire.FromNode_Fenced{Fenced: kind.Fence.GetEpoch()}})
		case *wire.ToNode_Drop:
			for _, a := range kind.Drop.Unpack() {
				n.node.Drop(n.job.Hash, a)
			}
		case *wire.ToNode_Close:
			n.node.Close(n.job.Hash)
		case *wire.ToNode_Hold:
			n.node.Hold(n.job.Hash, kind.Hold)
		case *wire.ToNode_Halt:
			n.halting = true
			n.node.Halt(n.job.Hash)
			n.answerHalt()
		}
	})
}

func (n *nodeLife) answerHalt() {
	if n.halting && n.running == 0 {
		n.halting = false
		n.report(&wire.FromNode{Kind: &wire.FromNode_Halted{}})
	}
}

func (n *nodeLife) report(message *wire.FromNode) {
	l := n.lease
	l.toRequestManager(func() { l.session.Heard(message) })
}

func (n *nodeLife) Offer(id job.Session, slots int) {
	s := n.sessions[id]
	s.reply(func() { s.owner.manager.Offered(n.now, n.id, slots) })
}

func (n *nodeLife) Busy(id job.Session, _ job.Shortage) {
	s := n.sessions[id]
	s.reply(func() { s.owner.manager.Busy(n.id) })
}

func (n *nodeLife) HangUp(id job.Session, _ error) { n.sessions[id].close() }

func (n *nodeLife) Start(s job.Session, a job.Attempt) {
	if n.held[a] != nil {
		n.t.Fatalf("%s began %v twice", n.id, a)
	}
	c := &command{Attempt: a, on: n, start: n.now, printed: fmt.Sprint("command ", len(n.runs))}
	n.runs, n.held[a] = append(n.runs, c), c
	if n.running++; n.running > n.cores {
		n.t.Fatalf("%s runs %d commands on %d cores", n.id, n.running, n.cores)
	}
	n.report(&wire.FromNode{Kind: &wire.FromNode_Started{Started: &wire.Start{Attempt: wire.PackAttempt(a), Task: uint32(s.Task)}}})
	if n.broken != nil {
		if outcome := n.broken(n.running - 1); outcome != job.Unfinished {
			n.after(latency, func() { n.exit(c, outcome) })
			return
		}
	}
	work := n.work
	if n.takes != nil {
		work = n.takes
	}
	n.after(seconds(work(a.Subtask)/n.speed), func() {
		switch c.whole = !c.over; {
		case n.interrupts != nil:
			n.exit(c, n.interrupts(n.running-1))
		case n.fails(a):
			n.exit(c, job.Failed)
		default:
			n.exit(c, job.Succeeded)
		}
	})
}

func (n *nodeLife) exit(c *command, outcome job.Outcome) {
	if !c.over {
		c.over, c.end = true, n.now
		n.running--
		n.update(func() {
			n.node.Exited(n.job.Hash, c.Attempt, outcome)
			n.answerHalt()
		})
	}
}

func (n *nodeLife) Stop(_ job.Key, a job.Attempt) {
	c := n.held[a]
	n.after(latency, func() { n.exit(c, job.Lost) })
}

var (
	outcomes = map[job.Outcome]wire.Result_Outcome{job.Succeeded: wire.Result_SUCCEEDED, job.Failed: wire.Result_FAILED, job.NeverStarted: wire.Result_FAILED}
	blames   = map[job.Outcome]wire.Result_Blame{job.NeverStarted: wire.Result_NOT_STARTED, job.Unable: wire.Result_MACHINE, job.BadInput: wire.Result_SUBMITTER}
)

func (n *nodeLife) Report(_ job.Key, a job.Attempt, outcome job.Outcome) {
	result := &wire.Result{Start: &wire.Start{Attempt: wire.PackAttempt(a)}, Outcome: outcomes[outcome], Blame: blames[outcome]}
	c := n.held[a]
	if c != nil {
		if result.HasArchive = n.leavesFiles(a.Subtask); !result.GetHasArchive() {
			result.Output = &wire.InlineOutput{Stdout: []byte(c.printed)}
		}
	}
	l := n.lease
	l.toRequestManager(func() {
		if c != nil {
			c.reported = true
		}
		l.session.Heard(&wire.FromNode{Kind: &wire.FromNode_Result{Result: result}})
	})
}

func (n *nodeLife) Discard(_ job.Key, a job.Attempt) { delete(n.held, a) }

func (n *nodeLife) Forget(job.Key) {
	if n.lease != nil {
		n.lease.link.close()
		n.lease = nil
	}
}
