package gossip

import (
	"context"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
)

// A view is the host as GossipSub sees it. GossipSub learns of peers from the network's list and
// from the event bus, so the view lists none and has a bus of its own. It also passes relayed
// connections off as direct ones, which GossipSub would otherwise ignore.
type view struct {
	host.Host
	bus           event.Bus
	introductions event.Emitter
}

func newView(h host.Host) (*view, error) {
	bus := eventbus.NewBus()
	emitter, err := bus.Emitter(new(event.EvtPeerProtocolsUpdated))
	return &view{Host: h, bus: bus, introductions: emitter}, err
}

func (v *view) introduce(id peer.ID) error {
	return v.introductions.Emit(event.EvtPeerProtocolsUpdated{Peer: id, Added: []protocol.ID{gossipProtocol}})
}

func (v *view) EventBus() event.Bus { return v.bus }

func (v *view) Network() network.Network { return viewedNetwork{v.Host.Network()} }

func (v *view) NewStream(ctx context.Context, id peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	const reason = "gossip"
	return v.Host.NewStream(network.WithNoDial(network.WithAllowLimitedConn(ctx, reason), reason), id, protocols...)
}

type viewedNetwork struct{ network.Network }

func (viewedNetwork) Peers() []peer.ID { return nil }

func (n viewedNetwork) Connectedness(id peer.ID) network.Connectedness {
	state := n.Network.Connectedness(id)
	if state == network.Limited {
		return network.Connected
	}
	return state
}
