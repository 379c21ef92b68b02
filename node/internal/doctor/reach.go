package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/mesh"
)

// mostHelpers is how many members are asked to dial back.
const mostHelpers = 3

// CheckReach finds whether a running peer can be dialled, with the help of some members.
func CheckReach(ctx context.Context, on *mesh.Mesh, members []peer.AddrInfo) Finding {
	finding := Finding{Kind: OK, Subject: on.ID().String()}
	if relays := on.Relays(); len(relays) > 0 {
		finding.Detail = fmt.Sprintf("this peer cannot be dialled directly, and is reached through the relay %s", relays[0])
		return finding
	}
	reach, asked := askDialBack(ctx, on, members)
	switch {
	case reach.Dialled != nil:
		finding.Detail = fmt.Sprintf("another machine dialled this peer at %s", reach.Dialled)
	case asked:
		finding.Kind = NotDialable
		finding.Detail = fmt.Sprintf("this peer is not dialable from outside: a member sees it as %s, and could not open a TCP connection to it", reach.Seen[0].Value())
		finding.Fix = "open or forward its port and name that with --announce, or run a member that all can dial with --relay"
	case len(address.WithoutLoopback([]peer.AddrInfo{{ID: on.ID(), Addrs: on.Addrs()}})) == 0:
		finding.Kind, finding.Detail = Note, "this peer listens only on loopback, so no other machine can dial it"
	default:
		finding.Kind, finding.Detail = Note, "no member on another machine answered, so whether this peer can be dialled was not checked"
	}
	return finding
}

// askDialBack has a few members on other machines dial this peer. A failure
// counts for more than a success: the one may be from behind the same router.
func askDialBack(ctx context.Context, on *mesh.Mesh, members []peer.AddrInfo) (reach mesh.Reach, asked bool) {
	helpers := slices.DeleteFunc(address.Merge(members), func(p peer.AddrInfo) bool {
		return p.ID == on.ID() || on.OnThisHost(p.ID, slices.ContainsFunc(p.Addrs, mesh.IsLoopback))
	})
	for _, helper := range helpers[:min(len(helpers), mostHelpers)] {
		seen, err := on.DialBack(ctx, helper)
		if err != nil {
			continue
		}
		if reach, asked = seen, true; reach.Dialled == nil {
			break
		}
	}
	return reach, asked
}
