// Package watch tells a watcher when machines come to match a requirement and cease to, without
// polling the fleet, and at no cost to a fleet in which nobody watches.
//
// A peer with a watcher is a listener: it raises a bit that the overlay's summaries spread, and
// joins the other listeners on a GossipSub topic. A peer that has just joined the fleet looks up
// one listener and tells it, and the topic tells the rest. A watcher looks up its requirement
// again when an arrival fits it, or when the fleet grows by more than the arrivals explain. It
// follows each fitting machine over a stream, so it learns at once that one is busy, free or gone.
package watch

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/gossip"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

const (
	arriveProtocol protocol.ID = "/orthant/watch/arrive/1"
	linkProtocol   protocol.ID = "/orthant/watch/link/1"
	newsProtocol   protocol.ID = "/orthant/watch/news/1"
	followProtocol protocol.ID = "/orthant/watch/follow/1"
	arrivalsTopic              = "orthant/1/arrivals"
)

const (
	// MaxMachines is the most machines that one watch follows.
	MaxMachines = 2048
	// MaxWatchers is the most streams of watchers and listeners that a peer serves for others at once.
	MaxWatchers = 1024
	// maxWatchersPerPeer leaves room for others. A visitor's job may watch once for each of its tasks.
	maxWatchersPerPeer = MaxWatchers / 4
	// maxArrivalRate is how many arrivals a second a listener passes on, after a burst of ten times as many.
	maxArrivalRate = 100
	maxMessage     = 64 << 10

	// heartbeat is the longest that a sender stays quiet, and silence the longest that a receiver waits.
	heartbeat = 4 * time.Second
	silence   = 3 * heartbeat
	// pollEvery is how often a peer compares its own state with what it last sent.
	pollEvery = 200 * time.Millisecond
)

// Fleet is the overlay, safe to call from any goroutine.
type Fleet interface {
	Lookup(context.Context, overlay.Query) (overlay.Result, error)
	SetListening(bool)
	// Size returns how many peers the table counts. A visitor has no table, and returns 0.
	Size() int
	// Machine returns this peer's live values.
	Machine() space.Machine
}

// A Service is one peer's part in all watches: as a watcher, a listener and a machine.
type Service struct {
	mesh   *mesh.Mesh
	gossip *gossip.Router
	fleet  Fleet

	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	leaving  context.Context // ends at Leave
	leave    context.CancelFunc
	arrivals *rate.Limiter
	tasks    sync.WaitGroup
	showing  sync.Mutex // orders changes to the listening bit

	mu       sync.Mutex
	served   int // streams that count toward MaxWatchers
	servedTo map[peer.ID]int
	inboxes  map[chan *Arrival]struct{}
	listener *listener
	// stopReturning ends the repeats of the last Return.
	stopReturning func()
}

// New starts serving watchers. It runs nothing until one comes.
func New(m *mesh.Mesh, router *gossip.Router, fleet Fleet) *Service {
	s := &Service{
		mesh: m, gossip: router, fleet: fleet, servedTo: map[peer.ID]int{},
		arrivals: rate.NewLimiter(maxArrivalRate, 10*maxArrivalRate), inboxes: map[chan *Arrival]struct{}{}, stopReturning: func() {},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.leaving, s.leave = context.WithCancel(s.ctx)
	m.Handle(arriveProtocol, s.limited(s.serveArrival))
	m.Handle(linkProtocol, s.limited(s.serveLink))
	m.Handle(newsProtocol, s.limited(s.serveNews))
	m.Handle(followProtocol, s.limited(s.serveFollower))
	return s
}

// Leave tells this machine's followers that it is going.
func (s *Service) Leave() { s.leave() }

// Close ends every watch. Call it before closing the mesh, so that followers can tell leaving from death.
func (s *Service) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.tasks.Wait()
}

// spawn runs f on a goroutine that Close waits for, unless it is too late. The caller holds s.mu.
func (s *Service) spawn(f func()) {
	if s.ctx.Err() == nil {
		s.tasks.Go(f)
	}
}

// limited counts a handler's streams toward MaxWatchers, and gives them a moment at Close to say goodbye.
func (s *Service) limited(handler mesh.Handler) mesh.Handler {
	const goodbye = 250 * time.Millisecond
	return func(from peer.ID, stream mesh.Stream) {
		if !s.admit(from) {
			return
		}
		defer s.release(from)
		defer context.AfterFunc(s.ctx, func() { time.AfterFunc(goodbye, func() { stream.Close() }) })()
		handler(from, stream)
	}
}

// admit takes a place until release. This peer's own watches need none.
func (s *Service) admit(from peer.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.ctx.Err() != nil:
		return false
	case from == s.mesh.ID():
	case s.servedTo[from] >= maxWatchersPerPeer:
		s.mesh.Refused(from, maxWatchersPerPeer, "watchers from one peer")
		return false
	case s.served >= MaxWatchers:
		s.mesh.Refused(from, MaxWatchers, "watchers")
		return false
	default:
		s.served++
		s.servedTo[from]++
	}
	s.tasks.Add(1)
	return true
}

func (s *Service) release(from peer.ID) {
	defer s.tasks.Done()
	if from == s.mesh.ID() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.served--
	if s.servedTo[from]--; s.servedTo[from] == 0 {
		delete(s.servedTo, from)
	}
}

// open starts a stream that is closed when ctx ends, or by hangUp.
func (s *Service) open(ctx context.Context, to peer.AddrInfo, p protocol.ID) (stream mesh.Stream, hangUp func(), err error) {
	opening, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	if stream, err = s.mesh.Open(opening, to, p); err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { stream.Close() })
	return stream, func() { stop(); stream.Close() }, nil
}

func send(stream mesh.Stream, message proto.Message) error {
	_ = stream.SetWriteDeadline(time.Now().Add(silence))
	return mesh.Send(stream, message)
}

func receive(stream mesh.Stream, message proto.Message) error {
	_ = stream.SetReadDeadline(time.Now().Add(silence))
	return mesh.Receive(stream, message, maxMessage)
}

// hungUp returns a channel that closes when the stream ends. The other side has nothing more to send.
func hungUp(stream mesh.Stream) <-chan struct{} {
	ended := make(chan struct{})
	_ = stream.SetReadDeadline(time.Time{})
	go func() {
		defer close(ended)
		_, _ = io.ReadFull(stream, make([]byte, 1))
	}()
	return ended
}
