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
	// restartPatience is how long a follower waits for the request manager to come back, while no keeper answers.
	restartPatience = 2 * time.Minute
	// noMajorityPause is the time between looks at a job that has no majority, which may last for days.
	noMajorityPause = time.Second
)

// Wait follows a job to its end, delivering its results. It goes on with whichever
// keeper leads, outlasts a restart of the only one, and says so through OnProgress. A client
// from [Connect] outlasts its own peer too, if the job has other keepers. Leaving it does
// not stop the job.
func (c *Client) Wait(ctx context.Context, id string, options WaitOptions) (JobStatus, error) {
	if err := options.prepare(); err != nil {
		return JobStatus{}, err
	}
	line := c.openLine()
	defer line.close()
	return line.follow(ctx, id, options, &wire.Follow{UntilEnd: true})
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
	line := c.openLine()
	defer line.close()
	status, err := line.follow(ctx, id, WaitOptions{Stdout: options.Stdout, Stderr: options.Stderr}, request)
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
	line     *line
	delivery delivery
	status   JobStatus
	// heard is when a keeper last said anything of the job, and shown when OnProgress was last called.
	heard, shown time.Time
	ended        map[int64]SubtaskStatus
	// written is how much of the latest attempt's output has been written.
	written *wire.Position
	// begun has the same for each subtask that has printed. It is nil unless several print at once.
	begun map[int]*wire.Position
	// attempt is the only one whose output is wanted, or 0.
	attempt int
}

func (l *line) follow(ctx context.Context, id string, options WaitOptions, request *wire.Follow) (JobStatus, error) {
	f := &follower{WaitOptions: options, line: l, status: JobStatus{ID: id}, ended: map[int64]SubtaskStatus{}, written: &wire.Position{}, attempt: int(request.GetAttempt())}
	if request.GetLive() {
		f.begun = map[int]*wire.Position{}
	}
	request.Output, request.Archives = options.Stdout != nil || options.Stderr != nil, options.Results != "" || options.Into != ""
	request.Edition = wire.Edition
	for {
		request.Skip, request.Resume, request.ResumeLive = slices.Collect(maps.Keys(f.ended)), f.written, slices.Collect(maps.Values(f.begun))
		request.HaveIndex, request.Have = f.delivery.download.prefix()
		err := l.ask(ctx, &wire.Request{Job: f.status.ID, Kind: &wire.Request_Follow{Follow: request}}, f.take)
		if f.awaitRoom(ctx, err) {
			continue
		}
		if !request.GetUntilEnd() || !f.mayComeBack(err) {
			return f.result(), f.finishDelivery(err)
		}
		pause := noMajorityPause
		if !wire.IsLeaderless(err) || !f.lacksMajority() {
			pause, f.status.Waiting = base.Tick, []Waiting{{Reason: WaitUnreachable, Detail: f.lostTouch()}}
			f.progress()
		}
		if !base.Sleep(ctx, pause) {
			return f.result(), f.finishDelivery(ctx.Err())
		}
	}
}

// mayComeBack is false of a request manager that was never reached, and of one that says it is not running.
// A keeper that has no majority answers each time, so the wait for that has no limit.
func (f *follower) mayComeBack(err error) bool {
	_, said := errors.AsType[*wire.Fault](err)
	gone := errors.Is(err, ErrUnreachable) && (!said || f.status.Via || wire.IsLeaderless(err))
	return gone && time.Since(f.heard) <= restartPatience
}

func (f *follower) lacksMajority() bool {
	return time.Since(f.heard) < wire.Silence && slices.ContainsFunc(f.status.Waiting, func(w Waiting) bool { return w.Reason == WaitNoMajority })
}

func (f *follower) lostTouch() string {
	if len(f.status.Keepers) > 1 {
		return "lost touch with the request manager; waiting for it, or for another keeper to take over"
	}
	return "lost touch with the request manager; waiting for it to come back"
}

func (f *follower) result() JobStatus {
	f.status.Subtasks = slices.AppendSeq(make([]SubtaskStatus, 0, len(f.ended)), maps.Values(f.ended))
	slices.SortFunc(f.status.Subtasks, func(a, b SubtaskStatus) int { return cmp.Compare(a.Index, b.Index) })
	return f.status
}

func (f *follower) progress() {
	if f.shown = time.Now(); f.OnProgress != nil {
		f.OnProgress(f.status)
	}
}

func (f *follower) take(x *exchange, reply *wire.Reply) error {
	if reply.GetHeartbeat() != nil {
		if !f.heard.IsZero() && time.Since(f.shown) > wire.HeartbeatEvery {
			f.progress()
		}
		return nil
	}
	x.Silence, f.heard = cmp.Or(x.Silence, wire.FirstReleaseSilence), time.Now()
	switch kind := reply.GetKind().(type) {
	case *wire.Reply_Summary:
		// A visitor does not know that the folder handed the job on.
		kind.Summary.Via = kind.Summary.GetVia() || f.status.Via
		f.status = newJobStatus(kind.Summary)
		f.line.note(kind.Summary)
		f.progress()
	case *wire.Reply_Output:
		return f.write(kind.Output)
	case *wire.Reply_Archive:
		f.beginDownload(reply)
	case *wire.Reply_ArchivePart:
		return f.unpack(kind.ArchivePart)
	case *wire.Reply_Subtask:
		subtask := newSubtaskStatus(kind.Subtask)
		f.endDownload(subtask.Index)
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
