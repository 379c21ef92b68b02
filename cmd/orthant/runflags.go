package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/orthant/orthant/cmd/orthant/internal/items"
	"github.com/orthant/orthant/cmd/orthant/internal/jobfile"
	"github.com/orthant/orthant/cmd/orthant/internal/notation"
	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/scheduler"
)

// jobFlags are the flags of run that describe the job.
type jobFlags struct {
	set *pflag.FlagSet
	// jobFile is the file of -f, once job has read it.
	jobFile jobfile.File

	arrays, each                []string
	null                        bool
	file, replace, stdin, chdir string
	name, policy, via, image    string
	queue                       bool
	keepers, priority           string
	need, managerNeed, env      []string
	inputs, exclude             []string
	outputs, required           []string
	retries                     uint
	timeout, estimate, deadline durationFlag
	grace, checkpointEvery      durationFlag
	table, maxRunning           string
	grid, shared, checkpoints   []string
	cache                       bool
}

func (f *jobFlags) addTo(cmd *cobra.Command) {
	f.set = cmd.Flags()
	f.set.StringArrayVar(&f.need, "need", nil, "the `REQUIREMENT` of each command; cpu is 1 unless it names it")
	f.set.StringArrayVar(&f.arrays, "array", nil, "one command for each number of `RANGES`, like 1-1000, 0-100:5, 001-100 or 1,5,7-9; repeatable")
	f.set.StringArrayVar(&f.each, "each", nil, "one command for each line of `FILE`; - is standard input; repeatable")
	f.set.StringVar(&f.table, "table", "", "one command for each row of the CSV `FILE`, with each {COLUMN} filled in; - is standard input")
	f.set.StringArrayVar(&f.grid, "grid", nil, "one command for each value of `NAME=A,B,C`, with {NAME} filled in; repeat it for every combination")
	f.set.BoolVarP(&f.null, "null", "0", false, "the items of --each end with NUL, and are kept exactly")
	f.set.StringVar(&f.replace, "replace", "", "the item takes the place of `TEXT`, not of {}, and in --env values too")
	f.set.StringVarP(&f.file, "file", "f", "", "read the job from a YAML `FILE`; - is standard input")
	f.set.StringArrayVar(&f.inputs, "input", nil, "send a file or folder at `PATH` to each work folder, or with {} or {COLUMN} to one; repeatable")
	f.set.StringArrayVar(&f.shared, "shared", nil, "as --input, but `PATH` is read-only, and is stored once on each machine; repeatable")
	f.set.StringArrayVar(&f.exclude, "exclude", nil, "leave the files that match `GLOB` out of the inputs; repeatable")
	f.set.StringVar(&f.stdin, "stdin", "", "give each command `FILE` as its standard input; - is yours")
	f.set.StringArrayVar(&f.outputs, "output", nil, "collect the files that match `GLOB` in the work folder; repeatable")
	f.set.StringArrayVar(&f.required, "require", nil, "as --output, but the command fails if nothing matches `GLOB`; repeatable")
	f.set.StringVar(&f.chdir, "chdir", "", "run in the folder at `PATH`, which the machines already have")
	f.set.StringVar(&f.image, "image", "", "run each command in a container of `IMAGE`: a SIF, an OCI or docker archive, or a reference")
	f.set.StringArrayVar(&f.env, "env", nil, "set `KEY=VALUE` for each command, or pass on your own KEY, all of PREFIX*, or '*'; repeatable")
	f.set.UintVar(&f.retries, "retries", 0, "run a failed command up to `N` more times")
	f.set.BoolVar(&f.cache, "cache", false, "take a result from an earlier job of yours if the command and its inputs are the same")
	f.set.StringArrayVar(&f.checkpoints, "checkpoint", nil, "save the files that match `GLOB` off the machine, and start the next attempt with them; repeatable")
	f.set.Var(&f.checkpointEvery, "checkpoint-every", "time between two savings of the checkpoint (default 5m)")
	f.set.StringVar(&f.maxRunning, "max-running", "", "run at most `N` of the job's commands at once")
	f.set.StringVar(&f.priority, "priority", "", "among your own jobs, a higher `N` goes first; it may be negative (default 0)")
	f.set.Var(&f.timeout, "timeout", "kill a command after this long, like 90, 10m or 2h")
	f.set.Var(&f.grace, "grace", "time between SIGTERM and SIGKILL when a command is stopped (default 2s)")
	f.set.Var(&f.estimate, "estimate", "a command's run time on a 3 GHz machine, for planning")
	f.set.Var(&f.deadline, "deadline", "time from now by which the tender policies must finish a command")
	f.set.StringArrayVar(&f.managerNeed, "manager-need", nil, "the `REQUIREMENT` of a peer that manages a task")
	f.set.StringVar(&f.policy, "policy", "", "the scheduling `POLICY` (default "+scheduler.DefaultPolicy+")")
	f.set.StringVar(&f.name, "name", "", "a `NAME` for the job")
	f.set.StringVar(&f.via, "via", "", "hand the job and its inputs to `PEER`, a name, an ID or a multiaddr")
	f.set.BoolVar(&f.queue, "queue", false, "wait for a fitting machine to appear, instead of failing")
	f.set.StringVar(&f.keepers, "keepers", "", "`N` machines hold the job's record: 1, 3, 5 or 7 (default 3)")
	completeFrom(cmd, "keepers", "1", "3", "5", "7")
	completeFrom(cmd, "policy", policyNames()...)
}

