package overlay

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/orthant/orthant/overlay/internal/wire"
	"github.com/orthant/orthant/space"
)

var terms = []string{
	"cpu=8", "cpu>8", "cpu<16", "cpu==4", "cpu!=8", "cpu=4..16", "mem>=32GiB", "mem>32GiB", "mem<=16GiB", "disk=500GiB",
	"gpu=1", "gpu==0", "gpu>1", "mhz>2000", "mhz==2400", "net=10Gbps", "net<10Gbps", "net!=1Gbps",
	"site=lyon", "site!=nancy", "site=nancy|rennes", "gpu_model=V100*|a100", "gpu_model!=T4", "name=m7", "name=m1*", "nothing=1", "nothing!=1",
}

// scan is the brute-force answer: the names of all matches, and their wastes in order.
func (n *network) scan(text string, byCapacity bool) (all []string, wastes []int) {
	need := n.requirement(text)
	for _, h := range n.members(0) {
		if need.Matches(h.machine) || byCapacity && need.Fits(h.machine) {
			all, wastes = append(all, h.machine.Name), append(wastes, need.Waste(h.Axes(), h.machine.Capacity))
		}
	}
	slices.Sort(all)
	slices.Sort(wastes)
	return all, wastes
}

func TestLookupsEqualBruteForce(t *testing.T) {
	for _, dimensions := range []int{1, 4, 6} {
		n := newNetwork(t, uint64(dimensions))
		for range 60 {
			n.start(n.mixedMachine(), withAxes(allAxes[:dimensions]))
		}
		n.settle(time.Minute)
		// The load changes behind the back of the rows.
		for _, h := range n.order[:20] {
			h.machine.Free = space.Amounts{"cpu": h.machine.Capacity["cpu"] / 4, "gpu": 0}
		}
		askers := append(n.members(0), n.start(space.Machine{}, asVisitor))
		rapid.Check(t, func(t *rapid.T) {
			text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(terms), 0, 3).Draw(t, "terms"), " ")
			asker := askers[len(askers)-1-rapid.IntRange(0, len(askers)-1).Draw(t, "asker")]
			q := Query{Count: rapid.SampledFrom([]int{0, 1, 10}).Draw(t, "count"), ByCapacity: rapid.Bool().Draw(t, "by capacity")}
			r := asker.lookup(text, q)
			all, least := n.scan(text, q.ByCapacity)
			if q.Count > 0 {
				least = least[:min(len(least), q.Count)]
			} else if !slices.Equal(names(r.Matches), all) {
				t.Fatalf("found %v, want %v", names(r.Matches), all)
			}
			var wastes []int
			for _, m := range r.Matches {
				wastes = append(wastes, m.Waste)
			}
			if !slices.Equal(wastes, least) || !r.Complete || r.Fleet != 60 || r.Err != nil {
				t.Fatalf("wastes %v, want %v; complete %v, fleet %d, %v", wastes, least, r.Complete, r.Fleet, r.Err)
			}
		})
	}
}

func TestLookupAsksOnlyWhereItMust(t *testing.T) {
	n := newFleet(t, 1, 150)
	for text, most := range map[string]int{"cpu=1000": 0, "site=paris": 0, "nothing=1": 0, "name=m77": 12, "cpu=64 gpu=4 site=lyon": 20} {
		if r := n.order[0].lookup(text, Query{}); r.Asked > most || !r.Complete {
			t.Errorf("%s: asked %d, complete %v", text, r.Asked, r.Complete)
		}
	}
}

