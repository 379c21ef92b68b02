package job

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// longestEstimate keeps sums of times from overflowing, whatever a manager says.
	longestEstimate = 10 * 365 * 24 * time.Hour
	// anyLength is the limit on a command in a slot that is no gap.
	anyLength = time.Duration(math.MaxInt64)
)

// lenient lengthens a gap a little, so that a command fits beside one of the same length that has only just begun.
func lenient(d time.Duration) time.Duration { return d + d/50 + 50*time.Millisecond }

// GapActions is what a service node does so that it idles little while it keeps room for a wide command.
type GapActions interface {
	// OfferGap is an Offer of one slot, for a command that would end within a time.
	OfferGap(s Session, within time.Duration)
	// KeepsRoom says that slots have begun to stand idle for the session, and when there should be enough: 0 if that is unknown.
	KeepsRoom(s Session, expected time.Duration)
}

// FillGapsWith lets a command pass a wide one that waits, if by the estimates that does not delay it.
func (n *Node) FillGapsWith(actions GapActions) { n.gaps = actions }

// packing is what a claim's manager has said of its work, and how the claim has fared while it waits.
type packing struct {
	toGo                time.Duration
	fillsGaps, passable bool
	// timed are the running commands that have an estimate.
	timed []*heldAttempt
	// gap is the length of the gap on offer, and refused that of the last for which the manager had nothing. Both are before lenient.
	gap, refused time.Duration
	// passing has the claims that were passed for the slots on offer.
	passing []*claim
	wait
}

// wait ends when the claim gets a slot, or stops asking for room.
type wait struct {
	// holdsBack is set, with since, once a slot was free that a later claim could have had.
	holdsBack bool
	since     time.Duration
	// told is set once the manager has been told so.
	told bool
	// passed is set once a later claim of the same job was served.
	passed bool
}

// heed takes in a manager's message. It must follow time, which needs the gap that this clears.
func (p *packing) heed(order Order) {
	p.toGo, p.fillsGaps, p.passable, p.refused = order.ToGo, order.FillsGaps, order.Passable, 0
	// A gap is offered only while nothing else is, so the first answer is about it.
	if order.Release > 0 {
		p.gap, p.refused = 0, p.gap
	} else if len(order.Start) > 0 {
		p.gap = 0
	}
	if order.Want == 0 || order.Passable {
		p.wait = wait{}
	}
}

// time notes when the command at a place in an order should end.
func (p *packing) time(r *heldAttempt, order Order, place int) {
	var takes time.Duration
	if place < len(order.Takes) {
		takes = min(order.Takes[place], longestEstimate)
	}
	// A command in a gap counts as ending with the gap. Otherwise each one that lenient lets in would lengthen the gap for the next.
	if place == 0 && p.gap > 0 && (takes <= 0 || takes > p.gap) {
		takes = p.gap
	}
	if takes > 0 {
		r.ends, r.passed, p.timed = r.began+takes, p.passing, append(p.timed, r)
	}
}

// room is when a claim that waits should fit, and what is then held of each attribute in its demand.
type room struct {
	known bool
	in    time.Duration
	held  []float64
}

// mayPass returns how long a command of one claim may run without delaying that of another which is ahead of it. It is 0 if none may.
func (s *survey) mayPass(c, ahead *claim) time.Duration {
	if !ahead.holdsBack {
		ahead.holdsBack, ahead.since = true, s.flushed
	}
	s.passed = append(s.passed, ahead)
	r := s.roomFor(ahead)
	if !r.known {
		return 0
	}
	if s.fitsBeside(ahead, r.held, c) {
		return anyLength
	}
	if c.fillsGaps && c.offered == 0 && r.in > c.refused {
		return r.in
	}
	return 0
}

// chose notes whom the claim that gets a slot has passed. One behind it that could have had the slot begins its wait anew.
func (s *survey) chose(c *claim, behind []*claim) {
	if c.offered == 0 {
		c.passing = nil
	}
	c.passing = append(c.passing, s.passed...)
	for _, other := range behind {
		if other.holdsBack && s.fitsBeside(other, s.held(other), nil) {
			other.since, other.told = s.flushed, false
		}
	}
}

// held returns what is granted of each attribute in a claim's demand.
func (s *survey) held(c *claim) []float64 {
	held := make([]float64, len(c.demand))
	for i, need := range c.demand {
		held[i] = s.granted[need.attribute]
	}
	return held
}

// roomFor works out when a waiting claim will fit, by going through the running commands in the order in which they should end.
//
// Estimates may be wrong, or be lies, and commands that pass the claim on the strength of them must not delay it for ever. So the
// room counts as known, which lets more pass, only while the claim would not fit even without those that have passed it. It thus
// waits for the commands that ran when its wait began, and for at most one more in each slot.
func (s *survey) roomFor(c *claim) room {
	if r, seen := s.rooms[c]; seen || s.gaps == nil {
		return r
	}
	type ending struct {
		*claim
		at time.Duration
	}
	var endings []ending
	held := s.held(c)
	heldBefore := slices.Clone(held)
	for _, other := range s.line {
		for _, r := range other.timed {
			if endings = append(endings, ending{other, r.ends}); r.began > c.since && slices.Contains(r.passed, c) {
				c.release(heldBefore, other)
			}
		}
		if other.gap > 0 && other.offered > 0 {
			endings = append(endings, ending{other, other.offeredAt + other.gap})
			c.release(heldBefore, other)
		}
	}
	var r room
	if !s.fitsBeside(c, heldBefore, nil) {
		slices.SortStableFunc(endings, func(a, b ending) int { return cmp.Compare(a.at, b.at) })
		for _, e := range endings {
			if r.known && e.at > s.flushed+lenient(r.in) {
				break
			}
			if c.release(held, e.claim); !r.known && s.fitsBeside(c, held, nil) {
				r = room{known: true, in: max(0, e.at-s.flushed), held: held}
			}
		}
	}
	if s.rooms == nil {
		s.rooms = map[*claim]room{}
	}
	s.rooms[c] = r
	return r
}

// release takes one command of another claim's off what is held of each attribute in this one's demand.
func (c *claim) release(held []float64, other *claim) {
	for i, need := range c.demand {
		held[i] -= other.takes(need.attribute)
	}
}

// takes is 0 for a nil claim.
func (c *claim) takes(attribute string) float64 {
	if c != nil {
		for _, need := range c.demand {
			if need.attribute == attribute {
				return need.amount
			}
		}
	}
	return 0
}

// fitsBeside reports whether a claim's command fits beside what is held, and one command of another claim, which may be nil.
func (s *survey) fitsBeside(c *claim, held []float64, other *claim) bool {
	for i, need := range c.demand {
		if held[i]+need.amount+other.takes(need.attribute) > s.capacity[need.attribute]*(1+rounding) {
			return false
		}
	}
	return true
}

// tellOfRoom is called while a slot stands idle for a claim.
func (s *survey) tellOfRoom(c *claim) {
	if s.gaps == nil || c.told {
		return
	}
	var expected time.Duration
	if r := s.roomFor(c); r.known {
		expected = max(r.in, 1)
	}
	c.told = true
	s.gaps.KeepsRoom(c.Session, expected)
}
