package ledger

import (
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// maxFileNotes bounds what a node can put in the ledger.
const maxFileNotes = 64

// maxUnused bounds the numbers that an entry lists. Any more count as attempts.
const maxUnused = 64

// Entry is one subtask. What it points to is shared, and never modified.
type Entry struct {
	State job.State
	// Task, Attempts, Failures and Losses are as in job.Progress.
	Task, Attempts, Failures, Losses int
	// Unused has the numbers that were passed over, and that no command is known to have run under.
	Unused []uint32
	// Checkpoint is what the next attempt starts with, unless the subtask has succeeded.
	Checkpoint *wire.Checkpoint
	Details
}

// Details are what users are told of a subtask's latest attempt. A retry clears them.
type Details struct {
	Manager, Node *wire.Peer
	// Started counts from the job's submission.
	Started, Elapsed time.Duration
	Cause            string
	ExitCode         int32
	Archived         bool
	// Output is the attempt whose output is kept as the result, or 0.
	Output int
	// Checksum is the archive's. The first release kept none.
	Checksum *uint32
	CPU      time.Duration
	PeakMem  int64
	Tender   *wire.Tender
	Notes    *FileNotes
	// Lineage is nil but in a pipeline, or with the cache.
	Lineage *Lineage
}

// Lineage is what ties a result to those of other subtasks and other jobs.
type Lineage struct {
	// Product is what later tasks get, and Holder the node that last made it.
	Product *wire.Product
	Holder  job.Peer
	// Remake is set from the loss of the product until it has been made again. The subtask stays done meanwhile.
	Remake *wire.Remake
	// Key is set for a success that later jobs may use, and Cached for one that came from an earlier job.
	Key    *wire.CacheKey
	Cached bool
	// Changed names the parts of the key that differ from those of the last success.
	Changed []string
}

// Line returns the entry's Lineage, which may be the zero one.
func (e Entry) Line() Lineage {
	if e.Lineage == nil {
		return Lineage{}
	}
	return *e.Lineage
}

// EditLine replaces the Lineage, since other copies of the entry share it.
func (e *Entry) EditLine(edit func(*Lineage)) {
	e.Lineage = new(e.Line())
	edit(e.Lineage)
}

// Remaking reports whether the subtask has succeeded, and its product has yet to be made again.
func (e Entry) Remaking() bool { return e.State == job.StateDone && e.Line().Remake != nil }

// A checkpoint is stored as the archive of one of these three attempt numbers. A new one takes a number that is neither on record
// nor in the commit under way, so it never overwrites a file that the record names.
const (
	FirstCheckpoint = 1 << 30
	LastCheckpoint  = FirstCheckpoint + 2
)

// FileNotes says what a subtask's output patterns did not bring.
type FileNotes struct{ Missing, Skipped []string }

// NewFileNotes bounds a node's words, and returns nil if there are none.
func NewFileNotes(missing, skipped []string) *FileNotes {
	if len(missing)+len(skipped) == 0 {
		return nil
	}
	clip := func(texts []string) (clipped []string) {
		for _, text := range texts[:min(len(texts), maxFileNotes)] {
			clipped = append(clipped, wire.Clip(text))
		}
		return clipped
	}
	return &FileNotes{clip(missing), clip(skipped)}
}

// Progress is what a job.Record resumes from.
func (e *Entry) Progress() job.Progress {
	p := job.Progress{State: e.State, Task: e.Task, Attempts: e.Attempts, Failures: e.Failures, Losses: e.Losses}
	// A queued entry names the node of an attempt that has been counted, and must not be taken for running.
	if e.State != job.StateQueued {
		p.Node = job.Peer(e.Node.GetId())
	}
	if e.Remaking() {
		p.State, p.Node = job.StateQueued, job.Peer(e.Lineage.Remake.GetNode())
	}
	return p
}

// SetProgress takes over all but the node, which Details name.
func (e *Entry) SetProgress(p job.Progress) {
	if e.Remaking() {
		remake := &wire.Remake{}
		switch p.State {
		case job.StateDone:
			remake = nil
		case job.StateRunning, job.StateQueued:
			remake.Node = string(p.Node)
		}
		e.EditLine(func(l *Lineage) { l.Remake = remake })
		p.State = job.StateDone
	}
	e.State, e.Task, e.Attempts, e.Failures, e.Losses = p.State, p.Task, p.Attempts, p.Failures, p.Losses
}

// SetUnused adds a number to Unused, or takes it out.
func (e *Entry) SetUnused(number int, unused bool) {
	if listed := slices.Contains(e.Unused, uint32(number)); listed && !unused {
		e.Unused = slices.DeleteFunc(slices.Clone(e.Unused), func(other uint32) bool { return other == uint32(number) })
	} else if !listed && unused && len(e.Unused) < maxUnused {
		e.Unused = append(slices.Clip(e.Unused), uint32(number))
	}
}

// Fits reports whether an entry that came from outside can be that of a subtask.
func (e *Entry) Fits(j *spec.Job, subtask int) bool {
	group := j.GroupOfTask(e.Task)
	return group != nil && group.Holds(subtask) && e.State <= job.StateCancelled
}

// Pack returns the form that is stored and sent.
func (e *Entry) Pack() *wire.Subtask {
	packed := &wire.Subtask{
		State: wire.State(e.State), Task: uint32(e.Task), Attempts: uint32(e.Attempts), Failures: uint32(e.Failures), Losses: uint32(e.Losses),
		Manager: e.Manager, Node: e.Node, StartedNanos: int64(e.Started), ElapsedNanos: int64(e.Elapsed),
		Cause: e.Cause, OutputAttempt: uint32(e.Output), Archived: e.Archived, ArchiveChecksum: e.Checksum,
		UnusedNumbers: e.Unused, CpuNanos: int64(e.CPU), PeakMem: e.PeakMem, Tender: e.Tender,
	}
	if l := e.Lineage; l != nil {
		packed.Product, packed.Holder, packed.Remake = l.Product, string(l.Holder), l.Remake
		packed.CacheKey, packed.Cached, packed.Changed = l.Key, l.Cached, l.Changed
	}
	if packed.Checkpoint = e.Checkpoint; e.Notes != nil {
		packed.Missing, packed.Skipped = e.Notes.Missing, e.Notes.Skipped
	}
	if e.Output > 0 && e.State != job.StateCancelled {
		packed.ExitCode = new(e.ExitCode)
	}
	return packed
}

// Unpack is the inverse of Pack.
func Unpack(packed *wire.Subtask) *Entry {
	return &Entry{
		// A number that is no state must not wrap round to one.
		State: job.State(min(uint32(packed.GetState()), uint32(job.StateCancelled)+1)), Task: int(packed.GetTask()),
		Attempts: int(packed.GetAttempts()), Failures: int(packed.GetFailures()), Losses: int(packed.GetLosses()),
		Unused: packed.GetUnusedNumbers(), Checkpoint: packed.GetCheckpoint(),
		Details: Details{
			Manager: packed.GetManager(), Node: packed.GetNode(),
			Started: time.Duration(packed.GetStartedNanos()), Elapsed: time.Duration(packed.GetElapsedNanos()),
			Cause: packed.GetCause(), ExitCode: packed.GetExitCode(),
			Output: int(packed.GetOutputAttempt()), Archived: packed.GetArchived(), Checksum: packed.ArchiveChecksum,
			CPU: time.Duration(packed.GetCpuNanos()), PeakMem: packed.GetPeakMem(), Tender: packed.GetTender(),
			Notes: NewFileNotes(packed.GetMissing(), packed.GetSkipped()), Lineage: unpackLineage(packed),
		},
	}
}

func unpackLineage(packed *wire.Subtask) *Lineage {
	if packed.GetProduct() == nil && packed.GetCacheKey() == nil && len(packed.GetChanged()) == 0 {
		return nil
	}
	return &Lineage{
		Product: packed.GetProduct(), Holder: job.Peer(packed.GetHolder()), Remake: packed.GetRemake(),
		Key: packed.GetCacheKey(), Cached: packed.GetCached(), Changed: packed.GetChanged(),
	}
}
