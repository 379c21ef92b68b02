package job

import (
	"slices"
	"time"
)

// recallEvery is the least time between two recalls from one task, which may have nothing to spare.
const recallEvery = 100 * time.Millisecond

// ManagerUp reports that a peer took the task.
func (r *Record) ManagerUp(t int) { r.tasks[t].manager = managing }

// ManagerDown reports that the task has no manager. Commands that it started run on.
func (r *Record) ManagerDown(t int) {
	var lent []int
	for s := range r.subtasks {
		if r.isLent(t, r.next(s)) {
			lent = append(lent, s)
		}
	}
	r.doubtLent(t, lent)
	r.forgetManager(t)
}

func (r *Record) forgetManager(t int) {
	for _, m := range r.nodes {
		delete(m.tasks, t)
	}
	tk := &r.tasks[t]
	tk.manager, tk.idle, tk.recalling, tk.limits, tk.aside, tk.unaccounted = noManager, false, false, nil, nil, nil
}

// Enlist reports that the task's manager wants to use a machine. The record answers with Enrol, if the machine is new to the job,
// and then with Admit or Dismiss.
func (r *Record) Enlist(now time.Duration, t int, machine Machine) {
	m := r.enrol(now, machine.ID)
	m.tasks[t], m.speed, r.tasks[t].admitting = wanted, machine.Speed, true
	delete(m.interrupted, t)
	r.groups[r.tasks[t].Group].standings.Joined(now, machine.ID)
	r.overall.Joined(now, machine.ID)
	if u := m.usage(r.tasks[t].Group); u.peakAt == never {
		u.peak, u.peakAt = machine.Slots, now
	}
}

// Doubt reports that the task's manager lost its session with a node, to which it had sent these attempts. Those that have not
// been reported as started are held back until the node has answered a fence, or is gone.
func (r *Record) Doubt(t int, node Peer, sent []Attempt) {
	d := doubt{nodes: []Peer{node}, sent: true}
	if m := r.nodes[node]; m != nil {
		if delete(m.tasks, t); m.interrupted[t] == admitted {
			d.sent, d.blind = false, true
		}
	}
	r.tasks[t].unaccounted = slices.DeleteFunc(r.tasks[t].unaccounted, func(id Peer) bool { return id == node })
	for _, a := range sent {
		if r.isLent(t, a) {
			d.subtasks = append(d.subtasks, a.Subtask)
		}
	}
	r.doubt(t, d)
}

// Returned reports the answer to a Recall.
func (r *Record) Returned(t int, attempts []Attempt) {
	r.tasks[t].recalling = false
	for _, a := range attempts {
		if r.isLent(t, a) {
			r.requeue(a.Subtask)
		}
	}
}

// Idle reports that the task's manager was offered a slot and had nothing to put in it.
func (r *Record) Idle(t int) { r.tasks[t].idle = true }

func (r *Record) isLent(t int, a Attempt) bool {
	return r.waits(a, withManager) && r.subtasks[a.Subtask].Task == t
}

func (r *Record) waits(a Attempt, at place) bool {
	return r.known(a) && r.next(a.Subtask) == a && r.subtasks[a.Subtask].State == StateQueued && r.subtasks[a.Subtask].place == at
}

// serve gives a task what it lacks: a manager, its backlog, nodes, or a sibling's work.
func (r *Record) serve(now time.Duration, t int) {
	tk := &r.tasks[t]
	switch {
	case tk.manager == managing && r.groups[tk.Group].open == 0:
		r.do.Discharge(t)
		r.forgetManager(t)
	case tk.manager == managing:
		r.lend(t)
		r.admit(now, t)
		if tk.idle {
			r.recallFor(now, t)
		}
	case tk.manager == noManager && slices.ContainsFunc(tk.backlog, func(s int) bool { return r.due(t, s) }):
		tk.manager = appointing
		r.do.Appoint(t)
	case tk.manager == noManager:
		// Each subtask in the backlog has ended, moved or is asleep, so the list need not be searched again.
		tk.backlog = nil
	}
}

func (r *Record) inBacklogOf(t, s int) bool {
	return r.waits(r.next(s), inBacklog) && r.subtasks[s].Task == t
}

func (r *Record) lend(t int) {
	tk := &r.tasks[t]
	var attempts []Attempt
	room := len(tk.backlog)
	if r.mostOut != nil {
		room = r.mostOut() - r.out
	}
	heldBack, seen := tk.backlog[:0], 0
	for ; seen < len(tk.backlog) && len(attempts) < room; seen++ {
		switch s := tk.backlog[seen]; {
		case !r.due(t, s):
		case r.mayLend != nil && !r.mayLend(s):
			heldBack = append(heldBack, s)
		default:
			r.change(s, func(st *subtask) { st.place = withManager })
			r.tellAvoided(t, s)
			attempts = append(attempts, r.next(s))
		}
	}
	// The rest of the backlog, which may be long, stays where it is.
	tk.backlog = tk.backlog[seen-len(heldBack):]
	copy(tk.backlog, heldBack)
	if len(attempts) > 0 {
		tk.idle = false
		r.do.Lend(t, attempts)
	}
}

func (r *Record) admit(now time.Duration, t int) {
	if !r.tasks[t].admitting {
		return
	}
	ready := r.nodesWhere(func(m *enrolledNode) bool { return m.linked && m.tasks[t] == wanted })
	count := len(ready)
	ready = r.mayAdmit(t, ready)
	r.tasks[t].admitting = len(ready) < count
	for _, id := range ready {
		r.nodes[id].tasks[t], r.given[groupOnNode{r.tasks[t].Group, id}] = admitted, true
		r.nodes[id].usage(r.tasks[t].Group).admittedAt = now
		r.epoch++
		r.do.Admit(t, id, r.epoch)
	}
}

// recallFor asks the sibling with the most waiting work for half of it.
func (r *Record) recallFor(now time.Duration, idle int) {
	fullest := -1
	for _, t := range r.groups[r.tasks[idle].Group].tasks {
		if tk := &r.tasks[t]; tk.lent > 0 && !tk.idle && (fullest < 0 || tk.lent > r.tasks[fullest].lent) {
			fullest = t
		}
	}
	if fullest >= 0 && !r.tasks[fullest].recalling && now >= r.tasks[fullest].spared {
		r.tasks[fullest].recalling, r.tasks[fullest].spared = true, now+recallEvery
		r.do.Recall(fullest, (r.tasks[fullest].lent+1)/2)
	}
}
