package node

import (
	"context"
	"fmt"
	"time"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
)

// cancelPatience bounds the wait for a job that is being cancelled, beyond its commands' grace.
const cancelPatience = 10 * time.Second

// Submit returns a job's ID once its request manager has stored it and its
// inputs. The job then goes on for as long as that peer runs, and is resumed if
// the peer restarts; a transient node cancels its jobs when it closes.
func (c *Client) Submit(ctx context.Context, job Job) (id string, err error) {
	err = c.offer(ctx, job, func(d *draft) error {
		return c.ask(ctx, d.request(false), func(x *exchange, reply *wire.Reply) error {
			if reply.GetSummary() != nil {
				id = reply.GetSummary().GetId()
			}
			if reply.GetMissing() != nil {
				return d.upload(x, reply.GetMissing())
			}
			return nil
		})
	})
	if id != "" {
		// The job has been taken, whatever became of the stream afterwards.
		c.noteJob(id, job.Via)
		return id, nil
	}
	return "", err
}

// Run is Submit and then Wait. If ctx ends first, it cancels the job and returns its status with ctx's error.
func (c *Client) Run(ctx context.Context, job Job, options WaitOptions) (JobStatus, error) {
	if err := options.prepare(); err != nil {
		return JobStatus{}, err
	}
	id, err := c.Submit(ctx, job)
	if err != nil {
		return JobStatus{}, err
	}
	status, err := c.Wait(ctx, id, options)
	if ctx.Err() == nil || err == nil {
		return status, err
	}
	var grace time.Duration
	for _, task := range job.Tasks {
		grace = max(grace, task.Grace)
	}
	if grace > executor.KillGrace && options.OnNote != nil {
		options.OnNote(fmt.Sprintf("cancelling job %s; its commands have up to %v to stop", id, grace))
	}
	cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace+cancelPatience)
	defer cancel()
	if err := c.Cancel(cleanUp, id); err != nil {
		return status, fmt.Errorf("job %s could not be cancelled: %w", id, err)
	}
	if status, err = c.Status(cleanUp, id); err != nil {
		return status, err
	}
	return status, ctx.Err()
}

// Preview says what a job would run and on which machines, and runs nothing.
func (c *Client) Preview(ctx context.Context, job Job) (tasks []TaskPreview, err error) {
	err = c.offer(ctx, job, func(d *draft) error {
		return c.ask(ctx, d.request(true), func(_ *exchange, reply *wire.Reply) error {
			tasks = append(tasks, newTaskPreview(reply.GetPreview()))
			return nil
		})
	})
	return tasks, err
}

// Jobs lists the jobs of the state folder, oldest first.
func (c *Client) Jobs(ctx context.Context) ([]JobStatus, error) {
	jobs := []JobStatus{}
	err := c.ask(ctx, &wire.Request{Kind: &wire.Request_List{}}, func(_ *exchange, reply *wire.Reply) error {
		jobs = append(jobs, newJobStatus(reply.GetSummary()))
		return nil
	})
	return jobs, err
}

// Status describes a job and each of its subtasks. Here and below, id may be any start of the ID that is unique.
func (c *Client) Status(ctx context.Context, id string) (status JobStatus, err error) {
	subtasks := []SubtaskStatus{}
	err = c.ask(ctx, &wire.Request{Job: id, Kind: &wire.Request_Status{Status: &wire.Status{Subtasks: true}}}, func(_ *exchange, reply *wire.Reply) error {
		if reply.GetSubtask() != nil {
			subtasks = append(subtasks, newSubtaskStatus(reply.GetSubtask()))
		} else {
			status = newJobStatus(reply.GetSummary())
		}
		return nil
	})
	status.Subtasks = subtasks
	return status, err
}

// Cancel ends a job, and returns once its commands have been stopped. Recorded results stay.
func (c *Client) Cancel(ctx context.Context, id string) error {
	return c.ask(ctx, &wire.Request{Job: id, Kind: &wire.Request_Cancel{}}, func(*exchange, *wire.Reply) error { return nil })
}

// Retry queues again the subtasks that failed, were cancelled or have a damaged result, and returns how many there were.
func (c *Client) Retry(ctx context.Context, id string) (requeued int, err error) {
	err = c.ask(ctx, &wire.Request{Job: id, Kind: &wire.Request_Retry{}}, func(_ *exchange, reply *wire.Reply) error {
		requeued += int(reply.GetRequeued())
		return nil
	})
	if requeued > 0 {
		c.noteJob(id, "")
	}
	return requeued, err
}

// exchange is one call about a job.
type exchange = rpc.Exchange[*wire.Reply]

func (c *Client) ask(ctx context.Context, request *wire.Request, handle func(*exchange, *wire.Reply) error) error {
	return wire.Control.Call(ctx, c.open, request, func(x *exchange, reply *wire.Reply) (bool, error) { return true, handle(x, reply) })
}
