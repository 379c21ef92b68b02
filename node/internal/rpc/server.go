package rpc

import (
	"bufio"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/mesh"
)

const (
	// requestTimeout bounds the arrival of a request.
	requestTimeout = 10 * time.Second
	// replyBuffer lets many small replies share a write.
	replyBuffer = 64 << 10
)

// Caller is the peer's end of a call. It is safe for concurrent use.
type Caller[Reply any] struct {
	// From is this peer itself for a call of its owner's, and a login's own key for one of that login's.
	From peer.ID
	// Stream is for reading what follows the request, if the method has Uploads.
	Stream mesh.Stream

	encode func(Reply) ([]byte, error)
	mu     sync.Mutex
	out    *bufio.Writer
}

// Reply buffers a message until Flush, or the end of the call. The client may read as slowly as it likes.
func (c *Caller[Reply]) Reply(reply Reply) error { return c.write(c.encode(reply)) }

func (c *Caller[Reply]) write(frame []byte, err error) error {
	if frame == nil || err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return mesh.WriteFrame(c.out, frame)
}

// Flush sends the replies so far.
func (c *Caller[Reply]) Flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.Flush()
}

// Handler serves the method until life ends. The context that answer gets also ends when its client leaves.
func (m Method[Request, Reply]) Handler(life context.Context, on *mesh.Mesh, answer func(context.Context, Request, *Caller[Reply]) error) mesh.Handler {
	return func(from peer.ID, stream mesh.Stream) {
		var request Request
		var refusal error
		err := on.ReadOpening(stream, m.MaxFrame, requestTimeout, func(frame []byte) { request, refusal = m.Codec.DecodeRequest(frame) })
		if _, oversized := errors.AsType[*mesh.SizeError](err); oversized {
			refusal = err
		} else if err != nil {
			return
		}
		c := &Caller[Reply]{From: from, encode: m.Codec.EncodeReply, out: bufio.NewWriterSize(stream, replyBuffer)}
		if refusal != nil {
			_ = stream.SetWriteDeadline(time.Now().Add(requestTimeout))
			m.end(c, WithKind(ErrInvalid, refusal))
			return
		}
		ctx, cancel := context.WithCancel(life)
		defer cancel()
		// Only closing the stream ends a write to a client that has gone.
		context.AfterFunc(ctx, func() { stream.Close() })
		watched := watch(stream, cancel)
		defer watched.sent.Close()
		if c.Stream = watched; !m.Uploads {
			go io.Copy(io.Discard, watched) //nolint:errcheck // watch reports the end of the stream
		}
		// A peer that is stopping says nothing, so that the client waits for its return.
		if err := answer(ctx, request, c); life.Err() == nil {
			m.end(c, err)
		}
	}
}

// Answer is Handler for a method with one reply.
func (m Method[Request, Reply]) Answer(life context.Context, on *mesh.Mesh, answer func(context.Context, Request) (Reply, error)) mesh.Handler {
	return m.Handler(life, on, func(ctx context.Context, request Request, c *Caller[Reply]) error {
		reply, err := answer(ctx, request)
		if err != nil {
			return err
		}
		return c.Reply(reply)
	})
}

func (m Method[Request, Reply]) end(c *Caller[Reply], err error) {
	if c.write(m.Codec.EncodeEnd(err)) == nil {
		_ = c.Flush() // A client that has gone needs no answer.
	}
}

// watchedStream is always being read, so that the client's leaving shows at once, whatever the call is doing.
type watchedStream struct {
	mesh.Stream
	sent *io.PipeReader
}

func watch(stream mesh.Stream, gone func()) watchedStream {
	sent, ahead := io.Pipe()
	go func() {
		_, err := io.Copy(ahead, stream)
		ahead.CloseWithError(err)
		gone()
	}()
	return watchedStream{Stream: stream, sent: sent}
}

func (w watchedStream) Read(b []byte) (int, error) { return w.sent.Read(b) }
