package supervisor

import (
	"cmp"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Go's monitor thread wakes every 20 µs for as long as a process is busy, which
// is a good part of what a short command costs. A supervisor has no use for such
// haste. So it is started with a long timer slack, which that thread inherits,
// and gives its main thread, and thus its commands, the peer's slack back.
// A peer that has lengthened its own says in the same variable what it was.
const (
	idleSlack     = 5 * time.Millisecond
	slackVariable = "ORTHANT_TIMER_SLACK"
)

func forkExec(program string, args []string, attributes *syscall.ProcAttr) (pid int, err error) {
	runtime.LockOSThread() // the slack is the thread's
	defer runtime.UnlockOSThread()
	if usual, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); err == nil {
		attributes.Env = append(attributes.Env, slackVariable+"="+cmp.Or(os.Getenv(slackVariable), strconv.Itoa(usual)))
		setSlack(int(idleSlack))
		defer setSlack(usual)
	}
	return syscall.ForkExec(program, args, attributes)
}

func restoreSlack() {
	if usual, err := strconv.Atoi(os.Getenv(slackVariable)); err == nil {
		setSlack(usual)
	}
}

func setSlack(nanoseconds int) { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(nanoseconds), 0, 0, 0) }
