package post

import (
	"context"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
)

// oneMachine makes each key but "machine" a user of its own.
type oneMachine struct{ tier.Users }

func (oneMachine) UserOf(id peer.ID) string { return string(id) }
func (oneMachine) IsHost(id peer.ID) bool   { return id == "machine" }

func TestAnotherUsersPeerIsNoCandidateWhateverItClaims(t *testing.T) {
	claims := func(context.Context, overlay.Query) (result overlay.Result, _ error) {
		for _, id := range []overlay.ID{"first", "machine", "second"} {
			match := overlay.Match{Contact: overlay.Contact{ID: id}}
			match.Edition = wire.Edition
			result.Matches = append(result.Matches, match)
		}
		return result, nil
	}
	o := &Office{config: Config{Peer: &tier.Peer{Users: oneMachine{}, Lookup: claims}}}
	if found := o.lookUp(t.Context(), "first"); len(found) != 2 || found[0].Peer.GetId() != "first" || found[1].Peer.GetId() != "machine" {
		t.Errorf("got %v", found)
	}
}
