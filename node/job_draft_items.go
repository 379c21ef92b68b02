package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// spellOut turns a task's table and grid into the columns and items of its message.
// Room is how many subtasks the job may still have.
func (t Task) spellOut(message *wire.Task, room int) error {
	if t.Table == nil && len(t.Grid) == 0 {
		return nil
	}
	items, err := t.rows(message)
	if err != nil {
		return err
	}
	count := len(items)
	for _, parameter := range t.Grid {
		if len(parameter.Values) == 0 {
			return fmt.Errorf("the grid has no value for %.80q", parameter.Name)
		}
		if count > room/len(parameter.Values) {
			return fmt.Errorf("the grid gives the job more subtasks than the limit of %d; split it", spec.MaxSubtasks)
		}
		count *= len(parameter.Values)
		message.Columns = append(message.Columns, parameter.Name)
	}
	// Each value takes two bytes at least.
	if err := spec.CheckSize(2 * count * len(message.GetColumns())); err != nil {
		return err
	}
	message.Array, message.MoreArrays, message.Items = nil, nil, make([]*wire.Item, 0, count)
	for _, item := range items {
		for n := range count / len(items) {
			message.Items = append(message.Items, &wire.Item{
				Text: item.GetText(), Blank: item.GetBlank(), Command: item.GetCommand(),
				EstimateNanos: item.GetEstimateNanos(), DeadlineNanos: item.GetDeadlineNanos(),
				Values: appendCombination(item.GetValues(), t.Grid, n),
			})
		}
	}
	return nil
}

// rows returns what the grid multiplies, which is at least one item, and gives the message the table's columns.
func (t Task) rows(message *wire.Task) (items []*wire.Item, err error) {
	if t.Table == nil {
		listed, err := spec.Outline(&wire.Job{Tasks: []*wire.Task{{
			Command: message.GetCommand(), Array: message.GetArray(), MoreArrays: message.GetMoreArrays(), Items: message.GetItems(),
		}}})
		if err != nil || len(message.GetItems()) > 0 {
			return message.GetItems(), err
		}
		for s := range listed.Subtasks {
			items = append(items, &wire.Item{Text: listed.Item(s)})
		}
		return items, nil
	}
	switch {
	case t.Array != nil || len(t.Arrays)+len(t.Items) > 0:
		return nil, errors.New("it has a table, and also an array or items; keep one")
	case len(t.Table.Rows) == 0 || len(t.Table.Columns) == 0:
		return nil, errors.New("its table has no rows, or no columns")
	}
	for _, row := range t.Table.Rows {
		items = append(items, &wire.Item{Values: row})
	}
	message.Columns = slices.Clone(t.Table.Columns)
	return items, nil
}

// appendCombination adds the nth combination of a grid to a copy of values. The last parameter changes fastest.
func appendCombination(values []string, grid []Parameter, n int) []string {
	all := append(make([]string, 0, len(values)+len(grid)), values...)[:len(values)+len(grid)]
	for i, parameter := range slices.Backward(grid) {
		all[len(values)+i] = parameter.Values[n%len(parameter.Values)]
		n /= len(parameter.Values)
	}
	return all
}

// templates lists the texts of a task in which columns are filled in.
func (t Task) templates() []string {
	texts := slices.Concat(t.Command, t.Env, t.Outputs, t.Required, t.Checkpoints)
	for _, path := range t.Inputs {
		_, template := t.splitInput(path)
		texts = append(texts, template)
	}
	for _, item := range t.Items {
		texts = append(texts, item.Command...)
	}
	return texts
}

// checkSpelling refuses braces around a column's name in another letter case, which would reach the command unfilled.
func (t Task) checkSpelling(columns []string) error {
	if len(columns) == 0 {
		return nil
	}
	for _, text := range t.templates() {
		// After a dollar sign, the braces are those of a shell variable.
		for _, after := range strings.Split(strings.ReplaceAll(text, "${", ""), "{")[1:] {
			name, _, closed := strings.Cut(after, "}")
			i := slices.IndexFunc(columns, func(column string) bool { return strings.EqualFold(column, name) })
			if closed && i >= 0 && !slices.Contains(columns, name) {
				return fmt.Errorf("{%s} would not be filled in, since the column is spelled %q; write {%s}, or rename the column", name, columns[i], columns[i])
			}
		}
	}
	return nil
}

// doubts returns a sentence for each thing in a pipeline that runs, but is seldom meant.
func doubts(tasks []Task, outline *spec.Job) (sentences []string) {
	// A column may be meant for a later stage alone.
	var usesColumn func(g int) bool
	usesColumn = func(g int) bool {
		texts := strings.Join(tasks[g].templates(), "\x00")
		return slices.ContainsFunc(outline.Groups[g].Followers, usesColumn) || strings.Contains(texts, "ORTHANT_PARAM_") ||
			slices.ContainsFunc(outline.Groups[g].Columns(), func(column string) bool { return strings.Contains(texts, "{"+column+"}") })
	}
	for i, g := range outline.Groups {
		if g.GetTemporary() && len(g.Followers)+len(g.Gatherers) == 0 {
			sentences = append(sentences, aboutTask(tasks, i)+"no task uses its temporary files, so nobody gets them; name it in for_each or after, or remove temporary")
		}
		if len(g.GetColumns()) > 0 && !usesColumn(i) {
			sentences = append(sentences, fmt.Sprintf("%sno column is filled in anywhere; the columns are %.200q", aboutTask(tasks, i), "{"+strings.Join(g.GetColumns(), "}, {")+"}"))
		}
	}
	return sentences
}
