package job

import (
	"maps"
	"slices"
	"time"
)

const (
	// longestPause is the longest gap between flushes that is not a suspended process.
	longestPause = 2 * time.Second
	// leaseGrain spares going through every node after every result.
	leaseGrain = 50 * time.Millisecond
)

// enrolledNode is a service node that is enrolled in the job.
type enrolledNode struct {
	linked bool
	// renewed is the latest time at which the node's lease can have been extended. It is given up Lease+margin after that.
	renewed time.Duration
	// answered is set while no renewal is waiting for its answer.
	answered bool
	// renewSoon is set when the next renewal must not wait for the usual interval.
	renewSoon bool
	// fenced is the highest epoch of a fence or greeting that the node has answered.
	fenced  uint64
	tasks   map[int]admission
	running map[int]struct{}
	speed   float64
	groups  map[int]*usage
	// interrupted is what tasks held at the last NodeInterrupted, less the tasks that have enlisted the node again.
	interrupted map[int]admission
}

type admission uint8

const (
	wanted admission = iota + 1
	admitted
)

func (m *enrolledNode) track(s, group, sign int) {
	m.usage(group).running += sign
	if sign > 0 {
		m.running[s] = struct{}{}
	} else {
		delete(m.running, s)
	}
}

func (r *Record) enrol(now time.Duration, id Peer) *enrolledNode {
	if r.nodes[id] == nil {
		r.nodes[id] = &enrolledNode{renewed: now, tasks: map[int]admission{}, running: map[int]struct{}{}, groups: map[int]*usage{}}
		r.do.Enrol(id)
	}
	return r.nodes[id]
}

