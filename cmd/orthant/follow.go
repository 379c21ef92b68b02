package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/cmd/orthant/internal/progress"
	"github.com/orthant/orthant/node"
)

// failuresShown keeps a job in which everything fails from burying its summary.
const failuresShown = 10

// following says what to show of a job on its way to its end.
type following struct {
	destination
	// single stands for the command: its output and its exit code are passed on.
	single bool
	// submits is the job, if waiting for it begins with its submission.
	submits *node.Job
}

// destination says where a job's results go.
type destination struct{ results, into string }

func (d *destination) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&d.results, "results", "", "save stdout, stderr and the collected files of each command in `DIR`/INDEX")
	cmd.Flags().StringVar(&d.into, "into", "", "put the collected files in `DIR` under their own paths, with no folder for each index")
	_ = cmd.MarkFlagDirname("results") // It fails only for an unknown flag.
	_ = cmd.MarkFlagDirname("into")
	cmd.PreRunE = func(*cobra.Command, []string) error { return usageError(refuseEmpty(cmd.Flags(), "into")) }
}

// flags are those with which another command delivers to the same place.
func (d *destination) flags() (flags []string) {
	if d.results != "" {
		flags = append(flags, "--results", absolute(d.results))
	}
	if d.into != "" {
		flags = append(flags, "--into", absolute(d.into))
	}
	return flags
}

// follow shows a job until wait returns, and turns its end into an exit code.
func (a *app) follow(ctx context.Context, how following, wait func(context.Context, node.WaitOptions) (node.JobStatus, error)) (node.JobStatus, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// Dying of a closed pipe, as in `run | head`, would leave the job running.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	reporter := progress.Start(a.stderr, a.progressStyle(how))
	options := node.WaitOptions{
		Results: how.results, Into: how.into, OnProgress: reporter.Update,
		OnNote: func(note string) { reporter.Say("note: " + a.completeCommands(note)) },
	}
	if isTerminal(a.stderr) {
		if options.OnDownload = reporter.Download; how.submits != nil {
			how.submits.OnUpload = reporter.Upload
		}
	}
	a.routeOutput(&options, how, reporter, cancel)
	warnings, failures := fileWarnings{single: how.single}, 0
	options.OnSubtask = func(subtask node.SubtaskStatus) {
		for _, line := range warnings.add(subtask) {
			reporter.Say(line)
		}
		if !how.single && subtask.State == node.Failed && failures < failuresShown {
			failures++
			reporter.Say(describeFailure(subtask))
		}
	}
	status, err := wait(ctx, options)
	reporter.Stop()
	for _, line := range warnings.summary(a.commandLine("status", status.ID, "--json")) {
		a.notef("%s", line)
	}

	if a.json && status.State != "" {
		err = cmp.Or(err, a.printStatusJSON(status))
	}
	switch {
	case ctx.Err() != nil:
		if how.destination != (destination{}) && status.Counts.Done > 0 {
			a.notef("some results may not have arrived; fetch them with: %s", a.waitCommand(status.ID, how.destination))
		}
		return status, a.stoppedEarly(status, context.Cause(ctx))
	case err != nil:
		return status, err
	case how.single:
		return status, singleOutcome(status)
	}
	return status, a.batchOutcome(status, how)
}

// showSubmission tells of a job that is slow to be submitted, when nobody is going to follow it.
func (a *app) showSubmission(job *node.Job) (done func()) {
	if !isTerminal(a.stderr) {
		stop := a.noteIfSlow("sending the job and its inputs")
		return func() { stop() }
	}
	reporter := progress.Start(a.stderr, progress.Attached)
	job.OnUpload = reporter.Upload
	return reporter.Stop
}

func (a *app) progressStyle(how following) progress.Style {
	switch {
	case how.single:
		return progress.Attached
	case isTerminal(a.stderr):
		return progress.Bar
	}
	return progress.Lines
}

