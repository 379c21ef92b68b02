//go:build linux

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// deskAndWorkers has a first peer that is too small to run a command.
func deskAndWorkers(tb testing.TB, workers int) (f *fleet, desk *machine) {
	tb.Helper()
	sets := []string{"name=desk,cpu=0.1"}
	for i := range workers {
		sets = append(sets, fmt.Sprint("name=w", i))
	}
	f = newFleet(tb, sets...)
	return f, f.peers[0]
}

func TestTemporaryFilesThatAreLostWithTheirMachineAreMadeAgain(t *testing.T) {
	t.Parallel()
	f, desk := deskAndWorkers(t, 3)
	gate, ran := scratch(t), scratch(t)
	write(t, desk.path("job.yaml"), fmt.Sprintf(`
tasks:
  - {name: make, array: 1-6, command: [sh, -c, "echo {} >> %s; echo made; expr {} + 10 > n"], outputs: [n], temporary: true}
  - {name: double, for_each: make, command: [sh, -c, "expr $(cat n) + $(cat n) > twice"], outputs: [twice], temporary: true}
  - {name: kept, array: 1-6, command: [sh, -c, "echo kept{} >> %[1]s; echo {} > k"], outputs: [k]}
  - {name: gate, command: [sh, -c, %q]}
  - {name: merge, after: [double, kept, gate], command: [sh, -c, "cat double/*/twice kept/*/k | sort -n | xargs"]}
`, ran, until(gate)))
	job := desk.detach("-f", "job.yaml", "--keepers", "1")
	eventually(t, "the first stages are done", func() bool { return len(desk.status(job).in("done")) == 18 })
	before := desk.status(job).Subtasks
	for _, lost := range []string{before[6].Peer, before[12].Peer} {
		if peer := f.withID(lost).peer; peer.running() {
			peer.kill()
		}
	}
	write(t, gate, "")

	out := desk.orthant("wait", job).exits(0, "20 done").output()
	if !strings.Contains(out, "1 2 3 4 5 6 22 24 26 28 30 32") || strings.Count(out, "made") != 6 {
		t.Errorf("it printed %q", out)
	}
	after, runs := desk.status(job).Subtasks, strings.Count(read(ran), "kept")
	if after[6].Attempts < 2 || after[6].Peer != before[6].Peer || runs != 6 {
		t.Errorf("%+v became %+v, and the stage that is not temporary ran %d commands", before[6], after[6], runs)
	}
}

// steps notes each step in a log, and waits at one of them until a gate exists.
func steps(log string, waitAt int, gate string) string {
	return fmt.Sprintf(`n=$(cat step 2>/dev/null || echo 0)
while [ $n -lt 40 ]; do n=$((n+1)); echo $n >> %s; echo $n > new; mv new step; if [ $n = %d ]; then %s; fi; done; echo finished`, log, waitAt, until(gate))
}

func TestACheckpointOutlivesTheMachineThatRanAndLedTheJob(t *testing.T) {
	t.Parallel()
	f, gate, log := newFleet(t, "name=a,slot=1", "name=b", "name=c"), scratch(t), scratch(t)
	first, second := f.peers[0], f.peers[1]
	job := first.detach("--need", "slot=1", "--queue", "--checkpoint", "step", "--checkpoint-every", "0.1", "--", "sh", "-c", steps(log, 28, gate))
	awaitKeepers(first, job)
	eventually(t, "the other keepers have step 28", func() bool { return hasCheckpoint(second, job, "28\n") && hasCheckpoint(f.peers[2], job, "28\n") })
	first.peer.kill()
	write(t, gate, "")
	newMachine(t).serve("--swarm-key", f.key, "--allow", "members", "--bootstrap", second.Addrs[0], "--set", "slot=1")
	second.orthant("wait", job).exits(0)
	if done := words(log); len(done) != 40 {
		t.Errorf("the steps were %v", done)
	}
	eventually(t, "the checkpoint is removed", func() bool { return !hasCheckpoint(second, job, "28\n") })
}

func hasCheckpoint(m *machine, job, content string) bool {
	archives, _ := filepath.Glob(filepath.Join(m.dir, "kept", job, "0.10737418*.tar"))
	return slices.ContainsFunc(archives, func(path string) bool { return strings.Contains(read(path), "\x00"+content+"\x00") })
}

func TestACommandThatIsStoppedGoesOnFromItsCheckpoint(t *testing.T) {
	t.Parallel()
	m, gate, log := newMachine(t).serve(), scratch(t), scratch(t)
	job := m.detach("--checkpoint", "step", "--grace", "30", "--", "sh", "-c", "trap 'echo $n > step; exit 1' TERM; "+steps(log, 7, gate))
	eventually(t, "it is at step 7", func() bool { return len(words(log)) == 7 })
	m.orthant("cancel", job).exits(0)
	write(t, gate, "")
	m.orthant("retry", job).exits(0)
	m.orthant("wait", job).exits(0)
	if done := words(log); len(done) != 40 {
		t.Errorf("the steps were %v", done)
	}
	failing := `test -e state && cat state && exit; echo saved > state; exit 1`
	if out := m.orthant("run", "--checkpoint", "state", "--retries", "1", "--", "sh", "-c", failing).exits(0).output(); out != "saved" {
		t.Errorf("the second attempt printed %q", out)
	}
}

func TestWhatAStageCannotBeGivenEndsItWithTheCause(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "name=desk,cpu=0.1,slot=1")
	newMachine(t).serve(f.visit("--allow", "members", "--cache-size", "1MiB")...)
	desk := f.peers[0]
	desk.sees(2)
	write(t, desk.path("job.yaml"), `
tasks:
  - {name: huge, command: [sh, -c, "head -c 1100000 /dev/zero > whole"], outputs: [whole], temporary: true}
  - {name: part, array: 1-2, need: slot=1 cpu=0.1, command: [sh, -c, "head -c 600000 /dev/urandom > part"], outputs: [part], temporary: true}
  - {name: both, after: [part], command: ["true"]}
`)
	desk.orthant("run", "-f", "job.yaml").exits(1, "2 done, 2 failed", "cannot keep its files", "raise it with --cache-size")
}

func TestACachedStageRunsAgainAfterOneThatPassesOnNoFilesAndIsNotCached(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for _, word := range []string{"old", "new"} {
		write(t, m.path("job.yaml"), fmt.Sprintf(`
chdir: %s
tasks:
  - {name: write, command: [sh, -c, "echo %s > word"]}
  - {name: read, after: [write], cache: true, command: [cat, word]}
`, m.home, word))
		if out := m.orthant("run", "-f", "job.yaml").exits(0).output(); out != word {
			t.Errorf("got %q, want %q", out, word)
		}
	}
}

func TestTheCacheWorksWithNoPeer(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for i, cached := range []string{"2 done in", "(1 cached)"} {
		write(t, m.path("job.yaml"), fmt.Sprintf(`
tasks:
  - {name: make, command: [sh, -c, "echo run >> %s; echo made > f"], outputs: [f], temporary: true}
  - {name: use, for_each: make, command: [sh, -c, "cat f # %d"]}
`, m.path("runs"), i))
		if out := m.orthant("run", "-f", "job.yaml", "--cache").exits(0, cached).output(); out != "made" || len(words(m.path("runs"))) != 1 {
			t.Errorf("got %q after %v", out, words(m.path("runs")))
		}
	}
}
