package mesh

import (
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// A discreetNetwork is the swarm as libp2p's own services see it. Told of a new
// connection, they run the identify protocol on it, which costs as many bytes as
// the handshake and tells a peer nothing that the overlay has not. So they are told
// only of those that hole punching needs.
//
// A peer still answers whoever asks, and the host still identifies a connection
// before it opens a stream there for a relay or for GossipSub.
type discreetNetwork struct{ *swarm.Swarm }

func (n discreetNetwork) Notify(to network.Notifiee)     { n.Swarm.Notify(discreetNotifiee{to}) }
func (n discreetNetwork) StopNotify(to network.Notifiee) { n.Swarm.StopNotify(discreetNotifiee{to}) }

type discreetNotifiee struct{ network.Notifiee }

func (d discreetNotifiee) Connected(n network.Network, conn network.Conn) {
	if helpsPunching(conn.LocalMultiaddr(), conn.RemoteMultiaddr()) {
		d.Notifiee.Connected(n, conn)
	}
}

// Disconnected passes on every connection, since any may have been identified later.
func (d discreetNotifiee) Disconnected(n network.Network, conn network.Conn) {
	d.Notifiee.Disconnected(n, conn)
	// Identify has just renewed all the peer's addresses, on the assumption that it dropped the stale ones as the
	// connection opened. It may not have run then, so they are given a short life here, or they would never lapse.
	n.Peerstore().UpdateAddrs(conn.RemotePeer(), peerstore.RecentlyConnectedAddrTTL, peerstore.TempAddrTTL)
}

// helpsPunching reports whether a connection is one that a hole could replace, or
// one that crosses a NAT, whose far end can tell this peer its public address.
func helpsPunching(local, remote ma.Multiaddr) bool {
	return IsRelayed(remote) || manet.IsPublicAddr(remote) && !manet.IsPublicAddr(local)
}
