package node

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// A listedFleet answers lookups from a list, every machine of which matches.
type listedFleet struct {
	matches []Match
	random  *rand.Rand
	// size is what lookups say of the fleet.
	size, silent int
}

func newListedFleet(seed uint64, machines, sites int) *listedFleet {
	f := &listedFleet{random: rand.New(rand.NewPCG(seed, 0)), size: machines}
	for i := range machines {
		f.matches = append(f.matches, Match{
			ID: fmt.Sprint(i), Waste: f.random.IntN(100), Capacity: space.Amounts{"cpu": 2}, Labels: space.Labels{"site": fmt.Sprint("s", f.random.IntN(sites))},
		})
	}
	return f
}

func (f *listedFleet) find(_ context.Context, query Query) (Answer, error) {
	if query.Requirement == "sit=0" {
		return Answer{Complete: true, Reason: overlay.MissUnknownKey}, nil
	}
	// A lookup orders equals at random.
	found := slices.Clone(f.matches)
	f.random.Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
	slices.SortFunc(found, func(a, b Match) int { return a.Waste - b.Waste })
	if !query.All {
		found = found[:min(len(found), query.Count)]
	}
	return Answer{Matches: found, Complete: f.silent == 0, Silent: f.silent, Fleet: f.size, Asked: len(found), Rounds: 1}, nil
}

// visit does not know the size of the fleet.
func (f *listedFleet) visit() gatherer { return gatherer{find: f.find} }

func TestWideningLookupsChooseWhatOneOfAllWould(t *testing.T) {
	rounds := map[int]int{}
	for seed := range uint64(25) {
		f := newListedFleet(seed, 2100, 2+int(seed)*8)
		k := 1 + f.random.IntN(20)
		want := Answer{Matches: f.matches, Complete: true}
		want.keepGroup("site", k)
		got, err := f.visit().same(t.Context(), Query{Same: "Site", Count: k})
		if err != nil || !reflect.DeepEqual(got.Matches, want.Matches) || got.Explanation != want.Explanation {
			t.Fatalf("seed %d: got %+v, %v; want %+v", seed, got, err, want)
		}
		rounds[got.Rounds]++
	}
	if rounds[1] == 0 || rounds[2] == 0 || rounds[3] == 0 {
		t.Errorf("the counts of lookups were %v, which tests too little", rounds)
	}
}

func TestACensusCountsMoreThanItsFirstLookupFinds(t *testing.T) {
	f := newListedFleet(1, 1000, 3)
	f.matches[0].ShuttingDown, f.matches[1].OffDuty = true, overlay.Drained
	census, err := f.visit().census(t.Context(), CensusQuery{})
	if err != nil || len(census.Groups) != 1 || census.Asked != firstGathered+1000 {
		t.Fatalf("got %+v, %v", census, err)
	}
	if g := census.Groups[0]; g.Peers != 1000 || g.OffDuty != 2 || g.Capacity["cpu"] != 2000 || g.Free["cpu"] != 1996 {
		t.Errorf("got %+v", g)
	}
	member, err := gatherer{find: f.find, fleet: f.size}.census(t.Context(), CensusQuery{})
	if err != nil || !reflect.DeepEqual(member.Groups, census.Groups) || member.Rounds != 1 {
		t.Errorf("a member, which needs one lookup, got %+v, %v", member, err)
	}
}

func TestAMisspelledLabelEndsAfterTheFirstLookup(t *testing.T) {
	census, err := newListedFleet(1, 1000, 3).visit().census(t.Context(), CensusQuery{By: "sit"})
	if err != nil || len(census.Groups) > 0 || census.Reason != overlay.MissUnknownKey || census.Asked != firstGathered {
		t.Errorf("got %+v, %v", census, err)
	}
}

func TestGroupsAmongSilentPeersAreIncomplete(t *testing.T) {
	f := newListedFleet(1, 5, 1)
	f.silent = 2
	answer, err := f.visit().same(t.Context(), Query{Same: "site", Count: 6})
	if err != nil || answer.Complete || answer.Reason != overlay.MissUnreachable || answer.Largest.Peers != 5 {
		t.Errorf("got %+v, %v", answer, err)
	}
	if census, err := f.visit().census(t.Context(), CensusQuery{}); err != nil || census.Complete || census.Silent != 2 {
		t.Errorf("got %+v, %v", census, err)
	}
}

func TestTooManyMachinesToGroupAreRefused(t *testing.T) {
	f := newListedFleet(1, 1000, 3)
	f.size = maxGrouped + 1
	_, err := f.visit().census(t.Context(), CensusQuery{})
	wantFailure(t, err, ErrInvalid, "limit of 100000")
	if census, err := f.visit().census(t.Context(), CensusQuery{Requirement: "cpu=2"}); err != nil || census.Groups[0].Peers != 1000 {
		t.Errorf("a small part of a vast fleet: got %+v, %v", census, err)
	}
	_, err = f.visit().same(t.Context(), Query{Same: "site", Count: maxGrouped + 1})
	wantFailure(t, err, ErrInvalid, "limit of 100000")
	endless := gatherer{find: func(_ context.Context, query Query) (Answer, error) {
		return Answer{Matches: make([]Match, query.Count), Fleet: 10 * maxGrouped}, nil
	}}
	_, err = endless.census(t.Context(), CensusQuery{Requirement: "cpu=2"})
	wantFailure(t, err, ErrInvalid, "limit of 100000")
}

func TestTheTraceOfASecondLookupFollowsTheFirst(t *testing.T) {
	second := Answer{Rounds: 1, Trace: []Hop{{Round: 0, ID: "self"}, {Round: 1, ID: "c"}}}
	second.follow(Answer{Rounds: 2, Trace: []Hop{{Round: 0, ID: "self"}, {Round: 2, ID: "b"}}})
	if want := []Hop{{Round: 0, ID: "self"}, {Round: 2, ID: "b"}, {Round: 3, ID: "c"}}; !reflect.DeepEqual(second.Trace, want) || second.Rounds != 3 {
		t.Errorf("got %+v", second)
	}
}
