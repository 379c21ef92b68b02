//go:build linux

package e2e

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

type fleetUsage struct {
	Users []struct {
		User       string
		CPUSeconds float64 `json:"cpu_seconds"`
		GPUSeconds float64 `json:"gpu_seconds"`
		Subtasks   int
	}
	Machines, Silent int
}

func (m *machine) usage(args ...string) fleetUsage {
	m.tb.Helper()
	return decode[fleetUsage](m.orthant(append([]string{"usage", "--json"}, args...)...).exits(0))
}

// sharer is a user whose commands each print their start and end.
type sharer struct {
	*machine
	name                string
	flags, jobs, stamps []string
}

func (s *sharer) submit() {
	script := `a=$EPOCHREALTIME; trap 'echo $a $EPOCHREALTIME' EXIT; sleep 3`
	s.jobs = append(s.jobs, s.detach(append(s.flags, "--array", "1-100", "--", "bash", "-c", script)...))
}

// onEachJob runs a command on all the user's jobs at once, and returns the words that it printed.
func (s *sharer) onEachJob(command string) (printed []string) {
	var all []*process
	for _, job := range s.jobs {
		all = append(all, s.orthant(command, job))
	}
	for _, p := range all {
		printed = append(printed, strings.Fields(p.exits(0).output())...)
	}
	return printed
}

// secondsBetween adds up the time for which the commands ran between two moments.
func (s *sharer) secondsBetween(from, to time.Time) (seconds float64) {
	unix := func(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }
	for pair := range slices.Chunk(s.stamps, 2) {
		start, _ := strconv.ParseFloat(pair[0], 64)
		end, _ := strconv.ParseFloat(pair[len(pair)-1], 64)
		seconds += max(0, min(end, unix(to))-max(start, unix(from)))
	}
	return seconds
}

// checkFairShare fills the fleet with six batches of the first user's, and then gives it one of the second's.
// It returns the largest ratio of a user's usage to the time by its commands' own clocks.
func checkFairShare(t testing.TB, cores float64, first, second *sharer) (worst float64) {
	began := time.Now()
	for range 6 {
		first.submit()
	}
	eventually(t, "the first user has had the fleet for a while", func() bool {
		time.Sleep(time.Second)
		return len(first.status(first.jobs[0]).in("done")) > 0
	})
	second.submit()
	from := time.Now().Add(12 * time.Second)
	to := from.Add(6 * time.Second)
	time.Sleep(time.Until(to))
	eventually(t, "the second user is told why it waits", func() bool {
		return strings.Contains(second.orthant("status", second.jobs[0]).exits(0).output(), "behind other users")
	})
	for _, s := range []*sharer{first, second} {
		s.onEachJob("cancel")
		s.stamps = s.onEachJob("logs")
	}
	share := second.secondsBetween(from, to) / (first.secondsBetween(from, to) + second.secondsBetween(from, to))
	if t.Logf("the second user had %.1f%%", 100*share); !(share >= 0.4 && share <= 0.65) {
		t.Error("want 40 to 65%")
	}
	used := second.usage()
	if len(used.Users) != 2 || used.Silent != 0 {
		t.Fatalf("usage is %+v", used)
	}
	// How long a sandbox takes to start and end depends on the load, but no core is granted twice.
	if held := cores * time.Since(began).Seconds(); used.Users[0].CPUSeconds+used.Users[1].CPUSeconds > held {
		t.Errorf("usage is %+v, and the fleet had only %.2f s", used, held)
	}
	for _, got := range used.Users {
		s := first
		if got.User == second.name {
			s = second
		}
		want := s.secondsBetween(began, time.Now())
		t.Logf("usage has %.2f s where the commands' clocks have %.2f s", got.CPUSeconds, want)
		// A command that is cancelled as it starts leaves no line.
		if got.User != s.name || got.CPUSeconds < 0.95*want || got.GPUSeconds != 0 || got.Subtasks < len(s.stamps)/2 {
			t.Errorf("usage has %+v for %s", got, s.name)
		}
		worst = max(worst, got.CPUSeconds/want)
	}
	return worst
}

func shareBetweenPeers(tb testing.TB) (worst float64) {
	f := newFleet(tb, "cpu=4", "cpu=2")
	return checkFairShare(tb, 6, &sharer{machine: f.peers[0], name: f.peers[0].ID}, &sharer{machine: f.peers[1], name: f.peers[1].ID})
}

// Neither user runs a peer, so one request manager leads all their jobs.
func shareBetweenUsers(tb testing.TB) (worst float64) {
	d := newDepartment(tb)
	first, second := d.user("first"), d.user("second")
	lab := d.machine(nil, "--set", "cpu=4")
	lab.sees(2)
	via := []string{"--via", lab.ID}
	return checkFairShare(tb, 4,
		&sharer{machine: first, name: "first", flags: via},
		&sharer{machine: second, name: "second", flags: via})
}

