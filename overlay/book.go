package overlay

import "slices"

const bookSize = 16

// book keeps, of all peers ever met, those of least rank. No entry is dropped for being silent, so after a split each
// half of a fleet still remembers peers of the other, and a sweep can join them again. An entry from an earlier run has
// no point until it speaks.
type book struct {
	owner   ID
	entries []*member
	// ranks has the rank of each entry, in order.
	ranks []uint64
	next  int
}

// offer reports whether m changed what should be saved.
func (b *book) offer(m *member) bool {
	if m.ID == b.owner || m.ID == "" {
		return false
	}
	own := rank(b.owner, m.ID)
	i, found := slices.BinarySearch(b.ranks, own)
	switch {
	case i == bookSize, len(m.Addrs) == 0:
		return false
	case found:
		old := b.entries[i]
		b.entries[i] = m
		return !slices.Equal(old.Addrs, m.Addrs)
	}
	kept := min(len(b.entries), bookSize-1)
	b.entries, b.ranks = slices.Insert(b.entries[:kept], i, m), slices.Insert(b.ranks[:kept], i, own)
	return true
}

// turn returns each entry in turn.
func (b *book) turn() []*member {
	if len(b.entries) == 0 {
		return nil
	}
	b.next = (b.next + 1) % len(b.entries)
	return []*member{b.entries[b.next]}
}

// rank orders the other peers at random, in a way that differs for each peer and never changes.
func rank(own, other ID) uint64 { return uint64(hash(0).text(string(own)).text(string(other))) }

// hash folds words and text into 64 bits. Digests are made with it, so it is part of the wire protocol.
type hash uint64

func (h hash) word(w uint64) hash {
	x := (uint64(h) ^ w) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0xbf58476d1ce4e5b9
	return hash(x ^ x>>29)
}

func (h hash) text(s string) hash {
	for ; len(s) >= 8; s = s[8:] {
		h = h.word(uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
			uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56)
	}
	tail := uint64(len(s)) + 1
	for i := range len(s) {
		tail = tail<<8 | uint64(s[i])
	}
	return h.word(tail)
}
