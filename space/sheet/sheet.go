// Package sheet reads tables and text as people and spreadsheets save them: any
// common separator or line ending, columns aligned with spaces, a byte-order mark,
// blank rows, rules and borders, a title above the header, decimal commas.
package sheet

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxBytes = 256 << 20
	// sampleRows is how many rows decide the separator.
	sampleRows = 100
	// A comma comes after the other common separators, since it may also be a decimal mark.
	separators = "\t;,|│"
)

// Row is one row that has something in it. Its cells are trimmed.
type Row struct {
	// Line counts from 1, as an editor does.
	Line  int
	Cells []string
}

// Cell returns the cell of a column, or "" past the end of the row.
func (r Row) Cell(column int) string {
	if column >= len(r.Cells) {
		return ""
	}
	return r.Cells[column]
}

// Sheet is a table. Rows keep their own width, so that a caller can refuse ragged ones.
type Sheet struct {
	Header Row
	Rows   []Row

	marks *decimalMarks
}

// Text decodes a stream that starts with a byte-order mark, and passes any other through.
func Text(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

var lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read reads a whole table.
func Read(r io.Reader) (*Sheet, error) { return read(r, maxBytes) }

func read(r io.Reader, limit int) (*Sheet, error) {
	text, err := decode(r, limit)
	if err != nil {
		return nil, err
	}
	return parse(text)
}

func decode(r io.Reader, limit int) (string, error) {
	data, err := io.ReadAll(io.LimitReader(Text(r), int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(data) > limit {
		return "", fmt.Errorf("the file is larger than the limit of %d MiB", limit>>20)
	}
	text := lineEndings.Replace(string(data))
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return "", errors.New("the file is not UTF-8 text; save it as CSV in UTF-8")
	}
	return text, nil
}

func parse(text string) (_ *Sheet, err error) {
	separator := separatorOf(text)
	rows := readAligned(text, separator)
	if rows == nil {
		if rows, err = readRows(text, separator, -1); err != nil {
			return nil, err
		}
	}
	if len(rows) == 0 {
		return nil, errors.New("the file is empty")
	}
	rows = dropEmptyMargins(rows)
	// A title has text in its first cell alone; so has every row of a one-column table.
	rows = rows[max(0, slices.IndexFunc(rows, func(row Row) bool { return filledWidth(row) > 1 })):]
	return newSheet(rows), nil
}

func newSheet(rows []Row) *Sheet {
	table := &Sheet{Header: rows[0], Rows: rows[1:]}
	table.trimToHeader()
	return table
}

// separatorOf picks the separator that cuts the most rows to one width.
func separatorOf(text string) rune {
	best, bestRows := ',', 0
	for _, separator := range separators {
		rows, _ := readRows(text, separator, sampleRows)
		rowsOfWidth := map[int]int{}
		for _, row := range rows {
			width := len(row.Cells)
			if rowsOfWidth[width]++; width > 1 && rowsOfWidth[width] > bestRows {
				best, bestRows = separator, rowsOfWidth[width]
			}
		}
	}
	return best
}

func readRows(text string, separator rune, most int) ([]Row, error) {
	return readRecords(text, separator, most, func(row Row) bool { return filledWidth(row) > 0 && !row.isRule(separator) })
}

func readRecords(text string, separator rune, most int, keep func(Row) bool) ([]Row, error) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord = separator, -1
	reader.TrimLeadingSpace = separator != '\t'
	var rows []Row
	for len(rows) != most {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return rows, fmt.Errorf("%w; check the quotes there", err)
		}
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		line, _ := reader.FieldPos(0)
		if row := (Row{Line: line, Cells: cells}); keep(row) {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

var (
	onlyDrawing = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("^[\\s|+:]*[-=`─-╿][-=`─-╿\\s|+:]*$") })
	// One or two dashes by themselves stand for a missing value.
	longStroke = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\S{3}`) })
)

// isRule reports whether a line only draws: dashes under a header, a border, or the fence of a Markdown block.
func isRule(text string) bool {
	return onlyDrawing().MatchString(text) && longStroke().MatchString(text)
}

func (r Row) isRule(separator rune) bool {
	if r.Cells[0] != "" && !onlyDrawing().MatchString(r.Cells[0]) {
		return false // This spares nearly every row the joining.
	}
	if separator != '|' {
		separator = ' '
	}
	return isRule(strings.Trim(strings.Join(r.Cells, string(separator)), "|"))
}

func filledWidth(row Row) int {
	width := len(row.Cells)
	for width > 0 && row.Cells[width-1] == "" {
		width--
	}
	return width
}

// dropEmptyMargins removes columns on the left that are empty in every row.
func dropEmptyMargins(rows []Row) []Row {
	margin := len(rows[0].Cells)
	for _, row := range rows {
		margin = min(margin, slices.IndexFunc(row.Cells, func(cell string) bool { return cell != "" }))
	}
	for i := range rows {
		rows[i].Cells = rows[i].Cells[margin:]
	}
	return rows
}

// trimToHeader removes the empty cells that trailing separators leave.
func (s *Sheet) trimToHeader() {
	width := filledWidth(s.Header)
	s.Header.Cells = s.Header.Cells[:width]
	for i, row := range s.Rows {
		s.Rows[i].Cells = row.Cells[:min(len(row.Cells), max(width, filledWidth(row)))]
	}
}
