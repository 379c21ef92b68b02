package job

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/orthant/orthant/scheduler/internal/blame"
)

// maxUnsaved is how far an attempt's number may be ahead of the last one on record. A crash cannot lose that many.
const maxUnsaved = 1024

// State is where a subtask stands.
type State uint8

// The states. Job records store these numbers.
const (
	StateQueued State = iota
	StateRunning
	StateDone
	StateFailed
	StateCancelled
)

// Ended reports whether the subtask has its one recorded result.
func (s State) Ended() bool { return s >= StateDone }

// Progress is the part of a subtask that must survive a restart.
type Progress struct {
	State State
	// Task holds the subtask now. It may be a sibling of the one that it began in.
	Task int
	// Attempts is the number of the last attempt given out.
	Attempts, Failures, Losses int
	Node                       Peer
}

// Task is a run of subtasks under one service manager. The tasks of one Group
// were cut from one list, so they may take over each other's subtasks.
type Task struct {
	Group, First, Count, Retries int
}

// RecordActions is what a request manager does.
type RecordActions interface {
	// Save notes that a subtask's Progress must go to disk.
	Save(subtask int)

	// Appoint starts phase 1 for a task, and ends in ManagerUp or ManagerDown.
	Appoint(task int)
	// Lend gives the task's manager attempts to place.
	Lend(task int, attempts []Attempt)
	// Recall asks the task's manager to give back up to count attempts, whichever it can spare, and ends in Returned.
	Recall(task, count int)
	// Withdraw tells the task's manager to drop one subtask. No answer comes.
	Withdraw(task, subtask int)
	Limit(task int, mostWork map[Peer]float64)
	// Admit grants the task's manager one session with a node that it has enlisted, and that has answered a greeting.
	Admit(task int, node Peer, epoch uint64)
	// Dismiss tells the task's manager that it cannot use a node.
	Dismiss(task int, node Peer)
	// Discharge ends the service of the task's manager. No ManagerDown follows.
	Discharge(task int)

	// Enrol makes a node part of the job, for all its tasks. It stores the node's name, and only then greets it: a restart asks
	// only the stored nodes what they run, and would lend again what any other had started. It greets the node again after each
	// NodeDown, until Strike.
	Enrol(node Peer)
	// Strike undoes Enrol. The node's name must stay on disk until the record is Settled.
	Strike(node Peer)
	Renew(node Peer)
	// Fence tells a node to refuse the task's grants up to an epoch, and ends in Fenced.
	Fence(node Peer, task int, epoch uint64)
	Kill(node Peer, attempt Attempt)
}

// RecordConfig describes a job, new or read back from disk.
type RecordConfig struct {
	Tasks []Task
	// Progress has an entry for each subtask.
	Progress []Progress
	// Nodes were enrolled before a restart, and may still hold attempts.
	Nodes []Peer
	// Epoch is above every epoch of an earlier run of the job. Otherwise a grant from that run would pass this run's greeting, and
	// its holder could start attempts that have been lent again.
	Epoch   uint64
	Work    func(subtask int) float64
	Actions RecordActions
	// Blame, if set, steers retries away from the nodes that failed them, and sets broken nodes aside.
	Blame BlameActions
	// Renewals, if set, says how often leases are renewed, and whether that is allowed at this instant.
	// While it is not, no node is given up either, since another request manager may be renewing its lease.
	Renewals func() (every time.Duration, allowed bool)
	// MayLend, if set, holds a subtask's next attempt back while it returns false. It is asked again at each Flush, so it is for
	// short waits, such as for the disk.
	MayLend func(subtask int) bool
	// Ready, if set, is for long waits, such as for an earlier stage. A subtask that is not ready is not lent, and does not get
	// its task a manager. After a no it is not asked about again until Wake.
	Ready func(subtask int) bool
	// MostOut, if set, bounds Out.
	MostOut func() int
	// Skipped, if set, hears of each attempt number that is passed over because a node may have used it without saying so.
	Skipped func(Attempt)
	// LongestFirst lends the longest subtasks first, where MostOut leaves no room for all.
	LongestFirst bool
	// Ranked is as in ManagerConfig. It gives the tasks with the longest subtasks a head start.
	Ranked bool
}

