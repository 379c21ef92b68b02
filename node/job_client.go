package node

import (
	"context"
	"fmt"
	"time"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/jobs/draft"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// cancelPatience bounds the wait for a job that is being cancelled, beyond its commands' grace. It allows for an election.
const cancelPatience = 25 * time.Second

// Submit returns a job's ID once its request manager has stored it and its
// inputs. The job then goes on for as long as most of its keepers run, and is resumed
// when they restart. A transient node cancels its jobs when it closes, except
// in a fleet with an authority, where it hands each to a machine.
func (c *Client) Submit(ctx context.Context, job Job) (id string, err error) {
	return c.submit(ctx, job, true)
}

// submit has keepers sought at once if keepAtOnce is set. Otherwise a short job is over before it has any.
func (c *Client) submit(ctx context.Context, job Job, keepAtOnce bool) (id string, err error) {
	err = c.offer(ctx, job, keepAtOnce, func(d *draft.Draft) error {
		id, err = d.Send(ctx, c.ask, job.OnNote, counting(job.OnUpload))
		return err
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
	line := c.openLine()
	defer line.close()
	id, err := c.submit(ctx, job, job.Via != "")
	if err != nil {
		return JobStatus{}, err
	}
	status, err := line.follow(ctx, id, options, &wire.Follow{UntilEnd: true})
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
	if err := cancelJob(cleanUp, line.ask, id); err != nil {
		return status, fmt.Errorf("job %s could not be cancelled: %w", id, err)
	}
	if status, err = statusOf(cleanUp, line.ask, id); err != nil {
		return status, err
	}
	return status, ctx.Err()
}

// Preview says what a job would run and on which machines, and runs nothing.
func (c *Client) Preview(ctx context.Context, job Job) (tasks []TaskPreview, err error) {
	err = c.offer(ctx, job, false, func(d *draft.Draft) error {
		return c.ask(ctx, d.Request(true), func(_ *wire.Exchange, reply *wire.Reply) error {
			tasks = append(tasks, newTaskPreview(reply.GetPreview()))
			return nil
		})
	})
	return tasks, err
}

// Jobs lists the jobs of the state folder, oldest first.
func (c *Client) Jobs(ctx context.Context) ([]JobStatus, error) {
	list, err := c.listJobs(ctx, false)
	return list.Jobs, err
}

// FleetJobs lists every job in the fleet that the client may see: its own, those that its peer keeps,
// and those of the members that allow all members.
func (c *Client) FleetJobs(ctx context.Context) (FleetJobs, error) {
	if err := c.checkKeeps(ctx, "list the fleet's jobs"); err != nil {
		return FleetJobs{Jobs: []JobStatus{}}, err
	}
	return c.listJobs(ctx, true)
}

func (c *Client) listJobs(ctx context.Context, wholeFleet bool) (FleetJobs, error) {
	summaries, silent, err := c.summaries(ctx, wholeFleet)
	list := FleetJobs{Jobs: make([]JobStatus, len(summaries)), Silent: silent}
	for i, summary := range summaries {
		list.Jobs[i] = newJobStatus(summary)
	}
	return list, err
}

func (c *Client) summaries(ctx context.Context, wholeFleet bool) (jobs []*wire.Summary, silent int, err error) {
	request := &wire.Request{Kind: &wire.Request_List{}}
	if wholeFleet {
		request.Kind = &wire.Request_ListFleet{}
	}
	err = c.ask(ctx, request, func(_ *wire.Exchange, reply *wire.Reply) error {
		if silent += int(reply.GetSilent()); reply.GetSummary() != nil {
			jobs = append(jobs, reply.GetSummary())
		}
		return nil
	})
	return jobs, silent, err
}

// Status describes a job and each of its subtasks. Here and in the other methods, id may be
// any start of the ID that is unique, and the job any in the fleet that the client may see.
func (c *Client) Status(ctx context.Context, id string) (status JobStatus, err error) {
	return statusOf(ctx, c.ask, id)
}

func statusOf(ctx context.Context, ask wire.Asker, id string) (status JobStatus, err error) {
	summary, subtasks, err := ask.Subtasks(ctx, id)
	if summary != nil {
		status = newJobStatus(summary)
	}
	status.Subtasks = make([]SubtaskStatus, len(subtasks))
	for i, subtask := range subtasks {
		status.Subtasks[i], subtasks[i] = newSubtaskStatus(subtask), nil
	}
	return status, err
}

func (c *Client) ask(ctx context.Context, request *wire.Request, handle func(*wire.Exchange, *wire.Reply) error) error {
	request.Edition = wire.Edition
	return wire.Control.Call(ctx, c.open, request, func(x *wire.Exchange, reply *wire.Reply) (bool, error) {
		if reply.GetHeartbeat() != nil {
			x.Silence = wire.Silence
		}
		return true, handle(x, reply)
	})
}
