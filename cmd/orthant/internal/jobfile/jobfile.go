// Package jobfile reads a job from YAML.
package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/orthant/orthant/cmd/orthant/internal/document"
	"github.com/orthant/orthant/cmd/orthant/internal/notation"
	"github.com/orthant/orthant/node"
)

// File is what a job file says.
type File struct {
	Job node.Job
	// Into is the folder for the collected files, if the file names one.
	Into string
	// Lists are the paths of the item lists that were read.
	Lists []string
	// Tables are the paths of the tables that were read.
	Tables []string
	// Notes point out, by line, values that YAML may have read otherwise than they were meant.
	Notes []string
}

// Options say how to read a job file.
type Options struct {
	// Dir is the file's folder, from which its paths start.
	Dir string
	// Null, if set, wins over the key of that name.
	Null *bool
	// Replace, if set, wins over the key of that name.
	Replace string
	// Stdin is what a table named - is read from.
	Stdin io.Reader
}

type reader struct {
	Options
	file File
	// items counts over all tasks, since a YAML alias can repeat a long list at no cost.
	items int
	// tables has each task's table key, or nil. They are read last, since any task may name their columns.
	tables []*document.Value
}

// draft is a task whose files are still to be read, since the keys that say how may come after them.
type draft struct {
	node.Task
	each           []document.Value
	null           bool
	table          *document.Value
	inputs, shared []document.Value
}

// Read reads a job file. Notes may come with an error, and explain it.
func Read(source io.Reader, options Options) (File, error) {
	top, err := document.Parse(source)
	if err != nil {
		return File{}, err
	}
	r := &reader{Options: options}
	if err = r.job(top); err == nil {
		err = r.readTables()
	}
	r.file.Notes = top.Notes()
	return r.file, err
}

func (r *reader) job(top document.Value) error {
	job := &r.file.Job
	var shared draft
	var tasks []document.Value
	fields := r.taskFields(&shared)
	maps.Copy(fields, document.Fields{
		"version":     document.Version,
		"name":        document.Into(&job.Name, document.Value.Text),
		"policy":      document.Parsed(&job.Policy, parsePolicy),
		"queue":       document.Into(&job.Queue, document.Value.Bool),
		"keepers":     document.Parsed(&job.Keepers, notation.Keepers),
		"max_running": document.Parsed(&job.MaxRunning, notation.MaxRunning),
		"priority":    document.Parsed(&job.Priority, notation.Priority),
		"into":        document.Into(&r.file.Into, r.path),
		"tasks":       document.Into(&tasks, document.Value.Flat),
	})
	if err := top.Read(fields); err != nil {
		return err
	}
	if len(tasks) == 0 {
		return r.addTask(top, shared)
	}
	if shared.Arrays != nil || shared.Items != nil || shared.each != nil || shared.table != nil || shared.Grid != nil || shared.ForEach != "" || shared.After != nil {
		return top.Errorf("array, each, items, subtasks, table, grid, for_each and after belong inside a task when the file has tasks")
	}
	names := map[string]bool{}
	for i, value := range tasks {
		// A task is read over a copy of the keys at the top of the file.
		task := shared
		task.Name = fmt.Sprintf("task-%d", i+1)
		fields := r.taskFields(&task)
		fields["name"] = document.Into(&task.Name, document.Value.Text)
		fields["into"], fields["keepers"], fields["max_running"] = onlyAtTop, onlyAtTop, onlyAtTop
		if err := value.Read(fields); err != nil {
			return err
		}
		if names[task.Name] {
			return value.Errorf("an earlier task is also named %q; rename one", task.Name)
		}
		names[task.Name] = true
		if err := r.addTask(value, task); err != nil {
			return err
		}
	}
	return nil
}

func onlyAtTop(document.Value) error {
	return errors.New("it holds for the whole job; move it to the top of the file")
}

