package mesh

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"

	"github.com/orthant/orthant/node/internal/routine"
)

// remakeEarlyCircuits closes, each when it is idle, the relayed connections from before this peer
// knew its public address. libp2p tries to punch a hole only as a connection opens, so those would
// stay relayed for good. The next call makes a new one.
func (m *Mesh) remakeEarlyCircuits(protocols event.Subscription) {
	// The grace takes in connections that were opening at that moment.
	if !m.awaitPunching(protocols) || !routine.Sleep(m.ctx, grace) {
		return
	}
	early := slices.DeleteFunc(m.host.Network().Conns(), func(c network.Conn) bool { return !IsRelayed(c.RemoteMultiaddr()) })
	for ; len(early) > 0; early = slices.DeleteFunc(early, network.Conn.IsClosed) {
		for _, spare := range m.spareConns(grace) {
			if slices.Contains(early, spare.conn) {
				spare.close()
			}
		}
		if !routine.Sleep(m.ctx, grace) {
			return
		}
	}
}

// awaitPunching returns true once libp2p can punch holes, which it shows by serving the protocol.
func (m *Mesh) awaitPunching(protocols event.Subscription) bool {
	defer protocols.Close()
	for !slices.Contains(m.host.Mux().Protocols(), holepunch.Protocol) {
		select {
		case <-m.ctx.Done():
			return false
		case <-protocols.Out():
		}
	}
	return true
}
