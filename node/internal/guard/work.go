package guard

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// expelAgainAfter is the time between looks for the work of revoked members, while some is left.
const expelAgainAfter = time.Second

// Allows reports whether a submitter's work may run here. A user's peer takes only that user's.
// A host takes every member's, unless its owner has named some and not allowed all.
func (g *Guard) Allows(submitter peer.ID, named []peer.ID, all bool) bool {
	self, other := g.Self(), g.Member(submitter)
	switch {
	case other.Check() != nil:
		return false
	case other.User == self.User:
		return true
	case !self.IsHost():
		return false
	}
	return all || len(named) == 0 || slices.ContainsFunc(named, func(id peer.ID) bool { return g.UserOf(id) == other.User })
}

// KeepExpelling calls expel at once and after each change of the register, until it reports that no revoked member's work is left.
func KeepExpelling(ctx context.Context, changed <-chan struct{}, expel func() (left bool)) {
	// Each change gets a second look, which finds what was let in just before it.
	for fresh := true; ; {
		var again <-chan time.Time
		if expel() || fresh {
			again = time.After(expelAgainAfter)
		}
		select {
		case <-changed:
			fresh = true
		case <-again:
			fresh = false
		case <-ctx.Done():
			return
		}
	}
}
