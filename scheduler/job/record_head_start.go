package job

import (
	"slices"
	"time"
)

const (
	// A head start lasts at most longestHeadStart, and at most headStartShare of the job's longest subtask.
	longestHeadStart = time.Second
	headStartShare   = 0.1
	// enoughLead is how long after its admission a task has had its chance at a node.
	enoughLead = 100 * time.Millisecond
)

// A job's managers race for the slots that are free at its start. A node can put the task with the longest subtasks first only
// once that has arrived, and by then short ones may be in every slot. So a task is admitted to a node only after those with
// clearly longer subtasks have started there, or have shown that they will not come.

// headStart is the longest work that each node still expects.
type headStart struct {
	anywhere float64
	on       map[Peer]float64
}

func (r *Record) beginHeadStart(now time.Duration) {
	var longest float64
	for _, g := range r.groups {
		longest = max(longest, g.mostWork)
	}
	r.headStartEnds = now + min(longestHeadStart, asDuration(headStartShare*longest))
}

func (r *Record) reviewHeadStart(now time.Duration) {
	if r.headStart = (headStart{}); now >= r.headStartEnds {
		return
	}
	r.headStart.on = map[Peer]float64{}
	for t, tk := range r.tasks {
		// Under MostOut, the tasks that are held back may have all the room.
		if tk.lent == 0 && (len(tk.backlog) == 0 || tk.manager == managing && r.mostOut != nil) {
			continue
		}
		work, enlisted := r.groups[tk.Group].mostWork, false
		for id, m := range r.nodes {
			if m.tasks[t] == 0 {
				continue
			}
			enlisted = true
			if u := m.usage(tk.Group); u.running == 0 && (m.tasks[t] == wanted || now < u.admittedAt+enoughLead) {
				r.headStart.on[id] = max(r.headStart.on[id], work)
			}
		}
		if !enlisted {
			r.headStart.anywhere = max(r.headStart.anywhere, work)
		}
	}
}

// mayAdmit leaves out the nodes at which a task has to wait for another's head start.
func (r *Record) mayAdmit(t int, nodes []Peer) []Peer {
	return slices.DeleteFunc(nodes, func(id Peer) bool {
		return max(r.headStart.anywhere, r.headStart.on[id]) > clearlyLonger*r.groups[r.tasks[t].Group].mostWork
	})
}
