package node

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/jobs/draft"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
)

// offer gives the peer a job, to take or to preview. If only machines of the first release could
// run it, and the links among its inputs are all that they lack, it is offered again with copies.
func (c *Client) offer(ctx context.Context, job Job, keepAtOnce bool, send func(*draft.Draft) error) error {
	d, err := job.draft(keepAtOnce, false)
	if err != nil {
		return err
	}
	note := job.OnNote
	if note == nil {
		note = func(string) {}
	}
	d.Tell(note)
	if job.Keepers > 1 && errors.Is(c.checkKeeps(ctx, ""), ErrInvalid) {
		note("the peer on this state folder is of a release too old to ask for keepers; upgrade it")
	}
	if err = c.checkEdition(ctx, d); err == nil {
		err = send(d)
	}
	if !spec.IsTooOld(err) || !d.HasLinks() {
		return err
	}
	if d, unreadable := job.draft(keepAtOnce, true); unreadable == nil && d.CheckEdition(0) == nil {
		note("links among the inputs are sent as copies, since the job needs a peer of an older release")
		return send(d)
	}
	return err
}

// checkEdition keeps a job from a running peer that would drop the parts that it does not know, and sign the rest.
func (c *Client) checkEdition(ctx context.Context, d *draft.Draft) error {
	if d.CheckEdition(0) == nil {
		return nil
	}
	info, err := c.Info(ctx)
	if err != nil {
		return err
	}
	if err := d.CheckEdition(uint32(info.Edition)); err != nil {
		return wire.Faultf(wire.Fault_NO_MACHINE, "the peer that runs on this state folder cannot take the job: %v", err)
	}
	return nil
}

func (job Job) draft(keepAtOnce, copyLinks bool) (*draft.Draft, error) {
	if err := cmp.Or(CheckKeepers(job.Keepers), CheckPriority(job.Priority)); err != nil {
		return nil, err
	}
	if job.MaxRunning < 0 {
		return nil, rpc.Invalidf("a job cannot run at most %d commands at once; use 1 or more, or 0 for no limit", job.MaxRunning)
	}
	given := draft.Job{
		Message: &wire.Job{Name: job.Name, Policy: job.Policy, Queue: job.Queue, MaxRunning: uint32(min(job.MaxRunning, spec.MaxSubtasks))},
		Annex:   &wire.Annex{Keepers: uint32(job.Keepers), Priority: int32(job.Priority), KeepAtOnce: keepAtOnce},
		Via:     job.Via, CopyLinks: copyLinks,
	}
	trusted, err := address.ParseEach("trusted peer", job.Trust, address.ParseID)
	if err != nil {
		return nil, rpc.Invalid(err)
	}
	for _, id := range trusted {
		given.Message.Trusted = append(given.Message.Trusted, string(id))
	}
	for _, task := range job.Tasks {
		given.Tasks = append(given.Tasks, task.draft())
	}
	return draft.New(given)
}

func (t Task) draft() draft.Task {
	task := &wire.Task{
		Name: t.Name, Need: t.Need, ManagerNeed: t.ManagerNeed, Command: t.Command, Env: t.Env, Outputs: t.Outputs,
		Retries: int64(t.Retries), TimeoutNanos: int64(t.Timeout), EstimateNanos: int64(t.Estimate), DeadlineNanos: int64(t.Deadline),
		Placeholder: t.Replace, Required: t.Required, Chdir: t.Chdir, GraceNanos: int64(t.Grace),
		ForEach: t.ForEach, After: t.After, Temporary: t.Temporary, Cache: t.Cache,
		Checkpoints: t.Checkpoints, CheckpointEveryNanos: int64(t.CheckpointEvery),
	}
	if t.Array != nil {
		task.Array = t.Array.message()
	}
	for _, r := range t.Arrays {
		task.MoreArrays = append(task.MoreArrays, r.message())
	}
	for _, item := range t.Items {
		task.Items = append(task.Items, &wire.Item{
			Text: item.Text, Blank: item.Blank, Command: item.Command, EstimateNanos: int64(item.Estimate), DeadlineNanos: int64(item.Deadline),
		})
	}
	given := draft.Task{
		Message: task, Inputs: t.Inputs, Shared: t.Shared, Exclude: t.Exclude, InputFolder: t.InputFolder, Stdin: t.Stdin, Image: t.Image,
		Table: (*draft.Table)(t.Table),
	}
	for _, parameter := range t.Grid {
		given.Grid = append(given.Grid, draft.Parameter(parameter))
	}
	return given
}

func (r Range) message() *wire.Range {
	return &wire.Range{First: r.First, Last: r.Last, Step: r.Step, Width: uint32(min(max(r.Width, 0), math.MaxInt32))}
}

// counting returns nil for a nil show.
func counting(show func(Transfer)) func(done, total int64) {
	if show == nil {
		return nil
	}
	return func(done, total int64) { show(Transfer{done, total}) }
}
