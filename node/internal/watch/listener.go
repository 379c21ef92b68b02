package watch

import (
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/gossip"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

const (
	// linger keeps a listener up after its last watcher, since each change to the overlay's listening bit can cost a
	// call at every peer.
	linger = 2 * time.Minute
	// listenerLinks is how many other listeners each one links to.
	listenerLinks = 4
	// inboxSize is how many arrivals wait for a slow watcher. More are dropped, which the watcher notices from the
	// fleet's size.
	inboxSize = 256
)

// A listener is this peer's membership of the arrivals topic.
type listener struct {
	topic    *gossip.Membership
	ctx      context.Context
	lastUsed time.Time // guarded by Service.mu
}

// Arrive tells the fleet's watchers, if there are any, that this peer has joined.
func (s *Service) Arrive() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spawn(func() { s.announce(s.ctx, s.arrival()) })
}

// Return tells the watchers, this peer's own too, that it may now take work that it did not before.
// The fleet's size does not show that, so it is repeated for a listener that was too new to be found.
func (s *Service) Return() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopReturning()
	ctx, stop := context.WithCancel(s.ctx)
	s.stopReturning = stop
	s.spawn(func() {
		own := s.arrival()
		own.Id = []byte(s.mesh.ID())
		s.toInboxes(own)
		for _, pause := range []time.Duration{0, time.Second, 3 * time.Second, 10 * time.Second, time.Minute} {
			if routine.Sleep(ctx, pause) {
				s.announce(ctx, s.arrival())
			}
		}
	})
}

func (s *Service) arrival() *Arrival {
	machine := s.fleet.Machine()
	return &Arrival{Name: machine.Name, Capacity: machine.Capacity, Labels: machine.Labels}
}

func (s *Service) announce(ctx context.Context, arrival *Arrival) {
	for _, to := range s.otherListeners(ctx, 2) {
		if s.tell(to, arrival) == nil {
			return
		}
	}
}

func (s *Service) tell(to peer.AddrInfo, arrival *Arrival) error {
	stream, hangUp, err := s.open(s.ctx, to, arriveProtocol)
	if err != nil {
		return err
	}
	defer hangUp()
	if err := send(stream, arrival); err != nil {
		return err
	}
	return receive(stream, new(News))
}

func (s *Service) otherListeners(ctx context.Context, count int) (others []peer.AddrInfo) {
	result, _ := s.fleet.Lookup(ctx, overlay.Query{Listening: true, Count: count}) // A failure finds none.
	for _, match := range result.Matches {
		if info := membership.AddrInfo(match.Contact); info.ID != s.mesh.ID() {
			others = append(others, info)
		}
	}
	return others
}

func (s *Service) serveArrival(from peer.ID, stream mesh.Stream) {
	l, arrival := s.listening(), new(Arrival)
	if l == nil || receive(stream, arrival) != nil {
		return
	}
	if !s.arrivals.Allow() {
		s.mesh.Refused(from, maxArrivalRate, "arrivals a second")
		return
	}
	arrival.Id = []byte(from)
	if data, err := proto.Marshal(arrival); err == nil && l.topic.Publish(l.ctx, data) == nil {
		_ = send(stream, new(News)) // Without it the peer tells another listener, which does no harm.
	}
}

func (a *Arrival) machine() space.Machine {
	return space.Machine{Name: a.GetName(), Capacity: a.GetCapacity(), Labels: a.GetLabels()}
}

func (a *Arrival) valid() bool {
	_, err := peer.IDFromBytes(a.GetId())
	return err == nil && a.machine().Check() == nil
}

func parseArrival(data []byte) (*Arrival, bool) {
	arrival := new(Arrival)
	// What a listener takes must still fit, wrapped as News, in what a watcher takes.
	return arrival, len(data) < maxMessage-16 && proto.Unmarshal(data, arrival) == nil && arrival.valid()
}

func (s *Service) listening() *listener {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listener
}

