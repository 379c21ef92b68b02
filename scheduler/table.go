package scheduler

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/orthant/orthant/space/sheet"
)

// maxCells is the size of the largest matrix that is read from a file.
const maxCells = 25_000_000

// A Table is a matrix as a person wrote it, with names.
type Table struct {
	Subtasks, Nodes []string
	Times           Matrix
	// Deadlines is nil unless the table has a column named "deadline". An empty cell there is +Inf.
	Deadlines []float64
}

// ReadTable reads CSV, or aligned columns, with a header row of nodes and a first column of subtasks.
// An empty cell, or "inf", means that the subtask cannot run there. Errors count rows and columns
// from 1, as a spreadsheet does.
func ReadTable(r io.Reader) (*Table, error) { return readTable(r, maxCells) }

func readTable(r io.Reader, limit int) (*Table, error) {
	s, err := sheet.Read(r)
	if err != nil {
		return nil, err
	}
	header := s.Header.Cells
	if err := checkHeader(s.Header); err != nil {
		return nil, err
	}
	if len(s.Rows) == 0 {
		return nil, fmt.Errorf("no subtasks below the header in row %d", s.Header.Line)
	}
	if namesAreTimes(s) {
		return nil, fmt.Errorf(`column 1 (%.40q) seems to hold times; the first column must name the subtasks, under a heading such as "subtask"`, header[0])
	}
	t := &Table{Nodes: slices.Clone(header[1:])}
	due := slices.IndexFunc(t.Nodes, isDeadlineHeading)
	if due >= 0 {
		t.Nodes = slices.Delete(t.Nodes, due, due+1)
	}
	if err := checkSize(len(s.Rows), len(t.Nodes), limit); err != nil {
		return nil, err
	}
	for _, row := range s.Rows {
		times, err := readRow(s, row)
		if err != nil {
			return nil, err
		}
		if due >= 0 {
			t.Deadlines = append(t.Deadlines, times[due])
			times = slices.Delete(times, due, due+1)
		}
		if !slices.ContainsFunc(times, isTime) {
			return nil, fmt.Errorf("row %d: subtask %.40q can run on no node; give it a time on one, or remove the row", row.Line, row.Cells[0])
		}
		t.Subtasks, t.Times = append(t.Subtasks, row.Cells[0]), append(t.Times, times)
	}
	return t, nil
}

func isDeadlineHeading(cell string) bool {
	name, _, _ := strings.Cut(strings.ToLower(cell), "(")
	return strings.TrimSuffix(strings.TrimSpace(name), "s") == "deadline"
}

func isTotalHeading(cell string) bool {
	return slices.Contains([]string{"total", "totals", "sum", "grand total", "mean", "average"}, strings.ToLower(cell))
}

// checkHeader refuses the layouts that would otherwise lose a row or a column in silence, or gain one.
func checkHeader(header sheet.Row) error {
	cells := header.Cells
	if len(cells) < 2 {
		return fmt.Errorf("row %d has one column, where a header such as subtask,N1,N2 was expected; for one number a line, give the shape", header.Line)
	}
	numeric, counting := true, true
	seen := map[string]bool{}
	for i, cell := range cells[1:] {
		where := fmt.Sprintf("row %d, column %d", header.Line, i+2)
		value, err := strconv.ParseFloat(strings.Replace(cell, ",", ".", 1), 64)
		numeric = numeric && (err == nil || cell == "")
		counting = counting && (value == float64(i) || value == float64(i+1))
		if isDeadlineHeading(cell) {
			cell = "deadline"
		}
		switch {
		case numeric && !counting:
		case cell == "":
			return fmt.Errorf("%s: a node has no name; name it, or remove the column", where)
		case seen[cell]:
			return fmt.Errorf("%s: %.40q is in the header twice; give each node its own name", where, cell)
		case isTotalHeading(cell):
			return fmt.Errorf("%s: %q is no node; remove the column", where, cell)
		}
		seen[cell] = true
	}
	if numeric && !counting {
		return fmt.Errorf("row %d holds times, where a header was expected; put a row such as subtask,N1,N2 above it", header.Line)
	}
	return nil
}

var subtaskHeading = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^$|task|job|name|item|index|id$|^#`) })

