package mesh

import (
	"context"
	"syscall"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	manet "github.com/multiformats/go-multiaddr/net"
)

// A tuningUpgrader sets the options of each TCP socket, after libp2p has set its own.
type tuningUpgrader struct{ transport.Upgrader }

func (u tuningUpgrader) Upgrade(ctx context.Context, t transport.Transport, conn manet.Conn, dir network.Direction, id peer.ID, scope network.ConnManagementScope) (transport.CapableConn, error) {
	tune(conn)
	return u.Upgrader.Upgrade(ctx, t, conn, dir, id, scope)
}

func (u tuningUpgrader) UpgradeGatedMaListener(t transport.Transport, l transport.GatedMaListener) transport.Listener {
	return u.Upgrader.UpgradeGatedMaListener(t, tuningListener{l})
}

type tuningListener struct{ transport.GatedMaListener }

func (l tuningListener) Accept() (manet.Conn, network.ConnManagementScope, error) {
	conn, scope, err := l.GatedMaListener.Accept()
	if err == nil {
		tune(conn)
	}
	return conn, scope, err
}

// tune only saves packets, so a socket that refuses it is used as it is.
func tune(conn manet.Conn) {
	socket, ok := conn.(interface {
		syscall.Conn
		SetKeepAlive(bool) error
	})
	if !ok {
		return
	}
	_ = socket.SetKeepAlive(false) // checkSilent does that work
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(delayAcks)
	}
}
