package overlay

import "slices"

// baseline is what two partners told each other in one call of version 2. Both keep it, and the next call carries only
// what differs. It is never changed.
//
// Each end works it out for itself, with baselineAfter on the same request and reply. The results must be equal, since
// a change means nothing against another baseline. So a call names its baseline by the checksum, and a callee that
// lacks that one refuses the call.
type baseline struct {
	// shared are the rows shallower than the split, in order of depth. ours and theirs are the two sides.
	shared       []told
	ours, theirs told
	// self and partner are the two as they described themselves.
	self, partner *member
	// checksum is the same at both ends, and never 0.
	checksum uint32
}

// told is a row or a side as it was last sent. The zero value stands for none.
type told struct {
	*account
	depth uint16
	free  freeClasses
}

// usualRows is a capacity that holds the rows of most tables.
const usualRows = 48

var noBaseline = new(baseline)

func (s *stamp) told() told { return told{s.body, uint16(s.depth), s.free} }

func (t told) hash() hash {
	if t.account == nil {
		return 0
	}
	return hash(0).word(uint64(t.mark)<<32 | uint64(le.Uint32(t.free[:]))).word(uint64(t.depth))
}

// at finds the entry for a depth.
func at(shared []told, depth int) told {
	for _, t := range shared {
		if int(t.depth) == depth {
			return t
		}
	}
	return told{}
}

// baselineAfter is the caller's baseline: the rows of its request, less those that the callee could not use, and
// replaced by those of the reply. It is nil unless each end understood the other's side, since only the sides tell
// apart two peers with one ID.
func baselineAfter(request, reply *exchange) *baseline {
	wanted := func(depth int) bool { return slices.Contains(reply.Wanted, uint32(depth)) }
	if wanted(request.side.depth) || request.side.body == nil || reply.side.body == nil {
		return nil
	}
	b := &baseline{ours: request.side.told(), theirs: reply.side.told(), self: request.from, partner: reply.from}
	shared, answers := make([]told, 0, usualRows), reply.shared
	for i := range request.shared {
		s, answered := &request.shared[i], false
		for ; len(answers) > 0 && answers[0].depth <= s.depth; answers = answers[1:] {
			shared, answered = append(shared, answers[0].told()), answers[0].depth == s.depth
		}
		if !answered && !wanted(s.depth) {
			shared = append(shared, s.told())
		}
	}
	for i := range answers {
		shared = append(shared, answers[i].told())
	}
	b.shared = slices.Clone(shared)
	sum := b.ours.hash() + b.theirs.hash()
	for _, t := range b.shared {
		sum += t.hash()
	}
	b.checksum = max(uint32(sum), 1)
	return b
}

// reversed turns a result of baselineAfter into the callee's baseline, in place.
func (b *baseline) reversed() *baseline {
	if b != nil {
		b.ours, b.theirs, b.self, b.partner = b.theirs, b.ours, b.partner, b.self
	}
	return b
}

// baselines are the last two with one partner, the newer first. The older
// serves when a reply was lost, or the two have called each other at once.
type baselines [2]*baseline

func (bs *baselines) add(b *baseline) {
	if b != nil && (bs[0] == nil || bs[0].checksum != b.checksum) {
		bs[0], bs[1] = b, bs[0]
	}
}

// drop forgets a baseline that the partner does not have.
func (bs *baselines) drop(b *baseline) {
	switch b {
	case bs[0]:
		*bs = baselines{bs[1]}
	case bs[1]:
		bs[1] = nil
	}
}

// newest is the baseline for the next call to a partner. q may be nil.
func (q *partner) newest() *baseline {
	if q == nil || q.baselines[0] == nil {
		return noBaseline
	}
	return q.baselines[0]
}

// baseline finds the one that a caller names, or returns nil.
func (q *partner) baseline(checksum uint32) *baseline {
	if checksum == 0 {
		return noBaseline
	}
	if q != nil {
		for _, b := range q.baselines {
			if b != nil && b.checksum == checksum {
				return b
			}
		}
	}
	return nil
}
