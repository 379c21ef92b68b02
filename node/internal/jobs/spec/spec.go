// Package spec checks a job, signs it, and answers what each of its subtasks is.
package spec

import (
	"fmt"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/scheduler/tender"
	"github.com/orthant/orthant/space"
)

// Job is a job whose signature and content have been checked.
type Job struct {
	ID, Name string
	// Hash names the job on service nodes. It changes when the job is signed again, as with new limits.
	Hash   job.Key
	Signed *wire.Signed
	// Annex goes wherever Signed does.
	Annex     *wire.Annex
	Submitter peer.ID
	// RequestManager is the peer that took the job. Another keeper may lead it now; see Leader.
	RequestManager peer.ID
	Policy         scheduler.Policy
	// Game is the policy's tender game, or 0 if it is none.
	Game  tender.Game
	Queue bool
	// Groups are the tasks as submitted. Tasks are those that get a service manager: the same, or the cuts of a flat batch.
	Groups   []Group
	Tasks    []job.Task
	Subtasks int
	// Order has each place in Groups after those of the tasks that it waits for.
	Order []int
	// MaxRunning is the most commands that run at once, or 0.
	MaxRunning int

	message *wire.Job
	// leader is set by LedBy.
	leader peer.ID
}

// Group is a task as it was submitted.
type Group struct {
	*wire.Task
	First, Count     int
	Requirement      space.Requirement
	ManagerThreshold space.Requirement
	Demand           space.Amounts
	Links
	// Files are laid out in each work folder, and SharedFiles once on each machine. Needed has both, the standard input and the image.
	Files, SharedFiles, Needed []files.Entry
	StdinFile, ImageFile       *files.Entry
	InputBytes                 int64
	// OwnInputs is nil, or has what each subtask gets besides.
	OwnInputs [][]files.Entry
	// Estimated means that each subtask has an estimate, and Varied that their Work differs.
	Estimated, Varied bool
	// Longest is the largest estimate, or 0.
	Longest time.Duration

	// listed is the task that lists the items: this one, or the one that its for_each leads back to.
	listed       *wire.Task
	array        *array
	commonDigest func() string
}

// Trusts reports whether the submitter lets the job go to a peer.
func (j *Job) Trusts(id peer.ID) bool { return j.message.GetTrustsMembers() || j.Names(id) }

// Names is Trusts without the trust that all members of a closed fleet have.
func (j *Job) Names(id peer.ID) bool {
	return id == j.RequestManager || id == j.Submitter || slices.Contains(j.message.GetTrusted(), string(id))
}

// GroupOf returns the group that holds a subtask.
func (j *Job) GroupOf(subtask int) *Group { return &j.Groups[j.GroupNumberOf(subtask)] }

// GroupNumberOf returns its place in Groups.
func (j *Job) GroupNumberOf(subtask int) int {
	return sort.Search(len(j.Groups)-1, func(g int) bool { return subtask < j.Groups[g+1].First })
}

// GroupOfTask returns the group that a task was cut from, or nil if the job has no such task.
func (j *Job) GroupOfTask(task int) *Group {
	if task < 0 || task >= len(j.Tasks) {
		return nil
	}
	return &j.Groups[j.Tasks[task].Group]
}

// FirstTaskOf returns the task that a subtask begins in.
func (j *Job) FirstTaskOf(subtask int) int {
	group := j.GroupNumberOf(subtask)
	t := sort.Search(len(j.Tasks), func(t int) bool { return j.Tasks[t].Group >= group })
	for j.Tasks[t].Count == 0 || subtask >= j.Tasks[t].First+j.Tasks[t].Count {
		t++
	}
	return t
}

// Holds reports whether a subtask is in the group.
func (g *Group) Holds(subtask int) bool { return subtask >= g.First && subtask < g.First+g.Count }

// TaskName is a task's own name, or else its number from 1.
func (j *Job) TaskName(task int) string {
	if name := j.GroupOfTask(task).GetName(); name != "" {
		return name
	}
	if j.Game != 0 {
		task = j.Tasks[task].Group
	}
	return strconv.Itoa(task + 1)
}

// Index is the number by which users know a subtask: its array value, or its place from 1.
func (j *Job) Index(subtask int) int64 {
	if g := &j.Groups[0]; len(j.Groups) == 1 && g.array != nil {
		return g.array.at(subtask).value
	}
	return int64(subtask) + 1
}

// SubtaskAt is the inverse of Index.
func (j *Job) SubtaskAt(index int64) (subtask int, ok bool) {
	return sort.Find(j.Subtasks, func(s int) int {
		switch at := j.Index(s); {
		case index < at:
			return -1
		case index > at:
			return +1
		}
		return 0
	})
}

// item returns nil for a subtask of an array, and for a task's only one.
func (g *Group) item(subtask int) *wire.Item {
	if len(g.GetItems()) == 0 {
		return nil
	}
	return g.GetItems()[subtask-g.First]
}

// row is as item, and follows for_each. Only its text and values concern this task.
func (g *Group) row(subtask int) *wire.Item {
	if len(g.listed.GetItems()) == 0 {
		return nil
	}
	return g.listed.GetItems()[subtask-g.First]
}

// Item is the text that takes the place of the placeholder.
func (j *Job) Item(subtask int) string {
	g := j.GroupOf(subtask)
	if g.array != nil {
		return g.array.at(subtask - g.First).String()
	}
	return g.row(subtask).GetText()
}

// Values returns a subtask's value of each column.
func (j *Job) Values(subtask int) []string { return j.GroupOf(subtask).row(subtask).GetValues() }

// Columns names the values that each of the task's subtasks has.
func (g *Group) Columns() []string { return g.listed.GetColumns() }

// Deadline is how long after submission a subtask must end, or 0.
func (j *Job) Deadline(subtask int) time.Duration {
	g := j.GroupOf(subtask)
	if own := g.item(subtask).GetDeadlineNanos(); own > 0 {
		return time.Duration(own)
	}
	return time.Duration(g.GetDeadlineNanos())
}

// Inputs lists the inputs of all tasks.
func (j *Job) Inputs() (entries []files.Entry) {
	for _, g := range j.Groups {
		entries = append(entries, g.Needed...)
		for _, own := range g.OwnInputs {
			entries = append(entries, own...)
		}
	}
	return entries
}

// Label names the job to people who may not know its ID.
func (j *Job) Label() string { return fmt.Sprintf("job %s (%.40s)", j.ID, j.Name) }

// LongestGrace is the most time that any task asks for between SIGTERM and SIGKILL, or 0.
func (j *Job) LongestGrace() (longest time.Duration) {
	for _, g := range j.Groups {
		longest = max(longest, time.Duration(g.GetGraceNanos()))
	}
	return min(longest, maxGrace)
}