func policyNames() []string {
	names := []string{scheduler.DefaultPolicy}
	for _, policy := range scheduler.Policies() {
		names = append(names, policy.Name())
	}
	return names
}

// takeTerms lets a requirement span several arguments, as in --need cpu=8 mem=32GiB.
// Parsing stopped at the second term, taking it for the command.
func (f *jobFlags) takeTerms() error {
	for f.set.ArgsLenAtDash() < 0 && strings.ContainsAny(f.set.Arg(0), "=<>") {
		switch term := f.set.Arg(0); {
		case f.need != nil && f.managerNeed != nil:
			return fmt.Errorf("%q may belong to --need or to --manager-need; put each requirement in quotes", term)
		case f.need != nil:
			f.need = append(f.need, term)
		case f.managerNeed != nil:
			f.managerNeed = append(f.managerNeed, term)
		default:
			return nil
		}
		if err := f.set.Parse(f.set.Args()[1:]); err != nil {
			return err
		}
	}
	return nil
}

// listFlags returns the flags given that list the commands. A grid multiplies any such list.
func (f *jobFlags) listFlags() []string {
	return slices.DeleteFunc([]string{"array", "each", "table", "file"}, func(name string) bool { return !f.set.Changed(name) })
}

func (f *jobFlags) isBatch() bool { return len(f.listFlags()) > 0 || f.grid != nil }

// job builds the job. Flags act on every task of a job file, and win over it.
func (f *jobFlags) job(command []string, stdin io.Reader) (node.Job, error) {
	if err := refuseEmpty(f.set, "replace", "stdin", "chdir", "image", "table"); err != nil {
		return node.Job{}, err
	}
	if f.checkpointEvery.given && f.checkpointEvery.value == 0 {
		return node.Job{}, fmt.Errorf("--checkpoint-every: %w", notation.ErrNoInterval)
	}
	job, err := f.subtasks(command, stdin)
	if err != nil {
		return job, err
	}
	if err := f.applyToJob(&job); err != nil {
		return job, err
	}
	grid, err := notation.Grid(f.grid)
	if err != nil {
		return job, fmt.Errorf("--grid: %w", err)
	}
	env, err := notation.Environment(f.env)
	if err != nil {
		return job, fmt.Errorf("--env: %w", err)
	}
	for i := range job.Tasks {
		task := &job.Tasks[i]
		f.apply(task, env, grid)
		if err := cmp.Or(checkRequirement(task.Need), checkRequirement(task.ManagerNeed)); err != nil {
			return job, err
		}
	}
	if f.table != "" {
		if job.Tasks[0].Table, err = readInput(f.table, stdin, items.TableReader(job.Tasks)); err != nil {
			return job, fmt.Errorf("--table: %w", err)
		}
	}
	return job, nil
}

func (f *jobFlags) applyToJob(job *node.Job) (err error) {
	job.Name, job.Policy = cmp.Or(f.name, job.Name), cmp.Or(strings.ToLower(f.policy), job.Policy)
	job.Via, job.Queue = f.via, f.queue || job.Queue && !f.set.Changed("queue")
	if _, err := scheduler.ByName(job.Policy); err != nil {
		return err
	}
	if f.set.Changed("keepers") {
		if job.Keepers, err = notation.Keepers(f.keepers); err != nil {
			return fmt.Errorf("--keepers: %w", err)
		}
	}
	if f.set.Changed("priority") {
		if job.Priority, err = notation.Priority(f.priority); err != nil {
			return fmt.Errorf("--priority: %w", err)
		}
	}
	if f.set.Changed("max-running") {
		if job.MaxRunning, err = notation.MaxRunning(f.maxRunning); err != nil {
			return fmt.Errorf("--max-running: %w", err)
		}
	}
	return nil
}

