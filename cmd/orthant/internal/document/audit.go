package document

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// writing is what the text of a file says about a node, beyond its value.
type writing struct {
	// doubt says how YAML's reading may differ from what was meant.
	doubt     error
	commented bool
	folded    []string
}

// auditor compares each node with the text that it came from. YAML gives a meaning to
// many characters that commands and requirements also use, and drops them from the value.
type auditor struct {
	cursor
	aliased map[*yaml.Node]bool
	written map[*yaml.Node]writing
}

// audit refuses what YAML has surely misread, and records what it may have.
func audit(text string, top *yaml.Node) (map[*yaml.Node]writing, error) {
	a := &auditor{cursor{rest: text, line: 1, column: 1}, map[*yaml.Node]bool{}, map[*yaml.Node]writing{}}
	a.findAliases(top)
	return a.written, a.visit(top, false)
}

func (a *auditor) findAliases(node *yaml.Node) {
	if node.Alias != nil {
		a.aliased[node.Alias] = true
	}
	for _, child := range node.Content {
		a.findAliases(child)
	}
}

var (
	// harmlessTags leave a value as it is written.
	harmlessTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!timestamp", "!!seq", "!!map", "!!merge"}
	// The parser keeps no trace of a lone !, so it is found in the text.
	loneTag    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(&\S+\s+)?!(\s|$)`) })
	properties = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([&!]\S*\s+){1,2}`) })
	comment    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[ \t]+#`) })
	// tightComment looks like one more word of the value, as in "issue #12".
	tightComment = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^ (#[^\s#]\S*)`) })
	colon        = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\s*:`) })
)

func (a *auditor) visit(node *yaml.Node, afterKey bool) error {
	if node.Style&yaml.TaggedStyle != 0 && !slices.Contains(harmlessTags, node.Tag) && (node.Tag != "!!null" || node.Value != "") {
		return tagError(node, node.Tag)
	}
	if node.Kind == yaml.ScalarNode {
		return a.scalar(node, afterKey)
	}
	inBrackets := node.Style&yaml.FlowStyle != 0
	var commas commaSpacing
	for i, child := range node.Content {
		if inBrackets {
			after, plain := a.afterPlain(child)
			if plain && node.Kind == yaml.MappingNode && i%2 == 0 && !colon().MatchString(after) {
				return &Error{child.Line, fmt.Errorf(`%q has no value; inside { }, write "key: value" with the space, and quote a value that holds a comma`, child.Value)}
			}
			commas.add(child.Value, after, strings.HasSuffix(a.passed, ", "))
		}
		if err := a.visit(child, node.Kind == yaml.MappingNode && i%2 == 1); err != nil {
			return err
		}
	}
	if commas.spaced && commas.tightAfter != "" {
		a.written[node] = writing{doubt: fmt.Errorf("inside [ ], the comma after %q ends the entry; quote an entry that holds a comma", commas.tightAfter)}
	}
	return nil
}

func tagError(node *yaml.Node, tag string) error {
	return &Error{node.Line, fmt.Errorf("YAML takes %s for a tag, and drops it from the value; put the value in quotes, like %q", tag, strings.TrimSpace(tag+" "+node.Value))}
}

// commaSpacing finds the odd comma in a list like [cut, -f1,2]. In [a,b,c] none is odd.
type commaSpacing struct {
	spaced     bool
	tightAfter string
}

func (c *commaSpacing) add(entry, after string, spaceBefore bool) {
	c.spaced = c.spaced || spaceBefore
	if c.tightAfter == "" && len(after) > 1 && after[0] == ',' && !strings.ContainsRune(" \t\n\"'", rune(after[1])) {
		c.tightAfter = entry
	}
}

// afterPlain returns the text that follows a scalar on one line with no quotes.
func (a *auditor) afterPlain(node *yaml.Node) (after string, plain bool) {
	text := a.textAt(node)
	if node.Kind != yaml.ScalarNode || !isPlain(node) {
		return "", false
	}
	if after, plain = strings.CutPrefix(text[len(properties().FindString(text)):], node.Value); !plain {
		return "", false
	}
	return after, true
}

func isPlain(node *yaml.Node) bool { return node.Style&^yaml.TaggedStyle == 0 }

func isNullWord(node *yaml.Node) bool { return node.ShortTag() == "!!null" && node.Value != "" }

// oddEscapes come from \a, \b, \f, \v, \0, \N, \_, \L and \P, which are far likelier part of a pattern or a path.
const oddEscapes = "\a\b\f\v\x00\u0085\u00a0\u2028\u2029"

func (a *auditor) scalar(node *yaml.Node, afterKey bool) error {
	text := a.textAt(node)
	idleAnchor := node.Anchor != "" && !a.aliased[node]
	switch {
	case loneTag().MatchString(text):
		return tagError(node, "!")
	case idleAnchor && node.Value == "" && isPlain(node):
		return &Error{node.Line, fmt.Errorf("YAML takes &%s for an anchor, which leaves no value; put the value in quotes", node.Anchor)}
	case node.Value == "" && len(text) > 1 && text[0] == '>' && '1' <= text[1] && text[1] <= '9':
		return &Error{node.Line, fmt.Errorf("YAML takes %[1]s for the start of a block of text; put the value in quotes, like %[1]q", text[:2])}
	}
	text = text[len(properties().FindString(text)):]
	var w writing
	var after string
	if node.Style&yaml.FoldedStyle != 0 {
		_, text, _ = strings.Cut(text, "\n")
	}
	if node.Style&(yaml.LiteralStyle|yaml.DoubleQuotedStyle|yaml.SingleQuotedStyle) == 0 {
		var written string
		if written, after = cutWords(text, node.Value); strings.Contains(written, "\n") {
			w.folded = strings.Split(written, "\n")
		}
		w.commented = isPlain(node) && comment().MatchString(after)
	}
	switch {
	case w.commented && tightComment().MatchString(after):
		w.doubt = fmt.Errorf("YAML takes %s for a comment, so the value is %.60q; put the value in quotes, or a space after the #", tightComment().FindStringSubmatch(after)[1], node.Value)
	case w.folded != nil && isPlain(node):
		w.doubt = fmt.Errorf(`YAML joins %d lines into the one value %.60q; if that is meant, start it with ">"`, len(w.folded), node.Value)
	case idleAnchor:
		w.doubt = fmt.Errorf("YAML takes &%s for an anchor, which nothing uses, so the value is %.60q; put it in quotes, or remove the anchor", node.Anchor, node.Value)
	case node.Style&yaml.DoubleQuotedStyle != 0 && strings.ContainsAny(node.Value, oddEscapes) && !strings.HasPrefix(text, `"`+node.Value):
		w.doubt = errors.New("between double quotes, YAML has turned a backslash and the next letter into a control character; single quotes keep them")
	case afterKey && isNullWord(node):
		w.doubt = fmt.Errorf("%s is kept as text; put it in quotes to say so, or write nothing for no value", node.Value)
	}
	if w.doubt != nil || w.commented || w.folded != nil {
		a.written[node] = w
	}
	return nil
}

// cutWords cuts text after the words of value, however they are spread over its lines.
func cutWords(text, value string) (written, after string) {
	const blank = " \t\n"
	if value != "" {
		text = strings.TrimLeft(text, blank)
	}
	after = text
	for word := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune(blank, r) }) {
		after = strings.TrimPrefix(strings.TrimLeft(after, blank), word)
	}
	return text[:len(text)-len(after)], after
}

// cursor finds nodes in the text. It only moves forwards, so a long line is read once.
type cursor struct {
	// passed is the text of the last move.
	passed, rest string
	line, column int
}

// textAt returns the text from where node starts.
func (c *cursor) textAt(node *yaml.Node) string {
	from := c.rest
	for c.rest != "" && (c.line < node.Line || c.line == node.Line && c.column < node.Column) {
		r, size := utf8.DecodeRuneInString(c.rest)
		c.rest, c.column = c.rest[size:], c.column+1
		if r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029' {
			c.line, c.column = c.line+1, 1
		}
	}
	c.passed = from[:len(from)-len(c.rest)]
	return c.rest
}
