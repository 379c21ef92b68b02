package mesh

import (
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"
)

func TestAConnectionIsIdentifiedOnlyWhenLibp2pUsesIt(t *testing.T) {
	server, caller := newMesh(t, Config{}, loopbackTCP), newMesh(t, Config{})
	server.HandleCalls(echoCall)
	server.Handle(testProtocol, echoStream)
	knows := func(m, other *Mesh) bool {
		protocols, err := m.host.Peerstore().GetProtocols(other.ID())
		must(t, err)
		return slices.Contains(protocols, "/ipfs/id/1.0.0")
	}
	for range 20 { // identify would take two such round trips
		_, err := caller.Call(t.Context(), addrOf(server), nil)
		must(t, err)
	}
	if knows(caller, server) || knows(server, caller) {
		t.Error("a connection that carries only calls was identified")
	}
	s, err := caller.Host().NewStream(t.Context(), server.ID(), testProtocol)
	must(t, err)
	defer s.Close()
	if checkEcho(t, s, 10); !knows(caller, server) {
		t.Error("the peer did not identify itself when asked")
	}
}

func TestAClosedConnectionLeavesItsAddressesToLapse(t *testing.T) {
	server, caller := newMesh(t, Config{}, loopbackTCP), newMesh(t, Config{})
	must(t, caller.Connect(t.Context(), addrOf(server)))
	peers := caller.host.Peerstore()
	likeIdentify := &network.NotifyBundle{DisconnectedF: func(network.Network, network.Conn) {
		peers.AddAddrs(server.ID(), server.Addrs(), peerstore.RecentlyConnectedAddrTTL)
	}}
	discreetNotifiee{likeIdentify}.Disconnected(caller.host.swarm, caller.host.swarm.ConnsToPeer(server.ID())[0])
	peers.UpdateAddrs(server.ID(), peerstore.TempAddrTTL, 0) // as when that time has passed
	if left := peers.Addrs(server.ID()); len(left) > 0 {
		t.Errorf("%v would be dialled for longer", left)
	}
}

// The addresses here are only compared, never dialled.
func TestWhichConnectionsHelpToPunchHoles(t *testing.T) {
	const private, public = "/ip4/10.0.0.1/tcp/1", "/ip4/11.0.0.1/tcp/1"
	for _, c := range []struct {
		local, remote string
		want          bool
	}{
		{loopbackTCP, loopbackTCP, false},
		{private, private, false},
		{public, public, false},
		{public, private, false},
		{private, public, true},
		{"/ip4/0.0.0.0/udp/1/quic-v1", "/ip4/11.0.0.1/udp/1/quic-v1", true},
		{private, private + "/p2p-circuit", true},
	} {
		if got := helpsPunching(ma.StringCast(c.local), ma.StringCast(c.remote)); got != c.want {
			t.Errorf("from %s to %s: %t", c.local, c.remote, got)
		}
	}
}
