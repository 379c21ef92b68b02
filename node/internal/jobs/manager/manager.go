// Package manager is the service manager: it connects job.Manager to lookups and streams.
// A task lasts as long as its stream from the request manager.
package manager

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/federation"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
)

// watchAfter is how long a task is starved before it listens for new machines.
const watchAfter = time.Second

// Serve makes the peer take tasks to manage.
func Serve(p *tier.Peer) {
	quota := &tier.Quota{Self: p.Mesh.ID(), For: "tasks to manage"}
	p.Mesh.Handle(wire.ManageProtocol, func(from peer.ID, s mesh.Stream) {
		appointment := &wire.Appointment{}
		if err := p.Mesh.ReceiveOpening(s, appointment, wire.MaxMessage, wire.OpenTimeout); err != nil {
			p.RefuseOversized(s, from, err)
			return
		}
		j, _, err := p.CheckJobFromKeeper(from, appointment.GetJob(), appointment.GetAnnex(), appointment.GetRosters())
		if err == nil && j.GroupOfTask(int(appointment.GetTask())) == nil {
			err = errors.New("the job has no such task")
		}
		if err == nil {
			var leave func()
			leave, err = quota.Take(from, p.UserOf(j.Submitter))
			defer leave()
		}
		if err != nil {
			p.Refuse(s, from, err)
			return
		}
		t := newTask(p, j, int(appointment.GetTask()), s)
		if j.Game != 0 {
			if err := t.becomeAmbassador(appointment); err != nil {
				t.up.Cut()
				return
			}
			defer t.embassy.Close()
		}
		t.run()
	})
}

// task is one task under management.
type task struct {
	peer       *tier.Peer
	job        *spec.Job
	group      *spec.Group
	goroutines *routine.Scope
	// up leads to the request manager.
	up *wire.Link
	// embassy is set under a tender policy.
	embassy *embassy

	mu      sync.Mutex
	manager *job.Manager
	nodes   map[job.Peer]*node
	// why is the latest reason for which there is no machine.
	why    *wire.Waiting
	told   *wire.Outlook
	toldAt time.Duration
	// hasWaited is set once the request manager has been told of any wait.
	hasWaited    bool
	starvedSince time.Duration
	watching     bool
	// missedSome makes the next lookup wait for slow peers, which the first does not.
	missedSome bool
}

// node is a machine that a lookup found.
type node struct {
	*wire.Peer
	// hangUp is set from the node's admission until its session ends.
	hangUp context.CancelFunc
	link   *wire.Link
	busy   *wire.Waiting
}

func newTask(p *tier.Peer, j *spec.Job, number int, s mesh.Stream) *task {
	t := &task{peer: p, job: j, group: j.GroupOfTask(number), goroutines: routine.NewScope(), up: wire.NewLink(s), nodes: map[job.Peer]*node{}}
	t.manager = job.NewManager(tier.ManagerConfig(j, number, actions{t}))
	return t
}

func (t *task) run() {
	defer t.goroutines.Stop()
	defer t.up.Cut()
	t.up.Send(&wire.Answer{Name: t.peer.Name})
	t.goroutines.Go(t.tick)
	_ = wire.Listen(t.up, wire.MaxMessage, job.Lease, func(message *wire.ToManager, last bool) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.obey(message); last {
			t.flush()
		}
	})
}

// update reports events to the state machine, and lets it act.
func (t *task) update(events func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	events()
	t.flush()
}

func (t *task) flush() {
	if err := t.manager.Flush(tier.Now()); err != nil {
		t.peer.Log.Error("cannot manage a task", "job", t.job.ID, "error", err)
		t.up.Close()
	}
	t.tellOfFirstWait()
}

func (t *task) obey(message *wire.ToManager) {
	switch kind := message.GetKind().(type) {
	case *wire.ToManager_Lend:
		attempts := slices.DeleteFunc(kind.Lend.Unpack(), func(a job.Attempt) bool { return !t.group.Holds(a.Subtask) })
		if t.manager.Waiting()+len(attempts) > 2*t.group.Count {
			// No honest request manager lends more than the task has.
			t.up.Close()
			return
		}
		t.manager.Lend(attempts)
	case *wire.ToManager_Whereabouts:
		kind.Whereabouts.Each(func(s int, holder job.Peer, bytes int64) {
			if t.group.Holds(s) {
				t.manager.Near(s, holder, float64(bytes))
			}
		})
	case *wire.ToManager_Recall:
		t.manager.Recall(int(kind.Recall))
	case *wire.ToManager_Withdraw:
		t.manager.Withdraw(int(kind.Withdraw))
	case *wire.ToManager_Limits:
		t.manager.Limit(kind.Limits.Unpack())
	case *wire.ToManager_Avoid:
		if s := int(kind.Avoid.GetSubtask()); t.group.Holds(s) {
			t.manager.Avoid(s, kind.Avoid.GetNodes().Unpack(job.MaxAvoided))
		}
	case *wire.ToManager_SetAside:
		t.manager.SetAside(kind.SetAside.Unpack(job.MaxMachines * len(t.job.Tasks)))
	case *wire.ToManager_Admit:
		t.admit(job.Peer(kind.Admit.GetNode()), kind.Admit.GetGrant())
	case *wire.ToManager_Dismiss:
		if n := t.nodes[job.Peer(kind.Dismiss.GetNode())]; n != nil {
			t.drop(n, kind.Dismiss.GetWhy())
		}
	}
}

