package job

import "slices"

// A doubt is a set of subtasks that may have started without the request manager's knowing, as after a restart or the loss of a
// service manager. Lending them again could run them twice at once. So they are held back until each node that may have them has
// answered a fence at this epoch, or is gone. A node reports its starts before it answers, and starts nothing under an older grant
// afterwards, so whatever is still queued then is safe to lend.
type doubt struct {
	epoch    uint64
	nodes    []Peer
	subtasks []int
	// sent means that the service manager says that it sent the attempts to the node, so those that never started count as lost.
	sent bool
	// blind means that some node cannot say what it began, so each subtask skips a number that may have been used.
	blind bool
}

type groupOnNode struct {
	group int
	node  Peer
}

// InDoubt reports whether a subtask is held back until the Awaited node has answered.
func (r *Record) InDoubt(subtask int) bool { return r.waits(r.next(subtask), inDoubt) }

// Awaited returns a node that must answer, or outlast its lease, before some subtasks can be lent again.
func (r *Record) Awaited() (node Peer, ok bool) {
	for _, d := range r.doubts {
		if len(d.nodes) > 0 {
			return d.nodes[0], true
		}
	}
	return "", false
}

// Settled reports whether every number that a lost node may have used has been passed to Save.
// Until then a node that was struck off must stay on disk, or a restart could use one of them again.
func (r *Record) Settled() bool {
	return len(r.doubts) == 0 && !slices.ContainsFunc(r.tasks, func(tk task) bool { return len(tk.unaccounted) > 0 })
}

// Given reports whether a node can have been given an attempt. If not, the caller should ignore what the node says of it.
func (r *Record) Given(id Peer, a Attempt) bool {
	if !r.known(a) {
		return false
	}
	st := &r.subtasks[a.Subtask]
	admitted, fromBefore := r.given[groupOnNode{r.tasks[st.Task].Group, id}], r.given[groupOnNode{EveryGroup, id}]
	switch {
	case a.Number == st.Attempts && st.State == StateRunning:
		return st.Node == id
	case a.Number <= st.Attempts:
		return admitted || fromBefore || r.resumed
	case fromBefore && (st.place == inDoubt || st.State.Ended()):
		// A run without MayLend can leave several numbers unsaved.
		return true
	}
	mayBeLent := st.State.Ended() || st.State == StateQueued && st.place != inBacklog
	return admitted && mayBeLent && a == r.next(a.Subtask)
}

// Account takes the Spent and Blank of a node's answer to a greeting, so that no number which the node has used is used again. It
// must come before NodeUp, which settles the doubts about that node.
func (r *Record) Account(id Peer, spent []Attempt, blank bool) {
	for _, a := range spent {
		if !r.Given(id, a) || a.Number <= r.subtasks[a.Subtask].Attempts {
			continue
		}
		if r.subtasks[a.Subtask].State.Ended() {
			r.spend(a)
		} else {
			r.withdraw(a.Subtask)
			r.lose(a)
		}
	}
	if blank {
		r.loseTrackOf(id)
	}
}

// spend keeps a number from being used again.
func (r *Record) spend(a Attempt) {
	if st := &r.subtasks[a.Subtask]; a.Number > st.Attempts {
		st.Attempts = a.Number
		r.do.Save(a.Subtask)
	}
}

// skip passes over the next attempt number of a subtask in doubt, at most once for each doubt.
func (r *Record) skip(s int) {
	if st := &r.subtasks[s]; !st.skipped {
		if st.skipped = true; r.skipped != nil {
			r.skipped(r.next(s))
		}
		r.spend(r.next(s))
	}
}

// loseTrackOf notes that a node will never say what it began since it was last heard.
func (r *Record) loseTrackOf(id Peer) {
	m := r.nodes[id]
	for i := range r.doubts {
		if d := &r.doubts[i]; m.fenced < d.epoch && slices.Contains(d.nodes, id) {
			d.blind = true
		}
	}
	for t, admission := range m.tasks {
		if tk := &r.tasks[t]; admission == admitted && !slices.Contains(tk.unaccounted, id) {
			tk.unaccounted = append(tk.unaccounted, id)
		}
	}
}

// doubtLent is for subtasks that a task's manager may have sent to any of its nodes.
func (r *Record) doubtLent(t int, subtasks []int) {
	nodes := r.nodesWhere(func(m *enrolledNode) bool { return m.tasks[t] == admitted })
	r.doubt(t, doubt{nodes: nodes, subtasks: subtasks, blind: len(r.tasks[t].unaccounted) > 0})
}

// doubt holds d's subtasks back, and fences task t on d's nodes with a new epoch.
func (r *Record) doubt(t int, d doubt) {
	r.epoch++
	d.epoch = r.epoch
	for _, id := range d.nodes {
		// A node that is not linked is fenced by its next greeting.
		if m := r.nodes[id]; m != nil && m.linked {
			r.do.Fence(id, t, r.epoch)
		}
	}
	for _, s := range d.subtasks {
		r.change(s, func(st *subtask) { st.place, st.doubt, st.skipped = inDoubt, d.epoch, false })
	}
	if len(d.subtasks) > 0 {
		r.doubts = append(r.doubts, d)
	}
}

func (r *Record) settleDoubts() {
	unsettled := r.doubts[:0]
	for _, d := range r.doubts {
		d.nodes = slices.DeleteFunc(d.nodes, func(id Peer) bool { return r.nodes[id] == nil || r.nodes[id].fenced >= d.epoch })
		if len(d.nodes) > 0 {
			unsettled = append(unsettled, d)
			continue
		}
		for _, s := range d.subtasks {
			if st := &r.subtasks[s]; st.place == inDoubt && st.doubt == d.epoch {
				r.settle(s, d)
			}
		}
	}
	r.doubts = unsettled
}

func (r *Record) settle(s int, d doubt) {
	switch st := &r.subtasks[s]; {
	case st.State.Ended():
		if st.place = inBacklog; d.sent || d.blind {
			r.skip(s)
		}
	case d.sent && !st.skipped:
		r.lose(r.next(s))
	default:
		// A subtask that was saved as running has had no later attempt, so it need skip no number.
		if d.blind && st.Node == "" {
			r.skip(s)
		}
		r.requeue(s)
	}
}
