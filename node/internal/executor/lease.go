package executor

import (
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/executor/supervisor"
)

// A Lease is the time until which one command may run. Its supervisor keeps a
// copy, so the lease holds even while this process is frozen, and as soon as
// a suspended machine wakes. The zero value has no end until its first Extend.
type Lease struct {
	mu    sync.Mutex
	lease supervisor.Lease
	// holder is the command's supervisor, while it has one.
	holder holder
}

type holder interface{ tell(supervisor.Note) }

// Terms say how long a lease lasts, and what follows it.
type Terms struct {
	Left time.Duration
	// PauseFor is how long the command is then kept paused, where CanPause, before it is killed. With 0 it is stopped at once.
	PauseFor time.Duration
	// SleepsAlong keeps a suspension of this machine from counting: whoever could restart the work is suspended too.
	SleepsAlong bool
}

// Extend replaces the lease's terms. It never blocks. It thaws a paused
// command, but does not bring back one that the lease has begun to stop.
func (l *Lease) Extend(terms Terms) {
	clock := supervisor.SinceBoot
	if terms.SleepsAlong {
		clock = supervisor.Awake
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.set(supervisor.Lease{End: max(1, clock.Now()+terms.Left), Clock: clock, PauseFor: terms.PauseFor})
}

// End makes the lease run out now, unless it has already.
func (l *Lease) End() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ended := l.lease; !ended.Over() {
		ended.End = ended.Clock.Now()
		l.set(ended)
	}
}

func (l *Lease) set(lease supervisor.Lease) {
	if l.lease = lease; l.holder != nil {
		l.holder.tell(supervisor.Note{Kind: supervisor.Renew, Lease: lease})
	}
}

func (l *Lease) current() supervisor.Lease {
	if l == nil {
		return supervisor.Lease{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lease
}

// SinceBoot reads a clock that, unlike Go's own on most systems, runs on while the machine is suspended.
func SinceBoot() time.Duration { return supervisor.SinceBoot.Now() }
