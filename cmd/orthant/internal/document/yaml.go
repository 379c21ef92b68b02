package document

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// Error is a fault at a line.
type Error struct {
	Line int
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// Value is a part of a YAML document. A scalar is kept as written, so that
// 12.10, 007 and "no" stay what they are.
type Value struct {
	node *yaml.Node
	file *file
}

// file is what the values of one document share.
type file struct {
	// written has the nodes whose text in the file tells more than their value does.
	written map[*yaml.Node]writing
	notes   []*Error
	// spliced counts the entries that aliases have put into lists, since a few lines can stand for billions.
	spliced int
}

// Parse reads one YAML document. An empty file gives an empty Value.
func Parse(r io.Reader) (Value, error) {
	text, err := ReadText(r)
	if err != nil {
		return Value{}, err
	}
	found := Value{&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: 1}, &file{}}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			found.file.written, err = audit(text, found.node)
			return found, err
		} else if err != nil {
			return Value{}, syntaxError(err, text)
		}
		switch next := found.at(document.Content[0]); {
		case next.Empty():
		case !found.Empty():
			return Value{}, next.Errorf("a second document starts here; remove the --- above it")
		default:
			found = next
		}
	}
}

var tagInBrackets = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^[^#\n]*[\[{](.*[:,])? *!`) })

var (
	// leadingBraces is a value with no quotes that starts with the placeholder, as {}.txt does.
	leadingBraces = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?m)^[ \t]*(?:- +|(?:- +)?[\w-]+: +)(?:\[(?:[^\n'"#]*,)? *)?(\{\}[^\s,\]}]+)`)
	})
	unknownAnchor = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^unknown anchor '(.*)'`) })
)

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }

func syntaxError(err error, text string) error {
	problem := strings.TrimPrefix(err.Error(), "yaml: ")
	// For these two the parser gives the line on which the mapping began, or none.
	if at := leadingBraces().FindStringSubmatchIndex(text); at != nil && strings.Contains(problem, "did not find expected") {
		return &Error{lineAt(text, at[2]), fmt.Errorf("YAML takes a value that starts with {} for a mapping; put it in quotes, like %q", text[at[2]:at[3]])}
	}
	if name := unknownAnchor().FindStringSubmatch(problem); name != nil {
		if at := regexp.MustCompile(`(?m)^[^#\n]*[-:,[{] *\*` + regexp.QuoteMeta(name[1]) + `\b`).FindStringIndex(text); at != nil {
			problem = fmt.Sprintf("line %d: %s", lineAt(text, at[0]), problem)
		}
	}
	hint := "check the indentation there, and quote a value that holds braces or \": \", or starts with one of * ! & > | % @"
	switch {
	case strings.HasPrefix(strings.TrimSpace(text), "```"):
		hint = "remove the ``` lines around the text"
	case strings.Contains(problem, "escape"), strings.Contains(problem, "hexdecimal"):
		hint = "between double quotes a backslash starts an escape; use single quotes"
	case strings.Contains(problem, "unknown anchor"):
		hint = "a value that starts with * is an alias; put it in quotes, or define the anchor above it"
	case strings.Contains(text, "\n\t"):
		hint = "indent with spaces, not tabs"
	case strings.Contains(text, "\u00a0"):
		hint = "the file has a no-break space, as copying from a page leaves; retype it as a plain one"
	case tagInBrackets().MatchString(text):
		hint = "YAML takes a value that starts with ! for a tag; put it in quotes"
	}
	return fmt.Errorf("%s; %s", problem, hint)
}

// at returns another value of v's document.
func (v Value) at(node *yaml.Node) Value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Value{node, v.file}
}

// Notes lists the values read so far that YAML may have taken otherwise than their writer meant.
// They are not errors, since the same text is also written on purpose.
func (v Value) Notes() []string {
	const mostShown = 5
	var notes []string
	slices.SortStableFunc(v.file.notes, func(a, b *Error) int { return a.Line - b.Line })
	for i, note := range v.file.notes {
		if i == mostShown {
			return append(notes, fmt.Sprintf("and %d more such notes, from line %d on", len(v.file.notes)-i, note.Line))
		}
		notes = append(notes, note.Error())
	}
	return notes
}

// noteDoubt adds v's doubt to the notes, once however many aliases lead to it.
func (v Value) noteDoubt() {
	if written := v.file.written[v.node]; written.doubt != nil {
		v.file.notes = append(v.file.notes, &Error{v.node.Line, written.doubt})
		written.doubt = nil
		v.file.written[v.node] = written
	}
}

