package overlay

import (
	"math"
	"slices"

	"github.com/orthant/orthant/overlay/internal/wire"
	"github.com/orthant/orthant/space"
)

// answer is what a peer says when it is asked about a cell that it lies in.
// The peer judges its own rows against the goal, so summaries never travel in a lookup.
type answer struct {
	from    *member
	joining bool
	count   int
	digest  uint32
	// machine is nil unless it fits the requirement, or the ask wanted it described.
	machine  *space.Machine
	willing  bool
	edition  uint32
	draining bool
	offDuty  OffDuty
	cells    []*cell
	links    []*member
	keys     string
	// fits is not sent, so it is set only at the peer that answers. lead is set only in the reply to a scout's ask.
	fits bool
	lead *member
}

// match needs the answer to have a machine.
func (a *answer) match(need space.Requirement, axes space.Axes) Match {
	return Match{
		Contact: a.from.Contact, Machine: *a.machine, Waste: need.Waste(axes, a.machine.Capacity), Edition: a.edition, Draining: a.draining, OffDuty: a.offDuty,
	}
}

// answer is this peer's own answer. The asker is needed only for a search for links.
func (p *Peer) answer(ask *wire.Ask, asker *member) (*answer, error) {
	side := p.side(int(ask.Bits) - 1)
	a := &answer{from: p.self, joining: !p.placed(), count: side.Count, digest: side.digest, links: p.liveLinks()}
	judge, err := p.judge(ask, asker, a)
	if err != nil || a.joining {
		return a, err
	}
	for _, r := range p.rows[p.find(int(ask.Bits)):] {
		if r.Count == 0 {
			continue
		}
		if bound, busy, serves := judge(r); serves {
			a.cells = append(a.cells, &cell{
				bits: r.depth + 1, count: r.Count, digest: r.digest, box: r.Box, bound: bound, busy: busy, contacts: r.named(),
			})
		}
	}
	// Links are most of an answer. A greedy walk needs them all, and asks about the whole space or about this peer alone.
	if ask.GetMatch() != nil && ask.Bits > 0 && int(ask.Bits) < p.self.point.KeyBits() {
		a.links = slices.DeleteFunc(a.links, func(m *member) bool { return !judge.admits(p.row(p.split(m))) })
	}
	return a, nil
}

// verdict says whether a row could serve a goal, and how well.
type verdict func(*row) (bound float64, busy, serves bool)

func (v verdict) admits(r *row) (serves bool) {
	if r != nil && r.Count > 0 {
		_, _, serves = v(r)
	}
	return serves
}

// judge fills in what the peer says of itself, and returns the test for its rows.
func (p *Peer) judge(ask *wire.Ask, asker *member, a *answer) (verdict, error) {
	switch goal := ask.Goal.(type) {
	case *wire.Ask_Match:
		return p.judgeMatch(goal.Match, ask.Describe, a)
	case *wire.Ask_Nearest:
		need, err := space.ParseRequirement(goal.Nearest, p.axes)
		if err != nil {
			return nil, malformed("%w", err)
		}
		a.machine = new(p.cfg.Machine())
		if all := p.side(-1); ask.Bits == 0 && !all.Overflow {
			a.keys = all.Attributes + all.LabelKeys
		}
		return func(r *row) (float64, bool, bool) { return r.Shortfall(need), false, true }, nil
	case *wire.Ask_Reach:
		reach := goal.Reach.GetDistances()
		if asker == nil || len(reach) != len(p.links) {
			return nil, malformed("a reach with no sender or with %d orthants", len(reach))
		}
		at, nearer := &asker.point, a.links[:0]
		for _, m := range a.links {
			if at.Chebyshev(&m.point) < reach[at.Orthant(&m.point)] {
				nearer = append(nearer, m)
			}
		}
		a.links = nearer
		return func(r *row) (float64, bool, bool) { return 0, false, r.Box.Reaches(at, reach) }, nil
	case *wire.Ask_Peer:
		if len(goal.Peer) > maxIDLength {
			return nil, malformed("an ID of %d bytes", len(goal.Peer))
		}
		return func(r *row) (float64, bool, bool) { return 0, false, r.MayHoldID(string(goal.Peer)) }, nil
	}
	return nil, malformed("an ask with no goal")
}

func (p *Peer) judgeMatch(match *wire.Match, describe bool, a *answer) (verdict, error) {
	need, err := space.ParseRequirement(match.GetRequirement(), p.axes)
	if err != nil {
		return nil, malformed("%w", err)
	}
	m := p.cfg.Machine()
	if a.fits = need.Fits(m); describe || a.fits {
		submitter := ID(match.GetSubmitter())
		a.machine, a.willing = &m, submitter == "" || p.cfg.Takes != nil && p.cfg.Takes(submitter)
		a.willing = a.willing && (p.listening || !match.GetListening())
		a.edition, a.draining = p.cfg.Edition, p.cfg.Draining != nil && p.cfg.Draining()
		if p.cfg.OffDuty != nil {
			a.offDuty = p.cfg.OffDuty(submitter)
		}
	}
	free, classes, labels := classesOf(need.Floor), make([]uint16, len(p.axes)), labelTermsOf(need)
	return func(r *row) (float64, bool, bool) {
		if !r.Admits(need) || !r.mayCarry(labels) || match.GetListening() && !r.Listening {
			return 0, false, false
		}
		for i := range classes {
			classes[i] = r.Box.Least.Class(i)
		}
		return float64(need.WasteOfClasses(p.axes, classes)), !r.free.covers(free), true
	}, nil
}

