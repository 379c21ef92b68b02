package mesh

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// ErrOwnerOnly means that a protocol is not served to logins.
var ErrOwnerOnly = errors.New("the protocol is not served to logins")

// OpenToLogins lets the machine's logins reach a protocol's handler, which must then give a caller no more than is that caller's.
func (m *Mesh) OpenToLogins(p protocol.ID) { m.forLogins.Store(p, struct{}{}) }

// ServeLogin is ServeLocal for a stream of a login's, which the handler sees as coming from that login's key.
func (m *Mesh) ServeLogin(login peer.ID, p protocol.ID, s Stream) error {
	if _, open := m.forLogins.Load(p); !open {
		return ErrOwnerOnly
	}
	return m.serveFrom(login, p, s)
}
