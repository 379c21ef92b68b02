package supervisor

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A containerProcess is a process in a container.
type containerProcess struct {
	process
	first bool // its PID there is 1
	// deaf means that it has no handler for SIGTERM. The kernel drops that signal for a first process.
	deaf bool
}

func statusField(status []byte, name string) []string {
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// containerProcesses lists the living descendants that have a PID namespace other than this process's. The rest are the runtime's.
func containerProcesses() (all []containerProcess) {
	own, _ := os.ReadFile("/proc/self/status")
	depth := len(statusField(own, "NSpid"))
	for _, p := range tree() {
		status, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/status") // it may have ended
		if pids := statusField(status, "NSpid"); len(pids) > depth && p.state != 'Z' {
			var heeded uint64
			for _, mask := range slices.Concat(statusField(status, "SigCgt"), statusField(status, "SigBlk"), statusField(status, "SigIgn")) {
				bits, _ := strconv.ParseUint(mask, 16, 64)
				heeded |= bits
			}
			all = append(all, containerProcess{process: p, first: pids[depth] == "1", deaf: heeded&(1<<(syscall.SIGTERM-1)) == 0})
		}
	}
	return all
}

// commands leaves out a runtime's init, which has to reap the command for its CPU time to be counted.
func (c Container) commands() []containerProcess {
	return slices.DeleteFunc(containerProcesses(), func(m containerProcess) bool { return m.first && c == InitFirst })
}

// terminate asks the command's processes to end. It spares the runtime's, which would pass on
// the signal a second time, or stop serving the command's files and output during its grace.
func (c Container) terminate() {
	switch inside := c.commands(); {
	case len(inside) == 0:
		// The command is over, or has yet to start and would miss the signal.
		signalAll(0, syscall.SIGKILL)
	case len(inside) == 1 && inside[0].first && inside[0].deaf:
		// Outside a container, SIGTERM would have ended it.
		signalEach([]process{inside[0].process}, syscall.SIGKILL)
	default:
		for _, m := range inside {
			signalEach([]process{m.process}, syscall.SIGTERM, syscall.SIGCONT)
		}
	}
}

// kill ends the container and not its runtime, and reports whether there was one to end.
func (c Container) kill() bool {
	inside := c.commands()
	for _, m := range inside {
		signalEach([]process{m.process}, syscall.SIGKILL)
	}
	return len(inside) > 0
}

// prepare takes from a runtime, and so from its command, what a sandbox's command does without.
func (Container) prepare() error { return dropRights() }
