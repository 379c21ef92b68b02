package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/libp2p/go-libp2p/core/pnet"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/orthant/orthant/node/internal/mesh"
)

func (n *Node) startMesh(ctx context.Context) (err error) {
	switch n.role {
	case roleVisitor:
		err = n.visit(ctx)
	case roleAlone:
		// It listens nowhere, but may dial a peer that a job was handed to.
		n.settings.SwarmKey = n.settings.keysToTry()[0]
		n.mesh, err = n.settings.transientMesh(n.settings.SwarmKey)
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
		return invalid(err)
	}
	return nil
}

func (n *Node) meshConfig() mesh.Config {
	s := n.settings
	beyondLoopback := func(addr ma.Multiaddr) bool { return !manet.IsIPLoopback(addr) }
	config := mesh.Config{
		Key: n.ownerKey, SwarmKey: pnet.PSK(s.SwarmKey), Admit: admitterOf(n.guard), Announce: s.announce, Log: n.log,
		Exposed: len(s.listen) == 0 || slices.ContainsFunc(s.listen, beyondLoopback),
	}
	if n.testbed != nil {
		config.Pool, config.Reaches = n.testbed.pool, n.testbed.gate(n.owner)
	}
	return config
}

func (n *Node) listen() error {
	if len(n.settings.listen) == 0 {
		return n.listenEverywhere()
	}
	for _, addr := range n.settings.listen {
		if err := n.mesh.Listen(addr); err != nil {
			return fmt.Errorf("%w; choose another with --listen", err)
		}
	}
	return nil
}

// listenEverywhere needs TCP on IPv4. It adds the rest on the same port, where
// the host has them.
func (n *Node) listenEverywhere() error {
	on := func(format string, port uint16) error { return n.mesh.Listen(ma.StringCast(fmt.Sprintf(format, port))) }
	const required = "/ip4/0.0.0.0/tcp/%d"
	s := &n.settings
	if taken := on(required, s.port); taken != nil {
		if err := on(required, 0); err != nil {
			return errors.Join(taken, err)
		}
		n.log.Info("the last run's port is taken, so this one has another", "port", s.port)
	}
	port, err := strconv.ParseUint(n.mesh.Listening()[0][1].Value(), 10, 16)
	if err != nil {
		return err
	}
	s.port = uint16(port)
	optional := []string{"/ip6/::/tcp/%d"}
	if !n.closedFleet() {
		optional = append(optional, "/ip4/0.0.0.0/udp/%d/quic-v1", "/ip6/::/udp/%d/quic-v1")
	}
	for _, format := range optional {
		if err := on(format, s.port); err != nil {
			n.log.Debug("not listening", "error", err)
		}
	}
	return nil
}
