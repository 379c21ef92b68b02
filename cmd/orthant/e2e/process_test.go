//go:build linux

package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

var crashPattern = regexp.MustCompile(`(?ms)^(WARNING: DATA RACE|panic: |fatal error: ).*`)

// capture is a buffer that a test may read while a process writes to it.
type capture struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.data.Write(p)
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.data.String()
}

// process is a program that a test started. It is killed when the test ends.
type process struct {
	tb             testing.TB
	cmd            *exec.Cmd
	stdout, stderr capture
	ended          chan struct{}
}

func launch(tb testing.TB, cmd *exec.Cmd) *process {
	tb.Helper()
	p := &process{tb: tb, cmd: cmd, ended: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	cmd.Stderr, cmd.WaitDelay = &p.stderr, time.Second
	// Even a test that panics leaves nothing behind.
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	must(tb, cmd.Start())
	go func() {
		defer close(p.ended)
		_ = cmd.Wait() // wait reads the code.
	}()
	tb.Cleanup(func() {
		p.kill()
		if crash := crashPattern.FindString(p.stderr.String()); crash != "" {
			tb.Errorf("%v: %s", cmd.Args[1:], crash)
		}
	})
	return p
}

func (p *process) String() string {
	return fmt.Sprintf("%s\nstdout: %.2000s\nstderr: %.4000s", strings.Join(p.cmd.Args[1:], " "), p.stdout.String(), p.stderr.String())
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) signal(s syscall.Signal) {
	p.tb.Helper()
	must(p.tb, p.cmd.Process.Signal(s))
}

// kill returns once the process and its descendants are gone, so that none writes to a folder being removed.
func (p *process) kill() {
	if !p.running() {
		return
	}
	tree := family(p.cmd.Process.Pid)
	_ = p.cmd.Process.Kill() // It may have just ended.
	<-p.ended
	eventually(p.tb, "its descendants are gone", func() bool { return !slices.ContainsFunc(tree, alive) })
}

// wait returns the exit code.
func (p *process) wait() int {
	p.tb.Helper()
	select {
	case <-p.ended:
	case <-time.After(3 * patience):
		p.tb.Fatalf("never ended: %s", p)
	}
	return p.cmd.ProcessState.ExitCode()
}

// exits waits for the exit code, and for each text on stderr.
func (p *process) exits(code int, texts ...string) *process {
	p.tb.Helper()
	if got := p.wait(); got != code {
		p.tb.Fatalf("exit %d, want %d: %s", got, code, p)
	}
	for _, text := range texts {
		if !strings.Contains(p.stderr.String(), text) {
			p.tb.Errorf("stderr lacks %q: %s", text, p)
		}
	}
	return p
}

// says waits until the text is on the stream.
func (p *process) says(stream *capture, text string) {
	p.tb.Helper()
	eventually(p.tb, fmt.Sprintf("%v says %q", p.cmd.Args[1:], text), func() bool {
		ended := !p.running()
		said := strings.Contains(stream.String(), text)
		if ended && !said {
			p.tb.Fatalf("ended without saying %q: %s", text, p)
		}
		return said
	})
}

func (p *process) output() string { return strings.TrimSpace(p.stdout.String()) }

// decode reads stdout, which must be one JSON value and nothing else.
func decode[T any](p *process) (value T) {
	p.tb.Helper()
	if err := json.Unmarshal([]byte(p.stdout.String()), &value); err != nil {
		p.tb.Fatalf("%v: %s", err, p)
	}
	return value
}

// stat returns the fields of /proc/PID/stat from the state on.
func stat(pid int) []string {
	text := read(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(text[strings.LastIndex(text, ")")+1:])
}

func alive(pid int) bool {
	fields := stat(pid)
	return len(fields) > 0 && fields[0] != "Z"
}

// family returns a process and its descendants.
func family(pid int) []int {
	pids := []int{pid}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		for _, child := range numbers(words(list)) {
			pids = append(pids, family(child)...)
		}
	}
	return pids
}

func numbers(texts []string) []int {
	parsed := make([]int, len(texts))
	for i, text := range texts {
		parsed[i], _ = strconv.Atoi(text)
	}
	return parsed
}

// cpu is the time that the process and all its descendants, living or not, have used.
func (p *process) cpu() (used time.Duration) {
	if !p.running() {
		return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
	}
	const tick = 10 * time.Millisecond
	for _, pid := range family(p.cmd.Process.Pid) {
		if fields := stat(pid); len(fields) > 0 {
			for _, ticks := range numbers(fields[11:15]) { // utime, stime, cutime, cstime
				used += time.Duration(ticks) * tick
			}
		}
	}
	return used
}

// peakMiB is the most memory that the process, or any descendant still alive, has held.
func (p *process) peakMiB() (peak float64) {
	for _, pid := range family(p.cmd.Process.Pid) {
		if _, rest, found := strings.Cut(read(fmt.Sprintf("/proc/%d/status", pid)), "VmHWM:"); found {
			peak = max(peak, float64(numbers(strings.Fields(rest))[0])/1024)
		}
	}
	return peak
}
