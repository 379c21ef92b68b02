package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
)

// ErrUnsupported means that the peer was reached but does not serve the protocol.
var ErrUnsupported = errors.New("the peer does not serve this protocol")

// A Stream is an ordered, buffered exchange of bytes with one peer. One
// goroutine may read while another writes. Close ends blocked reads and writes,
// and the other side reads what was written, then io.EOF.
type Stream interface {
	io.ReadWriteCloser
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// A Handler serves one stream, which is closed when it returns. The peer ID is
// authenticated. It must return once reads and writes fail.
type Handler func(from peer.ID, s Stream)

// Handle serves a protocol to other peers, to this one and to the local socket.
func (m *Mesh) Handle(p protocol.ID, handler Handler) {
	m.HandleLocal(p, handler)
	m.handleRemote(p, func(s network.Stream) {
		from := s.Conn().RemotePeer()
		held := &heldStream{Stream: s, release: m.Hold(from)}
		defer held.Close()
		handler(from, held)
	})
}

// handleRemote serves other peers with a handler that Close waits for.
func (m *Mesh) handleRemote(p protocol.ID, handler network.StreamHandler) {
	m.host.SetStreamHandler(p, func(s network.Stream) {
		defer s.Close()
		if m.enter() {
			defer m.tasks.Done()
			handler(s)
		}
	})
}

// HandleLocal serves a protocol only to this peer and to the local socket.
func (m *Mesh) HandleLocal(p protocol.ID, handler Handler) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handlers[p] = handler
}

// ServeLocal hands a stream of the owner's to the protocol's handler, on a new
// goroutine, as coming from this peer itself. On an error the stream stays open.
func (m *Mesh) ServeLocal(p protocol.ID, s Stream) error { return m.serveFrom(m.ID(), p, s) }

func (m *Mesh) serveFrom(from peer.ID, p protocol.ID, s Stream) error {
	m.mu.Lock()
	handler := m.handlers[p]
	m.mu.Unlock()
	if handler == nil {
		return fmt.Errorf("%w: %q", ErrUnsupported, p)
	}
	started := m.spawn(func() {
		defer s.Close()
		defer context.AfterFunc(m.ctx, func() { s.Close() })()
		handler(from, s)
	})
	if !started {
		return ErrClosed
	}
	return nil
}

// Open starts a stream, dialling if need be; ctx bounds only the opening. Both
// ends keep the connection for as long as the stream is open. A stream to this
// peer itself stays in memory.
func (m *Mesh) Open(ctx context.Context, to peer.AddrInfo, p protocol.ID) (Stream, error) {
	if to.ID == m.ID() {
		near, far := newPipe()
		if err := m.ServeLocal(p, far); err != nil {
			return nil, err
		}
		return near, nil
	}
	release := m.Hold(to.ID)
	s, err := m.negotiate(ctx, to, p)
	if err != nil && worthRetrying(ctx, err) {
		s, err = m.negotiate(ctx, to, p)
	}
	if err != nil {
		release()
		return nil, err
	}
	return &heldStream{Stream: s, release: release}, nil
}

// worthRetrying reports whether err may only mean that the other end closed an
// idle connection just as it was put to use.
func worthRetrying(ctx context.Context, err error) bool {
	var dial *DialError
	return ctx.Err() == nil && !errors.As(err, &dial) && !errors.Is(err, ErrUnsupported)
}

// negotiate waits for the other end to accept the protocol, so that a stream
// that opens is known to have a live handler.
func (m *Mesh) negotiate(ctx context.Context, to peer.AddrInfo, p protocol.ID) (network.Stream, error) {
	s, err := m.newStream(ctx, to, p)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = s.Reset() })
	err = multistream.SelectProtoOrFail(p, s)
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = s.Reset()
		return nil, negotiationError(p, err)
	}
	return s, nil
}

func negotiationError(p protocol.ID, err error) error {
	if errors.Is(err, multistream.ErrNotSupported[protocol.ID]{}) {
		return fmt.Errorf("%w: %s", ErrUnsupported, p)
	}
	return err
}

// newStream goes to the swarm and not the host, which would first run the
// identify protocol.
func (m *Mesh) newStream(ctx context.Context, to peer.AddrInfo, p protocol.ID) (network.Stream, error) {
	conn, err := m.dial(ctx, to)
	if err != nil {
		return nil, err
	}
	s, err := conn.NewStream(network.WithAllowLimitedConn(ctx, "orthant"))
	if err != nil {
		return nil, err
	}
	if err := s.SetProtocol(p); err != nil {
		_ = s.Reset()
		return nil, err
	}
	return s, nil
}

// A heldStream keeps its connection out of the pool's reach until it is closed.
type heldStream struct {
	network.Stream
	release func()
	once    sync.Once
}

func (s *heldStream) Close() (err error) {
	s.once.Do(func() {
		// A write that waits for the other side's window must not hold up Close.
		_ = s.SetWriteDeadline(time.Now())
		err = s.Stream.Close()
		s.release()
	})
	return err
}
