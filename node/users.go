package node

import (
	"context"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/guard"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/node/internal/rpc"
)

// hasAuthority reports whether the fleet was made with [Init]. It is known once the folder is open.
func (n *Node) hasAuthority() bool { return n.guard != nil }

// users is nil in a fleet with no authority.
func (n *Node) users() tier.Users {
	if !n.hasAuthority() {
		return nil
	}
	return n.guard
}

// openCertificate comes once the swarm key is known. A token that the folder has not used is redeemed first.
func (n *Node) openCertificate() (err error) {
	w := &n.way
	if n.testbed != nil {
		return nil
	}
	if n.guard, err = w.GuardOf(w.KeysToTry()[0]); n.guard == nil {
		return err
	}
	if hosts := w.HostsOf(w.KeysToTry()[0]); n.role == roleVisitor && w.Token != nil {
		w.Bootstrap = address.Merge(slices.Concat(w.Bootstrap, hosts))
	} else if n.role == rolePeer && len(w.Book) == 0 {
		w.Book = hosts
	}
	return nil
}

// catchUp comes before the peer listens, and so before anybody can bring it work.
func (n *Node) catchUp(ctx context.Context) error {
	if !n.hasAuthority() || n.role != rolePeer {
		return nil
	}
	return n.way.CatchUp(ctx, n.guard)
}

// checkStanding fails once this folder's certificate is known to be revoked.
func (n *Node) checkStanding() error {
	if !n.hasAuthority() {
		return nil
	}
	if err := n.guard.Self().Check(); err != nil {
		return rpc.Invalid(err)
	}
	return nil
}

// serveRegister comes after the tiers, whose work it ends when its user is revoked.
func (n *Node) serveRegister(context.Context) error {
	if !n.hasAuthority() {
		return nil
	}
	changed := make(chan struct{}, 1)
	n.guard.Serve(n.mesh, func() { routine.Wake(changed) })
	n.tasks.Go(func() { guard.KeepExpelling(n.ctx, changed, n.expel) })
	return nil
}

// expel ends the work of revoked members, and this peer if it is one. It reports whether some may be left.
func (n *Node) expel() (left bool) {
	if err := n.checkStanding(); err != nil {
		n.standing.Fail(err)
	}
	revoked := func(submitter peer.ID) bool { return n.guard.Member(submitter).RevokedBy != "" }
	if n.tiers.serviceNode != nil {
		n.tiers.serviceNode.Expel(revoked)
	}
	return !n.role.transient() && n.tiers.requests.Expel(revoked)
}

// checkVouches says why this peer cannot speak for its machine's logins, if it cannot.
func (n *Node) checkVouches() error {
	if n.hasAuthority() && !n.guard.Self().Logins {
		return errors.New("this peer may not speak for its machine's logins; have it join with a token from `orthant invite --machine --logins`")
	}
	return nil
}

// vouch makes a key known to the fleet as that of one of this machine's logins. It costs little after the first time.
func (n *Node) vouch(login string, key peer.ID) error {
	if !n.hasAuthority() {
		return nil
	}
	return n.guard.Vouch(n.ctx, login, key)
}
