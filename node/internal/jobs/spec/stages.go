package spec

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// NoGroup is the Source of a task without for_each.
const NoGroup = -1

// Links is a task's place in a pipeline. Each number is a place in Job.Groups.
type Links struct {
	// Source is the task that for_each names, and Awaited are those that `after` names.
	Source  int
	Awaited []int
	// Followers and Gatherers are the tasks that name this one in those two ways.
	Followers, Gatherers []int
}

// Waits reports whether the task waits for another.
func (l *Links) Waits() bool { return l.Source != NoGroup || len(l.Awaited) > 0 }

// Upstream lists the tasks that this one waits for.
func (l *Links) Upstream() []int {
	if l.Source == NoGroup {
		return l.Awaited
	}
	return append([]int{l.Source}, l.Awaited...)
}

// link resolves the names in for_each and after. It also returns the tasks in an order that has each after all that it waits for.
func link(tasks []*wire.Task) (links []Links, order []int, err error) {
	links = make([]Links, len(tasks))
	for i, task := range tasks {
		if links[i].Source = NoGroup; task.GetForEach() != "" {
			source, err := taskNamed(tasks, task.GetForEach())
			if err != nil {
				return nil, nil, fmt.Errorf("task %.80q: for_each: %w", task.GetName(), err)
			}
			links[i].Source, links[source].Followers = source, append(links[source].Followers, i)
		}
		for _, name := range task.GetAfter() {
			awaited, err := taskNamed(tasks, name)
			if err == nil && (!filepath.IsLocal(name) || name == "." || strings.ContainsAny(name, "/\\\x00")) {
				err = fmt.Errorf("the files of task %.80q go in a folder of that name, which cannot be made; rename the task", name)
			}
			if err != nil {
				return nil, nil, fmt.Errorf("task %.80q: after: %w", task.GetName(), err)
			}
			if !slices.Contains(links[i].Awaited, awaited) {
				links[i].Awaited, links[awaited].Gatherers = append(links[i].Awaited, awaited), append(links[awaited].Gatherers, i)
			}
		}
	}
	order, err = sortStages(tasks, links)
	return links, order, err
}

func taskNamed(tasks []*wire.Task, name string) (int, error) {
	named := func(task *wire.Task) bool { return task.GetName() == name }
	at := slices.IndexFunc(tasks, named)
	switch {
	case name == "":
		return 0, errors.New("a name is empty")
	case at < 0:
		var names []string
		for _, task := range tasks {
			names = append(names, task.GetName())
		}
		return 0, fmt.Errorf("there is no task %.80q; the tasks are %.400q", name, strings.Join(names, ", "))
	case slices.ContainsFunc(tasks[at+1:], named):
		return 0, fmt.Errorf("two tasks are named %.80q; rename one", name)
	}
	return at, nil
}

func sortStages(tasks []*wire.Task, links []Links) (order []int, err error) {
	placed := make([]bool, len(tasks))
	var visit func(g int, path []int) error
	visit = func(g int, path []int) error {
		if placed[g] {
			return nil
		}
		if at := slices.Index(path, g); at >= 0 {
			var names []string
			for _, on := range append(path[at:], g) {
				names = append(names, fmt.Sprintf("%.80q", tasks[on].GetName()))
			}
			return fmt.Errorf("the tasks wait for one another in a cycle: %s", strings.Join(names, " waits for "))
		}
		for _, upstream := range links[g].Upstream() {
			if err := visit(upstream, append(path, g)); err != nil {
				return err
			}
		}
		placed[g], order = true, append(order, g)
		return nil
	}
	for g := range tasks {
		if err := visit(g, nil); err != nil {
			return nil, err
		}
	}
	return order, nil
}

// Staged reports whether some subtask may have to wait for another, or may not have to run.
func (j *Job) Staged() bool {
	return slices.ContainsFunc(j.Groups, func(g Group) bool { return g.Waits() || g.GetCache() })
}

// HasProducts reports whether nodes may make products for the job, or start with them.
func (j *Job) HasProducts() bool {
	return slices.ContainsFunc(j.Groups, func(g Group) bool { return g.Briefed() || g.GetTemporary() })
}

// Caches reports whether some task uses the cache.
func (j *Job) Caches() bool {
	return slices.ContainsFunc(j.Groups, func(g Group) bool { return g.GetCache() })
}

// Counterpart returns the subtask of a group that has the same item as one of a group that for_each links it to.
func (j *Job) Counterpart(subtask, group int) int {
	return j.Groups[group].First + subtask - j.GroupOf(subtask).First
}

// TakesProducts reports whether the task's commands get the files of those that they wait for.
// In a folder that the machine already has, Orthant writes nothing.
func (g *Group) TakesProducts() bool { return g.Waits() && g.GetChdir() == "" }

// Briefed reports whether a node must ask what an attempt of the task starts with.
func (g *Group) Briefed() bool { return g.TakesProducts() || len(g.GetCheckpoints()) > 0 }

// MakesProducts reports whether a node keeps the files that a task's commands leave, for other tasks.
func (j *Job) MakesProducts(g *Group) bool {
	takes := func(consumer int) bool { return j.Groups[consumer].TakesProducts() }
	return g.GetTemporary() || slices.ContainsFunc(g.Followers, takes) || slices.ContainsFunc(g.Gatherers, takes)
}
