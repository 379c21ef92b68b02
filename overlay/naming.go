package overlay

import (
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// smallCell is the size up to which new contacts come with every change. A larger cell
	// changes too often for that, and each change is unlikely to concern its contacts.
	smallCell = 64
	// contactLifetime is for how many periods contacts serve a cell that keeps changing.
	contactLifetime = 4
)

// naming is a row's contacts.
type naming struct {
	contacts []*member
	// namedAt is when the contacts were last known to be in the cell, and namedFor its digest then, if known.
	namedAt  time.Duration
	namedFor uint32
	// doubted asks for the row in full at the next chance, though its digest may be right.
	doubted bool
}

// lagging reports whether the cell has changed since its contacts were named, so that one may have gone.
func (r *row) lagging() bool { return r.Count > 0 && r.namedFor != r.digest }

// namingWith returns the row's contacts or the stamp's: those that were named for the account a, which the row is about
// to have, or else the more recent. r may be nil.
func (r *row) namingWith(s *stamp, born time.Duration, a *account) naming {
	offered := naming{contacts: s.contacts, namedAt: born - s.lag}
	if s.lag == 0 {
		offered.namedFor = s.digest
	}
	switch {
	case r == nil || r.Count == 0 || a.Count == 0:
	case s.contacts == nil, offered.namedFor != a.digest && (r.namedFor == a.digest || r.namedAt >= offered.namedAt):
		return r.naming
	}
	return offered
}

// canName reports whether a row has contacts that will do for another account of its cell. r may be nil.
func (r *row) canName(a *account) bool {
	return r != nil && r.Count > 0 && (r.digest == a.digest || min(r.Count, a.Count) > smallCell)
}

// wantsContacts reports whether to ask for a row's contacts: it is doubted, or it is lagging and either they are old or
// the cell has stopped changing.
func (p *Peer) wantsContacts(r *row) bool {
	if !r.lagging() {
		return r.doubted
	}
	now := p.now()
	return r.doubted || now-r.namedAt > contactLifetime*p.cfg.Period || now-r.changedAt > p.newsDelay()
}

// unnamed lists the rows for which to ask contacts of a peer across depth. A row's own partners are its best source.
func (p *Peer) unnamed(depth int) (depths []uint32) {
	for _, r := range p.rows[:p.find(depth+1)] {
		if (r.depth == depth || r.doubted || len(r.partners) == 0) && r.Count > 0 && p.wantsContacts(r) {
			depths = append(depths, uint32(r.depth))
		}
	}
	return depths
}

// canSupply reports whether a row's contacts are worth sending to a peer that has asked.
func (p *Peer) canSupply(r *row) bool {
	return !r.lagging() || p.now()-r.namedAt < (contactLifetime-1)*p.cfg.Period
}

// sideContacts returns the peer itself and others of its side, drawn by count.
func (t *table) sideContacts(depth int, rng *rand.Rand) []*member {
	contacts := append(make([]*member, 0, rowContacts), t.self)
	deeper, others := t.rows[t.find(depth+1):], t.count(depth)-1
	add := func(m *member) {
		if len(contacts) < rowContacts && !holdsID(contacts, m.ID) {
			contacts = append(contacts, m)
		}
	}
	for try := 0; try < 2*rowContacts && len(contacts) <= min(others, rowContacts-1); try++ {
		x, i := rng.IntN(others), 0
		for ; x >= deeper[i].Count; i++ {
			x -= deeper[i].Count
		}
		r := deeper[i]
		if j := rng.IntN(len(r.contacts) + len(r.partners)); j >= len(r.contacts) {
			if q := r.partners[j-len(r.contacts)]; q.spokeAt >= r.changedAt { // otherwise the row's last change may have been q's death
				add(q.member)
			}
		} else if !r.lagging() {
			add(r.contacts[j])
		}
	}
	// A side of up to three must name all its peers, since others may have no other way to reach them.
	for _, r := range deeper {
		for _, m := range r.contacts {
			if !r.lagging() {
				add(m)
			}
		}
	}
	return contacts
}

// named lists the peers of a row's cell to name to others: its contacts, and some that have spoken lately.
func (r *row) named() []*member {
	named := slices.Clip(r.contacts)
	for _, q := range r.partners {
		if !holdsID(named, q.ID) && len(named) <= rowContacts {
			named = append(named, q.member)
		}
	}
	return named
}
