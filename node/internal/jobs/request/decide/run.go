package decide

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// closePatience is how long nodes get to kill a job's commands and say so.
const closePatience = 4 * time.Second

// run is one stretch of work on a job: from its submission, resumption or retry until it ends or the peer stops.
// It carries out the actions of its job.Record, which must not call back into that.
//
// A run works, then closes, then winds down, then ends. From its closing on the record is never flushed,
// and only says where each subtask was.
type run struct {
	m *Manager
	// job is as this peer sends it out.
	job    *spec.Job
	fleet  Fleet
	record *job.Record
	timers timers

	nodes    map[job.Peer]*node
	managers map[int]*ManagerSession
	// names has each peer that has answered.
	names map[job.Peer]*wire.Peer
	// failedManagers have dropped a task, and are not picked again.
	failedManagers map[job.Peer]bool
	// refusals says why the last peer that was picked for a task did not take it.
	refusals map[int]*wire.Waiting
	// federations has that of each task, under a tender policy.
	federations map[int]string

	// running has the subtasks in that state, and arriving those whose archives are being pulled.
	running, arriving map[int]struct{}
	// groups has an entry for each task as submitted.
	groups []groupNews
	// causes has the last failure of each on each node.
	causes map[groupOnNode]string
	// stopping has the node of each cancelled subtask whose last output is awaited. Commits leave these out.
	stopping map[int]job.Peer

	closing, windingDown bool
	// awaitingEnd are called after the run's last commit.
	awaitingEnd []func()
}

func (m *Manager) startRun(signed *spec.Job) {
	r := &run{
		m: m, job: signed, fleet: m.config.Begin(signed),
		nodes: map[job.Peer]*node{}, managers: map[int]*ManagerSession{}, names: map[job.Peer]*wire.Peer{},
		failedManagers: map[job.Peer]bool{}, refusals: map[int]*wire.Waiting{}, federations: map[int]string{},
		running: map[int]struct{}{}, arriving: map[int]struct{}{},
		groups: make([]groupNews, len(signed.Groups)), causes: map[groupOnNode]string{}, stopping: map[int]job.Peer{},
	}
	m.run = r
	config := job.RecordConfig{
		Tasks: signed.Tasks, Progress: make([]job.Progress, signed.Subtasks), Epoch: uint64(m.ledger.Header().GetRun()) << 32,
		Work: signed.Work, Actions: r, Blame: r,
	}
	for s := range config.Progress {
		entry := m.latest(s)
		config.Progress[s] = entry.Progress()
	}
	for _, p := range m.ledger.Nodes() {
		id := job.Peer(p.GetId())
		r.nodes[id], config.Nodes = &node{id: id, peer: p}, append(config.Nodes, id)
	}
	r.record = job.NewRecord(r.now(), config)
	// The record needs a flush at each tick, whatever else happens.
	r.every(base.Tick, r.giveUpIfStuck)
	r.every(job.RenewEvery, r.heartbeat)
}

func (r *run) now() time.Duration { return r.m.config.Now() }

// after calls fire later, unless the run has ended by then.
func (r *run) after(d time.Duration, fire func()) { r.timers.add(r.now()+d, fire) }

func (r *run) every(period time.Duration, fire func()) {
	r.after(period, func() {
		r.every(period, fire)
		fire()
	})
}

func (r *run) flush(now time.Duration) {
	if r.timers.fire(now); r.closing || r.m.run != r {
		return
	}
	if r.record.Flush(now); r.record.Ended() {
		r.m.hurry = true
	}
}

// heartbeat keeps open the streams that no renewal goes over.
func (r *run) heartbeat() {
	for _, t := range slices.Sorted(maps.Keys(r.managers)) {
		r.tell(t, &wire.ToManager{})
	}
	for _, n := range r.sortedNodes() {
		if n.halting {
			n.send(&wire.ToNode{})
		}
	}
}

// sortedNodes keeps the order of messages the same each time, so that a seed replays a fault.
func (r *run) sortedNodes() []*node {
	return slices.SortedFunc(maps.Values(r.nodes), func(a, b *node) int { return cmp.Compare(a.id, b.id) })
}

// meet notes the name that a peer gave in its answer.
func (r *run) meet(id job.Peer, name string) {
	r.names[id] = &wire.Peer{Id: string(id), Name: cmp.Or(wire.Clip(name), r.named(id).GetName())}
}

// named returns nil for a peer that has had no part in the job.
func (r *run) named(id job.Peer) *wire.Peer { return cmp.Or(r.names[id], r.m.ledger.Named(id)) }

// edit is Manager.edit, with the entry brought up to the record.
func (r *run) edit(s int) *ledger.Entry {
	entry := r.m.edit(s)
	if !r.closing {
		entry.SetProgress(r.record.Progress(s))
	}
	return entry
}

// Save is an action of the record's.
func (r *run) Save(s int) {
	hadEnded := r.m.latest(s).State.Ended()
	entry := r.edit(s)
	if hadEnded && !entry.State.Ended() {
		entry.Details = ledger.Details{}
	}
	if entry.State != job.StateRunning {
		delete(r.running, s)
		return
	}
	r.running[s] = struct{}{}
	// A node may only list an attempt in its answer. After a restart the attempt stands only on the node that is stored.
	if id := r.record.Progress(s).Node; job.Peer(entry.Node.GetId()) != id {
		entry.Details = ledger.Details{Node: r.named(id), Tender: entry.Tender}
	}
}

// close tells the other tiers that the job is over.
func (r *run) close() {
	if r.closing {
		return
	}
	r.closing, r.m.hurry = true, true
	r.dischargeAll()
	for _, n := range r.sortedNodes() {
		switch {
		case n.halting:
			n.send(&wire.ToNode{Kind: &wire.ToNode_Halt{}})
		case n.linked():
			n.send(&wire.ToNode{Kind: &wire.ToNode_Close{}})
		default:
			n.session.hangUp()
		}
	}
}

// windDown ends a closing run once each node has let go of the job, or has had the time to.
func (r *run) windDown() {
	if !r.windingDown {
		r.windingDown = true
		r.after(closePatience, r.end)
	}
	r.endIfAlone()
}

func (r *run) endIfAlone() {
	if !r.windingDown {
		return
	}
	for _, n := range r.nodes {
		if n.session != nil {
			return
		}
	}
	r.end()
}

// end leaves the nodes of a run that did not close enrolled, so that the next one asks them what they hold.
func (r *run) end() {
	m := r.m
	if m.run != r {
		return
	}
	m.setAside, m.run, r.timers = m.evidence(), nil, nil
	r.dischargeAll()
	for _, n := range r.sortedNodes() {
		if n.session.hangUp(); r.closing {
			m.next.Nodes[n.id] = nil
		}
	}
	// If this fails, the job resumes from what is on disk.
	m.commit(func(error) {
		m.config.Disk.ReleaseInputs()
		r.fleet.End()
		for _, tell := range r.awaitingEnd {
			tell()
		}
	})
}

// afterRun calls then once the present run, if any, has ended.
func (m *Manager) afterRun(then func()) {
	if m.run == nil {
		m.commit(func(error) { then() })
	} else {
		m.run.awaitingEnd = append(m.run.awaitingEnd, then)
	}
}
