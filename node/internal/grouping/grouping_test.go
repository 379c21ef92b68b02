package grouping

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/orthant/orthant/space"
)

// randomMembers has few sites, names and wastes, so that ties are common.
func randomMembers(random *rand.Rand, n int) []Member {
	sites := []string{"lyon", "Lyon", "nancy", "NANCY", "rennes", ""}
	members := make([]Member, n)
	for i := range members {
		cores := float64(1 + random.IntN(8))
		members[i] = Member{Index: i, ID: fmt.Sprint(i), Waste: random.IntN(6), OffDuty: random.IntN(5) == 0, Machine: space.Machine{
			Name: fmt.Sprint("m", random.IntN(3)), Capacity: space.Amounts{"cpu": cores}, Free: space.Amounts{"cpu": cores / 2},
		}}
		if site := sites[random.IntN(len(sites))]; site != "" {
			members[i].Labels = space.Labels{"site": site}
		}
	}
	return members
}

func shuffled(random *rand.Rand, members []Member) []Member {
	members = slices.Clone(members)
	random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	return members
}

// shared returns the site that all the members have, or "", and their waste.
func shared(members []Member) (site string, waste int) {
	site = strings.ToLower(members[0].Labels["site"])
	for _, m := range members {
		if waste += m.Waste; !strings.EqualFold(m.Labels["site"], site) {
			return "", 0
		}
	}
	return site, waste
}

// bestSubset tries every subset of k members.
func bestSubset(members []Member, k int) (bestSite string, least int) {
	for mask := range uint(1) << len(members) {
		if bits.OnesCount(mask) != k {
			continue
		}
		site, waste := shared(slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return mask>>m.Index&1 == 0 }))
		if site != "" && (bestSite == "" || waste < least || waste == least && site < bestSite) {
			bestSite, least = site, waste
		}
	}
	return bestSite, least
}

func TestTheChosenGroupsEqualASearchOfEverySubset(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		members := randomMembers(random, random.IntN(10))
		var wantLargest Group
		for k := 1; k <= len(members)+1; k++ {
			wantSite, wantWaste := bestSubset(members, k)
			best, found := Best(members, "site", k)
			if found != (wantSite != "") {
				t.Fatalf("seed %d, k %d: found is %t, and the best site %q", seed, k, found, wantSite)
			} else if !found {
				continue
			}
			if site, waste := shared(best.Members); len(best.Members) != k || site != wantSite || waste != wantWaste || best.Waste() != waste || !strings.EqualFold(best.Value, site) {
				t.Fatalf("seed %d, k %d: got %+v, want %s with waste %d", seed, k, best, wantSite, wantWaste)
			}
			if again, _ := Best(shuffled(random, members), "site", k); !reflect.DeepEqual(again, best) {
				t.Fatalf("seed %d, k %d: got %+v, and in another order %+v", seed, k, best, again)
			}
			wantLargest = best
		}
		if largest, found := Largest(shuffled(random, members), "site"); !reflect.DeepEqual(largest, wantLargest) || found != (wantLargest.Value != "") {
			t.Fatalf("seed %d: the largest is %+v, want %+v", seed, largest, wantLargest)
		}
	}
}

func TestASettledChoiceIsThatOfTheWholeFleet(t *testing.T) {
	early := 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		members, k := randomMembers(random, 24), 1+random.IntN(5)
		// A lookup orders equals at random.
		slices.SortStableFunc(members, func(a, b Member) int { return a.Waste - b.Waste })
		want, _ := Best(members, "site", k)
		for n := range members {
			if !Settled(members[:n], "site", k) {
				continue
			}
			early++
			if got, _ := Best(members[:n], "site", k); !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: the best %d settle on %+v, and all give %+v", seed, n, got, want)
			}
		}
	}
	if early < 1000 {
		t.Errorf("only %d parts of a fleet settled the choice", early)
	}
}

func TestTotalsEqualAScan(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		members := randomMembers(random, random.IntN(30))
		var want []Total
		for _, site := range []string{"lyon", "nancy", "rennes", ""} {
			total := Total{Value: site, Capacity: noAmounts(), Free: noAmounts()}
			for _, m := range members {
				if !strings.EqualFold(m.Labels["site"], site) {
					continue
				}
				total.Peers++
				if m.Labels["site"] != site {
					total.Value = m.Labels["site"]
				}
				if total.Capacity["cpu"] += m.Capacity["cpu"]; m.OffDuty {
					total.OffDuty++
				} else {
					total.Free["cpu"] += m.Free["cpu"]
				}
			}
			if total.Peers > 0 {
				want = append(want, total)
			}
		}
		if got := Totals(shuffled(random, members), "site"); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: got %+v, want %+v", seed, got, want)
		}
	}
}

func TestWhatIsSummed(t *testing.T) {
	got := Totals([]Member{
		{Machine: space.Machine{Capacity: space.Amounts{"cpu": 0.1, "mhz": 2400, "licences": 4}, Free: space.Amounts{"cpu": 99, "licences": 1}}},
		{Machine: space.Machine{Capacity: space.Amounts{"cpu": 0.2, "mhz": 2400, "licences": 2, "disk": 1<<52 + 1}}},
	}, "")
	want := []Total{{
		Peers:    2,
		Capacity: space.Amounts{"cpu": 0.3, "mem": 0, "disk": 1<<52 + 1, "gpu": 0, "licences": 6},
		Free:     space.Amounts{"cpu": 0.3, "mem": 0, "disk": 1<<52 + 1, "gpu": 0, "licences": 3},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestValuesAndTheirOrder(t *testing.T) {
	var members []Member
	for _, m := range []space.Machine{
		{Name: "b", Capacity: space.Amounts{"rack": 12, "gpu": 2}},
		{Name: "A", Labels: space.Labels{"rack": "12"}},
		{Labels: space.Labels{"rack": "nan"}},
		{Labels: space.Labels{"rack": "B, upstairs"}},
		{Labels: space.Labels{"rack": ""}},
		{Capacity: space.Amounts{"rack": 9}},
		{},
	} {
		members = append(members, Member{Machine: m})
	}
	for key, want := range map[string]string{
		"rack": "[9:1 12:2 B, upstairs:1 nan:1 :2]",
		"gpu":  "[0:6 2:1]",
		"name": "[A:1 b:1 :5]",
	} {
		var got []string
		for _, g := range Split(members, key) {
			got = append(got, fmt.Sprintf("%s:%d", g.Value, len(g.Members)))
		}
		if fmt.Sprint(got) != want {
			t.Errorf("by %s: got %v, want %s", key, got, want)
		}
	}
}
