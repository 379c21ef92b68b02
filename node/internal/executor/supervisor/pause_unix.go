//go:build unix

package supervisor

import (
	"time"

	"github.com/orthant/orthant/node/internal/cgroup"
)

// pause keeps a command's processes from running.
type pause struct {
	since time.Time // zero while they may run
	// frozen is the cgroup whose freezer holds them. Without one, signals do.
	frozen  cgroup.Group
	signals stopper
	// stopAt is when to look again for a process that still runs; zero once none was found.
	stopAt time.Time
}

func (c *command) paused() bool { return !c.pause.since.IsZero() }

// keepLease pauses, thaws or stops the command, as its lease demands now. The subtask may be started elsewhere soon
// after the lease's end, so this is what keeps two attempts from running at once. It must work with no help from the
// peer, which may be frozen.
func (c *command) keepLease() {
	// A renewal may be waiting, if this process was itself held up.
	for !c.peerGone && c.lease.Over() && noteWaiting(0) {
		c.hear()
	}
	if c.lease.End == 0 {
		return
	}
	switch left := c.lease.left(); {
	case left > 0:
		c.thaw()
	case c.lease.PauseFor == 0:
		// The work starts elsewhere soon after the lease's end, so the grace counts from there.
		c.abandon(LeaseOver, max(0, min(c.grace, Grace+left)))
	case c.ended || c.abandoned || -left >= c.lease.PauseFor:
		c.abandon(LeaseOver, 0)
	default:
		c.freeze()
	}
}

// freeze is repeated until nothing runs, for a process may fork between being listed and being stopped.
func (c *command) freeze() {
	now, p := time.Now(), &c.pause
	if !c.paused() {
		if p.since = now; c.group != "" && c.group.Freeze() == nil {
			p.frozen = c.group
			return
		}
		p.stopAt = now
	}
	if !p.stopAt.IsZero() && !now.Before(p.stopAt) {
		if p.stopAt = (time.Time{}); p.signals.stop(c.pid) {
			p.stopAt = now.Add(now.Sub(p.since) / 4)
		}
	}
}

// thaw lets the processes go on, with as much time left as they had.
func (c *command) thaw() {
	if !c.paused() {
		return
	}
	if c.pause.frozen != "" {
		_ = c.pause.frozen.Thaw() // it fails only if the group has gone
	} else {
		c.pause.signals.resume(c.pid)
	}
	took := time.Since(c.pause.since)
	for _, due := range [...]*time.Time{&c.termAt, &c.killAt} {
		if !due.IsZero() {
			*due = due.Add(took)
		}
	}
	c.pause = pause{}
	c.reply.Paused += took
}
