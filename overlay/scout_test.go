package overlay

import (
	"slices"
	"testing"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
)

func TestALookupPrefersPeersThatAreConnected(t *testing.T) {
	n := newFleet(t, 5, 80)
	var strangers [2]int
	for i := range strangers {
		for _, h := range n.order {
			partners := h.Partners()
			if i == 1 {
				h.cfg.Connected = func(id ID) bool { return slices.Contains(partners, id) }
			}
			for _, hop := range h.lookup("site=nancy", Query{Count: 5, Trace: true}).Trace {
				if hop.Round == 1 && !slices.Contains(partners, hop.To) {
					strangers[i]++
				}
			}
		}
	}
	if 3*strangers[1] > 2*strangers[0] {
		t.Errorf("first rounds went to %d strangers, and to %d with the preference", strangers[0], strangers[1])
	}
}

// blueFleet has a label on one peer in twenty. Each peer is connected to its partners, and can wait for scouts.
func blueFleet(t failer, size int) (n *network, blue []*host) {
	n = newNetwork(t, 6)
	var peers []*Peer
	for i := range size {
		m := n.mixedMachine()
		if i%20 == 0 {
			m.Labels["pool"] = "blue"
		}
		h := n.start(m, through())
		h.waits, h.cfg.Connected = true, func(id ID) bool { return slices.Contains(h.Partners(), id) }
		if peers = append(peers, h.Peer); i%20 == 0 {
			blue = append(blue, h)
		}
	}
	Preload(peers)
	n.run(3 * period)
	return n, blue
}

func namesOf(hosts []*host) []string {
	var matches []Match
	for _, h := range hosts {
		matches = append(matches, Match{Machine: h.machine})
	}
	return names(matches)
}

func TestScoutsLeadALookupStraightToARareLabel(t *testing.T) {
	n, blue := blueFleet(t, 300)
	const askers = 20
	var handshakes [2]int
	for i := range handshakes {
		for _, h := range n.order {
			h.waits = i == 1
		}
		for _, h := range n.order[1 : 1+askers] {
			r := h.lookup("pool=blue", Query{Trace: true})
			if !r.Complete || !slices.Equal(names(r.Matches), namesOf(blue)) {
				t.Fatalf("found %v, complete %v", names(r.Matches), r.Complete)
			}
			for _, hop := range r.Trace[1:] {
				if !h.cfg.Connected(hop.To) {
					handshakes[i]++
				}
			}
		}
	}
	if 5*handshakes[1] > 3*handshakes[0] {
		t.Errorf("%d handshakes with no scouts, and %d with them", handshakes[0], handshakes[1])
	}
}

func TestALookupDoesNotRestOnItsScouts(t *testing.T) {
	n, blue := blueFleet(t, 100)
	asker := n.order[1]
	for i, h := range n.order {
		switch {
		case h == asker || slices.Contains(blue, h):
		case i%9 == 0:
			h.frozen = true
		case i%3 == 0:
			h.waits = false
			spoil(t, h, func(r *wire.Reply) {
				if len(r.Answer.GetLead()) > 0 {
					r.Answer.Lead = h.packMembers([]*member{n.order[n.rng.IntN(len(n.order))].self}, Contact{})
				}
			})
		}
	}
	if r := asker.lookup("pool=blue", Query{}); !slices.Equal(names(r.Matches), namesOf(blue)) {
		t.Errorf("found %v, want %v", names(r.Matches), namesOf(blue))
	}
}

func TestAsksArePassedOnOnlyUpToTheirRate(t *testing.T) {
	n, _ := blueFleet(t, 100)
	h, answers := n.order[1], 0
	ask := &wire.Ask{Scouting: wire.Scouting_SCOUTING_CELLS, Goal: &wire.Ask_Match{Match: &wire.Match{Requirement: "pool=blue"}}}
	request, before := marshal(t, &wire.Request{Axes: h.axesText, Body: &wire.Request_Ask{Ask: ask}}), n.calls
	for range 2 * scoutBurst {
		h.Serve("flooder", request, func([]byte, error) { answers++ })
	}
	passed := n.calls - before
	if n.run(time.Second / 2); passed != scoutBurst || answers != 2*scoutBurst {
		t.Errorf("%d asks were passed on, and %d answered", passed, answers)
	}
}
