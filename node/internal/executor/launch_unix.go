//go:build unix

package executor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/orthant/orthant/node/internal/cgroup"
	"github.com/orthant/orthant/node/internal/executor/supervisor"
)

// Containment says how this system keeps processes from outliving their command.
const Containment = supervisor.Containment

// abandonAfter bounds the wait for processes that SIGKILL does not end: those
// stuck in the kernel, and those that have become another user.
const abandonAfter = 30 * time.Second

// inherited names what a command takes from the peer's environment.
var inherited = []string{"PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "LD_LIBRARY_PATH"}

// launch runs one request to its end.
func launch(ctx context.Context, request *supervisor.Request, lease *Lease) (supervisor.Reply, error) {
	request.Lease = lease.current()
	s, err := supervisors.send(request.Encode(), kind{mounts: len(request.Mounts) > 0, sandboxes: len(request.Bubblewrap) > 0 || request.Container != supervisor.NoContainer})
	if err != nil {
		return supervisor.Reply{Ending: supervisor.NoSetUp}, fmt.Errorf("cannot start a supervisor process: %w", err)
	}
	lease.join(s, request.Lease)
	disarm := context.AfterFunc(ctx, func() {
		s.tell(supervisor.Note{Kind: supervisor.Stop})
		_ = s.socket.SetReadDeadline(time.Now().Add(request.Grace).Add(abandonAfter))
	})
	reply, err := s.awaitReply()
	undisturbed := disarm()
	lease.leave()
	switch {
	case !s.up:
		s.retire()
		return supervisor.Reply{Ending: supervisor.NoSetUp}, errors.New("its supervisor process ended as it started")
	case err != nil || reply.Ending == supervisor.Stopped && undisturbed:
		s.cleanUpAfter(request.Cgroup)
		reply.Ending, reply.Signal, reply.Started = supervisor.Finished, uint32(syscall.SIGKILL), reply.Started || err != nil
		return reply, errors.New("its supervisor process was killed")
	case undisturbed:
		supervisors.put(s)
	default:
		s.retire()
	}
	return reply, nil
}

// A kind says what a supervisor has done to itself for good. It is reused only for commands of the same kind, or they
// would lack a mount namespace, or rights that they should have.
type kind struct {
	mounts    bool // it has a mount namespace
	sandboxes bool // it has given up rights, and its commands inherit that
}

// supervisorProcess is the peer's handle on a supervisor. It costs one descriptor; an os.Process would hold a second.
//
// The peer must be the only holder of its end of the socket. That the socket closes is how a supervisor learns of the
// peer's death, and stops its command.
type supervisorProcess struct {
	pid       int // not given to another process until retire has reaped it
	socket    *os.File
	up        bool // its first byte has been read
	kind      kind
	idleSince time.Time
}

// spawning lets one supervisor start at a time, as each takes four more descriptors meanwhile.
var spawning sync.Mutex

func spawn(k kind) (*supervisorProcess, error) {
	spawning.Lock()
	defer spawning.Unlock()
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer syscall.Close(theirs)
	pid, err := supervisor.Spawn(theirs, k.mounts)
	if err != nil {
		ours.Close()
		return nil, err
	}
	return &supervisorProcess{pid: pid, socket: ours, kind: k}, nil
}

func socketPair() (ours *os.File, theirs int, err error) {
	// No other child may inherit an end, or the peer's death would not close it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, 0, err
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	_ = syscall.SetNonblock(ends[0], true) // it fails only for a closed descriptor
	return os.NewFile(uintptr(ends[0]), "supervisor"), ends[1], nil
}

func (s *supervisorProcess) awaitReply() (supervisor.Reply, error) {
	if !s.up {
		if _, err := s.socket.Read(make([]byte, 1)); err != nil {
			return supervisor.Reply{}, err
		}
		s.up = true
	}
	return supervisor.ReadReply(s.socket)
}

// tell never blocks. The socket is full only if the supervisor has read nothing
// for many minutes, and the note is then dropped whole.
func (s *supervisorProcess) tell(note supervisor.Note) {
	if raw, err := s.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = syscall.Write(int(fd), note.Encode()) })
	}
}

// retire ends a supervisor that runs no command.
func (s *supervisorProcess) retire() {
	s.socket.Close()
	_ = syscall.Kill(s.pid, syscall.SIGKILL)
	for {
		if _, err := syscall.Wait4(s.pid, nil, 0, nil); !errors.Is(err, syscall.EINTR) {
			return
		}
	}
}

// cleanUpAfter kills a supervisor that failed during a command, and then the command's processes. It reaps the
// supervisor last, since they are found by its PID, which until then no other process can be given.
func (s *supervisorProcess) cleanUpAfter(cgroupParent string) {
	_ = syscall.Kill(s.pid, syscall.SIGKILL)
	group := cgroup.Of(cgroupParent, s.pid)
	grouped := cgroupParent != "" && group.Kill() == nil
	for deadline := time.Now().Add(KillGrace); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if !supervisor.KillOrphans(s.pid) && (!grouped || group.Remove() == nil) {
			break
		}
	}
	s.retire()
}
