package node

import (
	"context"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/space"
)

// RetryOptions say what to run again, and with which limits. Every field may be unset.
type RetryOptions struct {
	// Indexes limit the retry to those subtasks. The job must have every one.
	Indexes []Range
	// Need and Timeout replace those of each task that has a subtask to retry, from now on. A Timeout that
	// points to 0 removes it. Only the job's submitter may set them, since it signs the job anew.
	Need    string
	Timeout *time.Duration
}

// Cancel ends a job, and returns once its commands have been stopped. Recorded results stay.
func (c *Client) Cancel(ctx context.Context, id string) error { return cancelJob(ctx, c.ask, id) }

func cancelJob(ctx context.Context, ask wire.Asker, id string) error {
	return ask(ctx, &wire.Request{Job: id, Kind: &wire.Request_Cancel{}}, ignoreReplies)
}

func ignoreReplies(*wire.Exchange, *wire.Reply) error { return nil }

// CancelSubtasks is Cancel for the subtasks at some indexes. The others go on.
func (c *Client) CancelSubtasks(ctx context.Context, id string, indexes []Range) error {
	if err := c.checkKeeps(ctx, "cancel part of a job"); err != nil {
		return err
	}
	return c.ask(ctx, &wire.Request{Job: id, Kind: &wire.Request_CancelSome{CancelSome: packIndexes(indexes)}}, ignoreReplies)
}

// Retry queues again the subtasks that failed, were cancelled or have a damaged result, and returns how many there were.
func (c *Client) Retry(ctx context.Context, id string) (requeued int, err error) {
	return c.retry(ctx, &wire.Request{Job: id, Kind: &wire.Request_Retry{}})
}

// RetryWith is Retry for some subtasks, or with other limits. It fails with [ErrNoMachine] if no machine fits a new Need, unless the job has Queue.
func (c *Client) RetryWith(ctx context.Context, id string, options RetryOptions) (requeued int, err error) {
	if len(options.Indexes) == 0 && options.Need == "" && options.Timeout == nil {
		return c.Retry(ctx, id)
	}
	if err := space.CheckRequirement(options.Need); err != nil {
		return 0, rpc.Invalid(err)
	}
	if options.Timeout != nil && *options.Timeout < 0 {
		return 0, rpc.Invalidf("the timeout %v is negative", *options.Timeout)
	}
	if err := c.checkKeeps(ctx, "retry part of a job, or change its limits"); err != nil {
		return 0, err
	}
	retry := &wire.Retry{Indexes: packIndexes(options.Indexes), Need: options.Need, TimeoutNanos: (*int64)(options.Timeout)}
	return c.retry(ctx, &wire.Request{Job: id, Kind: &wire.Request_RetrySome{RetrySome: retry}})
}

func (c *Client) retry(ctx context.Context, request *wire.Request) (requeued int, err error) {
	err = c.ask(ctx, request, func(_ *wire.Exchange, reply *wire.Reply) error {
		requeued += int(reply.GetRequeued())
		return nil
	})
	if requeued > 0 {
		c.noteJob(request.GetJob(), "")
	}
	return requeued, err
}

// TakeOver has the client's peer, which must be one of the job's keepers, go on with the job without a majority of them.
// The warning says what that may have lost.
func (c *Client) TakeOver(ctx context.Context, id string) (warning string, err error) {
	if err := c.checkKeeps(ctx, "keep a job for another peer"); err != nil {
		return "", err
	}
	err = c.ask(ctx, &wire.Request{Job: id, Kind: &wire.Request_TakeOver{}}, func(_ *wire.Exchange, reply *wire.Reply) error {
		warning += reply.GetWarning()
		return nil
	})
	return warning, err
}

// checkKeeps says better than a running peer of the first release would why it cannot do something.
func (c *Client) checkKeeps(ctx context.Context, what string) error {
	if c.folder == "" {
		return nil
	}
	info, err := c.Info(ctx)
	if err == nil && info.Edition < wire.EditionKeeps {
		return rpc.Invalidf("the peer that runs on this state folder is of a release too old to %s; upgrade it", what)
	}
	return err
}

func packIndexes(ranges []Range) *wire.Indexes {
	indexes := &wire.Indexes{}
	for _, r := range ranges {
		indexes.Ranges = append(indexes.Ranges, r.message())
	}
	return indexes
}
