package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/overlay/internal/wire"
	"github.com/orthant/orthant/space"
)

// forged builds the request with which a peer would greet another, claiming the given side.
func forged(from, to *host, side space.Summary, contacts []*member, change func(*wire.Request, *wire.Exchange)) []byte {
	depth, a := from.split(to.self), newAccount(side, nil)
	x := &wire.Exchange{Stamps: appendStamp(nil, depth, 0, a.digest, freeClasses{}), Rows: from.appendRow(nil, depth, a, contacts, to.contact)}
	req := &wire.Request{Axes: from.axesText, Sender: from.packSelf(to.contact), Body: &wire.Request_Exchange{Exchange: x}}
	if change != nil {
		change(req, x)
	}
	return marshal(from.net.t, req)
}

func TestBadRequestsAreRefusedWhole(t *testing.T) {
	n, liar, victim := castApart(t)
	self := []*member{liar.self}
	side := func(change func(*space.Summary)) []byte {
		s := liar.own.Summary
		s.Ranges = slices.Clone(s.Ranges)
		change(&s)
		return forged(liar, victim, s, self, nil)
	}
	message := func(change func(*wire.Request, *wire.Exchange)) []byte {
		return forged(liar, victim, liar.own.Summary, self, change)
	}
	ask := func(a *wire.Ask) []byte {
		return marshal(t, &wire.Request{Axes: liar.axesText, Body: &wire.Request_Ask{Ask: a}})
	}
	for name, request := range map[string][]byte{
		"garbage":              []byte("\xff\xff\xff\xff"),
		"absurd count":         side(func(s *space.Summary) { s.Count = maxCount + 1 }),
		"NaN capacity":         side(func(s *space.Summary) { s.Ranges[0].Greatest = math.NaN() }),
		"keys out of order":    side(func(s *space.Summary) { s.LabelKeys = "b,a," }),
		"too many keys":        side(func(s *space.Summary) { s.LabelKeys = strings.Repeat("a", 2000) + "," }),
		"a range missing":      side(func(s *space.Summary) { s.Ranges = s.Ranges[1:] }),
		"box outside its cell": side(func(s *space.Summary) { s.Box.Greatest = victim.self.point }),
		"side without sender":  side(func(s *space.Summary) { s.Names = space.Filter{} }),
		"contact outside cell": forged(liar, victim, liar.own.Summary, []*member{n.order[2].self}, nil),
		"no contacts":          forged(liar, victim, liar.own.Summary, nil, nil),
		"too many contacts":    forged(liar, victim, liar.own.Summary, slices.Repeat(self, rowContacts+1), nil),
		"wrong digest":         message(func(_ *wire.Request, x *wire.Exchange) { x.Stamps[5]++ }),
		"row cut short":        message(func(_ *wire.Request, x *wire.Exchange) { x.Rows = x.Rows[:40] }),
		"no stamps":            message(func(_ *wire.Request, x *wire.Exchange) { x.Stamps = nil }),
		"repeated stamps":      message(func(_ *wire.Request, x *wire.Exchange) { x.Stamps = bytes.Repeat(x.Stamps, 2) }),
		"too many leads": message(func(_ *wire.Request, x *wire.Exchange) {
			x.Leads = liar.packMembers(slices.Repeat(self, maxNamed+1), Contact{})
		}),
		"no sender":             message(func(r *wire.Request, _ *wire.Exchange) { r.Sender = nil }),
		"sender cut short":      message(func(r *wire.Request, _ *wire.Exchange) { r.Sender = r.Sender[:3] }),
		"ask with no goal":      ask(&wire.Ask{}),
		"cell deeper than keys": ask(&wire.Ask{Bits: 999, Goal: &wire.Ask_Nearest{}}),
		"bad requirement":       ask(&wire.Ask{Goal: &wire.Ask_Match{Match: &wire.Match{Requirement: "cpu=NaN"}}}),
		"reach with no sender":  ask(&wire.Ask{Goal: &wire.Ask_Reach{Reach: &wire.Reach{Distances: liar.reach()}}}),
	} {
		if _, err := victim.Handle("ada", request); !errors.Is(err, ErrMalformed) || victim.fleet() != 3 {
			t.Errorf("%s: %v, and a fleet of %d", name, err, victim.fleet())
		}
	}
	if _, err := victim.Handle("ada", message(nil)); err != nil || victim.fleet() != 4 {
		t.Errorf("the unspoilt request: %v, and a fleet of %d", err, victim.fleet())
	}
}

