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
		if err := a.printMatches(keysShown(query), answer.Matches); err != nil {
			return err
		}
	}
	for _, match := range answer.Matches {
		if match.OffDuty != "" {
			a.notef("%s %s", format.Peer(match.Name, match.ID), match.OffDuty.Explain(match.Name))
		} else if match.ShuttingDown {
			a.notef("%s is shutting down, and takes no new work", format.Peer(match.Name, match.ID))
		}
	}
	a.notef("%s", describeLookup(answer))
	switch {
	case query.Greedy:
		a.notef("incomplete: the greedy route stops at the first peer with no nearer link")
	case answer.Skipped > 0 && answer.Silent == 0:
		a.notef("incomplete: a better fit may have come free among %s that looked busy and went unasked", format.Count(answer.Skipped, "peer"))
	case !answer.Complete:
		a.notef("incomplete: %s", whyIncomplete(answer.Silent))
	}
	return nil
}

func whyIncomplete(silent int) string {
	if silent > 0 {
		return "no answer came from parts of the fleet that hold " + format.Count(silent, "peer")
	}
	return "this peer has not joined its fleet, or part of the fleet is still joining; see `orthant doctor`"
}

func describeLookup(answer node.Answer) string {
	cost := describeCost(answer.Asked, answer.Rounds, answer.Seconds)
	if answer.More {
		return fmt.Sprintf("the best %d in a fleet of %d; more match, which --all lists; %s", len(answer.Matches), answer.Fleet, cost)
	}
	return fmt.Sprintf("%s in a fleet of %d; %s", format.Count(len(answer.Matches), "match"), answer.Fleet, cost)
}

func describeCost(asked, rounds int, seconds float64) string {
	return fmt.Sprintf("asked %s in %s, %s", format.Count(asked, "peer"), format.Count(rounds, "round"), format.Seconds(seconds))
}

func headings(keys []string) []string {
	return strings.Fields(strings.ToUpper(strings.Join(keys, " ")))
}

func (a *app) printMatches(keys []string, matches []node.Match) error {
	t := a.table(slices.Concat([]string{"NAME"}, headings(keys), []string{"ID"})...)
	for _, match := range matches {
		row := []string{match.Name}
		for _, key := range keys {
			row = append(row, matchCell(match, key))
		}
		t.Row(append(row, match.ID)...)
	}
	return t.Flush()
}

// keysShown are the usual attributes, and whatever else the query names.
func keysShown(query node.Query) []string {
	keys := []string{space.CPU, space.Mem, space.Disk, space.GPU}
	show := func(key string) {
		if key != "" && key != "name" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	requirement, _ := space.ParseRequirement(query.Requirement, nil) // A vector of other axes adds no column.
	for _, term := range requirement.Terms() {
		show(term.Key())
	}
	show(strings.ToLower(query.Same))
	return keys
}

func matchCell(match node.Match, key string) string {
	if _, isAttribute := match.Capacity[key]; !isAttribute && !space.Consumable(key) {
		return cmp.Or(match.Labels[key], "-")
	}
	return amountCell(key, match.Capacity, match.Free)
}

// amountCell shows an attribute as "free/capacity" when part of it is in use.
func amountCell(key string, capacity, free space.Amounts) string {
	whole := space.FormatQuantity(key, capacity[key])
	if part, consumable := free[key]; consumable && space.FormatQuantity(key, part) != whole {
		return space.FormatQuantity(key, part) + "/" + whole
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
