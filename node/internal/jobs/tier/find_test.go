package tier

import (
	"strings"
	"testing"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
)

func TestAnOldPeerIsPassedOverOnlyWhileAnotherKeeperLeads(t *testing.T) {
	j := &spec.Job{Submitter: "trusted", RequestManager: "first"}
	p := &Peer{}
	var old overlay.Match
	old.Contact.ID = "trusted"
	recent := old
	recent.Edition = wire.EditionKeeps
	if why := p.Unsuitable(j.LedBy("second"), old); !strings.Contains(why.GetDetail(), "another keeper leads") {
		t.Errorf("got %v", why)
	}
	for _, why := range []*wire.Waiting{p.Unsuitable(j, old), p.Unsuitable(j.LedBy("first"), old), p.Unsuitable(j.LedBy("second"), recent)} {
		if why != nil {
			t.Error(why)
		}
	}
}
