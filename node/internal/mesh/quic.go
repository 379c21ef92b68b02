package mesh

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"os"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	quictransport "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/quic-go/quic-go"
)

func (m *Mesh) addQUIC(h *assembledHost) error {
	quietQUIC()
	secret, err := m.config.Key.Raw()
	if err != nil {
		return err
	}
	// These are the keys that libp2p.New derives. They outlast the process, so that
	// a restarted peer can tell others that their connections with it have ended.
	resetKey, resetErr := hkdf.Key(sha256.New, secret, nil, "libp2p quic stateless reset key", len(quic.StatelessResetKey{}))
	tokenKey, tokenErr := hkdf.Key(sha256.New, secret, nil, "libp2p quic token generator key", len(quic.TokenGeneratorKey{}))
	if err := errors.Join(resetErr, tokenErr); err != nil {
		return err
	}
	resources := h.swarm.ResourceManager()
	sockets, err := quicreuse.NewConnManager(quic.StatelessResetKey(resetKey), quic.TokenGeneratorKey(tokenKey),
		quicreuse.VerifySourceAddress(resources.VerifySourceAddress),
		quicreuse.ConnContext(func(ctx context.Context, caller *quic.ClientInfo) (context.Context, error) {
			return countCaller(ctx, resources, caller)
		}))
	if err != nil {
		return err
	}
	h.parts = append(h.parts, sockets)
	transport, err := quictransport.NewTransport(m.config.Key, sockets, nil, m.gater(), resources)
	if err != nil {
		return err
	}
	return h.swarm.AddTransport(transport)
}

// countCaller holds a QUIC connection to the limits from its first packet, before it costs a handshake.
func countCaller(ctx context.Context, resources network.ResourceManager, caller *quic.ClientInfo) (context.Context, error) {
	from, err := quicreuse.ToQuicMultiaddr(caller.RemoteAddr, quic.Version1)
	if err != nil {
		return ctx, err
	}
	scope, err := resources.OpenConnection(network.DirInbound, false, from)
	if err != nil {
		return ctx, err
	}
	context.AfterFunc(ctx, scope.Done)
	return network.WithConnManagementScope(ctx, scope), nil
}

// quietQUIC stops quic-go from printing, past our log, that it wants larger UDP
// buffers. It has no other switch, and bulk data goes by TCP.
var quietQUIC = sync.OnceFunc(func() { _ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") })
