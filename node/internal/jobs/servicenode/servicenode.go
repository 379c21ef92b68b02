// Package servicenode is the service node: it connects job.Node to streams and to real processes.
package servicenode

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/usage"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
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
	// Slots, if set, caps the running commands of all the service nodes that share it.
	Slots chan struct{}
	// Refusal, if set, is as after a call of Refuse.
	Refusal error
	// Journals, if set, is a folder in which the service node notes what it begins, for its next process.
	Journals string
}

// Service runs other peers' subtasks.
type Service struct {
	Config
	peer  *tier.Peer
	scope *routine.Scope
	// leases counts the streams of request managers, and orders those of service managers.
	leases, orders tier.Quota
	disk           diskWatch
	journals       journals
	trees          *trees.Store

	// mu is "the service's lock". It guards the fields below it, the state machine and each tenant. Every job's renewals need it,
	// so nothing may wait for a stream or for an attempt's files while holding it.
	mu       sync.Mutex
	node     *job.Node
	jobs     map[job.Key]*tenant
	sessions map[job.Session]*session
	fetching map[files.Digest]bool
	images   map[imageKey]*loadedImage
	ticking  bool
	// slept is how far the clock that counts suspension is ahead of tier.Now.
	slept time.Duration
}

// tenant is a job that this node serves, from its first greeting until job.Node forgets it.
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

	// running counts the commands that have not ended, and mostRunning is its peak. Archives counts the results whose files are
	// still on disk, and unpulled those of them that the request manager has yet to pull.
	running, mostRunning, archives, unpulled int
	// onHold is set while the request manager cannot store results, and halting from its Halt until that is answered.
	onHold, halting bool
	// shortCommands counts those that ended within shortCommand. Ballast is set once they are many.
	shortCommands int
	ballast       *ballast
	// trouble is the last thing that kept this machine from running one of the job's commands.
	trouble string
}

type session struct {
	link    *wire.Link
	manager string
	inputs  *inputs
}

// New starts serving.
func New(peer *tier.Peer, config Config) *Service {
	sn := &Service{
		Config: config, peer: peer, scope: routine.NewScope(), journals: openJournals(config.Journals, bootID()),
		leases: tier.Quota{Self: peer.Mesh.ID(), For: "jobs"}, orders: tier.Quota{Self: peer.Mesh.ID(), For: "tasks"},
		jobs: map[job.Key]*tenant{}, sessions: map[job.Session]*session{}, fetching: map[files.Digest]bool{},
		images: map[imageKey]*loadedImage{},
	}
	sn.node = job.NewNode(tier.ConsumableCapacity(config.Machine), actions{sn})
	sn.disk.runner, sn.trees = config.Runner, trees.New(config.Runner)
	sn.node.TakeCare(sn.Runner.MaxCommands())
	sn.node.Refuse(config.Refusal)
	sn.node.FillGapsWith(actions{sn})
	if executor.CanPause {
		sn.node.PauseWith(actions{sn})
	}
	peer.Mesh.Handle(wire.LeaseProtocol, sn.serveRequestManager)
	peer.Mesh.Handle(wire.WorkProtocol, sn.serveManager)
	peer.Mesh.Handle(wire.FilesProtocol, sn.serveFiles)
	return sn
}

// Granted returns what commands and reservations hold.
func (sn *Service) Granted() space.Amounts {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	return sn.node.Granted()
}

// Drain takes no more work, and waits until the running commands have ended and their results are stored.
func (sn *Service) Drain(ctx context.Context) error {
	sn.update(sn.node.Drain)
	for {
		var holding int
		sn.update(func() { holding = sn.node.Holding() })
		if holding == 0 {
			return nil
		}
		if !routine.Sleep(ctx, wire.Linger) {
			return ctx.Err()
		}
	}
}

// Close stops every command, and returns once its processes are gone.
func (sn *Service) Close() error {
	sn.update(sn.node.Drain)
	sn.scope.Stop()
	return sn.Runner.Close()
}

// update reports events to the state machine, and lets it act.
func (sn *Service) update(events func()) {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	sn.noticeSleep()
	events()
	sn.flush()
}

func (sn *Service) flush() {
	if len(sn.jobs) == 0 {
		return
	}
	sn.node.Flush(tier.Now(), sn.room())
	if !sn.ticking {
		sn.ticking = true
		sn.scope.Go(sn.tick)
	}
}

// room adds the largest share of a GPU that is free, since what is left on several devices does not add up.
func (sn *Service) room() space.Amounts {
	room := sn.Room()
	if sn.Machine.Capacity[space.GPU] > 0 {
		if room == nil {
			room = space.Amounts{}
		}
		room[space.GPU] = sn.Runner.GPURoom()
	}
	return room
}

