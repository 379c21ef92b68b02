package blobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

const (
	// sourcePatience is how long a source may send nothing.
	sourcePatience = 20 * time.Second
	// A peer to which the origin refers gets less time, since the origin is there to fall back on.
	referredPatience = 10 * time.Second
	referredDial     = 3 * time.Second
	// locatePatience bounds the search for a source that is not at its addresses.
	locatePatience = 2 * time.Second
	// A stream stays open for a while after its request, since one small fetch tends to follow another.
	idleFor     = 5 * time.Second
	maxIdleEach = 16
)

// A source is a peer to fetch from.
type source struct {
	*wire.Peer
	referred bool
}

// A sourceStream is a stream to a source, which may serve several requests.
type sourceStream struct {
	stream patientStream
	in     *frameReader
	expire *time.Timer
}

// abandon resets the stream where it can. Closing it would leave the source waiting to write.
func (l *sourceStream) abandon() {
	if stream, can := l.stream.Stream.(interface{ Reset() error }); can {
		_ = stream.Reset() // It is being given up.
	}
	l.stream.Close()
}

// ask sends a request, and has read take the whole answer.
func (x *Exchange) ask(ctx context.Context, of source, request *wire.BlobRequest, read func(*frameReader) error) error {
	id := peer.ID(of.GetId())
	l := x.takeIdle(id)
	for {
		reused := l != nil
		if !reused {
			stream, err := x.dial(ctx, of)
			if err != nil {
				return err
			}
			l = &sourceStream{stream: patientStream{Stream: stream}}
			l.in = newFrameReader(&l.stream)
		}
		if l.stream.within = sourcePatience; of.referred {
			l.stream.within = referredPatience
		}
		unbind := context.AfterFunc(ctx, l.abandon)
		err := mesh.Send(&l.stream, request)
		if err == nil {
			_, err = l.in.from.Peek(1)
		}
		answered := err == nil
		if answered {
			err = read(l.in)
		}
		if unbind() && err == nil {
			x.keepIdle(id, l)
			return nil
		}
		l.abandon()
		// An idle stream may have broken unnoticed.
		if timeout, is := errors.AsType[timeoutError](err); answered || !reused || ctx.Err() != nil || is && timeout.Timeout() {
			return cutShort(err)
		}
		l = nil
	}
}

type timeoutError interface {
	error
	Timeout() bool
}

// dial uses a connection that there is, whichever end made it. Otherwise it tries the addresses given, and then looks for others.
func (x *Exchange) dial(ctx context.Context, to source) (mesh.Stream, error) {
	open := func(at peer.AddrInfo, patience time.Duration) (mesh.Stream, error) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return x.config.Mesh.Open(ctx, at, wire.BlobsProtocol)
	}
	given := to.AddrInfo()
	if to.referred {
		return open(given, referredDial)
	}
	stream, err := open(given, wire.OpenTimeout)
	if err == nil || errors.Is(err, mesh.ErrUnsupported) {
		return stream, err
	}
	locating, cancel := context.WithTimeout(ctx, locatePatience)
	defer cancel()
	found, unknown := x.config.Locate(locating, given.ID)
	for _, addr := range found.Addrs {
		if unknown == nil && !slices.ContainsFunc(given.Addrs, addr.Equal) {
			return open(found, wire.OpenTimeout)
		}
	}
	return nil, err
}

func (x *Exchange) takeIdle(id peer.ID) *sourceStream {
	x.mu.Lock()
	defer x.mu.Unlock()
	idle := x.idle[id]
	if len(idle) == 0 {
		return nil
	}
	l := idle[len(idle)-1]
	l.expire.Stop()
	x.forgetIdle(id, l)
	return l
}

func (x *Exchange) forgetIdle(id peer.ID, l *sourceStream) (wasIdle bool) {
	before := len(x.idle[id])
	if x.idle[id] = slices.DeleteFunc(x.idle[id], func(other *sourceStream) bool { return other == l }); len(x.idle[id]) == 0 {
		delete(x.idle, id)
	}
	return len(x.idle[id]) < before
}

func (x *Exchange) keepIdle(id peer.ID, l *sourceStream) {
	x.mu.Lock()
	defer x.mu.Unlock()
	wait := idleFor
	if len(x.idle[id]) >= maxIdleEach {
		wait = 0
	}
	x.idle[id] = append(x.idle[id], l)
	l.expire = time.AfterFunc(wait, func() {
		x.mu.Lock()
		wasIdle := x.forgetIdle(id, l)
		x.mu.Unlock()
		if wasIdle {
			l.stream.Close()
		}
	})
}
