//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// The JSON that scripts rely on, declared apart from the product's types so that a change to those shows.
type (
	match struct {
		ID, Name       string
		Addrs          []string
		Capacity, Free map[string]float64
		Labels         map[string]string
	}
	answer struct {
		Matches              []match
		Complete, More       bool
		Fleet, Rounds, Asked int
		Explanation          string
	}
	subtask struct {
		Index, Attempts                         int
		Item, Task, Manager, Peer, State, Cause string
		PeerName                                string `json:"peer_name"`
		ExitCode                                *int   `json:"exit_code"`
		Seconds                                 float64
	}
	jobStatus struct {
		Job, State string
		Subtasks   []subtask
	}
)

func (a answer) names() []string {
	var names []string
	for _, m := range a.Matches {
		names = append(names, m.Name)
	}
	slices.Sort(names)
	return names
}

func (j jobStatus) in(state string) []subtask {
	return slices.DeleteFunc(slices.Clone(j.Subtasks), func(s subtask) bool { return s.State != state })
}

// machine is a user's home folder, and the peer that may run there.
type machine struct {
	tb        testing.TB
	home, dir string
	// program and env, if set, stand in for the usual build and add to its environment.
	program string
	env     []string
	// user, if set, runs its programs.
	user *syscall.Credential

	peer  *process
	flags []string
	ID    string
	Addrs []string
}

func newMachine(tb testing.TB) *machine {
	home := tb.TempDir()
	return &machine{tb: tb, home: home, dir: filepath.Join(home, "state")}
}

func (m *machine) path(elements ...string) string {
	return filepath.Join(m.home, filepath.Join(elements...))
}

func (m *machine) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.SysProcAttr = m.home, &syscall.SysProcAttr{Credential: m.user}
	cmd.Env = []string{
		"PATH=" + filepath.Dir(program(m.tb)) + ":" + os.Getenv("PATH"), "HOME=" + m.home, "TMPDIR=" + os.TempDir(),
		"ORTHANT_DIR=" + m.dir, "ORTHANT_LISTEN=/ip4/127.0.0.1/tcp/0",
		// The host may run the service.
		"ORTHANT_SOCKET=none",
		// A probed value would shrink with the load on the host.
		"ORTHANT_SET=" + usualSize,
	}
	cmd.Env = append(cmd.Env, m.env...)
	return cmd
}

const usualSize = "cpu=2,mem=8GiB,disk=100GB,gpu=0"

// orthant starts the program, and does not wait.
func (m *machine) orthant(args ...string) *process {
	m.tb.Helper()
	return launch(m.tb, m.command(cmp.Or(m.program, program(m.tb)), args...))
}

// serve starts the machine's peer, and returns once it listens.
func (m *machine) serve(flags ...string) *machine {
	m.tb.Helper()
	m.flags = flags
	peer := m.orthant(slices.Concat([]string{"node", "--json", "--set", usualSize}, flags)...)
	m.tb.Cleanup(func() {
		if m.tb.Failed() {
			m.tb.Log(peer)
		}
	})
	peer.says(&peer.stdout, "\n")
	listening := decode[match](peer)
	m.peer, m.ID, m.Addrs = peer, listening.ID, listening.Addrs
	return m
}

// query returns the answer, whatever the exit code.
func (m *machine) query(args ...string) answer {
	m.tb.Helper()
	p := m.orthant(append([]string{"query", "--json"}, args...)...)
	p.wait()
	return decode[answer](p)
}

// sees waits until the machine has a complete view of n peers.
func (m *machine) sees(n int) {
	m.tb.Helper()
	eventually(m.tb, fmt.Sprintf("a peer sees %d", n), func() bool {
		got := m.query("--all")
		return got.Complete && len(got.Matches) == n
	})
}

func (m *machine) detach(args ...string) (job string) {
	m.tb.Helper()
	return m.orthant(append([]string{"run", "--detach"}, args...)...).exits(0).output()
}

func (m *machine) status(job string) jobStatus {
	m.tb.Helper()
	return decode[jobStatus](m.orthant("status", job, "--json").exits(0))
}

// fleet is a closed fleet of peer processes.
type fleet struct {
	key   string
	peers []*machine
}

// newFleet starts a peer for each --set text, all taking each other's work, and waits until all see all.
func newFleet(tb testing.TB, sets ...string) *fleet {
	tb.Helper()
	f := &fleet{key: scratch(tb)}
	write(tb, f.key, newMachine(tb).orthant("keygen").exits(0).stdout.String())
	for _, set := range sets {
		flags := []string{"--swarm-key", f.key, "--allow", "members", "--set", set}
		if len(f.peers) > 0 {
			flags = append(flags, "--bootstrap", f.peers[0].Addrs[0])
		}
		f.peers = append(f.peers, newMachine(tb).serve(flags...))
	}
	for _, m := range f.peers {
		m.sees(len(sets))
	}
	return f
}

// visit returns the flags with which a machine that runs no peer reaches the fleet.
func (f *fleet) visit(args ...string) []string {
	return append([]string{"--swarm-key", f.key, "--bootstrap", f.peers[0].Addrs[0]}, args...)
}

// withID returns the peer that has the ID.
func (f *fleet) withID(id string) *machine {
	return f.peers[slices.IndexFunc(f.peers, func(m *machine) bool { return m.ID == id })]
}

// checkSums checks the results of `expr {} + 1000`.
func checkSums(tb testing.TB, results string, count int) {
	tb.Helper()
	for i := 1; i <= count; i++ {
		if got := strings.TrimSpace(read(filepath.Join(results, fmt.Sprint(i), "stdout"))); got != fmt.Sprint(i+1000) {
			tb.Fatalf("result %d is %q", i, got)
		}
	}
}
