//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

var ages = []string{"old", "new"}

// mixedFleet has an old and a new peer for each tier, named like "old-worker", so that every hop of a job crosses the network.
type mixedFleet struct {
	programs map[string]string
	peers    map[string]*machine
}

// newMixedFleet has each peer join with a token from the one before it, which is of the other age.
func newMixedFleet(t *testing.T, released string, tiers ...string) *mixedFleet {
	f := &mixedFleet{programs: map[string]string{"old": released, "new": program(t)}, peers: map[string]*machine{}}
	key := scratch(t)
	write(t, key, newMachine(t).orthant("keygen").exits(0).stdout.String())
	joining := []string{"--swarm-key", key}
	for _, tier := range tiers {
		for _, age := range ages {
			name := age + "-" + tier
			set := fmt.Sprintf("name=%s,age=%s,tier=%s,cpu=%d", name, age, tier, len(f.peers)+1)
			f.peers[name] = newMachine(t).using(f.programs[age]).serve(append(joining, "--allow", "members", "--set", set)...)
			joining = []string{"--join", f.peers[name].token()}
		}
	}
	for _, m := range f.peers {
		m.sees(len(f.peers))
	}
	return f
}

func (m *machine) token() string { return m.orthant("invite").exits(0).output() }

// mixedRoute is a way for a job to reach its request manager.
type mixedRoute struct {
	name, clientAge, deskAge string
	client                   *machine
	// reach is the flags of every command, and submit those of run.
	reach, submit []string
}

func (r mixedRoute) command(verb string, args ...string) *process {
	if verb == "run" {
		args = slices.Concat(r.submit, args)
	}
	return r.client.orthant(slices.Concat([]string{verb}, r.reach, args)...)
}

// routes lists a client of each age, at the socket of a desk of each age and through --via.
func (f *mixedFleet) routes(t *testing.T) (routes []mixedRoute) {
	for _, client := range ages {
		for _, age := range ages {
			desk := f.peers[age+"-desk"]
			routes = append(routes,
				mixedRoute{name: client + " client at " + age + " socket", clientAge: client, deskAge: age, client: desk.using(f.programs[client])},
				mixedRoute{
					name: client + " client via " + age + " peer", clientAge: client, deskAge: age, client: newMachine(t).using(f.programs[client]),
					reach: []string{"--join", desk.token()}, submit: []string{"--via", desk.ID},
				})
		}
	}
	return routes
}

// eachRoute runs a test for each route, one after another.
func (f *mixedFleet) eachRoute(t *testing.T, test func(t *testing.T, route mixedRoute)) {
	for _, route := range f.routes(t) {
		t.Run(route.name, func(t *testing.T) {
			route.client.tb = t
			test(t, route)
		})
	}
}

func TestOldAndNewPeersWorkTogether(t *testing.T) {
	eachRelease(t, func(t *testing.T, released string) {
		f := newMixedFleet(t, released, "desk", "manager", "worker")
		t.Run("queries", func(t *testing.T) { f.eachRoute(t, checkMixedQueries) })
		t.Run("batches", func(t *testing.T) { f.eachRoute(t, checkMixedBatches) })
		t.Run("estimates", func(t *testing.T) { f.eachRoute(t, checkMixedEstimates) })
		t.Run("following", func(t *testing.T) { f.eachRoute(t, checkMixedFollowing) })
	})
}

func checkMixedQueries(t *testing.T, route mixedRoute) {
	// The peers have 1 to 6 cores, in the order in which they joined.
	for query, want := range map[string]string{
		"--all":                    "new-desk new-manager new-worker old-desk old-manager old-worker",
		"--all cpu=2..5 age=old":   "old-manager old-worker",
		"--all name=new-* cpu!=4":  "new-desk new-worker",
		"-n 2 cpu=3 mem=8GiB":      "new-manager old-manager",
		"--all tier=desk|z cpu==2": "new-desk",
		"cpu=7":                    "",
	} {
		p := route.command("query", append(strings.Fields(query), "--json", "--capacity")...)
		p.wait()
		if got := decode[answer](p); !got.Complete || strings.Join(got.names(), " ") != want {
			t.Errorf("want %q: %s", want, p)
		}
	}
}

func checkMixedBatches(t *testing.T, route mixedRoute) {
	for _, manager := range []string{"old-manager", "new-manager"} {
		for _, worker := range []string{"old-worker", "new-worker"} {
			results := t.TempDir()
			flags := []string{"--json", "--manager-need", "name=" + manager, "--need", "name=" + worker, "--results", results}
			status := decode[releasedStatus](route.command("run", append(flags, route.client.sumBatch(3, "[ {} != 3 ] || exit 9")...)...).exits(1))
			checkSumBatch(t, results, 3)
			for i, wantCode := range []int{0, 0, 9} {
				if s := status.Subtasks[i]; s.ManagerName != manager || s.PeerName != worker || s.ExitCode != wantCode || s.Attempts != 1 {
					t.Errorf("with %s and %s: %+v", manager, worker, s)
				}
			}
		}
	}
}

// checkMixedEstimates has a batch that only the first release cuts, and tasks for which a node keeps room.
func checkMixedEstimates(t *testing.T, route mixedRoute) {
	lengths := slices.Repeat([]float64{0.01, 0.05, 0.02}, 5)
	var batch, tasks sleeps
	batch.list("", 1, lengths)
	tasks.task(1, lengths)
	tasks.task(4, lengths[:3])
	for manager, job := range map[string]sleeps{"old-manager": batch, "new-manager": tasks, "*-manager": tasks} {
		file := scratch(t)
		write(t, file, strings.ReplaceAll(job.text, "need: ", "need: tier=worker "))
		status := decode[jobStatus](route.command("run", "--json", "--manager-need", "name="+manager, "-f", file).exits(0))
		if slices.ContainsFunc(status.Subtasks, func(s subtask) bool { return s.State != "done" || s.Attempts != 1 }) {
			t.Errorf("with %s: %+v", manager, status)
		}
	}
}

// checkMixedFollowing covers what a batch does not: live output, cancel, retry and a command's own exit code.
func checkMixedFollowing(t *testing.T, route mixedRoute) {
	for _, worker := range []string{"name=old-worker", "name=new-worker"} {
		if p := route.command("run", "--need", worker, "--env", "WORD=hello", "--", "sh", "-c", "echo $WORD; exit 5").exits(5); p.output() != "hello" {
			t.Error(p)
		}
		gate, pid := scratch(t), scratch(t)
		job := route.command("run", "--detach", "--need", worker, "--", "sh", "-c", "echo $$ > "+pid+"; echo early; "+until(gate)+"; echo late").exits(0).output()
		logs := route.command("logs", job, "-f")
		logs.says(&logs.stdout, "early")
		logs.kill()
		route.command("cancel", job).exits(0)
		eventually(t, "the command is gone", func() bool { return !alive(numbers(words(pid))[0]) })
		write(t, gate, "")
		route.command("retry", job).exits(0)
		if p := route.command("wait", job).exits(0); p.output() != "early\nlate" {
			t.Error(p)
		}
	}
}
