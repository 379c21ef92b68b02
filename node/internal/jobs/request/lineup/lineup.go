// Package lineup keeps most of a request manager's jobs that cannot start out of the fleet's way.
//
// A job that is being worked on costs streams, leases and timers, on its request manager and on every
// machine that fits. Of the jobs that ask for the same kind of machine only the first few need to pay
// that: while those get nothing, neither would the rest. So the rest wait here, by priority and then in order of submission,
// and cost nothing. Two submitters' jobs are never of one kind, so one user's backlog does not hide another's job.
//
// It has no socket, goroutine, lock or clock.
package lineup

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// Front is how many jobs of one kind look for their first slot at once.
	Front = 6
	// mostStalled bounds the jobs of one kind that have had a turn, and wait for their next with nothing running.
	mostStalled = 64
	// mostCalled bounds the jobs of one kind that are at the front or stalled, however many priorities they have.
	mostCalled = 2 * mostStalled
	// settles is the longest that a job which is Starting holds up the call of the next.
	settles = 3 * time.Second
	// gathers lets the jobs that are taken up together all join, in whatever order, before the first of them is called.
	gathers = 250 * time.Millisecond

	never = time.Duration(math.MaxInt64)
)

// Stage is how far a job has come.
type Stage uint8

// The stages.
const (
	// Waiting has not been called.
	Waiting Stage = iota
	// Starting has been called, and has neither started a command nor been told why it cannot.
	Starting
	// Blocked has been told why.
	Blocked
	// Moving has commands that run, or none that wait.
	Moving
	// Stalled has started a command, and has others that wait and none that runs.
	Stalled
)

// Ticket describes a job that joins.
type Ticket struct {
	// Kind is the same for jobs that any machine would take either both or neither of.
	Kind      string
	Priority  int
	Submitted int64
	// Resumed is set for a job that is taken up after a restart or an election.
	Resumed bool
	// Urgent is set if nodes may hold something of the job. It waits for its turn, but never for room.
	Urgent bool
	// Wake is called when the job should ask again whether it is called. It must not call back.
	Wake func()
}

// Lineup has a line for each kind of job. The zero value is ready.
type Lineup struct{ lines map[string]*line }

type line struct {
	// waiting is in the order of calling. Front has those that are starting or blocked.
	waiting, front, stalled []*Place
	size                    int
	gatheredAt              time.Duration
	// backlog is set from when a blocked job moves on with others behind it, until none waits.
	backlog bool
}

// Place is one job's, from Join until Leave.
type Place struct {
	Ticket
	line     *line
	stage    Stage
	calledAt time.Duration
	why      *wire.Waiting
}

// Join takes a job in at a stage, which is Waiting unless it has started commands before.
func (l *Lineup) Join(now time.Duration, ticket Ticket, stage Stage) *Place {
	if l.lines == nil {
		l.lines = map[string]*line{}
	}
	if l.lines[ticket.Kind] == nil {
		l.lines[ticket.Kind] = &line{}
	}
	p := &Place{Ticket: ticket, line: l.lines[ticket.Kind], stage: stage}
	if p.line.size++; ticket.Resumed && stage == Waiting {
		p.line.gatheredAt = now + gathers
	}
	p.enter()
	return p
}

// Leave gives up a place.
func (l *Lineup) Leave(p *Place) {
	p.exit()
	if p.line.size--; p.line.size == 0 {
		delete(l.lines, p.Kind)
	}
	p.line.wakeNext()
}

func (p *Place) enter() {
	switch l := p.line; p.stage {
	case Waiting:
		at := sort.Search(len(l.waiting), func(i int) bool {
			return cmp.Or(cmp.Compare(p.Priority, l.waiting[i].Priority), cmp.Compare(l.waiting[i].Submitted, p.Submitted)) > 0
		})
		l.waiting = slices.Insert(l.waiting, at, p)
	case Starting, Blocked:
		l.front = append(l.front, p)
	case Stalled:
		l.stalled = append(l.stalled, p)
	}
}

func (p *Place) exit() {
	is := func(other *Place) bool { return other == p }
	switch l := p.line; p.stage {
	case Waiting:
		l.waiting = slices.DeleteFunc(l.waiting, is)
		l.backlog = l.backlog && len(l.waiting) > 0
	case Starting, Blocked:
		l.backlog = l.backlog || p.stage == Blocked && len(l.waiting) > 0
		l.front = slices.DeleteFunc(l.front, is)
	case Stalled:
		l.stalled = slices.DeleteFunc(l.stalled, is)
	}
}

// Report says how a job that has been called is doing, and why it is blocked if it is.
func (p *Place) Report(stage Stage, why *wire.Waiting) {
	if p.why = why; stage != p.stage {
		p.exit()
		p.stage = stage
		p.enter()
		p.line.wakeNext()
	}
}

// next is the job to call, if there is room for one.
func (l *line) next() *Place {
	if len(l.waiting) == 0 {
		return nil
	}
	first := l.waiting[0]
	room := first.yieldsTo(l.front) < Front && first.yieldsTo(l.stalled) < mostStalled && len(l.front)+len(l.stalled) < mostCalled
	if at := slices.IndexFunc(l.waiting, func(p *Place) bool { return room || p.Urgent }); at >= 0 {
		return l.waiting[at]
	}
	return nil
}

// yieldsTo counts those of some called jobs that a node would not serve after this one.
func (p *Place) yieldsTo(called []*Place) (count int) {
	for _, other := range called {
		if other.Priority >= p.Priority {
			count++
		}
	}
	return count
}

func (l *line) wakeNext() {
	if next := l.next(); next != nil {
		next.Wake()
	}
}

// Call reports whether a waiting job's turn has come, and moves it to the front if so. Otherwise it asks again at Wake, or at the time given.
//
// Where slots are scarce, jobs are called one at a time, so that they reach each machine's own line in order.
func (p *Place) Call(now time.Duration) (called bool, again time.Duration) {
	l := p.line
	if l.next() != p {
		return false, never
	}
	if p.Resumed {
		again = l.gatheredAt
	}
	if p.Resumed || l.backlog || slices.ContainsFunc(l.front, func(other *Place) bool { return other.stage == Blocked }) {
		for _, other := range l.front {
			if other.stage == Starting {
				again = max(again, other.calledAt+settles)
			}
		}
	}
	if now < again {
		return false, again
	}
	p.calledAt = now
	p.Report(Starting, nil)
	return true, never
}

// Reason says why a job waits, in the words of the first one ahead of it that knows.
func (p *Place) Reason() *wire.Waiting {
	l := p.line
	ahead := max(0, slices.Index(l.waiting, p)) + p.yieldsTo(l.front) + p.yieldsTo(l.stalled)
	for _, other := range l.front {
		if why := other.why; why != nil {
			return wire.Waitingf(why.GetReason(), "%s; %d jobs that need the same are ahead of it", why.GetDetail(), ahead)
		}
	}
	if len(l.stalled) >= mostStalled {
		return wire.Waitingf(wire.Waiting_BUSY, "%d jobs that need the same are ahead of it", ahead)
	}
	return wire.Waitingf(wire.Waiting_STARTING, "jobs that need the same are started in order, and %d are ahead of it", ahead)
}
