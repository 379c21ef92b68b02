package overlay

import "time"

// merge takes each shared row that is younger than this peer's, and the sender's side as the row at the split, at age
// zero. It returns the depths that it would have taken, but that did not come in full.
func (p *Peer) merge(x *exchange, transit time.Duration) (wanted []uint32) {
	now := p.now()
	for i := range x.shared {
		s := &x.shared[i]
		born := now - s.age - transit
		r := p.row(s.depth)
		switch {
		case born < now-rowLifetime*p.cfg.Period:
		case r != nil && r.born >= born:
			if s.contacts != nil && (r.doubted && s.digest == r.digest || r.lagging()) {
				r.naming = r.namingWith(s, born, r.account)
			}
		case !p.take(s, born):
			wanted = append(wanted, uint32(s.depth))
		}
	}
	// A tentative side is that of a peer which is still finding its place, and may leave out most of the cell. It is
	// taken only where it can hide nobody.
	if r := p.row(x.side.depth); !x.Tentative || r == nil || r.Count <= 1 && !x.Leaving && p.vacated(r, x.from) || r.digest == x.side.digest {
		if !p.take(&x.side, now) {
			wanted = append(wanted, uint32(x.side.depth))
		}
	}
	if x.Leaving {
		p.lost(x.from)
	} else {
		p.met(x.from)
	}
	return wanted
}

// vacated reports whether a row of at most one peer describes nobody but m.
func (p *Peer) vacated(r *row, m *member) bool { return r.Count == 0 || r.contacts[0].ID == m.ID }

// take makes a stamp the row at its depth. It reports false if the stamp has another digest than the row, and came
// without the account, or the contacts, that would replace it.
func (p *Peer) take(s *stamp, born time.Duration) bool {
	r := p.row(s.depth)
	switch {
	case s.body != nil && (s.contacts != nil || s.body.Count == 0 || r.canName(s.body)):
		if r = p.put(s.depth, s.body, r.namingWith(s, born, s.body)); r == nil {
			return true // the table is full
		}
	case r == nil || r.digest != s.digest:
		return false
	}
	if r.born, r.free = born, s.free; !r.lagging() {
		r.namedAt = born
	}
	return true
}

// met notes that m has itself spoken, and so may become a link or enter the book. A peer that is merely named by
// another never does, since it may be dead or invented.
func (p *Peer) met(m *member) {
	if r := p.row(p.split(m)); r != nil && r.Count > 0 {
		r.spoke, r.failures = m, 0
	}
	p.link(m)
	p.remember(m)
}

func (p *Peer) remember(m *member) {
	if p.book.offer(m) {
		p.emit(EventBookChanged, m.Contact, nil)
	}
}

// lost notes a failed call. The row stays: it ages out unless another peer vouches for it.
func (p *Peer) lost(m *member) {
	p.unlink(m)
	if r := p.row(p.split(m)); r != nil {
		r.dropPartner(m.ID)
	}
}