// tick runs only while there is a job, so that an idle peer sleeps.
func (sn *Service) tick() {
	for busy := true; busy && routine.Sleep(sn.scope.Context(), tier.Tick); {
		sn.peer.Cache.Relieve()
		sn.disk.full()
		sn.update(func() {
			sn.node.TakeCare(sn.Runner.MaxCommands())
			busy = len(sn.jobs) > 0
			sn.ticking = busy
		})
	}
}

// actions carries out the state machine's decisions, under the service's lock.
type actions struct{ *Service }

func (sn actions) Offer(s job.Session, slots int) {
	sn.sessions[s].link.Send(&wire.ToOrderer{Kind: &wire.ToOrderer_Offer{Offer: uint32(slots)}})
}

func (sn actions) OfferGap(s job.Session, within time.Duration) {
	sn.sessions[s].link.Send(&wire.ToOrderer{Kind: &wire.ToOrderer_GapNanos{GapNanos: int64(within)}})
}

func (sn actions) KeepsRoom(s job.Session, expected time.Duration) {
	sn.sessions[s].link.Send(&wire.ToOrderer{Kind: &wire.ToOrderer_KeepsRoomNanos{KeepsRoomNanos: int64(expected)}})
}

func (sn actions) Busy(s job.Session, why job.Shortage) {
	busy := wire.Waitingf(wire.Waiting_BUSY, "%s", sn.describeShortage(sn.jobs[s.Job], why))
	sn.sessions[s].link.Send(&wire.ToOrderer{Kind: &wire.ToOrderer_Busy{Busy: busy}})
}

func (sn actions) HangUp(s job.Session, why error) {
	link := sn.sessions[s].link
	link.Send(&wire.ToOrderer{Kind: &wire.ToOrderer_HangUp{HangUp: tier.RefusalFor(why)}})
	link.Close()
	delete(sn.sessions, s)
}

func (sn actions) Start(s job.Session, a job.Attempt) {
	t := sn.jobs[s.Job]
	ctx, stop := context.WithCancel(t.ctx)
	run := &attempt{session: s, stop: stop, began: tier.Now(), start: &wire.Start{Attempt: wire.PackAttempt(a), Task: uint32(s.Task), Manager: sn.sessions[s].manager}}
	run.inputs = sn.useInputs(t, sn.sessions[s].inputs.group)
	t.attempts[a] = run
	sn.giveLease(t, run)
	sn.peer.Tenders.Started(s.Job, a.Subtask)
	// The first start goes at once, since a user may be waiting to see it. Later ones share a write.
	if started := (&wire.FromNode{Kind: &wire.FromNode_Started{Started: run.start}}); t.mostRunning == 0 {
		t.link.Send(started)
	} else {
		t.link.SendSoon(started)
	}
	t.running++
	t.mostRunning = max(t.mostRunning, t.running)
	sn.scope.Go(func() { sn.run(ctx, t, a, run) })
}

func (sn actions) Stop(key job.Key, a job.Attempt) { sn.jobs[key].attempts[a].stop() }

var outcomes = map[job.Outcome]wire.Result_Outcome{job.Succeeded: wire.Result_SUCCEEDED, job.Failed: wire.Result_FAILED, job.NeverStarted: wire.Result_FAILED}

var blames = map[job.Outcome]wire.Result_Blame{job.NeverStarted: wire.Result_NOT_STARTED, job.Unable: wire.Result_MACHINE}

func (sn actions) Report(key job.Key, a job.Attempt, outcome job.Outcome) {
	t := sn.jobs[key]
	result := &wire.Result{Start: &wire.Start{Attempt: wire.PackAttempt(a)}}
	if run := t.attempts[a]; run != nil && run.result != nil {
		result = run.result
	}
	result.Outcome, result.Blame = outcomes[outcome], cmp.Or(result.GetBlame(), blames[outcome])
	message := &wire.FromNode{Kind: &wire.FromNode_Result{Result: result}}
	// A lone result goes at once; in a stream of them, several share a write.
	if tier.Now()-t.lastResult < wire.Linger {
		t.link.SendSoon(message)
	} else {
		t.link.Send(message)
	}
	t.lastResult = tier.Now()
}

func (sn actions) Discard(key job.Key, a job.Attempt) {
	run := sn.jobs[key].attempts[a]
	delete(sn.jobs[key].attempts, a)
	sn.dropArchive(sn.jobs[key], run)
	if run.result.GetHasArchive() || run.saver != nil {
		sn.scope.Go(func() {
			sn.removeWorkspace(run)
			run.saver.close()
		})
	}
}

func (sn actions) Forget(key job.Key) {
	sn.jobs[key].cancel()
	sn.jobs[key].journal.remove()
	sn.jobs[key].link.Close()
	delete(sn.jobs, key)
}
