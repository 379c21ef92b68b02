package overlay

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/orthant/orthant/overlay/internal/wire"
	"github.com/orthant/orthant/space"
)

const (
	period   = DefaultPeriod
	lifetime = rowLifetime * period
)

var allAxes = space.Axes{"cpu", "mem", "disk", "gpu", "mhz", "net"}

func TestLinksEqualBruteForce(t *testing.T) {
	for dimensions := 1; dimensions <= space.MaxAxes; dimensions++ {
		for _, identical := range []bool{false, true} {
			t.Run(fmt.Sprintf("%d axes, identical %v", dimensions, identical), func(t *testing.T) {
				for seed, size := range []int{2, 3, 7, 20, 70} {
					n := newNetwork(t, uint64(seed))
					m := n.mixedMachine()
					n.start(m, withAxes(allAxes[:dimensions]))
					for range size - 1 {
						if !identical {
							m = n.mixedMachine()
						}
						n.start(m)
					}
					n.settle(4 * period)
				}
			})
		}
	}
}

func TestAnyHistoryEndsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := newNetwork(t, rapid.Uint64().Draw(t, "seed"))
		n.start(n.mixedMachine(), withAxes(allAxes[:rapid.IntRange(1, space.MaxAxes).Draw(t, "axes")]))
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 9), 1, 25).Draw(t, "steps") {
			members := n.members(0)
			some := members[n.rng.IntN(len(members))]
			switch {
			case step < 6 || some == members[0]:
				n.start(n.mixedMachine(), through(some, members[0]))
			case step == 6:
				some.dead = true
			case step == 7:
				some.Leave(func() {})
				n.run(time.Second)
				some.dead = true
			default:
				n.run(time.Duration(n.rng.Int64N(int64(2 * period))))
			}
		}
		n.settle(24 * period)
	})
}

func TestSmallFleetsSettleAtOnce(t *testing.T) {
	for seed := range uint64(20) {
		n := newNetwork(t, seed)
		for range 4 {
			n.start(n.mixedMachine())
			n.settle(500 * time.Millisecond)
			n.run(time.Duration(seed) * time.Second)
		}
	}
}

func TestHundredPeersStartedTogetherSettleWithinAPeriod(t *testing.T) {
	n := newNetwork(t, 1)
	for range 100 {
		n.start(n.mixedMachine())
	}
	n.settle(period)
}

func TestIdleFleetKeepsToFewPartnersAndStaysExact(t *testing.T) {
	n := newFleet(t, 1, 100)
	n.run(4 * period)
	calls, bytes, changes := 0, 0, 0
	n.tap = func(_, _ *host, request, reply []byte) { calls, bytes = calls+1, bytes+len(request)+len(reply) }
	for _, h := range n.order {
		h.events = nil
	}
	const periods = 24
	n.run(periods * period)
	for _, h := range n.order {
		changes += len(h.heard(EventTableChanged))
	}
	if each := float64(calls) / periods / 100; changes > 0 || each > 2.5 || bytes/calls > 200 {
		t.Errorf("%d changes, %.1f calls a peer a period, %d bytes a call", changes, each, bytes/calls)
	}
}

func TestBootstrapPeerShedsAMassJoin(t *testing.T) {
	for joiners, wantShed := range map[int]bool{strangerBurst / 2: false, 2 * strangerBurst: true} {
		n := newNetwork(t, 1)
		first := n.start(n.mixedMachine())
		shed := false
		n.tap = func(_, to *host, _, reply []byte) {
			shed = shed || to == first && refusalOf(t, reply) == wire.Refusal_REFUSAL_BUSY
		}
		for range joiners {
			n.start(n.mixedMachine())
		}
		n.settle(8 * period)
		if shed != wantShed {
			t.Errorf("%d joiners: shed = %v", joiners, shed)
		}
	}
}

func TestCrashedPeersAreForgotten(t *testing.T) {
	n := newFleet(t, 2, 80)
	for _, h := range n.order[:24] {
		h.frozen = true
	}
	n.settle(12 * period)
	n.run(2 * lifetime)
	n.settle(0)
}

func TestSlowLinkSearchGivesUpOnlyOnRowsThatChanged(t *testing.T) {
	n := newFleet(t, 1, 20)
	h := n.order[0]
	changed, same := h.rows[0], h.rows[1]
	g := &linkGoal{p: h.Peer, version: h.version, startedAt: h.now()}
	h.rowChanged(changed)
	if g.givenUp(changed.depth) {
		t.Error("a search that has just begun gives up, so under churn none would finish")
	}
	n.run(2 * DefaultPeriod)
	if !g.givenUp(changed.depth) || g.givenUp(same.depth) {
		t.Errorf("given up on the changed row: %v, on the other: %v", g.givenUp(changed.depth), g.givenUp(same.depth))
	}
}

