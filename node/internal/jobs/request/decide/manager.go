// Package decide makes every decision of a request manager about one job: what is stored and when, which message waits for that,
// and what a cancel, a retry or a restart does. It leaves to job.Record, "the record" in these comments, which attempt runs where.
//
// It has no socket, goroutine, lock or clock, so a real peer and the fault simulation run the same code. The caller reports events
// one at a time, and calls Flush after each batch of them and again at the time that Flush returns. No action may wait, or call
// back before it has returned: its outcome is a later event.
package decide

import (
	"log/slog"
	"math"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Never is what Flush returns when only an event can give it something to do.
const Never = time.Duration(math.MaxInt64)

// Config describes a job that has just been opened, and the peer that opened it.
type Config struct {
	Ledger *ledger.Ledger
	Mark   ledger.Mark
	// Self is this peer's ID and name.
	Self *wire.Peer
	// Durable means that this peer comes back to its jobs after a restart.
	Durable bool
	// PeerKey signs grants. OwnerKey signs the job anew if it names another request manager.
	PeerKey, OwnerKey crypto.PrivKey
	// Author is whose results the job may reuse.
	Author string

	// Now is monotonic, and decides everything but a tender's deadline. Wall dates what users and other peers see.
	Now    func() time.Duration
	Wall   func() time.Time
	Random *rand.Rand
	Log    *slog.Logger

	Disk Disk
	// Keepers is nil for a job that can have none but this peer.
	Keepers Keepers
	// Line may be nil. Submitted says that the job is new, and is not being taken up again.
	Line      Line
	Submitted bool
	// Begin starts a run, in which the job is sent out as given.
	Begin func(signed *spec.Job) Fleet
	// Changed is called when users may have something new to see.
	Changed func()
}

// Disk does what it is asked in order, and reports the outcomes in that order.
type Disk interface {
	// TakeUp marks the job unfinished, stores the header, and removes drafts that a crash left.
	TakeUp(header *wire.Header, done func(error))
	Commit(change ledger.Change, done func(error))
	MarkCancelled(done func(error))
	MarkEnded()
	Discard(draft ledger.Archive)
	// HoldInputs keeps the job's inputs in the cache until ReleaseInputs. It fails if one has been evicted.
	HoldInputs(done func(error))
	ReleaseInputs()
	// Describe says where and why a write failed, in the same words for every file on one full disk.
	Describe(failure error) string
}

// Fleet is the rest of the world for one run.
type Fleet interface {
	// Greet opens a session with a node. The session is told of its answer, its messages and its end.
	Greet(session *NodeSession, node *wire.Peer, greeting *wire.Greeting) NodeLine
	// Appoint begins phase 1 for a task.
	Appoint(session *ManagerSession) ManagerLine
	// CheckInputs reads this peer's copy of the inputs of a task as submitted.
	CheckInputs(group int, done func(error))
	// Offer lets the job's nodes fetch a product, which this peer makes from one of its archives when they do.
	Offer(product *wire.Product, archive job.Attempt)
	// Recall looks subtasks up in the cache of the submitter's earlier results, and has an answer for each.
	Recall(queries []Query, done func([]Recollection))
	// GiveUp waits for a time, and then tries for a while to deliver the notice to a node that is out of reach. It outlives the run.
	GiveUp(node *wire.Peer, notice *wire.GivenUp, wait time.Duration)
	// End comes last, when every line has been hung up and the run's last commit is over.
	End()
}

// Manager is the request manager of one job.
//
// The ledger has what is on disk. Changes gather in next, and move to writing while the disk has them, so the job goes on during a
// commit. Whatever cannot be taken back goes by the ledger alone: showing a user an end, letting a node drop a result, and lending
// a subtask again. The rest goes by latest, which includes both batches.
type Manager struct {
	config  Config
	keepers Keepers
	ledger  *ledger.Ledger
	mark    ledger.Mark

	// run is set while this peer works on the job.
	run *run
	// fleet is that of the latest run, until its End.
	fleet Fleet
	// abandoned is why this peer no longer leads the job.
	abandoned error
	// takingUp is set while the disk marks the job unfinished. A MarkEnded that was queued behind that would leave a running job
	// unmarked, and no restart would resume it.
	takingUp bool
	// unresumed is why a job that is this peer's to run could not be taken up.
	unresumed error
	// setAside is the evidence against machines at the end of the last run.
	setAside []*wire.SetAside
	problems problems
	line     inLine
	// requests lets one resume, cancel or retry finish before the next begins.
	requests turns
	// unanswered has every caller that waits.
	unanswered []*func(error)

	next    batch
	writing *batch
	// awaitingCommit hear how the next commit went, and make it start at once.
	awaitingCommit []func(error)
	// awaitingStops answers a cancel of some subtasks. It joins awaitingCommit once none of them waits for its last output.
	awaitingStops func(error)
	// hurry starts the next commit without waiting for commitEvery.
	hurry      bool
	lastCommit time.Duration
}

// New returns a manager that does nothing until Resume.
func New(config Config) *Manager {
	m := &Manager{
		config: config, ledger: config.Ledger, mark: config.Mark,
		setAside: config.Ledger.Summary().GetSetAside(), next: newBatch(), keepers: config.Keepers,
	}
	if m.keepers == nil {
		m.keepers = alone{}
	}
	m.config.Disk = ownDisk{config.Disk, m}
	return m
}

// Flush acts on the events so far, and on the time. It returns when it must be called again.
func (m *Manager) Flush() (wake time.Duration) {
	now := m.config.Now()
	if m.run != nil {
		m.run.flush(now)
	}
	for m.commitDue() <= now {
		m.startCommit()
	}
	if wake = m.reviewLine(now); m.run == nil {
		return min(wake, m.commitDue())
	}
	m.run.closeNodes()
	return min(m.commitDue(), m.run.timers.next())
}

// Job returns the job as it was last signed.
func (m *Manager) Job() *spec.Job { return m.ledger.Job() }

// working reports whether a run is under way whose record still decides.
func (m *Manager) working() bool { return m.run != nil && !m.run.closing }

// age is the time since submission.
func (m *Manager) age() time.Duration {
	return max(0, m.config.Wall().Sub(time.Unix(0, m.ledger.Summary().GetSubmittedUnixNanos())))
}