func (t *task) admit(id job.Peer, grant *wire.Signed) {
	n := t.nodes[id]
	if n == nil || n.hangUp != nil {
		return
	}
	ctx, cancel := context.WithCancel(t.goroutines.Context())
	n.hangUp = cancel
	address := n.AddrInfo()
	t.goroutines.Go(func() {
		why := t.order(ctx, n, address, grant)
		t.update(func() { t.drop(n, why) })
	})
}

// order fills a node's slots for as long as the session lasts, and returns why it ended.
func (t *task) order(ctx context.Context, n *node, address peer.AddrInfo, grant *wire.Signed) *wire.Waiting {
	link, _, err := t.peer.Link(ctx, t.job.Submitter, address, wire.WorkProtocol, grant)
	if err != nil {
		return wire.WaitingFor(err)
	}
	defer link.Cut()
	id := job.Peer(address.ID)
	ifCurrent := func(event func()) {
		t.update(func() {
			if t.nodes[id] == n {
				event()
			}
		})
	}
	ifCurrent(func() {
		n.link = link
		t.manager.Linked(tier.Now(), id)
	})
	why := wire.Waitingf(wire.Waiting_UNREACHABLE, "the connection broke")
	_ = wire.Listen(link, wire.MaxSmallMessage, 0, func(message *wire.ToOrderer, _ bool) {
		ifCurrent(func() {
			switch kind := message.GetKind().(type) {
			case *wire.ToOrderer_Offer:
				t.manager.Offered(tier.Now(), id, int(kind.Offer))
			case *wire.ToOrderer_GapNanos:
				t.manager.OfferedGap(tier.Now(), id, time.Duration(kind.GapNanos))
			case *wire.ToOrderer_KeepsRoomNanos:
				t.manager.KeepsRoom(tier.Now(), id, time.Duration(kind.KeepsRoomNanos))
			case *wire.ToOrderer_Busy:
				n.busy = kind.Busy.About(n.Peer)
				t.manager.Busy(id)
			case *wire.ToOrderer_HangUp:
				why = kind.HangUp
			}
		})
	})
	return why
}

func (t *task) drop(n *node, why *wire.Waiting) {
	id := job.Peer(n.GetId())
	if t.nodes[id] != n {
		return
	}
	if n.hangUp != nil {
		n.hangUp()
	}
	// A later lookup may find the node again, at new addresses.
	t.nodes[id] = &node{Peer: n.Peer}
	t.why = why.About(n.Peer)
	if why.GetOffDuty() {
		t.manager.Excused(tier.Now(), id)
	} else {
		t.manager.Unlinked(tier.Now(), id)
	}
}

// meet notes where a machine that was found can be reached, and describes it for the state machine.
func (t *task) meet(match overlay.Match) job.Machine {
	id := job.Peer(match.Contact.ID)
	if t.nodes[id] == nil {
		t.nodes[id] = &node{}
	}
	t.nodes[id].Peer = tier.PeerOf(match)
	return tier.MachineOf(match, t.group.Demand)
}

func (t *task) query() overlay.Query {
	// By capacity: a busy node is as good as any, since work queues there.
	return overlay.Query{Requirement: t.group.Requirement, ByCapacity: true, Submitter: overlay.ID(t.job.Submitter)}
}

// actions carries out the state machine's decisions, under the task's lock.
type actions struct{ *task }

func (t actions) Lookup(count int) {
	// A subtask this long loses more on the wrong machine than the wait for a slow peer can cost.
	const worthWaiting = 10 * time.Minute
	query := t.query()
	query.Count, query.Explain, query.Hurry = count, true, !t.missedSome && t.group.Longest < worthWaiting
	if t.embassy != nil {
		// An agent that is left out could cost a subtask its contract.
		query.Requirement, query.Hurry = federation.Inside(query.Requirement, t.embassy.federation), false
	}
	t.goroutines.Go(func() {
		found := t.peer.Find(t.goroutines.Context(), t.job, query)
		t.update(func() {
			var machines []job.Machine
			for _, match := range found.Matches {
				if t.embassy == nil || federation.Of(match.Machine) == t.embassy.federation {
					machines = append(machines, t.meet(match))
				}
			}
			if t.missedSome = !found.Complete; found.Why != nil {
				t.why = found.Why
			}
			t.manager.Found(tier.Now(), machines, found.All, found.Complete)
		})
	})
}

func (t actions) Enlist(machine job.Machine) {
	enlist := &wire.Enlistment{Node: t.peer.ForPeer(t.job.Leader(), t.nodes[machine.ID].Peer), Speed: machine.Speed, Slots: uint32(machine.Slots)}
	t.up.Send(&wire.FromManager{Kind: &wire.FromManager_Enlist{Enlist: enlist}})
}

func (t actions) Doubt(id job.Peer, sent []job.Attempt) {
	t.up.Send(&wire.FromManager{Kind: &wire.FromManager_Doubt{Doubt: &wire.Doubt{Node: string(id), Sent: wire.PackAttempts(sent)}}})
}

func (t actions) Return(attempts []job.Attempt) {
	t.up.Send(&wire.FromManager{Kind: &wire.FromManager_Returned{Returned: wire.PackAttempts(attempts)}})
}

func (t actions) Idle() { t.up.Send(&wire.FromManager{Kind: &wire.FromManager_Idle{}}) }

func (t actions) Order(id job.Peer, order job.Order) {
	if order.Release > 0 || order.Want == 0 {
		t.nodes[id].busy = nil
	}
	t.nodes[id].link.Send(wire.PackOrder(order))
}
