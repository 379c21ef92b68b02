package overlay

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/orthant/orthant/overlay/internal/wire"
	"github.com/orthant/orthant/space"
)

const (
	// A lookup for a few matches asks this many peers a round.
	narrowRound = 10
	// One for all matches, or one that has gone on for long, asks more: up to widestRound in a vast fleet.
	wideRound   = 64
	widestRound = 512
	// busyAllowance is how many peers that were last known to be busy are still asked once enough matches are in hand.
	busyAllowance = 64
	// A lookup that has asked fewer than scatterBelow peers goes on to try some equally good cells.
	scatterBelow  = 12
	scatterRounds = 2
	scatterWidth  = 4
)

// Lookup runs q and calls done once, unless it is cancelled first.
func (p *Peer) Lookup(q Query, done func(Result)) (cancel func()) {
	l := &lookup{p: p, query: q, text: q.Requirement.String(), seen: map[ID]bool{}}
	l.salt = ID(binary.LittleEndian.AppendUint64(nil, p.cfg.Rand.Uint64()))
	l.done = func(r Result) {
		if !l.cancelled {
			done(r)
		}
	}
	p.withAxes(func(err error) {
		switch {
		case l.cancelled:
		case err != nil:
			l.done(Result{Err: err})
		case q.Greedy:
			l.walkGreedily()
		default:
			l.run()
		}
	})
	return func() {
		if l.cancelled = true; l.search != nil {
			l.search.ended = true
		}
	}
}

func (p *Peer) withAxes(then func(error)) {
	p.LearnAxes(func(_ space.Axes, err error) { then(err) })
}

// lookup is the goal of finding the matches of least waste.
type lookup struct {
	p     *Peer
	query Query
	text  string
	// salt is drawn afresh for each lookup, so that equal requests spread over equal machines.
	salt      ID
	scattered int
	// matches are in order, and no more than were asked for. With no count they are sorted at the end.
	matches []Match
	seen    map[ID]bool
	// busy and unwilling are the machines that fit and do not match.
	busy, unwilling tally

	search    *search
	cancelled bool
	done      func(Result)
}

// tally counts machines and keeps the one of least waste, a preferred one if there is any.
type tally struct {
	count     int
	best      *Match
	preferred bool
}

func (t *tally) add(m Match, preferred bool) {
	if t.count++; t.best == nil || preferred && !t.preferred || preferred == t.preferred && m.Waste < t.best.Waste {
		t.best, t.preferred = &m, preferred
	}
}

func (l *lookup) target() space.Point { return l.query.Requirement.Target(l.p.axes, string(l.salt)) }

func (l *lookup) run() {
	s := l.p.newSearch(l, l.target())
	l.search, s.tracing = s, l.query.Trace
	s.scouted = l.p.cfg.Connected != nil && len(labelTermsOf(l.query.Requirement)) > 0
	s.impatient = func() bool { return l.query.Hurry && len(l.matches) > 0 }
	s.run(func(err error) {
		r := l.result()
		r.Complete, r.Rounds, r.Asked, r.Trace = len(s.open) == 0 && !s.cut, s.rounds, len(s.heard), s.trace
		r.Fleet = max(s.root.count, len(l.seen))
		for _, c := range s.open {
			if s.pick(c) != nil && !s.cut {
				r.Skipped = min(r.Skipped+c.count, maxCount)
			} else {
				r.Silent = min(r.Silent+c.count, maxCount)
			}
		}
		if l.p.cfg.Visitor && len(l.seen) == 0 {
			r.Err = cmp.Or(err, ErrUnreachable)
		}
		l.finish(r)
	})
}

func (l *lookup) result() Result {
	slices.SortFunc(l.matches, l.byFit)
	return Result{Matches: l.matches}
}

func (l *lookup) finish(r Result) {
	if l.query.Explain && len(r.Matches) == 0 && r.Err == nil {
		l.explain(r)
		return
	}
	l.done(r)
}

func (l *lookup) ask() *wire.Ask {
	match := &wire.Match{Requirement: l.text, Submitter: []byte(l.query.Submitter), Listening: l.query.Listening}
	return &wire.Ask{Goal: &wire.Ask_Match{Match: match}}
}

func (l *lookup) heard(a *answer, _ *cell) bool {
	need, again := l.query.Requirement, l.seen[a.from.ID]
	l.seen[a.from.ID] = true
	if a.machine == nil || !need.Fits(*a.machine) {
		return false
	}
	m := a.match(need, l.p.axes)
	free := l.query.ByCapacity || need.Matches(m.Machine)
	willing := a.willing || l.query.OffDutyToo && m.OffDuty != ""
	switch {
	case again:
	case !willing:
		// One that is only off duty is worth waiting for, so it explains more than one that refuses.
		l.unwilling.add(m, m.OffDuty != "")
	case !free:
		l.busy.add(m, m.OffDuty == "")
	case l.query.Count <= 0:
		l.matches = append(l.matches, m)
	default:
		i, _ := slices.BinarySearchFunc(l.matches, m, l.byFit)
		l.matches = slices.Insert(l.matches, i, m)
		l.matches = l.matches[:min(len(l.matches), l.query.Count)]
	}
	return willing && free
}

