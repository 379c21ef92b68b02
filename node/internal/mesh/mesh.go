// Package mesh carries a peer's traffic. It owns the libp2p host, and gives
// the rest of a node one way to open a stream to a peer, be it remote, relayed
// or the node itself.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/pnet"
	"github.com/libp2p/go-libp2p/core/protocol"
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
	// Admit, if set, is the last step of each handshake. It needs a SwarmKey, which turns QUIC off: a QUIC connection
	// would not go through it.
	Admit Admitter
	Log   *slog.Logger
}

// A Mesh is one peer's end of the network. Its methods may be called from any
// goroutine.
type Mesh struct {
	host     *assembledHost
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

// enter registers work that Close must wait for, or reports false if the mesh has closed. The work ends with
// m.tasks.Done. Close cancels m.ctx under the same lock, so no work is added once it has begun to wait. The caller,
// like that of spawn and Go, must not hold m.mu.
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
