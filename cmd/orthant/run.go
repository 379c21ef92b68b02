package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/node"
)

type runOptions struct {
	jobFlags
	destination
	detach, dryRun bool
}

var runFlagGroups = []flagGroup{
	{"Start here", "need array each input output results detach"},
	{"More ways to list the commands", "table grid file null replace"},
	{"What a command gets", "shared exclude stdin env chdir image"},
	{"What comes back", "require into"},
	{"Failures, and work that need not be repeated", "retries timeout grace checkpoint checkpoint-every cache"},
	{"When and where commands run", "queue max-running priority estimate deadline policy manager-need trust"},
	{"The job itself", "name dry-run via keepers"},
}

func newRunCommand(a *app) *cobra.Command {
	var options runOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT]...",
		Short: "Run a command, or a batch of them, on machines that fit",
		Long: `Run a command, or a batch of them, on machines that fit.

Each command runs in an empty work folder of its own, with no shell. In a batch, {} inside an
argument becomes the item, which is also in $ORTHANT_ITEM, and {COLUMN} becomes the value of a
column of --table or --grid. Ctrl-C cancels the job.`,
		Example: `  orthant run --need gpu=1 -- nvidia-smi
  orthant run --array 1-1000 --input train.py --results out -- python train.py --seed {}
  ls *.csv | orthant run --each - --input . -- wc -l {}
  find . -name '*.log' -print0 | orthant run -0 --each - --input {} --output '{}.gz' --into . -- gzip {}
  orthant run --table samples.csv --input 'reads/{sample}.txt' --shared reference --cache -- ./count {sample}
  orthant run --grid rate=0.1,0.01 --grid depth=2,4,8 --input train.py -- python train.py {rate} {depth}
  orthant run -f job.yaml --detach`,
		Args: func(*cobra.Command, []string) error { return options.takeTerms() },
		RunE: func(cmd *cobra.Command, _ []string) error { return a.run(cmd.Context(), &options, cmd.Flags().Args()) },
	}
	options.jobFlags.addTo(cmd)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	options.destination.addTo(cmd)
	flags.BoolVar(&options.detach, "detach", false, "print the job's ID and return at once")
	flags.BoolVar(&options.dryRun, "dry-run", false, "show the commands, where they fit, the bytes to move and what is cached, and run nothing")
	addTrustFlag(flags)
	groupFlags(cmd, runFlagGroups)
	return cmd
}

// newJob builds the job that the command line asks for, and says what is odd about it.
func (a *app) newJob(options *runOptions, command []string) (node.Job, error) {
	if flags := options.flags(); options.detach && flags != nil {
		return node.Job{}, fmt.Errorf("--detach returns before there are results; leave out %s, and fetch them later with: %s", flags[0], a.waitCommand("JOB", options.destination))
	}
	files := append(options.files(), fileFlag{"--config", a.configPath}, fileFlag{"--swarm-key", a.settings.SwarmKey}, fileFlag{"--join", a.settings.Join})
	if err := a.checkStdin(files); err != nil {
		return node.Job{}, err
	}
	job, err := options.job(command, a.stdin)
	for _, note := range options.jobFile.Notes {
		a.notef("note: %s: %s", inputName(options.file), note)
	}
	if err != nil {
		return job, err
	}
	if i := slices.IndexFunc(job.Tasks, func(task node.Task) bool { return a.namesStdin(task.Stdin) }); i >= 0 && options.stdin == "" {
		files = append(files, fileFlag{"the job file's stdin", job.Tasks[i].Stdin})
	}
	for _, path := range options.jobFile.Lists {
		files = append(files, fileFlag{"the job file's each", path})
	}
	for _, path := range options.jobFile.Tables {
		files = append(files, fileFlag{"the job file's table", path})
	}
	if err := a.checkStdin(files); err != nil {
		return job, err
	}
	a.noteIgnoredStdin(files)
	for _, task := range job.Tasks {
		a.noteHints(task.Need)
	}
	options.into = cmp.Or(options.into, options.jobFile.Into)
	job.Trust, job.OnNote = a.settings.Trust, func(note string) { a.notef("note: %s", note) }
	return job, nil
}

func (a *app) run(ctx context.Context, options *runOptions, command []string) error {
	job, err := a.newJob(options, command)
	if err != nil {
		return usageError(err)
	}
	single := !options.isBatch()
	err = a.submit(ctx, job, options, single)
	if neverStarted, is := errors.AsType[notStarted](err); is && a.json && !errors.Is(err, node.ErrInvalid) {
		err = errors.Join(err, a.printStatusJSON(node.JobStatus{State: node.Failed, Problem: neverStarted.Error()}))
	}
	if _, coded := errors.AsType[*exitError](err); single && err != nil && !coded && !errors.Is(err, node.ErrInvalid) {
		return &exitError{exitOwnFailure, err}
	}
	return err
}

// notStarted marks an error that left no job, and so no status.
type notStarted struct{ error }

func (e notStarted) Unwrap() error { return e.error }

func (a *app) submit(ctx context.Context, job node.Job, options *runOptions, single bool) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	removeCopies, err := a.spoolStdin(ctx, job.Tasks)
	defer removeCopies()
	if err != nil {
		return notStarted{interruptedOr(ctx, err)}
	}
	fleet, err := a.reachVia(ctx, job.Via)
	if err != nil {
		return notStarted{err}
	}
	defer fleet.close()
	if options.detach && job.Via == "" && !options.dryRun && fleet.endsWithCommand(ctx) {
		return usageErrorf("--detach needs a peer to keep the job; start one with `orthant node`, or name one with --via")
	}
	if job.Via == "" {
		a.noteIfAlone(fleet)
	}
	if job.Via == "" && job.Keepers > 1 && fleet.endsWithCommand(ctx) {
		a.notef("note: with no peer and no --via, the job has 1 keeper, not %d, and ends with this command", job.Keepers)
	}
	switch {
	case options.dryRun:
		return a.preview(ctx, fleet, job)
	case options.detach:
		return a.detach(ctx, fleet, job, options.destination)
	}
	status, err := a.follow(ctx, following{options.destination, single, &job},
		func(ctx context.Context, wait node.WaitOptions) (node.JobStatus, error) {
			return fleet.Run(ctx, job, wait)
		})
	if err != nil && status.ID == "" {
		return notStarted{err}
	}
	collects := slices.ContainsFunc(job.Tasks, func(task node.Task) bool { return !task.Temporary && len(task.Outputs)+len(task.Required) > 0 })
	if options.destination == (destination{}) && collects && status.Counts.Done > 0 {
		a.notef("fetch the collected files with: %s", a.waitCommand(status.ID, destination{results: "results-" + status.ID}))
	}
	return err
}

func (a *app) detach(ctx context.Context, fleet *session, job node.Job, to destination) error {
	done := a.showSubmission(&job)
	id, err := fleet.Submit(ctx, job)
	done()
	if err != nil {
		return notStarted{interruptedOr(ctx, err)}
	}
	if !a.json {
		a.printf("%s", id)
		a.notef("follow it with: %s", a.waitCommand(id, to))
		return nil
	}
	status, err := fleet.Status(ctx, id)
	if err != nil {
		// The job is under way, so its ID must not be lost.
		a.notef("the job was taken, but its status could not be read: %v", err)
		status = node.JobStatus{ID: id, State: node.Queued}
	}
	return a.printStatusJSON(status)
}
