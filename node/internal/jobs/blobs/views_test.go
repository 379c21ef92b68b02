package blobs

import (
	"io"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

func TestAShareServesOnlyItsOwnView(t *testing.T) {
	secret := noise(1, 100)
	holder, p := newPeer(t, secret), newPeer(t)
	holder.cache = holder.cache.Of("second")
	if lack := lackOf(t, p.Fetch(t.Context(), p.want(holder.serves(holder), secret))); lack.Unreached != nil {
		t.Errorf("got %v", lack)
	}
}

func TestOneUsersStalledFetchDoesNotHoldUpAnothersOfTheSameBlob(t *testing.T) {
	b := noise(1, 100)
	leader, stalling, p := newLeader(t, b), newPeer(t), newPeer(t)
	asked := make(chan struct{})
	stalling.config.Mesh.Handle(wire.BlobsProtocol, func(_ peer.ID, s mesh.Stream) {
		close(asked)
		_, _ = io.Copy(io.Discard, s)
	})
	stalled := p.want(stalling, b)
	stalled.Cache = p.cache.Of("second")
	var fetching sync.WaitGroup
	t.Cleanup(fetching.Wait)
	fetching.Go(func() { _ = p.Fetch(t.Context(), stalled) })
	<-asked
	must(t, p.Fetch(t.Context(), p.want(leader, b)))
	if p.holds(b); p.newsOf(stalled.Cache.Name(b.Digest)) == nil {
		t.Error("it waited for the stalled fetch to give up")
	}
}
