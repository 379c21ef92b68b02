package blobs

import (
	"bytes"
	"crypto/sha256"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// A blob of leastAlone bytes has a tree to itself, so that tasks which share only some inputs still share those.
	leastAlone = 8 << 20
	// Fewer than leastSpread bytes are not worth a connection to another peer.
	leastSpread = 1 << 20
	// maxTracked bounds the places in one job's trees. Later callers are referred, but nobody to them.
	maxTracked = 1 << 16
)

// A tracker arranges those who fetch the same blobs in a binary tree, in the order in which they came.
// The origin feeds only the root. Everyone is referred to earlier comers alone, so no two wait for each other.
type tracker struct {
	trees   map[files.Digest][]*wire.Peer
	tracked int
}

// join returns whom a caller should try before the origin: its parent, and then some who do not depend on that.
func (t *tracker) join(key files.Digest, caller *wire.Peer) (sources []*wire.Peer) {
	tree := t.trees[key]
	place := slices.IndexFunc(tree, func(p *wire.Peer) bool { return p.GetId() == caller.GetId() })
	if place >= 0 {
		tree[place] = caller
	} else if place = len(tree); t.tracked < maxTracked && len(caller.GetAddrs()) > 0 {
		if t.trees == nil {
			t.trees = map[files.Digest][]*wire.Peer{}
		}
		t.trees[key], t.tracked = append(tree, caller), t.tracked+1
	}
	if place == 0 {
		return nil
	}
	parent := (place - 1) / 2
	for _, earlier := range []int{parent, max(parent-1, 0) / 2, place - 1, 0} {
		if !slices.Contains(sources, tree[earlier]) {
			sources = append(sources, tree[earlier])
		}
	}
	return sources
}

// A bundle is blobs that are fetched from the same sources.
type bundle struct {
	// key names their tree, and is nil if they come straight from the origin.
	key   *files.Digest
	blobs []files.Entry
}

// bundles divides what a peer lacks of a set. The keys depend on the set alone, and not on what is lacking.
func bundles(set, lacking []files.Entry) (all []bundle) {
	var small bundle
	for _, e := range lacking {
		if e.Size >= leastAlone {
			all = append(all, bundle{key: &e.Digest, blobs: []files.Entry{e}})
		} else {
			small.blobs = append(small.blobs, e)
		}
	}
	if files.TotalSize(small.blobs) >= leastSpread {
		set = slices.DeleteFunc(slices.Clone(set), func(e files.Entry) bool { return e.Size >= leastAlone })
		slices.SortFunc(set, func(a, b files.Entry) int { return bytes.Compare(a.Digest[:], b.Digest[:]) })
		hash := sha256.New()
		for _, e := range set {
			hash.Write(e.Digest[:])
		}
		small.key = new(files.Digest(hash.Sum(nil)))
	}
	if len(small.blobs) > 0 {
		all = append(all, small)
	}
	return all
}

// refer enters a caller in a job's tracker.
func (x *Exchange) refer(job string, caller peer.ID, key files.Digest, addrs []string) *wire.Referral {
	// Packing it again bounds what is kept.
	joining := wire.PackPeer((&wire.Peer{Id: string(caller), Addrs: addrs}).AddrInfo())
	joining.Addrs = slices.DeleteFunc(joining.Addrs, func(addr string) bool { return len(addr) > maxAddrSize })
	referral := &wire.Referral{}
	x.mu.Lock()
	if shared := x.jobs[job]; shared != nil {
		referral.Peers = shared.tracker.join(key, joining)
	}
	x.mu.Unlock()
	for i, source := range referral.GetPeers() {
		referral.Peers[i] = x.config.ForPeer(caller, source)
	}
	return referral
}

// maxAddrSize keeps a referral within one frame.
const maxAddrSize = 512
