package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	// peerLeaf is the child group into which the peer moves itself, since a group that hands controllers to its
	// children may hold no process of its own.
	peerLeaf = "orthant-peer"

	quotaPeriod = 100_000 // microseconds
	leastQuota  = 1_000   // the kernel refuses less

	remedy = "run the peer as a service with Delegate=yes, or under `systemd-run --user --scope -p Delegate=yes`"
)

// A Delegation is a cgroup v2 folder below which commands can be limited.
type Delegation struct {
	Dir      string // empty if there is none
	CPU, Mem bool   // the limits that hold there
}

// Unenforced names the limits that do not hold, as a requirement does.
func (d Delegation) Unenforced() string {
	switch {
	case d.CPU && d.Mem:
		return ""
	case d.CPU:
		return "mem"
	case d.Mem:
		return "cpu"
	}
	return "cpu and mem"
}

// Delegable finds where this process may limit its commands. The error says why
// one limit, or both, would not hold; the other still does. It changes nothing.
func Delegable(root string) (Delegation, error) {
	dir, err := ownGroup(root)
	if err != nil {
		return Delegation{}, err
	}
	available := controllers(dir, "cgroup.controllers")
	if available.Dir == "" {
		return available, missingControllers(root, dir, available)
	}
	control, err := os.OpenFile(filepath.Join(dir, "cgroup.subtree_control"), os.O_WRONLY, 0)
	if err != nil {
		return Delegation{}, fmt.Errorf("%s is not writable; %s", dir, remedy)
	}
	control.Close()
	if enabled := controllers(dir, "cgroup.subtree_control"); enabled.Dir != "" {
		return enabled, missingControllers(root, dir, enabled)
	}
	if read(dir, "cgroup.procs") != strconv.Itoa(os.Getpid()) {
		return Delegation{}, fmt.Errorf("%s is shared with other processes; %s", dir, remedy)
	}
	return available, missingControllers(root, dir, available)
}

var errVersion1 = errors.New("this host does not keep its memory controller on cgroup v2")

func ownGroup(root string) (string, error) {
	if runtime.GOOS != "linux" {
		return "", errors.New("limits need Linux with cgroup v2")
	}
	chain := Find(root, "") // no v1 hierarchy has this controller, so the chain is that of v2
	if len(chain.Dirs) == 0 {
		return "", errVersion1
	}
	// An older kernel cannot start a process inside a group, and would fail every command.
	var major, minor int
	release := read(root, "proc/sys/kernel/osrelease")
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && (major < 5 || major == 5 && minor < 7) {
		return "", fmt.Errorf("limits need Linux 5.7 or later, and this is %s", release)
	}
	if filepath.Base(chain.Dirs[0]) == peerLeaf {
		return filepath.Dir(chain.Dirs[0]), nil
	}
	return chain.Dirs[0], nil
}

// controllers reads one of a group's lists of controllers.
func controllers(dir, file string) Delegation {
	names := strings.Fields(read(dir, file))
	d := Delegation{CPU: slices.Contains(names, "cpu"), Mem: slices.Contains(names, "memory")}
	if d.CPU || d.Mem {
		d.Dir = dir
	}
	return d
}

// missingControllers explains what d lacks, if anything.
func missingControllers(root, dir string, d Delegation) error {
	switch {
	case d.CPU && d.Mem:
		return nil
	case d.Mem:
		// Older versions of systemd give a user's own manager no cpu controller.
		return fmt.Errorf("%s lacks the cpu controller; run the peer as a system service, or add Delegate=cpu to user@.service", dir)
	case !Find(root, "memory").V2:
		return errVersion1
	case d.CPU:
		return fmt.Errorf("%s lacks the memory controller; some kernels need cgroup_enable=memory on their command line", dir)
	}
	return fmt.Errorf("%s lacks the cpu and memory controllers; %s", dir, remedy)
}

// Delegate is like Delegable, and makes the folder ready to hold Groups. The only
// process that it moves is the calling one, and only to a group below its own.
func Delegate(root string) (Delegation, error) {
	d, shortfall := Delegable(root)
	if d.Dir == "" || controllers(d.Dir, "cgroup.subtree_control") == d {
		return d, shortfall
	}
	leaf := filepath.Join(d.Dir, peerLeaf)
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return Delegation{}, err
	}
	if err := write(leaf, "cgroup.procs", strconv.Itoa(os.Getpid())); err != nil {
		return Delegation{}, err
	}
	err := d.enable()
	if err != nil && d.CPU && d.Mem {
		// Some kernels refuse the cpu controller while any real-time process runs.
		d.CPU, shortfall = false, fmt.Errorf("cannot turn on the cpu controller: %w", err)
		err = d.enable()
	}
	if err != nil {
		return Delegation{}, err
	}
	return d, shortfall
}

func (d Delegation) enable() error {
	var changes []string
	if d.CPU {
		changes = append(changes, "+cpu")
	}
	if d.Mem {
		changes = append(changes, "+memory")
	}
	return write(d.Dir, "cgroup.subtree_control", strings.Join(changes, " "))
}

// A Group is the folder of one command's cgroup.
type Group string

// Of names the group in which a supervisor process runs its commands.
func Of(parent string, supervisorPID int) Group {
	return Group(filepath.Join(parent, "orthant-command-"+strconv.Itoa(supervisorPID)))
}

// Make creates the group with limits in cores and bytes. Zero is no limit.
func (g Group) Make(cpu, mem float64) error {
	dir := string(g)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if cpu > 0 {
		quota := max(leastQuota, int64(cpu*quotaPeriod))
		if err := write(dir, "cpu.max", fmt.Sprint(quota, quotaPeriod)); err != nil {
			return err
		}
	}
	if mem <= 0 {
		return nil
	}
	// Swap would let a command crawl on past its limit. Hosts that do not
	// account for swap have no such file.
	_ = write(dir, "memory.swap.max", "0")
	return errors.Join(
		write(dir, "memory.max", strconv.FormatInt(int64(mem), 10)),
		write(dir, "memory.oom.group", "1"))
}

// OutOfMemory reports whether the kernel killed a member for want of memory.
func (g Group) OutOfMemory() bool {
	return counter(read(string(g), "memory.events"), "oom_kill") > 0
}

// Freeze keeps every member from running, unseen by them, until Thaw. SIGKILL still ends them.
func (g Group) Freeze() error { return write(string(g), "cgroup.freeze", "1") }

// Thaw undoes Freeze.
func (g Group) Thaw() error { return write(string(g), "cgroup.freeze", "0") }

// Kill ends every member at once. It needs Linux 5.14.
func (g Group) Kill() error { return write(string(g), "cgroup.kill", "1") }

// Remove deletes the group, which must have no members left, and any groups that
// its command made below it. Those would keep it, with its limits and its count
// of kills, for the supervisor's next command.
func (g Group) Remove() error {
	if os.Remove(string(g)) == nil {
		return nil
	}
	entries, _ := os.ReadDir(string(g))
	for _, entry := range entries {
		if entry.IsDir() {
			_ = Group(filepath.Join(string(g), entry.Name())).Remove() // a failure shows below
		}
	}
	return os.Remove(string(g))
}

func write(dir, name, value string) error {
	return os.WriteFile(filepath.Join(dir, name), []byte(value), 0o644)
}
