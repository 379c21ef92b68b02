package spec

import (
	"errors"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// firstFormat is what every release reads. This one reads all from there to wire.Edition.
const firstFormat = 1

// lowestFormat returns the oldest format that says all that a job asks, and the first thing that rules out an older one.
func lowestFormat(message *wire.Job) (format uint32, because string) {
	if format = firstFormat; message.GetMaxRunning() > 0 {
		format, because = 3, "--max-running"
	}
	for _, task := range message.GetTasks() {
		for _, feature := range [...]struct {
			format uint32
			name   string
			used   bool
		}{
			{2, "a list of ranges", len(task.GetMoreArrays()) > 0},
			{2, "a padded range", task.GetArray().GetWidth() > 0},
			{2, "an empty item", slices.ContainsFunc(task.GetItems(), (*wire.Item).GetBlank)},
			{2, "--replace", task.GetPlaceholder() != ""},
			{2, "--require", len(task.GetRequired()) > 0},
			{2, "the item in --output", task.GetFillsPatterns()},
			{2, "--stdin", task.GetStdin() != nil},
			{2, "--chdir", task.GetChdir() != ""},
			{2, "--grace", task.GetGraceNanos() != 0},
			{2, "a link or an unusual name among its inputs", slices.ContainsFunc(task.GetInputs(), needsSecondFormat)},
			{3, "a table or a grid", len(task.GetColumns()) > 0},
			{3, "for_each", task.GetForEach() != ""},
			{3, "after", len(task.GetAfter()) > 0},
			{3, "temporary files", task.GetTemporary()},
			{3, "--shared", len(task.GetShared()) > 0},
			{3, "the item in --input", len(task.GetOwnInputs()) > 0},
			{3, "--checkpoint", len(task.GetCheckpoints()) > 0},
			{3, "--cache", task.GetCache()},
			{4, "--image", task.GetImage() != nil},
		} {
			if feature.used && feature.format > format {
				format, because = feature.format, feature.name
			}
		}
	}
	return format, because
}

const tooOld = "its release of Orthant is too old for a job that has "

// CheckEdition says why a peer of an edition cannot take part in a job, if it cannot.
func CheckEdition(message *wire.Job, edition uint32) error {
	if format, because := lowestFormat(message); format > max(edition, firstFormat) {
		return errors.New(tooOld + because + "; upgrade it")
	}
	return nil
}

// CheckEdition is the function of that name, without reading through the job for a peer that is new enough.
func (j *Job) CheckEdition(edition uint32) error {
	if max(edition, firstFormat) >= j.message.GetVersion() {
		return nil
	}
	return CheckEdition(j.message, edition)
}

// IsTooOld reports whether an error, which may have come from another peer as text, rests on CheckEdition.
func IsTooOld(err error) bool { return err != nil && strings.Contains(err.Error(), tooOld) }

// cut divides the job into the tasks that get a service manager. The annex says how, so that a stored
// task number keeps its meaning when a later release cuts otherwise. A job with no cuts in its annex is
// from the first release, or came through it, and is cut as that release does.
func (j *Job) cut(cuts []*wire.Cut) error {
	if len(cuts) == 0 {
		j.Tasks = j.firstCut()
		return nil
	}
	group, next := 0, 0
	for i, cut := range cuts {
		if i > 0 && int(cut.GetGroup()) == group+1 && next == j.Groups[group].First+j.Groups[group].Count {
			group++
		}
		if group >= len(j.Groups) || int(cut.GetGroup()) != group || i >= MaxTasks*job.MaxFederations {
			return errBadCuts
		}
		g, task := &j.Groups[group], job.Task{Group: group, First: int(cut.GetFirst()), Count: int(cut.GetCount())}
		// An empty task is a later federation's, and only follows one that has subtasks.
		if task.Count == 0 && next == g.First || task.Count > 0 && (task.First != next || next+task.Count > g.First+g.Count) {
			return errBadCuts
		}
		task.Retries = int(g.GetRetries())
		j.Tasks, next = append(j.Tasks, task), next+task.Count
	}
	if next != j.Subtasks {
		return errBadCuts
	}
	return nil
}

var errBadCuts = errors.New("the job's tasks do not divide its subtasks")

func (j *Job) firstCut() (tasks []job.Task) {
	for i, g := range j.Groups {
		tasks = append(tasks, job.Task{Group: i, First: g.First, Count: g.Count, Retries: int(g.GetRetries())})
	}
	switch {
	case j.Game != 0:
		return job.ForTender(tasks)
	case len(tasks) == 1 && j.Groups[0].GetName() == "":
		return job.Cut(j.Subtasks, tasks[0].Retries)
	}
	return tasks
}

func packCuts(tasks []job.Task) []*wire.Cut {
	cuts := make([]*wire.Cut, len(tasks))
	for i, task := range tasks {
		cuts[i] = &wire.Cut{Group: uint32(task.Group), First: uint32(task.First), Count: uint32(task.Count)}
	}
	return cuts
}
