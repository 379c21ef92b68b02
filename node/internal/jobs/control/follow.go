package control

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/scheduler/job"
)

const progressEvery = 100 * time.Millisecond

// follower sends one client a job's results as they reach the disk.
type follower struct {
	job   *request.Job
	to    replier
	asked *wire.Follow
	skip  map[int64]bool
	// sent is how far the client has the output of the subtask in hand.
	sent *wire.Position
	// sawRunning is set once a subtask has been found running.
	sawRunning bool
}

func follow(ctx context.Context, j *request.Job, asked *wire.Follow, c replier) error {
	f := &follower{job: j, to: c, asked: asked, skip: map[int64]bool{}, sent: &wire.Position{}}
	proto.Merge(f.sent, asked.GetResume())
	for _, index := range asked.GetSkip() {
		f.skip[index] = true
	}
	if err := replySummary(c, j.Summary()); err != nil {
		return err
	}
	ticking, stop := context.WithCancel(ctx)
	var progress sync.WaitGroup
	progress.Go(func() { f.showProgress(ticking) })
	err := f.send(ctx)
	stop()
	progress.Wait()
	if err != nil {
		return err
	}
	return replySummary(c, j.Summary())
}

func (f *follower) showProgress(ctx context.Context) {
	var shown *wire.Summary
	for at := tier.Now(); f.to.Flush() == nil && routine.Sleep(ctx, progressEvery); {
		summary := f.job.Summary()
		if shown != nil && tier.Now()-at < wire.HeartbeatEvery {
			if shown.ElapsedNanos = summary.GetElapsedNanos(); proto.Equal(shown, summary) {
				continue
			}
		}
		shown, at = summary, tier.Now()
		_ = replySummary(f.to, summary) // the buffer keeps the error for Flush
	}
}

func (f *follower) send(ctx context.Context) error {
	switch {
	case f.asked.Index != nil:
		s, err := f.job.Spec.Find(f.asked.GetIndex())
		if err != nil {
			return invalid(err)
		}
		if number := int(f.asked.GetAttempt()); number > 0 {
			return f.sendAttempt(ctx, job.Attempt{Subtask: s, Number: number})
		}
		return f.sendLive(ctx, s)
	case f.job.Spec.Subtasks == 1 || !f.asked.GetUntilEnd():
		for s := range f.job.Spec.Subtasks {
			if err := f.sendLive(ctx, s); err != nil {
				return err
			}
		}
		return nil
	}
	if f.asked.GetLive() && f.asked.GetOutput() {
		return f.sendAllLive(ctx)
	}
	if err := f.finishResumed(ctx); err != nil {
		return err
	}
	return f.sendAsTheyEnd(ctx, f.sendEnded, f.await)
}

// sendAsTheyEnd calls send for each end that reaches the disk, and wait whenever there is none.
func (f *follower) sendAsTheyEnd(ctx context.Context, send func(context.Context, int, *wire.Subtask) error, wait func(context.Context, request.Moment) error) error {
	for place := 0; ; {
		end := f.job.EndAfter(place)
		if place = end.Place; end.Subtask != nil {
			if err := send(ctx, end.Number, end.Subtask); err != nil {
				return err
			}
			continue
		}
		if end.Last {
			return nil
		}
		if err := wait(ctx, end.Moment); err != nil {
			return err
		}
		// Starts change the job too, far more often than commits do.
		routine.Sleep(ctx, wire.Linger/5)
	}
}

// finishResumed sends first the result that a broken stream left half sent, since the client keeps only one.
func (f *follower) finishResumed(ctx context.Context) error {
	var begun []int
	if a := f.sent.GetAttempt().Unpack(); a.Number > 0 && a.Subtask < f.job.Spec.Subtasks {
		begun = append(begun, a.Subtask)
	}
	if s, err := f.job.Spec.Find(f.asked.GetHaveIndex()); err == nil && f.asked.GetHave() != nil {
		begun = append(begun, s)
	}
	for _, s := range begun {
		if subtask := f.job.Look(s).Subtask; subtask.GetState().Ended() {
			if err := f.sendEnded(ctx, s, subtask); err != nil {
				return err
			}
			f.skip[subtask.GetIndex()] = true
		}
	}
	return nil
}

// await returns when the job may have changed since a moment.
func (f *follower) await(ctx context.Context, since request.Moment) error {
	if since.Away != nil {
		return since.Away
	}
	if err := f.to.Flush(); err != nil {
		return err
	}
	select {
	case <-since.Changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sendLive sends one subtask's output as it is written.
func (f *follower) sendLive(ctx context.Context, s int) error {
	for {
		sight := f.job.Look(s)
		if err := f.catchUp(s, sight.Subtask); err != nil {
			return err
		}
		if sight.Subtask.GetState().Ended() {
			return f.sendEnded(ctx, s, sight.Subtask)
		}
		if again, err := f.tailAndWait(ctx, s, sight); !again {
			return err
		}
	}
}

// tailAndWait sends what a subtask that has not ended is writing, and reports whether to look at it again.
func (f *follower) tailAndWait(ctx context.Context, s int, sight request.Sight) (again bool, err error) {
	if f.asked.GetOutput() && sight.Command != nil {
		if f.asked.GetUntilEnd() && !f.sawRunning {
			// A short command is over before a tail could bring anything, and its result would wait for the tail to end.
			f.sawRunning = true
			f.awaitEnd(ctx, s, sight, wire.Linger)
			return true, nil
		}
		err = f.tail(ctx, s, sight)
	}
	if err != nil || !f.asked.GetUntilEnd() {
		return false, err
	}
	err = f.awaitBriefly(ctx, sight.Moment)
	return err == nil, err
}

// awaitEnd waits for a subtask's end, for a time at most. Whatever goes wrong shows again in the next wait.
func (f *follower) awaitEnd(ctx context.Context, s int, sight request.Sight, within time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	for !sight.Subtask.GetState().Ended() && f.await(ctx, sight.Moment) == nil {
		sight = f.job.Look(s)
	}
}

// awaitBriefly lets a tail that broke be taken up again, even if nothing else changes.
func (f *follower) awaitBriefly(ctx context.Context, since request.Moment) error {
	brief, cancel := context.WithTimeout(ctx, wire.HeartbeatEvery)
	defer cancel()
	if err := f.await(brief, since); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

func (f *follower) tail(ctx context.Context, s int, sight request.Sight) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watching.Go(func() {
		// A frozen node never ends the tail; the subtask's move does.
		for routine.Sleep(ctx, tier.Tick) {
			now := f.job.Look(s)
			if now.Command == nil || now.Command.Node.GetId() != sight.Command.Node.GetId() || now.Subtask.GetAttempts() != sight.Subtask.GetAttempts() {
				cancel()
			}
		}
	})
	from := f.positionIn(job.Attempt{Subtask: s, Number: int(sight.Subtask.GetAttempts())})
	return sight.Command.Tail(ctx, &wire.Tail{From: from, Follow: f.asked.GetUntilEnd()}, func(output *wire.Output) error {
		return errors.Join(f.sendOutput(output), f.to.Flush())
	})
}

func (f *follower) positionIn(a job.Attempt) *wire.Position {
	if f.sent.GetAttempt().Unpack() == a {
		return proto.CloneOf(f.sent)
	}
	return &wire.Position{Attempt: wire.PackAttempt(a)}
}

func (f *follower) sendOutput(output *wire.Output) error {
	f.sent.Advance(output)
	return f.to.Reply(&wire.Reply{Kind: &wire.Reply_Output{Output: output}})
}