// Record is the request manager's view of a job. It alone numbers attempts and records results, and it keeps two rules.
//
// No two executions of a subtask share a number. Results, stored output and kills name an attempt by its number alone, so one
// execution could be taken for the other. Where a lost node may have used a number, that number is skipped.
//
// No two attempts of a subtask run at once. A subtask that may have started somewhere is not lent again until that node has said
// what it holds, is known to be gone, or has let its lease run out.
type Record struct {
	do       RecordActions
	work     func(subtask int) float64
	subtasks []subtask
	tasks    []task
	groups   []group
	nodes    map[Peer]*enrolledNode
	doubts   []doubt
	epoch    uint64
	counts   [StateCancelled + 1]int
	flushed  time.Duration
	// leasesSeen is when the leases were last gone through.
	leasesSeen time.Duration
	renewals   func() (every time.Duration, allowed bool)

	mayLend func(subtask int) bool
	ready   func(subtask int) bool
	mostOut func() int
	out     int
	// given has each node that may have been given attempts of a group in this run. The nodes of earlier runs are under EveryGroup.
	given map[groupOnNode]bool
	// resumed is set if an earlier run gave out attempts, to nodes that may no longer be known.
	resumed bool

	headStart     headStart
	headStartEnds time.Duration

	blame         BlameActions
	histories     map[int]*history
	historiesSeen time.Duration
	// overall takes each group for one subtask. It catches a machine that fails many groups, each too small to show that.
	overall blame.Standings[Peer]
	skipped func(Attempt)
}

type subtask struct {
	Progress
	// place says where a queued subtask waits. One that was cancelled can be inDoubt too.
	place place
	// skipped is set once the attempt number that is in doubt has been passed over.
	skipped bool
	// asleep is set while it is left out of its task's backlog.
	asleep bool
	// doubt is the epoch of the doubt that holds the subtask back.
	doubt uint64
}

type place uint8

const (
	inBacklog place = iota
	withManager
	// inDoubt: it may have started on a node that has not said so yet.
	inDoubt
)

type task struct {
	Task
	manager   managerState
	backlog   []int
	lent      int
	idle      bool
	recalling bool
	// admitting is set when a node that the manager wants may have become ready for it.
	admitting bool
	// spared is the time before which the task gets no further Recall.
	spared time.Duration
	limits map[Peer]float64
	// aside is what the manager was last told to set aside.
	aside []Peer
	// unaccounted has the nodes that vanished, or lost their memory, until the manager says what it had sent them.
	unaccounted []Peer
}

type managerState uint8

const (
	noManager managerState = iota
	appointing
	managing
)

type group struct {
	// tasks lists the group's tasks.
	tasks       []int
	open        int
	waitingWork float64
	mostWork    float64
	standings   blame.Standings[Peer]
}

// NewRecord resumes or starts a job. Nothing is lent until each of c.Nodes has said what it holds, or has been given up.
func NewRecord(now time.Duration, c RecordConfig) *Record {
	r := &Record{do: c.Actions, work: c.Work, epoch: c.Epoch, nodes: map[Peer]*enrolledNode{}, flushed: now, blame: c.Blame, histories: map[int]*history{}}
	r.skipped = c.Skipped
	if r.renewals = c.Renewals; r.renewals == nil {
		r.renewals = func() (time.Duration, bool) { return RenewEvery, true }
	}
	r.mayLend, r.ready, r.mostOut, r.given = c.MayLend, c.Ready, c.MostOut, map[groupOnNode]bool{}
	r.groups = make([]group, c.Tasks[len(c.Tasks)-1].Group+1)
	for i, t := range c.Tasks {
		r.tasks, r.groups[t.Group].tasks = append(r.tasks, task{Task: t}), append(r.groups[t.Group].tasks, i)
	}
	r.subtasks = make([]subtask, len(c.Progress))
	var doubted []int
	for s, progress := range c.Progress {
		r.subtasks[s] = subtask{Progress: progress}
		if !progress.State.Ended() {
			r.subtasks[s].State = StateQueued
		}
		if !progress.State.Ended() || progress.State == StateCancelled && len(c.Nodes) > 0 {
			doubted = append(doubted, s)
		}
		r.resumed = r.resumed || progress.Attempts > 0
		r.count(s, +1)
		g := r.groupOf(s)
		g.mostWork = max(g.mostWork, r.work(s))
	}
	for _, node := range c.Nodes {
		r.enrol(now, node)
		r.given[groupOnNode{EveryGroup, node}] = true
	}
	if c.LongestFirst && c.MostOut != nil {
		slices.SortFunc(doubted, func(a, b int) int { return longerFirst(r.work, a, b) })
	}
	if c.Ranked {
		r.beginHeadStart(now)
	}
	r.doubt(0, doubt{nodes: c.Nodes, subtasks: doubted})
	return r
}

// Progress returns where a subtask stands.
func (r *Record) Progress(subtask int) Progress { return r.subtasks[subtask].Progress }

// Count returns the number of subtasks in a state.
func (r *Record) Count(state State) int { return r.counts[state] }

// Ended reports whether every subtask has ended.
func (r *Record) Ended() bool { return r.counts[StateQueued]+r.counts[StateRunning] == 0 }

// Epoch is the latest epoch. A node that is greeted with it shuts out every grant made so far.
func (r *Record) Epoch() uint64 { return r.epoch }

// Cancel ends every subtask that has not ended. The caller then closes the job on its managers and nodes.
func (r *Record) Cancel() {
	clear(r.histories)
	for s := range r.subtasks {
		if !r.subtasks[s].State.Ended() {
			r.change(s, func(st *subtask) { st.State = StateCancelled })
			r.do.Save(s)
		}
	}
}

