package ledger

import (
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// NewSummary describes a job in which nothing has happened.
func NewSummary(j *spec.Job, submitted time.Time) *wire.Summary {
	return Summarize(j, submitted.UnixNano(), Counts{job.StateQueued: j.Subtasks})
}

// Summarize describes a job whose subtasks stand as counted.
func Summarize(j *spec.Job, submittedUnixNanos int64, counts Counts) *wire.Summary {
	summary := &wire.Summary{
		Id: j.ID, Name: j.Name, Policy: j.Policy.Name(), Submitter: string(j.Submitter), RequestManager: string(j.RequestManager),
		SubmittedUnixNanos: submittedUnixNanos, Priority: j.Annex.GetPriority(),
		Queued: uint32(counts[job.StateQueued]), Running: uint32(counts[job.StateRunning]),
		Done: uint32(counts[job.StateDone]), Failed: uint32(counts[job.StateFailed]), Cancelled: uint32(counts[job.StateCancelled]),
	}
	switch {
	case counts[job.StateQueued] == j.Subtasks:
	case counts.Open() > 0:
		summary.State = wire.State_RUNNING
	case counts[job.StateFailed] > 0 && slices.ContainsFunc(j.Groups, func(g spec.Group) bool { return g.Waits() }):
		// In a pipeline a failure cancels what waits for it, though nobody cancelled the job.
		summary.State = wire.State_FAILED
	case counts[job.StateCancelled] > 0:
		summary.State = wire.State_CANCELLED
	case counts[job.StateFailed] > 0:
		summary.State = wire.State_FAILED
	default:
		summary.State = wire.State_DONE
	}
	return summary
}

// Mark says, without opening a job's record, what is left to do about it.
type Mark uint8

// The marks.
const (
	// Unmarked is a job that has ended.
	Unmarked Mark = iota
	// Unfinished is a job to resume at the next start.
	Unfinished
	// Cancelled stands in for a cancellation until the record says the same. Setting it needs no room on the disk.
	Cancelled
)
