//go:build linux

package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// jobHolders is what `jobs` and `status` say of who has a job.
type jobHolders struct {
	Job, User, State string
	RequestManager   string `json:"request_manager"`
	Keepers          []struct {
		ID, Name string
		Current  bool
	}
}

func (m *machine) fleetJobs(flags ...string) []jobHolders {
	m.tb.Helper()
	return decode[struct{ Jobs []jobHolders }](m.orthant(append([]string{"jobs", "--fleet", "--json"}, flags...)...).exits(0)).Jobs
}

// onlyKeptJob waits until the fleet's only job has three keepers that could take over.
func (m *machine) onlyKeptJob() (job jobHolders) {
	m.tb.Helper()
	eventually(m.tb, "a job has three current keepers", func() bool {
		current := 0
		for _, job = range m.fleetJobs() {
			for _, keeper := range job.Keepers {
				if keeper.Current {
					current++
				}
			}
		}
		return current == 3
	})
	return job
}

func TestAJobIsReachedFromAMemberAVisitorAndAStoppedPeersFolder(t *testing.T) {
	t.Parallel()
	f, gate := newFleet(t, "name=desk", "name=member,cpu=0", "name=laptop,cpu=0"), scratch(t)
	desk, member, laptop, guest := f.peers[0], f.peers[1], f.peers[2], newMachine(t)
	laptop.remembers(desk)
	laptop.stopPeer()
	job := desk.detach("--keepers", "1", "--array", "1-4", "--", "sh", "-c", until(gate)+"; echo {} $ORTHANT_CPU")
	token := member.token()

	if status := member.orthant("status", job[:6]).exits(0); !strings.Contains(status.output(), "1 keeper: ") {
		t.Error(status)
	}
	if jobs := guest.fleetJobs("--join", token); len(jobs) != 1 || jobs[0].Job != job || jobs[0].User != desk.ID || len(jobs[0].Keepers) != 1 {
		t.Errorf("the fleet lists %+v", jobs)
	}
	guest.orthant("cancel", job, "2-3", "--join", token).exits(0)
	write(t, gate, "")
	if wait := laptop.orthant("wait", job).exits(1, "2 done, 2 cancelled"); !slices.Equal(slices.Sorted(strings.Lines(wait.stdout.String())), []string{"1 1\n", "4 1\n"}) {
		t.Error(wait)
	}
	member.orthant("retry", job, "--timeout", "1h").exits(2, "only the job's submitter")
	desk.orthant("retry", job, "3", "--need", "cpu=2", "name=desk").exits(0, "1 subtask queued again")
	if logs := laptop.orthant("logs", job, "3", "-f").exits(0); logs.output() != "3 2" {
		t.Error(logs)
	}
	laptop.orthant("status", "0123456789ab").exits(2, "unknown job")
	guest.orthant("run", "--keepers", "3", "--", "true").exits(0, "1 keeper, not 3")
}

// heldBatch has four commands, of which the first two end at once. Each prints its item.
func heldBatch(gate string) []string {
	return []string{"--array", "1-4", "--", "sh", "-c", "[ {} -le 2 ] || " + until(gate) + "; echo {}"}
}

func checkPrintedOnce(run *process) {
	run.tb.Helper()
	if got := slices.Sorted(strings.FieldsSeq(run.output())); !slices.Equal(got, []string{"1", "2", "3", "4"}) {
		run.tb.Error(run)
	}
}

// startKeptRun returns once a run on the first peer has heard who keeps its job, which may be a moment after the fleet has.
// The only worker joins when the keepers are there, so any report of running commands comes later.
func startKeptRun(t *testing.T, gate string) (f *fleet, run *process, job string) {
	t.Helper()
	f = newFleet(t, "name=desk,cpu=0", "name=a,cpu=0", "name=b,cpu=0")
	run = f.peers[0].orthant(append([]string{"run", "--queue"}, heldBatch(gate)...)...)
	job = f.peers[1].onlyKeptJob().Job
	newMachine(t).serve(f.visit("--allow", "members")...)
	run.says(&run.stderr, "2 running")
	return f, run, job
}

func TestAnAttachedRunOutlivesItsOwnPeerAndFolder(t *testing.T) {
	t.Parallel()
	gate := scratch(t)
	f, run, _ := startKeptRun(t, gate)
	desk := f.peers[0]
	desk.peer.signal(syscall.SIGSTOP)
	must(t, os.RemoveAll(desk.dir))
	write(t, gate, "")
	checkPrintedOnce(run.exits(0))
	if _, err := os.Stat(desk.dir); err == nil {
		t.Error("the folder was made again")
	}
}

func TestAnAttachedRunOutlivesTheFrozenPeerThatItWasHandedTo(t *testing.T) {
	t.Parallel()
	f, gate, laptop := newFleet(t, "name=desk,cpu=0", "name=a", "name=b"), scratch(t), newMachine(t)
	run := laptop.orthant(slices.Concat([]string{"run"}, f.visit("--via", "desk"), heldBatch(gate))...)
	run.says(&run.stdout, "1")
	job := f.peers[1].onlyKeptJob().Job
	f.peers[0].peer.signal(syscall.SIGSTOP)
	write(t, gate, "")
	checkPrintedOnce(run.exits(0))
	checkPrintedOnce(laptop.orthant("logs", job).exits(0))
}

func TestCtrlCCancelsARunWhosePeerHasJustFrozen(t *testing.T) {
	t.Parallel()
	f, run, job := startKeptRun(t, scratch(t))
	f.peers[0].peer.signal(syscall.SIGSTOP)
	run.signal(syscall.SIGINT)
	run.exits(130, "cancelled")
	if state := f.peers[2].status(job).State; state != "cancelled" {
		t.Errorf("it is %s", state)
	}
}

func TestOldAndNewPeersAndRequestsThatTheFirstReleaseLacks(t *testing.T) {
	eachRelease(t, func(t *testing.T, released string) {
		if released != releasedPrograms()[0] {
			t.Skip("only the first release lacks these")
		}
		old, gate := newMixedFleet(t, released, "desk").peers["old-desk"], scratch(t)
		guest, command := newMachine(t), []string{"--array", "1-2", "--", "sh", "-c", until(gate)}
		for m, job := range map[*machine]string{
			old.using(""): old.detach(command...),
			guest:         guest.detach(append([]string{"--join", old.token(), "--via", old.ID}, command...)...),
		} {
			m.orthant("cancel", job, "1").exits(2, "release")
			m.orthant("retry", job, "1").exits(2, "release")
			status := decode[jobHolders](m.orthant("status", job, "--json").exits(0))
			if len(status.Keepers) != 1 || status.Keepers[0].ID != old.ID || !status.Keepers[0].Current || len(m.status(job).in("cancelled")) > 0 {
				t.Errorf("got %+v", status)
			}
			eventually(t, "the list shows it running", func() bool { return listedStates(m)[job] == "running" })
		}
	})
}
