package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

// mostSumsShown bounds the attributes in the table, as each owner may add some. The JSON has them all.
const mostSumsShown = 10

func newFleetCommand(a *app) *cobra.Command {
	var query node.CensusQuery
	cmd := &cobra.Command{
		Use:   "fleet [REQUIREMENT]...",
		Short: "Sum what the machines have, and what is free",
		Long: `Sum the cores, memory, disk and GPUs of the fleet, or of the machines that would meet a requirement if idle.
What is partly in use is shown as free/capacity. Every machine that is counted is asked.`,
		Example: `  orthant fleet
  orthant fleet --by site
  orthant fleet gpu=1 --by gpu_model --json`,
		ValidArgsFunction: completeKeys,
		RunE: func(cmd *cobra.Command, args []string) error {
			query.Requirement = strings.Join(args, " ")
			if err := checkLabelFlag(cmd, "by"); err != nil {
				return err
			}
			if err := checkRequirement(query.Requirement); err != nil {
				switch {
				case len(args) != 1 || strings.ContainsAny(args[0], "<>=! "):
				case query.By != "":
					err = fmt.Errorf("%w\n--by takes one label", err)
				default:
					err = fmt.Errorf("%w\nto group by a label, write --by %s", err, args[0])
				}
				return usageError(err)
			}
			a.noteHints(query.Requirement)
			return a.fleet(cmd.Context(), query)
		},
	}
	cmd.Flags().StringVar(&query.By, "by", "", "give a sum for each value of this `LABEL`")
	completeFrom(cmd, "by", usualLabels...)
	return cmd
}

func (a *app) fleet(ctx context.Context, query node.CensusQuery) error {
	census, err := lookUp(ctx, a, (*node.Client).Census, query)
	switch {
	case a.json && errors.Is(err, node.ErrUnreachable):
		return errors.Join(err, a.printJSON(node.Census{Groups: []node.CensusGroup{}, Explanation: err.Error()}))
	case err != nil:
		return err
	case a.json:
		err = a.printJSON(census)
	case len(census.Groups) > 0:
		err = a.printCensus(strings.ToLower(query.By), census)
	}
	switch {
	case err != nil:
		return err
	case len(census.Groups) == 0:
		return missError(census.Complete, census.Explanation)
	case !census.Complete:
		return &exitError{exitUnreachable, fmt.Errorf("the sums are incomplete: %s", whyIncomplete(census.Silent))}
	}
	return nil
}

func (a *app) printCensus(by string, census node.Census) error {
	summed, counted, offDuty := space.Amounts{}, 0, 0
	for _, group := range census.Groups {
		maps.Copy(summed, group.Capacity)
		counted, offDuty = counted+group.Peers, offDuty+group.OffDuty
	}
	keys := format.Keys(summed)
	if err := a.printSums(by, keys[:min(len(keys), mostSumsShown)], census.Groups); err != nil {
		return err
	}
	if len(keys) > mostSumsShown {
		a.notef("--json has %s", format.Count(len(keys)-mostSumsShown, "more attribute"))
	}
	if offDuty > 0 {
		a.notef("nothing counts as free on %s: drained, in use by the owner or shutting down", format.Count(offDuty, "machine"))
	}
	a.notef("%s in a fleet of %d; %s", format.Count(counted, "machine"), census.Fleet, describeCost(census.Asked, census.Rounds, census.Seconds))
	return nil
}

func (a *app) printSums(by string, keys []string, groups []node.CensusGroup) error {
	t := a.table()
	row := func(value string, cells []string) {
		if by != "" {
			cells = slices.Insert(cells, 0, value)
		}
		t.Row(cells...)
	}
	row(strings.ToUpper(by), append([]string{"PEERS"}, headings(keys)...))
	for _, group := range groups {
		cells := []string{strconv.Itoa(group.Peers)}
		for _, key := range keys {
			cells = append(cells, amountCell(key, group.Capacity, group.Free))
		}
		row(cmp.Or(withUnit(by, group.Value), "(none)"), cells)
	}
	return t.Flush()
}

// withUnit shortens the value of a size or a rate. Any other may be text, such as a version, and stays as it is.
func withUnit(key, value string) string {
	if amount, err := strconv.ParseFloat(value, 64); err == nil {
		if text := space.FormatQuantity(key, amount); strings.HasSuffix(text, "B") || strings.HasSuffix(text, "bps") {
			return text
		}
	}
	return value
}
