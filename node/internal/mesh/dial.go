package mesh

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/orthant/orthant/node/internal/routine"
)

const (
	// redialEvery is how often a dial tries again the addresses that have
	// failed, while it waits for one that is silent.
	redialEvery = 500 * time.Millisecond
	// otherRouteGrace is how long the other addresses have to answer, once the
	// one at which a peer was reached has refused. Only that route may be gone.
	otherRouteGrace = time.Second
)

// Connect makes sure that there is a connection with a peer whose death
// matters. It also has the end that was dialled learn where the other can be
// reached, so that each can later tell [ErrRefused] from silence.
func (m *Mesh) Connect(ctx context.Context, to peer.AddrInfo) error {
	conn, err := m.dial(ctx, to)
	if err == nil {
		m.locateEnds(conn, to)
	}
	return err
}

// Diagnose connects when a failure will be shown to the user. A wrong swarm key
// and a frozen peer both look like silence, so it then listens at each port.
func (m *Mesh) Diagnose(ctx context.Context, to peer.AddrInfo, patience time.Duration) error {
	dialing, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := m.dial(dialing, to)
	if failed, ok := errors.AsType[*DialError](err); ok && failed.Fault < WrongSwarmKey {
		for i, fault := range probeEach(failed.silent, func(addr ma.Multiaddr) Fault { return listenAt(ctx, addr) }) {
			if fault > failed.Fault {
				failed.Fault, failed.Addr = fault, failed.silent[i]
			}
		}
	}
	return err
}

func (m *Mesh) dial(ctx context.Context, to peer.AddrInfo) (network.Conn, error) {
	if m.ctx.Err() != nil {
		return nil, ErrClosed
	}
	if m.Connected(to.ID) {
		if conn, err := m.host.Network().DialPeer(ctx, to.ID); err == nil {
			return conn, nil
		}
	}
	m.host.Peerstore().AddAddrs(to.ID, to.Addrs, peerstore.TempAddrTTL)
	d := m.startDialling(to.ID)
	if d == nil {
		return nil, ErrClosed
	}
	known := m.evidenceOf(ctx, to)
	conn, err := m.awaitDial(ctx, d, known)
	if err == nil {
		return conn, nil
	}
	known.failures = m.failuresOf(d)
	return nil, known.explain(err)
}

// A dialling is one caller's dial of all of a peer's addresses. It may outlive the call.
type dialling struct {
	peer      peer.ID
	ctx       context.Context
	abandon   context.CancelFunc
	connected chan network.Conn // whichever end dialled
	ended     chan error
	failed    chan struct{} // failures has changed
	failures  []failure     // the latest at each address; under Mesh.mu
}

