package tier

import (
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

const (
	// maxSeats is how many lasting streams of one job protocol another peer may have here. There are three
	// such protocols, so nearly a quarter of its streams are left for results, inputs and lookups.
	maxSeats = mesh.MaxStreamsPerPeer / 4
	// spareSeats lie beyond those, for users who have no more than fewSeats. A peer works for many users, and
	// the backlog of one must not keep another from asking for their share.
	spareSeats, fewSeats = 32, 8
)

// Seats counts each peer's streams of one protocol, so that work that waits cannot crowd out work that runs. It has nothing to do
// with the seats of a job's keepers.
type Seats struct {
	// Self has streams in memory, which are not counted.
	Self peer.ID
	// For names what a stream stands for, in the plural.
	For string

	mu     sync.Mutex
	byPeer map[peer.ID]int
	byUser map[seatHolder]int
}

type seatHolder struct {
	from peer.ID
	user string
}

// Take counts a stream for a user's job until leave, and says if that is one too many.
func (s *Seats) Take(from peer.ID, user string) (leave func(), full error) {
	if from == s.Self {
		return func() {}, nil
	}
	holder := seatHolder{from, user}
	if all, own := s.add(holder, +1); all > maxSeats+spareSeats || all > maxSeats && own > fewSeats {
		full = wire.Waitingf(wire.Waiting_BUSY, "it is at its limit of %d %s from one peer", maxSeats, s.For)
	}
	return func() { s.add(holder, -1) }, full
}

func (s *Seats) add(holder seatHolder, change int) (all, own int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byPeer == nil {
		s.byPeer, s.byUser = map[peer.ID]int{}, map[seatHolder]int{}
	}
	return count(s.byPeer, holder.from, change), count(s.byUser, holder, change)
}

func count[K comparable](counts map[K]int, key K, change int) int {
	if counts[key] += change; counts[key] == 0 {
		delete(counts, key)
	}
	return counts[key]
}