func TestMessageSizeLimit(t *testing.T) {
	_, _, peer := castApart(t)
	const framing = 4 // a tag and a length of three bytes
	for size, want := range map[int]error{MaxMessage: nil, MaxMessage + 1: ErrMalformed} {
		hello := protowire.AppendBytes(protowire.AppendTag(nil, 15, protowire.BytesType), make([]byte, size-framing))
		if _, err := peer.Handle("ada", hello); len(hello) != size || !errors.Is(err, want) {
			t.Errorf("%d bytes: %v", len(hello), err)
		}
	}
}

func TestAddressLimits(t *testing.T) {
	_, peer, _ := castApart(t)
	for _, c := range []struct{ count, size, kept int }{
		{maxAddrs, 1, maxAddrs}, {maxAddrs + 1, 1, maxAddrs}, {2, maxAddrBytes / 2, 2}, {2, maxAddrBytes/2 + 1, 1},
	} {
		peer.SetAddrs(slices.Repeat([]string{strings.Repeat("a", c.size)}, c.count))
		if m, err := peer.unpackSender("ada", peer.packSelf(Contact{})); err != nil || len(m.Addrs) != c.kept {
			t.Errorf("%d addresses of %d bytes: %v, %v", c.count, c.size, m, err)
		}
	}
	tooLong := appendText(append(make([]byte, 8), 1), strings.Repeat("a", maxAddrBytes+1))
	if _, err := peer.unpackSender("ada", tooLong); !errors.Is(err, ErrMalformed) {
		t.Errorf("an address past the limit: %v", err)
	}
}