func TestAnswerKeepsTheLinksThatCouldLeadToAMatch(t *testing.T) {
	h := newFleet(t, 1, 40).order[0]
	all := len(h.liveLinks())
	for _, c := range []struct {
		need       string
		bits, want int
	}{{"cpu=1", 1, all}, {"site=paris", 1, 0}, {"site=paris", 0, all}, {"site=paris", h.self.point.KeyBits(), all}} {
		a, err := h.answer(&wire.Ask{Bits: uint32(c.bits), Goal: &wire.Ask_Match{Match: &wire.Match{Requirement: c.need}}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if len(a.links) != c.want || all == 0 {
			t.Errorf("%q in a cell of %d bits: %d links, want %d", c.need, c.bits, len(a.links), c.want)
		}
	}
}

func TestEqualRequestsSpreadOverEqualMachines(t *testing.T) {
	n := newNetwork(t, 2)
	n.start(plainMachine("small", 1, 1))
	for range 60 {
		n.start(plainMachine("twin", 8, 32))
	}
	n.settle(time.Minute)
	chosen := map[ID]bool{}
	for range 60 {
		chosen[n.order[0].lookup("cpu=8 mem=32GiB", Query{Count: 1}).Matches[0].Contact.ID] = true
	}
	if len(chosen) < 10 {
		t.Errorf("60 requests went to %d of 60 machines", len(chosen))
	}
}

func TestLookupAfterAKillIsPromptAndHonest(t *testing.T) {
	for limit, stop := range map[time.Duration]func(*host){
		100 * time.Millisecond:   func(h *host) { h.dead = true },
		askTimeout + time.Second: func(h *host) { h.frozen = true },
	} {
		n := newFleet(t, 3, 4)
		stop(n.order[0])
		start := n.now
		r := n.order[2].lookup("", Query{Count: 10})
		if len(r.Matches) != 3 || r.Complete || r.Silent < 1 || n.now-start > limit {
			t.Errorf("after %v: %v, complete %v, silent %d", n.now-start, names(r.Matches), r.Complete, r.Silent)
		}
		n.run(5 * period)
		if r := n.order[2].lookup("", Query{}); len(r.Matches) != 3 || !r.Complete || r.Fleet != 3 {
			t.Errorf("later: %v, complete %v, fleet %d", names(r.Matches), r.Complete, r.Fleet)
		}
	}
}

func TestVisitorFindsAnotherWayIn(t *testing.T) {
	n := newFleet(t, 4, 5)
	visitor := n.start(space.Machine{}, asVisitor, through(n.order[0], n.order[1]))
	for want := 5; want > 3; want-- {
		if r := visitor.lookup("", Query{}); len(r.Matches) != want || r.Err != nil {
			t.Fatalf("found %v, %v", names(r.Matches), r.Err)
		}
		n.find(visitor.entry.Contact).dead = true
	}
	if r := visitor.lookup("", Query{Explain: true}); !errors.Is(r.Err, ErrUnreachable) || !errors.Is(r.Err, errRefused) || r.Complete {
		t.Errorf("with every bootstrap peer down: %+v", r)
	}
	if _, err := visitor.Handle("someone", nil); !errors.Is(err, ErrNotMember) {
		t.Errorf("a visitor handled a request: %v", err)
	}
}

func TestTraceLeadsFromTheAskerToEveryMatch(t *testing.T) {
	n := newFleet(t, 5, 80)
	r := n.order[1].lookup("cpu=16", Query{Trace: true})
	reached, kinds, matched := map[ID]bool{"": true}, map[LinkKind]int{}, 0
	for _, hop := range r.Trace {
		if !reached[hop.From] || !hop.Answered || hop.Machine.Name == "" || hop.Round > r.Rounds {
			t.Fatalf("hop %+v", hop)
		}
		reached[hop.To] = true
		if kinds[hop.Link]++; hop.Matched {
			matched++
		}
	}
	if matched != len(r.Matches) || len(r.Trace) != r.Asked+1 || kinds[LinkStart] != 1 || kinds[LinkOrthant] == 0 || kinds[LinkCell] == 0 {
		t.Errorf("%d matched of %d, %d hops for %d asked, kinds %v", matched, len(r.Matches), len(r.Trace), r.Asked, kinds)
	}
}

func TestGreedyRouteGetsCloserAtEveryHop(t *testing.T) {
	n := newFleet(t, 6, 80)
	found := 0
	for _, asker := range append(n.members(0)[:20], n.start(space.Machine{}, asVisitor)) {
		r := asker.lookup("cpu=64 mem=256GiB disk=2000GiB gpu=4", Query{Greedy: true, Trace: true})
		for i, hop := range r.Trace[1:] {
			if hop.Link != LinkOrthant || hop.From != r.Trace[i].To {
				t.Fatalf("hop %+v does not follow a link of %v", hop, r.Trace[i].To)
			}
		}
		if found += min(len(r.Matches), 1); r.Complete || r.Fleet != 80 {
			t.Fatalf("complete %v, fleet %d", r.Complete, r.Fleet)
		}
	}
	if all, _ := n.scan("cpu=64 mem=256GiB disk=2000GiB gpu=4", false); len(all) > 0 && found == 0 {
		t.Error("no walk reached the greatest machine")
	}
}

func TestMissIsExplained(t *testing.T) {
	n := newNetwork(t, 7)
	for range 30 {
		n.start(plainMachine("small", 2, 4))
	}
	desk := plainMachine("desk", 8, 31.25)
	desk.Labels = space.Labels{"site": "lyon\x1b[2J"}
	n.start(desk, func(cfg *Config) { cfg.Takes = func(id ID) bool { return id == "friend" } })
	loaded := plainMachine("loaded", 64, 16)
	loaded.Free = space.Amounts{"cpu": 3}
	n.start(loaded)
	n.settle(time.Minute)
	for _, c := range []struct {
		need      string
		submitter ID
		reason    MissReason
		says      string
	}{
		{"cpu=4 mem=32GiB", "", MissTooSmall, "mem=32GiB fails on the nearest, desk, which has mem=31.25GiB; that is a near miss, which mem=31.25GiB would admit"},
		{"cpu=128", "", MissTooSmall, "cpu=128 fails on the nearest, loaded, which has cpu=64"},
		{"cpu=32 mem=24GiB", "", MissTooSmall, "mem=24GiB fails on the nearest, loaded"},
		{"cpu<1", "", MissTooSmall, "small, which has cpu=2"},
		{"cpu=8 mem=20GiB site=nancy", "", MissTooSmall, `desk, which has site=lyon\x1b[2J`},
		{"mem=8GiB cpu=32", "", MissBusy, "1 machine is large enough, but busy: cpu=32 fails on loaded, which has 3 free of 64"},
		{"mem=20GiB", "stranger", MissUnwilling, "the owner of desk"},
		{"cpu=1 sight=lyon", "", MissUnknownKey, `"sight" of sight=lyon; did you mean "site"?`},
		{"memory=4", "", MissUnknownKey, `did you mean "mem"?`},
	} {
		for _, asker := range []*host{n.order[0], n.start(space.Machine{}, asVisitor)} {
			r := asker.lookup(c.need, Query{Count: 10, Submitter: c.submitter, Explain: true})
			if r.Miss == nil || r.Miss.Reason != c.reason || !strings.Contains(r.Miss.String(), c.says) || !r.Complete {
				t.Errorf("%s: %v", c.need, r.Miss)
			}
		}
	}
	if r := n.order[0].lookup("net=1Gbps", Query{Explain: true}); r.Miss.Reason != MissUnknownKey || r.Miss.Suggestion != "" {
		t.Errorf("an attribute that no machine reports: %v", r.Miss)
	}
	if r := n.order[0].lookup("mem=20GiB", Query{Submitter: "friend", Explain: true}); len(r.Matches) != 1 || r.Miss != nil {
		t.Errorf("a friend finds %v; %v", names(r.Matches), r.Miss)
	}
	n.order[30].dead = true
	if r := n.order[0].lookup("mem=20GiB", Query{Explain: true}); r.Miss.Reason != MissUnreachable {
		t.Errorf("with the only match dead: %v", r.Miss)
	}
}

func TestBusyFleetIsNotAskedInFull(t *testing.T) {
	n := newNetwork(t, 8)
	for i := range 200 {
		m := n.mixedMachine()
		if i%20 != 0 {
			m.Free = space.Amounts{"cpu": 0}
		}
		n.start(m)
	}
	n.settle(time.Minute)
	n.run(lifetime)
	if r := n.order[1].lookup("cpu=1", Query{Count: 8}); len(r.Matches) != 8 || r.Asked > 50 || r.Complete || r.Skipped <= busyAllowance || r.Silent > 0 {
		t.Errorf("%d matches, asked %d, complete %v, skipped %d, silent %d", len(r.Matches), r.Asked, r.Complete, r.Skipped, r.Silent)
	}
	n.order[7].machine.Free = nil
	if r := n.order[1].lookup("cpu=1", Query{Count: 11}); len(r.Matches) != 11 {
		t.Errorf("stale load hid a free machine: %v", names(r.Matches))
	}
}

func TestListenersAreFoundAndCostNothingWhenThereAreNone(t *testing.T) {
	n := newFleet(t, 9, 30)
	for _, listening := range []bool{true, false} {
		n.order[11].SetListening(listening)
		n.run(2 * time.Second)
		r := n.order[3].lookup("", Query{Listening: true})
		if listening && !slices.Equal(names(r.Matches), []string{n.order[11].machine.Name}) || !listening && r.Asked+len(r.Matches) > 0 {
			t.Errorf("listening %v: asked %d, found %v", listening, r.Asked, names(r.Matches))
		}
	}
}

func TestLocateAndFetchTable(t *testing.T) {
	n := newFleet(t, 10, 50)
	visitor := n.start(space.Machine{}, asVisitor)
	for _, h := range n.members(0) {
		visitor.Locate(h.contact.ID, func(c Contact, err error) {
			visitor.FetchTable(c, func(table Table, fetchErr error) {
				if own := h.Table(); err != nil || fetchErr != nil || table.Point != own.Point || len(table.Links) != len(own.Links) || table.Fleet != 50 {
					t.Errorf("%v, %v: %+v", err, fetchErr, table)
				}
				h.events = nil
			})
		})
		if !n.until(time.Second, func() bool { return h.events == nil }) {
			t.Fatal("no table came")
		}
	}
	var err error
	visitor.Locate("nobody", func(_ Contact, e error) { err = e })
	if n.run(time.Second); !errors.Is(err, ErrNotFound) {
		t.Error(err)
	}
}

func TestCancelledLookupFallsSilent(t *testing.T) {
	n := newFleet(t, 11, 20)
	visitor := n.start(space.Machine{}, asVisitor)
	for _, wait := range []time.Duration{0, 5 * time.Millisecond} {
		cancel := visitor.Lookup(Query{}, func(Result) { t.Error("done was called") })
		n.run(wait)
		cancel()
		n.run(period)
	}
}

func TestHurriedLookupDoesNotWaitForAFrozenPeerOnceItHasAMatch(t *testing.T) {
	n := newFleet(t, 12, 4)
	n.order[0].frozen = true
	start := n.now
	if r := n.order[2].lookup("", Query{Count: 10, Hurry: true}); len(r.Matches) != 3 || r.Complete || n.now-start > time.Second {
		t.Errorf("after %v: %v, complete %v", n.now-start, names(r.Matches), r.Complete)
	}
	start = n.now
	if r := n.order[2].lookup("name=m0", Query{Count: 1, Hurry: true}); len(r.Matches) != 0 || n.now-start < askTimeout {
		t.Errorf("with no match it gave up after %v", n.now-start)
	}
}
