package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/scheduler/job"
)

const requestManagerID = "request manager"

var (
	ownerKey, _, _ = crypto.GenerateEd25519Key(strings.NewReader(strings.Repeat("k", 32)))
	submitted      = time.Unix(1_800_000_000, 0)
)

// world runs one job through all three tiers.
type world struct {
	clock
	t      testing.TB
	random *rand.Rand

	// These describe the job, and are set before start.
	subtasks, retries int
	// groupSize is how many subtasks each task of a job file has. A flat batch is one group.
	groupSize int
	durable   bool
	policy    string
	// cutAnyway cuts a batch whose subtasks differ in length, as a job from the first release is.
	cutAnyway bool
	work      func(subtask int) float64
	// takes, if set, is a subtask's true work, of which work is the estimate.
	takes func(subtask int) float64
	// fails says whether a command exits with a failure, and leavesFiles whether its result must be pulled.
	fails       func(job.Attempt) bool
	leavesFiles func(subtask int) bool

	// stopTakes is how long a command runs on after it is told to stop.
	stopTakes time.Duration
	// rivalLasts, if set, is the length of the commands of another user, who wants every slot.
	rivalLasts time.Duration
	// forgeries is set in a test that sends keepers what they must refuse.
	forgeries bool
	// keepers stands in for a group. It is nil for a job that can have none, and with a real group.
	keepers *keepers

	pipeline

	draft *wire.Job
	job   *spec.Job
	disk  *disk
	// request is nil while its process is down.
	request  *requestManager
	managers []*serviceManager
	machines []*machine
	links    []*link
	// blocked has the pairs of machines between which packets are lost, from the first to the second.
	blocked map[[2]*machine]bool
	// user is set in a world in which someone watches the job.
	user *user

	// runs lists every start of a command.
	runs []*command
	// grants has the epoch of each grant, through all runs.
	grants map[uint64]bool
	// ofSubtask has the same commands as runs.
	ofSubtask map[int][]*command
}

// newWorld has a flat batch of one-second subtasks, and machines with these numbers of cores.
func newWorld(t testing.TB, seed uint64, subtasks int, cores ...int) *world {
	w := &world{
		t: t, random: rand.New(rand.NewPCG(seed, 1)), subtasks: subtasks, groupSize: subtasks, durable: true, cutAnyway: seed%2 == 0, grants: map[uint64]bool{},
		ofSubtask: map[int][]*command{}, stopTakes: latency,
		work: func(int) float64 { return 1 }, fails: func(job.Attempt) bool { return false }, leavesFiles: func(int) bool { return false },
	}
	w.disk, w.blobs, w.earlier = newDisk(w), map[string]string{}, map[string]ledger.Details{}
	for i, n := range cores {
		m := &machine{world: w, id: job.Peer(fmt.Sprint("m", i)), name: fmt.Sprint("m", i), cores: n, speed: 1, rate: 1, edition: wire.Edition, journal: map[job.Key][]job.Attempt{}}
		m.cache = map[string]bool{}
		m.boot()
		w.machines = append(w.machines, m)
	}
	return w
}

func (w *world) lasting(seconds float64) *world {
	w.work = func(int) float64 { return seconds }
	return w
}

func (w *world) retrying(retries int) *world {
	w.retries = retries
	return w
}

// inGroups makes each run of size subtasks a task of its own, as in a job file.
func (w *world) inGroups(size int) *world {
	w.groupSize = size
	return w
}

func (w *world) withFiles() *world {
	w.leavesFiles = func(int) bool { return true }
	return w
}

// start submits the job.
func (w *world) start() *world {
	w.submit(requestManagerID, nil)
	w.startRequestManager()
	return w
}

// submit stores the job on the world's disk.
func (w *world) submit(requestManager job.Peer, annex *wire.Annex) {
	draft := &wire.Job{Id: "0123456789ab", RequestManager: string(requestManager), Policy: cmp.Or(w.policy, scheduler.DefaultPolicy), TrustsMembers: true}
	for s := range w.subtasks {
		if s%w.groupSize == 0 {
			draft.Tasks = append(draft.Tasks, &wire.Task{Command: []string{"work"}, Retries: int64(w.retries)})
		}
		task := draft.GetTasks()[s/w.groupSize]
		task.Items = append(task.Items, &wire.Item{Text: "item", EstimateNanos: int64(seconds(w.work(s)))})
	}
	w.draft, draft.Tasks, draft.MaxRunning = draft, append(draft.Tasks, w.tasks...), uint32(w.maxRunning)
	if annex = cmp.Or(annex, &wire.Annex{}); w.cutAnyway && len(w.tasks) == 0 && len(draft.GetTasks()) == 1 {
		for _, task := range job.Cut(w.subtasks, 0) {
			annex.Cuts = append(annex.Cuts, &wire.Cut{First: uint32(task.First), Count: uint32(task.Count)})
		}
	}
	err := spec.Complete(draft, nil)
	if err == nil {
		w.job, err = spec.Sign(ownerKey, draft, annex)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	w.subtasks, w.disk.mark = w.job.Subtasks, ledger.Unfinished
	w.disk.write(ledger.Change{Header: &wire.Header{Job: w.job.Signed, Annex: w.job.Annex, Durable: w.durable}, Summary: ledger.NewSummary(w.job, submitted)})
}

// log tells the story of a seed that fails.
func (w *world) log(format string, args ...any) {
	w.t.Helper()
	w.t.Logf("%v: %s", w.now.Round(time.Millisecond), fmt.Sprintf(format, args...))
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (w *world) runUntil(reached func() bool) {
	w.t.Helper()
	// A storm of messages, or a timer that is due again at once, would take for ever to reach the time limit.
	const mostSteps = 2_000_000
	for limit, steps := w.now+10*time.Minute, 0; !reached(); w.step() {
		if steps++; w.now > limit || steps > mostSteps {
			w.t.Fatalf("stuck at %v, after %d events, with %v", w.now, steps, w.disk)
		}
	}
}

func (w *world) runFor(d time.Duration) {
	over := false
	w.after(d, func() { over = true })
	w.runUntil(func() bool { return over })
}

func (w *world) runUntilStarted(commands int) {
	w.t.Helper()
	w.runUntil(func() bool { return len(w.runs) >= commands })
}

// finish runs until every subtask has an end on disk.
func (w *world) finish() {
	w.t.Helper()
	w.runUntil(func() bool { return w.disk.ended == w.subtasks })
}

func (w *world) machine(id job.Peer) *machine {
	at := slices.IndexFunc(w.machines, func(m *machine) bool { return m.id == id })
	if at < 0 && w.forgeries {
		// A made-up machine is always down.
		return &machine{world: w, id: id}
	}
	return w.machines[at]
}

func (w *world) runsOn(m *machine) []*command {
	return slices.DeleteFunc(slices.Clone(w.runs), func(c *command) bool { return c.on.machine != m })
}

func (w *world) running() []*command {
	return slices.DeleteFunc(slices.Clone(w.runs), func(c *command) bool { return c.over || c.paused })
}

func (w *world) paused() []*command {
	return slices.DeleteFunc(slices.Clone(w.runs), func(c *command) bool { return c.over || !c.paused })
}

// amended signs the job anew, with a time limit.
func (w *world) amended(timeout time.Duration) *spec.Job {
	draft := proto.CloneOf(w.draft)
	draft.GetTasks()[0].TimeoutNanos = int64(timeout)
	signed, err := spec.Sign(ownerKey, draft, w.job.Annex)
	if err != nil {
		w.t.Fatal(err)
	}
	return signed
}
