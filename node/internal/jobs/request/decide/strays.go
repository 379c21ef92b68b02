package decide

import (
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// leaseOutlasted is how long after a message its node has either read it, or lost its lease.
const leaseOutlasted = job.Lease + job.RenewEvery

// stray is a command that is not wanted, and may still run. Its subtask is not lent until it has ended, or two would run at once.
type stray struct {
	node   job.Peer
	number int
}

// Kill is an action of the job.Record. A node that is not linked misses it, but lists the attempt when it is greeted again.
func (r *run) Kill(id job.Peer, a job.Attempt) {
	n := r.nodes[id]
	if r.isStray(id, a) || n.linked() && n.session.pulls[a] != nil {
		return
	}
	r.strays[a.Subtask] = append(r.strays[a.Subtask], stray{id, a.Number})
	if n.halts() {
		n.send(&wire.ToNode{Kind: &wire.ToNode_Stop{Stop: wire.PackAttempts([]job.Attempt{a})}})
	} else {
		r.drop(id, a)
	}
}

// drop waits for a commit, since the attempt may be one whose result has yet to be stored.
func (r *run) drop(id job.Peer, a job.Attempt) { r.m.next.drops[id] = append(r.m.next.drops[id], a) }

// outwaitDrops is for a node of the first release, which can be told only to drop a command, and never says that it has.
func (s *NodeSession) outwaitDrops(attempts []job.Attempt) {
	r, id := s.run, s.node.id
	for _, a := range attempts {
		if !s.node.halts() && r.isStray(id, a) {
			r.after(leaseOutlasted, func() {
				if s.open() {
					r.endStray(id, a)
				}
			})
		}
	}
}

func (r *run) isStray(id job.Peer, a job.Attempt) bool {
	return slices.Contains(r.strays[a.Subtask], stray{id, a.Number})
}

func (r *run) endStray(id job.Peer, a job.Attempt) {
	r.deleteStrays(a.Subtask, func(other stray) bool { return other == stray{id, a.Number} })
}

func (r *run) endStraysOn(id job.Peer) {
	for s := range r.strays {
		r.deleteStrays(s, func(other stray) bool { return other.node == id })
	}
}

func (r *run) deleteStrays(s int, ended func(stray) bool) {
	if left := slices.DeleteFunc(r.strays[s], ended); len(left) > 0 {
		r.strays[s] = left
	} else {
		delete(r.strays, s)
	}
}

// paused answers a node whose commands stood still when its lease ran out.
func (s *NodeSession) paused(attempts []job.Attempt) {
	r, n := s.run, s.node
	var wanted []job.Attempt
	for _, a := range attempts {
		switch {
		case r.runsOn(n.id, a):
			wanted = append(wanted, a)
		case !r.isStray(n.id, a):
			r.drop(n.id, a)
		}
	}
	if len(wanted) > 0 && r.m.keepers.Leads() {
		n.send(&wire.ToNode{Kind: &wire.ToNode_Thaw{Thaw: wire.PackAttempts(wanted)}})
		// A renewal after a long silence gives no lease, and the thaw is then asked for again after the next.
		r.record.RenewSoon(n.id)
	}
}

// runsOn reports whether an attempt is the current one of its subtask, and that node's.
func (r *run) runsOn(id job.Peer, a job.Attempt) bool {
	if a.Subtask >= r.job.Subtasks {
		return false
	}
	p := r.record.Progress(a.Subtask)
	return p.State == job.StateRunning && p.Node == id && p.Attempts == a.Number
}

// tellGivenUp frees what paused commands hold on a node that will not be greeted again.
func (r *run) tellGivenUp(n *node, epoch uint64, wait time.Duration) {
	r.fleet.GiveUp(n.peer, &wire.GivenUp{Epoch: epoch, Rosters: r.m.keepers.Rosters()}, wait)
}
