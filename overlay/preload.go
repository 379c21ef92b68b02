package overlay

import (
	"slices"
	"sort"
)

// Preload gives new peers with the same axes the tables that upkeep would reach, with no
// traffic. It is for simulating fleets too large to join one by one. The peers answer
// lookups at once, and Start begins their upkeep.
func Preload(peers []*Peer) {
	if len(peers) == 0 {
		return
	}
	sorted := slices.SortedFunc(slices.Values(peers), func(a, b *Peer) int { return a.self.point.Compare(&b.self.point) })
	root := grow(sorted)
	for _, p := range sorted {
		p.joined, p.adopting = true, false
		root.fill(p)
		root.link(p, p.reach())
	}
}

// branch is a node of the tree of all keys.
type branch struct {
	peers []*Peer
	*account
	free  freeClasses
	depth int
	kids  [2]*branch
}

func grow(peers []*Peer) *branch {
	first := peers[0]
	b := &branch{peers: peers, account: first.own, free: first.free, depth: first.split(peers[len(peers)-1].self)}
	if b.depth < first.self.point.KeyBits() {
		mid := sort.Search(len(peers), func(i int) bool { return first.split(peers[i].self) == b.depth })
		b.kids = [2]*branch{grow(peers[:mid]), grow(peers[mid:])}
		b.account, b.free = b.kids[0].merge(b.kids[1].account, nil), b.kids[0].free.merge(b.kids[1].free)
	}
	return b
}

func (b *branch) fill(p *Peer) {
	for b.kids[0] != nil {
		own, other := b.kids[0], b.kids[1]
		if p.split(own.peers[0].self) == b.depth {
			own, other = other, own
		}
		r := &row{depth: b.depth, free: other.free, born: p.now(), within: b.account}
		r.contacts = make([]*member, 0, rowContacts)
		r.describe(other.account)
		r.linked, r.namedFor = true, r.digest
		for len(r.contacts) < min(rowContacts, len(other.peers)) {
			if m := other.peers[p.cfg.Rand.IntN(len(other.peers))].self; !slices.Contains(r.contacts, m) {
				r.contacts = append(r.contacts, m)
			}
		}
		p.book.offer(r.contacts[0])
		p.rows, b = append(p.rows, r), own
	}
}

func (b *branch) link(p *Peer, reach []uint64) {
	at := &p.self.point
	switch {
	case !b.Box.Reaches(at, reach):
	case b.kids[0] != nil:
		near, far := b.kids[0], b.kids[1]
		if far.Box.Gap(at) < near.Box.Gap(at) {
			near, far = far, near
		}
		near.link(p, reach)
		far.link(p, reach)
	case b.peers[0] != p:
		if m := b.peers[0].self; p.offerLink(m) {
			reach[at.Orthant(&m.point)] = at.Chebyshev(&m.point)
		}
	}
}
