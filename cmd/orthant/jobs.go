package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

// onJobs makes cmd act on jobs, through the state folder's peer if one runs.
func (a *app) onJobs(cmd *cobra.Command, act func(ctx context.Context, fleet *session, args []string) error) *cobra.Command {
	cmd.ValidArgsFunction = a.completeJob
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := interruptible(cmd.Context())
		defer stop()
		reach := func(ctx context.Context) (*session, error) { return a.reachJob(ctx, cmd.Name(), args) }
		if wholeFleet, _ := cmd.Flags().GetBool("fleet"); wholeFleet {
			reach = a.reach
		}
		fleet, err := reach(ctx)
		if err != nil {
			return err
		}
		defer fleet.close()
		return act(ctx, fleet, args)
	}
	return cmd
}

func newJobsCommand(a *app) *cobra.Command {
	var wholeFleet bool
	cmd := a.onJobs(&cobra.Command{
		Use:     "jobs",
		Short:   "List your jobs, or the fleet's",
		Example: "  orthant jobs\n  orthant jobs --fleet",
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, fleet *session, _ []string) (err error) {
		var list node.FleetJobs
		if wholeFleet {
			list, err = fleet.FleetJobs(ctx)
		} else {
			list.Jobs, err = fleet.Jobs(ctx)
		}
		if err != nil {
			return err
		}
		if list.Silent > 0 {
			a.notef("%d or more of the fleet's peers did not answer, so some jobs may be missing or out of date", list.Silent)
		}
		return a.printJobs(list, wholeFleet)
	})
	cmd.Flags().BoolVar(&wholeFleet, "fleet", false, "list every job in the fleet that you may see")
	return cmd
}

func newLogsCommand(a *app) *cobra.Command {
	options := node.LogOptions{Stdout: a.stdout, Stderr: a.stderr}
	cmd := a.onJobs(&cobra.Command{
		Use:     "logs JOB [INDEX]",
		Short:   "Print what a job's commands printed",
		Example: "  orthant logs 3f9a 17\n  orthant logs 3f9a 17 --attempt 1\n  orthant logs 3f9a -f",
		Args:    wantsJob(2),
	}, func(ctx context.Context, fleet *session, args []string) error {
		if a.json {
			return usageErrorf("logs prints the commands' own output, which is not JSON; leave out --json")
		}
		if len(args) == 2 {
			index, err := strconv.ParseInt(args[1], 10, 64)
			if err != nil {
				return usageErrorf("%q is not a subtask's index; `orthant status %s` lists them", args[1], args[0])
			}
			options.Index = &index
		}
		return interruptedOr(ctx, fleet.Logs(ctx, args[0], options))
	})
	cmd.Flags().IntVar(&options.Attempt, "attempt", 0, "print attempt `N` of the subtask, counted from 1 (default: the latest)")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		switch {
		case !cmd.Flags().Changed("attempt"):
		case options.Attempt < 1:
			return usageErrorf("--attempt %d is no attempt; they count from 1", options.Attempt)
		case len(args) < 2:
			return usageErrorf("--attempt is of one subtask; give its index after the job")
		}
		return nil
	}
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "keep printing until the job ends")
	return cmd
}

func newWaitCommand(a *app) *cobra.Command {
	var to destination
	cmd := a.onJobs(&cobra.Command{
		Use:     "wait JOB",
		Short:   "Wait for a job to end, and fetch its results",
		Long:    "Wait for a job to end, and fetch its results. Ctrl-C leaves the job running.",
		Example: "  orthant wait 3f9a --results out\n  orthant wait 3f9a --into .",
		Args:    wantsJob(1),
	}, func(ctx context.Context, fleet *session, args []string) error {
		return a.wait(ctx, fleet, args[0], to)
	})
	to.addTo(cmd)
	return cmd
}

func (a *app) wait(ctx context.Context, fleet *session, id string, to destination) error {
	_, err := a.follow(ctx, following{destination: to}, func(ctx context.Context, options node.WaitOptions) (node.JobStatus, error) {
		return fleet.Wait(ctx, id, options)
	})
	return err
}

var errNoJob = usageErrorf("name a job by its ID, or the start of it; `orthant jobs` lists them")

func wantsJob(mostArguments int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errNoJob
		}
		return cobra.MaximumNArgs(mostArguments)(cmd, args)
	}
}

// completeJob offers the jobs of a running peer. It starts nothing, since Tab must be quick.
func (a *app) completeJob(cmd *cobra.Command, args []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) > 0 || a.setUp(cmd) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if fleet, err := a.connect(cmd.Context()); err == nil {
		jobs, _ := fleet.Client.Jobs(cmd.Context()) // With no jobs there is nothing to offer.
		for _, job := range jobs {
			ids = append(ids, cobra.CompletionWithDesc(job.ID, space.Printable(job.Name)))
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}
