package rpc

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/mesh/meshtest"
)

var method = Method[string, int]{Protocol: "/orthant/test/1", Codec: jsonCodec[string, int]{}, MaxFrame: 1 << 10}

type answerer func(context.Context, string, *Caller[int]) error

// eachRoute calls a peer in memory, and from another peer. The peer serves until the life that is given to serve ends.
func eachRoute(t *testing.T, test func(t *testing.T, serve func(life context.Context, answer answerer) Opener)) {
	for _, route := range []string{"in memory", "from another peer"} {
		t.Run(route, func(t *testing.T) {
			server := meshtest.New(t)
			client := server
			if route != "in memory" {
				client = meshtest.New(t)
			}
			test(t, func(life context.Context, answer answerer) Opener {
				server.Handle(method.Protocol, method.Handler(life, server, answer))
				return func(ctx context.Context, id protocol.ID) (mesh.Stream, error) {
					return client.Open(ctx, meshtest.Info(server), id)
				}
			})
		})
	}
}

func TestRepliesArriveInOrderAndTheErrorKeepsItsKind(t *testing.T) {
	eachRoute(t, func(t *testing.T, serve func(context.Context, answerer) Opener) {
		kinds := map[string]error{"invalid": ErrInvalid, "unreachable": ErrUnreachable, "other": io.EOF}
		open := serve(t.Context(), func(_ context.Context, request string, c *Caller[int]) error {
			return errors.Join(c.Reply(1), c.Reply(2), WithKind(kinds[request], errors.New("why")))
		})
		for request := range kinds {
			var got []int
			err := method.Call(t.Context(), open, request, func(_ *Exchange[int], reply int) (bool, error) {
				got = append(got, reply)
				return true, nil
			})
			if !slices.Equal(got, []int{1, 2}) || err == nil || err.Error() != "why" ||
				errors.Is(err, ErrInvalid) != (request == "invalid") || errors.Is(err, ErrUnreachable) != (request == "unreachable") {
				t.Errorf("%s: got %v and %#v", request, got, err)
			}
		}
	})
}

func TestARequestThatCannotBeReadIsRefusedWithTheCause(t *testing.T) {
	eachRoute(t, func(t *testing.T, serve func(context.Context, answerer) Opener) {
		open := serve(t.Context(), func(_ context.Context, _ string, c *Caller[int]) error { return c.Reply(1) })
		if _, err := method.Ask(t.Context(), open, strings.Repeat("x", method.MaxFrame)); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), "limit") {
			t.Errorf("too large: got %v", err)
		}
		if _, err := JSON[int, int](method.Protocol).Ask(t.Context(), open, 1); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), "string") {
			t.Errorf("of another type: got %v", err)
		}
	})
}

func TestACallEndsOnThePeerWhenItsClientLeaves(t *testing.T) {
	eachRoute(t, func(t *testing.T, serve func(context.Context, answerer) Opener) {
		noticed := make(chan struct{})
		open := serve(t.Context(), func(ctx context.Context, _ string, c *Caller[int]) error {
			defer close(noticed)
			err := errors.Join(c.Reply(1), c.Reply(2), c.Flush())
			<-ctx.Done()
			return err
		})
		calling, leave := context.WithCancel(t.Context())
		defer leave()
		last := 0
		err := method.Call(calling, open, "", func(x *Exchange[int], reply int) (bool, error) {
			defer leave()
			last = reply
			_, err := x.Stream.Write([]byte("nobody asked for this"))
			return true, err
		})
		if last != 1 || !errors.Is(err, context.Canceled) {
			t.Errorf("got %v after reply %d", err, last)
		}
		<-noticed
	})
}

func TestAPeerThatStopsLeavesTheCallBrokenAndNotFailed(t *testing.T) {
	eachRoute(t, func(t *testing.T, serve func(context.Context, answerer) Opener) {
		life, stop := context.WithCancel(t.Context())
		open := serve(life, func(ctx context.Context, _ string, _ *Caller[int]) error {
			stop()
			return ctx.Err()
		})
		_, err := method.Ask(t.Context(), open, "")
		if _, broken := errors.AsType[*BrokenError](err); !broken || !errors.Is(err, ErrUnreachable) {
			t.Errorf("got %#v", err)
		}
	})
}
