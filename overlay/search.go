package overlay

import (
	"cmp"
	"slices"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
	"github.com/orthant/orthant/space"
)

const (
	// maxCandidates bounds the peers remembered for one cell.
	maxCandidates = 12
	// minAttempts is how often a cell is asked before it counts as silent, even if it has one peer.
	minAttempts = 3
	// These bound the memory of a search. An honest fleet has one cell for each peer, few of them open at once.
	maxCells     = 1 << 18
	maxOpenCells = 1 << 15
)

// cell is a region that a search has yet to ask about, or has divided by a peer's answer.
type cell struct {
	// bits is the length of its key prefix.
	bits   int
	count  int
	digest uint32
	box    space.Box
	// bound is at most the cost, by the search's goal, of any peer in it: for a lookup, the waste.
	bound    float64
	busy     bool
	contacts []*member
	// lead is the peer to which a scout's way into the cell led.
	lead *member

	// top is the depth of the row that it lies in, at the peer whose answer divided the root.
	top        int
	gap        uint64
	candidates []*candidate
	attempts   int
	waiting    int
	// owner is the peer whose answer divided it into parts. What is in no part was ruled out.
	owner *member
	parts []*cell
}

// candidate is a peer that may be asked about the cell that it lies in.
type candidate struct {
	*member
	namedBy  ID
	link     LinkKind
	attempts int
	// spent means that it has replied, and asking again would tell nothing new.
	spent bool
}

// worth is what asking about a cell could bring.
type worth int

const (
	worthNothing worth = iota
	// worthATry could bring an equally good result, and is never waited for.
	worthATry
	worthWaiting
)

func waitIf(needed bool) worth {
	if needed {
		return worthWaiting
	}
	return worthNothing
}

// goal is what a search is for.
type goal interface {
	ask() *wire.Ask
	// heard takes in an answer about c, and reports whether it is a match.
	heard(a *answer, c *cell) bool
	// wants says what c could still do for the result. For one cell it must never rise, since a cell that is worth
	// nothing is dropped for good.
	wants(c *cell) worth
	// plan puts the wanted cells in order, and returns those to ask about and how many at once.
	plan(open []*cell, round int) (chosen []*cell, width int)
}

// search asks about the most promising open cells, a round at a time, until its goal wants no more. A round ends when
// all its peers have answered or it is time to hedge.
//
// It is exact because every peer that could still change the result lies in an open cell. The root is the whole space.
// A cell is divided when a peer inside it answers for itself and returns its deeper rows, which tile the rest of the
// cell, less those whose summaries rule the goal out. It is dropped only if the goal does not want it, or its one peer
// has answered from elsewhere. A cell that stays silent stays open, which makes the result incomplete.
//
// So a summary must never rule out a peer that fits, a bound must never be too high, and a peer that has not joined, or
// lies outside the cell, must not divide it. Otherwise a result could miss matches and still claim to be complete.
type search struct {
	p      *Peer
	goal   goal
	target space.Point
	root   *cell
	open   []*cell
	cells  int
	// heard holds every peer asked, and where it answered from, if it has.
	heard map[ID]*member
	// nearest is the least distance to the target of any peer asked, and step a link that is nearer still.
	nearest uint64
	step    *candidate

	rounds, waiting int
	deadline        time.Duration
	// cut means that a limit ended the search, or dropped cells from it.
	cut bool
	// impatient, if set, says whether to give up on peers that have not answered by the time to hedge.
	impatient func() bool
	// scouted lets the peers that are asked scout.
	scouted bool
	ended   bool
	tracing bool
	trace   []Hop
	done    func()
}

func (p *Peer) newSearch(g goal, target space.Point) *search {
	return &search{
		p: p, goal: g, target: target, root: &cell{}, heard: map[ID]*member{},
		nearest: ^uint64(0), deadline: p.now() + lookupTimeout,
	}
}

// begin takes in the peer's own answer. It divides the whole space, unless the peer has yet to join.
func (s *search) begin() {
	s.open = append(s.open, s.root)
	if s.p.cfg.Visitor {
		return
	}
	a, err := s.p.answer(s.goal.ask(), s.p.self)
	if err != nil {
		return
	}
	s.absorb(a, s.root, s.record(&candidate{member: s.p.self, link: LinkStart}))
}

