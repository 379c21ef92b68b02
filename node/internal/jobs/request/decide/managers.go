package decide

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
)

// stuckPatience is how long a job without --queue waits after its last machine has gone.
const stuckPatience = 2 * time.Minute

// ManagerLine is the lookups of a ManagerSession, and then its stream.
type ManagerLine interface {
	// Find gives up after a time, unless that is 0.
	Find(query overlay.Query, within time.Duration, done func(tier.Found))
	// Await is done when a machine that suits the job comes to match, or the watch for one fails.
	Await(query overlay.Query, done func())
	// Call opens the stream. The session is told of its answer, its messages and its end.
	Call(manager *wire.Peer, appointment *wire.Appointment)
	Send(*wire.ToManager)
	HangUp()
}

// ManagerSession is a task's service manager, from the start of phase 1. Once it has been hung up, it ignores every event.
type ManagerSession struct {
	run   *run
	task  int
	line  ManagerLine
	began time.Duration
	// peer is nil until phase 1 has picked one.
	peer     *wire.Peer
	answered bool
	// outlook is the manager's latest word on why work waits.
	outlook    *wire.Outlook
	stuckSince time.Duration
}

func (s *ManagerSession) open() bool { return s.run.managers[s.task] == s }

// Answered reports that the peer took the task.
func (s *ManagerSession) Answered(answer *wire.Answer) {
	if s.open() {
		s.answered = true
		s.run.noteName(job.Peer(s.peer.GetId()), answer.GetName())
		s.run.record.ManagerUp(s.task)
	}
}

// Heard reports a message from the manager.
func (s *ManagerSession) Heard(message *wire.FromManager) {
	if !s.open() {
		return
	}
	r, t := s.run, s.task
	switch kind := message.GetKind().(type) {
	case *wire.FromManager_Enlist:
		r.enlist(t, kind.Enlist)
	case *wire.FromManager_Doubt:
		r.record.Doubt(t, job.Peer(kind.Doubt.GetNode()), kind.Doubt.GetSent().Unpack())
	case *wire.FromManager_Returned:
		r.record.Returned(t, kind.Returned.Unpack())
	case *wire.FromManager_Tendered:
		if r.job.Game != 0 {
			r.hearTender(t, kind.Tendered)
		}
	case *wire.FromManager_Idle:
		r.record.Idle(t)
	case *wire.FromManager_Outlook:
		if !s.outlook.GetStuck() {
			s.stuckSince = r.now()
		}
		if s.outlook = kind.Outlook; s.outlook.GetWaiting() != nil {
			s.outlook.Waiting.Detail = wire.Clip(s.outlook.GetWaiting().GetDetail())
		}
	}
}

// Ended reports that the stream failed or was closed.
func (s *ManagerSession) Ended(err error) {
	if !s.open() {
		return
	}
	r := s.run
	r.m.config.Log.Debug("lost a service manager", "job", r.job.ID, "task", s.task, "manager", s.peer.Label(), "error", err)
	// A manager that fails at once must not be replaced in a tight loop.
	s.after(s.began+tier.Tick-r.now(), func() {
		r.Discharge(s.task)
		r.failedManagers[job.Peer(s.peer.GetId())] = true
		if s.peer != nil && !s.answered {
			r.refusals[s.task] = wire.WaitingFor(err).About(s.peer)
		}
		r.record.ManagerDown(s.task)
	})
}

func (s *ManagerSession) after(d time.Duration, fire func()) {
	s.run.after(d, func() {
		if s.open() {
			fire()
		}
	})
}

func (r *run) enlist(t int, e *wire.Enlistment) {
	id := job.Peer(e.GetNode().GetId())
	n := r.nodes[id]
	switch {
	case peer.ID(id).Validate() != nil || !r.job.Trusts(peer.ID(id)):
		r.dismiss(t, id, wire.Waitingf(wire.Waiting_UNWILLING, "the submitter does not trust it"))
		return
	case n == nil && len(r.nodes) >= job.MaxMachines*len(r.job.Tasks):
		r.dismiss(t, id, wire.Waitingf(wire.Waiting_BUSY, "the job is at its limit of %d machines a task", job.MaxMachines))
		return
	case n == nil:
		// A node that was struck off and is still on disk may hold an earlier lease, so it must stay on disk even if this
		// enlistment fails.
		n = &node{id: id, leased: slices.Contains(r.struck, id)}
		r.nodes[id] = n
	}
	if !n.linked() {
		n.peer = wire.PackPeer(e.GetNode().AddrInfo())
		n.peer.Name = wire.Clip(e.GetNode().GetName())
		r.m.next.Nodes[id] = n.peer
	}
	speed := e.GetSpeed()
	if usable := speed > 0 && !math.IsInf(speed, 0); !usable {
		speed = 1
	}
	r.record.Enlist(r.now(), t, job.Machine{ID: id, Speed: speed, Slots: int(min(e.GetSlots(), job.MaxSlots))})
}

