package supervisor

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/orthant/orthant/node/internal/cgroup"
)

// Containment says how far this system lets a supervisor follow a command's processes.
const Containment = "a subreaper ends every descendant, even if the peer is killed"

// executable is this very binary, even after an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes every descendant whose parent ends a child of this
// process, so that having no children means having no descendants.
func adoptOrphans() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // in every kernel since 3.4
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0)    // else ps shows "exe"
}

func straysLeft(int) bool { return false }

var clockIDs = [...]int32{SinceBoot: unix.CLOCK_BOOTTIME, Awake: unix.CLOCK_MONOTONIC}

// pipe makes a pipe that no program inherits, and whose reads do not block.
func pipe(ends []int) error {
	if err := syscall.Pipe2(ends, syscall.O_CLOEXEC); err != nil {
		return err
	}
	_, err := unix.FcntlInt(uintptr(ends[0]), unix.F_SETFL, unix.O_NONBLOCK)
	return err
}

func watchExit(attributes *syscall.SysProcAttr, fd *int) {
	attributes.PidFD = fd
	attributes.Pdeathsig = syscall.SIGKILL
}

func outliveSupervisor(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = 0 }

// startInCgroup has the command born inside its cgroup, so that it is never unlimited.
func startInCgroup(attributes *syscall.SysProcAttr, group cgroup.Group, request *Request) (release func(), err error) {
	if err := group.Make(request.CPU, request.Mem); err != nil {
		return nil, err
	}
	fd, err := syscall.Open(string(group), syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	attributes.UseCgroupFD, attributes.CgroupFD = true, fd
	return func() { syscall.Close(fd) }, err
}

// tree lists every descendant of this process, parents first.
func tree() []process {
	self := os.Getpid()
	return trees(func(p process) bool { return p.parent == self })
}

// signalAll signals every descendant of this process.
func signalAll(_ int, signals ...syscall.Signal) { signalEach(tree(), signals...) }

// stopper pauses every descendant with SIGSTOP.
type stopper struct {
	groups map[int]bool // those that it has stopped
	// spared are processes that the command itself had stopped, and that a thaw leaves so.
	spared map[int]bool
}

// stop reports whether any process may still have been running. Parents go first, so that none sees its child stop.
func (s *stopper) stop(int) (found bool) {
	all := tree()
	if s.groups == nil {
		s.groups, s.spared = map[int]bool{}, map[int]bool{}
		for _, p := range all {
			s.spared[p.pid] = p.state == 'T'
		}
	}
	for _, p := range all {
		// One that is in the kernel, or whose first thread has ended, never shows that it has stopped.
		if awake := p.state == 'R' || p.state == 'S'; awake || !s.groups[p.group] {
			s.groups[p.group], found = true, p.signalWithGroup(syscall.SIGSTOP) || found
		}
	}
	return found
}

func (s *stopper) resume(int) {
	for _, p := range slices.Backward(tree()) {
		if !s.spared[p.pid] {
			_ = syscall.Kill(p.pid, syscall.SIGCONT) // it may have been killed by now
		}
	}
}

// killAll kills every descendant. Those that are stopped die children first,
// since the kernel wakes a stopped process group whose parent has died.
func killAll(_ int, stopped bool) {
	all := tree()
	if stopped {
		slices.Reverse(all)
	}
	for _, p := range all {
		p.signalWithGroup(syscall.SIGKILL)
	}
}

// signalWithGroup also reaches children that were forked since p was listed, even if p has ended.
// A descendant's group holds only descendants, unless it is this process's own.
func (p process) signalWithGroup(signal syscall.Signal) (delivered bool) {
	if p.group > 1 && p.group != os.Getpid() {
		_ = syscall.Kill(-p.group, signal) // it may be empty by now
	}
	return syscall.Kill(p.pid, signal) == nil
}

// KillOrphans kills what a dead supervisor left in its session, with their
// descendants, and reports whether there was any. The caller must not have
// reaped the supervisor yet: that keeps its number from being given to another.
func KillOrphans(supervisorPID int) bool {
	orphans := trees(func(p process) bool { return p.session == supervisorPID && p.state != 'Z' })
	signalEach(orphans, syscall.SIGKILL)
	return len(orphans) > 0
}

func signalEach(all []process, signals ...syscall.Signal) {
	for _, p := range all {
		for _, signal := range signals {
			_ = syscall.Kill(p.pid, signal) // it may have ended by now
		}
	}
}

func trees(isRoot func(process) bool) (all []process) {
	children := map[int][]process{}
	for _, p := range processes() {
		if isRoot(p) {
			all = append(all, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(all); i++ {
		all = append(all, children[all[i].pid]...)
	}
	return all
}

type process struct {
	pid, parent, group, session int
	state                       byte // as ps shows it
}

func processes() []process {
	entries, _ := os.ReadDir("/proc")
	var all []process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		data, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The fields follow the program's name, which may hold anything.
		stat := string(data)
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		if len(fields) < 4 {
			continue
		}
		parent, _ := strconv.Atoi(fields[1])
		group, _ := strconv.Atoi(fields[2])
		session, _ := strconv.Atoi(fields[3])
		all = append(all, process{pid, parent, group, session, fields[0][0]})
	}
	return all
}
