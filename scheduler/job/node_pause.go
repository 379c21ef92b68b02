package job

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// MaxPause is how long after the end of its lease a paused command is killed.
	MaxPause = 10 * time.Minute
	// lateness is how long after the node's last answer a renewal may arrive and still give a whole lease.
	// The request manager sent it no sooner than that answer, and gives the node up Lease+margin after sending it.
	// So however late it arrives, the commands stand still before they start elsewhere.
	lateness = margin - time.Second
)

// PauseActions is what a service node does to keep commands through a lapse of their lease.
// A paused command that gets a Stop must end without running again.
type PauseActions interface {
	Pause(job Key, a Attempt)
	Thaw(job Key, a Attempt)
}

// PauseWith makes the node pause commands when their lease runs out, if their request manager Thaws.
func (n *Node) PauseWith(actions PauseActions) { n.pauser = actions }

func (n *Node) thaws(j *tenant) bool { return n.pauser != nil && j.greeting.Thaws }

// Pauses reports whether the job's commands would be paused, and not stopped, if its lease ran out now.
// A request manager that keeps no record, and whose link has broken, has most likely gone for good.
func (n *Node) Pauses(key Key) bool {
	j := n.jobs[key]
	return j != nil && n.thaws(j) && (j.linked || j.greeting.Durable)
}

func (n *Node) pause(key Key) {
	j := n.jobs[key]
	since := j.leaseEnds
	j.leaseEnds = 0
	n.hangUpAll(j, ErrNoLease)
	for _, a := range j.held() {
		_, paused := j.paused[a]
		if r := j.attempts[a]; r.outcome == Unfinished && !r.lapsed && !r.unwanted && !paused {
			j.paused[a] = since
			n.pauser.Pause(key, a)
		}
	}
}

// Paused returns the attempts that wait for a Thaw or a Drop. The caller sends them after each answer to a renewal.
func (n *Node) Paused(key Key) []Attempt {
	return slices.SortedFunc(maps.Keys(n.jobs[key].paused), compareAttempts)
}

// Thaw lets a paused attempt go on. Without a lease it does nothing: the order may have been sent before the subtask was given to
// another node.
func (n *Node) Thaw(now time.Duration, key Key, a Attempt) {
	n.expire(now, key)
	j := n.jobs[key]
	if _, paused := j.paused[a]; paused && j.leaseEnds != 0 {
		delete(j.paused, a)
		n.pauser.Thaw(key, a)
	}
}

// GivenUp reports that a request manager gave this node's work to others while it could not reach it.
// The paused commands are stopped, unless the node has been greeted since.
func (n *Node) GivenUp(now time.Duration, key Key, by Rank) {
	if j := n.jobs[key]; j != nil && j.greeting.compare(by) < 0 {
		n.expire(now, key)
		n.stopPaused(key, now)
	}
}

// stopPaused gives up on the commands that have been paused since a time, or longer.
func (n *Node) stopPaused(key Key, since time.Duration) {
	j := n.jobs[key]
	for _, a := range n.Paused(key) {
		if j.paused[a] <= since {
			j.attempts[a].lapsed = true
			n.stop(key, a)
		}
	}
}

func (j *tenant) pausedTooLong(now time.Duration) bool {
	for _, since := range j.paused {
		if now-since >= MaxPause {
			return true
		}
	}
	return false
}

// Suspended reports that the machine slept for a time that the caller's clock left out.
func (n *Node) Suspended(slept time.Duration) {
	for key, j := range n.jobs {
		if n.SleepsAlong(key) {
			continue
		}
		if j.answered -= slept; j.leaseEnds != 0 {
			j.leaseEnds = cmp.Or(j.leaseEnds-slept, -1)
		}
		for a := range j.paused {
			j.paused[a] -= slept
		}
	}
}

// SleepsAlong reports whether all that could move the job's work is suspended with this machine, so that its lease stands still too.
func (n *Node) SleepsAlong(key Key) bool {
	j := n.jobs[key]
	return j != nil && j.greeting.Local && !j.greeting.Kept
}
