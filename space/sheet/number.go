package sheet

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A number may be followed by a unit or an exponent.
const tail = `(\s*[A-Za-z][A-Za-z/0-9+-]*)?$`

var (
	groupedByComma = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?` + tail) })
	groupedByPoint = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?` + tail) })
	groupedBySpace = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^-?[1-9]\d{0,2}([ '\x{a0}\x{202f}]\d{3})+([.,]\d+)?` + tail)
	})
	plainComma = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^-?\d+,\d+` + tail) })
	plainPoint = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^-?\d+\.\d+` + tail) })

	dropSpaces   = strings.NewReplacer(" ", "", "'", "", "\u00a0", "", "\u202f", "")
	commaToPoint = strings.NewReplacer(".", "", ",", ".")
)

// decimalMarks records which marks the unambiguous numbers of a sheet use.
type decimalMarks struct{ point, comma bool }

// readings says under which decimal marks a cell is a number.
func readings(cell string) decimalMarks {
	return decimalMarks{
		point: plainPoint().MatchString(cell) || groupedByComma().MatchString(cell),
		comma: plainComma().MatchString(cell) || groupedByPoint().MatchString(cell),
	}
}

// Number rewrites a numeric cell with a decimal point and no grouping, and leaves
// any other cell as it is. A number such as 1,234 is read as the rest of the
// sheet writes decimals, and is an error when that does not settle it.
func (s *Sheet) Number(cell string) (string, error) {
	if strings.ContainsAny(cell, " '\u00a0\u202f") && groupedBySpace().MatchString(cell) {
		return strings.Replace(dropSpaces.Replace(cell), ",", ".", 1), nil
	}
	if !strings.Contains(cell, ",") && (!strings.Contains(cell, ".") || !s.decimalMarks().comma) {
		return cell, nil
	}
	marks := readings(cell)
	if marks.point && marks.comma {
		marks = s.decimalMarks()
		if marks.point == marks.comma {
			return "", fmt.Errorf("%q could hold a decimal mark or a thousands mark; write decimals with a point, and no thousands mark", cell)
		}
	}
	switch {
	case marks.comma:
		return commaToPoint.Replace(cell), nil
	case marks.point:
		return strings.ReplaceAll(cell, ",", ""), nil
	}
	return cell, nil
}

func (s *Sheet) decimalMarks() decimalMarks {
	if s.marks == nil {
		s.marks = &decimalMarks{}
		// Most sheets have no comma in any cell, and are spared the patterns.
		s.marks.comma = s.anyCell(func(cell string) bool {
			return strings.Contains(cell, ",") && readings(cell) == decimalMarks{comma: true}
		})
		s.marks.point = s.anyCell(func(cell string) bool {
			return strings.Contains(cell, ".") && readings(cell) == decimalMarks{point: true}
		})
	}
	return *s.marks
}

func (s *Sheet) anyCell(test func(cell string) bool) bool {
	return slices.ContainsFunc(s.Rows, func(row Row) bool { return slices.ContainsFunc(row.Cells, test) })
}