// GiveUp fails the waiting subtasks of a task, and returns them.
func (r *Record) GiveUp(t int) (failed []int) {
	for s := range r.subtasks {
		if st := &r.subtasks[s]; st.State == StateQueued && st.Task == t && st.place != inDoubt {
			failed = append(failed, s)
			r.end(s, StateFailed)
		}
	}
	return failed
}

// CancelSubtasks ends those of the subtasks that have not ended, and kills their commands. The others go on.
func (r *Record) CancelSubtasks(subtasks []int) { r.Conclude(subtasks, StateCancelled) }

// Retry queues the failed and cancelled subtasks again, and returns how many there were.
func (r *Record) Retry() (requeued int) {
	for s := range r.subtasks {
		if r.RetrySubtask(s) {
			requeued++
		}
	}
	return requeued
}

// RetrySubtask queues a subtask again if it failed or was cancelled, and reports whether it did.
func (r *Record) RetrySubtask(s int) bool {
	if state := r.subtasks[s].State; state != StateFailed && state != StateCancelled {
		return false
	}
	r.Repeat(s)
	return true
}

// Flush acts on the events so far, and on the time.
func (r *Record) Flush(now time.Duration) {
	r.keepLeases(now)
	r.settleDoubts()
	r.limitSlowNodes(now)
	r.flushed = now
	r.reviewNodes(now)
	r.reviewHeadStart(now)
	for t := range r.tasks {
		r.serve(now, t)
	}
}

// next is the attempt that a queued subtask is lent as.
func (r *Record) next(s int) Attempt { return Attempt{Subtask: s, Number: r.subtasks[s].Attempts + 1} }

// known reports whether an attempt that a peer names can be one of the job's. It refuses a number far ahead of the record, which
// would leave none for the attempts after it.
func (r *Record) known(a Attempt) bool {
	return a.Subtask >= 0 && a.Subtask < len(r.subtasks) && a.Number > 0 && a.Number <= r.subtasks[a.Subtask].Attempts+maxUnsaved
}

func (r *Record) groupOf(s int) *group { return &r.groups[r.tasks[r.subtasks[s].Task].Group] }

// count adds a subtask to the tallies, or takes it out.
func (r *Record) count(s, sign int) {
	st, g := &r.subtasks[s], r.groupOf(s)
	r.counts[st.State] += sign
	if !st.State.Ended() {
		g.open += sign
	}
	if st.State == StateRunning || st.State == StateQueued && st.place != inBacklog {
		r.out += sign
	}
	if st.State == StateQueued {
		g.waitingWork += float64(sign) * r.work(s)
		if st.place == withManager {
			r.tasks[st.Task].lent += sign
		}
	}
	if st.State == StateRunning {
		r.nodes[st.Node].track(s, r.tasks[st.Task].Group, sign)
		g.standings.Running(st.Node, sign)
		r.overall.Running(st.Node, sign)
	}
}

// change edits a subtask, and keeps the tallies right. Each edit to a field that count reads must go through it, unless it leaves
// the tallies as they are.
func (r *Record) change(s int, edit func(*subtask)) {
	r.count(s, -1)
	edit(&r.subtasks[s])
	r.count(s, +1)
}

// requeue gives a subtask to a sibling task with an idle slot, or else back to its own.
func (r *Record) requeue(s int) {
	to := r.subtasks[s].Task
	if !r.tasks[to].idle {
		siblings := r.groupOf(s).tasks
		if idle := slices.IndexFunc(siblings, func(t int) bool { return r.tasks[t].idle }); idle >= 0 {
			to = siblings[idle]
		}
	}
	r.change(s, func(st *subtask) {
		st.State, st.place, st.Task, st.Node, st.asleep = StateQueued, inBacklog, to, "", false
	})
	r.tasks[to].backlog = append(r.tasks[to].backlog, s)
}

// withdraw takes a subtask back from the manager that may still queue it.
func (r *Record) withdraw(s int) {
	if st := &r.subtasks[s]; st.State == StateQueued && st.place == withManager {
		r.do.Withdraw(st.Task, s)
	}
}

func (r *Record) end(s int, state State) {
	r.withdraw(s)
	delete(r.histories, s)
	r.change(s, func(st *subtask) { st.State, st.place = state, inBacklog })
	r.do.Save(s)
}

// lose counts an attempt that went down with its machine.
func (r *Record) lose(a Attempt) {
	st := &r.subtasks[a.Subtask]
	st.Attempts = a.Number
	if st.Losses++; st.Losses >= MaxLosses {
		r.end(a.Subtask, StateFailed)
		return
	}
	r.requeue(a.Subtask)
	r.do.Save(a.Subtask)
}

// sortedKeys keeps the state machines deterministic, so that a seed replays a fault.
func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
