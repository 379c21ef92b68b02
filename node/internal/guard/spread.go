package guard

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/mesh"
)

// registerProtocol passes new entries to each peer that is connected. The others get them in their next handshake.
const registerProtocol protocol.ID = "/orthant/register/1"

const (
	// tellTimeout bounds one update. It is sent again for as long as the connection lasts.
	tellTimeout = 10 * time.Second
	retryEvery  = time.Second
	// spreadPatience is how long a user waits for the peers that are connected.
	spreadPatience = time.Second
	// forgetAfter is how long after its handshake a peer with no connection is forgotten. The connection shows only
	// after the handshake, and a peer that was forgotten in between would be neither told of entries nor cut off.
	forgetAfter = time.Minute
)

// Serve keeps a mesh's connections in step with the register until the mesh closes, and cuts those of revoked members.
// It calls onChange after the register has grown.
func (g *Guard) Serve(m *mesh.Mesh, onChange func()) {
	g.mu.Lock()
	g.mesh = m
	g.met[m.ID()] = &admittedPeer{key: g.issuer.Self}
	seen := g.issuer.Len()
	g.mu.Unlock()
	m.Handle(registerProtocol, g.hear)
	// An entry may arrive between a peer's handshake and its connection.
	m.Host().Network().Notify(&network.NotifyBundle{ConnectedF: func(network.Network, network.Conn) { g.wake() }})
	m.Go(func(ctx context.Context) {
		for {
			g.tellAll()
			g.mu.Lock()
			grown := g.issuer.Len() > seen
			seen = g.issuer.Len()
			g.mu.Unlock()
			if grown {
				onChange()
			}
			select {
			case <-g.changed:
			case <-ctx.Done():
				return
			}
		}
	})
}

func (g *Guard) hear(from peer.ID, s mesh.Stream) {
	update := &authority.Update{}
	if g.mesh.ReceiveOpening(s, update, g.updateLimit(from), tellTimeout) == nil {
		g.takeUpdate(from, update)
		_ = s.SetWriteDeadline(time.Now().Add(tellTimeout))
		_ = mesh.Send(s, &authority.Update{})
	}
}

// tellAll sends each connected peer what it lacks, and returns the updates that are on their way.
func (g *Guard) tellAll() (telling []chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for id, met := range g.met {
		switch {
		case g.mesh == nil || id == g.mesh.ID():
		case !g.mesh.Connected(id):
			if time.Since(met.at) > forgetAfter {
				delete(g.met, id)
			}
		case g.issuer.Member(met.key).Check() != nil:
			m := g.mesh
			m.Go(func(context.Context) { _ = m.Host().Network().ClosePeer(id) })
		case met.telling == nil && met.told < g.issuer.Len():
			met.telling = make(chan struct{})
			entries := g.issuer.Since(met.told)
			g.mesh.Go(func(ctx context.Context) { g.tell(ctx, id, met, entries) })
			fallthrough
		case met.telling != nil:
			telling = append(telling, met.telling)
		}
	}
	return telling
}

func (g *Guard) tell(ctx context.Context, id peer.ID, met *admittedPeer, entries [][]byte) {
	err := g.send(ctx, id, entries)
	g.mu.Lock()
	if err == nil {
		met.told += len(entries)
	}
	close(met.telling)
	met.telling = nil
	g.mu.Unlock()
	if err != nil {
		time.AfterFunc(retryEvery, g.wake)
	} else {
		g.wake()
	}
}

func (g *Guard) send(ctx context.Context, id peer.ID, entries [][]byte) error {
	ctx, cancel := context.WithTimeout(ctx, tellTimeout)
	defer cancel()
	s, err := g.mesh.Open(ctx, peer.AddrInfo{ID: id}, registerProtocol)
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.Close() })()
	if err := mesh.Send(s, &authority.Update{Entries: entries}); err != nil {
		return err
	}
	return mesh.Receive(s, &authority.Update{}, maxCall)
}

// Spread waits a moment for the connected peers to get the register as it is now, and returns how many hosts have it.
func (g *Guard) Spread(ctx context.Context) (hosts int) {
	ctx, cancel := context.WithTimeout(ctx, spreadPatience)
	defer cancel()
	g.mu.Lock()
	wanted := g.issuer.Len()
	g.mu.Unlock()
	// A peer has one update on its way at a time, so the first round may only wait for older ones to end.
	for range 2 {
		for _, arrived := range g.tellAll() {
			select {
			case <-arrived:
			case <-ctx.Done():
			}
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for id, met := range g.met {
		if met.told >= wanted && met.key == id && g.issuer.Member(id).IsHost() {
			hosts++
		}
	}
	return hosts
}
