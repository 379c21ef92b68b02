package node

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/joining"
)

// visit connects a visitor to its fleet.
func (n *Node) visit(ctx context.Context) (err error) {
	w := &n.way
	if n.settings.Lazy && w.KnowsKey() {
		n.mesh, err = w.TransientMesh(w.SwarmKey)
	} else if n.mesh, w.SwarmKey, err = w.Enter(ctx, w.Bootstrap); err == nil {
		w.PreferConnected(n.mesh, n.guard)
	}
	if err != nil {
		return cmp.Or(n.checkStanding(), err)
	}
	// Only now is it certain which fleet this is.
	if n.guard, err = w.GuardOf(w.SwarmKey); err != nil {
		return errors.Join(err, n.mesh.Close())
	}
	n.borrowTrust(ctx)
	return nil
}

// borrowTrust makes a visitor trust what the peer or testnet on its folder does.
func (n *Node) borrowTrust(ctx context.Context) {
	if n.closedFleet() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, joining.DialPatience)
	defer cancel()
	running, err := Connect(ctx, string(n.way.Folder))
	if err != nil {
		return
	}
	info, err := running.Info(ctx)
	if err != nil {
		return
	}
	trusted, _ := address.ParseEach("trusted peer", info.Trusted, address.ParseID) // the peer wrote them itself
	lists := *n.lists.Load()
	lists.trust = slices.Concat(lists.trust, trusted)
	n.lists.Store(&lists)
}
