package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"golang.org/x/time/rate"
)

// CallProtocol carries the overlay's calls. A request is a frame. A reply is a
// frame whose first byte is a status. The stream then serves the next call.
const CallProtocol protocol.ID = "/orthant/overlay/1"

const (
	statusAnswered = 0 // the reply follows
	statusDeclined = 1 // the reason follows, as text
)

const (
	// MaxCallSize bounds a request and a reply, in bytes.
	MaxCallSize = 1 << 20
	// MaxCallRate is how many calls a second one peer may make, after a burst
	// of twice as many.
	MaxCallRate = 1000

	// MaxLargeCalls is how many requests over largeCall a peer reads at once,
	// which bounds the memory that callers can tie up. Honest ones are smaller.
	MaxLargeCalls = 32
	largeCall     = 64 << 10

	// trickleTimeout is how long a caller has to finish a request that it has
	// begun, and to take the reply.
	trickleTimeout = 10 * time.Second
	maxReasonSize  = 256
)

// A DeclinedError is a peer's reason for not answering a call.
type DeclinedError struct{ Reason string }

func (e *DeclinedError) Error() string { return fmt.Sprintf("the peer declined: %q", e.Reason) }

// A callStream names its protocol along with its first request, which saves a
// round trip.
type callStream struct {
	network.Stream
	lazy io.ReadWriter
}

// Call sends a request and waits for the reply. After a failure on a connection that was already open it tries once
// more, so the request may arrive twice.
func (m *Mesh) Call(ctx context.Context, to peer.AddrInfo, request []byte) ([]byte, error) {
	if len(request) > MaxCallSize {
		return nil, &SizeError{Size: uint64(len(request)), Limit: MaxCallSize}
	}
	m.counters.made.Add(1)
	defer m.Hold(to.ID)()
	wasConnected := m.Connected(to.ID)
	frame, err := m.exchange(ctx, to, request)
	if err != nil && wasConnected && worthRetrying(ctx, err) {
		frame, err = m.exchange(ctx, to, request)
	}
	switch {
	case err != nil:
		return nil, err
	case len(frame) == 0:
		return nil, errors.New("the peer sent a reply with no status")
	case frame[0] != statusAnswered:
		return nil, &DeclinedError{Reason: string(frame[1:min(len(frame), maxReasonSize)])}
	}
	return frame[1:], nil
}

func (m *Mesh) exchange(ctx context.Context, to peer.AddrInfo, request []byte) ([]byte, error) {
	s, err := m.takeStream(ctx, to)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = s.Reset() })
	var frame []byte
	if err = WriteFrame(s.lazy, request); err == nil {
		frame, err = ReadFrame(s.lazy, 1+MaxCallSize)
	}
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = s.Reset()
		return nil, negotiationError(CallProtocol, err)
	}
	if !m.keepStream(to.ID, s) {
		s.Close()
	}
	return frame, nil
}

func (m *Mesh) takeStream(ctx context.Context, to peer.AddrInfo) (*callStream, error) {
	m.mu.Lock()
	u := m.touch(to.ID)
	kept := u.kept
	u.kept = nil
	m.mu.Unlock()
	// The connection may have closed without Mesh.disconnected having run yet.
	if kept != nil && m.Connected(to.ID) && !kept.Conn().IsClosed() {
		return kept, nil
	}
	s, err := m.newStream(ctx, to, CallProtocol)
	if err != nil {
		return nil, err
	}
	return &callStream{Stream: s, lazy: multistream.NewMSSelect(s, CallProtocol)}, nil
}

// keepStream keeps one stream for each peer. It keeps none through a relay, so
// that calls move to a direct connection once a hole is punched, and none whose
// connection has closed, since disconnected may have run already.
func (m *Mesh) keepStream(id peer.ID, s *callStream) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	u := m.touch(id)
	if u.kept != nil || s.Conn().IsClosed() || IsRelayed(s.Conn().RemoteMultiaddr()) {
		return false
	}
	u.kept = s
	return true
}

// An Answerer replies to calls, on many goroutines at once. The text of its
// error goes to the caller.
type Answerer func(from peer.ID, request []byte) ([]byte, error)

// HandleCalls starts answering other peers' calls.
func (m *Mesh) HandleCalls(answer Answerer) {
	m.handleRemote(CallProtocol, func(s network.Stream) { m.serveCalls(s.Conn().RemotePeer(), s, answer) })
}

// serveCalls answers until the stream breaks. An idle stream holds nothing, and
// ends when the pool closes its connection.
func (m *Mesh) serveCalls(from peer.ID, s Stream, answer Answerer) {
	for {
		_ = s.SetReadDeadline(time.Time{})
		size, err := readSize(s, MaxCallSize)
		deadline := time.Now().Add(trickleTimeout)
		_, _ = s.SetReadDeadline(deadline), s.SetWriteDeadline(deadline)
		if _, tooBig := errors.AsType[*SizeError](err); tooBig {
			_ = writeReply(s, nil, m.refusals.report(limit{"bytes in a call", MaxCallSize}, from))
		}
		if err != nil || m.serveCall(from, s, size, answer) != nil {
			return
		}
	}
}

// serveCall reads a request of the given size and replies. It fails if the
// stream can carry no further call.
func (m *Mesh) serveCall(from peer.ID, s Stream, size int, answer Answerer) error {
	if size > largeCall {
		select {
		case m.largeCalls <- struct{}{}:
			defer func() { <-m.largeCalls }()
		default:
			over := m.refusals.report(limit{"large calls at once", MaxLargeCalls}, from)
			return errors.Join(over, writeReply(s, nil, over))
		}
	}
	request, err := readBody(s, size)
	if err != nil {
		return err
	}
	var reply []byte
	if err = m.admitCall(from); err == nil {
		reply, err = answer(from, request)
	}
	return writeReply(s, reply, err)
}

func (m *Mesh) admitCall(from peer.ID) error {
	m.mu.Lock()
	u := m.touch(from)
	if u.calls == nil {
		u.calls = rate.NewLimiter(MaxCallRate, 2*MaxCallRate)
	}
	admitted := u.calls.AllowN(u.used, 1)
	m.mu.Unlock()
	if !admitted {
		return m.refusals.report(limit{"calls a second from one peer", MaxCallRate}, from)
	}
	m.counters.served.Add(1)
	return nil
}

func writeReply(w io.Writer, reply []byte, declined error) error {
	if declined != nil {
		return WriteFrame(w, append([]byte{statusDeclined}, declined.Error()...))
	}
	return WriteFrame(w, append([]byte{statusAnswered}, reply...))
}
