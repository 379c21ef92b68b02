// Package draft makes a job ready on its submitter's machine: it checks the job, reads its inputs, and sends both to a peer.
package draft

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/space"
)

// Draft is a job that has been checked, with its inputs hashed.
type Draft struct {
	job         *wire.Job
	annex       *wire.Annex
	via         string
	inputs      []files.Entry
	sources     map[files.Digest]string
	copiesLinks bool
	// skipped has a sentence for each input that was left out.
	skipped map[string]bool
	// doubts has a sentence for each thing that will run, but is seldom meant.
	doubts []string
	hashes files.Hashes
}

// maxNotes bounds the notes of one kind.
const maxNotes = 20

// A Task is a task as its user gave it.
type Task struct {
	// Message lacks all that the other fields stand for. New completes it.
	Message *wire.Task
	// These are as in node.Task.
	Inputs, Shared, Exclude   []string
	InputFolder, Stdin, Image string
	Table                     *Table
	Grid                      []Parameter

	// texts are those in which columns are filled in, and placeholder stands for the item, both as they were given.
	texts       []string
	placeholder string
}

// A Table has in each row a value for each column.
type Table struct {
	Columns []string
	Rows    [][]string
}

// A Parameter is one axis of a grid.
type Parameter struct {
	Name   string
	Values []string
}

// Job is a job as its user gave it. Message has no tasks yet.
type Job struct {
	Message *wire.Job
	Annex   *wire.Annex
	Tasks   []Task
	// Via is the peer that the job is handed to, or empty.
	Via string
	// CopyLinks sends what each link among the inputs leads to, as the first release did.
	CopyLinks bool
}

// New checks a job and hashes its inputs. It takes over the job's messages.
func New(job Job) (*Draft, error) {
	d := &Draft{job: job.Message, annex: job.Annex, via: job.Via, sources: map[files.Digest]string{}, copiesLinks: job.CopyLinks, skipped: map[string]bool{}}
	if err := d.addTasks(job.Tasks); err != nil {
		return nil, rpc.Invalid(err)
	}
	if err := errors.Join(spec.Check(d.job), spec.CheckSize(proto.Size(d.job)+proto.Size(d.annex))); err != nil {
		return nil, rpc.Invalid(err)
	}
	return d, nil
}

// CheckEdition says why a peer of that edition cannot take the job, if it cannot.
func (d *Draft) CheckEdition(edition uint32) error { return spec.CheckEdition(d.job, edition) }

// HasLinks reports whether the inputs would differ with CopyLinks.
func (d *Draft) HasLinks() bool {
	return slices.ContainsFunc(d.inputs, func(e files.Entry) bool { return e.Link != "" || e.SameAs != "" })
}

// Tell passes on what the user should know and is no error.
func (d *Draft) Tell(note func(string)) {
	for _, doubt := range d.doubts {
		note(doubt)
	}
	for i, sentence := range slices.Sorted(maps.Keys(d.skipped)) {
		if i == maxNotes {
			note(fmt.Sprintf("and %d more are left out of the inputs", len(d.skipped)-i))
			return
		}
		note("left out of the inputs: " + sentence)
	}
}

// addTasks checks all that it can before it reads any input, which may take long.
func (d *Draft) addTasks(tasks []Task) error {
	room := spec.MaxSubtasks
	for i := range tasks {
		message, err := tasks[i].complete(room)
		if err != nil {
			return fmt.Errorf("%s%w", aboutTask(tasks, i), err)
		}
		d.job.Tasks, room = append(d.job.Tasks, message), room-len(message.GetItems())
	}
	outline, err := spec.Outline(d.job)
	if err != nil {
		return err
	}
	if err := d.review(tasks, outline); err != nil {
		return err
	}
	for i, task := range tasks {
		if err := d.addInputs(task, outline, i); err != nil {
			return fmt.Errorf("%s%w", aboutTask(tasks, i), err)
		}
	}
	if !slices.ContainsFunc(d.job.GetTasks(), func(t *wire.Task) bool { return len(t.GetShared())+len(t.GetOwnInputs()) > 0 }) {
		d.annex.Shared, d.annex.OwnInputs = nil, nil
	}
	return nil
}

// complete adds to the message all but the inputs and the standard input, which have to be read.
// Room is how many subtasks the job may still have.
func (t *Task) complete(room int) (_ *wire.Task, err error) {
	m := t.Message
	// A path from the root may be meant for another system than this one, and stays as it is.
	if dir := m.GetChdir(); dir != "" && !os.IsPathSeparator(dir[0]) && filepath.VolumeName(dir) == "" {
		if m.Chdir, err = filepath.Abs(dir); err != nil {
			return nil, err
		}
	}
	t.texts, t.placeholder = slices.Concat(m.GetCommand(), m.GetEnv(), m.GetOutputs(), m.GetRequired(), m.GetCheckpoints()), m.GetPlaceholder()
	for _, item := range m.GetItems() {
		t.texts = append(t.texts, item.GetCommand()...)
	}
	err = t.spellOut(m, room)
	return spec.Simplify(m), err
}

// review looks for the slips in a pipeline that a peer would not notice.
func (d *Draft) review(tasks []Task, outline *spec.Job) error {
	var jobColumns []string
	for _, g := range outline.Groups {
		jobColumns = append(jobColumns, g.GetColumns()...)
	}
	for i, g := range outline.Groups {
		doubts, err := tasks[i].checkBraces(g.Columns(), jobColumns)
		if err != nil {
			return fmt.Errorf("%s%w", aboutTask(tasks, i), err)
		}
		if g.GetTemporary() && len(g.Followers)+len(g.Gatherers) == 0 {
			doubts = append(doubts, "no task uses its temporary files, so nobody gets them; name it in for_each or after, or remove temporary")
		}
		for _, doubt := range doubts[:min(len(doubts), maxNotes)] {
			d.doubts = append(d.doubts, aboutTask(tasks, i)+doubt)
		}
	}
	return nil
}

// aboutTask begins a sentence about one of several tasks.
func aboutTask(tasks []Task, i int) string {
	if len(tasks) == 1 {
		return ""
	}
	return "task " + cmp.Or(space.Printable(tasks[i].Message.GetName()), fmt.Sprint(i+1)) + ": "
}

// Request offers the job to a peer, to take or only to preview.
func (d *Draft) Request(preview bool) *wire.Request {
	return &wire.Request{Kind: &wire.Request_Draft{Draft: &wire.Draft{Job: d.job, Via: d.via, Preview: preview}}, Annex: d.annex}
}
