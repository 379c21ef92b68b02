package job

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

const (
	// maxSpent keeps an Account small enough for one message.
	maxSpent = 1 << 14
	// maxIdle bounds the memory of jobs that left without having begun anything.
	maxIdle = 1 << 12
)

// ErrSuperseded is why a node refuses a greeting.
var ErrSuperseded = errors.New("it serves a later request manager of this job")

// Rank orders the request managers of one job, and the greetings of each.
// A newer generation beats every epoch of an older one.
type Rank struct {
	Generation uint32
	// Founder began the generation, and breaks a tie between two of one number.
	Founder Peer
	Epoch   uint64
}

func (r Rank) compareGenerations(other Rank) int {
	return cmp.Or(cmp.Compare(r.Generation, other.Generation), cmp.Compare(r.Founder, other.Founder))
}

func (r Rank) compare(other Rank) int {
	return cmp.Or(r.compareGenerations(other), cmp.Compare(r.Epoch, other.Epoch))
}

// Greeting is how a request manager opens its link to a node. The caller has checked that it may lead the job.
type Greeting struct {
	From Peer
	Rank
	// Durable means that it may come back from a restart, and Kept that another keeper could take over.
	Durable, Kept bool
	// Thaws means that it answers a list of Paused attempts.
	Thaws bool
	// Local means that it is on the node's machine, and so is suspended with it.
	Local bool
}

// Account is what a node answers a greeting with.
type Account struct {
	// Held are running, paused, or finished and not yet stored.
	Held []Attempt
	// Spent has the last attempt begun of each subtask, if that is neither held nor known to be stored. The request manager must
	// not use these numbers again.
	Spent []Attempt
	// Blank means that the node may have begun attempts that it cannot list, as after a restart. The request manager then skips a
	// number of each subtask that could have been among them.
	Blank bool
}

// Welcome is Greet for a job whose request manager may change. It refuses a greeting that ranks below the last that it took, or a
// deposed leader could take the node back from its successor. The caller answers with the job's Account, then calls Resend.
func (n *Node) Welcome(now time.Duration, key Key, g Greeting) error {
	if j := n.jobs[key]; j != nil {
		if order := g.compare(j.greeting.Rank); order < 0 || order == 0 && g.From != j.greeting.From {
			return ErrSuperseded
		}
		// A lease that has run out unnoticed ends on the terms of the old greeting.
		n.expire(now, key)
		if g.compareGenerations(j.greeting.Rank) > 0 {
			j.spentEpoch = 0
			clear(j.spentEpochFor)
			// A keeper that took over by force may lack results that were stored.
			j.blank = j.blank || g.From != j.greeting.From
		}
		if !g.Thaws {
			n.stopPaused(key, now)
		}
	}
	n.link(now, key, g)
	return nil
}

func (n *Node) link(now time.Duration, key Key, g Greeting) {
	j := n.jobs[key]
	if j == nil {
		j = &tenant{
			spentEpochFor: map[int]uint64{}, sessions: map[int]*claim{}, attempts: map[Attempt]*heldAttempt{},
			started: map[int]int{}, unstored: map[int]int{}, paused: map[Attempt]time.Duration{}, blank: !n.idle[key],
		}
		n.jobs[key] = j
		n.Assign(key, "", 0)
		delete(n.idle, key)
	}
	j.greeting, j.linked, j.closed, j.heard, j.answered, j.spentEpoch = g, true, false, now, now, max(j.spentEpoch, g.Epoch)
	n.hangUpAll(j, ErrSpentGrant)
}

// Keep reports that the job has got other keepers, or has none any more. It replaces the Kept of the job's greeting.
func (n *Node) Keep(key Key, kept bool) { n.jobs[key].greeting.Kept = kept }

// Remember tells a restarted node which attempts of a job its earlier process began, so that its Account need not be Blank. It
// follows the first Welcome. The list must be whole: all that Unstored returned at some time, and every Start since.
func (n *Node) Remember(key Key, begun []Attempt) {
	j := n.jobs[key]
	for _, a := range begun {
		j.begin(a)
	}
	j.blank = false
}

func (j *tenant) begin(a Attempt) {
	if a.Number > j.started[a.Subtask] {
		j.started[a.Subtask], j.unstored[a.Subtask] = a.Number, a.Number
	}
}

// Unstored returns the last attempt begun of each subtask, unless the request manager is known to have stored it.
func (n *Node) Unstored(key Key) (attempts []Attempt) {
	j := n.jobs[key]
	for _, s := range sortedKeys(j.unstored) {
		attempts = append(attempts, Attempt{s, j.unstored[s]})
	}
	return attempts
}

// Account says what the node has of a job.
func (n *Node) Account(key Key) Account {
	j := n.jobs[key]
	spent := slices.DeleteFunc(n.Unstored(key), j.offers)
	return Account{Held: j.offering(), Spent: spent[:min(len(spent), maxSpent)], Blank: j.blank || len(spent) > maxSpent}
}

// offers reports whether an attempt is held for the request manager.
func (j *tenant) offers(a Attempt) bool { return j.attempts[a] != nil && !j.attempts[a].unwanted }

func (j *tenant) offering() []Attempt {
	return slices.DeleteFunc(j.held(), func(a Attempt) bool { return !j.offers(a) })
}

// noteIdle lets the node say, if a job that it forgets comes back, that it began nothing of it.
func (n *Node) noteIdle(key Key) {
	if j := n.jobs[key]; len(j.started) == 0 && !j.blank {
		if len(n.idle) == maxIdle {
			clear(n.idle)
		}
		n.idle[key] = true
	}
}
