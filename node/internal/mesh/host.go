package mesh

import (
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/core/transport"
	basichost "github.com/libp2p/go-libp2p/p2p/host/basic"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	"github.com/libp2p/go-libp2p/p2p/host/observedaddrs"
	"github.com/libp2p/go-libp2p/p2p/host/peerstore/pstoremem"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/net/upgrader"
)

// An assembledHost is libp2p's host, put together from its parts. libp2p.New
// would make one that identifies every connection: see [discreetNetwork].
type assembledHost struct {
	*basichost.BasicHost
	swarm *swarm.Swarm
	// parts are closed last first. The BasicHost closes some of them too, which they allow.
	parts   []io.Closer
	closing sync.Once
}

// Network returns the swarm itself, which tells of every connection.
func (h *assembledHost) Network() network.Network { return h.swarm }

// Close begins with the swarm, so that no service waits for a stream. It also undoes a start that failed.
func (h *assembledHost) Close() (err error) {
	h.closing.Do(func() {
		if h.swarm != nil {
			err = h.swarm.Close()
		}
		for _, part := range slices.Backward(h.parts) {
			err = errors.Join(err, part.Close())
		}
	})
	return err
}

func (m *Mesh) newHost() (_ *assembledHost, err error) {
	h, bus := new(assembledHost), eventbus.NewBus()
	defer func() {
		if err != nil {
			err = errors.Join(err, h.Close())
		}
	}()
	if err := m.addSwarm(h, bus); err != nil {
		return nil, err
	}
	upgrade, err := m.newUpgrader(h.swarm.ResourceManager())
	if err != nil {
		return nil, err
	}
	if err := m.addTCP(h.swarm, upgrade); err != nil {
		return nil, err
	}
	if m.config.SwarmKey == nil {
		if err := m.addQUIC(h); err != nil {
			return nil, err
		}
	}
	if err := m.addServices(h, bus); err != nil {
		return nil, err
	}
	return h, m.addCircuits(h, upgrade)
}

func (m *Mesh) addSwarm(h *assembledHost, bus event.Bus) error {
	id, err := peer.IDFromPrivateKey(m.config.Key)
	if err != nil {
		return err
	}
	peers, err := pstoremem.NewPeerstore()
	if err != nil {
		return err
	}
	h.parts = append(h.parts, peers)
	if err := errors.Join(peers.AddPrivKey(id, m.config.Key), peers.AddPubKey(id, m.config.Key.GetPublic())); err != nil {
		return err
	}
	resources, err := newResourceManager(m.refusals)
	if err != nil {
		return err
	}
	h.parts = append(h.parts, resources)
	h.swarm, err = swarm.NewSwarm(id, peers, bus,
		swarm.WithResourceManager(resources),
		swarm.WithConnectionGater(m.gater()),
		swarm.WithMetrics(&m.counters),
		swarm.WithDialRanker(rankAddrs),
		// A few dead peers must not make libp2p give up on UDP or IPv6.
		swarm.WithUDPBlackHoleSuccessCounter(nil),
		swarm.WithIPv6BlackHoleSuccessCounter(nil))
	return err
}

func (m *Mesh) gater() connmgr.ConnectionGater {
	if m.config.Reaches == nil {
		return nil
	}
	return gate(m.config.Reaches)
}

// newUpgrader returns what turns a TCP connection or a circuit into one that is encrypted and carries streams.
func (m *Mesh) newUpgrader(resources network.ResourceManager) (transport.Upgrader, error) {
	muxers := []upgrader.StreamMuxer{{ID: yamux.ID, Muxer: newQuietMuxer()}}
	security, err := newSecurity(m.config.Key, muxers, m.config.Admit)
	if err != nil {
		return nil, err
	}
	return upgrader.New([]sec.SecureTransport{security}, muxers, m.config.SwarmKey, resources, m.gater())
}

// addServices starts identify and, beyond loopback, hole punching. There is no
// AutoNAT, since DialBack does its work, and no connection manager but the pool.
func (m *Mesh) addServices(h *assembledHost, bus event.Bus) (err error) {
	options := &basichost.HostOpts{EventBus: bus, UserAgent: "orthant", AddrsFactory: m.identifyAddrs}
	if m.config.Exposed {
		observed, err := observedaddrs.NewManager(bus, h.swarm)
		if err != nil {
			return err
		}
		observed.Start(h.swarm)
		h.parts = append(h.parts, observed)
		options.ObservedAddrsManager, options.EnableHolePunching = observed, true
	}
	if h.BasicHost, err = basichost.NewHost(discreetNetwork{h.swarm}, options); err != nil {
		return err
	}
	h.parts = append(h.parts, h.BasicHost)
	h.Start()
	return nil
}
