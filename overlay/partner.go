package overlay

import (
	"slices"
	"time"
)

// maxPartners is how many peers of one cell may call a peer every period.
const maxPartners = 4

// partner is a peer with which calls are regular. Keeping to the same ones
// spares connections, and lets a call carry only what has changed.
type partner struct {
	*member
	// told is the version of the table that the partner has heard.
	told uint64
	// ourSide and theirSide are the digests that the two last gave each other. theirCount is 0 if it is not known.
	ourSide, theirSide uint32
	theirCount         int
	baselines          baselines
	// unnamed are the depths for which its last reply wanted contacts.
	unnamed []uint32
	spokeAt time.Duration
	calling bool
}

func (r *row) partner(id ID) *partner {
	if r != nil {
		for _, q := range r.partners {
			if q.ID == id {
				return q
			}
		}
	}
	return nil
}

// acquaintance finds a partner, or the lapsed one. r may be nil.
func (r *row) acquaintance(id ID) *partner {
	if r != nil && r.lapsed != nil && r.lapsed.ID == id {
		return r.lapsed
	}
	return r.partner(id)
}

func (r *row) crowdedFor(id ID) bool {
	return r != nil && len(r.partners) >= maxPartners && r.partner(id) == nil
}

func (r *row) dropPartner(id ID) {
	if q := r.partner(id); q != nil {
		r.lapsed, r.partners = q, slices.DeleteFunc(r.partners, func(other *partner) bool { return other == q })
	}
}

func (r *row) dropSilentPartners(since time.Duration) {
	r.partners = slices.DeleteFunc(r.partners, func(q *partner) bool { return q.spokeAt < since })
	if r.lapsed != nil && r.lapsed.spokeAt < since {
		r.lapsed = nil
	}
}

// spokeWith records an exchange with a partner, old or new. It returns nil if there is no room for one.
func (p *Peer) spokeWith(r *row, ours, theirs *exchange, told uint64) *partner {
	if r == nil || r.Count == 0 || r.crowdedFor(theirs.from.ID) {
		return nil
	}
	q := r.acquaintance(theirs.from.ID)
	switch q {
	case nil:
		q = new(partner)
		r.partners = append(r.partners, q)
	case r.lapsed:
		r.partners, r.lapsed = append(r.partners, q), nil
	}
	q.member, q.spokeAt, q.told, q.unnamed = theirs.from, p.now(), max(q.told, told), nil
	q.ourSide, q.theirSide, q.theirCount = ours.side.digest, theirs.side.digest, 0
	if side := theirs.side.body; side != nil {
		q.theirCount = side.Count
	}
	return q
}

// called records a call that this peer made, and calledBy one that it answered.
func (p *Peer) called(request, reply *exchange, told uint64) {
	if r := p.row(reply.side.depth); r != nil && reply.Crowded {
		r.dropPartner(reply.from.ID)
		r.shunned = reply.from
	} else if q := p.spokeWith(r, request, reply, told); q != nil && request.terse {
		q.baselines.add(baselineAfter(request, reply))
		q.unnamed = reply.Unnamed
	}
	p.hear(reply.leads...)
}

func (p *Peer) calledBy(request, reply *exchange) {
	r := p.row(request.side.depth)
	if r == nil {
		return
	}
	r.calledUntil = p.now() + p.cfg.Period
	if q := p.spokeWith(r, reply, request, p.version); q != nil && request.terse {
		q.baselines.add(baselineAfter(request, reply).reversed())
	}
}
