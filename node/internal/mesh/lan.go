package mesh

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/mdns"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"

	"github.com/orthant/orthant/node/internal/routine"
)

// AddrsInterval is how often a peer looks for a change in its own addresses.
const AddrsInterval = 5 * time.Second

// ServeLAN announces this peer by mDNS until Close, and calls found for each
// other peer of the same swarm key that it hears of.
func (m *Mesh) ServeLAN(found func(peer.AddrInfo)) error {
	bound := m.lanBinding()
	service, err := m.startLAN(found)
	if err != nil {
		return fmt.Errorf("cannot announce this peer on the local network: %w", err)
	}
	// libp2p reads the addresses and interfaces only as its service starts, so each change takes a new one.
	if !m.spawn(func() {
		defer func() { service.Close() }()
		for stale := false; routine.Sleep(m.ctx, AddrsInterval); {
			now := m.lanBinding()
			if stale = stale || !slices.EqualFunc(now, bound, ma.Multiaddr.Equal); !stale {
				continue
			}
			next, err := m.startLAN(found)
			if err != nil {
				m.config.Log.Debug("cannot announce this peer on the local network; retrying", "error", err)
				continue
			}
			service.Close()
			service, bound, stale = next, now, false
		}
	}) {
		service.Close()
	}
	return nil
}

func (m *Mesh) startLAN(found func(peer.AddrInfo)) (mdns.Service, error) {
	// A digest of the key in the name keeps fleets on one network from dialling each other.
	digest := sha256.Sum256(append([]byte("orthant mdns/1 "), m.config.SwarmKey...))
	service := mdns.NewMdnsService(lanHost{m.host, m.lanAddrs()}, fmt.Sprintf("_orthant-%x._udp", digest[:3]), lanListener(found))
	if err := service.Start(); err != nil {
		service.Close()
		return nil, err
	}
	return service, nil
}

// lanBinding changes whenever the service must be started anew.
func (m *Mesh) lanBinding() []ma.Multiaddr { return byPreference(m.interfaceAddrs(), machineIPs.get()) }

// lanAddrs returns what mDNS gives out. It cannot carry names, so a peer that
// announces nothing else gives its interfaces' addresses.
func (m *Mesh) lanAddrs() []ma.Multiaddr {
	addrs := slices.DeleteFunc(slices.Clone(m.config.Announce), func(a ma.Multiaddr) bool {
		return IsLoopback(a) || IsRelayed(a) || madns.Matches(a)
	})
	if len(addrs) > 0 {
		return addrs
	}
	return slices.DeleteFunc(m.lanBinding(), IsLoopback)
}

type lanListener func(peer.AddrInfo)

func (found lanListener) HandlePeerFound(p peer.AddrInfo) {
	p.Addrs = slices.DeleteFunc(p.Addrs, IsLoopback)
	found(p)
}

// lanHost gives libp2p's mDNS the addresses to announce.
type lanHost struct {
	host.Host
	addrs []ma.Multiaddr
}

func (h lanHost) Network() network.Network { return lanNetwork{h.Host.Network(), h.addrs} }

type lanNetwork struct {
	network.Network
	addrs []ma.Multiaddr
}

func (n lanNetwork) InterfaceListenAddresses() ([]ma.Multiaddr, error) { return n.addrs, nil }
