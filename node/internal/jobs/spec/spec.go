// Package spec checks a job, signs it, and answers what each of its subtasks is.
package spec

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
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
	Hash     job.Key
	Signed   *wire.Signed
	// Annex goes wherever Signed does.
	Annex          *wire.Annex
	Submitter      peer.ID
	RequestManager peer.ID
	Policy         scheduler.Policy
	// Game is the policy's tender game, or 0 if it is none.
	Game  tender.Game
	Queue bool
	// Groups are the tasks as submitted. Tasks are those that get a service manager: the same, or the cuts of a flat batch.
	Groups   []Group
	Tasks    []job.Task
	Subtasks int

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
	// Files are laid out in each work folder. Needed adds the standard input to them.
	Files, Needed []files.Entry
	StdinFile     *files.Entry
	InputBytes    int64

	array *array
}

// Trusts reports whether the submitter lets the job go to a peer.
func (j *Job) Trusts(id peer.ID) bool { return j.message.GetTrustsMembers() || j.Names(id) }

// Names is Trusts without the trust that all members of a closed fleet have.
func (j *Job) Names(id peer.ID) bool {
	return id == j.RequestManager || id == j.Submitter || slices.Contains(j.message.GetTrusted(), string(id))
}

// GroupOf returns the group that holds a subtask.
func (j *Job) GroupOf(subtask int) *Group { return &j.Groups[j.groupNumberOf(subtask)] }

func (j *Job) groupNumberOf(subtask int) int {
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
	group := j.groupNumberOf(subtask)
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

// Item is the text that takes the place of the placeholder.
func (j *Job) Item(subtask int) string {
	g := j.GroupOf(subtask)
	if g.array != nil {
		return g.array.at(subtask - g.First).String()
	}
	return g.item(subtask).GetText()
}

func placeholderOf(task *wire.Task) string { return cmp.Or(task.GetPlaceholder(), "{}") }

// fill puts a subtask's item into texts, after quote. A lone command has no item, so its texts stay as they are.
func (j *Job) fill(subtask int, texts []string, quote func(item string) string) []string {
	g := j.GroupOf(subtask)
	if item := g.item(subtask); len(texts) == 0 || g.array == nil && item.GetText() == "" && !item.GetBlank() {
		return texts
	}
	item, filled := quote(j.Item(subtask)), make([]string, len(texts))
	for i, text := range texts {
		filled[i] = strings.ReplaceAll(text, placeholderOf(g.Task), item)
	}
	return filled
}

func asItIs(item string) string { return item }

// Command returns a subtask's arguments.
func (j *Job) Command(subtask int) []string {
	g := j.GroupOf(subtask)
	command := g.GetCommand()
	if own := g.item(subtask).GetCommand(); len(own) > 0 {
		command = own
	}
	return j.fill(subtask, command, asItIs)
}

// Patterns returns the globs of a subtask's outputs: those that may match nothing, and those that must match.
func (j *Job) Patterns(subtask int) (optional, required []string) {
	g := j.GroupOf(subtask)
	optional, required = g.withPlainBraces(g.GetOutputs()), g.withPlainBraces(g.GetRequired())
	if !g.GetFillsPatterns() {
		return optional, required
	}
	return j.fill(subtask, optional, files.Plain), j.fill(subtask, required, files.Plain)
}

// withPlainBraces escapes {} if there is another placeholder. As a pattern it would match the empty text.
func (g *Group) withPlainBraces(globs []string) []string {
	own := g.GetPlaceholder()
	if own == "" {
		return globs
	}
	escape, plain := strings.NewReplacer(own, own, `\{`, `\{`, "{}", `\{\}`), make([]string, len(globs))
	for i, glob := range globs {
		plain[i] = escape.Replace(glob)
	}
	return plain
}

// Environment returns what an attempt adds to the clean environment.
func (j *Job) Environment(a job.Attempt, peerName string) []string {
	g := j.GroupOf(a.Subtask)
	// The first release left this name to the user, whose value comes later and wins.
	env := append([]string{"ORTHANT_JOB=" + j.ID}, g.GetEnv()...)
	if g.GetPlaceholder() != "" {
		for i, variable := range g.GetEnv() {
			key, value, _ := strings.Cut(variable, "=")
			env[1+i] = key + "=" + j.fill(a.Subtask, []string{value}, asItIs)[0]
		}
	}
	return append(env,
		"ORTHANT_ITEM="+j.Item(a.Subtask),
		"ORTHANT_INDEX="+strconv.FormatInt(j.Index(a.Subtask), 10),
		"ORTHANT_ATTEMPT="+strconv.Itoa(a.Number),
		"ORTHANT_PEER_NAME="+peerName)
}

// Work is a subtask's estimate in seconds, or 1.
func (j *Job) Work(subtask int) float64 {
	g := j.GroupOf(subtask)
	for _, nanos := range [...]int64{g.item(subtask).GetEstimateNanos(), g.GetEstimateNanos()} {
		if nanos > 0 {
			return time.Duration(nanos).Seconds()
		}
	}
	return 1
}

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
