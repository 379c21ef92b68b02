package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

func cancelSome(j *request.Job, indexes *wire.Indexes) error {
	subtasks, err := j.Spec.Select(indexes)
	if err != nil {
		return invalid(err)
	}
	if len(subtasks) == 0 {
		return invalid(errors.New("no index is given, so nothing is cancelled"))
	}
	return j.Cancel(subtasks...)
}

// eachOf is eachSubtask for some subtasks, which are in order, or for all if there are none.
func eachOf(j *request.Job, subtasks []int, visit func(s int, subtask *wire.Subtask) error) error {
	if len(subtasks) == 0 {
		return eachSubtask(j, visit)
	}
	for _, s := range subtasks {
		if err := visit(s, j.Subtasks(s, 1)[0]); err != nil {
			return err
		}
	}
	return nil
}

// retry first reads the successful results, so that those that are damaged run again too. Asked is nil for the whole job.
func (s *server) retry(ctx context.Context, j *request.Job, asked *wire.Retry, c replier) error {
	subtasks, err := j.Spec.Select(asked.GetIndexes())
	if err != nil {
		return invalid(err)
	}
	amended, err := s.openAmended(ctx, j, asked.GetAmended())
	if err != nil {
		return err
	}
	err = eachOf(j, subtasks, func(s int, subtask *wire.Subtask) error {
		if subtask.GetState() == wire.State_DONE {
			output, _ := openResult(ctx, j, s, subtask) // Its only error is the context's.
			output.close()
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	requeued, err := j.Retry(subtasks, amended)
	if err != nil {
		return err
	}
	return errors.Join(c.Reply(&wire.Reply{Kind: &wire.Reply_Requeued{Requeued: uint32(requeued)}}), replySummary(c, j.Summary()))
}

var errNotSubmitter = invalid(errors.New("only the job's submitter can change its limits, since it signs the job; leave out --need and --timeout"))

// openAmended refuses new limits that no machine fits. The request manager checks that nothing but the limits has changed.
func (s *server) openAmended(ctx context.Context, j *request.Job, signed *wire.Signed) (*spec.Job, error) {
	if signed == nil {
		return nil, nil
	}
	before := j.Latest()
	amended, err := spec.Open(signed, before.Annex)
	if err != nil {
		return nil, invalid(err)
	}
	if amended.Submitter != before.Submitter {
		return nil, errNotSubmitter
	}
	var changed []spec.Group
	for i, group := range amended.Groups {
		if i < len(before.Groups) && group.GetNeed() != before.Groups[i].GetNeed() {
			changed = append(changed, group)
		}
	}
	return amended, s.checkMachines(ctx, amended, changed)
}

// latest gives the submitter what it needs to sign the job with other limits.
func latest(j *request.Job, indexes *wire.Indexes, c replier) error {
	subtasks, err := j.Spec.Select(indexes)
	if err != nil {
		return invalid(err)
	}
	var unsuccessful []int
	_ = eachOf(j, subtasks, func(s int, subtask *wire.Subtask) error {
		if slices.Contains([]wire.State{wire.State_FAILED, wire.State_CANCELLED}, subtask.GetState()) {
			unsuccessful = append(unsuccessful, s)
		}
		return nil
	})
	signed := j.Latest()
	return c.Reply(&wire.Reply{Kind: &wire.Reply_Latest{Latest: &wire.Latest{Job: signed.Signed, Annex: signed.Annex, Groups: signed.GroupsOf(unsuccessful)}}})
}

// retryWithLimits fetches the job from wherever it is led, signs it with the new limits, and sends that with the retry.
func (s *server) retryWithLimits(ctx context.Context, c call) error {
	if !s.user.isLocal() {
		return invalid(errors.New("the peer on the submitter's state folder has to sign new limits, and its release is too old for that; upgrade it"))
	}
	asked := c.GetRetrySome()
	var fetched *wire.Latest
	fetch := call{Request: &wire.Request{Job: c.GetJob(), Kind: &wire.Request_Latest{Latest: &wire.Indexes{Ranges: asked.GetIndexes().GetRanges()}}}, from: c.from}
	fetch.to = onReply(func(reply *wire.Reply) error {
		fetched = reply.GetLatest()
		return nil
	})
	if err := s.route(ctx, fetch); err != nil {
		return err
	}
	before, err := spec.Open(fetched.GetJob(), fetched.GetAnnex())
	switch {
	case err != nil:
		return fmt.Errorf("the request manager's copy of the job: %w", err)
	case !startsID(c.GetJob(), before.ID):
		return fmt.Errorf("the request manager sent job %s in place of %.40q", before.ID, c.GetJob())
	case before.Submitter != s.user.ID:
		return errNotSubmitter
	}
	axes, err := s.config.Axes(ctx)
	if err != nil {
		return err
	}
	amended, err := before.WithLimits(s.user.Key, fetched.GetGroups(), asked, axes)
	if err != nil {
		return invalid(err)
	}
	retry := &wire.Retry{Indexes: asked.GetIndexes()}
	if len(fetched.GetGroups()) > 0 {
		retry.Amended = amended.Signed
	}
	c.Request = &wire.Request{Job: before.ID, Kind: &wire.Request_RetrySome{RetrySome: retry}}
	return s.route(ctx, c)
}

func (s *server) takeOver(ctx context.Context, c call) error {
	const fix = "run this where a keeper's peer runs; `orthant status` names the keepers"
	id, err := s.resolve(c.GetJob())
	switch {
	case !s.config.TakesJobs:
		return invalid(errors.New("only a running peer can take a job over; start this folder's with `orthant node`, and leave out --join and --bootstrap"))
	case errors.Is(err, errNotHere):
		return invalid(fmt.Errorf("%s keeps no job %.40q; %s", s.peer.Name, c.GetJob(), fix))
	case err != nil:
		return err
	}
	j, err := s.jobs.Acquire(id, openPatience)
	if err != nil {
		return err
	}
	defer j.Release()
	if j.Via != nil {
		return invalid(fmt.Errorf("job %s was handed to %s, and %s keeps no copy; %s", id, j.Via.Label(), s.peer.Name, fix))
	}
	warning, err := j.TakeOver(ctx)
	if err != nil {
		return err
	}
	return c.to.Reply(&wire.Reply{Kind: &wire.Reply_Warning{Warning: warning}})
}
