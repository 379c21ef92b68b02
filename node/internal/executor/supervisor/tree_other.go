//go:build unix && !linux

package supervisor

import (
	"os"
	"syscall"

	"github.com/orthant/orthant/node/internal/cgroup"
)

// Containment says how far this system lets a supervisor follow a command's processes.
const Containment = "the command's process group is ended, even if the peer is killed; a child that leaves the group survives"

// executable is the file of this binary.
func executable() (string, error) { return os.Executable() }

func adoptOrphans() {}

var forkExec = syscall.ForkExec

func restoreSlack() {}

func straysLeft(group int) bool { return syscall.Kill(-group, 0) == nil }

// pipe makes a pipe that no program inherits, and whose reads do not block.
func pipe(ends []int) error {
	if err := syscall.Pipe(ends); err != nil {
		return err
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	return syscall.SetNonblock(ends[0], true)
}

// memoryTogether is unknown here, which leaves the largest process as the peak.
func memoryTogether(int64, int) int64 { return 0 }

func watchExit(*syscall.SysProcAttr, *int) {}

func outliveSupervisor(*syscall.SysProcAttr) {}

func startInCgroup(*syscall.SysProcAttr, cgroup.Group, *Request) (release func(), err error) {
	return nil, syscall.ENOTSUP
}

func signalAll(group int, signals ...syscall.Signal) {
	for _, signal := range signals {
		_ = syscall.Kill(-group, signal) // it may have ended by now
	}
}

// stopper pauses the command's process group with SIGSTOP.
type stopper struct{}

// stop needs no second look: a signal to a group reaches a child that is being forked too.
func (stopper) stop(group int) (found bool) {
	signalAll(group, syscall.SIGSTOP)
	return false
}

func (stopper) resume(group int) { signalAll(group, syscall.SIGCONT) }

func killAll(group int, _ bool) { signalAll(group, syscall.SIGKILL) }

// KillOrphans reports that it found nothing: this system has no list of a
// session's processes that is cheap to read.
func KillOrphans(int) bool { return false }

// bubblewrap runs only on Linux.
type bubblewrap struct{}

func newBubblewrap(*Request, cgroup.Group) (*bubblewrap, error) { return nil, syscall.ENOTSUP }

func (*bubblewrap) files() []uintptr                   { return nil }
func (*bubblewrap) watchInit([]byte) int               { return -1 }
func (*bubblewrap) close()                             {}
func (*bubblewrap) settle(*Reply, []byte)              {}
func (*bubblewrap) signal(int, ...syscall.Signal) bool { return false }

// Containers, too, run only on Linux.
func (Container) prepare() error { return syscall.ENOTSUP }
func (Container) terminate()     {}
func (Container) kill() bool     { return false }