func (p *Peer) serveAsk(sender *member, ask *wire.Ask) (*answer, error) {
	if ask == nil || int(ask.Bits) > p.self.point.KeyBits() {
		return nil, malformed("a cell of %d bits", ask.GetBits())
	}
	a, err := p.answer(ask, sender)
	if err == nil && sender != nil {
		p.hear(sender)
	}
	return a, err
}

func (p *Peer) encodeAnswer(ask *wire.Ask, a *answer, to Contact) *wire.Answer {
	if ask.Scouting == wire.Scouting_SCOUTING_LEAD {
		if lead := leadOf(a); lead != nil {
			return &wire.Answer{Lead: p.packMembers([]*member{lead}, to)}
		}
		return new(wire.Answer)
	}
	w := &wire.Answer{
		Joining: a.joining, Count: uint32(a.count), Digest: a.digest, Willing: a.willing,
		Links: p.packMembers(a.links, to), Keys: a.keys,
	}
	if a.machine != nil {
		w.Machine, w.Edition, w.Draining, w.OffDuty = encodeMachine(*a.machine), a.edition, a.draining, offDutyCodes[a.offDuty]
	}
	for _, c := range a.cells {
		if c.lead != nil {
			c.contacts = append([]*member{c.lead}, c.contacts...)
		}
		w.Cells = append(w.Cells, &wire.Cell{
			Depth: uint32(c.bits - 1), Count: uint32(c.count), Digest: c.digest, Box: appendBox(make([]byte, 0, 16*len(p.axes)), &c.box),
			Bound: c.bound, Busy: c.busy, Contacts: p.packMembers(c.contacts, to), Led: c.lead != nil,
		})
	}
	return w
}

// ask puts a question to a member. The peer may have moved, so the answer's from may have another point than to.
func (p *Peer) ask(to *member, ask *wire.Ask, done func(*answer, error)) {
	req := &wire.Request{Body: &wire.Request_Ask{Ask: ask}}
	if ask.GetReach() != nil {
		req.Sender = p.packSelf(to.Contact)
	}
	p.send(to.Contact, req, askTimeout, func(from *member, reply *wire.Reply, err error) {
		if err != nil {
			done(nil, err)
			return
		}
		done(p.decodeAnswer(from, reply.Answer, int(ask.Bits)))
	})
}

// maxKeysLength is above what two key lists of a summary can hold.
const maxKeysLength = 4096

func (p *Peer) decodeAnswer(from *member, w *wire.Answer, bits int) (a *answer, err error) {
	if w == nil || w.Count > maxCount || len(w.Cells) > maxRows || len(w.Keys) > maxKeysLength {
		return nil, malformed("no answer, or one of %d peers in %d cells", w.GetCount(), len(w.GetCells()))
	}
	a = &answer{from: from, joining: w.Joining, count: int(w.Count), digest: w.Digest, willing: w.Willing, keys: w.Keys}
	if a.links, err = p.unpackMembers(w.Links, len(p.links)); err != nil {
		return nil, err
	}
	if leads, err := p.unpackMembers(w.Lead, 1); err != nil {
		return nil, err
	} else if len(leads) > 0 {
		a.lead = leads[0]
	}
	if w.Machine != nil {
		m, err := decodeMachine(w.Machine)
		if err != nil {
			return nil, err
		}
		if space.PointOf(string(from.ID), p.axes, m.Capacity) != from.point {
			return nil, malformed("a machine that is not at its peer's position")
		}
		a.machine, a.edition, a.draining, a.offDuty = &m, w.Edition, w.Draining, decodeOffDuty(w.OffDuty)
	}
	for _, wc := range w.Cells {
		c := &cell{bits: int(wc.Depth) + 1, count: int(wc.Count), digest: wc.Digest, bound: wc.Bound, busy: wc.Busy}
		if c.bits <= bits || c.count < 1 || c.count > maxCount || math.IsNaN(c.bound) || len(wc.Box) != 16*len(p.axes) {
			return nil, malformed("a cell of %d peers at depth %d", wc.Count, wc.Depth)
		}
		c.box = (&reader{rest: wc.Box}).box(len(p.axes))
		if c.contacts, err = p.unpackContacts(wc.Contacts, maxNamed, &c.box, &from.point, c.bits-1); err != nil {
			return nil, err
		}
		if wc.Led {
			c.lead = c.contacts[0]
		}
		a.cells, bits = append(a.cells, c), c.bits
	}
	return a, nil
}
