package job

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/orthant/orthant/scheduler/internal/blame"
	"github.com/orthant/orthant/space"
)

const (
	// offerLasts is how long a slot stays reserved for a manager that does not answer.
	offerLasts = 5 * time.Second
	// maxUnstored stops a job whose request manager does not store results.
	maxUnstored = 4096
	// maxOutage is how long commands run on while their request manager is known to be down.
	maxOutage = 10 * time.Minute
	// keepResults is how long results wait for a request manager that keeps a record.
	keepResults = 24 * time.Hour
)

// The reasons for which a node refuses or ends a session.
var (
	ErrNoLease    = errors.New("the node holds no lease on this job")
	ErrSpentGrant = errors.New("the grant was used or replaced already")
	ErrLapsed     = errors.New("the manager did not use a reserved slot in time")
	ErrNotOffered = errors.New("the manager started more than the node offered")
	ErrDraining   = errors.New("it is shutting down")
)

// Key names a job on a node.
type Key string

// Session is one manager's use of a node for one task.
type Session struct {
	Job   Key
	Task  int
	Epoch uint64
}

// NodeActions is what a service node does.
type NodeActions interface {
	Offer(s Session, slots int)
	Busy(s Session, why Shortage)
	HangUp(s Session, why error)

	// Start runs a command and tells the request manager so. It ends in Exited, even after Stop.
	Start(s Session, a Attempt)
	Stop(job Key, a Attempt)
	Report(job Key, a Attempt, outcome Outcome)
	// Discard drops what an attempt left behind.
	Discard(job Key, a Attempt)
	// Forget follows the last Discard of a job that is over.
	Forget(job Key)
}

// Node is a service node's side of every job on it. It alone grants its resources, so service managers that know nothing of one
// another cannot overbook it.
//
// It starts a job's commands only while it holds the job's lease, and pauses or stops them when that runs out, since the request
// manager then gives their subtasks to others. It keeps each result until Drop, since it may have the only copy.
type Node struct {
	do       NodeActions
	capacity space.Amounts
	jobs     map[Key]*tenant
	// line holds each claim that wants or has slots, next in turn first.
	line []*claim
	// users are those with a job here, or with recent use. wanting is the buffer of inOrder.
	users    []*user
	wanting  []*claim
	draining bool
	// refusal is why it opens no session for now; see Refuse.
	refusal error
	// maxCommands is 0 unless the node takes care; see TakeCare.
	maxCommands int
	flushed     time.Duration
	// pauser is nil unless the node can pause commands; see PauseWith.
	pauser PauseActions
	// gaps is nil unless the node fills them; see FillGapsWith.
	gaps GapActions
	// idle has the jobs that were forgotten with nothing begun. If one comes back, its Account need not be Blank.
	idle map[Key]bool
}

// tenant is one job on the node.
type tenant struct {
	user           *user
	priority       int
	greeting       Greeting
	linked, closed bool
	// leaseEnds is 0 while there is no lease.
	leaseEnds time.Duration
	// heard and answered are both when the last greeting or renewal came. A suspension of the machine moves only answered back.
	heard, answered time.Duration
	// No grant up to spentEpoch opens a session, nor one up to its task's entry in spentEpochFor.
	spentEpoch    uint64
	spentEpochFor map[int]uint64
	sessions      map[int]*claim
	attempts      map[Attempt]*heldAttempt
	// started is the last attempt begun of each subtask, so that none begins twice.
	started map[int]int
	// unstored is the part of started that the request manager may not have on record.
	unstored map[int]int
	// blank means that the node may have begun attempts that it no longer knows of; see Account. It is set from the job's arrival
	// until a renewal shows that the request manager has heard so.
	blank bool
	// paused has the end of the lease at which each paused attempt stood still.
	paused map[Attempt]time.Duration

	// running and offered are the sums over the job's claims.
	running, offered int
	onHold           bool
	pace             blame.Pace
	throttle         blame.Throttle
}

// heldAttempt is an attempt that runs here, or whose result has yet to be dropped.
type heldAttempt struct {
	// claim is nil once the command has exited.
	claim *claim
	// ends is 0 if it has no estimate.
	began, ends time.Duration
	outcome     Outcome
	// lapsed: it is being stopped for want of a lease. unwanted: nobody needs its result.
	lapsed, unwanted bool
	// passed has the claims that were ahead of it, and waited, when it began.
	passed []*claim
}

