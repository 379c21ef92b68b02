package main

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
)

// mostMissingShown bounds the machines that a note names. The JSON has them all.
const mostMissingShown = 10

func newUsageCommand(a *app) *cobra.Command {
	var since durationFlag
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Say who has used the fleet",
		Long: `Say who has used the fleet: the cores and GPUs that each user's commands were granted, times the seconds
for which they ran. Every machine is asked for its own record.`,
		Example: "  orthant usage\n  orthant usage --since 7d --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if since.given && since.value == 0 {
				return usageErrorf("--since 0 covers no time; give a duration like 24h, or leave it out for all that is recorded")
			}
			ctx, stop := interruptible(cmd.Context())
			defer stop()
			fleet, err := a.reach(ctx)
			if err != nil {
				return err
			}
			defer fleet.close()
			a.noteIfAlone(fleet)
			done := a.noteIfSlow("waiting for machines to answer")
			used, err := fleet.FleetUsage(ctx, since.value)
			if done(); err != nil {
				return interruptedOr(ctx, err)
			}
			a.noteMissing(used)
			return a.printUsage(used)
		},
	}
	cmd.Flags().Var(&since, "since", "count only this long back from now, like 1h or 30d (default: all that is recorded)")
	addTrustFlag(cmd.Flags())
	cmd.Flags().Lookup("trust").Usage = "in an open fleet, also believe the peer with this `ID`; repeatable"
	return cmd
}

func (a *app) noteMissing(used node.FleetUsage) {
	if used.Silent == 0 {
		return
	}
	a.notef("%s answered and %d or more did not; what ran on those is left out", format.Count(used.Machines, "machine"), used.Silent)
	for _, machine := range used.Missing[:min(len(used.Missing), mostMissingShown)] {
		a.notef("  %s: %s", format.Peer(machine.Name, machine.ID), machine.Cause)
	}
}

func (a *app) printUsage(used node.FleetUsage) error {
	if a.json {
		return a.printJSON(used)
	}
	if len(used.Users) == 0 {
		a.printf("no use is recorded on %s", format.Count(used.Machines, "machine"))
		return nil
	}
	if used.Silent == 0 {
		// A machine that has left the fleet is missed only by this count.
		defer a.notef("as recorded on %s", format.Count(used.Machines, "machine"))
	}
	t := a.table("USER", "CPU SECONDS", "GPU SECONDS", "SUBTASKS")
	for _, u := range used.Users {
		t.Row(u.User, strconv.FormatFloat(u.CPUSeconds, 'f', 1, 64), strconv.FormatFloat(u.GPUSeconds, 'f', 1, 64), strconv.Itoa(u.Subtasks))
	}
	return t.Flush()
}