func (l *lookup) full() bool { return l.query.Count > 0 && len(l.matches) == l.query.Count }

func (l *lookup) wants(c *cell) worth {
	if !l.full() {
		return worthWaiting
	}
	worst := float64(l.matches[len(l.matches)-1].Waste)
	if c.bound == worst && c.attempts == 0 && (l.query.ByCapacity || !c.busy) {
		return worthATry
	}
	return waitIf(c.bound < worst)
}

// byFit orders matches by waste, and equals in a way that differs with each lookup.
func (l *lookup) byFit(a, b Match) int {
	if a.Waste != b.Waste {
		return cmp.Compare(a.Waste, b.Waste)
	}
	return cmp.Compare(rank(l.salt, a.Contact.ID), rank(l.salt, b.Contact.ID))
}

// scatter asks a few more cells that could tie with the worst match, if the lookup has asked few peers. Rows keep their
// contacts, so without it every request for one machine would go to the same few of many equals.
func (l *lookup) scatter(equals []*cell) ([]*cell, int) {
	if l.scattered++; l.scattered > scatterRounds || len(l.search.heard) >= scatterBelow {
		return nil, 0
	}
	slices.SortStableFunc(equals, func(a, b *cell) int { return cmp.Compare(b.count, a.count) })
	return equals, scatterWidth
}

func (l *lookup) plan(open []*cell, round int) ([]*cell, int) {
	wide := min(max(wideRound, l.search.root.count/100), widestRound)
	if l.query.Count <= 0 {
		slices.Reverse(open) // the newest first, which keeps few cells open
		return open, wide
	}
	needed := slices.DeleteFunc(slices.Clone(open), func(c *cell) bool { return !l.search.needs(c) })
	if len(needed) == 0 && len(open) > 0 {
		return l.scatter(open)
	}
	open = needed
	slices.SortStableFunc(open, byPromise)
	width := min(max(narrowRound, l.query.Count, (round-4)*narrowRound/2), wide)
	if l.query.ByCapacity {
		return l.likely(open), width
	}
	// What a row says is free may be stale. So cells that look busy are asked last, and one that is skipped makes the
	// result incomplete.
	idle := slices.DeleteFunc(slices.Clone(open), func(c *cell) bool { return c.busy })
	switch {
	case len(idle) > 0:
		return l.likely(idle), width
	case l.full() && peersIn(open) > busyAllowance:
		return nil, 0
	}
	return open, wide
}

// likely cuts a sorted list of cells where those so far hold twice as many peers as are wanted, and the next has a
// worse bound than the first. The rest stay open for a later round.
func (l *lookup) likely(cells []*cell) []*cell {
	ahead := 0
	for i, c := range cells {
		if i >= narrowRound/2 && ahead/2 >= l.query.Count && c.bound > cells[0].bound {
			return cells[:i]
		}
		ahead += c.count
	}
	return cells
}

// Locate finds the addresses of the peer with this ID. It takes few asks in a
// fleet of hundreds, and about one for every hundred peers beyond that.
func (p *Peer) Locate(id ID, done func(Contact, error)) (cancel func()) {
	g := &peerGoal{id: id}
	s := p.newSearch(g, space.Point{})
	p.withAxes(func(err error) {
		if err != nil && !s.ended {
			done(Contact{}, err)
			return
		}
		s.run(func(error) {
			if g.found == nil {
				done(Contact{}, ErrNotFound)
				return
			}
			done(g.found.Contact, nil)
		})
	})
	return func() { s.ended = true }
}

// peerGoal asks about the cells whose filters could hold an ID.
type peerGoal struct {
	id    ID
	found *member
}

func (g *peerGoal) ask() *wire.Ask { return &wire.Ask{Goal: &wire.Ask_Peer{Peer: []byte(g.id)}} }

func (g *peerGoal) heard(a *answer, _ *cell) bool {
	if a.from.ID == g.id {
		g.found = a.from
	}
	return a.from.ID == g.id
}

func (g *peerGoal) wants(*cell) worth { return waitIf(g.found == nil) }

func (g *peerGoal) plan(open []*cell, _ int) ([]*cell, int) {
	slices.SortStableFunc(open, func(a, b *cell) int { return cmp.Compare(a.count, b.count) })
	return open, narrowRound
}
