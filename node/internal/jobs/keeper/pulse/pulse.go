// Package pulse is the one heartbeat between two peers, whatever the number of jobs that they keep together.
//
// A peer that is pinged answers with an epoch, a number that stays the same for as long as the pings have no gap of PromiseFor.
// (It has nothing to do with the epoch of a grant.) A follower promises to help elect no other leader while that epoch lasts. The
// leader counts on it for a little less, and from when it sent the ping, so it stops acting before anyone can replace it. A job in
// which nothing happens therefore needs no message of its own.
//
// It has no socket, goroutine, lock or clock.
package pulse

import (
	"maps"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// Every is the time between two pings.
	Every = time.Second
	// PromiseFor is how long an epoch lasts after a ping.
	PromiseFor = 4 * time.Second
	// trustFor is how long the sender of that ping counts on it. The difference covers clocks that drift by a tenth.
	trustFor = 3500 * time.Millisecond
	// freshFor is how long after a ping its sender is worth sending a user to.
	freshFor = 2 * Every
)

// Table is what one peer knows from pings, in both directions.
type Table struct {
	life   uint32
	began  time.Duration
	epochs uint32
	// given has this peer's epochs that have not ended, and latest the one of each peer's last ping.
	given  map[uint64]*given
	latest map[peer.ID]uint64
	// watched has the peers that this one pings.
	watched map[peer.ID]*watched
	changed bool
}

type given struct {
	life   uint32
	pinged time.Duration
}

type watched struct {
	// epoch is 0 once it can no longer be counted on. Sent is the time of the last ping that was answered.
	epoch uint64
	sent  time.Duration
	// gone is set while its host refuses connections, as it last did at refused.
	gone    bool
	refused time.Duration
	diedIn  uint64
}

// New returns an empty table. Life must differ each time that the process starts. It is the high half of each epoch, by which a
// keeper knows a stored promise for an earlier process's, and so for a pledge.
func New(now time.Duration, life uint32) *Table {
	return &Table{life: life, began: now, given: map[uint64]*given{}, latest: map[peer.ID]uint64{}, watched: map[peer.ID]*watched{}}
}

// Ping is what to send now to a peer that is watched.
func (t *Table) Ping(now time.Duration) *wire.Ping {
	return &wire.Ping{Life: t.life, SentNanos: int64(now)}
}

// Pinged answers another peer's ping.
func (t *Table) Pinged(now time.Duration, from peer.ID, ping *wire.Ping) *wire.Pong {
	epoch := t.latest[from]
	if !t.Holds(now, epoch) || t.given[epoch].life != ping.GetLife() {
		t.epochs++
		epoch = uint64(t.life)<<32 | uint64(t.epochs)
		t.given[epoch], t.latest[from], t.changed = &given{life: ping.GetLife()}, epoch, true
	}
	t.given[epoch].pinged = now
	return &wire.Pong{Epoch: epoch, SentNanos: ping.GetSentNanos()}
}

// Given returns the epoch that this peer answers another's pings with, or 0 if there is none.
func (t *Table) Given(now time.Duration, to peer.ID) uint64 {
	if epoch := t.latest[to]; t.Holds(now, epoch) {
		return epoch
	}
	return 0
}

// Holds reports whether a peer may still count on an epoch that this one gave. An earlier process's epoch is taken to last for
// PromiseFor after the start of this one, since the time of its last ping is not known.
func (t *Table) Holds(now time.Duration, epoch uint64) bool {
	if t.Inherited(epoch) {
		return now < t.began+PromiseFor
	}
	return t.given[epoch] != nil && now < t.given[epoch].pinged+PromiseFor
}

// Fresh reports whether an epoch has missed at most one ping.
func (t *Table) Fresh(now time.Duration, epoch uint64) bool {
	return t.given[epoch] != nil && now < t.given[epoch].pinged+freshFor
}

// Inherited reports whether an epoch is that of an earlier process of this peer.
func (t *Table) Inherited(epoch uint64) bool { return epoch != 0 && uint32(epoch>>32) != t.life }

// Watch makes room for a peer's answers, until Forget.
func (t *Table) Watch(id peer.ID) {
	if t.watched[id] == nil {
		t.watched[id] = &watched{sent: math.MinInt64}
	}
}

// Forget undoes Watch.
func (t *Table) Forget(id peer.ID) { delete(t.watched, id) }

// Ponged reports an answer to one of this process's pings.
func (t *Table) Ponged(now time.Duration, from peer.ID, pong *wire.Pong) {
	w, sent := t.watched[from], time.Duration(pong.GetSentNanos())
	if w == nil || sent <= w.sent || sent > now || now >= sent+trustFor || w.gone && sent <= w.refused {
		return
	}
	// Even the same epoch is news after a lapse, which Review may not have seen.
	t.changed = t.changed || t.Taken(now, from) != pong.GetEpoch()
	*w = watched{epoch: pong.GetEpoch(), sent: sent}
}

// Taken returns the epoch that a watched peer answers this one's pings with, or 0 if none can be counted on at this instant.
func (t *Table) Taken(now time.Duration, from peer.ID) uint64 {
	if w := t.watched[from]; w != nil && w.epoch != 0 && now < w.sent+trustFor {
		return w.epoch
	}
	return 0
}

// Refused reports that a watched peer's host has just refused a connection, so that its process has ended.
func (t *Table) Refused(now time.Duration, id peer.ID) {
	w := t.watched[id]
	switch {
	case w == nil:
		return
	case !w.gone:
		w.gone, w.diedIn, t.changed = true, t.Taken(now, id), true
	case now >= w.refused+trustFor:
		// It may have come back meanwhile, and outlived another epoch.
		w.diedIn = 0
	}
	w.refused = now
}

// Gone reports whether a watched peer's process has ended, and in which epoch, if that is known to have lasted to its end.
func (t *Table) Gone(now time.Duration, id peer.ID) (gone bool, diedIn uint64) {
	w := t.watched[id]
	if w == nil || !w.gone || now >= w.refused+trustFor {
		return false, 0
	}
	return true, w.diedIn
}

// Review reports whether any answer of the table has changed since the last review, and when one next may by itself.
func (t *Table) Review(now time.Duration) (changed bool, next time.Duration) {
	next = math.MaxInt64
	lasts := func(until time.Duration) bool {
		if now < until {
			next = min(next, until)
		}
		return now < until
	}
	if t.began > math.MinInt64 && !lasts(t.began+PromiseFor) {
		t.began, t.changed = math.MinInt64, true
	}
	for epoch, g := range t.given {
		if !lasts(g.pinged + PromiseFor) {
			delete(t.given, epoch)
			t.changed = true
		}
	}
	maps.DeleteFunc(t.latest, func(_ peer.ID, epoch uint64) bool { return t.given[epoch] == nil })
	for _, w := range t.watched {
		if w.epoch != 0 && !lasts(w.sent+trustFor) {
			w.epoch, t.changed = 0, true
		}
	}
	changed, t.changed = t.changed, false
	return changed, next
}
