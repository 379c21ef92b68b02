package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// followSilence is many heartbeats of a request manager that is being followed.
	followSilence = 20 * time.Second
	// restartPatience is how long a follower waits for the request manager to come back.
	restartPatience = 2 * time.Minute
)

// Wait follows a job to its end, delivering its results. It outlasts a restart
// of the request manager, and says so through OnProgress. Leaving it does not
// stop the job.
func (c *Client) Wait(ctx context.Context, id string, options WaitOptions) (JobStatus, error) {
	if err := options.prepare(); err != nil {
		return JobStatus{}, err
	}
	return c.follow(ctx, id, options, &wire.Follow{UntilEnd: true})
}

// Logs writes a job's output: that of subtasks that have ended, and what running ones have written so far.
func (c *Client) Logs(ctx context.Context, id string, options LogOptions) error {
	switch {
	case options.Attempt < 0 || options.Attempt > math.MaxInt32:
		return invalidf("there is no attempt %d; attempts count from 1", options.Attempt)
	case options.Attempt > 0 && options.Index == nil:
		return invalidf("an attempt belongs to one subtask; give its index too")
	}
	request := &wire.Follow{Index: options.Index, Attempt: uint32(options.Attempt), UntilEnd: options.Follow, Live: options.Follow}
	status, err := c.follow(ctx, id, WaitOptions{Stdout: options.Stdout, Stderr: options.Stderr}, request)
	for _, s := range status.Subtasks {
		if strings.HasPrefix(s.Cause, wire.DamagedCause) {
			err = errors.Join(err, fmt.Errorf("index %d: %s", s.Index, s.Cause))
		}
	}
	return err
}

// follower takes delivery of a job's results, over as many streams as it needs.
type follower struct {
	WaitOptions
	delivery delivery
	status   JobStatus
	heard    time.Time
	ended    map[int64]SubtaskStatus
	// written is how much of the latest attempt's output has been written.
	written *wire.Position
	// begun has the same for each subtask that has printed. It is nil unless several print at once.
	begun map[int]*wire.Position
	// attempt is the only one whose output is wanted, or 0.
	attempt int
}

func (c *Client) follow(ctx context.Context, id string, options WaitOptions, request *wire.Follow) (JobStatus, error) {
	f := &follower{WaitOptions: options, status: JobStatus{ID: id}, ended: map[int64]SubtaskStatus{}, written: &wire.Position{}, attempt: int(request.GetAttempt())}
	if request.GetLive() {
		f.begun = map[int]*wire.Position{}
	}
	request.Output, request.Archives = options.Stdout != nil || options.Stderr != nil, options.Results != "" || options.Into != ""
	request.Edition = wire.Edition
	for {
		request.Skip, request.Resume, request.ResumeLive = slices.Collect(maps.Keys(f.ended)), f.written, slices.Collect(maps.Values(f.begun))
		err := c.ask(ctx, &wire.Request{Job: f.status.ID, Kind: &wire.Request_Follow{Follow: request}}, f.take)
		if f.awaitRoom(ctx, err) {
			continue
		}
		// A request manager that was never reached is not waited for, nor one that says it is not running.
		_, said := errors.AsType[*wire.Fault](err)
		gone := errors.Is(err, ErrUnreachable) && (!said || f.status.Via)
		if !gone || !request.GetUntilEnd() || time.Since(f.heard) > restartPatience {
			return f.result(), f.finishDelivery(err)
		}
		f.status.Waiting = []Waiting{{Reason: WaitUnreachable, Detail: "lost touch with the request manager; waiting for it to come back"}}
		f.progress()
		if !base.Sleep(ctx, base.Tick) {
			return f.result(), f.finishDelivery(ctx.Err())
		}
	}
}

func (f *follower) result() JobStatus {
	f.status.Subtasks = slices.AppendSeq(make([]SubtaskStatus, 0, len(f.ended)), maps.Values(f.ended))
	slices.SortFunc(f.status.Subtasks, func(a, b SubtaskStatus) int { return cmp.Compare(a.Index, b.Index) })
	return f.status
}

func (f *follower) progress() {
	if f.OnProgress != nil {
		f.OnProgress(f.status)
	}
}

func (f *follower) take(x *exchange, reply *wire.Reply) error {
	x.Silence, f.heard = followSilence, time.Now()
	switch kind := reply.GetKind().(type) {
	case *wire.Reply_Summary:
		f.status = newJobStatus(kind.Summary)
		f.progress()
	case *wire.Reply_Output:
		return f.write(kind.Output)
	case *wire.Reply_Archive:
		return f.unpack(x, kind.Archive)
	case *wire.Reply_Subtask:
		subtask := newSubtaskStatus(kind.Subtask)
		if err := f.delivered(subtask); err != nil {
			return err
		}
		if f.ended[subtask.Index] = subtask; f.OnSubtask != nil {
			f.OnSubtask(subtask)
		}
	}
	return nil
}

func (f *follower) write(output *wire.Output) error {
	now := output.GetAttempt().Unpack()
	if f.attempt > 0 && now.Number != f.attempt {
		return fmt.Errorf("the job's peer is of an older release, which keeps only the last attempt's output: that of attempt %d", now.Number)
	}
	if f.begun != nil {
		if f.begun[now.Subtask] == nil {
			f.begun[now.Subtask] = &wire.Position{}
		}
		f.written = f.begun[now.Subtask]
	}
	before := f.written.GetAttempt().Unpack()
	if before.Number > 0 && before.Subtask == now.Subtask && before.Number != now.Number && f.Stderr != nil {
		fmt.Fprintf(f.Stderr, "orthant: the command runs again as attempt %d, so its output starts over\n", now.Number)
	}
	f.written.Advance(output)
	to := f.Stdout
	if output.GetStderr() {
		to = f.Stderr
	}
	if to == nil {
		return nil
	}
	_, err := to.Write(output.GetData())
	return err
}
