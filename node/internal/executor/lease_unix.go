//go:build unix

package executor

import "github.com/orthant/orthant/node/internal/executor/supervisor"

// CanPause says whether this system can pause a command at the end of its lease.
const CanPause = true

// join passes every renewal on to h, which has been told the lease known.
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
