package overlay

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
)

// A rare label says nothing about position, so a lookup would shake hands with several peers
// on the way to each match. Instead the peers that it asks scout: they pass the ask along
// the connections that they have, and name the peer that it leads to. That peer is a contact
// like any other, so nothing rests on what a scout says.

const (
	// scoutWidth is how many cells are scouted for one ask.
	scoutWidth = 4
	// A peer passes on one ask for each scoutInterval, after a burst of scoutBurst.
	scoutInterval = 10 * time.Millisecond
	scoutBurst    = 100
)

// cellsToScout picks the cells of an answer in which a scout would be of use.
func (p *Peer) cellsToScout(ask *wire.Ask, a *answer) []*cell {
	if ask.Scouting == wire.Scouting_SCOUTING_UNSPECIFIED || ask.GetMatch() == nil || len(a.cells) == 0 {
		return nil
	}
	best := slices.SortedStableFunc(slices.Values(a.cells), byPromise)
	switch {
	case ask.Scouting == wire.Scouting_SCOUTING_LEAD && !a.fits:
		return best[:1]
	case ask.Scouting == wire.Scouting_SCOUTING_LEAD:
		return nil
	case a.fits && a.cells[len(a.cells)-1].bits > p.deepest(): // its nearest neighbour could fit too, so most contacts will likely do
		return nil
	}
	return best[:min(len(best), scoutWidth)]
}

// scout gives cells of the answer their leads. It calls done once, at once if there is nothing to wait for.
func (p *Peer) scout(ask *wire.Ask, a *answer, done func()) {
	waiting, finish := 0, sync.OnceFunc(done)
	for _, c := range p.cellsToScout(ask, a) {
		through := p.scoutFor(c)
		if through == nil || !p.scouts.spend(p.now(), scoutInterval, scoutBurst) {
			continue
		}
		waiting++
		p.ask(through, &wire.Ask{Bits: uint32(c.bits), Goal: ask.Goal, Scouting: wire.Scouting_SCOUTING_LEAD}, func(reply *answer, err error) {
			if err == nil && reply.lead != nil && p.split(reply.lead) == c.bits-1 {
				c.lead = reply.lead
			}
			if waiting--; waiting == 0 {
				finish()
			}
		})
	}
	if waiting == 0 {
		finish()
		return
	}
	p.cfg.Clock.After(hedgeDelay(p.roundTrip)/2, finish) // before the asker turns to another peer
}

// scoutFor returns a peer of the cell to which a connection is open, or nil. A cell of one needs no scout.
func (p *Peer) scoutFor(c *cell) *member {
	if c.count == 1 || p.cfg.Connected == nil {
		return nil
	}
	known := p.candidates(p.row(c.bits - 1))
	if i := slices.IndexFunc(known, func(m *member) bool { return p.cfg.Connected(m.ID) }); i >= 0 {
		return known[i]
	}
	return nil
}

// leadOf is the peer nearest to a match that an answer knows of, or nil.
func leadOf(a *answer) *member {
	switch {
	case a.fits:
		return a.from
	case len(a.cells) == 0:
		return nil
	}
	best := slices.MinFunc(a.cells, byPromise)
	return cmp.Or(best.lead, best.contacts[0])
}
