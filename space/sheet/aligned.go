package sheet

import (
	"iter"
	"regexp"
	"slices"
	"sort"
	"strings"
	"sync"
	"unicode/utf8"
)

// titleLines is how far down the header of an aligned table may be.
const titleLines = 10

var wordPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"[^"]*"|[^\s\x{a0}]+`) })

// A span is text with its place in a line, counted in characters.
type span struct {
	text       string
	start, end int
}

func (s span) overlaps(other span) bool { return s.start < other.end && other.start < s.end }

// adjoins reports whether a single space separates s from the next span.
func (s span) adjoins(next span) bool { return next.start == s.end+1 }

// firstOverlap returns the index of the first heading that s overlaps, or -1.
func (s span) firstOverlap(headings []span) int {
	at := sort.Search(len(headings), func(i int) bool { return headings[i].end > s.start })
	if at == len(headings) || !s.overlaps(headings[at]) {
		return -1
	}
	return at
}

func join(words ...span) span {
	if len(words) == 1 {
		return words[0]
	}
	return span{strings.Join(texts(words), " "), words[0].start, words[len(words)-1].end}
}

// A line is one that has words, and is no rule.
type line struct {
	number int
	text   string
	words  []span
}

func splitLines(text string) iter.Seq[line] {
	return func(yield func(line) bool) {
		number := 0
		for text := range strings.Lines(text) {
			number++
			if strings.TrimSpace(text) != "" && !isRule(text) && !yield(line{number, text, splitWords(text)}) {
				return
			}
		}
	}
}

func splitWords(text string) (words []span) {
	offset, position := 0, 0
	for _, at := range wordPattern().FindAllStringIndex(text, -1) {
		start := position + utf8.RuneCountInString(text[offset:at[0]])
		offset, position = at[1], start+utf8.RuneCountInString(text[at[0]:at[1]])
		words = append(words, span{strings.Trim(text[at[0]:at[1]], `"`), start, position})
	}
	return words
}

// joinWords makes one span of each run of neighbours that belong together.
func joinWords(words []span, together func(a, b span) bool) (joined []span) {
	for len(words) > 0 {
		n := 1
		for n < len(words) && together(words[n-1], words[n]) {
			n++
		}
		joined, words = append(joined, join(words[:n]...)), words[n:]
	}
	return joined
}

// phrases cuts the line only at gaps of several spaces.
func (l line) phrases() []span { return joinWords(l.words, span.adjoins) }

func (l line) padded() bool { return len(l.phrases()) > 1 }

func (l line) hasNumber() bool {
	return slices.ContainsFunc(l.words, func(word span) bool { return strings.IndexAny(word.text, "0123456789") == 0 })
}

// under gives each heading the words below it, which keeps empty cells and cells with spaces.
// It returns nil unless every cell is flush with its heading, on the left or on the right.
func (l line) under(headings []span) []string {
	cells, column := make([]span, len(headings)), -1
	// A long cell has words that are under no heading.
	astray := func(s span) bool { return s.firstOverlap(headings) < 0 }
	for _, word := range joinWords(l.words, func(a, b span) bool { return a.adjoins(b) && (astray(a) || astray(b)) }) {
		switch at := word.firstOverlap(headings); {
		case at > column:
			column, cells[at] = at, word
		case column >= 0 && cells[column].adjoins(word):
			cells[column] = join(cells[column], word)
		default:
			return nil
		}
	}
	for i, cell := range cells {
		flush := cell.start == headings[i].start || cell.end == headings[i].end
		if cell.text != "" && (!flush || i+1 < len(headings) && cell.overlaps(headings[i+1])) {
			return nil
		}
	}
	return texts(cells)
}

// cells cuts a line by position if it is padded to line up, and else at its gaps.
func (l line) cells(headings []span) []string {
	placed := l.under(headings)
	switch phrases := l.phrases(); {
	case placed != nil && (len(phrases) > 1 || !slices.Contains(placed, "")):
		return placed
	case len(phrases) == len(headings):
		return texts(phrases)
	}
	return texts(l.words)
}