// run searches from the peer's own rows or, if it has none to rely on, from those of a member.
func (s *search) run(done func(error)) {
	p := s.p
	if s.ended {
		return
	}
	if p.placed() {
		s.done = func() { done(nil) }
		s.begin()
		s.advance()
		return
	}
	from := func(entry *member, err error) {
		if s.ended {
			return
		}
		s.done = func() { done(err) }
		if s.open = nil; err == nil {
			s.root.candidates = []*candidate{{member: entry, link: LinkStart}}
		}
		s.begin()
		s.advance()
	}
	if p.entry == nil {
		p.enter(from)
		return
	}
	from(p.entry, nil)
	s.done = func() {
		if s.root.owner != nil {
			done(nil)
			return
		}
		s.ended, s.root.attempts = false, 0 // the remembered entry did not answer, so find another
		p.enter(from)
	}
}

func (s *search) advance() {
	if s.ended {
		return
	}
	s.open = slices.DeleteFunc(s.open, func(c *cell) bool {
		return c.owner != nil || s.vacated(c) || c != s.root && s.goal.wants(c) == worthNothing
	})
	if s.p.now() > s.deadline {
		s.cut = true
		s.end()
		return
	}
	if s.waiting = 0; s.launch() > 0 {
		s.rounds++
		round := s.rounds
		s.p.cfg.Clock.After(hedgeDelay(s.p.roundTrip), func() {
			if s.rounds == round && s.waiting > 0 {
				s.advance()
			}
		})
	} else if s.impatient != nil && s.impatient() || !slices.ContainsFunc(s.open, func(c *cell) bool { return c.waiting > 0 && s.needs(c) }) {
		s.end()
	}
}

func (s *search) needs(c *cell) bool { return c == s.root || s.goal.wants(c) == worthWaiting }

// end leaves open only the cells whose silence matters.
func (s *search) end() {
	s.open = slices.DeleteFunc(s.open, func(c *cell) bool { return !s.needs(c) })
	s.ended = true
	s.done()
}

// vacated reports whether a cell's only peer has answered from elsewhere, having restarted with other hardware.
func (s *search) vacated(c *cell) bool {
	if c.count != 1 || len(c.contacts) == 0 {
		return false
	}
	now := s.heard[c.contacts[0].ID]
	if c.contacts[0].ID == s.p.self.ID && !s.p.cfg.Visitor {
		now = s.p.self
	}
	return now != nil && now.point != c.contacts[0].point
}

// launch starts a round, the greedy step first, and returns how many peers it asked.
func (s *search) launch() int {
	var askable []*cell
	for _, c := range s.open {
		if s.pick(c) != nil {
			askable = append(askable, c)
		}
	}
	chosen, width := s.goal.plan(askable, s.rounds)
	chosen = chosen[:min(len(chosen), width)]
	var stepped *cell
	if step := s.step; step != nil && step.attempts == 0 {
		if c := s.locate(&step.point); slices.Contains(chosen, c) && c.lead == nil {
			stepped = c
			s.ask(c, step)
		}
	}
	for _, c := range chosen {
		if c != stepped {
			s.ask(c, s.pickCheaply(c))
		}
	}
	return s.waiting
}

// pick returns the least tried of a cell's peers, and of those the nearest to the target.
func (s *search) pick(c *cell) (best *candidate) {
	for _, next := range c.candidates {
		if next.spent || next.attempts > 0 && c.attempts >= max(minAttempts, len(c.candidates)+1) {
			continue
		}
		if best == nil || cmp.Or(
			cmp.Compare(next.attempts, best.attempts),
			cmp.Compare(s.target.Chebyshev(&next.point), s.target.Chebyshev(&best.point))) < 0 {
			best = next
		}
	}
	return best
}

// pickCheaply prefers a scout's lead, and then a peer to which a connection is open, since a handshake
// costs many asks. A cell that is tried only to spread the load is left to chance.
func (s *search) pickCheaply(c *cell) *candidate {
	best, connected := s.pick(c), s.p.cfg.Connected
	if connected == nil || !s.needs(c) {
		return best
	}
	for _, cheap := range [...]func(ID) bool{func(id ID) bool { return c.lead != nil && id == c.lead.ID }, connected} {
		if cheap(best.ID) {
			break
		}
		if i := slices.IndexFunc(c.candidates, func(next *candidate) bool { return next.attempts == 0 && cheap(next.ID) }); i >= 0 {
			return c.candidates[i]
		}
	}
	return best
}

