package control

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// maxTails is how many running commands one follower reads at once. The output of the others comes when they end.
const maxTails = 256

// liveBatch shows what all of a batch's running commands write, without mixing their lines.
type liveBatch struct {
	*follower
	// speaking is held while one command's output is being sent.
	speaking sync.Mutex
	tails    map[int]*liveTail
}

// liveTail reads one attempt's output from its node.
type liveTail struct {
	attempt job.Attempt
	// sent belongs to the tail's goroutine until done is closed.
	sent  *wire.Position
	began time.Duration
	stop  context.CancelFunc
	done  chan struct{}
}

func (f *follower) sendAllLive(ctx context.Context) error {
	l := &liveBatch{follower: f, tails: map[int]*liveTail{}}
	for _, position := range f.asked.GetResumeLive() {
		if s := position.GetAttempt().Unpack().Subtask; s < f.job.Spec.Subtasks && !f.skip[f.job.Spec.Index(s)] {
			l.tails[s] = &liveTail{sent: position, began: -wire.HeartbeatEvery}
		}
	}
	defer func() {
		for _, t := range l.tails {
			t.end()
		}
	}()
	return f.sendAsTheyEnd(ctx, l.sendEnded, func(ctx context.Context, since request.Moment) error {
		if err := l.tailRunning(ctx); err != nil {
			return err
		}
		return f.awaitBriefly(ctx, since)
	})
}

func (t *liveTail) end() {
	if t.stop != nil {
		t.stop()
		<-t.done
	}
}

func (t *liveTail) reading() bool {
	select {
	case <-t.done:
		return false
	default:
		return t.done != nil
	}
}

// afterTail ends a subtask's tail, and lets send go on from where that was.
func (l *liveBatch) afterTail(s int, send func() error) error {
	l.sent = &wire.Position{}
	if t := l.tails[s]; t != nil {
		t.end()
		l.sent = t.sent
		delete(l.tails, s)
	}
	l.speaking.Lock()
	defer l.speaking.Unlock()
	return send()
}

func (l *liveBatch) sendEnded(ctx context.Context, s int, subtask *wire.Subtask) error {
	return l.afterTail(s, func() error { return errors.Join(l.catchUp(s, subtask), l.follower.sendEnded(ctx, s, subtask)) })
}

// tailRunning gives each running command a tail. One that broke is replaced, but not in a tight loop.
func (l *liveBatch) tailRunning(ctx context.Context) error {
	for _, s := range l.job.Running() {
		t := l.tails[s]
		if t == nil && len(l.tails) >= maxTails {
			continue
		}
		sight := l.job.Look(s)
		a := job.Attempt{Subtask: s, Number: int(sight.Subtask.GetAttempts())}
		if sight.Command == nil || t != nil && t.attempt == a && (t.reading() || tier.Now()-t.began < wire.HeartbeatEvery) {
			continue
		}
		if err := l.afterTail(s, func() error { return l.catchUp(s, sight.Subtask) }); err != nil {
			return err
		}
		l.tails[s] = l.startTail(ctx, l.positionIn(a), sight.Command)
	}
	return nil
}

func (l *liveBatch) startTail(ctx context.Context, from *wire.Position, command *request.Command) *liveTail {
	t := &liveTail{attempt: from.GetAttempt().Unpack(), sent: proto.CloneOf(from), began: tier.Now(), done: make(chan struct{})}
	ctx, t.stop = context.WithCancel(ctx)
	go func() {
		defer close(t.done)
		unsent := map[bool][]byte{}
		// A client that has gone shows in the follower's own next write.
		_ = command.Tail(ctx, &wire.Tail{From: from, Follow: true}, func(output *wire.Output) error {
			if output.Data, unsent[output.GetStderr()] = wholeLines(append(unsent[output.GetStderr()], output.GetData()...)); len(output.GetData()) == 0 {
				return nil
			}
			t.sent.Advance(output)
			l.speaking.Lock()
			defer l.speaking.Unlock()
			return errors.Join(l.to.Reply(&wire.Reply{Kind: &wire.Reply_Output{Output: output}}), l.to.Flush())
		})
	}()
	return t
}

// wholeLines cuts off a last line that is unfinished, unless it is too long to wait for.
func wholeLines(data []byte) (lines, rest []byte) {
	end := bytes.LastIndexAny(data, "\r\n") + 1
	if len(data)-end >= wire.ChunkSize {
		end = len(data)
	}
	return data[:end], slices.Clone(data[end:])
}

// catchUp sends a live follower the rest of the attempt that it was reading, and any that came and went since.
func (f *follower) catchUp(s int, now *wire.Subtask) error {
	reading := f.sent.GetAttempt().Unpack()
	if !f.asked.GetLive() || reading.Subtask != s || reading.Number == 0 {
		return nil
	}
	for number := reading.Number; number < int(now.GetAttempts()); number++ {
		if err := f.sendPast(job.Attempt{Subtask: s, Number: number}); err != nil {
			return err
		}
	}
	return nil
}
