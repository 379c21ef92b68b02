// Package worker is the service node: it connects job.Node to streams and to real processes.
package worker

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/usage"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/trees"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// Config describes the machine.
type Config struct {
	// Machine lists its consumable attributes in Free; the amounts there are not used.
	Machine space.Machine
	// Room is how much memory and disk the host has idle, where that is measured.
	Room   func() space.Amounts
	Runner *executor.Runner
	Meter  *usage.Meter
	// Slots, if set, caps the running commands of all the workers that share it.
	Slots chan struct{}
	// Refusal, if set, is as after a call of Refuse.
	Refusal error
	// Journals, if set, is a folder in which the worker notes what it begins, for its next process.
	Journals string
}

// Worker runs other peers' subtasks.
type Worker struct {
	Config
	peer  *base.Peer
	group *base.Group
	// leases counts the streams of request managers, and orders those of service managers.
	leases, orders base.Seats
	disk           diskWatch
	journals       journals
	trees          *trees.Store

	mu       sync.Mutex
	node     *job.Node
	jobs     map[job.Key]*tenant
	sessions map[job.Session]*session
	fetching map[files.Digest]bool
	images   map[imageKey]*loadedImage
	ticking  bool
	// slept is how far the clock that counts suspension is ahead of base.Now.
	slept time.Duration
}

// tenant is a job that has a place here.
type tenant struct {
	*spec.Job
	// cache is the view of the job's user.
	cache  *files.Cache
	ctx    context.Context
	cancel context.CancelFunc
	// leader is the keeper that the node serves as the request manager. It can change, unlike anything in Job.
	leader peer.ID
	// link leads to the request manager, and is nil while that is away.
	link       *wire.Link
	attempts   map[job.Attempt]*attempt
	inputs     map[int]*inputs
	lastResult time.Duration
	journal    *journal
	origin     origin
	products   products
	forest     forest
	questions  []*question

	// running counts the commands that have not ended, archives those that are still on disk, and unfetched those of them that have not been pulled.
	running, mostRunning, archives, unfetched int
	// held is set while the request manager cannot store results, and halting from its Halt until that is answered.
	held, halting bool
	// briefs counts the commands that were brief. Ballast is set once they are many.
	briefs  int
	ballast *ballast
	// trouble is the last thing that kept this machine from running one of the job's commands.
	trouble string
}

type session struct {
	link    *wire.Link
	manager string
	inputs  *inputs
}

// New starts serving.
func New(peer *base.Peer, config Config) *Worker {
	w := &Worker{
		Config: config, peer: peer, group: base.NewGroup(), journals: openJournals(config.Journals, bootID()),
		leases: base.Seats{Self: peer.Mesh.ID(), For: "jobs"}, orders: base.Seats{Self: peer.Mesh.ID(), For: "tasks"},
		jobs: map[job.Key]*tenant{}, sessions: map[job.Session]*session{}, fetching: map[files.Digest]bool{},
		images: map[imageKey]*loadedImage{},
	}
	w.node = job.NewNode(base.ConsumableCapacity(config.Machine), actions{w})
	w.disk.runner, w.trees = config.Runner, trees.New(config.Runner)
	w.node.TakeCare(w.Runner.MaxCommands())
	w.node.Refuse(config.Refusal)
	w.node.FillGapsWith(actions{w})
	if executor.CanPause {
		w.node.PauseWith(actions{w})
	}
	peer.Mesh.Handle(wire.LeaseProtocol, w.serveRequestManager)
	peer.Mesh.Handle(wire.WorkProtocol, w.serveManager)
	peer.Mesh.Handle(wire.FilesProtocol, w.serveFiles)
	return w
}

// Granted returns what commands and reservations hold.
func (w *Worker) Granted() space.Amounts {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.node.Granted()
}

// Drain takes no more work, and waits until the running commands have ended and their results are stored.
func (w *Worker) Drain(ctx context.Context) error {
	w.update(w.node.Drain)
	for {
		var holding int
		w.update(func() { holding = w.node.Holding() })
		if holding == 0 {
			return nil
		}
		if !base.Sleep(ctx, wire.Linger) {
			return ctx.Err()
		}
	}
}

// Close stops every command, and returns once its processes are gone.
func (w *Worker) Close() error {
	w.update(w.node.Drain)
	w.group.Stop()
	return w.Runner.Close()
}

// update reports events to the state machine, and lets it act.
func (w *Worker) update(events func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.noticeSleep()
	events()
	w.flush()
}

func (w *Worker) flush() {
	if len(w.jobs) == 0 {
		return
	}
	w.node.Flush(base.Now(), w.room())
	if !w.ticking {
		w.ticking = true
		w.group.Go(w.tick)
	}
}

