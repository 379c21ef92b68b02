package sheet

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// wholeLine is a separator that no line has, and so reads one column.
const wholeLine = '\x1f'

// ReadValues reads a table whose cells may hold any text, so that the rows say little about its layout.
// Its header is the first line that has a heading which the caller expects. If there is none, it is
// laid out as by Read. Each row that is returned is as wide as the header.
func ReadValues(r io.Reader, expected func(heading string) bool) (*Sheet, error) {
	text, err := decode(r, maxBytes)
	if err != nil {
		return nil, err
	}
	var table *Sheet
	line, separator := findHeading(text, expected)
	if line == 0 {
		if table, err = parse(text); err != nil {
			return nil, err
		}
		if len(table.Header.Cells) == 1 {
			line, separator = findHeading(text, func(heading string) bool { return heading == table.Header.Cells[0] })
		}
	}
	if line > 0 {
		if table, err = readFrom(text, line, separator); err != nil {
			return nil, err
		}
	}
	if len(table.Header.Cells) > 1 {
		// Files joined end to end repeat their header.
		table.Rows = slices.DeleteFunc(table.Rows, func(row Row) bool { return slices.Equal(row.Cells, table.Header.Cells) })
	}
	return table, table.checkWidths()
}

// findHeading returns the first line that has an expected heading, or 0, and the separator that cuts it out.
func findHeading(text string, expected func(heading string) bool) (int, rune) {
	tried := 0
	for l := range splitLines(text) {
		for _, separator := range string(wholeLine) + separators {
			if rows, _ := readRows(l.text, separator, 1); len(rows) == 1 && slices.ContainsFunc(rows[0].Cells, expected) {
				return l.number, separator
			}
		}
		if tried++; tried == sampleRows {
			break
		}
	}
	return 0, 0
}

// readFrom reads a table whose header is on a given line.
func readFrom(text string, line int, separator rune) (*Sheet, error) {
	// The title's lines are emptied, so that the others keep their numbers.
	text = strings.Repeat("\n", line-1) + strings.SplitN(text, "\n", line)[line-1]
	rows, err := readRecords(text, separator, -1, func(row Row) bool { return filledWidth(row) > 0 })
	if err != nil {
		return nil, err
	}
	header := rows[0]
	rows = slices.DeleteFunc(rows, func(row Row) bool { return row.onlyDraws(header, separator) })
	if separator == wholeLine {
		if err := checkOneColumn(text, rows); err != nil {
			return nil, err
		}
	}
	return newSheet(dropEmptyMargins(rows)), nil
}

// onlyDraws tells a border or an underline from a row whose values are dashes.
func (r Row) onlyDraws(header Row, separator rune) bool {
	asLong := func(a, b string) bool { return utf8.RuneCountInString(a) == utf8.RuneCountInString(b) }
	return r.isRule(separator) && (separator == '|' || separator == '│' || len(r.Cells) != len(header.Cells) ||
		r.Cells[0] == "```" || r.Line == header.Line+1 && slices.EqualFunc(r.Cells, header.Cells, asLong))
}

var decimalComma = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[-+]?[\d.]+,\d+([eE][-+]?\d+)?$`) })

// checkOneColumn refuses a row that a spreadsheet would not have saved as one cell.
func checkOneColumn(text string, rows []Row) error {
	lines := strings.Split(text, "\n")
	for _, row := range rows[1:] {
		if line := strings.TrimSpace(lines[row.Line-1]); line[0] != '"' && strings.ContainsAny(line, ",\t") && !decimalComma().MatchString(line) {
			return fmt.Errorf("line %d has several cells, and the header on line %d has one; name each column, or put the value in double quotes", row.Line, rows[0].Line)
		}
	}
	return nil
}

func (s *Sheet) checkWidths() error {
	for _, row := range s.Rows {
		switch width := len(s.Header.Cells); {
		case len(row.Cells) < width:
			return fmt.Errorf("line %d ends before the column %q; give each row a cell for each column, or remove the line", row.Line, s.Header.Cells[len(row.Cells)])
		case len(row.Cells) > width:
			return fmt.Errorf("line %d has %d cells, and the header on line %d names only %d; name each column, or put a value that holds the separator in double quotes",
				row.Line, len(row.Cells), s.Header.Line, width)
		}
	}
	return nil
}
