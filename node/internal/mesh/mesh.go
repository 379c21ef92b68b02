// Package mesh carries a peer's traffic. It owns the libp2p host, and gives
// the rest of a node one way to open a stream to a peer, be it remote, relayed
// or the node itself.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/pnet"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/semaphore"
)

// ErrClosed is returned once the mesh has been closed.
var ErrClosed = errors.New("the peer has stopped")

// Config describes a mesh.
type Config struct {
	Key crypto.PrivKey
	// SwarmKey closes the fleet, and rules out QUIC. Nil leaves it open.
	SwarmKey pnet.PSK
	// Announce is told to others in place of the addresses listened on.
	Announce []ma.Multiaddr
	// Exposed says that the mesh will listen beyond loopback, where it may
	// have to punch holes.
	Exposed bool
	// Pool bounds the connections of the meshes that share it. Nil gives
	// this mesh a pool of its own.
	Pool *Pool
	// Reaches says whether a connection with a peer may exist. Nil allows all.
	Reaches func(peer.ID) bool
	// Admit, if set, ends each handshake. It needs a SwarmKey, since QUIC would pass it by.
	Admit Admitter
	Log   *slog.Logger
}

// A Mesh is one peer's end of the network. Its methods may be called from any
// goroutine.
type Mesh struct {
	host     host.Host
	config   Config
	counters counters
	refusals *refusals
	crowded  chan struct{} // wakes the janitor when the pool is over its size
	starved  chan error    // wakes the janitor when the process is out of descriptors
	// prober dials from a port of its own, and its connections stay out of the swarm.
	prober *tcp.TcpTransport
	// largeCalls holds a value for each large request being served.
	largeCalls chan struct{}
	openings   *semaphore.Weighted

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// forLogins has the protocols that are open to logins, as its keys.
	forLogins sync.Map

	mu        sync.Mutex
	handlers  map[protocol.ID]Handler
	usage     map[peer.ID]*usage
	circuits  map[peer.ID][]ma.Multiaddr // addresses through each relay
	diallings map[peer.ID][]*dialling
}

// New makes a mesh that can dial. It listens nowhere until Listen.
func New(config Config) (*Mesh, error) {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	if config.Pool == nil {
		config.Pool = NewPool(keptConnections, idleTimeout)
	}
	m := &Mesh{
		config:     config,
		refusals:   &refusals{log: config.Log},
		crowded:    make(chan struct{}, 1),
		starved:    make(chan error, 1),
		diallings:  make(map[peer.ID][]*dialling),
		openings:   semaphore.NewWeighted(MaxOpeningBytes),
		largeCalls: make(chan struct{}, MaxLargeCalls),
		handlers:   make(map[protocol.ID]Handler),
		usage:      make(map[peer.ID]*usage),
		circuits:   make(map[peer.ID][]ma.Multiaddr),
	}
	var err error
	if m.host, err = m.newHost(); err != nil {
		return nil, fmt.Errorf("start libp2p: %w", err)
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.host.Network().Notify(&network.NotifyBundle{ConnectedF: m.connected, DisconnectedF: m.disconnected})
	config.Pool.add(m)
	m.spawn(m.janitor)
	if config.Exposed {
		protocols, err := m.host.EventBus().Subscribe(new(event.EvtLocalProtocolsUpdated))
		if err != nil {
			return nil, errors.Join(err, m.Close())
		}
		m.spawn(func() { m.remakeEarlyCircuits(protocols) })
	}
	return m, nil
}

func (m *Mesh) newHost() (host.Host, error) {
	resources, err := newResourceManager(m.refusals)
	if err != nil {
		return nil, err
	}
	// The pool closes connections long before these marks. The manager is
	// here as the record of what is protected.
	manager, err := connmgr.NewConnManager(MaxConnections-2, MaxConnections-1)
	if err != nil {
		return nil, errors.Join(err, resources.Close())
	}
	muxer := *yamux.DefaultTransport
	muxer.MaxStreamWindowSize = maxStreamWindow
	var upgrader transport.Upgrader
	options := []libp2p.Option{
		libp2p.Identity(m.config.Key),
		libp2p.UserAgent("orthant"),
		libp2p.NoListenAddrs,
		libp2p.DisableRelay(), // addCircuits takes its place
		libp2p.Transport(func(u transport.Upgrader, r network.ResourceManager) (transport.Transport, error) {
			upgrader = u
			return m.newTCP(u, r)
		}),
		security(m.config.Admit),
		libp2p.Muxer(yamux.ID, &muxer),
		libp2p.ResourceManager(resources),
		libp2p.ConnectionManager(manager),
		libp2p.BandwidthReporter(&m.counters),
		libp2p.SwarmOpts(swarm.WithDialRanker(rankAddrs)),
		libp2p.AddrsFactory(m.identifyAddrs),
		// A few dead peers must not make libp2p give up on UDP or IPv6.
		libp2p.UDPBlackHoleSuccessCounter(nil),
		libp2p.IPv6BlackHoleSuccessCounter(nil),
		// Forcing it keeps AutoNAT out. DialBack finds the real answer.
		libp2p.ForceReachabilityPrivate(),
		libp2p.Ping(false),
		libp2p.DisableMetrics(),
	}
	if m.config.Exposed {
		options = append(options, libp2p.EnableHolePunching())
	} else {
		options = append(options, libp2p.DisableIdentifyAddressDiscovery())
	}
	if m.config.SwarmKey != nil {
		options = append(options, libp2p.PrivateNetwork(m.config.SwarmKey))
	} else {
		quietQUIC()
		options = append(options, libp2p.Transport(quic.NewTransport))
	}
	if m.config.Reaches != nil {
		options = append(options, libp2p.ConnectionGater(gate(m.config.Reaches)))
	}
	h, err := libp2p.New(options...)
	if err != nil {
		return nil, err
	}
	if err := m.addCircuits(h, upgrader); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

// quietQUIC stops quic-go from printing, past our log, that it wants larger UDP
// buffers. It has no other switch, and bulk data goes by TCP.
var quietQUIC = sync.OnceFunc(func() { _ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") })

// ID returns the peer ID that others see.
func (m *Mesh) ID() peer.ID { return m.host.ID() }

// Host returns the libp2p host, for services that speak to it directly.
func (m *Mesh) Host() host.Host { return m.host }

// Close cuts every stream and connection, and waits for the handlers to return.
func (m *Mesh) Close() error {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.config.Pool.remove(m)
	err := m.host.Close()
	m.tasks.Wait()
	return err
}

// enter registers work that Close must wait for, unless it is too late. The
// work ends with m.tasks.Done.
func (m *Mesh) enter() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.tasks.Add(1)
	return true
}

// spawn runs f on a goroutine that Close waits for, unless it is too late.
func (m *Mesh) spawn(f func()) bool {
	if !m.enter() {
		return false
	}
	go func() {
		defer m.tasks.Done()
		f()
	}()
	return true
}

// Go runs f on a goroutine that Close cancels and waits for.
func (m *Mesh) Go(f func(context.Context)) { m.spawn(func() { f(m.ctx) }) }

// pause waits for a while, and reports false if the mesh closes first.
func (m *Mesh) pause(d time.Duration) (open bool) {
	select {
	case <-m.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
