package overlay

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"
)

// reserves is how many peers check on each peer of a quiet cell, in case its partners died with it.
const reserves = 8

// probeState is how a row is kept fresh.
type probeState struct {
	partners []*partner
	// lapsed is the last partner to which a call failed. If it was only a lost message, its baselines still serve.
	lapsed *partner
	// spoke is the last peer of the cell that spoke, to which a connection is likely open.
	spoke *member
	// shunned is the last peer of the cell that said it had enough partners. It is tried last.
	shunned *member
	// calledUntil is when a call from the cell stops standing in for a probe.
	calledUntil time.Duration
	// told is the version of the table at the last probe.
	told uint64
}

// tick is one period of upkeep.
func (p *Peer) tick() {
	p.after(p.cfg.Period, p.tick)
	p.periods++
	p.free = freeOf(p.cfg.Machine())
	p.expire()
	p.forgetRuns()
	if p.identity.aside {
		p.askToReturn()
		return
	}
	p.walk.tried = nil
	if !p.joined {
		return
	}
	now := p.now()
	for _, r := range slices.Clone(p.rows) { // rows may expire during a probe
		r.dropSilentPartners(now - partnerLifetime*p.cfg.Period)
		if now >= r.calledUntil && p.probes(r, 1) && !p.rests(r) || p.misses(r) {
			p.probe(r)
		}
	}
	if p.periods%min(1+p.fleet()/4, sweepInterval) == 0 {
		p.sweep()
	}
}

// rests reports whether a call into a cell can wait for another period, as nothing has changed and
// no row is growing old. It never does where either side is small: only those calls notice a death.
func (p *Peer) rests(r *row) bool {
	if len(r.partners) == 0 || min(r.Count, p.count(r.depth)) <= rowContacts || !p.calm() || !p.modern() {
		return false
	}
	now := p.now()
	since := now - longestRest(p.cfg.Period)
	q := slices.MaxFunc(r.partners, func(a, b *partner) int { return cmp.Compare(a.spokeAt, b.spokeAt) })
	if q.spokeAt < since || q.told < p.version || q.newest().ours.free != p.sideFree(r.depth) {
		return false
	}
	return !slices.ContainsFunc(p.rows[:p.find(r.depth+1)], func(r *row) bool { return r.Count > 0 && (r.born < since || r.lagging()) })
}

// misses reports whether it falls to this peer to check on a small cell that has gone quiet.
// That is left to its partners and a few reserves. If all checked, a silent peer would be flooded.
func (p *Peer) misses(r *row) bool {
	age := p.now() - r.born
	return r.Count <= rowContacts && (age > 3*p.cfg.Period/2 && (len(r.partners) > 0 || r.failures > 0) ||
		age > 5*p.cfg.Period/2 && p.probes(r, reserves))
}

// probes reports whether this peer is one of those that call into a row's cell. For every peer of the cell there are
// about as many callers as each says. It depends on the ID and not on chance, so the same peers call every period, and
// reuse their connections.
func (p *Peer) probes(r *row, each int) bool {
	draw := float64(hash(0).text(string(p.self.ID)).word(uint64(r.depth))) / math.MaxUint64
	return draw*float64(p.count(r.depth)) < float64(each*r.Count)
}

// probe calls into a row's cell until some peer answers.
func (p *Peer) probe(r *row) {
	if r.probing || r.Count == 0 {
		return
	}
	r.probing, r.told = true, p.version
	candidates := p.candidates(r)
	p.firstOf(candidates, staggerDelay(p.roundTrip), func(m *member, tried func(bool)) {
		p.exchange(m, call{}, func(_ *exchange, err error) { tried(err == nil || errors.Is(err, errBusy) && len(candidates) == 1) })
	}, func(answered *member) {
		if r.probing = false; answered == nil && p.row(r.depth) == r && p.active() {
			p.unanswered(r, len(candidates))
		}
	})
}

// unanswered follows a probe that no candidate answered, and has the next calls ask for fresh contacts. If every peer
// of the cell was tried twice, and no other peer has heard from it for two periods, the cell is declared empty.
func (p *Peer) unanswered(r *row, tried int) {
	r.doubted, r.spoke = true, nil
	r.failures++
	if r.failures >= 2 && r.Count <= max(tried, 1) && p.now()-r.born > 2*p.cfg.Period {
		p.take(&stamp{depth: r.depth, body: nobody}, p.now())
	}
}

// candidates lists the known peers of a row's cell, those that need no new connection first.
func (p *Peer) candidates(r *row) []*member {
	var candidates []*member
	add := func(m *member) {
		if m != nil && m.ID != p.self.ID && !holdsID(candidates, m.ID) && p.split(m) == r.depth {
			candidates = append(candidates, m)
		}
	}
	for _, q := range r.partners {
		add(q.member)
	}
	add(r.spoke)
	known := len(candidates)
	for _, m := range r.contacts {
		add(m)
	}
	slices.SortFunc(candidates[known:], func(a, b *member) int { return cmp.Compare(rank(p.self.ID, a.ID), rank(p.self.ID, b.ID)) })
	for _, m := range p.links {
		add(m)
	}
	if i := slices.IndexFunc(candidates, func(m *member) bool { return r.shunned != nil && m.ID == r.shunned.ID }); i >= 0 {
		shunned := candidates[i]
		candidates = append(slices.Delete(candidates, i, i+1), shunned)
	}
	return candidates
}