func TestLeavingIsNewsAtOnce(t *testing.T) {
	n := newFleet(t, 3, 20)
	leaver, left := n.order[5], false
	leaver.Leave(func() { left = true })
	if !n.until(time.Second, func() bool { return left }) {
		t.Fatal("Leave did not finish")
	}
	leaver.dead = true
	n.settle(2 * time.Second)
}

func TestRestartedPeerIsListedOnceWithItsNewValues(t *testing.T) {
	for name, mem := range map[string]float64{"half the memory": 32, "the same hardware": 64} {
		t.Run(name, func(t *testing.T) {
			n := newFleet(t, 4, 5)
			old := n.start(plainMachine("again", 8, 64))
			n.settle(period)
			old.dead = true
			again := n.start(plainMachine("again", 8, mem), withID(old.contact.ID))
			for range 40 {
				n.run(time.Second)
				for _, h := range n.members(0) {
					r := h.lookup("", Query{})
					i := slices.IndexFunc(r.Matches, func(m Match) bool { return m.Contact.ID == old.contact.ID })
					if len(r.Matches) != 6 || !r.Complete || r.Matches[i].Machine.Capacity["mem"] != mem*gib ||
						!slices.Equal(r.Matches[i].Contact.Addrs, again.contact.Addrs) {
						t.Fatalf("at %v %s finds %v, complete %v", n.now, h.machine.Name, names(r.Matches), r.Complete)
					}
					if len(h.heard(EventDuplicate)) > 0 {
						t.Fatal("a restart was taken for a duplicate")
					}
				}
			}
			n.settle(0)
		})
	}
}

func TestCopiedIdentityStandsAsideWithoutFlapping(t *testing.T) {
	for name, cpu := range map[string]float64{"same hardware": 8, "other hardware": 32} {
		for _, others := range []int{1, 5} {
			t.Run(fmt.Sprintf("%s, %d others", name, others), func(t *testing.T) {
				n := newFleet(t, 5, others)
				first := n.start(plainMachine("first", 8, 64))
				n.run(time.Minute)
				second := n.start(plainMachine("second", cpu, 64), withID(first.contact.ID))
				n.run(2 * lifetime)
				if events := second.heard(EventDuplicate); len(events) != 1 || !errors.Is(events[0].Err, ErrDuplicate) {
					t.Fatalf("the copy heard %v", events)
				}
				n.settle(2 * lifetime)
				n.order[0].events = nil
				n.run(10 * lifetime)
				r := n.order[0].lookup("", Query{})
				if changes := n.order[0].heard(EventTableChanged); len(changes) > 0 || !slices.Contains(names(r.Matches), "first") {
					t.Fatalf("%d changes; found %v", len(changes), names(r.Matches))
				}
				first.dead = true
				n.run(3 * lifetime)
				if n.settle(0); second.identity.aside {
					t.Error("the copy stayed out after the original had gone")
				}
			})
		}
	}
}

func TestSplitFleetHeals(t *testing.T) {
	for size, limit := range map[int]time.Duration{6: 4 * period, 60: 12 * period} {
		for seed := range uint64(3) {
			n := newFleet(t, seed, size)
			for i, h := range n.order {
				h.side = i % 2
			}
			n.run(3 * lifetime)
			n.settle(0)
			for _, h := range n.order {
				h.side = 0
			}
			n.settle(limit)
		}
	}
}

func TestStoppedPeerComesBack(t *testing.T) {
	n := newFleet(t, 6, 6)
	n.order[3].frozen = true
	n.run(3 * lifetime)
	n.settle(0)
	n.order[3].thaw()
	n.run(time.Second)
	n.settle(2 * period)
}

func TestBootstrapPeerWithNoBookIsTakenBack(t *testing.T) {
	for _, away := range []time.Duration{time.Second, 3 * lifetime} {
		n := newFleet(t, 7, 6)
		old := n.order[0]
		old.dead = true
		n.run(away)
		n.start(old.machine, through(), func(cfg *Config) { cfg.Self = old.contact })
		n.hosts[old.contact.Addrs[0]] = n.order[6]
		n.settle(6 * period)
	}
}

func TestPeerRejoinsFromItsBookAlone(t *testing.T) {
	n := newFleet(t, 8, 30)
	old := n.order[9]
	old.dead, n.order[0].dead = true, true
	if len(old.Book()) == 0 || len(old.heard(EventBookChanged)) == 0 {
		t.Fatal("nothing to save")
	}
	n.settle(2 * lifetime)
	n.start(old.machine, withID(old.contact.ID), through(), func(cfg *Config) { cfg.Book = old.Book() })
	n.settle(period)
}

func TestClocksNeedNoCommonOrigin(t *testing.T) {
	n := newNetwork(t, 9)
	for _, origin := range []time.Duration{0, time.Hour, -time.Hour, -24 * time.Hour, 1000 * time.Hour} {
		n.start(n.mixedMachine(), func(cfg *Config) { cfg.Clock.(*host).origin = origin })
		n.settle(time.Second)
	}
	n.run(3 * lifetime)
	n.settle(0)
	n.order[1].frozen = true
	n.settle(2 * lifetime)
}

