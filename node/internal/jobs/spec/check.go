package spec

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/scheduler/tender"
	"github.com/orthant/orthant/space"
)

// The limits of a job.
const (
	MaxSubtasks = 1_000_000
	MaxTasks    = 256
	MaxRetries  = 100
	MaxColumns  = 256
	maxGrace    = 24 * time.Hour
)

// IDPattern keeps an ID safe as the name of a folder.
var IDPattern = regexp.MustCompile(`^[0-9a-f]{12}$`)

// Outline arranges a job that has not been completed yet. It has no signature, and no requirements.
func Outline(draft *wire.Job) (*Job, error) {
	return arrange(draft, nil, func(text string) (space.Requirement, error) { return space.Requirement{}, space.CheckRequirement(text) })
}

// Check reports the first fault of a job that has not been completed yet.
func Check(draft *wire.Job) error {
	j, err := Outline(draft)
	if err != nil {
		return err
	}
	for _, g := range j.Groups {
		// An array's items are digits, which cannot spoil a pattern.
		for s := g.First; (g.fillsPatterns() || len(g.GetCheckpoints()) > 0) && s < g.First+len(g.listed.GetItems()); s++ {
			optional, required := j.Patterns(s)
			err := files.CheckGlobs(slices.Concat(optional, required, j.CheckpointPatterns(s)))
			if err == nil && slices.ContainsFunc(g.GetCommand(), func(arg string) bool { return strings.Contains(arg, "<<") }) {
				_, err = j.command(s)
			}
			if err != nil {
				return fmt.Errorf("item %d: %w", s-g.First+1, err)
			}
		}
	}
	return nil
}

// Simplify says what a new task asks in the oldest format that can, and returns it.
func Simplify(task *wire.Task) *wire.Task {
	if task.GetArray() == nil && len(task.GetMoreArrays()) > 0 {
		task.Array, task.MoreArrays = task.GetMoreArrays()[0], task.GetMoreArrays()[1:]
	}
	if numbers, _ := newArray(task, MaxSubtasks); numbers != nil && (len(task.GetMoreArrays()) > 0 || task.GetArray().GetWidth() > 0) {
		if whole := numbers.asOneRange(); whole != nil {
			task.Array, task.MoreArrays = whole, nil
		}
	}
	hasItems := task.GetArray() != nil || len(task.GetMoreArrays()) > 0 || len(task.GetItems()) > 0
	task.FillsPatterns = hasItems && slices.ContainsFunc(slices.Concat(task.GetOutputs(), task.GetRequired()), func(glob string) bool {
		return strings.Contains(glob, placeholderOf(task))
	})
	return task
}

// Complete gives a job its format, writes each requirement in a form that needs no axes, gives it one core unless it names cpu,
// and has it ask for a runtime if there is an image.
func Complete(draft *wire.Job, axes space.Axes) error {
	draft.Version, _ = lowestFormat(draft)
	for _, task := range draft.GetTasks() {
		need, err := space.ParseRequirement(task.GetNeed(), axes)
		if err != nil {
			return err
		}
		threshold, err := space.ParseRequirement(task.GetManagerNeed(), axes)
		if err != nil {
			return err
		}
		task.Need, task.ManagerNeed = need.String(), threshold.String()
		if !slices.ContainsFunc(need.Terms(), func(t space.Term) bool { return t.Key() == space.CPU }) {
			task.Need = strings.TrimSpace(task.Need + " cpu=1")
		}
		requireRuntime(task)
	}
	return nil
}

type requirementParser func(text string) (space.Requirement, error)

func arrange(message *wire.Job, annex *wire.Annex, parse requirementParser) (*Job, error) {
	tasks := message.GetTasks()
	if len(tasks) == 0 || len(tasks) > MaxTasks {
		return nil, fmt.Errorf("the job has %d tasks; it needs at least 1, and the limit is %d", len(tasks), MaxTasks)
	}
	policy, err := scheduler.ByName(message.GetPolicy())
	if err != nil {
		return nil, err
	}
	j := &Job{ID: message.GetId(), RequestManager: peer.ID(message.GetRequestManager()), Policy: policy, Queue: message.GetQueue(), message: message}
	links, order, err := link(tasks)
	if err != nil {
		return nil, err
	}
	j.Order, j.MaxRunning = order, int(message.GetMaxRunning())
	for i, task := range tasks {
		listed := i
		for links[listed].Source != NoGroup {
			listed = links[listed].Source
		}
		g := Group{Task: task, Links: links[i], listed: tasks[listed]}
		err := g.arrange(attributesOf(annex, i), MaxSubtasks-j.Subtasks, parse)
		if err != nil && len(tasks) > 1 {
			err = fmt.Errorf("task %s: %w", cmp.Or(space.Printable(task.GetName()), fmt.Sprint(i+1)), err)
		}
		if err != nil {
			return nil, err
		}
		g.First = j.Subtasks
		if j.Subtasks += g.Count; j.Subtasks > MaxSubtasks {
			return nil, errTooManySubtasks
		}
		j.Groups = append(j.Groups, g)
	}
	j.Game, _ = tender.GameNamed(policy.Name())
	if err := j.cut(annex.GetCuts()); err != nil {
		return nil, err
	}
	j.Annex = &wire.Annex{
		Cuts: packCuts(j.Tasks), Keepers: annex.GetKeepers(), KeepAtOnce: annex.GetKeepAtOnce(), Priority: annex.GetPriority(),
		Inputs: annex.GetInputs(), Shared: annex.GetShared(), OwnInputs: annex.GetOwnInputs(),
	}
	j.Name = wire.Clip(cmp.Or(message.GetName(), asName(tasks[0].GetCommand()), tasks[0].GetName(), asName(j.Command(0))))
	return j, nil
}

