package tier

import (
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

const (
	// maxStreams is how many lasting streams of one job protocol another peer may have here. There are three
	// such protocols, so nearly a quarter of its streams are left for results, inputs and lookups.
	maxStreams = mesh.MaxStreamsPerPeer / 4
	// spareStreams lie beyond those, for users who have no more than fewStreams. A peer works for many users, and
	// the backlog of one must not keep another from asking for their share.
	spareStreams, fewStreams = 32, 8
)

// Quota counts each peer's streams of one protocol, so that work that waits cannot crowd out work that runs.
type Quota struct {
	// Self has streams in memory, which are not counted.
	Self peer.ID
	// For names what a stream stands for, in the plural.
	For string

	mu     sync.Mutex
	byPeer map[peer.ID]int
	byUser map[quotaHolder]int
}

type quotaHolder struct {
	from peer.ID
	user string
}

// Take counts a stream for a user's job until leave, and says if that is one too many.
func (q *Quota) Take(from peer.ID, user string) (leave func(), full error) {
	if from == q.Self {
		return func() {}, nil
	}
	holder := quotaHolder{from, user}
	if all, own := q.add(holder, +1); all > maxStreams+spareStreams || all > maxStreams && own > fewStreams {
		full = wire.Waitingf(wire.Waiting_BUSY, "it is at its limit of %d %s from one peer", maxStreams, q.For)
	}
	return func() { q.add(holder, -1) }, full
}

func (q *Quota) add(holder quotaHolder, change int) (all, own int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byPeer == nil {
		q.byPeer, q.byUser = map[peer.ID]int{}, map[quotaHolder]int{}
	}
	return count(q.byPeer, holder.from, change), count(q.byUser, holder, change)
}

func count[K comparable](counts map[K]int, key K, change int) int {
	if counts[key] += change; counts[key] == 0 {
		delete(counts, key)
	}
	return counts[key]
}
