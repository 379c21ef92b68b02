package rpc

import (
	"bufio"
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/mesh"
)

// Opener opens a stream to the peer that is called.
type Opener func(context.Context, protocol.ID) (mesh.Stream, error)

// Exchange is the client's end of a call.
type Exchange[Reply any] struct {
	// Stream is for sending what follows the request.
	Stream mesh.Stream
	// Silence is how long the peer may send nothing, or 0. A large reply on a slow link may take longer.
	Silence time.Duration

	replies  *bufio.Reader
	maxFrame int
	decode   func([]byte) (Reply, bool, error)
}

// Replies reads a stream on which the request has been sent.
func (m Method[Request, Reply]) Replies(stream mesh.Stream) *Exchange[Reply] {
	x := &Exchange[Reply]{Stream: stream, maxFrame: m.MaxFrame, decode: m.Codec.DecodeReply}
	x.replies = bufio.NewReader(readFunc(x.read))
	return x
}

type readFunc func([]byte) (int, error)

func (read readFunc) Read(b []byte) (int, error) { return read(b) }

func (x *Exchange[Reply]) read(b []byte) (int, error) {
	if x.Silence > 0 {
		_ = x.Stream.SetReadDeadline(time.Now().Add(x.Silence))
	}
	return x.Stream.Read(b)
}

// Next returns a reply or, if more is false, how the call ended.
func (x *Exchange[Reply]) Next() (reply Reply, more bool, err error) {
	frame, err := mesh.ReadFrame(x.replies, x.maxFrame)
	if err != nil {
		return reply, false, &BrokenError{err}
	}
	return x.decode(frame)
}

// Await returns when Next has something to read, or would fail.
func (x *Exchange[Reply]) Await() { _, _ = x.replies.Peek(1) }

// Pending reports whether part of the next reply is already at hand.
func (x *Exchange[Reply]) Pending() bool { return x.replies.Buffered() > 0 }

// Call hands each reply to take, until the call ends, take fails, or take wants no more.
func (m Method[Request, Reply]) Call(ctx context.Context, open Opener, request Request, take func(*Exchange[Reply], Reply) (more bool, err error)) error {
	frame, err := m.Codec.EncodeRequest(request)
	if err != nil {
		return WithKind(ErrInvalid, err)
	}
	stream, err := open(ctx, m.Protocol)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	// The error is left to the first read, which either fails too or brings the peer's reason for refusing the request.
	_ = mesh.WriteFrame(stream, frame)
	for x, more := m.Replies(stream), true; more && err == nil; {
		if ctx.Err() != nil {
			// Closing the stream does not stop the replies that are in the buffer.
			return ctx.Err()
		}
		var reply Reply
		if reply, more, err = x.Next(); more {
			more, err = take(x, reply)
		}
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// Ask is Call for a method with one reply.
func (m Method[Request, Reply]) Ask(ctx context.Context, open Opener, request Request) (answer Reply, err error) {
	err = m.Call(ctx, open, request, func(_ *Exchange[Reply], reply Reply) (bool, error) {
		answer = reply
		return false, nil
	})
	return answer, err
}