func (r *Record) nodesWhere(test func(*enrolledNode) bool) (ids []Peer) {
	for id, m := range r.nodes {
		if test(m) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// NodeUp reports that a node answered a greeting, holding these attempts, finished or not.
func (r *Record) NodeUp(now time.Duration, id Peer, held []Attempt) {
	m := r.nodes[id]
	// No grant is made while a node is not linked, so its greeting fenced them all.
	m.linked, m.fenced = true, r.epoch
	for t := range m.tasks {
		r.tasks[t].admitting = true
	}
	if _, allowed := r.renewals(); allowed {
		r.renew(now, id)
	} else {
		m.answered, m.renewSoon = true, true
	}
	holds := map[Attempt]bool{}
	for _, a := range held {
		holds[a] = true
	}
	for _, s := range sortedKeys(m.running) {
		if a := (Attempt{s, r.subtasks[s].Attempts}); !holds[a] {
			r.lose(a)
		}
	}
	for _, a := range held {
		r.Started(id, r.taskOf(a), a)
	}
}

func (r *Record) taskOf(a Attempt) int {
	if !r.known(a) {
		return 0
	}
	return r.subtasks[a.Subtask].Task
}

// NodeDown reports that the link to a node broke. Its attempts stand until its lease has run out.
func (r *Record) NodeDown(now time.Duration, id Peer) {
	m := r.nodes[id]
	if m.answered {
		m.renewed = now
	}
	m.linked, m.answered = false, false
}

// NodeInterrupted is NodeDown for a healthy link that the caller cuts, to greet the node again. A greeting ends the managers'
// sessions with the node, which is nobody's fault, so the attempts that were on their way to it do not count as lost.
func (r *Record) NodeInterrupted(now time.Duration, id Peer) {
	r.NodeDown(now, id)
	r.nodes[id].interrupted = maps.Clone(r.nodes[id].tasks)
}

// NodeGone reports that a node is known to run nothing for the job: its process has ended, or it refuses the job.
func (r *Record) NodeGone(id Peer) {
	r.loseTrackOf(id)
	m := r.nodes[id]
	for _, t := range sortedKeys(m.tasks) {
		r.do.Dismiss(t, id)
	}
	for _, s := range sortedKeys(m.running) {
		r.lose(Attempt{s, r.subtasks[s].Attempts})
	}
	for g := range r.groups {
		r.groups[g].standings.Left(id)
	}
	r.overall.Left(id)
	delete(r.nodes, id)
	// With a new epoch, the node can tell whether the notice that it was given up is newer than its last greeting.
	r.epoch++
	r.do.Strike(id)
}

// Renewed reports that a node answered a renewal.
func (r *Record) Renewed(id Peer) { r.nodes[id].answered = true }

// RenewSoon renews a lease as soon as the last renewal has been answered.
func (r *Record) RenewSoon(id Peer) { r.nodes[id].renewSoon = true }

// Fenced reports that a node answered the fences up to an epoch.
func (r *Record) Fenced(id Peer, epoch uint64) {
	r.nodes[id].fenced = max(r.nodes[id].fenced, min(epoch, r.epoch))
}

// Started reports that a node began an attempt for a task. One that is not the current attempt is killed.
func (r *Record) Started(id Peer, t int, a Attempt) {
	if !r.known(a) {
		return
	}
	st := &r.subtasks[a.Subtask]
	if st.State == StateRunning && st.Node == id && st.Attempts == a.Number {
		return
	}
	// After a restart, the attempt that was running when the record was saved is still current.
	resumed := st.place == inDoubt && st.Node == id && a.Number == st.Attempts
	if st.State != StateQueued || a.Number <= st.Attempts && !resumed {
		if st.State.Ended() {
			r.spend(a)
		}
		r.do.Kill(id, a)
		return
	}
	if t != st.Task {
		r.withdraw(a.Subtask)
	}
	r.change(a.Subtask, func(st *subtask) { st.State, st.place, st.Node, st.Attempts = StateRunning, inBacklog, id, a.Number })
	r.do.Save(a.Subtask)
}

// Finished reports how an attempt ended, and returns whether that is the subtask's recorded result.
// The node may be told to drop the attempt once every Save so far is on disk.
func (r *Record) Finished(id Peer, a Attempt, outcome Outcome) (recorded bool) {
	if !r.known(a) || r.subtasks[a.Subtask].State.Ended() {
		return false
	}
	st := &r.subtasks[a.Subtask]
	runsHere := st.State == StateRunning && st.Node == id && st.Attempts == a.Number
	current := runsHere || st.State == StateQueued && a.Number > st.Attempts
	switch {
	case outcome == Succeeded:
		// The first success wins, even from an attempt that was given up for lost.
		if st.State == StateRunning && !runsHere {
			r.do.Kill(st.Node, Attempt{a.Subtask, st.Attempts})
		}
		r.groupOf(a.Subtask).standings.Succeeded(id)
		r.overall.Succeeded(id)
		r.end(a.Subtask, StateDone)
	case !current:
		return false
	case outcome == BadInput:
		r.end(a.Subtask, StateFailed)
	case r.judge(id, a.Subtask, outcome):
		r.runAgain(a)
		return false
	case outcome == Lost:
		r.withdraw(a.Subtask)
		r.lose(a)
		return false
	case st.Failures < r.tasks[st.Task].Retries:
		st.Failures++
		r.runAgain(a)
		return false
	default:
		r.end(a.Subtask, StateFailed)
	}
	st.Node, st.Attempts = id, max(st.Attempts, a.Number)
	return true
}

func (r *Record) runAgain(a Attempt) {
	r.subtasks[a.Subtask].Attempts = a.Number
	r.withdraw(a.Subtask)
	r.requeue(a.Subtask)
	r.do.Save(a.Subtask)
}

func (r *Record) renew(now time.Duration, id Peer) {
	m := r.nodes[id]
	m.renewed, m.answered, m.renewSoon = now, false, false
	r.do.Renew(id)
}

// keepLeases renews leases, and gives up the nodes whose leases have run out. It renews one only after the last renewal was
// answered. Otherwise renewals could queue up on the way to a silent node, and extend its lease after its work had moved.
func (r *Record) keepLeases(now time.Duration) {
	if pause := now - r.flushed; pause > longestPause {
		// This process was not running, so the nodes' answers may be waiting to be read.
		for _, m := range r.nodes {
			if !m.answered {
				m.renewed = min(now, m.renewed+pause)
			}
		}
	}
	if now-r.leasesSeen < leaseGrain {
		return
	}
	every, allowed := r.renewals()
	if !allowed {
		return
	}
	r.leasesSeen = now
	for _, id := range r.nodesWhere(func(m *enrolledNode) bool { return m.answered && (m.renewSoon || now-m.renewed >= every) }) {
		r.renew(now, id)
	}
	for _, id := range r.nodesWhere(func(m *enrolledNode) bool { return now-m.renewed >= Lease+margin }) {
		r.NodeGone(id)
	}
}
