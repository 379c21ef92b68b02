package overlay

import (
	"math"
	"slices"
	"time"
)

const (
	rowContacts = 3
	// maxRows is far above what any real fleet needs, and keeps all their summaries within MaxMessage.
	maxRows = 128
)

// table is a peer's own point, its rows and its links.
//
// The point and the rows tile the space: every other peer's key first differs from this one's at exactly one depth, so
// it belongs to exactly one row. A depth with no row is taken to be empty. That is why the counts add up to the fleet,
// and why a search that starts from the rows misses nobody.
type table struct {
	self *member
	own  *account
	free freeClasses
	// rows are in order of depth.
	rows []*row
	// links has an entry for each orthant.
	links []*member
	// version counts changes to the rows and to own.
	version uint64
	commons *Commons
}

// row is what a peer knows of the cell whose keys first differ from its own at depth.
type row struct {
	depth int
	// Count and digest repeat those of the account, which most calls then need not touch.
	Count  int
	digest uint32
	free   freeClasses
	*account
	naming
	// born is when a peer of the cell last vouched for the account, or some peer declared the cell empty. It is on this
	// peer's clock, and only the age, now less born, is ever sent.
	//
	// Of two copies of a row the younger wins, and one older than rowLifetime is dropped. So passing a row on must
	// never make it younger: ages are rounded up, and each hop adds transit. Otherwise the row of a dead cell could
	// circle for ever. An empty cell keeps its row until that expires, so that older copies cannot bring its peers
	// back.
	born time.Duration
	// changed and changedAt are the table's version and the time when the account was last replaced.
	changed   uint64
	changedAt time.Duration
	// within caches the account of the peer itself, this row and all deeper ones. Whatever changes one of those must
	// call forgetSides, or the peer goes on telling others its old side.
	within *account

	probeState
	// failures counts the probes that nobody answered. These small fields are together so that a row fits in 176 bytes.
	failures int32
	probing  bool
	// linked means that the cell, as now described, holds no better link.
	linked bool
	// dated means that some peer of the cell speaks only version 1.
	dated bool
}

func (r *row) describe(a *account) {
	r.account, r.Count, r.digest = a, a.Count, a.digest
	r.linked, r.failures, r.dated = false, 0, !a.modern()
}

// find returns the index of the first row at least this deep.
func (t *table) find(depth int) int {
	low, high := 0, len(t.rows)
	for low < high {
		if mid := (low + high) / 2; t.rows[mid].depth < depth {
			low = mid + 1
		} else {
			high = mid
		}
	}
	return low
}

func (t *table) row(depth int) *row {
	if i := t.find(depth); i < len(t.rows) && t.rows[i].depth == depth {
		return t.rows[i]
	}
	return nil
}

func (t *table) split(m *member) int { return t.self.point.Split(&m.point) }

// side is the account of the peer and its rows deeper than depth: what peers across that depth should hold.
func (t *table) side(depth int) *account { return t.within(t.find(depth + 1)) }

func (t *table) within(i int) *account {
	if i == len(t.rows) {
		return t.own
	}
	r := t.rows[i]
	if r.within == nil {
		r.within = t.within(i+1).merge(r.account, t.commons)
	}
	return r.within
}

// forgetSides drops the cached accounts of the first n rows.
func (t *table) forgetSides(n int) {
	for _, r := range t.rows[:n] {
		r.within = nil
	}
}

// count is side(depth).Count, without building the account.
func (t *table) count(depth int) int {
	n := 1
	for _, r := range t.rows[t.find(depth+1):] {
		n += r.Count
	}
	return n
}

// modern reports whether every peer of the fleet is known to speak version 2.
func (t *table) modern() bool {
	return t.own.modern() && !slices.ContainsFunc(t.rows, func(r *row) bool { return r.dated })
}

// deepest is the depth of the last row that holds anyone.
func (t *table) deepest() int {
	for _, r := range slices.Backward(t.rows) {
		if r.Count > 0 {
			return r.depth
		}
	}
	return -1
}

func (t *table) fleet() int { return t.count(-1) }

func (t *table) sideFree(depth int) freeClasses {
	free := t.free
	for _, r := range t.rows[t.find(depth+1):] {
		free = free.merge(r.free)
	}
	return free
}

// mayKnow reports whether m could be one of the peers that the rows describe.
func (t *table) mayKnow(m *member) bool {
	r := t.row(t.split(m))
	return r != nil && r.MayHold(string(m.ID), &m.point)
}

// reach is the distance to the link in each orthant.
func (t *table) reach() []uint64 {
	reach := make([]uint64, len(t.links))
	for i, link := range t.links {
		reach[i] = math.MaxUint64
		if link != nil {
			reach[i] = t.self.point.Chebyshev(&link.point)
		}
	}
	return reach
}

// offerLink makes m its orthant's link if it is nearer than the present one, and reports whether it was.
func (t *table) offerLink(m *member) bool {
	at := &t.self.point
	slot := &t.links[at.Orthant(&m.point)]
	if old := *slot; old != nil {
		if old.point == m.point {
			*slot = m // the addresses may be newer
			return false
		}
		if d, oldD := at.Chebyshev(&m.point), at.Chebyshev(&old.point); d > oldD || d == oldD && m.ID > old.ID {
			return false
		}
	}
	*slot = m
	return true
}

func (t *table) liveLinks() []*member {
	return slices.DeleteFunc(slices.Clone(t.links), func(m *member) bool { return m == nil })
}

// put replaces or adds the row at depth.
func (p *Peer) put(depth int, a *account, named naming) *row {
	i, r := p.find(depth), p.row(depth)
	if r == nil {
		if len(p.rows) == maxRows {
			return nil
		}
		r = &row{depth: depth}
		p.rows = slices.Insert(p.rows, i, r)
	}
	p.adopting = false
	r.naming = named
	// The same summary without its label hashes, as version 1 sends it, is no change.
	if r.account == nil || r.digest != a.digest || r.Count != a.Count || a.values != nil && r.mark != a.mark {
		r.describe(a)
		p.forgetSides(i + 1)
		p.rowChanged(r)
	}
	return r
}

// expire drops the rows for which nobody has vouched for too long.
func (p *Peer) expire() {
	oldest := p.now() - rowLifetime*p.cfg.Period
	for i, r := range slices.Backward(p.rows) {
		if r.born < oldest {
			p.rows = slices.Delete(p.rows, i, i+1)
			if r.Count > 0 {
				r.describe(nobody)
				p.forgetSides(i)
				p.rowChanged(r)
			}
		}
	}
}

func (p *Peer) rowChanged(r *row) {
	p.version++
	r.changed, r.changedAt = p.version, p.now()
	if r.Count == 0 {
		r.partners, r.spoke, r.lapsed = nil, nil, nil
	}
	for _, link := range p.links {
		if link != nil && p.split(link) == r.depth && !r.MayHold(string(link.ID), &link.point) {
			p.unlink(link)
		}
	}
	p.stir()
}