// room adds the largest share of a GPU that is free, since what is left on several devices does not add up.
func (w *Worker) room() space.Amounts {
	room := w.Room()
	if w.Machine.Capacity[space.GPU] > 0 {
		if room == nil {
			room = space.Amounts{}
		}
		room[space.GPU] = w.Runner.GPURoom()
	}
	return room
}

// tick runs only while there is a job, so that an idle peer sleeps.
func (w *Worker) tick() {
	for busy := true; busy && base.Sleep(w.group.Context(), base.Tick); {
		w.peer.Cache.Relieve()
		w.disk.full()
		w.update(func() {
			w.node.TakeCare(w.Runner.MaxCommands())
			busy = len(w.jobs) > 0
			w.ticking = busy
		})
	}
}

// actions carries out the state machine's decisions, under the worker's lock.
type actions struct{ *Worker }

func (w actions) Offer(s job.Session, slots int) {
	w.sessions[s].link.Send(&wire.ToOrderer{Kind: &wire.ToOrderer_Offer{Offer: uint32(slots)}})
}

func (w actions) OfferGap(s job.Session, within time.Duration) {
	w.sessions[s].link.Send(&wire.ToOrderer{Kind: &wire.ToOrderer_GapNanos{GapNanos: int64(within)}})
}

func (w actions) KeepsRoom(s job.Session, expected time.Duration) {
	w.sessions[s].link.Send(&wire.ToOrderer{Kind: &wire.ToOrderer_KeepsRoomNanos{KeepsRoomNanos: int64(expected)}})
}

func (w actions) Busy(s job.Session, why job.Shortage) {
	busy := wire.Waitingf(wire.Waiting_BUSY, "%s", w.describeShortage(w.jobs[s.Job], why))
	w.sessions[s].link.Send(&wire.ToOrderer{Kind: &wire.ToOrderer_Busy{Busy: busy}})
}

func (w actions) HangUp(s job.Session, why error) {
	link := w.sessions[s].link
	link.Send(&wire.ToOrderer{Kind: &wire.ToOrderer_HangUp{HangUp: base.RefusalFor(why)}})
	link.Close()
	delete(w.sessions, s)
}

func (w actions) Start(s job.Session, a job.Attempt) {
	t := w.jobs[s.Job]
	ctx, stop := context.WithCancel(t.ctx)
	run := &attempt{session: s, stop: stop, began: base.Now(), start: &wire.Start{Attempt: wire.PackAttempt(a), Task: uint32(s.Task), Manager: w.sessions[s].manager}}
	run.inputs = w.useInputs(t, w.sessions[s].inputs.group)
	t.attempts[a] = run
	w.lend(t, run)
	w.peer.Tenders.Started(s.Job, a.Subtask)
	// The first start goes at once, since a user may be waiting to see it. Later ones share a write.
	if started := (&wire.FromNode{Kind: &wire.FromNode_Started{Started: run.start}}); t.mostRunning == 0 {
		t.link.Send(started)
	} else {
		t.link.SendSoon(started)
	}
	t.running++
	t.mostRunning = max(t.mostRunning, t.running)
	w.group.Go(func() { w.run(ctx, t, a, run) })
}

func (w actions) Stop(key job.Key, a job.Attempt) { w.jobs[key].attempts[a].stop() }

var outcomes = map[job.Outcome]wire.Result_Outcome{job.Succeeded: wire.Result_SUCCEEDED, job.Failed: wire.Result_FAILED, job.NeverStarted: wire.Result_FAILED}

var blames = map[job.Outcome]wire.Result_Blame{job.NeverStarted: wire.Result_NOT_STARTED, job.Unable: wire.Result_MACHINE}

func (w actions) Report(key job.Key, a job.Attempt, outcome job.Outcome) {
	t := w.jobs[key]
	result := &wire.Result{Start: &wire.Start{Attempt: wire.PackAttempt(a)}}
	if run := t.attempts[a]; run != nil && run.result != nil {
		result = run.result
	}
	result.Outcome, result.Blame = outcomes[outcome], cmp.Or(result.GetBlame(), blames[outcome])
	message := &wire.FromNode{Kind: &wire.FromNode_Result{Result: result}}
	// A lone result goes at once; in a stream of them, several share a write.
	if base.Now()-t.lastResult < wire.Linger {
		t.link.SendSoon(message)
	} else {
		t.link.Send(message)
	}
	t.lastResult = base.Now()
}

func (w actions) Discard(key job.Key, a job.Attempt) {
	run := w.jobs[key].attempts[a]
	delete(w.jobs[key].attempts, a)
	w.dropArchive(w.jobs[key], run)
	if run.result.GetHasArchive() || run.saver != nil {
		w.group.Go(func() {
			w.removeWorkspace(run)
			run.saver.close()
		})
	}
}

func (w actions) Forget(key job.Key) {
	w.jobs[key].cancel()
	w.jobs[key].journal.remove()
	w.jobs[key].link.Close()
	delete(w.jobs, key)
}
