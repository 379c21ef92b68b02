package node

import (
	"cmp"
	"context"
	"fmt"

	"github.com/orthant/orthant/node/internal/grouping"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// MissNoGroup is the reason of an [Answer] when machines match, but too few of them share a value of [Query.Same].
const MissNoGroup overlay.MissReason = "no-group"

// A MatchGroup describes matches that share a value of [Query.Same].
type MatchGroup struct {
	// Value is text that a peer chose: pass it through [space.Printable] on the way to a terminal.
	Value string `json:"value"`
	// Peers is how many they are, and Waste their total.
	Peers int `json:"peers"`
	Waste int `json:"waste"`
}

func (c *Client) findSame(ctx context.Context, query Query) (Answer, error) {
	g, err := c.gatherer(ctx)
	if err != nil {
		return Answer{}, err
	}
	return g.same(ctx, query)
}

func (g gatherer) same(ctx context.Context, query Query) (Answer, error) {
	key, err := groupKey(query.Same)
	k := cmp.Or(query.Count, DefaultCount)
	switch {
	case err != nil:
		return Answer{}, err
	case k < 0:
		return Answer{}, rpc.Invalidf("cannot ask for %d machines", k)
	case query.All:
		k = 0
	case k > maxGrouped:
		return Answer{}, rpc.Invalidf("a group of %d machines is more than the limit of %d", k, maxGrouped)
	}
	answer, err := g.gather(ctx, query, key, k)
	if answer.More = false; err == nil && len(answer.Matches) > 0 {
		answer.keepGroup(key, k)
	}
	return answer, err
}

// keepGroup leaves the best k matches that share a value, or with a k of 0 the largest group.
func (a *Answer) keepGroup(key string, k int) {
	all, members := a.Matches, membersOf(a.Matches)
	a.Matches = []Match{}
	group, found := grouping.Largest(members, key)
	switch {
	case !found:
		a.explainNoGroup(fmt.Sprintf("no machine that matches has the label %s", key))
		return
	case len(group.Members) < k:
		a.Largest = newMatchGroup(group)
		value := group.Value
		if amount, isAttribute := group.Members[0].Capacity[key]; isAttribute {
			value = space.FormatQuantity(key, amount)
		}
		a.explainNoGroup(fmt.Sprintf("no %d machines that match share one value of %s; the largest group is %s, with %d", k, key, value, len(group.Members)))
		return
	case k > 0:
		group, _ = grouping.Best(members, key, k) // The largest, at least, has k.
	}
	a.Group = newMatchGroup(group)
	for _, m := range group.Members {
		a.Matches = append(a.Matches, all[m.Index])
	}
}

func (a *Answer) explainNoGroup(text string) {
	if a.Reason = MissNoGroup; !a.Complete {
		a.Reason, text = overlay.MissUnreachable, "among the peers that were reached, "+text
	}
	a.Explanation = space.Printable(text)
}

func newMatchGroup(g grouping.Group) *MatchGroup {
	return &MatchGroup{Value: g.Value, Peers: len(g.Members), Waste: g.Waste()}
}
