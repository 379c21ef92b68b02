package items

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space/sheet"
)

// TableReader returns a reader of a table for some tasks. The columns that they name tell its header from a title or a row.
func TableReader(tasks []node.Task) func(io.Reader) (*node.Table, error) {
	named := namedColumns(tasks)
	return func(r io.Reader) (*node.Table, error) {
		read, err := sheet.ReadValues(r, func(heading string) bool { return named[strings.ToLower(heading)] })
		if err != nil {
			return nil, err
		}
		if err := checkHeader(read.Header); err != nil {
			return nil, err
		}
		switch {
		case len(read.Rows) == 0:
			return nil, fmt.Errorf("it has no rows below its header on line %d", read.Header.Line)
		case len(read.Rows) > Max:
			return nil, errTooMany
		}
		table := &node.Table{Columns: read.Header.Cells, Rows: make([][]string, len(read.Rows))}
		for i, row := range read.Rows {
			table.Rows[i] = row.Cells
		}
		return table, nil
	}
}

var inBraces = regexp.MustCompile(`\{([^{}]+)\}`)

// namedColumns has, in lower case, whatever stands in braces where a column would be filled in.
func namedColumns(tasks []node.Task) map[string]bool {
	named := map[string]bool{}
	for _, t := range tasks {
		for _, text := range slices.Concat(t.Command, t.Env, t.Inputs, t.Outputs, t.Required, t.Checkpoints) {
			for _, match := range inBraces.FindAllStringSubmatch(text, -1) {
				named[strings.ToLower(match[1])] = true
			}
		}
	}
	return named
}

func checkHeader(header sheet.Row) error {
	seen := map[string]bool{}
	for i, name := range header.Cells {
		switch {
		case name == "":
			return fmt.Errorf("line %d: column %d has no name; name it, or remove it", header.Line, i+1)
		case seen[name]:
			return fmt.Errorf("line %d: the column %q is repeated; rename one", header.Line, name)
		}
		seen[name] = true
	}
	return nil
}
