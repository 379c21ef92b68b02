package mesh

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

const (
	// connectTimeout is how long a probe waits for a host, and probeTimeout for the program on it.
	connectTimeout = time.Second
	probeTimeout   = 3 * time.Second
	// nobody is a well-formed peer ID that no key has.
	nobody peer.ID = "\x00\x06nobody"
)

// A place says on which machine a peer runs.
type place int

const (
	unseen place = iota
	here
	elsewhere
)

// A sighting is what connections have shown of where a peer is.
type sighting struct {
	place place
	// reached is the address at which the peer last answered a dial from here, or nil.
	reached ma.Multiaddr
}

// after takes in a new connection, which may be the only one with the peer.
func (s sighting) after(conn network.Conn, only bool) sighting {
	remote := conn.RemoteMultiaddr()
	if staysOnThisHost(conn) {
		s.place = here
	} else if only {
		s.place = elsewhere
	}
	if isTCP(remote) && conn.Stat().Direction == network.DirOutbound {
		s.reached = remote
	} else if only && (IsRelayed(remote) || !sameHost(remote, s.reached)) {
		s.reached = nil // it may have moved
	}
	return s
}

// locateEnds has the end that accepted a connection dial the other, in the
// background and once. The end that dialled knows where the other is already.
func (m *Mesh) locateEnds(conn network.Conn, other peer.AddrInfo) {
	m.mu.Lock()
	u := m.touch(other.ID)
	done := u.located == conn
	u.located = conn
	m.mu.Unlock()
	if done || IsRelayed(conn.RemoteMultiaddr()) || len(m.Listening()) == 0 {
		return
	}
	// If this fails, the peer's death is proved only by a refusal at every one of its addresses.
	m.Go(func(ctx context.Context) {
		if conn.Stat().Direction == network.DirOutbound {
			_, _ = m.DialBack(ctx, other)
			return
		}
		addrs, _ := resolve(ctx, other.Addrs)
		_, _ = m.locate(ctx, other.ID, slices.DeleteFunc(addrs, func(a ma.Multiaddr) bool { return !isTCP(a) }))
	})
}

// locate returns and remembers a TCP address at which a peer itself answers, or
// nil. It fails if this process could not try them all.
func (m *Mesh) locate(ctx context.Context, id peer.ID, addrs []ma.Multiaddr) (ma.Multiaddr, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	answers := probeEach(addrs, func(addr ma.Multiaddr) failure {
		answer := m.askWho(ctx, addr)
		if answer.actual == id {
			cancel()
		}
		return answer
	})
	if i := slices.IndexFunc(answers, func(f failure) bool { return f.actual == id }); i >= 0 {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.touch(id).sighting.reached = addrs[i]
		return addrs[i], nil
	}
	if slices.ContainsFunc(answers, func(f failure) bool { return f.fault == NoDescriptors }) {
		return nil, &DialError{Fault: NoDescriptors}
	}
	return nil, nil
}

// askWho finds out which peer answers at an address. It dials the ID nobody, so the handshake fails once the other side
// has proved its own ID, and leaves that side no connection that it might put to use.
func (m *Mesh) askWho(ctx context.Context, addr ma.Multiaddr) failure {
	conn, err := m.prober.Dial(ctx, addr, nobody)
	if err == nil {
		conn.Close()
		return failure{addr: addr, fault: NoAnswer}
	}
	return failureOf(addr, err)
}

// listenAt connects to an address at which no handshake came about, and waits for a byte. A peer that is running speaks
// first, whatever its swarm key, so a byte means that the keys differ.
func listenAt(ctx context.Context, addr ma.Multiaddr) Fault {
	kind, hostPort, err := manet.DialArgs(addr)
	if err != nil || !isTCP(addr) {
		return NoAnswer
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, kind, hostPort)
	if err != nil {
		return NoAnswer
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return Mute
	}
	return WrongSwarmKey
}

// probeEach probes all the addresses at once.
func probeEach[T any](addrs []ma.Multiaddr, probe func(ma.Multiaddr) T) []T {
	results := make([]T, len(addrs))
	var probes sync.WaitGroup
	for i, addr := range addrs {
		probes.Go(func() { results[i] = probe(addr) })
	}
	probes.Wait()
	return results
}
