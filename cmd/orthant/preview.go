package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/cmd/orthant/internal/table"
	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

const (
	machinesShown = 8
	commandsShown = 5
)

func (a *app) preview(ctx context.Context, fleet *session, job node.Job) error {
	tasks, err := fleet.Preview(ctx, job)
	if err != nil {
		return err
	}
	if a.json {
		err = a.printJSON(struct {
			Tasks []node.TaskPreview `json:"tasks"`
		}{tasks})
	} else {
		err = a.printPreview(tasks, slices.ContainsFunc(job.Tasks, func(task node.Task) bool { return task.Cache }))
	}
	for _, task := range tasks {
		if len(task.Machines) == 0 && !job.Queue {
			err = errors.Join(err, errors.New("no machine can run task "+task.Task))
		}
	}
	return err
}

func (a *app) printPreview(tasks []node.TaskPreview, caches bool) (err error) {
	var subtasks, cached int
	var upload int64
	for _, task := range tasks {
		subtasks, cached, upload = subtasks+task.Subtasks, cached+task.Cached, upload+task.UploadBytes
		a.printf("task %s: %s", task.Task, format.Count(task.Subtasks, "subtask"))
		t := a.table().Indent(2)
		if upstream := format.Upstream(task.ForEach, task.After); upstream != "" {
			t.Row("waits for", upstream)
		}
		addCommands(t, task)
		t.Row("each needs", task.Need)
		addData(t, task)
		if task.Cached > 0 {
			t.Row("cached", fmt.Sprintf("%d of %d", task.Cached, task.Subtasks))
		}
		addMachines(t, task)
		err = errors.Join(err, t.Flush())
	}
	totals := []string{format.Count(subtasks-cached, "subtask") + " to run"}
	if caches {
		totals = append(totals, strconv.Itoa(cached)+" cached")
	}
	if upload > 0 {
		totals = append(totals, inBytes(upload)+" to upload")
	}
	if len(totals) > 1 || len(tasks) > 1 {
		a.printf("in all: %s", strings.Join(totals, ", "))
	}
	return err
}

func addCommands(t *table.Table, task node.TaskPreview) {
	// A peer of an earlier release gives only the first command.
	commands := []node.PlannedCommand{{Command: task.Command}}
	if len(task.Commands) > 0 {
		commands = task.Commands[:min(len(task.Commands), commandsShown)]
	}
	for i, planned := range commands {
		text := shellescape.QuoteCommand(planned.Command)
		switch {
		case planned.Cached:
			text += "  # cached"
		case len(planned.Changed) > 0:
			text += "  # runs again, as " + format.Changed(planned.Changed)
		}
		switch i {
		case 0:
			t.Row("first command", text)
		case 1:
			t.Row("then", text)
		default:
			t.Row("", text)
		}
	}
	if more := task.Subtasks - len(commands); more > 0 {
		t.Row("", "and "+strconv.Itoa(more)+" more")
	}
}

func addData(t *table.Table, task node.TaskPreview) {
	if task.InputBytes > 0 {
		t.Row("inputs", inBytes(task.InputBytes))
	}
	if task.OwnBytes > 0 {
		t.Row("own inputs", inBytes(task.OwnBytes)+" in all, each to its subtask's machine")
	}
	if task.SharedBytes > 0 {
		t.Row("shared", inBytes(task.SharedBytes)+", once to each machine")
	}
	if task.Temporary {
		t.Row("outputs", "temporary")
	}
}

func addMachines(t *table.Table, task node.TaskPreview) {
	var names []string
	slots := 0
	for i, machine := range task.Machines {
		if slots += machine.Slots; i < machinesShown {
			names = append(names, format.Peer(machine.Name, machine.ID))
		}
	}
	if more := len(task.Machines) - len(names); more > 0 {
		names = append(names, "and "+strconv.Itoa(more)+" more")
	}
	if len(names) > 0 {
		t.Row("fits", format.Count(slots, "slot")+" on "+strings.Join(names, ", "))
	}
	if task.Waiting != nil {
		t.Row("fits nowhere", task.Waiting.Detail)
	}
}

func inBytes(count int64) string { return space.FormatQuantity(space.Mem, float64(count)) }