func texts(spans []span) []string {
	all := make([]string, len(spans))
	for i, s := range spans {
		all[i] = s.text
	}
	return all
}

// headings cuts a header. The rows tell whether "gpu model" is one heading or two.
func headings(header line, rows []line) []span {
	words := joinWords(header.words, func(_, next span) bool { return strings.IndexAny(next.text, "([") == 0 })
	if first := rows[0].words; len(first) == len(words)+1 && first[0].end < words[0].start {
		return append([]span{{}}, words...) // The corner above the rows' names is empty.
	}
	if header.padded() && !fills(rows, words) && fills(rows, header.phrases()) {
		return header.phrases()
	}
	return words
}

// fills reports whether all rows line up with the headings, and leave none without a cell.
func fills(rows []line, headings []span) bool {
	filled := make([]bool, len(headings))
	for _, row := range rows {
		cells := row.under(headings)
		if cells == nil {
			return false
		}
		for i, cell := range cells {
			filled[i] = filled[i] || cell != ""
		}
	}
	return !slices.Contains(filled, false)
}

// fits reports whether at least half of the rows have a cell for each heading.
func fits(header line, rows []line) bool {
	columns, fitting := headings(header, rows), 0
	for _, row := range rows {
		if len(row.cells(columns)) == len(columns) {
			fitting++
		}
	}
	return len(columns) > 1 && 2*fitting >= len(rows)
}

// isTitle reports whether l is prose or a date, above a padded header that happens to have as many words.
func (l line) isTitle(next line) bool {
	return !l.padded() && next.padded() && !next.hasNumber() && next.under(l.words) == nil
}

// isSeparated reports whether the separator cuts the line into cells. In a row of an aligned
// table it is part of a later value instead, such as 0,5 or a list of features.
func (l line) isSeparated(separator string) bool {
	if !strings.Contains(l.text, separator) {
		return false
	}
	if separator == "\t" || len(l.words) < 2 || strings.Contains(l.words[0].text, separator) || slices.Contains(texts(l.words), separator) {
		return true
	}
	return !l.hasNumber() && (!l.padded() || strings.Contains(l.text, separator+" "))
}

// alignedHeader returns the index of the header of a table whose columns are set apart by
// spaces, or -1 if the lines are better read with the separator, or as one column.
func alignedHeader(lines []line, separator string) int {
	separated := func(l line) bool { return l.isSeparated(separator) }
	for at, header := range lines[:max(0, min(titleLines, len(lines)-1))] {
		rows := lines[at+1:]
		switch {
		case slices.ContainsFunc(rows, separated):
			return -1
		case strings.Contains(header.text, separator):
			if !rows[0].padded() || rows[0].hasNumber() {
				return -1 // This is the header, and not a title with a comma.
			}
		case !fits(header, rows) || header.isTitle(rows[0]) || len(rows[0].words) == 1:
		case at > 0 && len(lines[at-1].words) == 1 && !header.padded() && !rows[0].padded():
			return -1 // One column, whose values have spaces.
		case at > 0 && header.hasNumber() && len(lines[at-1].words) > 1 && !lines[at-1].hasNumber():
			return at - 1 // These are rows, which agree with each other but not with their header.
		default:
			return at
		}
	}
	return -1
}

// readAligned returns the header and rows of an aligned table, or nil if the text is not one.
func readAligned(text string, separator rune) (rows []Row) {
	var sample []line
	for l := range splitLines(text) {
		if sample = append(sample, l); len(sample) == sampleRows {
			break
		}
	}
	at := alignedHeader(sample, string(separator))
	if at < 0 {
		return nil
	}
	header, columns := sample[at], headings(sample[at], sample[at+1:])
	for l := range splitLines(text) {
		cells := l.cells(columns)
		if slices.EqualFunc(l.words, header.words, func(a, b span) bool { return a.text == b.text }) {
			cells = texts(columns)
		}
		if row := (Row{Line: l.number, Cells: cells}); l.number >= header.number && filledWidth(row) > 0 {
			rows = append(rows, row)
		}
	}
	return rows
}
