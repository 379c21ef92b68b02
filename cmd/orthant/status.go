package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
)

// subtasksShown is as many rows as fit a screen or two.
const subtasksShown = 40

func newStatusCommand(a *app) *cobra.Command {
	var all, asCSV bool
	cmd := a.onJobs(&cobra.Command{
		Use:     "status JOB",
		Short:   "Show where each command of a job is, and why it waits",
		Example: "  orthant status 3f9a\n  orthant status 3f9a --json\n  orthant status 3f9a --csv > runs.csv",
		Args:    wantsJob(1),
	}, func(ctx context.Context, fleet *session, args []string) error {
		status, err := fleet.Status(ctx, args[0])
		switch {
		case err != nil:
			return err
		case a.json:
			return a.printStatusJSON(status)
		case asCSV:
			return writeCSV(a.stdout, status.Subtasks)
		}
		return a.printStatus(status, all)
	})
	cmd.Flags().BoolVar(&all, "all", false, "list every subtask of a large job")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print a row of CSV for every subtask, with its parameters and what it used")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if asCSV && a.json {
			return usageErrorf("--csv and --json are two forms of the status; keep one")
		}
		return nil
	}
	return cmd
}

func (a *app) printStatusJSON(status node.JobStatus) error {
	status.Subtasks, status.Keepers = orEmpty(status.Subtasks), orEmpty(status.Keepers)
	return a.printJSON(status)
}

func (a *app) printBrief(ctx context.Context, fleet *session, id string) error {
	status, err := fleet.Status(ctx, id)
	switch {
	case err != nil:
		return err
	case a.json:
		return a.printStatusJSON(status)
	}
	a.printf("job %s is %s: %s", status.ID, status.State, format.Outcome(status))
	return nil
}

func (a *app) printStatus(status node.JobStatus, all bool) error {
	if format.IsNamed(status.User) {
		a.printf("job %s of %s: %s", status.ID, status.User, status.Name)
	} else {
		a.printf("job %s: %s", status.ID, status.Name)
	}
	a.printf("%s after %s: %s", status.State, format.Seconds(status.Seconds), format.Outcome(status))
	a.printf("%s", format.Keepers(status))
	if status.Priority != 0 {
		a.printf("priority %d", status.Priority)
	}
	if status.Problem != "" {
		a.printf("problem: %s", status.Problem)
	}
	for _, waiting := range status.Waiting {
		a.printf("%s", format.Waiting(waiting))
	}
	for _, aside := range status.SetAside {
		a.printf("%s", format.SetAside(aside))
	}
	for _, usage := range status.Usage {
		a.printf("%s", format.Usage(usage))
		for _, advice := range usage.Advice {
			a.printf("  %s", advice)
		}
	}
	a.printf("")
	return errors.Join(a.printStages(status.Stages), a.printSubtasks(status.Subtasks, all))
}

func (a *app) printStages(stages []node.Stage) error {
	// The counts of a lone task are those of the job.
	if len(stages) < 2 {
		return nil
	}
	t := a.table("STAGE", "WAITS FOR", "SUBTASKS")
	for _, stage := range stages {
		t.Row(stage.Task, cmp.Or(format.Upstream(stage.ForEach, stage.After), "-"), format.Stage(stage))
	}
	defer a.printf("")
	return t.Flush()
}

func (a *app) printSubtasks(subtasks []node.SubtaskStatus, all bool) error {
	shown := subtasks
	if !all {
		shown = mostTelling(shown)
	}
	t := a.table("INDEX", "ITEM", "TASK", "STATE", "MANAGER", "PEER", "ATTEMPTS", "EXIT", "TIME", "CPU", "MEM", "WHY")
	for _, s := range shown {
		exit, took, cpu, mem := "-", "-", "-", "-"
		if s.ExitCode != nil {
			exit = strconv.Itoa(*s.ExitCode)
		}
		if s.Seconds > 0 {
			took = format.Seconds(s.Seconds)
		}
		if s.PeakMem > 0 {
			cpu, mem = format.Seconds(s.CPUSeconds), inBytes(s.PeakMem)
		}
		t.Row(fmt.Sprint(s.Index), format.Item(s), s.Task, string(s.State), format.Peer(s.ManagerName, s.Manager),
			format.Peer(s.PeerName, s.Peer), strconv.Itoa(s.Attempts), exit, took, cpu, mem, why(s))
	}
	err := t.Flush()
	if hidden := len(subtasks) - len(shown); hidden > 0 {
		a.printf("and %d more; --all lists them", hidden)
	}
	return err
}

// why says what explains a subtask's state, if anything does.
func why(s node.SubtaskStatus) string {
	switch {
	case s.Waiting != nil && s.Waiting.Reason == node.WaitUpstream:
		// Unlike the other reasons, this one has a detail of its own for each subtask.
		return string(s.Waiting.Reason) + ": " + s.Waiting.Detail
	case s.Waiting != nil:
		return string(s.Waiting.Reason)
	case s.Cause != "":
		return s.Cause
	}
	var facts []string
	switch changed := s.Changed.List(); {
	case s.Cached:
		facts = append(facts, "cached")
	case len(changed) > 0 && s.State == node.Done:
		facts = append(facts, "ran again, as "+format.Changed(changed))
	case len(changed) > 0:
		facts = append(facts, "runs again, as "+format.Changed(changed))
	}
	if missing := s.Missing.List(); len(missing) > 0 {
		facts = append(facts, "no file matched "+strings.Join(missing, ", "))
	}
	return strings.Join(facts, "; ")
}

// mostTelling cuts a long list down, keeping first what failed and what runs.
func mostTelling(subtasks []node.SubtaskStatus) []node.SubtaskStatus {
	if len(subtasks) <= subtasksShown {
		return subtasks
	}
	order := []node.State{node.Failed, node.Running, node.Queued, node.Cancelled, node.Done}
	return slices.SortedStableFunc(slices.Values(subtasks), func(x, y node.SubtaskStatus) int {
		return slices.Index(order, x.State) - slices.Index(order, y.State)
	})[:subtasksShown]
}

func (a *app) printJobs(list node.FleetJobs, wholeFleet bool) error {
	jobs := list.Jobs
	switch {
	case a.json:
		return a.printJSON(list)
	case len(jobs) == 0 && wholeFleet:
		a.notef("there are no jobs in the fleet that you may see")
		return nil
	case len(jobs) == 0 && a.socket != "":
		a.notef("you have no jobs at %s", a.socket)
		return nil
	case len(jobs) == 0:
		a.notef("there are no jobs in %s", a.dir)
		return nil
	}
	// Only the fleet's list has the user, in the second column.
	columns := func(cells ...string) []string {
		if wholeFleet {
			return cells
		}
		return slices.Delete(cells, 1, 2)
	}
	t := a.table(columns("JOB", "USER", "STATE", "SUBMITTED", "TIME", "SUBTASKS", "NAME")...)
	for _, job := range jobs {
		state := string(job.State)
		if strings.HasPrefix(job.Problem, "as last seen") {
			state += " (last seen)"
		}
		t.Row(columns(job.ID, format.User(job.User), state, job.Submitted.Local().Format(time.DateTime),
			format.Seconds(job.Seconds), format.Counts(job.Counts), job.Name)...)
	}
	err := t.Flush()
	for _, job := range jobs {
		if job.Problem != "" {
			a.printf("%s: %s", job.ID, strings.TrimPrefix(job.Problem, "job "+job.ID+": "))
		}
	}
	return err
}