// namesAreTimes reports whether the first column seems to be a node: its heading does not speak of
// subtasks, and it holds numbers that do not count the rows.
func namesAreTimes(s *sheet.Sheet) bool {
	if subtaskHeading().MatchString(s.Header.Cells[0]) {
		return false
	}
	counting := true
	for i, row := range s.Rows {
		text, _ := s.Number(row.Cells[0]) // An ambiguous number comes back empty, which is a time too.
		t, err := parseTime(text)
		if err != nil {
			return false
		}
		counting = counting && (t == float64(i) || t == float64(i+1))
	}
	return !counting
}

func readRow(s *sheet.Sheet, row sheet.Row) ([]float64, error) {
	header := s.Header.Cells
	if len(row.Cells) != len(header) {
		return nil, fmt.Errorf("row %d, column %d: the row has %d cells and the header has %d; keep an empty cell, or write inf, where a subtask cannot run",
			row.Line, min(len(row.Cells), len(header))+1, len(row.Cells), len(header))
	}
	if isTotalHeading(row.Cells[0]) {
		return nil, fmt.Errorf("row %d, column 1: %q is no subtask; remove the row", row.Line, row.Cells[0])
	}
	times := make([]float64, len(header)-1)
	for i, cell := range row.Cells[1:] {
		text, err := s.Number(cell)
		if err == nil {
			times[i], err = parseTime(text)
		}
		if err != nil {
			return nil, fmt.Errorf("row %d, column %d (%.40q, %.40q): %w", row.Line, i+2, row.Cells[0], header[i+1], err)
		}
	}
	return times, nil
}

// parseTime quotes copies of its text, so that a caller's conversion from bytes need not allocate.
func parseTime(text string) (float64, error) {
	if text == "" {
		return math.Inf(1), nil
	}
	t, err := strconv.ParseFloat(text, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax) || math.IsNaN(t):
		return 0, fmt.Errorf("%.40q is not a number; write a time such as 12.5, with no unit, or inf where a subtask cannot run", strings.Clone(text))
	case t < 0:
		return 0, fmt.Errorf("%.40s is negative; write a time of 0 or more, or inf where a subtask cannot run", strings.Clone(text))
	case err != nil || t > MaxTime && !isNever(t):
		return 0, fmt.Errorf("%.40s is above the limit of %g; use a larger unit", strings.Clone(text), MaxTime)
	}
	return math.Abs(t), nil
}

func checkSize(subtasks, nodes, limit int) error {
	if subtasks < 1 || nodes < 1 {
		return fmt.Errorf("a matrix of %d by %d is empty; it needs a subtask and a node", subtasks, nodes)
	}
	if subtasks > limit/nodes {
		return fmt.Errorf("a matrix of %d by %d is above the limit of %d cells; plan it in parts", subtasks, nodes, limit)
	}
	return nil
}

// ReadList reads a matrix of that shape written one number a line, all the times of the first
// subtask first. Blank lines are skipped, and "inf" means that a subtask cannot run on a node.
func ReadList(r io.Reader, subtasks, nodes int) (Matrix, error) {
	if err := checkSize(subtasks, nodes, maxCells); err != nil {
		return nil, err
	}
	var m Matrix
	var row []float64
	lines := bufio.NewScanner(sheet.Text(r))
	for line := 1; lines.Scan(); line++ {
		text := strings.TrimSpace(string(lines.Bytes()))
		if text == "" {
			continue
		}
		if len(m) == subtasks {
			return nil, fmt.Errorf("line %d: more numbers than the %d of a %dx%d matrix; check the shape", line, subtasks*nodes, subtasks, nodes)
		}
		t, err := parseTime(text)
		if err != nil {
			return nil, fmt.Errorf("line %d (row %d, column %d): %w", line, len(m)+1, len(row)+1, err)
		}
		if row = append(row, t); len(row) == nodes {
			if !slices.ContainsFunc(row, isTime) {
				return nil, fmt.Errorf("line %d (row %d): %w; give it a time on one", line, len(m)+1, &NowhereError{len(m)})
			}
			m, row = append(m, row), make([]float64, 0, nodes)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, errors.New("a line is too long to be a number; write one number a line")
	} else if lines.Err() != nil {
		return nil, lines.Err()
	}
	if len(m) < subtasks {
		return nil, fmt.Errorf("row %d, column %d: the file ends after %d numbers, and a %dx%d matrix has %d; check the shape",
			len(m)+1, len(row)+1, len(m)*nodes+len(row), subtasks, nodes, subtasks*nodes)
	}
	return m, nil
}
