package control

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
)

// dialPatience is how long a peer may take to accept a stream, when there are others to turn to.
const dialPatience = 3 * time.Second

var errNoAnswer = errors.New("it does not answer")

// remote is a call that this peer has made to another.
type remote struct {
	*rpc.Exchange[*wire.Reply]
	hangUp func()
}

// dial sends a request in the signer's name. Patience bounds that, unless the request is large.
func (s *server) dial(ctx context.Context, to *wire.Peer, asked *wire.Request, patience time.Duration) (_ *remote, err error) {
	at := to.AddrInfo()
	asked.Edition, asked.Redirects = wire.Edition, true
	if asked.Delegation, err = spec.Delegate(s.signer().Key, s.peer.Mesh.ID(), at.ID); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	if proto.Size(asked) <= wire.MaxSmallMessage {
		defer time.AfterFunc(patience, func() { cancel(errNoAnswer) }).Stop()
	}
	var stream mesh.Stream
	if stream, err = s.peer.Open(ctx, at, wire.ControlProtocol, asked); err != nil && ctx.Err() == nil {
		// It may have restarted at another address.
		if moved, notFound := s.config.FindPeer(ctx, at.ID.String()); notFound == nil {
			stream, err = s.peer.Open(ctx, moved, wire.ControlProtocol, asked)
		}
	}
	if err != nil {
		if errors.Is(err, context.Canceled) {
			err = context.Cause(ctx)
		}
		cancel(nil)
		return nil, err
	}
	return &remote{Exchange: wire.Control.Replies(stream), hangUp: func() {
		stream.Close()
		cancel(nil)
	}}, nil
}

// brokenError is a request that was sent on and not answered to its end, so that it may have been acted on.
type brokenError struct{ error }

func (e brokenError) Unwrap() error { return e.error }

// relay passes a call's replies on until it ends, or is redirected.
func relay(x *remote, to replier, onSummary func(*wire.Summary)) (*wire.Redirect, error) {
	for {
		reply, more, err := x.Next()
		if broken, is := errors.AsType[*rpc.BrokenError](err); is {
			return nil, brokenError{broken.Cause}
		}
		if !more || reply.GetRedirect() != nil {
			return reply.GetRedirect(), err
		}
		if reply.GetSummary() != nil {
			onSummary(reply.GetSummary())
		}
		if reply.GetHeartbeat() == nil {
			err = to.Reply(reply)
		}
		if err == nil && !x.Pending() {
			err = to.Flush()
		}
		if err != nil {
			return nil, brokenError{err}
		}
	}
}

// forward passes the request to another holder of the job, and its replies back.
func (t *trip) forward(ctx context.Context, to holder, asked *wire.Request) (*wire.Redirect, error) {
	x, err := t.dial(ctx, to.Peer, asked, dialPatience)
	if err != nil {
		return nil, unreached(to.Peer, err)
	}
	defer x.hangUp()
	if !to.firstRelease {
		x.Silence = wire.Silence
	} else if asked.GetFollow() != nil {
		x.Silence = wire.FirstReleaseSilence
	}
	var latest *wire.Summary
	redirect, err := relay(x, t.to, func(summary *wire.Summary) {
		if summary.Id, summary.Via = t.id, t.handedOn; t.note != nil {
			latest = summary
		}
	})
	t.remember(t.id, latest)
	if _, broken := errors.AsType[brokenError](err); !broken {
		return redirect, err
	}
	lost := wire.Faultf(wire.Fault_LEADERLESS, "lost touch with %s, which has job %s: %v", to.Label(), t.id, err)
	if purposeOf(asked) == request.ToRetry {
		// What it queued may have failed again by now, and must not run a third time.
		return nil, finalError{lost}
	}
	return nil, lost
}

func unreached(to *wire.Peer, cause error) *wire.Fault {
	return wire.Faultf(wire.Fault_LEADERLESS, "cannot reach the job's request manager %s: %v", to.Label(), cause)
}