func (f *jobFlags) apply(task *node.Task, env []string, grid []node.Parameter) {
	// A task that follows another for each subtask has that one's grid already.
	if task.ForEach == "" {
		task.Grid = overrideGrid(task.Grid, grid)
	}
	task.Shared = slices.Concat(task.Shared, f.shared)
	task.Checkpoints = slices.Concat(task.Checkpoints, f.checkpoints)
	f.checkpointEvery.override(&task.CheckpointEvery)
	if f.set.Changed("cache") {
		task.Cache = f.cache
	}
	task.Need = cmp.Or(strings.Join(f.need, " "), task.Need)
	task.ManagerNeed = cmp.Or(strings.Join(f.managerNeed, " "), task.ManagerNeed)
	task.Env = slices.Concat(task.Env, env)
	task.Inputs = slices.Concat(task.Inputs, f.inputs)
	task.Outputs = slices.Concat(task.Outputs, f.outputs)
	task.Required = slices.Concat(task.Required, f.required)
	task.Exclude = slices.Concat(task.Exclude, f.exclude)
	task.Replace = cmp.Or(f.replace, task.Replace)
	task.Stdin = cmp.Or(f.stdin, task.Stdin)
	task.Chdir = cmp.Or(f.chdir, task.Chdir)
	task.Image = cmp.Or(f.image, task.Image)
	if f.grace.given {
		task.Grace = max(f.grace.value, notation.NoGrace)
	}
	if f.set.Changed("retries") {
		task.Retries = int(min(f.retries, math.MaxInt32))
	}
	f.timeout.override(&task.Timeout)
	f.estimate.override(&task.Estimate)
	f.deadline.override(&task.Deadline)
}

// overrideGrid replaces the parameters that a job file has too, and adds the others after them.
func overrideGrid(file, flags []node.Parameter) []node.Parameter {
	grid := slices.Clone(file)
	for _, given := range flags {
		if i := slices.IndexFunc(file, func(p node.Parameter) bool { return p.Name == given.Name }); i >= 0 {
			grid[i] = given
		} else {
			grid = append(grid, given)
		}
	}
	return grid
}

func (f *jobFlags) subtasks(command []string, stdin io.Reader) (job node.Job, err error) {
	task := node.Task{Command: command}
	switch given := f.listFlags(); {
	case len(given) > 1:
		return job, fmt.Errorf("--%s and --%s both list the commands; keep one", given[0], given[1])
	case f.set.Changed("file") && len(command) > 0:
		return job, fmt.Errorf("the job file has the commands; remove %q", command[0])
	case f.set.Changed("file"):
		return f.readJobFile(stdin)
	case f.null && f.each == nil:
		return job, errors.New("-0 says how the items of --each end; add --each FILE, or --each - for standard input")
	case len(command) == 0:
		return job, errors.New("there is no command; put it after --, like: orthant run -- hostname")
	}
	for _, text := range f.arrays {
		ranges, err := notation.Array(text)
		if err != nil {
			return job, fmt.Errorf("--array: %w", err)
		}
		task.Arrays = append(task.Arrays, ranges...)
	}
	if err := notation.CheckIndexes(task.Arrays); err != nil {
		return job, fmt.Errorf("--array: %w", err)
	}
	for _, path := range f.each {
		list, err := readInput(path, stdin, items.Reader(f.null))
		if err != nil {
			return job, fmt.Errorf("--each: %w", err)
		}
		task.Items = append(task.Items, list...)
	}
	return node.Job{Tasks: []node.Task{task}}, nil
}

func (f *jobFlags) readJobFile(stdin io.Reader) (job node.Job, err error) {
	options := jobfile.Options{Dir: filepath.Dir(f.file), Replace: f.replace, Stdin: stdin}
	if f.set.Changed("null") {
		options.Null = &f.null
	}
	f.jobFile, err = readInput(f.file, stdin, func(r io.Reader) (jobfile.File, error) { return jobfile.Read(r, options) })
	return f.jobFile.Job, err
}

// files lists the files that the flags name for reading.
func (f *jobFlags) files() []fileFlag {
	files := []fileFlag{{"--file", f.file}, {"--stdin", f.stdin}, {"--table", f.table}}
	for _, path := range f.each {
		files = append(files, fileFlag{"--each", path})
	}
	return files
}

// refuseEmpty catches a shell variable that was not set, which would pass for the flag left out.
func refuseEmpty(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}

// durationFlag is a duration in which a bare number is seconds.
type durationFlag struct {
	value time.Duration
	given bool
}

func (d *durationFlag) Set(text string) (err error) {
	d.value, err = notation.Duration(text)
	d.given = true
	return err
}

func (d *durationFlag) String() string {
	if d.value == 0 {
		return ""
	}
	return d.value.String()
}

func (*durationFlag) Type() string { return "DURATION" }

func (d *durationFlag) override(target *time.Duration) {
	if d.given {
		*target = d.value
	}
}