// asName quotes a command so that it can be pasted. It stops where the name is cut anyway, since quoting is slow
// and a command may have megabytes.
func asName(command []string) (name string) {
	for _, word := range command {
		if name = strings.TrimPrefix(name+" "+shellescape.Quote(wire.Clip(word)), " "); name != wire.Clip(name) {
			break
		}
	}
	return name
}

var errTooManySubtasks = fmt.Errorf("the job has more subtasks than the limit of %d; split it", MaxSubtasks)

// arrange checks a task and fills in its Group. Room is how many subtasks the job may still have.
func (g *Group) arrange(with attributes, room int, parse requirementParser) (err error) {
	g.Count = max(len(g.listed.GetItems()), 1)
	switch g.array, err = newArray(g.listed, room); {
	case err != nil:
		return err
	case g.array != nil && len(g.listed.GetItems()) > 0:
		return errors.New("it has both an array and items; keep one")
	case g.Source != NoGroup && (g.GetArray() != nil || len(g.GetMoreArrays())+len(g.GetItems())+len(g.GetColumns()) > 0):
		return errors.New("for_each gives it the items of another task, so it can have none of its own")
	case g.array != nil:
		g.Count = g.array.count
	}
	if g.Requirement, err = parse(g.GetNeed()); err != nil {
		return err
	}
	if g.ManagerThreshold, err = parse(g.GetManagerNeed()); err != nil {
		return err
	}
	if g.Demand = g.Requirement.Demand(); g.Demand[space.CPU] == 0 {
		// A requirement such as cpu<=8 names cpu without saying how much a command takes.
		g.Demand[space.CPU] = 1
	}
	g.readEstimates()
	return errors.Join(g.layOut(with), g.readImage(), checkCommands(g.Task), checkSettings(g.Task), checkFolder(g.Task), checkColumns(g.Task),
		files.CheckGlobs(slices.Concat(g.GetOutputs(), g.GetRequired(), g.GetCheckpoints())))
}

func checkFolder(task *wire.Task) error {
	const writesNothing = "--chdir runs in a folder that the machine already has, and Orthant writes nothing there; leave out %s, or --chdir"
	switch {
	case task.GetChdir() == "":
	case len(task.GetInputs())+len(task.GetOwnInputs()) > 0:
		return fmt.Errorf(writesNothing, "--input")
	case len(task.GetShared()) > 0:
		return fmt.Errorf(writesNothing, "--shared")
	case len(task.GetCheckpoints()) > 0:
		return fmt.Errorf(writesNothing, "--checkpoint")
	}
	return checkText(task.GetChdir(), task.GetPlaceholder())
}

func checkColumns(task *wire.Task) error {
	columns := task.GetColumns()
	if len(columns) > MaxColumns {
		return fmt.Errorf("it has %d columns, and the limit is %d", len(columns), MaxColumns)
	}
	for i, name := range columns {
		switch {
		case name == "":
			return fmt.Errorf("column %d has no name", i+1)
		case slices.Contains(columns[:i], name):
			return fmt.Errorf("the column %.80q is repeated; rename one", name)
		case len(task.GetItems()) == 0:
			return errors.New("it has columns, and no row")
		}
	}
	for i, item := range task.GetItems() {
		if len(item.GetValues()) != len(columns) {
			return fmt.Errorf("row %d has %d values for %d columns", i+1, len(item.GetValues()), len(columns))
		}
		if err := checkText(item.GetValues()...); err != nil {
			return fmt.Errorf("row %d: %w", i+1, err)
		}
	}
	return nil
}

func checkCommands(task *wire.Task) error {
	if len(task.GetCommand()) > 0 || len(task.GetItems()) == 0 {
		if err := checkCommand(task.GetCommand()); err != nil {
			return err
		}
	}
	for i, item := range task.GetItems() {
		var err error
		if len(item.GetCommand()) > 0 || len(task.GetCommand()) == 0 {
			err = checkCommand(item.GetCommand())
		}
		if err = cmp.Or(err, checkText(item.GetText()), checkDurations(item.GetEstimateNanos(), item.GetDeadlineNanos())); err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

func checkCommand(command []string) error {
	if len(command) == 0 || command[0] == "" {
		return errors.New("the command is empty")
	}
	return checkText(command...)
}

func checkText(texts ...string) error {
	for _, text := range texts {
		if strings.ContainsRune(text, 0) {
			return fmt.Errorf("%.40q holds a NUL byte, which no program can be given", text)
		}
	}
	return nil
}

func checkSettings(task *wire.Task) error {
	if retries := task.GetRetries(); retries < 0 || retries > MaxRetries {
		return fmt.Errorf("%d retries is outside 0 to the limit of %d", retries, MaxRetries)
	}
	if grace := time.Duration(task.GetGraceNanos()); grace > maxGrace {
		return fmt.Errorf("a --grace of %v is over the limit of %v", grace, maxGrace)
	}
	if every := task.GetCheckpointEveryNanos(); every < 0 || every > 0 && len(task.GetCheckpoints()) == 0 {
		return errors.New("--checkpoint-every needs a time above 0, and a --checkpoint that says which files to save")
	}
	for _, variable := range task.GetEnv() {
		if strings.IndexByte(variable, '=') < 1 {
			return fmt.Errorf("the environment entry %.40q is not KEY=VALUE", variable)
		}
	}
	return cmp.Or(checkText(task.GetEnv()...), checkDurations(task.GetTimeoutNanos(), task.GetEstimateNanos(), task.GetDeadlineNanos(), task.GetGraceNanos()))
}

func checkDurations(nanos ...int64) error {
	if slices.Min(nanos) < 0 {
		return errors.New("a timeout, estimate, deadline or grace is negative")
	}
	return nil
}
