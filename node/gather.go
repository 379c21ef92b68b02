package node

import (
	"context"
	"strings"

	"github.com/orthant/orthant/node/internal/grouping"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

const (
	// maxGrouped is the most machines that are grouped at once, and as many as one reply of a peer is sure to hold.
	maxGrouped = 100_000
	// firstGathered is the least that a first lookup asks for.
	firstGathered = 128
	// widening is how many times more each further lookup asks for.
	widening = 4
)

// A gatherer makes groups from plain lookups. It works in the caller's own process, so a peer of any release will do.
type gatherer struct {
	find func(context.Context, Query) (Answer, error)
	// fleet is how many peers there are, or 0 if only a lookup can tell.
	fleet int
}

func (c *Client) gatherer(ctx context.Context) (gatherer, error) {
	g := gatherer{find: c.Find}
	info, err := c.Info(ctx)
	if info.Fleet > 1 { // A visitor knows of no other peer.
		g.fleet = info.Fleet
	}
	return g, err
}

// gather looks up ever more of the best fits, until they settle which k of them that share a value of key are best.
// A k of 0 gathers every match. The answer has the cost of all the lookups, and no matches if no peer has the key.
func (g gatherer) gather(ctx context.Context, query Query, key string, k int) (Answer, error) {
	errTooMany := rpc.Invalidf("more machines than the limit of %d would have to be grouped; narrow the requirement", maxGrouped)
	query.Same, query.Count = "", min(max(firstGathered, widening*k), maxGrouped+1)
	var spent Answer
	for first := true; ; first = false {
		if k == 0 && g.fleet > 0 {
			query.Count = maxGrouped + 1
		}
		if k == 0 && g.fleet > maxGrouped && strings.TrimSpace(query.Requirement) == "" {
			return Answer{}, errTooMany
		}
		// A lookup for a quarter of the fleet asks most of it, and one for all is sure to be the last.
		// A greedy walk goes no further for being repeated.
		query.All = query.Greedy || g.fleet > 0 && g.fleet <= min(widening*query.Count, maxGrouped)
		answer, err := g.find(ctx, query)
		if err != nil {
			return Answer{}, err
		}
		answer.follow(spent)
		members := membersOf(answer.Matches)
		if first && key != "" && len(members) > 0 && len(grouping.Labelled(members, key)) == 0 {
			if err := g.checkKnown(ctx, key, &answer); err != nil {
				return Answer{}, err
			}
		}
		switch {
		case query.All, len(answer.Matches) < query.Count, k > 0 && grouping.Settled(members, key, k):
			return answer, nil
		case query.Count > maxGrouped:
			return Answer{}, errTooMany
		}
		spent, g.fleet, query.Count = answer, answer.Fleet, min(widening*query.Count, maxGrouped+1)
	}
}

// checkKnown turns the answer into a miss if no peer has the key, which also ends the search for a misspelled one.
func (g gatherer) checkKnown(ctx context.Context, key string, answer *Answer) error {
	term := key + "=0" // valid for a label and for any attribute
	probe, err := g.find(ctx, Query{Requirement: term, Count: 1, ByCapacity: true})
	if err != nil {
		return err
	}
	answer.Rounds, answer.Asked, answer.Seconds = answer.Rounds+probe.Rounds, answer.Asked+probe.Asked, answer.Seconds+probe.Seconds
	if probe.Reason == overlay.MissUnknownKey {
		// The user wrote no such term.
		answer.Matches, answer.Reason, answer.Explanation = []Match{}, probe.Reason, strings.Replace(probe.Explanation, " of "+term, "", 1)
	}
	return nil
}

// follow adds the cost and the trace of the lookups that came before.
func (a *Answer) follow(earlier Answer) {
	for _, hop := range a.Trace {
		if hop.Round > 0 || earlier.Rounds == 0 { // The asker's own answer is shown once.
			hop.Round += earlier.Rounds
			earlier.Trace = append(earlier.Trace, hop)
		}
	}
	a.Trace, a.Rounds, a.Asked, a.Seconds = earlier.Trace, a.Rounds+earlier.Rounds, a.Asked+earlier.Asked, a.Seconds+earlier.Seconds
}

func membersOf(matches []Match) []grouping.Member {
	members := make([]grouping.Member, len(matches))
	for i, m := range matches {
		members[i] = grouping.Member{
			Machine: space.Machine{Name: m.Name, Capacity: m.Capacity, Free: m.Free, Labels: m.Labels},
			Index:   i, ID: m.ID, Waste: m.Waste, OffDuty: m.OffDuty != "" || m.ShuttingDown,
		}
	}
	return members
}

func groupKey(label string) (string, error) {
	key, err := grouping.Key(label)
	if err != nil {
		return "", rpc.Invalidf("cannot group machines by that label: %w", err)
	}
	return key, nil
}
