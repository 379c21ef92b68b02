package node

import (
	"context"

	"github.com/orthant/orthant/node/internal/grouping"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// A CensusQuery asks what a fleet has. The zero value sums all its machines.
type CensusQuery struct {
	// Requirement limits the census to the machines that would meet it if idle.
	Requirement string
	// By names a label or an attribute, each value of which has a group.
	By string
}

// A Census is the outcome of a [CensusQuery]. Its fields other than Groups are as in an [Answer].
// Unless it is complete, machines are missing from the sums.
type Census struct {
	// Groups are in order of value, with the machines that lack the label last.
	// There is none if no machine meets the requirement, or no peer has the label.
	Groups      []CensusGroup      `json:"groups"`
	Complete    bool               `json:"complete"`
	Fleet       int                `json:"fleet"`
	Silent      int                `json:"silent,omitempty"`
	Rounds      int                `json:"rounds"`
	Asked       int                `json:"asked"`
	Seconds     float64            `json:"seconds"`
	Reason      overlay.MissReason `json:"reason,omitempty"`
	Explanation string             `json:"explanation,omitempty"`
}

// A CensusGroup is what the machines that share a value have together.
type CensusGroup struct {
	// Value is empty for the machines that lack the label, and when none is named.
	// It is text that a peer chose: pass it through [space.Printable] on the way to a terminal.
	Value string `json:"value"`
	Peers int    `json:"peers"`
	// OffDuty counts the peers that are drained, in use by their owner or shutting down. Nothing of them is free.
	OffDuty int `json:"off_duty,omitempty"`
	// Capacity and Free hold the consumable attributes.
	Capacity space.Amounts `json:"capacity"`
	Free     space.Amounts `json:"free"`
}

// Census sums what the machines have and what is free. It asks every one of them, and refuses more than 100,000.
func (c *Client) Census(ctx context.Context, query CensusQuery) (Census, error) {
	g, err := c.gatherer(ctx)
	if err != nil {
		return Census{}, err
	}
	return g.census(ctx, query)
}

func (g gatherer) census(ctx context.Context, query CensusQuery) (census Census, err error) {
	var key string
	if query.By != "" {
		if key, err = groupKey(query.By); err != nil {
			return Census{}, err
		}
	}
	answer, err := g.gather(ctx, Query{Requirement: query.Requirement, ByCapacity: true}, key, 0)
	if err != nil {
		return Census{}, err
	}
	census = Census{
		Groups: []CensusGroup{}, Complete: answer.Complete, Fleet: answer.Fleet, Silent: answer.Silent,
		Rounds: answer.Rounds, Asked: answer.Asked, Seconds: answer.Seconds, Reason: answer.Reason, Explanation: answer.Explanation,
	}
	for _, total := range grouping.Totals(membersOf(answer.Matches), key) {
		census.Groups = append(census.Groups, CensusGroup(total))
	}
	return census, nil
}