// subscribe makes this peer a listener, and gives the inbox every arrival until unsubscribe.
func (s *Service) subscribe(inbox chan *Arrival) (unsubscribe func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener == nil {
		topic, err := s.gossip.Join(gossip.Topic{
			Name:    arrivalsTopic,
			Valid:   func(data []byte) bool { _, ok := parseArrival(data); return ok },
			Deliver: s.deliver,
		})
		if err != nil {
			return nil, err
		}
		ctx, stop := context.WithCancel(s.ctx)
		l := &listener{topic: topic, ctx: ctx}
		s.listener = l
		s.spawn(func() { s.listen(l, stop) })
	}
	s.inboxes[inbox] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.inboxes, inbox)
		s.listener.lastUsed = time.Now()
	}, nil
}

func (s *Service) deliver(_ peer.ID, data []byte) {
	arrival, _ := parseArrival(data)
	s.toInboxes(arrival)
}

func (s *Service) toInboxes(arrival *Arrival) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for inbox := range s.inboxes {
		select {
		case inbox <- arrival:
		default:
		}
	}
}

// listen keeps a listener linked to a few others, until it has had no watcher for a while.
// Listeners that start together miss each other at first, so it looks again, ever less often.
func (s *Service) listen(l *listener, stop func()) {
	var links sync.WaitGroup
	defer links.Wait()
	defer stop()
	defer l.topic.Leave()
	s.showListening()
	defer s.showListening()

	linked, ended := map[peer.ID]bool{}, make(chan peer.ID, listenerLinks)
	for pause := time.Second; ; pause = min(2*pause, linger/2) {
		for len(ended) > 0 {
			delete(linked, <-ended)
		}
		if len(linked) < listenerLinks {
			for _, other := range s.otherListeners(l.ctx, listenerLinks+1) {
				if !linked[other.ID] && len(linked) < listenerLinks {
					linked[other.ID] = true
					links.Go(func() { s.link(l, other); ended <- other.ID })
				}
			}
		}
		if !routine.Sleep(l.ctx, pause) || s.retire(l) {
			return
		}
	}
}

// showListening sets the overlay's bit to the present state, whichever listener calls it last.
func (s *Service) showListening() {
	s.showing.Lock()
	defer s.showing.Unlock()
	s.fleet.SetListening(s.listening() != nil)
}

func (s *Service) retire(l *listener) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.inboxes) == 0 && time.Since(l.lastUsed) >= linger {
		s.listener = nil
	}
	return s.listener == nil
}

func (s *Service) link(l *listener, to peer.AddrInfo) {
	stream, hangUp, err := s.open(l.ctx, to, linkProtocol)
	if err != nil {
		return
	}
	defer hangUp()
	// The other side answers only if it has joined the topic.
	if receive(stream, new(News)) == nil {
		l.hold(to.ID, stream)
	}
}

func (s *Service) serveLink(from peer.ID, stream mesh.Stream) {
	if l := s.listening(); l != nil && send(stream, new(News)) == nil {
		l.hold(from, stream)
	}
}

// hold meets another listener, and stays for as long as both listen.
func (l *listener) hold(other peer.ID, stream mesh.Stream) {
	meeting, cancel := context.WithTimeout(l.ctx, silence)
	defer cancel()
	if l.topic.Meet(meeting, other) == nil {
		select {
		case <-hungUp(stream):
		case <-l.ctx.Done():
		}
	}
}

// serveNews passes a watcher the arrivals and the fleet's size. The watcher may be a visitor,
// which no lookup could find.
func (s *Service) serveNews(_ peer.ID, stream mesh.Stream) {
	size, inbox := s.fleet.Size(), make(chan *Arrival, inboxSize)
	if size == 0 {
		return
	}
	unsubscribe, err := s.subscribe(inbox)
	if err != nil {
		return
	}
	defer unsubscribe()
	ended, tick := hungUp(stream), time.Tick(5*pollEvery)
	var sent time.Time
	for news := (&News{Fleet: uint32(size)}); ; {
		if news != nil {
			if send(stream, news) != nil {
				return
			}
			news, sent = nil, time.Now()
		}
		select {
		case arrival := <-inbox:
			news = &News{Arrival: arrival}
		case <-tick:
			if now := s.fleet.Size(); now != size || time.Since(sent) >= heartbeat {
				size, news = now, &News{Fleet: uint32(now)}
			}
		case <-ended:
			return
		case <-s.ctx.Done():
			return
		}
	}
}
