package tier

import (
	"context"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/mesh/meshtest"
	"github.com/orthant/orthant/overlay"
)

// namedKeys has no host but the key "machine".
type namedKeys struct {
	Users
	names map[peer.ID]string
}

func (k namedKeys) UserOf(id peer.ID) string { return k.names[id] }
func (k namedKeys) IsHost(id peer.ID) bool   { return id == "machine" }

func TestALookupFindsNoOtherUsersPeerWhateverThatClaims(t *testing.T) {
	// The job trusts its request manager, so only the authority stands in the way.
	for claimant, found := range map[peer.ID]bool{"machine": true, "laptop": true, "other": false, "stranger": false} {
		p := &Peer{Users: namedKeys{names: map[peer.ID]string{"desktop": "first", "laptop": "first", "other": "second"}}}
		p.Lookup = func(context.Context, overlay.Query) (overlay.Result, error) {
			return overlay.Result{Matches: []overlay.Match{{Contact: overlay.Contact{ID: overlay.ID(claimant)}}}}, nil
		}
		got := p.Find(t.Context(), &spec.Job{Submitter: "desktop", RequestManager: claimant}, overlay.Query{})
		if (len(got.Matches) == 1) != found || !found && !strings.Contains(got.Why.GetDetail(), "neither a machine") {
			t.Errorf("%s: got %+v", string(claimant), got)
		}
	}
}

func TestAPeerThatIsNotEntrustedIsSentNothingOfTheJob(t *testing.T) {
	other := meshtest.New(t)
	other.Handle(wire.LeaseProtocol, func(_ peer.ID, s mesh.Stream) {
		if mesh.Receive(s, &wire.Greeting{}, wire.MaxSmallMessage) == nil {
			_ = mesh.Send(s, &wire.Answer{})
		}
	})
	p := &Peer{Mesh: meshtest.New(t), Users: namedKeys{names: map[peer.ID]string{"one": "first", "two": "second", other.ID(): "second"}}}
	for submitter, entrusted := range map[peer.ID]bool{"one": false, "two": true} {
		link, _, err := p.Link(t.Context(), submitter, meshtest.Info(other), wire.LeaseProtocol, &wire.Greeting{Epoch: 1})
		if (err == nil) != entrusted || err != nil && !strings.Contains(err.Error(), notEntrusted) {
			t.Errorf("for %s: got %v", string(submitter), err)
		}
		link.Close()
	}
}