func TestBootstrapPeerThatIsDownIsRetried(t *testing.T) {
	n := newNetwork(t, 10)
	first := n.start(n.mixedMachine(), withAxes(allAxes[:2]))
	first.side = 1
	joiner := n.start(n.mixedMachine())
	n.run(time.Minute)
	down := joiner.heard(EventBootstrapDown)
	if len(down) < 2 || down[0].Peer.ID != first.contact.ID || !errors.Is(down[0].Err, errTimeout) || joiner.Joined() {
		t.Fatalf("joined %v, after %v", joiner.Joined(), down)
	}
	if r := joiner.lookup("", Query{}); len(r.Matches) != 1 || r.Complete {
		t.Errorf("a peer that has not joined finds %v, complete %v", names(r.Matches), r.Complete)
	}
	first.side = 0
	n.settle(3 * period)
	if !slices.Equal(joiner.Axes(), first.Axes()) || len(joiner.heard(EventJoined)) != 1 {
		t.Errorf("axes %v, events %v", joiner.Axes(), joiner.heard(EventJoined))
	}
}

func TestOtherAxesAreRefusedWithBothLists(t *testing.T) {
	n := newFleet(t, 11, 2)
	stranger := n.start(n.mixedMachine(), withAxes(space.Axes{"mem", "net"}))
	n.run(lifetime)
	events := stranger.heard(EventOtherAxes)
	if len(events) == 0 || stranger.Joined() || n.order[0].Table().Fleet != 2 {
		t.Fatalf("joined %v, events %v", stranger.Joined(), events)
	}
	if text := events[0].Err.Error(); !strings.Contains(text, "cpu,mem,disk,gpu") || !strings.Contains(text, "mem,net") {
		t.Error(text)
	}
	visitor := n.start(space.Machine{}, asVisitor, withAxes(space.Axes{"cpu"}))
	if _, is := errors.AsType[*AxesError](visitor.lookup("", Query{}).Err); !is {
		t.Error("a visitor with other axes was not told")
	}
}

func TestPeersThatMeetMerge(t *testing.T) {
	n := newFleet(t, 12, 3)
	founder := n.start(n.mixedMachine(), through())
	n.start(n.mixedMachine(), through(founder))
	n.run(period)
	founder.Meet(n.order[1].contact)
	n.settle(2 * period)
}

func TestNewAddressesSpread(t *testing.T) {
	n := newFleet(t, 13, 12)
	mover := n.order[4]
	delete(n.hosts, mover.contact.Addrs[0])
	mover.contact.Addrs = []string{"elsewhere"}
	n.hosts["elsewhere"] = mover
	mover.SetAddrs(mover.contact.Addrs)
	n.settle(3 * period)
}

func TestAddressesAreSharedAsTheOwnerSays(t *testing.T) {
	n := newNetwork(t, 14)
	n.tap = func(_, _ *host, request, reply []byte) {
		if strings.Contains(string(request)+string(reply), "loopback") {
			t.Fatal("a private address was passed on")
		}
	}
	for range 8 {
		n.start(n.mixedMachine(), func(cfg *Config) {
			cfg.Self.Addrs = append(cfg.Self.Addrs, "loopback")
			cfg.ShareAddrs = func(_ Contact, addrs []string) []string { return addrs[:1] }
		})
	}
	n.run(period)
	if r := n.order[3].lookup("", Query{}); len(r.Matches) != 8 {
		t.Errorf("found %v", names(r.Matches))
	}
}

func TestPreloadGivesExactTablesThatUpkeepKeeps(t *testing.T) {
	n := newNetwork(t, 15)
	var peers []*Peer
	for range 60 {
		peers = append(peers, n.start(n.mixedMachine(), through()).Peer)
	}
	n.run(time.Second)
	Preload(peers)
	n.settle(0)
	n.run(2 * lifetime)
	n.settle(0)
}

// On a starved machine, time passes and rows expire in the middle of a step.
func TestPeerSurvivesBeingStarved(t *testing.T) {
	n := newFleet(t, 16, 12)
	for i, h := range n.order {
		h.drift = time.Duration(i%4) * 400 * time.Millisecond
	}
	n.run(2 * lifetime)
	for _, h := range n.order {
		h.drift = 0
	}
	n.settle(4 * lifetime)
}

// The local network names each peer once, so the first call must not be the only one.
func TestAMeetingOutlastsAFailedCall(t *testing.T) {
	n := newFleet(t, 12, 3)
	founder := n.start(n.mixedMachine(), through())
	founder.side = 1
	founder.Meet(n.order[1].contact)
	n.run(2 * period)
	founder.side = 0
	n.settle(3 * period)
}
