package draft

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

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
	case message.GetArray() != nil || len(message.GetMoreArrays())+len(message.GetItems()) > 0:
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

// inBraces also takes a dollar sign before them, which makes them those of a shell variable.
var inBraces = regexp.MustCompile(`\$?\{[^{}]*\}`)

// unfilled lists what stands in braces where columns are filled in, and is none of them.
func (t Task) unfilled(columns []string) (names []string) {
	texts := slices.Clone(t.texts)
	for _, path := range t.Inputs {
		_, template := t.splitInput(path)
		texts = append(texts, template)
	}
	for _, text := range texts {
		for _, match := range inBraces.FindAllString(text, -1) {
			if name := match[1 : len(match)-1]; match[0] != '$' && match != t.placeholder && !slices.Contains(columns, name) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// wordLike leaves out the braces of most programs and patterns, such as {print $1}, {a,b} and {3}.
var wordLike = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\pL[\pL\pN_-]*$`) }) // Compiling \pL would slow every start.

// checkBraces refuses a column's name in another letter case, and doubts other words that would reach a command in braces.
func (t Task) checkBraces(columns, jobColumns []string) (doubts []string, err error) {
	if len(jobColumns) == 0 {
		return nil, nil
	}
	for _, name := range t.unfilled(columns) {
		switch i := slices.IndexFunc(columns, func(column string) bool { return strings.EqualFold(column, name) }); {
		case i >= 0:
			return nil, fmt.Errorf("{%s} would not be filled in, since the column is spelled %q; write {%[2]s}, or rename the column", name, columns[i])
		case len(columns) == 0 && slices.Contains(jobColumns, name):
			doubts = append(doubts, fmt.Sprintf("{%s} stays as it is, since that column is another task's; for_each brings a task's columns along", name))
		case len(columns) > 0 && (wordLike().MatchString(name) && name != "print" || name == "" && t.Table != nil):
			doubts = append(doubts, fmt.Sprintf("{%.80s} stays as it is, since it names no column; the columns are %.200q", name, strings.Join(columns, ", ")))
		}
	}
	return doubts, nil
}
