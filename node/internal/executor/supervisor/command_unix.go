//go:build unix

package supervisor

import (
	"bufio"
	"errors"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/orthant/orthant/node/internal/cgroup"
)

const (
	// linger is how long the children of a finished command may take to end by
	// themselves, as the tee of `cmd > >(tee log)` does.
	linger = 100 * time.Millisecond
	// longestNap bounds how long an orphan that has ended stays a zombie, and
	// how late a lease is found to have ended while the machine was suspended.
	longestNap = 500 * time.Millisecond
	// diskRetry is how often a full disk is tried again.
	diskRetry = 100 * time.Millisecond
)

// command is one running command and all that it has started.
type command struct {
	pid     int
	exitFD  int // readable once pid has ended, or after that its sandbox; -1 where the system has no such thing
	outputs [2]output
	notes   *bufio.Reader
	buffer  []byte
	usage   usage
	reply   Reply

	grace    time.Duration
	patience time.Duration // with a full disk
	lease    Lease
	group    cgroup.Group // empty if there is none
	pause    pause
	// bubblewrap is set if pid is bwrap, and the command is its grandchild.
	bubblewrap      *bubblewrap
	initSparedUntil time.Time
	// container is set if pid is a container runtime. runtimeSpared is set once the first kill, which spares the
	// runtime, is past.
	container     Container
	runtimeSpared bool

	ended     bool      // pid has been reaped
	peerGone  bool      // the socket has closed
	abandoned bool      // nobody waits for its result
	doomed    bool      // abandoned, and no renewal can thaw it or give it more time
	changed   time.Time // when a process last started or was signalled
	termAt    time.Time // when to ask all processes to end; zero for never
	killAt    time.Time // when to kill them; zero until they have been asked
}

// watch returns when no process is left, and all output is stored or given up.
func (c *command) watch() {
	if c.notes.Buffered() > 0 {
		c.hear()
	}
	for {
		began, stalled := time.Now(), c.stalled() && !c.paused()
		c.await()
		if stalled && !c.termAt.IsZero() {
			// Time spent waiting for the disk is not held against the command.
			c.termAt = c.termAt.Add(time.Since(began))
		}
		if !c.reap() {
			for i := range c.outputs {
				c.store(&c.outputs[i])
			}
			if !c.stalled() {
				return
			}
		}
		c.escalate()
		c.usage.sample(time.Now(), c.wrappers())
	}
}

// wrappers counts the processes that stand between the supervisor and the command: bwrap until it ends, and its sandbox's init.
func (c *command) wrappers() int {
	switch {
	case c.bubblewrap == nil:
		return 0
	case c.ended:
		return 1
	}
	return 2
}

func (c *command) stalled() bool { return c.outputs[0].stalled() || c.outputs[1].stalled() }

// timeStands reports that the command is paused, and may yet go on.
func (c *command) timeStands() bool { return c.paused() && !c.abandoned }

// await sleeps until something happens or is due, and deals with output and
// with the peer.
func (c *command) await() {
	fds := [...]unix.PollFd{
		{Fd: int32(c.outputs[0].readEnd), Events: unix.POLLIN},
		{Fd: int32(c.outputs[1].readEnd), Events: unix.POLLIN},
		{Fd: socket, Events: unix.POLLIN},
		{Fd: int32(c.exitFD), Events: unix.POLLIN},
	}
	for i, ignored := range [...]bool{c.outputs[0].stalled(), c.outputs[1].stalled(), c.peerGone} {
		if ignored {
			fds[i].Fd = -1
		}
	}
	if _, err := unix.Poll(fds[:], int(c.nap().Milliseconds())+1); err != nil {
		return
	}
	for i := range c.outputs {
		if fds[i].Revents != 0 || c.outputs[i].stalled() {
			c.store(&c.outputs[i])
		}
	}
	if fds[2].Revents != 0 {
		c.hear()
	}
}

// nap is how long await may sleep. Without a descriptor to wait on, ends are
// found by looking: often at first, then less.
func (c *command) nap() time.Duration {
	nap := longestNap
	if c.exitFD < 0 {
		nap = min(nap, time.Since(c.changed)/8)
	}
	if c.stalled() {
		nap = min(nap, diskRetry)
	}
	if c.lease.End != 0 && !c.paused() {
		nap = min(nap, c.lease.left())
	}
	deadlines := [...]time.Time{c.termAt, c.killAt, c.usage.sampleAt}
	if c.timeStands() {
		deadlines = [...]time.Time{c.pause.stopAt, {}, {}}
	}
	for _, due := range deadlines {
		if !due.IsZero() {
			nap = min(nap, time.Until(due))
		}
	}
	return max(0, nap)
}

// hear obeys the notes that have arrived. There must be one, or the stream's end.
func (c *command) hear() {
	for more := true; more; more = c.notes.Buffered() > 0 {
		note, err := ReadNote(c.notes)
		switch {
		case err != nil:
			c.peerGone = true
			c.abandon(Stopped, min(c.grace, Grace))
			return
		case note.Kind == Renew && !c.doomed:
			c.lease = note.Lease
		case note.Kind == Stop:
			c.abandon(Stopped, c.grace)
		}
	}
}

