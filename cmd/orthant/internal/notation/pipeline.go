package notation

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/orthant/orthant/node"
)

// Grid reads entries as Parameter does. No name may be there twice.
func Grid(entries []string) ([]node.Parameter, error) {
	var grid []node.Parameter
	for _, entry := range entries {
		next, err := Parameter(entry)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(grid, func(p node.Parameter) bool { return p.Name == next.Name }) {
			return nil, fmt.Errorf("the column %q is repeated; give all its values at once, like %s=A,B,C", next.Name, next.Name)
		}
		grid = append(grid, next)
	}
	return grid, nil
}

// Parameter reads NAME=A,B,C. The values are a row of CSV, so that double quotes keep a comma in one.
func Parameter(text string) (node.Parameter, error) {
	name, list, found := strings.Cut(text, "=")
	if name = strings.TrimSpace(name); !found || name == "" {
		return node.Parameter{}, fmt.Errorf("%q is not NAME=A,B,C", text)
	}
	reader := csv.NewReader(strings.NewReader(list))
	reader.TrimLeadingSpace, reader.LazyQuotes, reader.FieldsPerRecord = true, true, -1
	rows, err := reader.ReadAll()
	if err != nil {
		return node.Parameter{}, fmt.Errorf("%s: %w", name, err)
	}
	values := slices.Concat(rows...)
	switch {
	case len(values) == 0:
		return node.Parameter{}, fmt.Errorf("%s has no values; write %s=A,B,C", name, name)
	case slices.Contains(values, "") && !strings.Contains(list, `""`):
		return node.Parameter{}, fmt.Errorf(`%s has an empty value; remove the stray comma, or write "" if it is meant`, name)
	}
	return node.Parameter{Name: name, Values: values}, nil
}

// MaxRunning reads how many of a job's commands may run at once.
func MaxRunning(text string) (int, error) {
	count, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || count < 1 {
		return 0, fmt.Errorf("%q is not a count of 1 or more; leave it out for no limit", text)
	}
	return count, nil
}

// ErrNoInterval is for a time between two savings that is zero.
var ErrNoInterval = errors.New("the time must be more than 0, like 30s or 10m")

// Interval is a Duration that is not zero.
func Interval(text string) (time.Duration, error) {
	interval, err := Duration(text)
	if err == nil && interval == 0 {
		err = ErrNoInterval
	}
	return interval, err
}
