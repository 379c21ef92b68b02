package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

const (
	routeFull   = "full"
	routeGreedy = "greedy"
)

func newQueryCommand(a *app) *cobra.Command {
	var query node.Query
	var route string
	var watch bool
	cmd := &cobra.Command{
		Use:   "query [REQUIREMENT]...",
		Short: "Find the machines that best fit a requirement",
		Long: `Find the machines whose free resources meet a requirement, the best fit first.

cpu=8 means at least 8. Numbers also take >=, >, <=, <, ==, != and ranges like mem=16GiB..64GiB.
Labels take =, !=, alternatives and globs. Quote a term that holds < > | * or !.`,
		Example: `  orthant query cpu=8 mem=32GiB
  orthant query 'gpu>=2 gpu_model=V100*|A100*' --all
  orthant query cpu=16 -n 8 --same site
  orthant query os=linux --trace
  orthant query gpu=1 --watch`,
		ValidArgsFunction: completeKeys,
		RunE: func(cmd *cobra.Command, args []string) error {
			query.Requirement, query.Greedy = strings.Join(args, " "), route == routeGreedy
			switch {
			case route != routeFull && route != routeGreedy:
				return usageErrorf("--route %q is neither %s nor %s", route, routeFull, routeGreedy)
			case query.Count < 1:
				return usageErrorf("-n %d asks for nothing; use 1 or more, or --all", query.Count)
			}
			if err := checkLabelFlag(cmd, "same"); err != nil {
				return err
			}
			if err := checkRequirement(query.Requirement); err != nil {
				return usageError(err)
			}
			a.noteHints(query.Requirement)
			if watch {
				return a.watch(cmd.Context(), query)
			}
			return a.query(cmd.Context(), query)
		},
	}
	flags := cmd.Flags()
	flags.IntVarP(&query.Count, "count", "n", node.DefaultCount, "find the best `K` machines")
	flags.BoolVar(&query.All, "all", false, "find every match")
	flags.StringVar(&query.Same, "same", "", "find K machines that share one value of this `LABEL`; with --all, the largest such group")
	flags.BoolVar(&query.ByCapacity, "capacity", false, "ignore load")
	flags.StringVar(&route, "route", routeFull, "`ROUTE` greedy follows the orthant links alone, and may miss matches")
	flags.BoolVar(&query.Trace, "trace", false, "show each peer asked, and the link that led to it")
	flags.BoolVar(&watch, "watch", false, "list every match, then print machines as they come to match and cease to")
	keepApart(cmd, [][2]string{{"count", "all"}, {"watch", "count"}, {"watch", "same"}, {"watch", "route"}, {"watch", "trace"}})
	completeFrom(cmd, "route", routeFull, routeGreedy)
	completeFrom(cmd, "same", usualLabels...)
	return cmd
}

// checkLabelFlag refuses what an unset shell variable leaves, which would otherwise mean no grouping.
func checkLabelFlag(cmd *cobra.Command, name string) error {
	if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
		return usageErrorf("--%s needs the name of a label, like site", name)
	}
	return nil
}

// checkRequirement also knows what a shell leaves of an unquoted cpu>=8.
func checkRequirement(text string) error {
	err := space.CheckRequirement(text)
	if bad, ok := errors.AsType[*space.RequirementError](err); ok && space.Consumable(bad.Term) {
		return fmt.Errorf("%w\nif you typed %s>=..., the shell took > for a redirection and made a file; put the term in quotes", err, bad.Term)
	}
	return err
}

// noteHints points out terms that are valid but often meant otherwise.
func (a *app) noteHints(text string) {
	// A vector of other axes does not parse here, and has no hints.
	requirement, _ := space.ParseRequirement(text, nil)
	for _, hint := range requirement.Hints() {
		a.notef("hint: %s", hint)
	}
}

func (a *app) query(ctx context.Context, query node.Query) error {
	answer, err := lookUp(ctx, a, (*node.Client).Find, query)
	switch {
	case a.json && errors.Is(err, node.ErrUnreachable):
		return errors.Join(err, a.printJSON(node.Answer{Matches: []node.Match{}, Explanation: err.Error()}))
	case err != nil:
		return err
	case a.json:
		err = a.printJSON(answer)
	default:
		err = a.printAnswer(query, answer)
	}
	if err != nil {
		return err
	}
	return queryOutcome(query, answer)
}

// lookUp reaches the fleet for the sake of one question.
func lookUp[Q, A any](ctx context.Context, a *app, ask func(*node.Client, context.Context, Q) (A, error), question Q) (answer A, err error) {
	fleet, err := a.reach(ctx)
	if err != nil {
		return answer, err
	}
	defer fleet.close()
	a.noteIfAlone(fleet)
	defer a.noteIfSlow("waiting for peers to answer")()
	return ask(fleet.Client, ctx, question)
}

func queryOutcome(query node.Query, answer node.Answer) error {
	if found := len(answer.Matches); !query.All && found >= query.Count || answer.Complete && found > 0 {
		return nil
	}
	return missError(answer.Complete, answer.Explanation)
}

// missError ends a lookup that found too little.
func missError(complete bool, explanation string) error {
	exit := &exitError{code: exitFailed}
	if !complete {
		exit.code = exitUnreachable
	}
	if explanation != "" {
		exit.err = errors.New(explanation)
	}
	return exit
}