// startDialling returns nil if the mesh has closed.
func (m *Mesh) startDialling(id peer.ID) *dialling {
	if !m.enter() {
		return nil
	}
	d := &dialling{peer: id, connected: make(chan network.Conn, 1), ended: make(chan error, 1), failed: make(chan struct{}, 1)}
	d.ctx, d.abandon = context.WithCancel(m.ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.diallings[id] = append(m.diallings[id], d)
	go func() {
		defer m.tasks.Done()
		if conn, err := m.dialAfresh(d.ctx, id); err != nil {
			d.ended <- err
		} else {
			routine.Offer(d.connected, conn)
		}
		d.abandon()
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.diallings[id] = slices.DeleteFunc(m.diallings[id], func(other *dialling) bool { return other == d }); len(m.diallings[id]) == 0 {
			delete(m.diallings, id)
		}
	}()
	return d
}

// awaitDial waits for a connection, for every address to fail, or for proof that the peer is gone.
func (m *Mesh) awaitDial(ctx context.Context, d *dialling, known evidence) (network.Conn, error) {
	redial := time.NewTicker(redialEvery)
	defer redial.Stop()
	var graceOver <-chan time.Time
	for {
		select {
		case conn := <-d.connected:
			return conn, nil
		case err := <-d.ended:
			if len(d.connected) == 0 {
				return nil, err
			}
		case <-ctx.Done():
			d.abandon()
			return nil, ctx.Err()
		case <-d.failed:
			if known.failures = m.failuresOf(d); graceOver == nil && known.refusedWhereReached() {
				graceOver = time.After(otherRouteGrace)
			}
		case <-graceOver:
			// The dials go on, so that a live peer on a slow route is connected for the next call.
			return nil, errors.New("the other addresses have not answered")
		case <-redial.C:
			if len(known.failures) > 0 {
				m.spawn(func() { _, _ = m.dialAfresh(d.ctx, d.peer) })
			}
		}
	}
}

func (m *Mesh) failuresOf(d *dialling) []failure {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(d.failures)
}

// endDiallings gives a new connection to those who dial its peer. The caller holds m.mu.
func (m *Mesh) endDiallings(conn network.Conn) {
	for _, d := range m.diallings[conn.RemotePeer()] {
		routine.Offer(d.connected, conn)
		// Only an outbound connection ends the dial. If an inbound one did, two peers that dial each other could each
		// abandon the connection that the other has just taken.
		if conn.Stat().Direction == network.DirOutbound {
			d.abandon()
		}
	}
}

// dialAfresh ignores libp2p's back-off, which would hide a restarted peer. Callers pace themselves.
func (m *Mesh) dialAfresh(ctx context.Context, id peer.ID) (network.Conn, error) {
	m.clearBackoff(id)
	return m.host.Network().DialPeer(ctx, id)
}

func (m *Mesh) clearBackoff(id peer.ID) { m.host.Network().(*swarm.Swarm).Backoff().Clear(id) }

// evidenceOf gathers what is known of a peer before any of its addresses has failed.
func (m *Mesh) evidenceOf(ctx context.Context, to peer.AddrInfo) evidence {
	known := evidence{self: m.ID(), ownIPs: machineIPs.get()}
	known.addrs, known.unresolved = resolve(ctx, to.Addrs)
	m.mu.Lock()
	defer m.mu.Unlock()
	known.sighting = m.touch(to.ID).sighting
	return known
}

// resolve replaces the names in direct addresses by IP addresses, and sets apart those that have none.
func resolve(ctx context.Context, addrs []ma.Multiaddr) (resolved, unresolved []ma.Multiaddr) {
	for _, addr := range addrs {
		if IsRelayed(addr) || !madns.Matches(addr) {
			resolved = append(resolved, addr)
		} else if found, _ := madns.Resolve(ctx, addr); len(found) > 0 {
			resolved = append(resolved, found...)
		} else {
			unresolved = append(unresolved, addr)
		}
	}
	return resolved, unresolved
}

// rankAddrs dials loopback first and relays last. It leaves out QUIC where the
// same host also offers TCP, which is cheaper and shows at once that a peer
// has died.
func rankAddrs(addrs []ma.Multiaddr) []network.AddrDelay {
	const (
		otherHostDelay = 30 * time.Millisecond
		relayDelay     = 200 * time.Millisecond
	)
	hasLoopback := slices.ContainsFunc(addrs, manet.IsIPLoopback)
	hasDirect := slices.ContainsFunc(addrs, func(a ma.Multiaddr) bool { return !IsRelayed(a) })
	var ranked []network.AddrDelay
	for _, addr := range addrs {
		twin := func(a ma.Multiaddr) bool { return isTCP(a) && a[0].Equal(&addr[0]) }
		var delay time.Duration
		switch {
		case IsRelayed(addr):
			if hasDirect {
				delay = relayDelay
			}
		case !isTCP(addr) && slices.ContainsFunc(addrs, twin):
			continue
		case hasLoopback && !manet.IsIPLoopback(addr):
			delay = otherHostDelay
		}
		ranked = append(ranked, network.AddrDelay{Addr: addr, Delay: delay})
	}
	return ranked
}

// A gate lets through the connections with the peers that it accepts.
type gate func(peer.ID) bool

func (g gate) InterceptPeerDial(id peer.ID) bool            { return g(id) }
func (g gate) InterceptAddrDial(peer.ID, ma.Multiaddr) bool { return true }
func (g gate) InterceptAccept(network.ConnMultiaddrs) bool  { return true }

func (g gate) InterceptSecured(_ network.Direction, id peer.ID, _ network.ConnMultiaddrs) bool {
	return g(id)
}

func (g gate) InterceptUpgraded(conn network.Conn) (bool, control.DisconnectReason) {
	return g(conn.RemotePeer()), 0
}

// CutUnreachable closes the connections that Config.Reaches no longer allows.
func (m *Mesh) CutUnreachable() {
	for _, conn := range m.host.Network().Conns() {
		if !m.config.Reaches(conn.RemotePeer()) {
			conn.Close()
		}
	}
}

// Connected reports whether there is a connection with a peer.
func (m *Mesh) Connected(id peer.ID) bool { return len(m.host.Network().ConnsToPeer(id)) > 0 }
