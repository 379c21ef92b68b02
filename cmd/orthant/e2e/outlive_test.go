//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// keptStatus is the part of `status --json` that is about keepers.
type keptStatus struct {
	jobStatus
	RequestManager string `json:"request_manager"`
	Keepers        []struct {
		ID, Name string
		Current  bool
	}
	Waiting []struct{ Reason, Detail string }
}

func (m *machine) keptStatus(job string) keptStatus {
	m.tb.Helper()
	return decode[keptStatus](m.orthant("status", job, "--json").exits(0))
}

// keepersOf waits until a job has three keepers that could take over, and returns those that do not lead.
func (f *fleet) keepersOf(asking *machine, job string) (followers []*machine) {
	asking.tb.Helper()
	eventually(asking.tb, "the job has three keepers", func() bool {
		status := asking.keptStatus(job)
		followers = nil
		for _, k := range status.Keepers {
			if k.Current && k.ID != status.RequestManager {
				followers = append(followers, f.withID(k.ID))
			}
		}
		return len(followers) == 2
	})
	return followers
}

// copying is a batch whose commands log their start, wait for a gate once more than 8 have started, and then write a file made from an input.
// Items start in no fixed order, so a gate on some of them could take every slot before any has ended.
type copying struct{ log, gate string }

func newCopying(tb testing.TB) copying { return copying{log: scratch(tb), gate: scratch(tb)} }

func (c copying) submit(m *machine, count int, flags ...string) (job string) {
	write(m.tb, m.path("seed"), "sown ")
	script := fmt.Sprintf(`echo {} >> %[1]s; if [ $(wc -l < %[1]s) -gt 8 ]; then %[2]s; fi; (cat seed; echo {}) > grown`, c.log, until(c.gate))
	return m.detach(append(flags, "--array", fmt.Sprint("1-", count), "--input", "seed", "--output", "grown", "--", "sh", "-c", script)...)
}

func (c copying) collect(m *machine, job string, count int) {
	m.tb.Helper()
	m.orthant("wait", job, "--results", "out").exits(0)
	for i := 1; i <= count; i++ {
		if got := read(m.path("out", fmt.Sprint(i), "grown")); got != fmt.Sprintf("sown %d\n", i) {
			m.tb.Errorf("result %d is %q", i, got)
		}
	}
}

func TestAJobOutlivesThePeerThatTookIt(t *testing.T) {
	long(t)
	t.Parallel()
	f, batch := newFleet(t, "name=desk", "role=worker", "role=worker", "role=worker", "role=worker"), newCopying(t)
	desk := f.peers[0]
	job := batch.submit(desk, 40, "--need", "role=worker")
	f.keepersOf(desk, job)
	eventually(t, "every slot waits at the gate", func() bool {
		status := desk.status(job)
		return len(status.in("running")) == 8 && len(status.in("done")) > 0 && len(status.in("done"))+8 == len(words(batch.log))
	})

	desk.peer.signal(syscall.SIGSTOP)
	must(t, os.RemoveAll(desk.dir))
	frozen := time.Now()
	eventually(t, "another keeper leads", func() bool { return f.peers[1].keptStatus(job).RequestManager != desk.ID })
	before := len(words(batch.log))
	write(t, batch.gate, "")
	eventually(t, "new commands start", func() bool { return len(words(batch.log)) > before })
	t.Logf("new commands started %.1f s after the freeze", time.Since(frozen).Seconds())

	late := newMachine(t).serve("--swarm-key", f.key, "--bootstrap", f.peers[1].Addrs[0])
	batch.collect(late, job, 40)
	if started := words(batch.log); len(started) != 40 {
		t.Errorf("%d executions: %v", len(started), started)
	}
}

// ticking is a job of one command on the worker, which writes a line every tenth of a second until a gate opens.
type ticking struct{ job, starts, ticks, gate string }

func startTicking(m *machine) ticking {
	c := ticking{starts: scratch(m.tb), ticks: scratch(m.tb), gate: scratch(m.tb)}
	script := fmt.Sprintf(`echo x >> %s; until [ -e %s ]; do echo x >> %s; sleep 0.1; done`, c.starts, c.gate, c.ticks)
	c.job = m.detach("--need", "name=worker", "--", "sh", "-c", script)
	eventually(m.tb, "the command runs", func() bool { return read(c.ticks) != "" })
	return c
}