func (c *command) store(o *output) {
	if err := o.drain(c.buffer, c.patience); err != nil && c.reply.Ending == Finished {
		c.abandon(NoOutput, min(c.grace, Grace))
		c.reply.Ending, c.reply.Errno = NoOutput, errno(err)
	}
}

// reap collects the children that have ended, and reports whether any process is left.
func (c *command) reap() bool {
	for {
		var status syscall.WaitStatus
		var used syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, &used)
		switch {
		case errors.Is(err, syscall.ECHILD):
			c.closeExitFD()
			return straysLeft(c.pid)
		case pid <= 0:
			return true
		case pid == c.pid && !c.ended:
			c.finish(status)
		}
		c.usage.add(&used)
	}
}

func (c *command) closeExitFD() {
	if c.exitFD >= 0 {
		syscall.Close(c.exitFD)
		c.exitFD = -1
	}
}

func (c *command) finish(status syscall.WaitStatus) {
	if status.Signaled() {
		c.reply.Signal = uint32(status.Signal())
	} else {
		c.reply.Code = uint32(status.ExitStatus())
	}
	c.closeExitFD()
	c.ended, c.changed = true, time.Now()
	if c.bubblewrap != nil {
		c.exitFD = c.bubblewrap.watchInit(c.buffer)
	}
	if c.reply.Code != 0 {
		// A command that fails on a full disk is run again, and its files may be what fills that disk.
		c.patience = 0
	}
	if c.killAt.IsZero() {
		c.termAt = c.changed.Add(linger)
	}
	if c.container != NoContainer {
		// The container has gone with its first process. What is left is the runtime's, and waits for nothing.
		c.termAt, c.killAt = time.Time{}, c.changed
	}
}

func (c *command) escalate() {
	if c.keepLease(); c.timeStands() {
		return
	}
	now := time.Now()
	switch {
	case !c.termAt.IsZero() && !now.Before(c.termAt) && c.ended:
		c.stop(Finished, min(c.grace, Grace))
	case !c.termAt.IsZero() && !now.Before(c.termAt):
		c.stop(TimedOut, c.grace)
	case !c.killAt.IsZero() && !now.Before(c.killAt) && c.container != NoContainer && !c.runtimeSpared:
		// The runtime gets a moment to remove what it made outside its folder, such as a cgroup.
		if c.runtimeSpared = true; !c.ended && !c.paused() && c.container.kill() {
			c.killAt = now.Add(Grace / 2)
		}
	case !c.killAt.IsZero() && !now.Before(c.killAt):
		// Killing is repeated, for a process may fork between being listed and being hit.
		if !c.killInSandbox(now) {
			killAll(c.pid, c.paused())
		}
		c.killAt = now.Add(min(longestNap, now.Sub(c.changed)/64))
	}
}

// killInSandbox spares the sandbox's init for a while, and reports whether it found another to kill.
// The kernel drops the CPU time and the peak memory of processes that die with their init.
func (c *command) killInSandbox(now time.Time) bool {
	if c.bubblewrap == nil || c.paused() {
		return false
	}
	if c.initSparedUntil.IsZero() {
		c.initSparedUntil = now.Add(Grace / 2)
	}
	return now.Before(c.initSparedUntil) && c.bubblewrap.signal(c.wrappers(), syscall.SIGKILL)
}

// abandon stops a command whose result nobody waits for. Its output is no longer held back for a full disk.
func (c *command) abandon(cause Ending, grace time.Duration) {
	if c.stalled() && c.reply.Ending == Finished {
		c.reply.Ending = cause // even if it has ended, for its output is not whole
	}
	c.patience, c.abandoned = 0, true
	if c.paused() || c.lease.PauseFor > 0 && c.lease.Over() {
		// Its subtask may be running elsewhere by now, so it must not run again even for its grace.
		grace = 0
	}
	if grace == 0 || cause == LeaseOver {
		c.lease, c.doomed = Lease{}, true
	}
	c.stop(cause, grace)
}

// stop asks every process to end, once. A later call can only shorten the
// grace. The cause counts only if the command itself still ran.
func (c *command) stop(cause Ending, grace time.Duration) {
	if !c.killAt.IsZero() {
		if sooner := time.Now().Add(grace); sooner.Before(c.killAt) {
			c.killAt = sooner
		}
		return
	}
	if !c.ended {
		c.reply.Ending = cause
	}
	switch {
	case grace == 0:
	case c.container != NoContainer:
		c.container.terminate()
	case c.bubblewrap == nil:
		signalAll(c.pid, syscall.SIGTERM, syscall.SIGCONT)
	case !c.bubblewrap.signal(c.wrappers(), syscall.SIGTERM, syscall.SIGCONT):
		grace = 0 // it is over, or has yet to start and would miss the signal
	}
	c.changed = time.Now()
	c.termAt, c.killAt = time.Time{}, c.changed.Add(grace)
}
