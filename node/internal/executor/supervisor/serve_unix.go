//go:build unix

package supervisor

import (
	"bufio"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Name is a supervisor's argv[0]. It leaves out "orthant", so that killing
	// the peer by name spares the processes that clean up after it.
	Name = "subtask-supervisor"

	marker  = "ORTHANT_SUPERVISOR"
	version = "5"

	// socket is the descriptor of the connection to the peer.
	socket = 3
)

// Spawn starts a supervisor, which talks to its peer through the descriptor peerSocket.
// One that is to mount gets a mount namespace of its own, which its commands share.
func Spawn(peerSocket int, toMount bool) (pid int, err error) {
	program, err := executable()
	if err != nil {
		return 0, err
	}
	null, err := syscall.Open(os.DevNull, syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer syscall.Close(null)
	attributes := &syscall.ProcAttr{
		Dir: "/", Env: []string{marker + "=" + version, "GOMAXPROCS=2"},
		Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), socket: uintptr(peerSocket)},
		// In a session of its own it outlives signals to the peer's process group.
		Sys: &syscall.SysProcAttr{Setsid: true},
	}
	if toMount {
		if err := giveNamespace(attributes); err != nil {
			return 0, err
		}
	}
	return forkExec(program, []string{Name}, attributes)
}

// Taking over during initialisation means that a program which embeds a peer
// needs no call in its main function.
//
// It also keeps serve on the main thread, to which Go locks initialisation. Capabilities, the seccomp filter,
// Landlock's rules and timer slack belong to one thread, so a command that was forked from another goroutine could
// escape them.
func init() {
	switch os.Getenv(marker) {
	case "":
	case version:
		serve()
		syscall.Exit(0)
	default:
		os.Stderr.WriteString("this binary was replaced while a peer ran from it; restart the peer\n")
		syscall.Exit(1)
	}
}

func serve() {
	syscall.CloseOnExec(socket)
	adoptOrphans()
	restoreSlack()
	// Being told to end is treated like losing the peer. Ignoring the signals
	// would not do: commands would inherit that.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() {
		<-signals
		_ = syscall.Shutdown(socket, syscall.SHUT_RD)
	}()

	peer := os.NewFile(socket, "peer")
	if _, err := peer.Write([]byte{0}); err != nil {
		return
	}
	notes := bufio.NewReader(peer)
	buffer := make([]byte, 64<<10)
	for first := true; ; first = false {
		request, err := nextRequest(notes)
		if err != nil {
			return
		}
		// A new supervisor is slow to start, and its peer may have died or cancelled meanwhile.
		reply := Reply{Ending: Stopped}
		if !first || stillWanted(request, notes) {
			reply = runWhenLeased(request, notes, buffer)
		}
		if _, err := peer.Write(reply.Encode()); err != nil {
			return
		}
	}
}

// nextRequest passes over the notes that came too late for the last command.
func nextRequest(notes *bufio.Reader) (*Request, error) {
	for {
		// A read would also be woken, in vain, when the peer takes the last reply.
		if notes.Buffered() == 0 {
			noteWaiting(forEver)
		}
		note, err := ReadNote(notes)
		if err != nil {
			return nil, err
		}
		if note.Kind == Start {
			return ReadRequest(notes)
		}
	}
}

// stillWanted brings a request up to date with the notes that have followed it.
func stillWanted(request *Request, notes *bufio.Reader) bool {
	for notes.Buffered() > 0 || noteWaiting(0) {
		note, err := ReadNote(notes)
		if err != nil || note.Kind == Stop {
			return false
		}
		request.Lease = note.Lease
	}
	return true
}

// runWhenLeased treats a command that has yet to start as paused, if its lease is over.
func runWhenLeased(request *Request, notes *bufio.Reader, buffer []byte) Reply {
	var paused time.Duration
	for began := time.Now(); request.Lease.Over(); paused = time.Since(began) {
		if notes.Buffered() == 0 && !noteWaiting(min(longestNap, request.Lease.PauseFor)) && -request.Lease.left() >= request.Lease.PauseFor {
			return Reply{Ending: LeaseOver, Paused: paused}
		}
		if !stillWanted(request, notes) {
			return Reply{Ending: Stopped, Paused: paused}
		}
	}
	reply := run(request, notes, buffer)
	reply.Paused += paused
	return reply
}

// forEver is how poll spells a wait with no limit.
const forEver = -time.Millisecond

// noteWaiting reports whether the socket has a note to read, or has closed, within a time.
func noteWaiting(within time.Duration) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: socket, Events: unix.POLLIN}}, int(within.Milliseconds()))
	return ready > 0
}