// routeOutput prints what the commands print, unless a batch has another place for it.
func (a *app) routeOutput(options *node.WaitOptions, how following, reporter *progress.Reporter, cancel context.CancelCauseFunc) {
	if !how.single && (how.results != "" || a.json) {
		return
	}
	route := func(w io.Writer) io.Writer {
		if isTerminal(w) {
			w = reporter.Around(w)
		}
		return cancelOnError{w, cancel}
	}
	options.Stdout, options.Stderr = route(a.stdout), route(a.stderr)
	if a.json {
		options.Stdout = options.Stderr
	}
}

type cancelOnError struct {
	w      io.Writer
	cancel context.CancelCauseFunc
}

func (c cancelOnError) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	if err != nil {
		c.cancel(err)
	}
	return n, err
}

func (a *app) stoppedEarly(status node.JobStatus, cause error) error {
	interrupt, interrupted := errors.AsType[interruption](cause)
	switch {
	case errors.Is(cause, syscall.EPIPE):
		return &exitError{code: signalCode(syscall.SIGPIPE)}
	case !interrupted:
		return cause
	case status.ID == "":
		return &exitError{interrupt.code(), cause}
	case status.State == node.Queued || status.State == node.Running:
		return &exitError{interrupt.code(), fmt.Errorf("job %s goes on; stop it with: %s", status.ID, a.commandLine("cancel", status.ID))}
	}
	return &exitError{interrupt.code(), fmt.Errorf("job %s %s: %s", status.ID, status.State, format.Counts(status.Counts))}
}

func singleOutcome(status node.JobStatus) error {
	if status.State == node.Done {
		return nil
	}
	if len(status.Subtasks) != 1 || status.State == node.Cancelled {
		return fmt.Errorf("job %s %s", status.ID, status.State)
	}
	subtask := status.Subtasks[0]
	cause := errors.New(cmp.Or(subtask.Cause, status.Problem, "the command failed"))
	switch {
	case subtask.ExitCode == nil || *subtask.ExitCode == 0:
		return cause
	case *subtask.ExitCode <= exitOwnFailure && subtask.Cause == fmt.Sprintf("exited with code %d", *subtask.ExitCode):
		// The command chose this code, and has had its say. One that was stopped may not know why.
		return &exitError{code: *subtask.ExitCode}
	}
	return &exitError{*subtask.ExitCode, fmt.Errorf("on %s: %w", format.Peer(subtask.PeerName, subtask.Peer), cause)}
}

func (a *app) batchOutcome(status node.JobStatus, how following) error {
	peers := map[string]bool{}
	for _, subtask := range status.Subtasks {
		if !subtask.Cached {
			peers[subtask.Peer] = true
		}
	}
	delete(peers, "")
	summary := fmt.Sprintf("job %s: %s in %s", status.ID, format.Outcome(status), format.Seconds(status.Seconds))
	if len(peers) > 0 {
		summary += " on " + format.Count(len(peers), "machine")
	}
	if how.results != "" {
		summary += "; results are in " + how.results
	}
	if how.into != "" {
		summary += "; collected files are in " + how.into
	}
	a.notef("%s", summary)
	if status.State == node.Done {
		return nil
	}
	logs := []string{"logs", status.ID}
	if i := slices.IndexFunc(status.Subtasks, func(s node.SubtaskStatus) bool { return s.State == node.Failed }); i >= 0 {
		logs = append(logs, fmt.Sprint(status.Subtasks[i].Index))
	}
	retry := append([]string{"retry", status.ID}, how.flags()...)
	a.notef("see `%s` and `%s`; `%s` runs again what did not succeed", a.commandLine("status", status.ID), a.commandLine(logs...), a.commandLine(retry...))
	return &exitError{code: exitFailed}
}

func describeSubtask(subtask node.SubtaskStatus) string {
	text := fmt.Sprintf("subtask %d", subtask.Index)
	if item := format.Item(subtask); item != "" && item != fmt.Sprint(subtask.Index) {
		text += " (" + item + ")"
	}
	return text
}

func describeFailure(subtask node.SubtaskStatus) string {
	text := describeSubtask(subtask) + " failed"
	if subtask.Peer != "" {
		text += " on " + format.Peer(subtask.PeerName, subtask.Peer)
	}
	return text + ": " + subtask.Cause
}
