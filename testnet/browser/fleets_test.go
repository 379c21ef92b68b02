package browser

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
	"github.com/orthant/orthant/testnet"
)

const (
	scriptName  = "<script>"
	markupLabel = "<img src=x onerror=console.error(1)>"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func fivePeers() testnet.Config {
	machine := func(name string, cpu, gib, gpu float64) space.Machine {
		return space.Machine{
			Name:     name,
			Capacity: space.Amounts{space.CPU: cpu, space.Mem: gib * (1 << 30), space.Disk: 500e9, space.GPU: gpu},
			Labels:   space.Labels{"note": markupLabel},
		}
	}
	return testnet.Config{Fleet: []space.Machine{
		machine("desk", 8, 32, 0), machine("laptop", 4, 16, 0), machine(scriptName, 16, 64, 0),
		machine("rack", 64, 256, 0), machine("trainer", 32, 256, 4),
	}}
}

// fleet is a testnet with a dashboard.
type fleet struct {
	*testnet.Net
	t   *testing.T
	url string
}

func startFleet(t *testing.T, config testnet.Config) *fleet {
	f := &fleet{t: t}
	config.Dir, config.HTTP = t.TempDir(), "0"
	config.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "url" {
			f.url = a.Value.String()
		}
		return a
	}}))
	f.Net = must(testnet.Start(context.Background(), config))(t)
	t.Cleanup(func() { f.Close() })
	return f
}

func batch(need string, subtasks int64, script string) node.Task {
	return node.Task{Need: need, Array: &node.Range{First: 1, Last: subtasks}, Command: []string{"sh", "-c", script}}
}

// run runs a job to its end.
func (f *fleet) run(tasks ...node.Task) node.JobStatus {
	f.t.Helper()
	return must(f.Run(f.t.Context(), node.Job{Tasks: tasks}, node.WaitOptions{}))(f.t)
}

// submit lets the job wait for a machine, and returns its ID.
func (f *fleet) submit(name string, tasks ...node.Task) string {
	f.t.Helper()
	return must(f.Submit(f.t.Context(), node.Job{Name: name, Tasks: tasks, Queue: true}))(f.t)
}

func (f *fleet) pageOf(job string) string { return f.url + "#/job?id=" + job }

var program = sync.OnceValues(func() (string, error) {
	path := filepath.Join(scratch, "orthant")
	if out, err := exec.Command("go", "build", "-C", "../..", "-o", path, "./cmd/orthant").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return path, nil
})

// machine is a state folder, on which the built program runs.
type machine struct {
	t    *testing.T
	dir  string
	peer *exec.Cmd
	// addr is where its dashboard is, or was.
	addr string
}

func newMachine(t *testing.T) *machine { return &machine{t: t, dir: t.TempDir(), addr: "0"} }

func (m *machine) command(args ...string) *exec.Cmd {
	cmd := exec.Command(must(program())(m.t), args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + m.dir, "ORTHANT_DIR=" + m.dir}
	return cmd
}

// orthant returns what a command prints, whatever its exit code.
func (m *machine) orthant(args ...string) string {
	cmd := m.command(args...)
	cmd.Stderr = m.t.Output()
	out, _ := cmd.Output()
	return strings.TrimSpace(string(out))
}

func (m *machine) start(name string, flags ...string) *machine {
	m.t.Helper()
	peer := m.command(append([]string{"node", "--name", name, "--listen", "/ip4/127.0.0.1/tcp/0", "--http", m.addr}, flags...)...)
	m.peer, m.addr = peer, must(startAndFind(peer, `url=http://([\d.:]+)/`))(m.t)
	m.t.Cleanup(func() {
		_ = peer.Process.Kill()
		_ = peer.Wait()
	})
	return m
}

func (m *machine) url() string { return "http://" + m.addr + "/" }

func (m *machine) signal(signal syscall.Signal) {
	if err := m.peer.Process.Signal(signal); err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) stop() {
	m.signal(syscall.SIGTERM)
	_ = m.peer.Wait()
}
