package overlay

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/space"
)

func (h *host) become(m space.Machine) {
	h.machine = m
	done := false
	h.Redescribe(func(next *Peer, err error) {
		if err != nil {
			h.net.t.Fatalf("%v", err)
		}
		h.Peer, h.handle, done = next, next.Handle, true
	})
	if !h.net.until(time.Minute, func() bool { return done }) {
		h.net.t.Fatalf("%s never took in its new description", m.Name)
	}
}

func TestLookupsStayExactWhenPeersAreDescribedAnew(t *testing.T) {
	for seed, size := range []int{1, 2, 3, 5, 30} {
		n := newFleet(t, uint64(seed), size)
		listener := n.order[0]
		listener.SetListening(true)
		for round := range 8 {
			h, next := n.order[round%size], n.mixedMachine()
			if next.Name = h.machine.Name; round%3 == 2 {
				next.Capacity = h.machine.Capacity
			}
			next.Labels["round"] = string(rune('a' + round))
			h.become(next)
			n.run(5 * time.Second)
			n.settle(time.Minute)
			for _, text := range []string{"", "cpu=8", "gpu=1", "site=nancy", "round=" + next.Labels["round"]} {
				r := n.order[n.rng.IntN(size)].lookup(text, Query{})
				if want, _ := n.scan(text, false); !slices.Equal(names(r.Matches), want) || !r.Complete {
					t.Fatalf("in round %d among %d, %q found %v, want %v", round, size, text, names(r.Matches), want)
				}
			}
			if len(h.heard(EventDuplicate)) > 0 {
				t.Fatal("it was taken for a second peer with its ID")
			}
		}
		if r := n.order[size-1].lookup("", Query{Listening: true}); !slices.Equal(names(r.Matches), []string{listener.machine.Name}) {
			t.Errorf("the listeners are %v", names(r.Matches))
		}
	}
}

func TestAMissNamesAPeerThatIsOffDutyBeforeOneThatRefuses(t *testing.T) {
	n := newNetwork(t, 1)
	asker := n.start(plainMachine("refusing", 2, 4))
	n.start(plainMachine("large", 64, 4), func(cfg *Config) { cfg.OffDuty = func(ID) OffDuty { return Drained } })
	n.settle(time.Minute)
	miss := asker.lookup("cpu=1", Query{Submitter: "someone", Explain: true}).Miss
	if miss.Reason != MissUnwilling || miss.Nearest.OffDuty != Drained || !strings.Contains(miss.String(), "`orthant resume large`") {
		t.Errorf("got %q", miss)
	}
	if r := asker.lookup("", Query{Submitter: "someone", OffDutyToo: true}); !slices.Equal(names(r.Matches), []string{"large"}) {
		t.Errorf("with those off duty it found %v", names(r.Matches))
	}
	for _, name := range []string{"", "a;b", "a b", "-h", "$(x)", "a`b", "\u212a"} {
		if text := Drained.Explain(name); !strings.Contains(text, "`orthant resume PEER`") {
			t.Errorf("%q gives %q", name, text)
		}
	}
}
