package overlay

import (
	"slices"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
)

// offer builds a request: a stamp for every row that the callee can use, and in
// full only the rows that have changed since the two last spoke.
func (p *Peer) offer(to *member, c call) *exchange {
	depth, now := p.split(to), p.now()
	view := p.row(depth)
	known := view.acquaintance(to.ID)
	shared := p.rows[:p.find(depth)]
	x := p.begin(depth, !c.plain && p.modern())
	x.Tentative, x.Leaving = x.Tentative || c.walking, c.leaving
	unnamed := func(depth int) bool { return known != nil && slices.Contains(known.unnamed, uint32(depth)) }
	for _, r := range shared {
		if !x.terse && p.wantsContacts(r) { // version 1 sends in full what the caller seems to lack
			continue
		}
		s, wanted := r.stamp(now+transit(p.roundTrip)), slices.Contains(c.wanted, uint32(r.depth))
		s.inFull, s.asked = wanted || known != nil && r.changed > known.told, wanted || unnamed(r.depth) && p.canSupply(r)
		x.shared = append(x.shared, s)
	}
	if view != nil && !p.wantsContacts(view) {
		x.View = x.idOf(view.account)
	}
	if known != nil && disputes(view, known.theirSide, known.theirCount) {
		x.leads = view.contacts
	}
	if c.leaving { // the call goes into the deepest row, so nobody else is on this side
		x.side = stamp{depth: depth, digest: nobody.digest, body: nobody, inFull: true}
		return x
	}
	p.addSide(x, depth, known == nil || known.ourSide != p.side(depth).digest || slices.Contains(c.wanted, uint32(depth)) || unnamed(depth))
	return x
}

// respond builds a reply, before the request is merged: the rows that the caller lacks or holds older.
func (p *Peer) respond(request *exchange) *exchange {
	depth, now := request.side.depth, p.now()
	shared, theirs := p.rows[:p.find(depth)], request.shared
	x := p.begin(depth, request.terse)
	for _, r := range shared {
		for len(theirs) > 0 && theirs[0].depth < r.depth {
			theirs = theirs[1:]
		}
		s, held := r.stamp(now), len(theirs) > 0 && theirs[0].depth == r.depth
		s.inFull, s.asked = !held || theirs[0].digest != r.digest, slices.Contains(request.Unnamed, uint32(r.depth)) && p.canSupply(r)
		if !held || theirs[0].age > s.age || s.asked {
			x.shared = append(x.shared, s)
		}
	}
	view, theirCount := p.row(depth), 0
	if side := request.side.body; side != nil && !request.Tentative {
		theirCount = side.Count
	}
	if view != nil && disputes(view, request.side.digest, theirCount) {
		x.leads = view.named()
	}
	if request.Tentative && !p.calm() {
		x.UnrestMilliseconds = uint32(min(p.unrest(), steadyUnrest*p.cfg.Period).Milliseconds())
	}
	x.Crowded = !request.Tentative && view.crowdedFor(request.from.ID)
	p.addSide(x, depth, x.Crowded || request.View != x.idOf(p.side(depth)))
	return x
}

// disputes reports whether what a peer says of its side differs from view, this peer's row for it, by more than news
// that is still on its way would explain. The count is 0 if it is not known.
func disputes(view *row, digest uint32, count int) bool {
	return view.digest != digest && (count <= smallCell || max(view.Count-count, count-view.Count) > count/16)
}

func (p *Peer) begin(depth int, terse bool) *exchange {
	x := newExchange(&wire.Exchange{
		Tentative: !p.joined || len(p.rows) == 0,
		Session:   p.identity.session, UptimeSeconds: uint64(p.now() / time.Second),
	}, p.self, terse)
	if terse {
		x.Unnamed = p.unnamed(depth)
	}
	return x
}

// idOf is what stands for an account in this version.
func (x *exchange) idOf(a *account) uint32 {
	if x.terse {
		return a.mark
	}
	return a.digest
}

func (r *row) stamp(now time.Duration) stamp {
	s := stamp{depth: r.depth, age: now - r.born, digest: r.digest, free: r.free, body: r.account, contacts: r.contacts}
	if r.lagging() {
		s.lag = max(r.born-r.namedAt, ageUnit)
	}
	return s
}

func (p *Peer) addSide(x *exchange, depth int, inFull bool) {
	side := p.side(depth)
	x.side = stamp{depth: depth, digest: side.digest, free: p.sideFree(depth), body: side, inFull: inFull}
	if inFull {
		x.side.contacts = p.sideContacts(depth, p.cfg.Rand)
	}
}