func (s *search) ask(c *cell, to *candidate) {
	ask, round, hop, sentAt := s.goal.ask(), s.rounds+1, s.record(to), s.p.now()
	ask.Bits, ask.Describe = uint32(c.bits), s.tracing
	if s.scouted {
		ask.Scouting = wire.Scouting_SCOUTING_CELLS
	}
	to.attempts++
	c.attempts++
	c.waiting++
	s.waiting++
	if _, asked := s.heard[to.ID]; !asked {
		s.heard[to.ID] = nil
	}
	s.p.ask(to.member, ask, func(a *answer, err error) {
		if c.waiting--; s.ended {
			return
		}
		if s.tracing {
			s.trace[hop].Elapsed = s.p.now() - sentAt
		}
		if err == nil {
			to.spent, s.heard[to.ID] = true, a.from
			if a.from.point != to.point && c != s.root {
				a.joining = true // it has moved, so like a joining peer it must not divide the cell
			}
			s.absorb(a, c, hop)
		}
		if round == s.rounds && s.waiting > 0 {
			s.waiting--
		}
		if s.waiting == 0 {
			s.advance()
		}
	})
}

func (s *search) record(to *candidate) int {
	if s.tracing {
		hop := Hop{Round: s.rounds + 1, From: to.namedBy, To: to.ID, Link: to.link}
		if to.member == s.p.self {
			hop.Round = 0
		}
		s.trace = append(s.trace, hop)
	}
	return len(s.trace) - 1
}

// absorb takes in an answer about asked. If another peer's answer has divided asked meanwhile, this one divides the
// part in which its sender lies.
func (s *search) absorb(a *answer, asked *cell, hop int) {
	matched := s.goal.heard(a, asked)
	if s.tracing {
		s.trace[hop].Answered, s.trace[hop].Matched = true, matched
		if a.machine != nil {
			s.trace[hop].Machine = *a.machine
		} else if a.from == s.p.self {
			s.trace[hop].Machine = s.p.cfg.Machine()
		}
	}
	if c := s.locate(&a.from.point); c != nil && !a.joining && c.bits >= asked.bits {
		s.divide(c, a)
	}
	s.nearest = min(s.nearest, s.target.Chebyshev(&a.from.point))
	for _, m := range a.links {
		link := s.name(&candidate{member: m, namedBy: a.from.ID, link: LinkOrthant})
		if d := s.target.Chebyshev(&m.point); link != nil && link.attempts == 0 && d < s.nearest &&
			(s.step == nil || s.step.attempts > 0 || d < s.target.Chebyshev(&s.step.point)) {
			link.namedBy, link.link, s.step = a.from.ID, LinkOrthant, link
		}
	}
}

func (s *search) divide(c *cell, a *answer) {
	c.owner = a.from
	if c == s.root {
		c.count = a.count
	}
	for _, part := range a.cells {
		if part.top = c.top; c == s.root {
			part.top = part.bits - 1
		}
		part.gap = part.box.Gap(&s.target)
		if part.bound = max(part.bound, c.bound); part.bits <= c.bits || s.goal.wants(part) == worthNothing {
			continue
		}
		if s.cells++; s.cells > maxCells || len(s.open) >= maxOpenCells {
			s.cut = true
			break
		}
		c.parts, s.open = append(c.parts, part), append(s.open, part)
		for _, m := range part.contacts {
			s.name(&candidate{member: m, namedBy: a.from.ID, link: LinkCell})
		}
	}
	for _, other := range c.candidates {
		s.name(other)
	}
	c.candidates, c.contacts = nil, nil
}

// locate returns the undivided cell that holds a point, or nil if that region has been ruled out.
func (s *search) locate(at *space.Point) *cell {
	c := s.root
	for c != nil && c.owner != nil {
		parts, bits := c.parts, c.owner.point.Split(at)+1
		c = nil
		if i := slices.IndexFunc(parts, func(part *cell) bool { return part.bits == bits }); i >= 0 {
			c = parts[i]
		}
	}
	return c
}

// name offers a peer as a way into the open cell that it lies in, and returns the cell's record of it.
func (s *search) name(m *candidate) *candidate {
	c := s.locate(&m.point)
	if c == nil || m.ID == s.p.self.ID {
		return nil
	}
	if i := slices.IndexFunc(c.candidates, func(old *candidate) bool { return old.ID == m.ID }); i >= 0 {
		return c.candidates[i]
	}
	if len(c.candidates) == maxCandidates {
		return nil
	}
	c.candidates = append(c.candidates, m)
	c.attempts += m.attempts
	return m
}

// byPromise orders cells by bound, and then by distance from the target.
func byPromise(a, b *cell) int {
	if a.bound != b.bound {
		return cmp.Compare(a.bound, b.bound)
	}
	return cmp.Compare(a.gap, b.gap)
}

func peersIn(cells []*cell) (n int) {
	for _, c := range cells {
		n = min(n+c.count, maxCount)
	}
	return n
}
