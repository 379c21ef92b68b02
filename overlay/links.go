package overlay

import (
	"math"
	"slices"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
)

// relinkWidth is how many cells a search for links asks about at once. More would open connections to cells that an answer rules out.
const relinkWidth = 2

// A row's digest changes when any peer of its cell comes or goes, so links need
// checking only in rows that have changed. While nothing changes they cost nothing.
type relinkState struct {
	due, running bool
	// lost counts the links that were cleared. If one is cleared during a search, that search has not looked far enough
	// in the link's orthant, so it marks no row as linked.
	lost     int
	failures int
	// notBefore holds off a search after one that failed.
	notBefore time.Duration
	// wantedAt is when some row first needed a search, if wanted.
	wanted   bool
	wantedAt time.Duration
}

// link makes a peer that has just spoken a link, if it is the nearest in its orthant. Its row must then be searched.
func (p *Peer) link(m *member) {
	if p.mayKnow(m) && p.offerLink(m) {
		p.row(p.split(m)).linked = false
		p.emit(EventTableChanged, m.Contact, nil)
		p.planRelink()
	}
}

func (p *Peer) unlink(m *member) {
	orthant := p.self.point.Orthant(&m.point)
	slot := &p.links[orthant]
	if *slot == nil || (*slot).point != m.point {
		return
	}
	*slot = nil
	p.relink.lost++
	vacancy := make([]uint64, len(p.links))
	vacancy[orthant] = math.MaxUint64
	for _, r := range p.rows {
		r.linked = r.linked && !r.Box.Reaches(&p.self.point, vacancy)
	}
	p.emit(EventTableChanged, m.Contact, nil)
	p.planRelink()
}

// quietTime is how long rows must stay as they are before links are sought in
// them. A search of a cell that is still changing opens connections for nothing.
func (p *Peer) quietTime() time.Duration {
	delay := p.newsDelay()
	if delay == p.cfg.Period { // steady churn
		return 3 * delay / 2
	}
	return min(2*delay, p.cfg.Period/2)
}

func (p *Peer) planRelink() {
	if !p.relink.due && !p.relink.running && p.joined && p.active() {
		p.relink.due = true
		p.after(p.jitter(min(p.quietTime(), p.cfg.Period/4)), p.relinkIfQuiet)
	}
}

// unlinked reports whether any row could hold a better link, and when the last of those changed.
func (p *Peer) unlinked() (some bool, changedAt time.Duration) {
	reach := p.reach()
	for _, r := range p.rows {
		if r.linked = r.linked || r.Count == 0 || !r.Box.Reaches(&p.self.point, reach); !r.linked {
			some, changedAt = true, max(changedAt, r.changedAt)
		}
	}
	if some && !p.relink.wanted {
		p.relink.wantedAt = p.now()
	}
	p.relink.wanted = some
	return some, changedAt
}

func (p *Peer) relinkIfQuiet() {
	p.relink.due = false
	some, changedAt := p.unlinked()
	switch wait := max(changedAt+p.quietTime(), p.relink.notBefore) - p.now(); {
	case !some || !p.active():
	case wait > 0:
		p.relink.due = true
		p.after(min(wait, p.cfg.Period), p.relinkIfQuiet)
	default:
		p.searchLinks()
	}
}

func (p *Peer) relinkIfOverdue() {
	if p.relink.wanted && p.now()-p.relink.wantedAt > sweepInterval*p.cfg.Period {
		p.searchLinks()
	}
}

// linkGoal asks about every cell that could hold a link, the present ones included.
type linkGoal struct {
	p     *Peer
	reach []uint64
	// version and startedAt are the table's version and the time when the search began.
	version   uint64
	startedAt time.Duration
	// unsure holds the depths of the rows that the search could not check: a cell in them was silent, or answered with
	// another digest than it was known by.
	unsure []int
}

func (g *linkGoal) ask() *wire.Ask {
	return &wire.Ask{Goal: &wire.Ask_Reach{Reach: &wire.Reach{Distances: g.reach}}}
}

func (g *linkGoal) heard(a *answer, c *cell) bool {
	p := g.p
	if a.from == p.self {
		a.cells = slices.DeleteFunc(a.cells, func(c *cell) bool { return p.row(c.bits - 1).linked })
		a.links = p.liveLinks()
		for _, r := range p.rows {
			for _, q := range r.partners {
				a.links = append(a.links, q.member)
			}
		}
		return false
	}
	if a.joining || a.digest != c.digest {
		g.unsure = append(g.unsure, c.top)
	}
	if a.from.point != p.self.point && p.active() {
		p.remember(a.from)
		if p.offerLink(a.from) {
			g.reach = p.reach()
			p.emit(EventTableChanged, a.from.Contact, nil)
		}
	}
	return false
}

func (g *linkGoal) wants(c *cell) worth {
	return waitIf(g.p.active() && !g.givenUp(c.top) && c.box.Reaches(&g.p.self.point, g.reach))
}

// givenUp reports whether a slow search has been overtaken by a change to a row. After a mass crash
// it would go on trying dead peers for most of a minute, and hold up the search that has to follow.
func (g *linkGoal) givenUp(depth int) bool {
	if g.p.now()-g.startedAt < 2*g.p.cfg.Period {
		return false
	}
	r := g.p.row(depth)
	return r == nil || r.changed > g.version
}

func (g *linkGoal) plan(open []*cell, _ int) ([]*cell, int) {
	slices.SortStableFunc(open, byPromise)
	return open, relinkWidth
}

func (p *Peer) searchLinks() {
	if p.relink.running {
		return
	}
	p.relink.running, p.relink.wanted = true, false
	sought := slices.DeleteFunc(slices.Clone(p.rows), func(r *row) bool { return r.linked })
	before, lost := p.liveLinks(), p.relink.lost
	g := &linkGoal{p: p, reach: p.reach(), version: p.version, startedAt: p.now()}
	s := p.newSearch(g, p.self.point)
	s.run(func(error) {
		for _, c := range s.open {
			g.unsure = append(g.unsure, c.top)
		}
		for _, link := range before {
			// The search goes down to every link that the rows still hold, so one that did not answer is gone.
			depth, answered := p.split(link), s.heard[link.ID]
			if slices.Contains(sought, p.row(depth)) && !g.givenUp(depth) && (answered == nil || answered.point != link.point) {
				p.unlink(link)
			}
		}
		for _, r := range sought {
			r.linked = !s.cut && lost == p.relink.lost && r.changed <= g.version && !slices.Contains(g.unsure, r.depth)
		}
		p.relinked(len(g.unsure) > 0 || s.cut)
	})
}

func (p *Peer) relinked(failed bool) {
	state := &p.relink
	state.running = false
	if failed {
		state.notBefore = p.now() + backoff(p.quietTime(), sweepInterval*p.cfg.Period, state.failures/2)
		state.failures++
	} else {
		state.failures = 0
	}
	if some, _ := p.unlinked(); some {
		p.planRelink()
	}
}
