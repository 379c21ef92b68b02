package simulation

import (
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

type machine struct {
	*world
	id      job.Peer
	name    string
	cores   int
	speed   float64
	edition uint32
	cutOff  bool
	// rate is the speed of its clock, and lag the most that is added to the way of each packet.
	rate float64
	lag  time.Duration
	// frozen is set while its peer's process is stopped. Deferred has the events that it will find.
	frozen   bool
	frozenAt time.Duration
	deferred []func()
	// journal has the attempts that began. It outlives the process, but not a reboot.
	journal map[job.Key][]job.Attempt
	// cache has the digests of its products.
	cache map[string]bool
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
	// leases has each job that the node knows, with nil while its request manager is not linked.
	leases   map[job.Key]*nodeLine
	sessions map[job.Session]*session
	// held has each command until its result is dropped. Of those, running have not ended.
	held                map[job.Attempt]*command
	running, coresTaken int
	// greeter is the machine of the request manager that it last took a greeting from.
	greeter *machine
}

func (m *machine) boot() {
	n := &nodeLife{machine: m, leases: map[job.Key]*nodeLine{}, sessions: map[job.Session]*session{}, held: map[job.Attempt]*command{}}
	other := &rival{nodeLife: n}
	n.node, m.life = job.NewNode(space.Amounts{space.CPU: float64(m.cores)}, other), n
	n.node.TakeCare(job.MaxSlots)
	n.node.PauseWith(n)
	n.node.FillGapsWith(n)
	if m.rivalLasts > 0 {
		other.arrive()
	}
	m.every(func() bool { return m.life == n }, func() {
		n.update(func() {
			// With a stand-in for the keepers, the process that is down is that of an earlier leader.
			down := m.request == nil || m.request.id != requestManagerID
			if n.greeter != nil {
				down = n.greeter.life == nil
			}
			if down && m.converses(m, n.greeter) {
				for _, key := range slices.Sorted(maps.Keys(n.leases)) {
					n.node.RequestManagerDown(m.clock(), key)
				}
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
	m.life, m.frozen, m.deferred = nil, false, nil
	for _, l := range slices.Clone(m.links) {
		if l.machine == m || l.opener == m {
			l.cut()
		}
	}
	for _, manager := range m.managers {
		if manager.host == m {
			manager.stop()
		}
	}
}

// clock is the machine's own time.
func (m *machine) clock() time.Duration { return time.Duration(float64(m.now) * m.rate) }

// at runs an event when the machine's own clock has reached a time.
func (m *machine) at(own time.Duration, run func()) {
	m.after(max(0, time.Duration(float64(own)/m.rate)+time.Microsecond-m.now), run)
}

// defers keeps an event for when the process runs again, if it is frozen. A nil machine never is.
func (m *machine) defers(event func()) bool {
	if m != nil && m.frozen {
		m.deferred = append(m.deferred, event)
	}
	return m != nil && m.frozen
}

// freeze stops the peer's process. Its commands run on, until their supervisors pause them at the end of the lease.
func (m *machine) freeze() {
	n, frozenAt := m.life, m.now
	m.frozen, m.frozenAt = true, frozenAt
	m.at(n.node.LeaseEnds(m.job.Hash), func() {
		for _, c := range m.runs {
			if m.frozen && m.frozenAt == frozenAt && c.on == n && !c.over {
				n.Pause(c.key, c.Attempt)
			}
		}
	})
}

func (m *machine) thaw() {
	deferred := m.deferred
	m.frozen, m.deferred = false, nil
	for _, event := range deferred {
		event()
	}
}

// reboot kills the peer, and whatever it wrote without a sync.
func (m *machine) reboot() {
	m.kill()
	clear(m.journal)
}

func (n *nodeLife) update(events func()) {
	if n.life == n && !n.defers(func() { n.update(events) }) {
		events()
		var room space.Amounts
		if n.taken {
			room = space.Amounts{space.CPU: 0}
		}
		n.node.Flush(n.clock(), room)
	}
}

func (n *nodeLife) greet(l *nodeLine, greeting *wire.Greeting) {
	n.update(func() {
		old := n.edition < wire.EditionKeeps
		err := errors.New("the job names another request manager")
		if l.id == string(n.job.RequestManager) || !old && len(greeting.GetRosters()) > 0 {
			err = n.node.Welcome(n.clock(), l.key, job.Greeting{
				From: job.Peer(l.id), Rank: l.rank(greeting.GetRosters(), greeting.GetEpoch()),
				Durable: greeting.GetDurable(), Kept: greeting.GetKept(), Thaws: greeting.GetThaws() && !old,
			})
		}
		if err != nil {
			l.close(wire.Waitingf(wire.Waiting_UNWILLING, "%v", err))
			return
		}
		before, known := n.leases[l.key]
		before.close(io.EOF)
		n.greeter = l.host
		if begun, journalled := n.journal[l.key]; journalled && !known {
			n.node.Remember(l.key, begun)
		}
		account := n.node.Account(l.key)
		if n.leases[l.key] = l; !account.Blank {
			n.journal[l.key] = n.node.Unstored(l.key)
		}
		answer := &wire.Answer{Name: n.name, Edition: n.edition, Held: wire.PackAttempts(account.Held)}
		if !old {
			answer.Spent, answer.Blank = wire.PackAttempts(account.Spent), account.Blank
		}
		n.node.Hold(l.key, false)
		l.toRequestManager(func() { l.session.Answered(answer) })
		n.node.Resend(l.key)
		for _, c := range n.commands() {
			n.ask(c)
		}
	})
}

func (n *nodeLife) unlink(l *nodeLine) {
	n.update(func() {
		if n.leases[l.key] == l {
			n.leases[l.key] = nil
			n.node.Unlink(l.key)
		}
	})
}

func (n *nodeLife) obey(l *nodeLine, message *wire.ToNode) {
	if n.leases[l.key] != l {
		return
	}
	n.update(func() {
		switch kind := message.GetKind().(type) {
		case *wire.ToNode_Renew:
			n.node.Renew(n.clock(), l.key)
			l.report(&wire.FromNode{Kind: &wire.FromNode_Renewed{}})
			if paused := n.node.Paused(l.key); len(paused) > 0 {
				l.report(&wire.FromNode{Kind: &wire.FromNode_Paused{Paused: wire.PackAttempts(paused)}})
			}
		case *wire.ToNode_Fence:
			n.node.Fence(l.key, int(kind.Fence.GetTask()), kind.Fence.GetEpoch())
			l.report(&wire.FromNode{Kind: &wire.FromNode_Fenced{Fenced: kind.Fence.GetEpoch()}})
		case *wire.ToNode_Drop:
			for _, a := range kind.Drop.Unpack() {
				n.node.Drop(l.key, a)
			}
		case *wire.ToNode_Close:
			n.node.Close(l.key)
		default:
			if n.edition >= wire.EditionKeeps {
				n.obeyNewer(l, message)
			}
		}
	})
}

// obeyNewer has what the first release ignores.
func (n *nodeLife) obeyNewer(l *nodeLine, message *wire.ToNode) {
	switch kind := message.GetKind().(type) {
	case *wire.ToNode_Hold:
		n.node.Hold(l.key, kind.Hold)
	case *wire.ToNode_Halt:
		l.halting = true
		n.node.Halt(l.key)
		n.answerHalt(l)
	case *wire.ToNode_Stop:
		for _, a := range kind.Stop.Unpack() {
			n.node.Stop(l.key, a)
		}
	case *wire.ToNode_Thaw:
		for _, a := range kind.Thaw.Unpack() {
			n.node.Thaw(n.clock(), l.key, a)
		}
	case *wire.ToNode_Kept:
		n.node.Keep(l.key, kind.Kept)
		l.report(&wire.FromNode{Kind: &wire.FromNode_Kept{Kept: kind.Kept}})
	default:
		n.obeyAboutProducts(l, message)
	}
}

func (n *nodeLife) answerHalt(l *nodeLine) {
	if l == nil || !l.halting {
		return
	}
	for _, c := range n.held {
		if c.key == l.key && !c.over {
			return
		}
	}
	l.halting = false
	l.report(&wire.FromNode{Kind: &wire.FromNode_Halted{}})
}

func (l *nodeLine) report(message *wire.FromNode) {
	l.toRequestManager(func() { l.session.Heard(message) })
}

func (n *nodeLife) Offer(id job.Session, slots int) {
	s := n.sessions[id]
	s.reply(func() { s.owner.manager.Offered(n.now, n.id, slots) })
}

func (n *nodeLife) OfferGap(id job.Session, within time.Duration) {
	s := n.sessions[id]
	s.reply(func() { s.owner.manager.OfferedGap(n.now, n.id, within) })
}

func (n *nodeLife) KeepsRoom(id job.Session, expected time.Duration) {
	s := n.sessions[id]
	s.reply(func() { s.owner.manager.KeepsRoom(n.now, n.id, expected) })
}

func (n *nodeLife) Busy(id job.Session, _ job.Shortage) {
	s := n.sessions[id]
	s.reply(func() { s.owner.manager.Busy(n.id) })
}

func (n *nodeLife) HangUp(id job.Session, _ error) { n.sessions[id].hangUp() }

var (
	outcomes = map[job.Outcome]wire.Result_Outcome{job.Succeeded: wire.Result_SUCCEEDED, job.Failed: wire.Result_FAILED, job.NeverStarted: wire.Result_FAILED}
	blames   = map[job.Outcome]wire.Result_Blame{job.NeverStarted: wire.Result_NOT_STARTED, job.Unable: wire.Result_MACHINE, job.BadInput: wire.Result_SUBMITTER}
)

func (n *nodeLife) Report(key job.Key, a job.Attempt, outcome job.Outcome) {
	result := &wire.Result{Start: &wire.Start{Attempt: wire.PackAttempt(a)}, Outcome: outcomes[outcome], Blame: blames[outcome]}
	c := n.held[a]
	if c != nil && c.starved {
		result.Blame = wire.Result_UPSTREAM
	} else if c != nil {
		result.Product, result.Basis = c.product, c.basis
		if result.HasArchive = n.leavesFiles(a.Subtask); !result.GetHasArchive() {
			result.Output = &wire.InlineOutput{Stdout: []byte(c.printed)}
		}
	}
	l := n.leases[key]
	l.toRequestManager(func() {
		if c != nil {
			c.reported = true
		}
		l.session.Heard(&wire.FromNode{Kind: &wire.FromNode_Result{Result: result}})
	})
}

func (n *nodeLife) Discard(_ job.Key, a job.Attempt) { delete(n.held, a) }

func (n *nodeLife) Forget(key job.Key) {
	n.leases[key].close(io.EOF)
	delete(n.leases, key)
	delete(n.journal, key)
}
