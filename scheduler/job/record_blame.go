package job

import (
	"slices"
	"time"
)

const (
	// MaxMoves is how many machines a subtask that never starts is tried on, unless some other is running its siblings.
	MaxMoves = 16
	// MaxAvoided bounds the machines that one subtask keeps away from. Past it the oldest is forgotten.
	MaxAvoided = 128
	// avoidFor is how long a subtask waits for a machine that has not failed it, when none is in sight.
	avoidFor = 10 * time.Second
)

// BlameActions tells service managers which machines to use only if there is no other.
type BlameActions interface {
	// Avoid is for one subtask, and comes before the Lend that it concerns. An empty list lifts it.
	Avoid(task, subtask int, nodes []Peer)
	// SetAside is for all of a task's subtasks, and replaces the one before.
	SetAside(task int, nodes []Peer)
}

// EveryGroup is the Group of a node that is set aside for the whole job.
const EveryGroup = -1

// SetAside is the evidence against a node that fails what others finish.
type SetAside struct {
	Group int
	Node  Peer
	// Failures is how many the node has had in a row.
	Failures, FinishedElsewhere int
}

// history is where an open subtask has gone wrong. It is not stored: after a restart each machine gets another chance.
type history struct {
	// avoided has every node on which an attempt did not succeed, and failedOn those where the command failed or never started.
	avoided, failedOn []Peer
	// told is when the subtask's manager was told to avoid them, or never once that has been lifted.
	told time.Duration
	// failedAt is the time of the last failure, and ran is set once a command has started and failed.
	failedAt time.Duration
	ran      bool
}

func remember(nodes []Peer, id Peer) []Peer {
	if slices.Contains(nodes, id) {
		return nodes
	}
	// A manager may still be reading the old list.
	return append(slices.Clone(nodes[max(0, len(nodes)+1-MaxAvoided):]), id)
}

// SetAside lists the nodes that get no more of a group's work, but for a trial now and then.
func (r *Record) SetAside() (all []SetAside) {
	listed := map[Peer]bool{}
	for _, e := range r.overall.Blamed() {
		listed[e.Machine] = true
		all = append(all, SetAside{Group: EveryGroup, Node: e.Machine, Failures: e.Failures, FinishedElsewhere: e.FinishedElsewhere})
	}
	for g := range r.groups {
		for _, e := range r.groups[g].standings.Blamed() {
			if !listed[e.Machine] {
				all = append(all, SetAside{Group: g, Node: e.Machine, Failures: e.Failures, FinishedElsewhere: e.FinishedElsewhere})
			}
		}
	}
	return all
}

// judge notes an attempt that did not succeed, and reports whether the fault is its machine's, so that the subtask moves without
// using a retry.
func (r *Record) judge(id Peer, s int, outcome Outcome) (free bool) {
	if r.blame == nil {
		return outcome == Unable
	}
	h, standings := r.histories[s], &r.groupOf(s).standings
	if h == nil {
		h = &history{}
		r.histories[s] = h
	}
	h.avoided, h.told = remember(h.avoided, id), never
	if !outcome.failure() {
		return outcome == Unable
	}
	// A manager sends a subtask back to a node that failed it only when there is no other.
	lastResort := slices.Contains(h.failedOn, id)
	onTrial := standings.Failed(r.flushed, id, s, len(h.failedOn) > 0)
	if r.overall.Failed(r.flushed, id, r.tasks[r.subtasks[s].Task].Group, len(h.failedOn) > 0) {
		// The group may fit no other machine, and its command must not run twice on this one.
		onTrial = onTrial || standings.Hopeful(r.flushed, []Peer{id})
	}
	h.failedOn, h.failedAt, h.ran = remember(h.failedOn, id), r.flushed, h.ran || outcome == Failed
	worthMoving := len(h.failedOn) < MaxMoves || len(h.failedOn) < MaxAvoided && standings.Hopeful(r.flushed, h.failedOn)
	return !lastResort && worthMoving && (onTrial || outcome == NeverStarted)
}

// toAvoid returns the nodes that a subtask keeps away from, and since when it has waited for another.
// Going back to a broken node would fail it, so it then prefers one that was only short of something.
func (r *Record) toAvoid(s int, h *history) (nodes []Peer, since time.Duration) {
	if len(h.failedOn) > 0 && (!h.ran || r.groupOf(s).standings.BlamesAll(h.failedOn)) {
		return h.failedOn, h.failedAt
	}
	return h.avoided, h.told
}

// tellAvoided comes before a subtask is lent.
func (r *Record) tellAvoided(t, s int) {
	if h := r.histories[s]; h != nil {
		h.told = r.flushed
		nodes, _ := r.toAvoid(s, h)
		r.blame.Avoid(t, s, nodes)
	}
}

// reviewNodes tells the managers which nodes are set aside.
func (r *Record) reviewNodes(now time.Duration) {
	if r.blame == nil {
		return
	}
	everywhere := r.overall.Review(now)
	for g := range r.groups {
		aside := r.groups[g].standings.Review(now)
		if len(everywhere) > 0 {
			aside = slices.Compact(slices.Sorted(slices.Values(append(aside, everywhere...))))
		}
		for _, t := range r.groups[g].tasks {
			if tk := &r.tasks[t]; tk.manager == managing && !slices.Equal(tk.aside, aside) {
				tk.aside = aside
				r.blame.SetAside(t, aside)
			}
		}
	}
	if now-r.historiesSeen >= time.Second {
		r.historiesSeen = now
		r.liftAvoidance(now)
	}
}

// liftAvoidance keeps a subtask from waiting for hours at a machine that is busy with other jobs, only to fail there too.
func (r *Record) liftAvoidance(now time.Duration) {
	for _, s := range sortedKeys(r.histories) {
		h, t := r.histories[s], r.subtasks[s].Task
		nodes, since := r.toAvoid(s, h)
		if h.told != never && now-since >= avoidFor && r.isLent(t, r.next(s)) && !r.groupOf(s).standings.Hopeful(now, nodes) {
			h.told = never
			r.blame.Avoid(t, s, nil)
		}
	}
}

// Spoil fails a subtask that had succeeded, since its stored result is damaged. Retry then runs it again.
func (r *Record) Spoil(subtask int) {
	if r.subtasks[subtask].State == StateDone {
		r.end(subtask, StateFailed)
	}
}