// NewNode takes the capacity of each consumable attribute.
func NewNode(capacity space.Amounts, actions NodeActions) *Node {
	return &Node{do: actions, capacity: capacity, jobs: map[Key]*tenant{}, idle: map[Key]bool{}}
}

// Greet links a job's request manager, shuts out all grants up to its epoch, and returns the attempts held. The caller answers
// with those, then calls Resend. A durable request manager may come back from a restart.
//
// Unlike Welcome it refuses nobody, so it is only for a job whose request manager never changes.
func (n *Node) Greet(now time.Duration, key Key, epoch uint64, durable bool) (held []Attempt) {
	n.link(now, key, Greeting{Rank: Rank{Epoch: epoch}, Durable: durable})
	return n.jobs[key].offering()
}

// Resend reports again each result that has not been stored.
func (n *Node) Resend(key Key) {
	j := n.jobs[key]
	for _, a := range j.held() {
		if r := j.attempts[a]; r.outcome != Unfinished {
			n.do.Report(key, a, r.outcome)
		}
	}
}

func (j *tenant) held() []Attempt {
	return slices.SortedFunc(maps.Keys(j.attempts), compareAttempts)
}

func compareAttempts(a, b Attempt) int { return cmp.Or(a.Subtask-b.Subtask, a.Number-b.Number) }

// Unlink reports that the link to the job's request manager broke.
func (n *Node) Unlink(key Key) { n.jobs[key].linked = false }

// Renew extends the job's lease. Paused commands stay paused until Thaw, since their work may have moved meanwhile.
func (n *Node) Renew(now time.Duration, key Key) {
	n.expire(now, key)
	j := n.jobs[key]
	ends := now + Lease
	if n.thaws(j) {
		ends = min(ends, j.answered+lateness+Lease)
	}
	if ends > now {
		j.leaseEnds = ends
	}
	j.heard, j.answered, j.blank = now, now, false
}

// LeaseEnds returns when the job's commands must stop, unless the lease is renewed.
func (n *Node) LeaseEnds(key Key) time.Duration {
	if j := n.jobs[key]; j != nil {
		return j.leaseEnds
	}
	return 0
}

// RequestManagerDown reports that, at a time, the request manager's host refused a connection, so its process is not there. Nobody
// can give the job's work to others until a lease after that process is back, so the node extends the lease itself. It does not
// for a job that is Kept, where another keeper may be leading already.
func (n *Node) RequestManagerDown(at time.Duration, key Key) {
	if j := n.jobs[key]; j != nil && j.greeting.Durable && !j.greeting.Kept && !j.linked && at < j.leaseEnds && at-j.heard < maxOutage {
		j.leaseEnds = max(j.leaseEnds, at+Lease)
	}
}

// Fence shuts out a task's grants up to an epoch, and ends a session that was opened with one. The caller answers only afterwards,
// behind the report of every Start so far: the request manager lends again whatever it has not heard of by then.
func (n *Node) Fence(key Key, task int, epoch uint64) {
	j := n.jobs[key]
	j.spentEpochFor[task] = max(j.spentEpochFor[task], epoch)
	if c := j.sessions[task]; c != nil && c.Epoch <= epoch {
		n.hangUp(c, ErrSpentGrant)
	}
}

// Drop forgets an attempt, whose result is stored or is not wanted. If its command still runs, that is stopped and never reported.
func (n *Node) Drop(key Key, a Attempt) {
	j := n.jobs[key]
	switch r := j.attempts[a]; {
	case r == nil:
	case r.outcome == Unfinished:
		r.unwanted = true
		n.stop(key, a)
	default:
		if r.outcome.failure() {
			j.pace.Heard()
		}
		if !r.unwanted && j.unstored[a.Subtask] == a.Number {
			delete(j.unstored, a.Subtask)
		}
		delete(j.attempts, a)
		n.do.Discard(key, a)
	}
}

func (n *Node) stop(key Key, a Attempt) {
	delete(n.jobs[key].paused, a)
	n.do.Stop(key, a)
}

