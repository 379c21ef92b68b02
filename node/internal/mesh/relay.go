package mesh

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/pb"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"
)

// tetherProtocol is a stream that carries nothing. While it is open the relay
// keeps the connection, and when it ends the hidden peer knows at once that
// its reservation has gone.
const tetherProtocol protocol.ID = "/orthant/tether/1"

const (
	// MaxHiddenPeers is how many peers one relay serves.
	MaxHiddenPeers = 1024
	// maxCircuits is how many relayed connections one peer may have at a relay.
	maxCircuits = 256
	// In an open fleet anyone may use a relay, so each circuit is bounded.
	openCircuitTime  = time.Hour
	openCircuitBytes = 1 << 30

	// reservationLife is long because libp2p compares it with the hidden
	// peer's wall clock. A reservation ends with its connection anyway.
	reservationLife = 48 * time.Hour
	renewEvery      = 2 * time.Minute
	reserveTimeout  = 10 * time.Second
	circuitAddrs    = 2
)

// ServeRelay carries connections to peers that cannot be dialled, until Close.
func (m *Mesh) ServeRelay() error { return m.serveRelay(m.relayResources()) }

func (m *Mesh) relayResources() relay.Resources {
	resources := relay.Resources{
		ReservationTTL:        reservationLife,
		MaxReservations:       MaxHiddenPeers,
		MaxReservationsPerIP:  MaxHiddenPeers,
		MaxReservationsPerASN: MaxHiddenPeers,
		MaxCircuits:           maxCircuits,
		BufferSize:            16 << 10,
	}
	if m.config.SwarmKey == nil {
		resources.Limit = &relay.RelayLimit{Duration: openCircuitTime, Data: openCircuitBytes}
	}
	return resources
}

func (m *Mesh) serveRelay(resources relay.Resources) error {
	service, err := relay.New(m.host, relay.WithResources(resources), relay.WithMetricsTracer(relayReporter{m}))
	if err != nil {
		return err
	}
	m.handleRemote(tetherProtocol, func(s network.Stream) {
		defer m.Hold(s.Conn().RemotePeer())()
		awaitEnd(s)
	})
	m.spawn(func() {
		<-m.ctx.Done()
		service.Close()
	})
	return nil
}

var hiddenPeerLimit = limit{"hidden peers on one relay", MaxHiddenPeers}

// A relayReporter tells the user what libp2p's relay refuses in silence. It is not told to whom.
type relayReporter struct{ mesh *Mesh }

func (r relayReporter) ReservationRequestHandled(status pb.Status) {
	if status == pb.Status_RESERVATION_REFUSED {
		r.mesh.Refused("", hiddenPeerLimit.value, hiddenPeerLimit.name)
	}
}

func (r relayReporter) ConnectionRequestHandled(status pb.Status) {
	if status == pb.Status_RESOURCE_LIMIT_EXCEEDED {
		r.mesh.Refused("", maxCircuits, "relayed connections of one peer")
	}
}

func (relayReporter) RelayStatus(bool)               {}
func (relayReporter) ConnectionOpened()              {}
func (relayReporter) ConnectionClosed(time.Duration) {}
func (relayReporter) ReservationAllowed(bool)        {}
func (relayReporter) ReservationClosed(int)          {}
func (relayReporter) BytesTransferred(int)           {}

// awaitEnd returns when a tether ends, or carries a byte, which it never should.
func awaitEnd(tether io.Reader) { _, _ = tether.Read(make([]byte, 1)) }

// Tether makes this peer dialable through a relay, and keeps it so until ctx
// ends or the relay is lost. It calls changed whenever Addrs has changed.
func (m *Mesh) Tether(ctx context.Context, via peer.AddrInfo, changed func()) error {
	opening, cancel := context.WithTimeout(ctx, reserveTimeout)
	defer cancel()
	s, err := m.Open(opening, via, tetherProtocol)
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	go func() {
		awaitEnd(s)
		close(ended)
	}()
	defer func() {
		s.Close()
		<-ended
	}()
	if err := m.reserve(ctx, via); err != nil {
		return err
	}
	m.setCircuits(via.ID, circuitsThrough(via))
	changed()
	defer changed()
	defer m.setCircuits(via.ID, nil)
	for err == nil {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-ended:
			err = errors.New("the connection to the relay was lost")
		case <-time.After(renewEvery):
			err = m.reserve(ctx, via)
		}
	}
	return err
}

func (m *Mesh) reserve(ctx context.Context, via peer.AddrInfo) error {
	ctx, cancel := context.WithTimeout(ctx, reserveTimeout)
	defer cancel()
	_, err := client.Reserve(ctx, m.host, via)
	if refusal, ok := errors.AsType[client.ReservationError](err); ok && refusal.Status == pb.Status_RESERVATION_REFUSED {
		return hiddenPeerLimit
	}
	return err
}

func circuitsThrough(via peer.AddrInfo) []ma.Multiaddr {
	suffix := ma.StringCast("/p2p/" + via.ID.String() + "/p2p-circuit")
	var circuits []ma.Multiaddr
	for _, addr := range via.Addrs {
		if !IsRelayed(addr) && len(circuits) < circuitAddrs {
			circuits = append(circuits, slices.Concat(addr, suffix))
		}
	}
	return circuits
}

func (m *Mesh) setCircuits(via peer.ID, circuits []ma.Multiaddr) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.circuits[via] = circuits; circuits == nil {
		delete(m.circuits, via)
	}
}

// Relays returns the peers through which this one can be dialled.
func (m *Mesh) Relays() []peer.ID {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.circuits))
}