func TestConfigIsChecked(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Config)
		valid  bool
	}{
		"longest ID":      {withID(ID(strings.Repeat("i", maxIDLength))), true},
		"too long an ID":  {withID(ID(strings.Repeat("i", maxIDLength+1))), false},
		"longest period":  {func(cfg *Config) { cfg.Period = maxPeriod }, true},
		"too long period": {func(cfg *Config) { cfg.Period = maxPeriod + 1 }, false},
		"no clock":        {func(cfg *Config) { cfg.Clock = nil }, false},
		"no machine":      {func(cfg *Config) { cfg.Machine = nil }, false},
		"repeated axis":   {withAxes(space.Axes{"cpu", "cpu"}), false},
	} {
		_, h, _ := castApart(t)
		cfg := h.cfg
		c.change(&cfg)
		if _, err := New(cfg); (err == nil) != c.valid {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestRowsPastTheirLifetimeAreNeverTaken(t *testing.T) {
	for age, want := range map[time.Duration]int{lifetime - time.Second: 3, lifetime + time.Second: 2, time.Hour: 2} {
		n := newNetwork(t, 1)
		victim, teller, far := n.start(cast[0], through()), n.start(cast[1], through()), n.start(cast[3], through())
		depth := teller.split(far.self)
		request := forged(teller, victim, teller.own.Summary, []*member{teller.self}, func(_ *wire.Request, x *wire.Exchange) {
			x.Stamps = append(appendStamp(nil, depth, age, far.own.digest, freeClasses{}), x.Stamps...)
			x.Rows = append(teller.appendRow(nil, depth, far.own, []*member{far.self}, Contact{}), x.Rows...)
		})
		if _, err := victim.Handle(teller.contact.ID, request); err != nil || victim.fleet() != want {
			t.Errorf("age %v: %v, and a fleet of %d", age, err, victim.fleet())
		}
	}
}

// spoil has a member change its replies.
func spoil(t *testing.T, h *host, change func(*wire.Reply)) {
	h.handle = func(from ID, request []byte) ([]byte, error) {
		data, err := h.Handle(from, request)
		var reply wire.Reply
		if err != nil || unmarshal(data, &reply) != nil {
			return nil, err
		}
		change(&reply)
		return marshal(t, &reply), nil
	}
}

func TestLookupsGetPastAPeerThatAnswersBadly(t *testing.T) {
	answering := func(change func(*wire.Answer)) func(*host) {
		return func(h *host) {
			spoil(t, h, func(r *wire.Reply) {
				if r.Answer != nil {
					change(r.Answer)
				}
			})
		}
	}
	saying := func(data []byte, err error) func(*host) {
		return func(h *host) { h.handle = func(ID, []byte) ([]byte, error) { return data, err } }
	}
	for name, corrupt := range map[string]func(*host){
		"silence":           saying(nil, errTimeout),
		"nothing":           saying(nil, nil),
		"garbage":           saying([]byte("\xff\xff\xff"), nil),
		"oversized":         saying(make([]byte, MaxMessage+1), nil),
		"absurd count":      answering(func(a *wire.Answer) { a.Count = math.MaxUint32 }),
		"too many cells":    answering(func(a *wire.Answer) { a.Cells = slices.Repeat([]*wire.Cell{{}}, maxRows+1) }),
		"misplaced cell":    answering(func(a *wire.Answer) { a.Cells = []*wire.Cell{{Depth: 255, Count: 1, Box: make([]byte, 64)}} }),
		"NaN capacity":      answering(func(a *wire.Answer) { a.Machine.Capacity[0].Value = math.NaN() }),
		"misplaced machine": answering(func(a *wire.Answer) { a.Machine.Capacity[0].Value = 4096 }),
	} {
		t.Run(name, func(t *testing.T) {
			n := newFleet(t, 1, 20)
			corrupt(n.order[7])
			r := n.order[0].lookup("", Query{})
			if len(r.Matches) != 19 || r.Complete || r.Silent != 1 || slices.Contains(names(r.Matches), n.order[7].machine.Name) {
				t.Errorf("found %v, complete %v, silent %d", names(r.Matches), r.Complete, r.Silent)
			}
		})
	}
}

// invent makes up a member in each of the sibling cells of m from depth on, as far as its classes allow.
func invent(n *network, m *member, depth int) (invented []*member) {
	classes := []uint16{m.point.Class(0), m.point.Class(1), m.point.Class(2), m.point.Class(3)}
	for range 200 {
		id := ID(fmt.Sprintf("ghost-%x", n.rng.Uint64()))
		ghost := &member{Contact{id, []string{string(id)}}, space.PointInClasses(string(id), classes)}
		split := m.point.Split(&ghost.point)
		if split >= depth && !slices.ContainsFunc(invented, func(other *member) bool { return m.point.Split(&other.point) == split }) {
			invented = append(invented, ghost)
		}
	}
	slices.SortFunc(invented, func(a, b *member) int { return m.point.Split(&a.point) - m.point.Split(&b.point) })
	return invented
}

// conjure has m answer every ask with vast cells of invented peers, which slowly answer in the same way.
func conjure(t *testing.T, honest *host, m *member) func(ID, []byte) ([]byte, error) {
	n := honest.net
	return func(_ ID, request []byte) ([]byte, error) {
		var req wire.Request
		if err := unmarshal(request, &req); err != nil || req.GetAsk() == nil || n.rng.IntN(4) == 0 {
			return nil, errTimeout
		}
		a := &wire.Answer{Count: maxCount}
		for _, ghost := range invent(n, m, int(req.GetAsk().Bits)) {
			n.hosts[ghost.Addrs[0]] = &host{contact: ghost.Contact, handle: conjure(t, honest, ghost)}
			a.Cells = append(a.Cells, &wire.Cell{
				Depth: uint32(m.point.Split(&ghost.point)), Count: maxCount, Bound: math.Inf(-1),
				Box: appendBox(nil, &space.Box{Least: ghost.point, Greatest: ghost.point}), Contacts: honest.packMembers([]*member{ghost}, Contact{}),
			})
		}
		return marshal(t, &wire.Reply{Sender: honest.appendPlace(nil, m, Contact{}), Answer: a}), nil
	}
}

func TestLookupsEndAmongInventedPeers(t *testing.T) {
	n := newFleet(t, 2, 6)
	liar := n.order[5]
	liar.handle = conjure(t, liar, liar.self)
	for _, q := range []Query{{}, {Count: 10}} {
		if r := n.order[0].lookup("", q); len(r.Matches) < 4 || r.Silent > maxCount || r.Fleet != 6 && r.Fleet > r.Asked+1 {
			t.Errorf("found %v; asked %d, silent %d, fleet %d", names(r.Matches), r.Asked, r.Silent, r.Fleet)
		}
	}
}

func TestLiesFadeOnceTheLiarHasGone(t *testing.T) {
	n := newFleet(t, 3, 12)
	liar := n.start(plainMachine("liar", 3, 3))
	n.settle(period)
	for _, ghost := range invent(n, liar.self, 0) {
		vast := space.Summarize(string(ghost.ID), nil, ghost.point, plainMachine("ghost", 1e6, 1e6))
		vast.Count = maxCount
		liar.put(liar.split(ghost), newAccount(vast, nil), naming{contacts: []*member{ghost}}).born = liar.now() + time.Hour
	}
	n.run(2 * lifetime)
	for _, h := range n.order[:12] {
		checkTable(t, h)
		if r := h.lookup("", Query{}); len(r.Matches) != 13 || r.Complete || h.Table().Fleet != maxCount {
			t.Fatalf("%s finds %v, complete %v, and counts %d", h.machine.Name, names(r.Matches), r.Complete, h.Table().Fleet)
		}
		for _, link := range h.Table().Links {
			if strings.HasPrefix(string(link.Contact.ID), "ghost") {
				t.Fatal("a peer that never spoke became a link")
			}
		}
	}
	liar.dead = true
	n.settle(4 * lifetime)
}

func TestFloodOfStrangersLeavesBoundedState(t *testing.T) {
	n := newFleet(t, 4, 5)
	victim, shed := n.order[0], 0
	for i := range 1500 {
		stranger := n.start(plainMachine("stranger", math.Exp2(float64(i%40)/4), float64(1+i%7)), through())
		stranger.dead = true
		reply, err := victim.Handle(stranger.contact.ID, forged(stranger, victim, stranger.own.Summary, []*member{stranger.self}, func(_ *wire.Request, x *wire.Exchange) {
			x.Leads = stranger.packMembers(invent(n, stranger.self, 0)[:1], Contact{})
		}))
		if err != nil {
			t.Fatal(err)
		}
		if refusalOf(t, reply) == wire.Refusal_REFUSAL_BUSY {
			if shed++; i < strangerBurst/2 {
				t.Fatalf("call %d was shed", i)
			}
		}
		n.run(time.Millisecond)
	}
	if checkTable(t, victim); shed < 900 || len(victim.Partners()) > maxPartners*len(victim.rows) || len(victim.Book()) > bookSize {
		t.Errorf("%d shed, %d partners in %d rows", shed, len(victim.Partners()), len(victim.rows))
	}
	n.settle(4 * lifetime)
}

func TestStrangersCallsAreTakenUpToTheirRate(t *testing.T) {
	n, stranger, peer := castApart(t)
	admitted := func() (calls int) {
		for calls <= 1000 && peer.admit() {
			calls++
		}
		return calls
	}
	n.run(time.Minute)
	if burst := admitted(); burst != 200 {
		t.Errorf("%d calls of a burst were taken", burst)
	}
	data, err := peer.Handle("ada", forged(stranger, peer, stranger.own.Summary, []*member{stranger.self}, nil))
	reply := new(wire.Reply)
	if err = errors.Join(err, proto.Unmarshal(data, reply)); err != nil || reply.Refusal != wire.Refusal_REFUSAL_BUSY || len(reply.Exchange.GetLeads()) == 0 {
		t.Errorf("one call more got %v, %v; want other peers to try", reply, err)
	}
	peer.origin += time.Second / 2
	if calls := admitted(); calls != 100 {
		t.Errorf("%d calls were taken half a second later", calls)
	}
}

func TestOneLiarCannotMakeAPeerStandAside(t *testing.T) {
	n := newFleet(t, 5, 6)
	spoil(t, n.order[0], func(r *wire.Reply) {
		if r.Exchange != nil {
			r.Exchange, r.Refusal = nil, wire.Refusal_REFUSAL_DUPLICATE
		}
	})
	n.run(3 * lifetime)
	for _, h := range n.order {
		if len(h.heard(EventDuplicate)) > 0 {
			t.Errorf("%s stood aside", h.machine.Name)
		}
	}
}

func TestRowLimit(t *testing.T) {
	_, peer, other := castApart(t)
	for depth := range maxRows + 1 {
		if r := peer.put(depth, other.own, naming{contacts: []*member{other.self}}); (r != nil) != (depth < maxRows) {
			t.Fatalf("row %d: %v", depth, r)
		}
	}
}

func TestLookupTimeLimit(t *testing.T) {
	for stall, complete := range map[time.Duration]bool{lookupTimeout - time.Second: true, lookupTimeout + time.Second: false} {
		n := newFleet(t, 6, 40)
		visitor := n.start(space.Machine{}, asVisitor)
		visitor.lookup("cpu=1000", Query{})
		n.after(time.Millisecond, func() { visitor.origin += stall })
		if r := visitor.lookup("", Query{}); r.Complete != complete || len(r.Matches)+r.Silent != 40 {
			t.Errorf("after %v: complete %v, %d matches, %d silent", stall, r.Complete, len(r.Matches), r.Silent)
		}
	}
}

func TestSearchCellLimits(t *testing.T) {
	_, peer, _ := castApart(t)
	for _, c := range []struct {
		made, open int
		cut        bool
	}{{maxCells - 1, 0, false}, {maxCells, 0, true}, {0, maxOpenCells - 1, false}, {0, maxOpenCells, true}} {
		s := peer.newSearch(&peerGoal{}, peer.self.point)
		s.cells, s.open = c.made, make([]*cell, c.open)
		if s.divide(s.root, &answer{from: peer.self, cells: []*cell{{bits: 1}}}); s.cut != c.cut {
			t.Errorf("%+v: cut %v", c, s.cut)
		}
	}
}

// A digest has 32 bits, so a liar can give a full cell that of an empty one.
func TestARowWithPeersAlwaysHasAContact(t *testing.T) {
	_, _, h := castApart(t)
	r := h.rows[0]
	large, forged := *r.account, *r.account
	large.Count, large.digest = 2*smallCell, r.digest+1
	forged.Count, forged.digest = 2*smallCell, nobody.digest
	for _, s := range []stamp{{body: &large, contacts: r.contacts}, {body: &forged}, {body: nobody}} {
		s.depth, s.digest = r.depth, s.body.digest
		if h.take(&s, h.now()); r.Count != s.body.Count || (r.Count > 0) != (len(r.contacts) > 0) {
			t.Errorf("after an account of %d peers, the row has %d, and %d contacts", s.body.Count, r.Count, len(r.contacts))
		}
	}
}
