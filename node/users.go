package node

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/base"
)

// hasAuthority reports whether the fleet was made with [Init]. It is known once the folder is open.
func (n *Node) hasAuthority() bool { return n.users() != nil }

// users is nil in a fleet with no authority.
func (n *Node) users() base.Users { return nil }

// checkVouches says why this peer cannot speak for its machine's logins, if it cannot.
func (n *Node) checkVouches() error { return nil }

// vouch makes a key known to the fleet as that of one of this machine's logins. It costs little after the first time.
func (n *Node) vouch(login string, key peer.ID) error { return nil }