// Close ends a job, and drops all its attempts.
func (n *Node) Close(key Key) {
	j := n.jobs[key]
	j.closed, j.leaseEnds = true, 0
	n.hangUpAll(j, ErrNoLease)
	for _, a := range j.held() {
		n.Drop(key, a)
	}
}

// Exited reports that a command, and all that it started, has ended.
func (n *Node) Exited(key Key, a Attempt, outcome Outcome) {
	j := n.jobs[key]
	r := j.attempts[a]
	r.claim.running--
	r.claim.timed = slices.DeleteFunc(r.claim.timed, func(other *heldAttempt) bool { return other == r })
	delete(j.paused, a)
	if r.claim, r.passed, r.outcome = nil, nil, outcome; r.lapsed && outcome != Succeeded {
		r.outcome = Lost
	}
	j.exited(n.flushed, r.began, a, r.outcome)
	if r.unwanted {
		n.Drop(key, a)
		return
	}
	n.do.Report(key, a, r.outcome)
}

// Drain takes no more work. Running commands go on. Unlike Refuse, it cannot be undone.
func (n *Node) Drain() {
	n.draining = true
	n.hangUpOnAll(ErrDraining)
}

// Holding returns how many attempts are running, or have a result that a linked request manager has yet to store.
// Those that are paused for want of a lease are not worth waiting for, and do not count.
func (n *Node) Holding() (attempts int) {
	for _, j := range n.jobs {
		for _, r := range j.attempts {
			if j.linked || r.outcome == Unfinished {
				attempts++
			}
		}
		if j.leaseEnds == 0 {
			attempts -= len(j.paused)
		}
	}
	return attempts
}

// Flush acts on the events so far, and on the time. Room is what the host has idle, for the attributes that it measures.
func (n *Node) Flush(now time.Duration, room space.Amounts) {
	// This follows every event, so a job with nothing due must cost next to nothing.
	n.charge(now - n.flushed)
	n.flushed = now
	var due []Key
	for key, j := range n.jobs {
		if j.closed || j.leaseOver(now) || j.pausedTooLong(now) || j.abandoned(now) {
			due = append(due, key)
		}
	}
	slices.Sort(due)
	for _, key := range due {
		j := n.jobs[key]
		n.expire(now, key)
		if !j.closed && j.abandoned(now) {
			n.Close(key)
		}
		if j.closed && len(j.attempts) == 0 {
			n.noteIdle(key)
			j.user.jobs--
			delete(n.jobs, key)
			n.do.Forget(key)
		}
	}
	n.grant(now, room)
}

// abandoned reports whether the job has been kept long enough without word from its request manager.
func (j *tenant) abandoned(now time.Duration) bool {
	switch {
	case j.linked:
		return false
	case len(j.started) == 0:
		// A short job can end while this node is being greeted, and is then never closed here.
		return now-j.heard > Lease
	case now-j.heard <= maxOutage:
		return false
	}
	return !j.greeting.Durable || now-j.heard > keepResults || j.lostAll()
}

// lostAll reports that nothing is held that is worth keeping the job's inputs for.
func (j *tenant) lostAll() bool {
	for _, r := range j.attempts {
		if r.outcome != Lost {
			return false
		}
	}
	return true
}

func (j *tenant) leaseOver(now time.Duration) bool { return j.leaseEnds != 0 && now >= j.leaseEnds }

func (n *Node) expire(now time.Duration, key Key) {
	j := n.jobs[key]
	switch {
	case !j.leaseOver(now):
	case n.Pauses(key):
		n.pause(key)
	default:
		n.Halt(key)
	}
	if j.pausedTooLong(now) {
		n.stopPaused(key, now-MaxPause)
	}
}

// Halt ends a job's lease, and stops all its commands. Unlike with Close, they are still reported.
func (n *Node) Halt(key Key) {
	j := n.jobs[key]
	j.leaseEnds = 0
	n.hangUpAll(j, ErrNoLease)
	for _, a := range j.held() {
		if r := j.attempts[a]; r.outcome == Unfinished {
			r.lapsed = true
			n.stop(key, a)
		}
	}
}

// Stop ends one command. Unlike with Drop, it is still reported.
func (n *Node) Stop(key Key, a Attempt) {
	if r := n.jobs[key].attempts[a]; r != nil && r.outcome == Unfinished {
		r.lapsed = true
		n.stop(key, a)
	}
}
