//go:build unix

package executor

import "github.com/orthant/orthant/node/internal/executor/supervisor"

// CanPause says whether this system can pause a command at the end of its lease.
const CanPause = true

// join passes every later renewal on to h. known is the lease that h was started with, and h is told at once if that is
// stale.
func (l *Lease) join(h holder, known supervisor.Lease) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holder = h; l.lease != known {
		l.set(l.lease)
	}
}

// leave must come before the holder gets another command, or a renewal could reach that one.
func (l *Lease) leave() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holder = nil
}
