package overlay

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/orthant/orthant/overlay/internal/wire"
	"github.com/orthant/orthant/space"
)

// startDated runs a peer that, like one of the first release, neither speaks version 2 nor says that it does.
func (n *network) startDated(m space.Machine, change ...func(*Config)) *host {
	h := n.start(m, change...)
	h.own = newAccount(space.Summarize(string(h.self.ID), h.self.Addrs, h.self.point, m), nil)
	h.handle = func(from ID, request []byte) ([]byte, error) {
		var req wire.Request
		if unmarshal(request, &req) == nil && req.GetExchangeV2() != nil {
			req.Body = nil
		}
		return h.Handle(from, marshal(n.t, &req))
	}
	return h
}

// countExchanges tallies the exchanges of each version, and the bytes of all calls.
func (n *network) countExchanges() (tally *struct{ first, second, bytes int }) {
	tally = new(struct{ first, second, bytes int })
	n.tap = func(_, _ *host, request, reply []byte) {
		var req wire.Request
		if err := unmarshal(request, &req); err != nil {
			n.t.Fatalf("%v", err)
		}
		if tally.bytes += len(request) + len(reply); req.GetExchange() != nil {
			tally.first++
		} else if req.GetExchangeV2() != nil {
			tally.second++
		}
	}
	return tally
}

func TestAnyHistoryOfAMixedFleetEndsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := newNetwork(t, rapid.Uint64().Draw(t, "seed"))
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 7), 2, 20).Draw(t, "steps") {
			switch members := n.members(0); {
			case step < 2:
				n.startDated(n.mixedMachine())
			case step < 6 || len(members) < 2:
				n.start(n.mixedMachine())
			case step == 6:
				members[1+n.rng.IntN(len(members)-1)].dead = true
			default:
				n.run(time.Duration(n.rng.Int64N(int64(2 * period))))
			}
		}
		n.settle(24 * period)
		members := n.members(0)
		want := len(slices.DeleteFunc(slices.Clone(members), func(h *host) bool { return h.machine.Labels["site"] != "Lyon" }))
		if r := members[n.rng.IntN(len(members))].lookup("site=lyon", Query{}); len(r.Matches) != want || !r.Complete {
			t.Fatalf("found %v of %d, complete %v", names(r.Matches), want, r.Complete)
		}
	})
}

func TestAFleetSpeaksVersion2OnceItsLastOldPeerHasGone(t *testing.T) {
	n := newFleet(t, 1, 30)
	old := n.startDated(n.mixedMachine())
	n.start(n.mixedMachine(), through(old))
	n.settle(2 * period)
	tally := n.countExchanges()
	if n.run(lifetime); tally.first == 0 || tally.second > 0 {
		t.Errorf("with an old peer: %+v", *tally)
	}
	old.dead = true
	n.settle(2 * lifetime)
	n.run(lifetime)
	tally = n.countExchanges()
	if n.run(lifetime); tally.first > 0 || tally.second == 0 {
		t.Errorf("without it: %+v", *tally)
	}
	for _, h := range n.members(0) {
		if h.Peer.side(-1).values == nil {
			t.Errorf("%s has a row without its labels", h.machine.Name)
		}
	}
}

// replaceSome swaps a peer for a new one every period.
func (n *network) replaceSome(periods int) {
	for range periods {
		members := n.members(0)
		members[1+n.rng.IntN(len(members)-1)].dead = true
		n.start(n.mixedMachine())
		n.run(period)
	}
}

func TestVersion2MovesFarFewerBytesUnderChurn(t *testing.T) {
	var bytes [2]int
	for i := range bytes {
		n := newNetwork(t, 1)
		[]func(space.Machine, ...func(*Config)) *host{n.startDated, n.start}[i](n.mixedMachine())
		for range 60 {
			n.start(n.mixedMachine())
		}
		n.settle(time.Minute)
		tally := n.countExchanges()
		n.replaceSome(8)
		bytes[i] = tally.bytes
		n.settle(time.Minute)
	}
	if 3*bytes[1] > 2*bytes[0] {
		t.Errorf("%d bytes in version 1, and %d in version 2", bytes[0], bytes[1])
	}
}

// Large cells keep their contacts through a change, so these must still be put right.
func TestNoRowNamesADeadPeerAMinuteAfterChurn(t *testing.T) {
	n := newNetwork(t, 2)
	var peers []*Peer
	for i := range 5 * smallCell {
		peers = append(peers, n.start(plainMachine(fmt.Sprint("m", i), float64(4+4*min(i%4, 1)), 16), through()).Peer)
	}
	Preload(peers)
	n.run(period)
	for _, h := range n.order[1:40] {
		h.frozen = true
	}
	lagged := false
	for range 12 {
		n.run(period)
		lagged = lagged || slices.ContainsFunc(n.members(0), func(h *host) bool { return slices.ContainsFunc(h.rows, (*row).lagging) })
	}
	if n.settle(0); !lagged {
		t.Error("no row ever kept its contacts")
	}
	for _, h := range n.members(0) {
		for _, r := range h.Table().Rows {
			if slices.ContainsFunc(r.Contacts, func(c Contact) bool { return n.find(c).frozen }) {
				t.Fatalf("row %d of %s names a dead peer", r.Depth, h.machine.Name)
			}
		}
	}
}

