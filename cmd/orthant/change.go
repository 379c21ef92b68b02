package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/cmd/orthant/internal/notation"
	"github.com/orthant/orthant/node"
)

func newCancelCommand(a *app) *cobra.Command {
	var indexes []node.Range
	return a.onJobs(&cobra.Command{
		Use:     "cancel JOB [INDEX]...",
		Short:   "Stop a job or some of its commands, keeping the results so far",
		Example: "  orthant cancel 3f9a\n  orthant cancel 3f9a 17 20-29",
		Args: func(_ *cobra.Command, args []string) (err error) {
			indexes, err = indexesAfterJob(args)
			return err
		},
	}, func(ctx context.Context, fleet *session, args []string) (err error) {
		done := a.noteIfSlow("waiting for the job's commands to stop: for their --grace, or for a machine that does not answer")
		if len(indexes) == 0 {
			err = fleet.Cancel(ctx, args[0])
		} else {
			err = fleet.CancelSubtasks(ctx, args[0], indexes)
		}
		if done(); err != nil {
			return err
		}
		return a.printBrief(ctx, fleet, args[0])
	})
}

func indexesAfterJob(args []string) (indexes []node.Range, err error) {
	if len(args) == 0 {
		return nil, errNoJob
	}
	for _, text := range args[1:] {
		ranges, err := notation.Array(text)
		if err != nil {
			return nil, usageErrorf("what follows the job is the indexes of its subtasks: %w", err)
		}
		indexes = append(indexes, ranges...)
	}
	return indexes, nil
}

// retryFlags are the arguments and flags of retry.
type retryFlags struct {
	destination
	need    []string
	timeout durationFlag
}

// options lets a requirement span several arguments, as run does.
func (f *retryFlags) options(args []string) (options node.RetryOptions, err error) {
	need, rest := slices.Clone(f.need), []string(nil)
	for i, arg := range args {
		switch term := f.need != nil && strings.ContainsAny(arg, "=<>"); {
		case term && i == 0:
			return options, usageErrorf("%q is no job; name the job first, or put the requirement in quotes", arg)
		case term:
			need = append(need, arg)
		default:
			rest = append(rest, arg)
		}
	}
	if options.Need = strings.TrimSpace(strings.Join(need, " ")); f.need != nil && options.Need == "" {
		return options, usageErrorf("--need is empty; give it a value, or leave it out")
	}
	if err := checkRequirement(options.Need); err != nil {
		return options, usageError(fmt.Errorf("--need: %w", err))
	}
	if f.timeout.given {
		options.Timeout = &f.timeout.value
	}
	options.Indexes, err = indexesAfterJob(rest)
	return options, err
}

func newRetryCommand(a *app) *cobra.Command {
	var flags retryFlags
	var options node.RetryOptions
	cmd := a.onJobs(&cobra.Command{
		Use:   "retry JOB [INDEX]...",
		Short: "Run again the commands of a job that failed or were cancelled",
		Long: `Run again the commands of a job that failed or were cancelled.
It returns at once, unless --results or --into is given, or no peer is running to keep the job.`,
		Example: "  orthant retry 3f9a\n  orthant retry 3f9a --results out\n  orthant retry 3f9a 17 20-29 --need mem=64GiB --timeout 4h",
		Args: func(_ *cobra.Command, args []string) (err error) {
			options, err = flags.options(args)
			return err
		},
	}, func(ctx context.Context, fleet *session, args []string) error {
		a.noteHints(options.Need)
		requeued, err := fleet.RetryWith(ctx, args[0], options)
		if err != nil {
			return err
		}
		a.notef("%s queued again", format.Count(requeued, "subtask"))
		if flags.destination != (destination{}) || fleet.transient && requeued > 0 {
			return a.wait(ctx, fleet, args[0], flags.destination)
		}
		return a.printBrief(ctx, fleet, args[0])
	})
	flags.addTo(cmd)
	cmd.Flags().StringArrayVar(&flags.need, "need", nil, "replace the `REQUIREMENT` of the tasks that are retried; only the submitter can")
	cmd.Flags().Var(&flags.timeout, "timeout", "replace their timeout, likewise; 0 removes it")
	return cmd
}

func newTakeoverCommand(a *app) *cobra.Command {
	return a.onJobs(&cobra.Command{
		Use:   "takeover JOB",
		Short: "Go on with a job that has lost most of its keepers",
		Long: `Go on with a job that has lost most of its keepers. Run it on one of those that are left.
Results that this keeper had not heard of are lost, and their commands run again.`,
		Example: "  orthant takeover 3f9a",
		Args:    wantsJob(1),
	}, func(ctx context.Context, fleet *session, args []string) error {
		warning, err := fleet.TakeOver(ctx, args[0])
		if err != nil {
			return err
		}
		if warning != "" {
			a.notef("warning: %s", warning)
		}
		return a.printBrief(ctx, fleet, args[0])
	})
}
