package overlay

import (
	"cmp"
	"slices"

	"github.com/orthant/orthant/space"
)

// maxGreedyHops ends a walk that invented links would prolong for ever.
const maxGreedyHops = 1024

// greedyWalk is the lookup of Query.Greedy: on to the orthant link that is nearest the requirement, for as long as that
// gets closer. It can stop short of a match, so its result is never complete.
type greedyWalk struct {
	*lookup
	target space.Point
	// ahead holds the links heard of that are nearer than any peer asked.
	ahead  []*candidate
	result Result
}

func (l *lookup) walkGreedily() {
	w := &greedyWalk{lookup: l, target: l.target()}
	p := l.p
	if p.cfg.Visitor {
		w.ahead = []*candidate{{member: p.entry, link: LinkStart}}
		if p.entry == nil {
			w.ahead = nil
		}
	} else {
		ask := l.ask()
		ask.Bits, ask.Describe = uint32(p.self.point.KeyBits()), true
		if a, err := p.answer(ask, nil); err == nil {
			w.result.Fleet = p.fleet()
			w.arrive(a, Hop{To: p.self.ID, Link: LinkStart})
		}
	}
	w.advance()
}

func (w *greedyWalk) distance(m *member) uint64 { return w.target.Chebyshev(&m.point) }

func (w *greedyWalk) advance() {
	p := w.p
	if w.cancelled {
		return
	}
	if len(w.ahead) == 0 || w.result.Asked == maxGreedyHops || w.result.Silent > maxCandidates {
		w.result.Matches = w.lookup.result().Matches
		if len(w.seen) == 0 {
			w.result.Err, p.entry = ErrUnreachable, nil
		}
		w.finish(w.result)
		return
	}
	next, sentAt := w.ahead[0], p.now()
	w.ahead = w.ahead[1:]
	w.result.Asked++
	w.result.Rounds++
	ask := w.ask()
	if ask.Describe = w.query.Trace; next.link != LinkStart {
		ask.Bits = uint32(p.self.point.KeyBits()) // no rows are needed
	}
	p.ask(next.member, ask, func(a *answer, err error) {
		hop := Hop{Round: w.result.Rounds, From: next.namedBy, To: next.ID, Link: next.link, Elapsed: p.now() - sentAt}
		if err == nil {
			w.result.Fleet = max(w.result.Fleet, a.count)
			w.arrive(a, hop)
		} else {
			w.result.Silent++
			w.record(hop)
		}
		w.advance()
	})
}

func (w *greedyWalk) arrive(a *answer, hop Hop) {
	if hop.Answered, hop.Matched = true, w.heard(a, nil); a.machine != nil {
		hop.Machine = *a.machine
	}
	w.record(hop)
	for _, m := range a.links {
		if !w.seen[m.ID] && !slices.ContainsFunc(w.ahead, func(c *candidate) bool { return c.ID == m.ID }) {
			w.ahead = append(w.ahead, &candidate{member: m, namedBy: a.from.ID, link: LinkOrthant})
		}
	}
	w.ahead = slices.DeleteFunc(w.ahead, func(c *candidate) bool { return w.distance(c.member) >= w.distance(a.from) })
	slices.SortStableFunc(w.ahead, func(a, b *candidate) int { return cmp.Compare(w.distance(a.member), w.distance(b.member)) })
}

func (w *greedyWalk) record(hop Hop) {
	if w.query.Trace {
		w.result.Trace = append(w.result.Trace, hop)
	}
}
