package simulation

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

type serviceManager struct {
	*world
	// host is nil for one that has a sound machine to itself.
	host     *machine
	task     int
	manager  *job.Manager
	up       *managerLine
	sessions map[job.Peer]*session
	stopped  bool
}

type session struct {
	job.Session
	*link
	life  *nodeLife
	owner *serviceManager
}

func (w *world) startServiceManager(up *managerLine, host *machine, task int) *serviceManager {
	m := &serviceManager{world: w, host: host, task: task, up: up, sessions: map[job.Peer]*session{}}
	m.manager = job.NewManager(tier.ManagerConfig(w.job, task, m))
	w.managers = append(w.managers, m)
	w.every(func() bool { return !m.stopped }, func() { m.update(func() {}) })
	if host != nil {
		up.link.patience = job.Lease
		m.beat()
	}
	return m
}

// beat stands for the heartbeats by which each end of the stream notices that the other is silent.
func (m *serviceManager) beat() {
	if !m.stopped {
		m.up.link.answer(func() {})
		m.up.link.send(func() {})
		m.after(job.RenewEvery, m.beat)
	}
}

func (m *serviceManager) update(events func()) {
	if !m.stopped && !m.host.defers(func() { m.update(events) }) {
		events()
		if err := m.manager.Flush(m.now); err != nil {
			m.t.Fatal(err)
		}
	}
}

func (m *serviceManager) stop() {
	m.stopped = true
	m.up.link.cut()
	for _, id := range slices.Sorted(maps.Keys(m.sessions)) {
		m.sessions[id].cut()
	}
}

func (m *serviceManager) obey(message *wire.ToManager) {
	switch kind := message.GetKind().(type) {
	case *wire.ToManager_Lend:
		m.manager.Lend(kind.Lend.Unpack())
	case *wire.ToManager_Whereabouts:
		kind.Whereabouts.Each(func(s int, holder job.Peer, bytes int64) { m.manager.Near(s, holder, float64(bytes)) })
	case *wire.ToManager_Recall:
		m.manager.Recall(int(kind.Recall))
	case *wire.ToManager_Withdraw:
		m.manager.Withdraw(int(kind.Withdraw))
	case *wire.ToManager_Limits:
		m.manager.Limit(kind.Limits.Unpack())
	case *wire.ToManager_Avoid:
		m.manager.Avoid(int(kind.Avoid.GetSubtask()), kind.Avoid.GetNodes().Unpack(job.MaxAvoided))
	case *wire.ToManager_SetAside:
		m.manager.SetAside(kind.SetAside.Unpack(len(m.machines)))
	case *wire.ToManager_Admit:
		// Checking the signature would take longer than all the rest.
		grant := &wire.Grant{}
		if err := proto.Unmarshal(kind.Admit.GetGrant().GetBody(), grant); err != nil {
			m.t.Fatal(err)
		}
		if m.grants[grant.GetEpoch()] {
			m.t.Fatalf("epoch %d was granted twice", grant.GetEpoch())
		}
		m.grants[grant.GetEpoch()] = true
		m.open(job.Peer(grant.GetNode()), job.Session{Job: job.Key(grant.GetJobHash()), Task: int(grant.GetTask()), Epoch: grant.GetEpoch()})
	case *wire.ToManager_Dismiss:
		m.drop(job.Peer(kind.Dismiss.GetNode()))
	}
}

func (m *serviceManager) report(message *wire.FromManager) {
	m.up.toRequestManager(func() { m.up.session.Heard(message) })
}

func (m *serviceManager) demand() space.Amounts { return m.job.GroupOfTask(m.task).Demand }

func (m *serviceManager) Lookup(count int) {
	m.after(3*latency, func() {
		var found []job.Machine
		complete := true
		for _, i := range m.random.Perm(len(m.machines)) {
			if at := m.machines[i]; at.life == nil || at.frozen || !m.converses(m.host, at) {
				complete = false
			} else if slots := at.cores / int(m.demand()[space.CPU]); slots > 0 && len(found) < count {
				found = append(found, job.Machine{ID: at.id, Slots: slots, FreeSlots: slots, Speed: at.speed})
			}
		}
		m.update(func() { m.manager.Found(m.now, found, len(found) < count, complete) })
	})
}

func (m *serviceManager) Enlist(machine job.Machine) {
	enlist := &wire.Enlistment{Node: &wire.Peer{Id: string(machine.ID)}, Speed: machine.Speed, Slots: uint32(machine.Slots)}
	m.report(&wire.FromManager{Kind: &wire.FromManager_Enlist{Enlist: enlist}})
}

func (m *serviceManager) Doubt(node job.Peer, sent []job.Attempt) {
	m.report(&wire.FromManager{Kind: &wire.FromManager_Doubt{Doubt: &wire.Doubt{Node: string(node), Sent: wire.PackAttempts(sent)}}})
}

func (m *serviceManager) Return(attempts []job.Attempt) {
	m.report(&wire.FromManager{Kind: &wire.FromManager_Returned{Returned: wire.PackAttempts(attempts)}})
}

func (m *serviceManager) Idle() { m.report(&wire.FromManager{Kind: &wire.FromManager_Idle{}}) }

func (m *serviceManager) Order(id job.Peer, order job.Order) {
	s := m.sessions[id]
	s.send(func() {
		s.life.update(func() { s.life.node.Order(s.life.clock(), s.Session, wire.PackOrder(order).Unpack()) })
	})
}

func (m *serviceManager) open(id job.Peer, granted job.Session) {
	at := m.machine(id)
	if m.sessions[id] != nil {
		return
	}
	if at.life == nil {
		m.drop(id)
		return
	}
	s := &session{Session: granted, link: m.newLink(m.host, at), life: at.life, owner: m}
	m.sessions[id] = s
	s.ends = []func(){
		func() { s.toManager(func() { m.drop(id) }) },
		func() { s.life.update(func() { s.life.node.Shut(s.Session) }) },
	}
	s.send(func() {
		s.life.update(func() {
			if s.life.node.Open(s.Session, m.demand()) != nil {
				s.hangUp()
				return
			}
			s.life.sessions[s.Session] = s
			s.reply(func() { m.manager.Linked(m.now, id) })
		})
	})
}

func (m *serviceManager) drop(id job.Peer) {
	if s := m.sessions[id]; s != nil {
		s.close()
		delete(m.sessions, id)
	}
	m.manager.Unlinked(m.now, id)
}

func (s *session) toManager(event func()) {
	s.owner.update(func() {
		if s.owner.sessions[s.life.id] == s {
			event()
		}
	})
}

func (s *session) reply(event func()) { s.answer(func() { s.toManager(event) }) }