func (c ticking) awaitPause(t *testing.T) {
	t.Helper()
	seen, since := "", time.Now()
	eventually(t, "the command stands still", func() bool {
		if now := read(c.ticks); now != seen {
			seen, since = now, time.Now()
		}
		return time.Since(since) > 2*time.Second
	})
}

func (c ticking) finish(t *testing.T, through *machine) {
	t.Helper()
	before := read(c.ticks)
	eventually(t, "the command goes on", func() bool { return read(c.ticks) != before })
	write(t, c.gate, "")
	through.orthant("wait", c.job).exits(0)
	if starts := len(words(c.starts)); starts != 1 {
		t.Errorf("it started %d times", starts)
	}
}

func TestAJobWithoutAMajoritySaysSoAndGoesOn(t *testing.T) {
	long(t)
	t.Parallel()
	for _, remedy := range []string{"return", "takeover"} {
		t.Run(remedy, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, "name=desk", "name=left", "name=right")
			newMachine(t).serve(f.visit("--allow", "members", "--set", "name=worker", "--keep-size", "none")...)
			desk, left, right := f.peers[0], f.peers[1], f.peers[2]
			desk.sees(4)
			c := startTicking(desk)
			f.keepersOf(desk, c.job)

			desk.peer.signal(syscall.SIGSTOP)
			left.peer.signal(syscall.SIGSTOP)
			c.awaitPause(t)
			waiting := right.keptStatus(c.job).Waiting
			if len(waiting) != 1 || waiting[0].Reason != "no-majority" || !strings.Contains(waiting[0].Detail, "desk") || !strings.Contains(waiting[0].Detail, "left") {
				t.Errorf("it waits for %+v", waiting)
			}
			if remedy == "return" {
				left.peer.signal(syscall.SIGCONT)
			} else {
				right.orthant("takeover", c.job).exits(0, "lost")
			}
			c.finish(t, right)
		})
	}
}

func TestKillingWorkersThatKeepAJobNeverStopsIt(t *testing.T) {
	long(t)
	t.Parallel()
	f, batch := newFleet(t, "name=desk", "role=worker", "role=worker", "role=worker", "role=worker", "role=worker"), newCopying(t)
	desk := f.peers[0]
	job := batch.submit(desk, 30, "--need", "role=worker")
	var killed []*machine
	// The second pair are the replacements of the first.
	for range 2 {
		var keepers []*machine
		eventually(t, "the job has keepers that live", func() bool {
			keepers = f.keepersOf(desk, job)
			return !slices.Contains(killed, keepers[0]) && !slices.Contains(killed, keepers[1])
		})
		for _, m := range keepers {
			m.peer.signal(syscall.SIGKILL)
		}
		killed = append(killed, keepers...)
	}
	write(t, batch.gate, "")
	batch.collect(desk, job, 30)
}

// The first release serves only the peer that took a job, so the job waits for that while nothing else fits.
func TestOldAndNewPeersRunAKeptJobThroughTheLossOfItsLeader(t *testing.T) {
	eachRelease(t, func(t *testing.T, released string) {
		f, batch := newFleet(t, "name=desk", "name=left", "name=right"), newCopying(t)
		desk, left := f.peers[0], f.peers[1]
		newMachine(t).using(released).serve(f.visit("--allow", "members", "--set", "name=old,role=worker")...)
		desk.sees(4)
		job := batch.submit(desk, 12, "--need", "role=worker")
		f.keepersOf(desk, job)
		eventually(t, "the old peer runs some", func() bool { return len(desk.status(job).in("running")) == 2 })

		desk.peer.kill()
		eventually(t, "another keeper says why it waits", func() bool {
			status := left.keptStatus(job)
			return status.RequestManager != desk.ID && strings.Contains(fmt.Sprint(status.Waiting), "old")
		})
		write(t, batch.gate, "")
		batch.collect(desk.serve(desk.flags...), job, 12)
	})
}
