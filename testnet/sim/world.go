package sim

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// IDs and addresses are as long as an Ed25519 peer ID and a binary IPv4 TCP multiaddr.
const (
	idLength   = 38
	addrLength = 8
)

var errTimeout = errors.New("timed out")

// world is the network, the clock and every peer.
type world struct {
	cfg     Config
	ctx     context.Context
	rng     *rand.Rand
	now     time.Duration
	lanes   [laneCount]*lane
	hosts   []*host
	supply  supply
	commons *overlay.Commons
	// apart keeps the two sides from reaching each other.
	apart bool
	// err stops the clock for good.
	err error
}

// host is one simulated machine: the Clock and the Transport of its peer.
type host struct {
	w       *world
	lane    *lane
	peer    *overlay.Peer
	contact overlay.Contact
	machine space.Machine
	point   space.Point
	// delay is its share of the latency of every message.
	delay time.Duration
	dead  bool
	side  int
	traffic
}

type traffic struct {
	// bytes counts both directions.
	bytes, callsMade, callsTaken int
	// callees is kept only while it is not nil.
	callees map[*host]struct{}
}

func newWorld(ctx context.Context, cfg Config) *world {
	if cfg.Axes == nil {
		cfg.Axes = space.DefaultAxes()
	}
	rng := rand.New(rand.NewPCG(cfg.Seed, 0))
	w := &world{cfg: cfg, ctx: ctx, rng: rng, supply: supply{fleet: slices.Clone(cfg.Fleet), twins: cfg.Twins, rng: rng}}
	if !cfg.static() {
		w.commons = overlay.NewCommons(cfg.Peers)
	}
	for i := range w.lanes {
		w.lanes[i] = &lane{rng: rand.New(rand.NewPCG(cfg.Seed, uint64(i)+1))}
	}
	return w
}

// add makes a peer that is yet to be started.
func (w *world) add(bootstrap ...overlay.Contact) *host {
	id := binary.BigEndian.AppendUint32(nil, uint32(len(w.hosts)))
	for len(id) < idLength {
		id = append(id, byte(w.rng.Uint32()))
	}
	h := &host{w: w, machine: w.supply.next(), contact: overlay.Contact{ID: overlay.ID(id), Addrs: []string{string(id[:addrLength])}}}
	if w.cfg.LabelValues > 0 {
		h.machine.Labels = w.tagged(h.machine.Labels)
	}
	h.lane = w.lanes[len(w.hosts)%laneCount]
	h.point = space.PointOf(string(id), w.cfg.Axes, h.machine.Capacity)
	h.delay = w.leastDelay() + time.Duration(w.rng.Int64N(int64(w.cfg.RoundTrip/4)+1))
	peer, err := overlay.New(overlay.Config{
		Self: h.contact, Machine: func() space.Machine { return h.machine }, Axes: w.cfg.Axes, Bootstrap: bootstrap,
		Transport: h, Clock: h, Commons: w.commons, Rand: rand.New(rand.NewPCG(w.rng.Uint64(), 0)),
	})
	if err != nil {
		w.err = errors.Join(ErrInvalid, err)
		return nil
	}
	h.peer = peer
	w.hosts = append(w.hosts, h)
	return h
}

func (w *world) host(id overlay.ID) *host {
	return w.hosts[binary.BigEndian.Uint32([]byte(id[:4]))]
}

func (w *world) live() []*host {
	return slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return h.dead })
}

func (w *world) anyOf(hosts []*host) *host { return hosts[w.rng.IntN(len(hosts))] }

func (w *world) shuffled(hosts []*host) []*host {
	w.rng.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	return hosts
}

// leastDelay is the smallest share that a host has of the latency of a message.
func (w *world) leastDelay() time.Duration { return w.cfg.RoundTrip / 8 }

// Call implements overlay.Transport. A dead peer, a split and a lost message all look like silence.
func (h *host) Call(to overlay.Contact, request []byte, timeout time.Duration, done func([]byte, error)) {
	w, callee := h.w, h.w.host(to.ID)
	latency := h.delay + callee.delay
	h.bytes += len(request)
	if h.callsMade++; h.callees != nil {
		h.callees[callee] = struct{}{}
	}
	h.send(event{at: h.Now() + latency, on: callee, evenIfDead: true, run: func() {
		if !callee.dead && (!w.apart || h.side == callee.side) && !callee.loses() {
			reply, err := callee.peer.Handle(h.contact.ID, request)
			callee.bytes += len(request) + len(reply)
			if callee.callsTaken++; !callee.loses() {
				callee.send(event{at: callee.Now() + latency, on: h, run: func() {
					h.bytes += len(reply)
					done(reply, err)
				}})
				return
			}
		}
		callee.send(event{at: callee.Now() + max(timeout-latency, latency), on: h, run: func() { done(nil, errTimeout) }})
	}})
}

func (h *host) loses() bool { return h.w.cfg.Loss > 0 && h.lane.rng.Float64() < h.w.cfg.Loss }

func (w *world) resetTraffic() {
	for _, h := range w.hosts {
		h.traffic = traffic{}
	}
}
