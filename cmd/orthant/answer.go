package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

func (a *app) printAnswer(query node.Query, answer node.Answer) error {
	if query.Trace {
		if err := a.printTrace(answer.Trace, 0); err != nil {
			return err
		}
		a.printf("")
	}
	if len(answer.Matches) > 0 {
		if err := a.printMatches(query.Requirement, answer.Matches); err != nil {
			return err
		}
	}
	for _, match := range answer.Matches {
		if match.OffDuty != "" {
			a.notef("%s %s", format.Peer(match.Name, match.ID), match.OffDuty.Explain(match.Name))
		}
	}
	a.notef("%s", describeLookup(answer))
	switch {
	case query.Greedy:
		a.notef("incomplete: the greedy route stops at the first peer with no nearer link")
	case !answer.Complete && answer.Silent > 0:
		a.notef("incomplete: no answer came from parts of the fleet that hold %s", format.Count(answer.Silent, "peer"))
	case !answer.Complete:
		a.notef("incomplete: this peer has not joined its fleet, or part of the fleet is still joining; see `orthant doctor`")
	}
	return nil
}

func describeLookup(answer node.Answer) string {
	return fmt.Sprintf("%s in a fleet of %d; asked %s in %s, %s", format.Count(len(answer.Matches), "match"), answer.Fleet,
		format.Count(answer.Asked, "peer"), format.Count(answer.Rounds, "round"), format.Seconds(answer.Seconds))
}

func (a *app) printMatches(requirement string, matches []node.Match) error {
	keys := keysShown(requirement)
	t := a.table(slices.Concat([]string{"NAME"}, strings.Fields(strings.ToUpper(strings.Join(keys, " "))), []string{"ID"})...)
	for _, match := range matches {
		row := []string{match.Name}
		for _, key := range keys {
			row = append(row, matchCell(match, key))
		}
		t.Row(append(row, match.ID)...)
	}
	return t.Flush()
}

// keysShown are the usual attributes, and whatever else the requirement names.
func keysShown(text string) []string {
	keys := []string{space.CPU, space.Mem, space.Disk, space.GPU}
	requirement, _ := space.ParseRequirement(text, nil) // A vector of other axes adds no column.
	for _, term := range requirement.Terms() {
		if key := term.Key(); key != "name" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// matchCell shows an attribute as "free/capacity" when part of it is in use.
func matchCell(match node.Match, key string) string {
	capacity, isAttribute := match.Capacity[key]
	if !isAttribute && !space.Consumable(key) {
		return cmp.Or(match.Labels[key], "-")
	}
	whole := space.FormatQuantity(key, capacity)
	if free, consumable := match.Free[key]; consumable && space.FormatQuantity(key, free) != whole {
		return space.FormatQuantity(key, free) + "/" + whole
	}
	return whole
}

func (a *app) printTrace(hops []node.Hop, indent int) error {
	names := map[string]string{}
	for _, hop := range hops {
		names[hop.ID] = cmp.Or(hop.Name, names[hop.ID])
	}
	t := a.table("ROUND", "FROM", "LINK", "ASKED", "HAS", "ANSWER").Indent(indent)
	for _, hop := range slices.SortedStableFunc(slices.Values(hops), func(x, y node.Hop) int { return x.Round - y.Round }) {
		has, outcome := format.Machine(hop.Capacity), "no"
		switch {
		case !hop.Answered:
			has, outcome = "-", "silent"
		case hop.Matched:
			outcome = "match"
		}
		t.Row(strconv.Itoa(hop.Round), format.Peer(names[hop.From], hop.From), string(hop.Link), format.Peer(hop.Name, hop.ID), has, outcome)
	}
	return t.Flush()
}
