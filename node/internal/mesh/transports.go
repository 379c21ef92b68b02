package mesh

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/routine"
)

// libp2p tells how a dial went only once every address has failed, and until
// then gives each new caller the old failures. One silent address would thus
// hide both that a peer has died and that it is back. The transports here are
// libp2p's own, but pass on each failure as it happens.

// dialEnded passes a failure on to those who dial the peer, and returns the error to give libp2p.
func (m *Mesh) dialEnded(ctx context.Context, id peer.ID, addr ma.Multiaddr, err error) error {
	if err == nil || errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	f := failureOf(addr, err)
	m.mu.Lock()
	for _, d := range m.diallings[id] {
		d.failures = append(slices.DeleteFunc(d.failures, func(old failure) bool { return old.addr.Equal(addr) }), f)
		routine.Wake(d.failed)
	}
	m.mu.Unlock()
	if f.fault == NoDescriptors {
		routine.Offer(m.starved, err)
		return err // so that the cause survives when the peer was dialled as a relay
	}
	// This is the one error after which libp2p tries the address again for the next caller.
	return swarm.ErrDialBackoff
}

type tcpTransport struct {
	*tcp.TcpTransport
	mesh *Mesh
}

func (m *Mesh) addTCP(to *swarm.Swarm, upgrader transport.Upgrader) (err error) {
	resources := to.ResourceManager()
	m.prober, err = tcp.NewTCPTransport(upgrader, resources, nil, tcp.DisableReuseport(), tcp.WithConnectionTimeout(connectTimeout))
	if err != nil {
		return err
	}
	var options []tcp.Option
	if !m.config.Exposed {
		// Dialling from the listening port serves only to punch holes.
		options = append(options, tcp.DisableReuseport())
	}
	inner, err := tcp.NewTCPTransport(patientUpgrader{tuningUpgrader{upgrader}, m}, resources, nil, options...)
	if err != nil {
		return err
	}
	return to.AddTransport(tcpTransport{inner, m})
}

func (t tcpTransport) DialWithUpdates(ctx context.Context, addr ma.Multiaddr, id peer.ID, updates chan<- transport.DialUpdate) (transport.CapableConn, error) {
	conn, err := t.TcpTransport.DialWithUpdates(ctx, addr, id, updates)
	return conn, t.mesh.dialEnded(ctx, id, addr, err)
}

type circuitTransport struct {
	*client.Client
	mesh *Mesh
}

// addCircuits lets a host dial, and be dialled, through relays.
func (m *Mesh) addCircuits(h host.Host, upgrader transport.Upgrader) error {
	circuits, err := client.New(h, upgrader)
	if err != nil {
		return err
	}
	if err := h.Network().(*swarm.Swarm).AddTransport(circuitTransport{circuits, m}); err != nil {
		return err
	}
	circuits.Start()
	return h.Network().Listen(ma.StringCast("/p2p-circuit"))
}

func (t circuitTransport) Dial(ctx context.Context, addr ma.Multiaddr, id peer.ID) (transport.CapableConn, error) {
	// The relay has a back-off of its own, from when it was down.
	if text, err := addr.ValueForProtocol(ma.P_P2P); err == nil {
		relay, _ := peer.Decode(text) // an address holds only valid IDs
		t.mesh.clearBackoff(relay)
		defer t.mesh.Hold(relay)() // so that a dead connection with it is found out
	}
	conn, err := t.Client.Dial(ctx, addr, id)
	return conn, t.mesh.dialEnded(ctx, id, addr, err)
}

// A patientUpgrader makes listeners that last until they are closed. libp2p
// closes one at most errors, and the refusals that follow would pass for a death.
type patientUpgrader struct {
	transport.Upgrader
	mesh *Mesh
}

func (u patientUpgrader) GateMaListener(l manet.Listener) transport.GatedMaListener {
	return u.Upgrader.GateMaListener(patientListener{l, u.mesh})
}

type patientListener struct {
	manet.Listener
	mesh *Mesh
}

func (l patientListener) Accept() (manet.Conn, error) {
	const retryEvery = 100 * time.Millisecond
	for {
		conn, err := l.Listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		if files.Exhausted(err) {
			routine.Offer(l.mesh.starved, err)
		}
		time.Sleep(retryEvery)
	}
}
