package overlay

import "slices"

// baseline is what two partners told each other in one call of version 2. Both
// keep it, and the next call carries only what differs. It is never changed.
type baseline struct {
	// shared are in order of depth.
	shared       []told
	ours, theirs told
	// checksum is the same at both ends, and never 0.
	checksum uint32
}

// told is a row or a side as it was last sent. The zero value stands for none.
type told struct {
	*account
	depth uint16
	free  freeClasses
}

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

// toldRows lists the shared rows of x that are more than a mark.
func (x *exchange) toldRows() []told {
	rows := make([]told, 0, len(x.shared))
	for i := range x.shared {
		if s := &x.shared[i]; s.body != nil {
			rows = append(rows, s.told())
		}
	}
	return rows
}

// baselineAfter is the caller's baseline: its request, less what the callee could not use, with the reply laid over it.
func baselineAfter(request, reply *exchange) *baseline {
	wanted := func(depth int) bool { return slices.Contains(reply.Wanted, uint32(depth)) }
	b := &baseline{shared: request.toldRows(), theirs: reply.side.told()}
	if !wanted(request.side.depth) {
		b.ours = request.side.told()
	}
	b.shared = slices.DeleteFunc(b.shared, func(t told) bool { return wanted(int(t.depth)) })
	for i := range reply.shared {
		t := reply.shared[i].told()
		if j, held := slices.BinarySearchFunc(b.shared, t, func(a, b told) int { return int(a.depth) - int(b.depth) }); held {
			b.shared[j] = t
		} else {
			b.shared = slices.Insert(b.shared, j, t)
		}
	}
	sum := b.ours.hash() + b.theirs.hash()
	for _, t := range b.shared {
		sum += t.hash()
	}
	b.checksum = max(uint32(sum), 1)
	return b
}

// reversed makes a new baseline the callee's.
func (b *baseline) reversed() *baseline {
	b.ours, b.theirs = b.theirs, b.ours
	return b
}

// baselines are the last two with one partner, the newer first. The older
// serves when a reply was lost, or the two have called each other at once.
type baselines [2]*baseline

func (bs *baselines) add(b *baseline) {
	if bs[0] == nil || bs[0].checksum != b.checksum {
		bs[0], bs[1] = b, bs[0]
	}
}

// drop forgets one that the partner does not have.
func (bs *baselines) drop(b *baseline) {
	switch b {
	case bs[0]:
		*bs = baselines{bs[1]}
	case bs[1]:
		bs[1] = nil
	}
}

// newest is the baseline for the next call to a partner, which may be nil.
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
