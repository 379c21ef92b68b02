package control

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/node/internal/rpc"
)

type caller = rpc.Caller[*wire.Reply]

// replier is where replies go: a caller, or something on the way to one. It is safe for concurrent use.
type replier interface {
	Reply(*wire.Reply) error
	Flush() error
}

// onReply hands replies to a function, which must itself be safe for concurrent use if they are a Follow's.
type onReply func(*wire.Reply) error

func (take onReply) Reply(reply *wire.Reply) error { return take(reply) }
func (onReply) Flush() error                       { return nil }

func replySummary(c replier, summary *wire.Summary) error {
	return c.Reply(&wire.Reply{Kind: &wire.Reply_Summary{Summary: summary}})
}

// replySubtask counts attempts as users do: a number that was passed over is none.
func replySubtask(c replier, subtask *wire.Subtask) error {
	if unused := uint32(len(subtask.GetUnusedNumbers())); unused > 0 {
		subtask = proto.CloneOf(subtask)
		subtask.Attempts, subtask.UnusedNumbers = max(subtask.GetAttempts(), unused)-unused, nil
	}
	return c.Reply(&wire.Reply{Kind: &wire.Reply_Subtask{Subtask: subtask}})
}

// beat sends heartbeats until it is stopped, so that the caller can tell a peer that waits for something from one that is frozen.
func beat(ctx context.Context, c replier) (stop func()) {
	send := func() bool {
		return errors.Join(c.Reply(&wire.Reply{Kind: &wire.Reply_Heartbeat{}}), c.Flush()) == nil
	}
	ctx, cancel := context.WithCancel(ctx)
	var beating sync.WaitGroup
	if send() {
		beating.Go(func() {
			for alive := true; alive; {
				alive = routine.Sleep(ctx, wire.HeartbeatEvery) && send()
			}
		})
	}
	return func() {
		cancel()
		beating.Wait()
	}
}

// forFirstRelease gives an error the nearest kind that the first release knows.
func forFirstRelease(err error) error {
	if wire.IsLeaderless(err) {
		return wire.Faultf(wire.Fault_UNREACHABLE, "%v", err)
	}
	return err
}

// firstReleaseCaller does the same for the reasons in replies.
type firstReleaseCaller struct{ replier }

func (c firstReleaseCaller) Reply(reply *wire.Reply) error {
	if reply.GetSummary() == nil && reply.GetSubtask().GetWaiting() == nil {
		return c.replier.Reply(reply)
	}
	reply = proto.CloneOf(reply)
	for _, why := range append(reply.GetSummary().GetWaiting(), reply.GetSubtask().GetWaiting()) {
		if why.GetReason() == wire.Waiting_NO_MAJORITY {
			why.Reason = wire.Waiting_UNREACHABLE
		}
	}
	return c.replier.Reply(reply)
}