// Errorf makes an error at v's line.
func (v Value) Errorf(format string, args ...any) error {
	return &Error{v.node.Line, fmt.Errorf(format, args...)}
}

// Empty reports whether nothing was written.
func (v Value) Empty() bool { return v.node.ShortTag() == "!!null" && v.node.Value == "" }

// IsList reports whether v is a sequence.
func (v Value) IsList() bool { return v.node.Kind == yaml.SequenceNode }

// IsMapping reports whether v has keys.
func (v Value) IsMapping() bool { return v.node.Kind == yaml.MappingNode && len(v.node.Content) > 0 }

// IsNullWord reports whether v is a bare null or ~, which Text gives as written.
func (v Value) IsNullWord() bool { return isNullWord(v.node) }

// Commented reports whether a comment ends v, which is not in quotes.
func (v Value) Commented() bool { return v.file.written[v.node].commented }

// Folded returns the lines that YAML joined with spaces to make v, if there were several.
func (v Value) Folded() []string { return v.file.written[v.node].folded }

// Text returns a scalar that may be any text, so that only a note can catch a misreading.
func (v Value) Text() (string, error) {
	v.noteDoubt()
	return v.scalar()
}

func (v Value) scalar() (string, error) {
	switch {
	case v.IsList():
		return "", v.Errorf("one value is wanted here, not a list")
	case v.IsMapping():
		return "", v.Errorf(`one value is wanted here, not keys; quote text that holds braces or ": "`)
	case v.node.Kind == yaml.MappingNode:
		// YAML reads the bare placeholder as an empty mapping.
		return "{}", nil
	case v.node.Style&yaml.FoldedStyle != 0 && strings.Count(v.node.Value, "\n") == 1:
		// YAML ends the one long line with a line break, which no name or item should have.
		return strings.TrimSuffix(v.node.Value, "\n"), nil
	}
	return v.node.Value, nil
}

// Bool returns a yes or a no.
func (v Value) Bool() (bool, error) {
	switch strings.ToLower(v.node.Value) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, v.Errorf("%q is neither true nor false", v.node.Value)
}

// List returns the entries of a list. A lone value is a list of one.
func (v Value) List() []Value {
	if !v.IsList() {
		return []Value{v}
	}
	v.noteDoubt()
	values := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		values[i] = v.at(node)
	}
	return values
}

// Flat is List in which an alias of a list stands for that list's entries, as in [*common, extra].
func (v Value) Flat() ([]Value, error) { return v.appendFlat(nil, 0) }

func (v Value) appendFlat(values []Value, depth int) (_ []Value, err error) {
	const deepest, mostSpliced = 32, 2_000_000
	for i, entry := range v.List() {
		if !entry.IsList() || v.node.Content[i].Kind != yaml.AliasNode {
			values = append(values, entry)
			continue
		}
		if v.file.spliced += len(entry.node.Content); depth == deepest || v.file.spliced > mostSpliced {
			return nil, v.Errorf("the list holds itself, or its aliases add more than the limit of %d entries", mostSpliced)
		}
		if values, err = entry.appendFlat(values, depth+1); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// Texts returns a list of scalars.
func (v Value) Texts() ([]string, error) {
	entries, err := v.Flat()
	if err != nil {
		return nil, err
	}
	var texts []string
	for _, entry := range entries {
		text, err := entry.Text()
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

// Parsed makes a reader that stores a scalar after passing it through parse.
func Parsed[T any](into *T, parse func(string) (T, error)) func(Value) error {
	return func(v Value) error {
		text, err := v.scalar()
		if err == nil {
			*into, err = parse(text)
		}
		return err
	}
}

// Into makes a reader that stores what get returns.
func Into[T any](into *T, get func(Value) (T, error)) func(Value) error {
	return func(v Value) (err error) {
		*into, err = get(v)
		return err
	}
}

// Path resolves a path written in a file that lies in dir. A leading ~/ is the home folder.
func Path(dir, path string) string {
	if rest, found := strings.CutPrefix(path, "~/"); found {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// Version reads the optional key that says which format a file is in.
func Version(v Value) error {
	if text, err := v.scalar(); err != nil || text != "1" {
		return errors.New("this program reads version 1 only")
	}
	return nil
}
