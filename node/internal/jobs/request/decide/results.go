package decide

import (
	"strings"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// groupNews is what a run has learnt about one task as submitted.
type groupNews struct {
	succeeded bool
	// badInput is set once this peer has found that it cannot send the inputs, and checking while it reads them through.
	badInput error
	checking bool
}

// groupOnNode is one task as submitted, or job.EveryGroup, on one node.
type groupOnNode struct {
	group int
	node  job.Peer
}

func attemptOf(result *wire.Result) job.Attempt { return result.GetStart().GetAttempt().Unpack() }

// disown drops an attempt that the node was never given, and reports whether it was one.
func (s *NodeSession) disown(a job.Attempt) bool {
	given := s.run.record.Given(s.node.id, a)
	if !given {
		s.run.drop(s.node.id, a)
	}
	return !given
}

func (s *NodeSession) started(start *wire.Start) {
	r, id, a := s.run, s.node.id, start.GetAttempt().Unpack()
	if s.disown(a) {
		return
	}
	if r.record.Started(id, int(start.GetTask()), a); r.runsOn(id, a) {
		entry := r.edit(a.Subtask)
		entry.Details = ledger.Details{Node: r.named(id), Manager: r.named(job.Peer(start.GetManager())), Started: r.m.age(), Tender: entry.Tender}
		r.m.config.Changed()
	}
}

func (s *NodeSession) resulted(result *wire.Result) {
	a := attemptOf(result)
	s.run.endStray(s.node.id, a)
	switch {
	case s.pulls[a] != nil || s.disown(a):
	case s.wanted(a) && (s.needsArchive(result) || s.lastCheckpoint(result) != nil):
		s.queuePull(result)
	default:
		s.finished(result, nil)
	}
}

func hasArchive(result *wire.Result) bool {
	return result.GetOutput() == nil && (result.GetOutcome() == wire.Result_SUCCEEDED || result.GetOutcome() == wire.Result_FAILED || result.GetHasArchive())
}

// needsArchive is false of a remake, whose output nobody is shown.
func (s *NodeSession) needsArchive(result *wire.Result) bool {
	return hasArchive(result) && !s.run.m.latest(attemptOf(result).Subtask).Remaking()
}

// wanted reports whether an attempt's output is still of use.
func (s *NodeSession) wanted(a job.Attempt) bool {
	return !s.run.record.Progress(a.Subtask).State.Ended() || s.wantsLastOutput(a)
}

// finished takes in a result whose output is at hand, and has the node drop it after the next commit. Archive is nil unless the
// result is wanted.
func (s *NodeSession) finished(result *wire.Result, archive *ledger.Archive) {
	r, a := s.run, attemptOf(result)
	r.drop(s.node.id, a)
	switch {
	case s.wantsLastOutput(a):
		s.keepLastOutput(result, archive)
	case s.wanted(a) && !r.closing:
		s.judge(result, archive)
	}
}

// judge decides whose fault a result is, if anyone's, and lets the record say what follows.
func (s *NodeSession) judge(result *wire.Result, archive *ledger.Archive) {
	r, id, a := s.run, s.node.id, attemptOf(result)
	group := r.job.Tasks[r.record.Progress(a.Subtask).Task].Group
	news, cause := &r.groups[group], wire.Clip(result.GetCause())
	outcome, remaking := s.outcomeOf(result, news), r.m.latest(a.Subtask).Remaking()
	if result.GetBlame() == wire.Result_UPSTREAM {
		r.m.edit(a.Subtask).SetUnused(a.Number, true)
	}
	switch outcome {
	case job.Succeeded:
		news.succeeded = true
	case job.Failed, job.NeverStarted:
		r.causes[groupOnNode{group, id}], r.causes[groupOnNode{job.EveryGroup, id}] = cause, cause
	default:
		r.edit(a.Subtask).Cause = cause
	}
	if result.GetBlame() == wire.Result_SUBMITTER {
		r.checkInputs(group)
	}
	switch recorded := r.record.Finished(id, a, outcome); {
	case remaking:
		if archive != nil {
			r.m.config.Disk.Discard(*archive)
		}
		if recorded && outcome == job.Succeeded {
			r.remade(a.Subtask, id, result.GetProduct().Checked())
		} else {
			r.edit(a.Subtask).Cause = cause
		}
		return
	case recorded && outcome == job.BadInput:
		r.edit(a.Subtask).Cause = news.badInput.Error()
		for t, task := range r.job.Tasks {
			if task.Group == group {
				r.giveUp(t, func(*ledger.Entry) string { return news.badInput.Error() })
			}
		}
	case recorded:
		if s.describe(result, archive); r.pipeline != nil {
			r.addLineage(a.Subtask, id, result)
		}
	case a.Number < 1 || a.Number > r.record.Progress(a.Subtask).Attempts:
		// The job never gave this attempt out.
		if archive != nil {
			r.m.config.Disk.Discard(*archive)
		}
		return
	}
	r.keepOutput(result, archive)
}

func (s *NodeSession) outcomeOf(result *wire.Result, news *groupNews) job.Outcome {
	switch result.GetOutcome() {
	case wire.Result_SUCCEEDED:
		if s.run.isStale(attemptOf(result).Subtask, result.GetBasis()) {
			return job.Unable
		}
		return job.Succeeded
	case wire.Result_FAILED:
		// A node of the first release gives no blame, but words the end of a command that ran in one of these ways.
		ran := strings.HasPrefix(result.GetCause(), "exited with") || strings.HasPrefix(result.GetCause(), "timed out")
		if result.GetBlame() == wire.Result_NOT_STARTED || s.edition == 0 && !ran && (result.GetExitCode() == 126 || result.GetExitCode() == 127) {
			return job.NeverStarted
		}
		return job.Failed
	}
	switch {
	case result.GetBlame() == wire.Result_UPSTREAM:
		return job.Unable
	case result.GetBlame() != wire.Result_MACHINE && result.GetBlame() != wire.Result_SUBMITTER:
		return job.Lost
	case news.badInput != nil && !news.succeeded:
		// After a success some node has the inputs, and can do the rest.
		return job.BadInput
	case result.GetBlame() == wire.Result_SUBMITTER && news.badInput == nil && s.run.job.GroupOf(attemptOf(result).Subtask).OwnInputs != nil:
		// It may be an input that this subtask alone has, and that no other node has either. Losses are bounded.
		return job.Lost
	}
	return job.Unable
}

// describe makes a result the one that users see of its subtask.
func (s *NodeSession) describe(result *wire.Result, archive *ledger.Archive) *ledger.Entry {
	r, a := s.run, attemptOf(result)
	e, elapsed := r.edit(a.Subtask), time.Duration(max(0, result.GetElapsedNanos()))
	if job.Peer(e.Node.GetId()) != s.node.id || e.Started == 0 {
		e.Started = max(0, r.m.age()-elapsed)
	}
	if manager := r.named(job.Peer(result.GetStart().GetManager())); manager != nil {
		e.Manager = manager
	}
	e.Node, e.Elapsed, e.Cause, e.ExitCode = r.named(s.node.id), elapsed, wire.Clip(result.GetCause()), result.GetExitCode()
	e.SetUnused(a.Number, false)
	e.CPU, e.PeakMem = time.Duration(max(0, result.GetCpuNanos())), max(0, result.GetPeakMem())
	e.Output, e.Archived, e.Checksum, e.Notes = a.Number, archive != nil, nil, ledger.NewFileNotes(result.GetMissing(), result.GetSkipped())
	if archive != nil {
		e.Checksum = new(archive.Checksum)
	}
	r.m.next.Outputs[a.Subtask] = result.GetOutput()
	return e
}

// keepOutput stores what an attempt left under its own number, so that it can be read when a later one has taken its place.
func (r *run) keepOutput(result *wire.Result, archive *ledger.Archive) {
	output := result.GetOutput()
	switch {
	case archive != nil:
		r.m.next.Archives = append(r.m.next.Archives, *archive)
	case len(output.GetStdout())+len(output.GetStderr()) > 0 && r.record.Progress(attemptOf(result).Subtask).State != job.StateDone:
		r.m.next.Attempts[attemptOf(result)] = output
	}
}

// giveUp fails all that waits of a task.
func (r *run) giveUp(t int, cause func(*ledger.Entry) string) {
	for _, s := range r.record.GiveUp(t) {
		entry := r.edit(s)
		entry.Cause = cause(entry)
	}
}
