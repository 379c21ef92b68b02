package main

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A peer that dispatches short commands wakes thousands of times a second. After each wake-up Go's monitor thread
// polls every 20 µs, and its idle threads look for work, which together cost a quarter of the peer's CPU. A timer slack
// lets the kernel put those naps off, and no timer of a peer's minds a millisecond. A thread gets its slack from the one
// that made it, and the runtime's are made before any code of ours runs, so the peer sets it and starts over.
const (
	peerSlack = time.Millisecond
	// slackVariable has the slack that the program was started with. Supervisors give that back to their commands.
	slackVariable = "ORTHANT_TIMER_SLACK"
)

// Only the first thread takes the signal for its parent's death through an exec.
func init() { runtime.LockOSThread() }

// restartWithSlack returns unless the command line starts a peer that lacks the slack. It must come before anything is read.
func restartWithSlack(args []string) {
	defer runtime.UnlockOSThread()
	if !slices.Contains(args, "node") || os.Getenv(slackVariable) != "" {
		return
	}
	if cmd, _, err := newRootCommand(&app{}).Find(args); err != nil || cmd.Name() != "node" {
		return
	}
	usual, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	// A real-time process has no slack, and wants none.
	if err != nil || usual == 0 || usual >= int(peerSlack) {
		return
	}
	// Its own name keeps what ps shows, and is another file if a loader was told to run it.
	program, err := exec.LookPath(os.Args[0])
	if err != nil || !sameFile(program, "/proc/self/exe") || setSlack(int(peerSlack)) != nil {
		return
	}
	_ = syscall.Exec(program, os.Args, append(os.Environ(), slackVariable+"="+strconv.Itoa(usual))) // The peer works without.
	_ = setSlack(usual)
}

func setSlack(nanoseconds int) error {
	return unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(nanoseconds), 0, 0, 0)
}
