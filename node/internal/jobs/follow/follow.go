// Package follow takes delivery of a job's output and results on the machine of whoever waits for them.
package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/node/internal/rpc"
)

const (
	// restartPatience is how long a follower waits for the request manager to come back, while no keeper answers.
	restartPatience = 2 * time.Minute
	// noMajorityPause is the time between looks at a job that has no majority, which may last for days.
	noMajorityPause = time.Second
)

// Options says what to do with a job's results. They are as in node.WaitOptions, but OnProgress and OnSubtask must be set.
type Options struct {
	Results, Into  string
	Stdout, Stderr io.Writer
	OnNote         func(text string)
	OnProgress     func(*wire.Summary)
	OnSubtask      func(*wire.Subtask)
	OnDownload     func(done, total int64)
}

// follower takes delivery of a job's results, over as many streams as it needs.
type follower struct {
	Options
	delivery delivery
	summary  *wire.Summary
	// heard is when a keeper last said anything of the job, and shown when OnProgress was last called.
	heard, shown time.Time
	ended        map[int64]bool
	// written is how much of the latest attempt's output has been written.
	written *wire.Position
	// begun has the same for each subtask that has printed. It is nil unless several print at once.
	begun map[int]*wire.Position
	// attempt is the only one whose output is wanted, or 0.
	attempt int
}

// Job delivers what the request asks for.
func Job(ctx context.Context, ask wire.Asker, id string, options Options, request *wire.Follow) error {
	f := &follower{Options: options, summary: &wire.Summary{Id: id}, ended: map[int64]bool{}, written: &wire.Position{}, attempt: int(request.GetAttempt())}
	if request.GetLive() {
		f.begun = map[int]*wire.Position{}
	}
	request.Output, request.Archives = options.Stdout != nil || options.Stderr != nil, options.Results != "" || options.Into != ""
	request.Edition = wire.Edition
	for {
		request.Skip, request.Resume, request.ResumeLive = slices.Collect(maps.Keys(f.ended)), f.written, slices.Collect(maps.Values(f.begun))
		request.HaveIndex, request.Have = f.delivery.download.prefix()
		err := ask(ctx, &wire.Request{Job: f.summary.GetId(), Kind: &wire.Request_Follow{Follow: request}}, f.take)
		if f.awaitRoom(ctx, err) {
			continue
		}
		if !request.GetUntilEnd() || !f.mayComeBack(err) {
			return f.finishDelivery(err)
		}
		pause := noMajorityPause
		if !wire.IsLeaderless(err) || !f.lacksMajority() {
			pause, f.summary.Waiting = tier.Tick, []*wire.Waiting{{Reason: wire.Waiting_UNREACHABLE, Detail: f.lostTouch()}}
			f.progress()
		}
		if !routine.Sleep(ctx, pause) {
			return f.finishDelivery(ctx.Err())
		}
	}
}

// mayComeBack is false of a request manager that was never reached, and of one that says it is not running.
// A keeper that has no majority answers each time, so the wait for that has no limit.
func (f *follower) mayComeBack(err error) bool {
	_, said := errors.AsType[*wire.Fault](err)
	gone := errors.Is(err, rpc.ErrUnreachable) && (!said || f.summary.GetVia() || wire.IsLeaderless(err))
	return gone && time.Since(f.heard) <= restartPatience
}

func (f *follower) lacksMajority() bool {
	return time.Since(f.heard) < wire.Silence && slices.ContainsFunc(f.summary.GetWaiting(), func(w *wire.Waiting) bool { return w.GetReason() == wire.Waiting_NO_MAJORITY })
}

func (f *follower) lostTouch() string {
	if len(f.summary.GetKeepers()) > 1 {
		return "lost touch with the request manager; waiting for it, or for another keeper to take over"
	}
	return "lost touch with the request manager; waiting for it to come back"
}

func (f *follower) progress() {
	f.shown = time.Now()
	f.OnProgress(f.summary)
}

func (f *follower) take(x *wire.Exchange, reply *wire.Reply) error {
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
		kind.Summary.Via = kind.Summary.GetVia() || f.summary.GetVia()
		f.summary = kind.Summary
		f.progress()
	case *wire.Reply_Output:
		return f.write(kind.Output)
	case *wire.Reply_Archive:
		f.beginDownload(reply)
	case *wire.Reply_ArchivePart:
		return f.unpack(kind.ArchivePart)
	case *wire.Reply_Subtask:
		f.endDownload(kind.Subtask.GetIndex())
		f.ended[kind.Subtask.GetIndex()] = true
		f.OnSubtask(kind.Subtask)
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