func (r *reader) addTask(v document.Value, task draft) (err error) {
	if r.Null != nil {
		task.null = *r.Null
	}
	for _, entry := range task.each {
		list, err := r.itemFile(entry, task.null)
		if err != nil {
			return entry.Place("each", err)
		}
		task.Items = append(task.Items, list...)
	}
	placeholder := cmp.Or(r.Replace, task.Replace, "{}")
	if task.Inputs, err = r.inputs(task.inputs, placeholder); err != nil {
		return err
	}
	if task.Shared, err = r.inputs(task.shared, placeholder); err != nil {
		return err
	}
	switch {
	case task.Chdir != "" && len(task.Inputs)+len(task.Shared) > 0:
		return v.Errorf("the task has both chdir and inputs, but Orthant writes nothing in a folder that the machine already has; keep one")
	case task.ForEach != "" && task.Grid != nil:
		return v.Errorf("the task has both for_each and grid, but its subtasks are those of %q; move the grid there", task.ForEach)
	}
	if len(task.Inputs)+len(task.Shared) > 0 {
		task.InputFolder = r.Dir
	}
	r.file.Job.Tasks, r.tables = append(r.file.Job.Tasks, task.Task), append(r.tables, task.table)
	return checkCommands(v, task.Task)
}

func checkCommands(v document.Value, task node.Task) error {
	lacks := func(item node.Item) bool { return item.Command == nil }
	if task.Command == nil && (task.Items == nil || slices.ContainsFunc(task.Items, lacks)) {
		return v.Errorf(`the task has no command; add a line like "command: python train.py {}"`)
	}
	return nil
}

func (r *reader) taskFields(task *draft) document.Fields {
	source := ""
	only := func(key string, read func(document.Value) error) func(document.Value) error {
		return func(v document.Value) error {
			if source != "" {
				return fmt.Errorf("the task already has %s; keep one, or make two tasks", source)
			}
			source = key
			return read(v)
		}
	}
	return document.Fields{
		"need":             document.Into(&task.Need, requirement),
		"manager_need":     document.Into(&task.ManagerNeed, requirement),
		"command":          document.Into(&task.Command, command),
		"array":            only("array", document.Into(&task.Arrays, array)),
		"each":             only("each", document.Into(&task.each, someEntries)),
		"items":            only("items", document.Into(&task.Items, r.plainItems)),
		"subtasks":         only("subtasks", document.Into(&task.Items, r.subtasks)),
		"table":            only("table", func(v document.Value) error { task.table = &v; return nil }),
		"for_each":         only("for_each", document.Into(&task.ForEach, someText)),
		"grid":             document.Into(&task.Grid, grid),
		"after":            document.Into(&task.After, taskNames),
		"temporary":        document.Into(&task.Temporary, document.Value.Bool),
		"cache":            document.Into(&task.Cache, document.Value.Bool),
		"shared":           adding(&task.shared, document.Value.Flat),
		"checkpoint":       adding(&task.Checkpoints, globs),
		"checkpoint_every": document.Parsed(&task.CheckpointEvery, notation.Interval),
		"env":              adding(&task.Env, environment),
		"inputs":           adding(&task.inputs, document.Value.Flat),
		"outputs":          adding(&task.Outputs, globs),
		"require":          adding(&task.Required, globs),
		"exclude":          adding(&task.Exclude, r.exclude),
		"null":             document.Into(&task.null, document.Value.Bool),
		"replace":          document.Into(&task.Replace, someText),
		"stdin":            document.Into(&task.Stdin, r.stdin),
		"chdir":            document.Into(&task.Chdir, r.chdir),
		"image":            document.Into(&task.Image, r.image),
		"grace":            document.Parsed(&task.Grace, notation.Grace),
		"retries":          document.Parsed(&task.Retries, parseRetries),
		"timeout":          document.Parsed(&task.Timeout, notation.Duration),
		"estimate":         document.Parsed(&task.Estimate, notation.Duration),
		"deadline":         document.Parsed(&task.Deadline, notation.Duration),
	}
}

// adding extends a list that the top of the file began, and leaves that one as it is.
func adding[T any](list *[]T, get func(document.Value) ([]T, error)) func(document.Value) error {
	return func(v document.Value) error {
		more, err := get(v)
		*list = slices.Concat(*list, more)
		return err
	}
}
