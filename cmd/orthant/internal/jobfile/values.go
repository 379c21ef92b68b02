package jobfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kballard/go-shellquote"

	"github.com/orthant/orthant/cmd/orthant/internal/document"
	"github.com/orthant/orthant/cmd/orthant/internal/notation"
	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/space"
)

var (
	quoted     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*"`) })
	curlyQuote = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[‘’“”]`) })
	// shellOnly is what a writer expects a shell to act on.
	shellOnly = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("[|&;<>$`*\n]") })
	// continued is a line that ends in a backslash which is not itself escaped.
	continued = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[^\\](\\\\)*\\[ \t]*\n`) })
	// laterVariable is a second KEY=VALUE, on a line of its own.
	laterVariable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\n\s*\w+=`) })
)

// command reads a list of arguments, or a line that is cut into words as a shell would.
func command(v document.Value) ([]string, error) {
	words, err := v.Texts()
	if err == nil && !v.IsList() {
		words, err = splitCommand(v, strings.TrimSpace(words[0]))
	}
	if err != nil {
		return nil, err
	}
	if len(words) == 0 || words[0] == "" {
		return nil, v.Errorf("the command is empty; name a program")
	}
	return words, nil
}

func splitCommand(v document.Value, line string) ([]string, error) {
	// YAML keeps the break before a line that is indented further, and there a backslash does its job.
	if len(continued().FindAllString(strings.Join(v.Folded(), "\n"), -1)) > strings.Count(line, "\\\n") {
		return nil, v.Errorf("YAML joins the command's lines itself, so a backslash at the end of one would put a space into the next word; remove it")
	}
	words, err := shellquote.Split(line)
	switch {
	case err != nil && v.Commented():
		return nil, v.Errorf(`YAML takes " #" for the start of a comment, even inside the command's quotes; write "command: |" with the command on the next line`)
	case err != nil:
		return nil, v.Errorf("the command has an %s", strings.ToLower(err.Error()))
	}
	bare := quoted().ReplaceAllString(line, "")
	if mark := curlyQuote().FindString(bare); mark != "" {
		return nil, v.Errorf("the command has the curly quote %s; retype it as a straight one", mark)
	}
	if v.Folded() != nil && strings.Contains(bare, "\n") {
		return nil, v.Errorf("YAML does not join a line that is blank or indented further than the first; indent the command's lines alike")
	}
	if mark := shellOnly().FindString(bare); mark != "" {
		return nil, v.Errorf("no shell runs the command, so %q would do nothing; write sh -c '...', or quote it", mark)
	}
	return words, nil
}

// errNoDashes is for a list whose dashes were left out, which YAML reads as one entry.
var errNoDashes = errors.New(`YAML reads these lines as one entry; start each with "- "`)

func globs(v document.Value) ([]string, error) {
	patterns, err := v.Texts()
	if err == nil && !v.IsList() && (v.Folded() != nil || strings.Contains(patterns[0], "\n")) {
		return nil, errNoDashes
	}
	return patterns, err
}

// requirement reads terms on a line, in a list, or as a mapping such as {cpu: 8}.
func requirement(v document.Value) (string, error) {
	terms, err := v.Entries(func(key, value string) string {
		switch {
		case strings.IndexAny(value, "<>=!") == 0:
			return key + value
		case strings.Contains(value, ","), strings.Contains(value, " ") && space.CheckRequirement(key+"="+value) != nil:
			return key + `="` + value + `"`
		}
		return key + "=" + value
	})
	if err != nil {
		return "", err
	}
	text := strings.Join(terms, ",")
	return text, space.CheckRequirement(text)
}

func environment(v document.Value) ([]string, error) {
	entries, err := v.Entries(func(key, value string) string { return key + "=" + value })
	if err != nil {
		return nil, err
	}
	if !v.IsList() && !v.IsMapping() && (laterVariable().MatchString(strings.Join(v.Folded(), "\n")) || slices.ContainsFunc(entries, laterVariable().MatchString)) {
		return nil, errNoDashes
	}
	return notation.Environment(entries)
}

// someText is for keys where neither nothing nor a stray null should pass for a value.
func someText(v document.Value) (string, error) {
	if v.IsNullWord() {
		return "", errors.New("to YAML, null and ~ mean no value; leave the key out, or put the value in quotes")
	}
	text, err := v.Text()
	if err == nil && text == "" {
		err = errors.New("it is empty; leave the key out")
	}
	return text, err
}

func someEntries(v document.Value) ([]document.Value, error) {
	entries, err := v.Flat()
	if err == nil && len(entries) == 0 {
		err = errors.New("the list is empty; add an entry, or leave the key out")
	}
	return entries, err
}

func parseRetries(text string) (int, error) {
	retries, err := strconv.Atoi(text)
	if err != nil || retries < 0 {
		return 0, fmt.Errorf("%q is not a count; use 0 or more", text)
	}
	return retries, nil
}

func parsePolicy(text string) (string, error) {
	name := strings.ToLower(text)
	_, err := scheduler.ByName(name)
	return name, err
}
