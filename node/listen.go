package node

import (
	"context"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/pnet"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/orthant/orthant/node/internal/joining"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/reach"
	"github.com/orthant/orthant/node/internal/rpc"
)

func (n *Node) startMesh(ctx context.Context) (err error) {
	switch n.role {
	case roleVisitor:
		err = n.visit(ctx)
	case roleAlone:
		// It listens nowhere, but may dial a peer that a job was handed to.
		n.way.SwarmKey = n.way.KeysToTry()[0]
		n.mesh, err = n.way.TransientMesh(n.way.SwarmKey)
	default:
		n.mesh, err = mesh.New(n.meshConfig())
	}
	if err != nil {
		return err
	}
	n.onClose(n.mesh.Close)
	if n.role.transient() {
		return nil
	}
	if err := n.listen(); err != nil {
		return rpc.Invalid(err)
	}
	return nil
}

func (n *Node) meshConfig() mesh.Config {
	s := n.settings
	beyondLoopback := func(addr ma.Multiaddr) bool { return !manet.IsIPLoopback(addr) }
	config := mesh.Config{
		Key: n.ownerKey, SwarmKey: pnet.PSK(n.way.SwarmKey), Admit: joining.AdmitterOf(n.guard), Announce: s.announce, Log: n.log,
		Exposed: len(s.listen) == 0 || slices.ContainsFunc(s.listen, beyondLoopback),
	}
	if n.testbed != nil {
		config.Pool, config.Reaches = n.testbed.pool, n.testbed.gate(n.owner)
	}
	return config
}

func (n *Node) listen() (err error) {
	if len(n.settings.listen) == 0 {
		n.recalled.Port, err = reach.ListenEverywhere(n.mesh, n.recalled.Port, !n.closedFleet(), n.log)
		return err
	}
	for _, addr := range n.settings.listen {
		if err := n.mesh.Listen(addr); err != nil {
			return fmt.Errorf("%w; choose another with --listen", err)
		}
	}
	return nil
}
