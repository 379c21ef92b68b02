package jobfile

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/orthant/orthant/cmd/orthant/internal/document"
	"github.com/orthant/orthant/cmd/orthant/internal/items"
	"github.com/orthant/orthant/cmd/orthant/internal/notation"
	"github.com/orthant/orthant/node"
)

func (r *reader) readTables() error {
	tasks := r.file.Job.Tasks
	for i, value := range r.tables {
		if value == nil {
			continue
		}
		var err error
		if tasks[i].Table, err = r.table(*value); err != nil {
			return value.Place("table", err)
		}
	}
	return nil
}

func (r *reader) table(v document.Value) (*node.Table, error) {
	name, err := someText(v)
	if err != nil {
		return nil, err
	}
	source, path := r.Stdin, name
	if name != "-" {
		path = document.Path(r.Dir, name)
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("%w; paths start from the job file's folder", err)
		}
		defer file.Close()
		source = file
	}
	r.file.Tables = append(r.file.Tables, path)
	table, err := items.TableReader(r.file.Job.Tasks)(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return table, r.count(len(table.Rows))
}

// grid reads a mapping of names to their values, or entries as --grid takes them.
func grid(v document.Value) ([]node.Parameter, error) {
	entries, err := someEntries(v)
	if err != nil {
		return nil, err
	}
	var parameters []node.Parameter
	for _, entry := range entries {
		if entry.IsMapping() {
			err = entry.Each(func(name string, values document.Value) error {
				p, err := parameter(name, values)
				parameters = append(parameters, p)
				return values.Place("grid", err)
			})
		} else {
			parameters = append(parameters, node.Parameter{})
			err = document.Parsed(&parameters[len(parameters)-1], notation.Parameter)(entry)
		}
		if err != nil {
			return nil, entry.Place("grid", err)
		}
	}
	return parameters, nil
}

func parameter(name string, v document.Value) (node.Parameter, error) {
	values, err := v.Texts()
	switch {
	case err != nil:
		return node.Parameter{}, err
	case !v.IsList():
		return notation.Parameter(name + "=" + values[0])
	case len(values) == 0:
		return node.Parameter{}, fmt.Errorf("%s has no values", name)
	}
	return node.Parameter{Name: name, Values: values}, nil
}

func taskNames(v document.Value) ([]string, error) {
	names, err := v.Texts()
	if slices.Contains(names, "") {
		err = errors.New("a name is empty; name a task")
	}
	return names, err
}