func TestTwoSubmittingPeersShareAFleet(t *testing.T) {
	long(t)
	t.Parallel()
	shareBetweenPeers(t)
}

func TestTwoNamedUsersShareAFleet(t *testing.T) {
	long(t)
	t.Parallel()
	shareBetweenUsers(t)
}

func BenchmarkUsageAgainstClocks(b *testing.B) {
	for name, share := range map[string]func(testing.TB) float64{"peers": shareBetweenPeers, "users": shareBetweenUsers} {
		b.Run(name, func(b *testing.B) {
			worst := share(b)
			if b.ReportMetric(worst, "x-clocks"); worst > 1.05 {
				b.Errorf("usage is %.3f times the commands' clocks, want at most 1.05", worst)
			}
		})
	}
}

func TestUsageOutlivesARestartAndSaysWhoIsMissing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "name=plain", "name=fast,gpu=2")
	plain, fast, visitor := f.peers[0], f.peers[1], newMachine(t)
	plain.orthant("run", "--need", "cpu=0.5 gpu=2", "--retries", "1", "--", "sh", "-c", "sleep 0.2; exit 7").exits(7)
	fast.peer.signal(syscall.SIGTERM)
	fast.peer.exits(0)
	fast.serve(fast.flags...)
	plain.sees(2)
	used := visitor.usage(f.visit("--since", "1h")...)
	if len(used.Users) != 1 || used.Machines != 2 || used.Silent != 0 {
		t.Fatalf("usage is %+v", used)
	}
	if u := used.Users[0]; u.User != plain.ID || u.Subtasks != 2 || u.GPUSeconds < 0.8 || math.Abs(u.GPUSeconds-4*u.CPUSeconds) > 0.01 {
		t.Errorf("usage is %+v", u)
	}
	plain.orthant("usage", "--since", "0").exits(2, "covers no time")
	fast.peer.signal(syscall.SIGSTOP)
	defer fast.peer.signal(syscall.SIGCONT)
	plain.orthant("usage").exits(0, "1 machine answered and 1 or more did not")
}

func TestInAnOpenFleetUsageNeedsAllowAndTrust(t *testing.T) {
	t.Parallel()
	laptop, stranger := newMachine(t), newMachine(t)
	server := newMachine(t).serve("--allow", laptop.orthant("id").exits(0).output())
	server.orthant("run", "--", "true").exits(0)
	trusting := []string{"--bootstrap", server.Addrs[0], "--trust", server.ID}
	laptop.orthant("usage", "--bootstrap", server.Addrs[0]).exits(0, "--trust")
	if p := stranger.orthant(append([]string{"usage"}, trusting...)...).exits(0, "--allow"); strings.Contains(p.output(), server.ID) {
		t.Error(p)
	}
	if used := laptop.usage(trusting...); len(used.Users) != 1 || used.Users[0].User != server.ID {
		t.Errorf("usage is %+v", used)
	}
}

func TestAUsersJobsStartInOrderOfPriority(t *testing.T) {
	t.Parallel()
	m, gate, order := newMachine(t).serve("--set", "cpu=1"), scratch(t), scratch(t)
	m.orthant("run", "--priority", "soon", "--", "true").exits(2, "--priority", "whole number")
	m.detach("--", "sh", "-c", "echo blocker >> "+order+"; "+until(gate))
	eventually(t, "the only slot is taken", func() bool { return len(words(order)) == 1 })
	waits := func(job string) (said string) {
		eventually(t, "a job is told why it waits", func() bool {
			said = m.orthant("status", job).exits(0).output()
			return strings.Contains(said, "is taken by")
		})
		return said
	}
	submit := func(name string, flags ...string) {
		waits(m.detach(append(flags, "--", "sh", "-c", "echo "+name+" >> "+order)...))
	}
	// More than the request manager works on at once.
	submit("low", "--priority", "-1")
	for range 7 {
		submit("plain")
	}
	write(t, m.path("job.yaml"), fmt.Sprintf("priority: 3\ncommand: [sh, -c, 'echo high >> %s']\n", order))
	high := m.detach("-f", "job.yaml")
	eventually(t, "the last job has passed the others", func() bool {
		said := waits(high)
		return strings.Contains(said, "priority 3") && !strings.Contains(said, "ahead of it")
	})
	must(t, os.WriteFile(gate, nil, 0o600))
	eventually(t, "all have run", func() bool { return len(words(order)) == 10 })
	if got := words(order); got[1] != "high" || slices.Index(got, "low") < 8 {
		t.Errorf("they ran as %v", got)
	}
}