func TestAPartnerThatHasLostItsBaselineIsCalledAgainAtOnce(t *testing.T) {
	n := newFleet(t, 3, 2)
	n.run(2 * period)
	caller, callee := n.order[0], n.order[1]
	callee.rows[0].partners = nil
	refused, err := 0, errTimeout
	n.tap = func(_, _ *host, _, reply []byte) {
		if refusalOf(t, reply) == wire.Refusal_REFUSAL_NO_BASELINE {
			refused++
		}
	}
	caller.exchange(callee.self, call{}, func(_ *exchange, e error) { err = e })
	if n.run(20 * time.Millisecond); err != nil || refused == 0 || refused > len(baselines{}) {
		t.Errorf("%v, after %d refusals", err, refused)
	}
}

func TestAPatchTurnsAnyAccountIntoAnyOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := newNetwork(t, rapid.Uint64().Draw(t, "seed"))
		reader := n.start(plainMachine("reader", 1e6, 1e6), through())
		cell := func() *account {
			sum := nobody
			for range 1 + n.rng.IntN(12) {
				h := [...]func(space.Machine, ...func(*Config)) *host{n.startDated, n.start}[min(n.rng.IntN(30), 1)](n.mixedMachine(), through())
				sum = sum.merge(h.own, nil)
			}
			return sum
		}
		from, to := rapid.SampledFrom([]*account{nobody, cell()}).Draw(t, "from"), cell()
		if rapid.Bool().Draw(t, "grown") {
			to = to.merge(from, nil)
		}
		patch, depth := appendPatch(nil, from, to, len(reader.axes)), reader.self.point.Split(&to.Box.Least)
		got, err := reader.patched(from, patch, to.mark, depth)
		if err != nil || fmt.Sprint(got.Summary, got.values) != fmt.Sprint(to.Summary, to.values) {
			t.Fatalf("%v: got %+v, want %+v", err, got, to)
		}
		patch[n.rng.IntN(len(patch))] ^= byte(1 + n.rng.IntN(255))
		if got, err := reader.patched(from, patch, to.mark, depth); err == nil && got.digest != to.digest {
			t.Fatalf("a spoilt patch gave %+v", got)
		}
	})
}

func TestASetOfLabelsIsTheSameInAnyOrderUpToItsLimit(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{1, 50, maxValues, maxValues + 1} {
		var parts []*valueSet
		for i := range size {
			parts = append(parts, noValues.toggle([]uint32{uint32(i) * 7}), noValues.toggle([]uint32{uint32(i/2) * 7}))
		}
		rng.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
		for ; len(parts) > 1; parts = parts[2:] {
			parts = append(parts, parts[0].union(parts[1]))
		}
		var all []uint32
		for i := range size {
			all = append(all, uint32(i)*7)
		}
		if got := parts[0]; (got == nil) != (size > maxValues) || fmt.Sprint(got) != fmt.Sprint(noValues.toggle(all)) {
			t.Errorf("%d values gave %.40v", size, fmt.Sprint(got))
		}
	}
}

// taggedFleet has so many different labels that the filters of all but the smallest cells are full.
func taggedFleet(t failer, size int) *network {
	n := newNetwork(t, 4)
	for i := range size {
		m := n.mixedMachine()
		for key := range 60 {
			m.Labels[fmt.Sprint("k", key)] = fmt.Sprint("V", i)
		}
		n.start(m)
	}
	n.settle(time.Minute)
	return n
}

func TestARareLabelIsFoundWhereFiltersAreFull(t *testing.T) {
	n := taggedFleet(t, 40)
	asker := n.order[0]
	if r := asker.lookup("k7=nobody", Query{}); r.Asked > 0 || !r.Complete {
		t.Errorf("a label that nobody has: %d asked, complete %v", r.Asked, r.Complete)
	}
	relabelled := n.order[9]
	relabelled.machine.Labels = space.Labels{"k7": "new"}
	relabelled.Redescribe(func(*Peer, error) {})
	n.start(space.Machine{Name: "number", Capacity: space.Amounts{"k7": 12}})
	n.run(period)
	for text, want := range map[string]string{"k7=v23": n.order[23].machine.Name, "k7=new": relabelled.machine.Name, "k7=12": "number", "name=number": "number"} {
		if r := asker.lookup(text, Query{}); !slices.Equal(names(r.Matches), []string{want}) || r.Asked > 8 {
			t.Errorf("%s: found %v by asking %d", text, names(r.Matches), r.Asked)
		}
	}
}
