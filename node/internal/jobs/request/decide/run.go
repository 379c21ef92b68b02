package decide

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// run is one stretch of work on a job: from its submission, resumption or retry until it ends or the peer stops. It carries out
// the actions of its job.Record, and must not call into the record from one of them.
//
// A run goes through four phases. It works; closes, which discharges the service managers; winds down, which waits for the nodes
// to let go of the job; and ends. From its closing on the record is never flushed, and only says where each subtask was.
type run struct {
	m *Manager
	// job is as this peer sends it out.
	job    *spec.Job
	fleet  Fleet
	record *job.Record
	timers timers
	// pipeline is nil in a job with no stages and no products.
	pipeline *pipeline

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
	// stopping has the node of each cancelled subtask whose last output is awaited. Commits leave these subtasks out, so that
	// users never see the end without the output.
	stopping map[int]job.Peer
	// strays has, for each subtask, the commands that are not wanted and may still run.
	strays map[int][]stray
	// struck has the nodes that were struck off, and are still on disk.
	struck []job.Peer

	// kept is what nodes are told of Keepers.Kept.
	kept bool
	// refused is set once a node has refused the greeting.
	refused bool

	// sweeping is set while a job that has ended waits to hear from the nodes that missed its end.
	sweeping             bool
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
		groups: make([]groupNews, len(signed.Groups)), causes: map[groupOnNode]string{}, stopping: map[int]job.Peer{}, strays: map[int][]stray{},
	}
	m.run, m.fleet = r, r.fleet
	config := job.RecordConfig{
		Tasks: signed.Tasks, Progress: make([]job.Progress, signed.Subtasks), Epoch: uint64(m.ledger.Header().GetRun()) << 32,
		Work: signed.Work, Actions: r, Blame: r, Renewals: r.renewals, MayLend: r.mayLend, LongestFirst: signed.LongestFirst(), Ranked: signed.Ranked(),
		Skipped: func(a job.Attempt) { m.edit(a.Subtask).SetUnused(a.Number, true) },
	}
	if signed.Staged() || signed.HasProducts() {
		r.startPipeline()
		config.Ready = r.ready
	}
	if signed.MaxRunning > 0 {
		config.MostOut = func() int { return signed.MaxRunning - len(r.strays) }
	}
	for s := range config.Progress {
		entry := m.latest(s)
		config.Progress[s] = entry.Progress()
	}
	for _, p := range m.ledger.Nodes() {
		id := job.Peer(p.GetId())
		r.nodes[id], config.Nodes = &node{id: id, peer: p, leased: true, mayExtend: true}, append(config.Nodes, id)
	}
	r.record = job.NewRecord(r.now(), config)
	// The record needs a flush at each tick, whatever else happens.
	r.every(tier.Tick, r.giveUpIfStuck)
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
	r.reviewKept()
	if r.flushRecord(); r.record.Ended() {
		r.m.hurry = true
	}
	if (len(r.struck) > 0 || r.sweeping) && r.record.Settled() {
		r.forgetStruck()
		if r.sweeping && len(r.strays) == 0 {
			r.sweeping = false
			r.m.commit(func(error) {})
		}
	}
}

// mayLend holds a subtask back until its last attempt has stopped, and the end of that is stored. A crash then leaves at most one
// of its numbers unsaved, which is all that the next run skips when a node cannot say what it began. Lending sooner could get a
// number used twice.
func (r *run) mayLend(s int) bool {
	attempts := r.record.Progress(s).Attempts
	current := func(e ledger.Entry) bool { return e.Progress().State == job.StateQueued && e.Attempts == attempts }
	if !current(r.m.latest(s)) {
		r.edit(s)
	}
	return current(r.m.ledger.Entry(s)) && len(r.strays[s]) == 0
}

// heartbeat keeps open the streams that no renewal goes over.
func (r *run) heartbeat() {
	for _, t := range slices.Sorted(maps.Keys(r.managers)) {
		r.tell(t, &wire.ToManager{})
	}
	for _, n := range r.sortedNodes() {
		if r.closing && !n.closed {
			n.send(&wire.ToNode{})
		}
	}
}

// sortedNodes keeps the order of messages the same each time, so that a seed replays a fault.
func (r *run) sortedNodes() []*node {
	return slices.SortedFunc(maps.Values(r.nodes), func(a, b *node) int { return cmp.Compare(a.id, b.id) })
}

// noteName remembers the name that a peer gave in its answer.
func (r *run) noteName(id job.Peer, name string) {
	r.names[id] = &wire.Peer{Id: string(id), Name: cmp.Or(wire.Clip(name), r.named(id).GetName())}
}

// named returns nil for a peer that has had no part in the job.
func (r *run) named(id job.Peer) *wire.Peer { return cmp.Or(r.names[id], r.m.ledger.Named(id)) }

// edit is Manager.edit, with the entry brought up to the record. While a subtask is being remade,
// what the caller writes is not stored, since its result must stand.
func (r *run) edit(s int) *ledger.Entry {
	entry := r.m.edit(s)
	if !r.closing {
		entry.SetProgress(r.record.Progress(s))
	}
	if r.pipeline != nil && entry.Remaking() {
		return r.scratchOf(s)
	}
	return entry
}

// Save is an action of the job.Record. It puts the subtask's progress into the next commit.
func (r *run) Save(s int) {
	before := r.m.latest(s)
	entry := r.edit(s)
	if before.Remaking() {
		return
	}
	if before.State.Ended() && !entry.State.Ended() {
		entry.Details = ledger.Details{}
	}
	if r.pipeline != nil {
		r.pipelineChanged(s, before.State, entry.State)
	}
	if entry.State != job.StateRunning {
		delete(r.running, s)
		return
	}
	r.running[s] = struct{}{}
	// The attempt may be known only from a node's answer to a greeting, with no report of its start. The node must be stored all
	// the same: after a restart, the attempt counts as current only on the node that its entry names.
	if id := r.record.Progress(s).Node; job.Peer(entry.Node.GetId()) != id {
		entry.Details = ledger.Details{Node: r.named(id), Tender: entry.Tender}
	}
}