func (r *run) giveUpIfStuck() {
	if r.job.Queue || r.record.Count(job.StateRunning) > 0 {
		return
	}
	for _, t := range slices.Sorted(maps.Keys(r.managers)) {
		if s := r.managers[t]; s.outlook.GetStuck() && r.now()-s.stuckSince > stuckPatience && !r.awaitsFirstManager(s.outlook.GetWaiting()) {
			r.giveUp(t, func(*ledger.Entry) string { return noMachine(s.outlook.GetWaiting()) })
		}
	}
}

// awaitsFirstManager reports whether the machines that fit may be ones that serve only the request manager that the job names.
func (r *run) awaitsFirstManager(why *wire.Waiting) bool {
	return r.standsIn() && (r.refused || why.GetReason() == wire.Waiting_UNWILLING)
}

func noMachine(why *wire.Waiting) string { return "no machine could run it: " + why.GetDetail() }

func (r *run) tell(t int, message *wire.ToManager) {
	if s := r.managers[t]; s != nil && s.answered {
		s.line.Send(message)
	}
}

func (r *run) dismiss(t int, id job.Peer, why *wire.Waiting) {
	r.tell(t, &wire.ToManager{Kind: &wire.ToManager_Dismiss{Dismiss: &wire.Dismissal{Node: string(id), Why: why}}})
}

func (r *run) dischargeAll() {
	for _, t := range slices.Sorted(maps.Keys(r.managers)) {
		r.Discharge(t)
	}
}

// Discharge and the methods below it are actions of the job.Record.
func (r *run) Discharge(t int) {
	r.managers[t].line.HangUp()
	delete(r.managers, t)
}

func (r *run) Dismiss(t int, id job.Peer) {
	why := r.nodes[id].why
	if why == nil {
		why = wire.Waitingf(wire.Waiting_UNREACHABLE, "it stopped answering")
	}
	r.dismiss(t, id, why)
}

func (r *run) Lend(t int, attempts []job.Attempt) {
	if known := r.whereabouts(t, attempts); known != nil {
		r.tell(t, &wire.ToManager{Kind: &wire.ToManager_Whereabouts{Whereabouts: known}})
	}
	r.tell(t, &wire.ToManager{Kind: &wire.ToManager_Lend{Lend: wire.PackAttempts(attempts)}})
}

func (r *run) Avoid(t, s int, nodes []job.Peer) {
	r.tell(t, &wire.ToManager{Kind: &wire.ToManager_Avoid{Avoid: &wire.Avoidance{Subtask: uint32(s), Nodes: wire.PackNodes(nodes)}}})
}

func (r *run) SetAside(t int, nodes []job.Peer) {
	r.tell(t, &wire.ToManager{Kind: &wire.ToManager_SetAside{SetAside: wire.PackNodes(nodes)}})
}

func (r *run) Recall(t, count int) {
	r.tell(t, &wire.ToManager{Kind: &wire.ToManager_Recall{Recall: uint32(count)}})
}

func (r *run) Withdraw(t, s int) {
	r.tell(t, &wire.ToManager{Kind: &wire.ToManager_Withdraw{Withdraw: uint32(s)}})
}

func (r *run) Limit(t int, mostWork map[job.Peer]float64) {
	r.tell(t, &wire.ToManager{Kind: &wire.ToManager_Limits{Limits: wire.PackLimits(mostWork)}})
}

func (r *run) Admit(t int, id job.Peer, epoch uint64) {
	grant, err := spec.SignGrant(r.m.config.PeerKey, spec.Grant{
		Session: job.Session{Job: r.job.Hash, Task: t, Epoch: epoch}, Manager: peer.ID(r.managers[t].peer.GetId()), Node: peer.ID(id),
	}, r.m.config.Wall())
	if err != nil {
		r.dismiss(t, id, wire.WaitingFor(err))
		return
	}
	r.tell(t, &wire.ToManager{Kind: &wire.ToManager_Admit{Admit: &wire.Admission{Node: string(id), Grant: grant}}})
}
