package compare

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	psnet "github.com/shirou/gopsutil/v4/net"
)

// A lab is a folder and a network namespace with only loopback. What runs in it cannot
// reach anything else, and nothing else adds to its counters.
type lab struct {
	tb  testing.TB
	dir string
	// holder is a process that keeps the namespace.
	holder int
}

// lacks skips a test that cannot run here, unless this is CI.
func lacks(tb testing.TB, what string, err error) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf("%s: %v", what, err)
	}
	tb.Skipf("%s: %v", what, err)
}

func newLab(tb testing.TB) *lab {
	holder := exec.Command("sleep", "infinity")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS, Pdeathsig: syscall.SIGKILL}
	if err := holder.Start(); err != nil {
		lacks(tb, "a network namespace needs root, or `unshare -r`", err)
	}
	tb.Cleanup(func() { _, _ = holder.Process.Kill(), holder.Wait() })
	l := &lab{tb: tb, dir: tb.TempDir(), holder: holder.Process.Pid}
	// With this name, a program that looks up its own host asks no name server.
	if out, err := l.command("sh", "-c", "ip link set lo up && hostname localhost").CombinedOutput(); err != nil {
		lacks(tb, "a lab needs nsenter, ip and hostname", fmt.Errorf("%w: %s", err, out))
	}
	return l
}

func (l *lab) command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--net", "--uts", "--target", strconv.Itoa(l.holder), "--"}, args...)...)
	cmd.Dir, cmd.SysProcAttr = l.dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// None of the user's own settings may reach either system.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + l.dir, "TMPDIR=" + os.TempDir(), "LC_ALL=C"}
	return cmd
}

// run returns what a command printed.
func (l *lab) run(args ...string) []byte {
	l.tb.Helper()
	cmd, stderr := l.command(args...), &bytes.Buffer{}
	cmd.Stderr = stderr
	out, err := cmd.Output()
	if err != nil {
		l.tb.Fatalf("%q: %v\n%s%s", args, err, out, stderr)
	}
	return out
}

// start leaves a command running until the test ends. The function returns each line that it prints.
func (l *lab) start(cmd *exec.Cmd) (nextLine func() string) {
	stderr, err := os.CreateTemp(l.dir, "stderr")
	must(l.tb, err)
	defer stderr.Close()
	cmd.Stderr = stderr
	stdout, err := cmd.StdoutPipe()
	must(l.tb, err)
	must(l.tb, cmd.Start())
	l.tb.Cleanup(func() {
		kill := time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() })
		_, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()
		kill.Stop()
		if said, _ := os.ReadFile(stderr.Name()); l.tb.Failed() && len(said) > 0 {
			l.tb.Logf("%q said:\n%s", cmd.Args, said)
		}
	})
	lines := bufio.NewScanner(stdout)
	return func() string {
		if !lines.Scan() {
			l.tb.Fatalf("%q has ended", cmd.Args)
		}
		return lines.Text()
	}
}

// bytesMoved counts whole packets. A Unix socket, as between a command and its own peer, sends none.
func (l *lab) bytesMoved() float64 {
	counters, err := psnet.IOCountersByFile(true, fmt.Sprintf("/proc/%d/net/dev", l.holder))
	must(l.tb, err)
	return float64(counters[slices.IndexFunc(counters, func(c psnet.IOCountersStat) bool { return c.Name == "lo" })].BytesSent)
}

// triedToLeave reports whether anything was aimed at an IPv4 address beyond loopback.
func (l *lab) triedToLeave() bool {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/snmp", l.holder))
	must(l.tb, err)
	lines := strings.Split(string(table), "\n")
	return strings.Fields(lines[1])[slices.Index(strings.Fields(lines[0]), "OutNoRoutes")] != "0"
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
