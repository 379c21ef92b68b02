package format

import (
	"strings"

	"github.com/orthant/orthant/node"
)

// Item writes what tells a subtask from the others of its task: its item and its parameters, cut short if they are long.
func Item(s node.SubtaskStatus) string {
	const longest = 60
	names, values := s.Params.Names(), s.Params.Values()
	if len(names) == 0 {
		return s.Item
	}
	var words []string
	if s.Item != "" {
		words = append(words, s.Item)
	}
	for i, name := range names {
		words = append(words, name+"="+values[i])
	}
	text := []rune(strings.Join(words, " "))
	if len(text) > longest {
		return string(text[:longest-1]) + "…"
	}
	return string(text)
}

// Upstream writes what a task waits for, as "each of count; all of index, fetch". It is empty if there is nothing.
func Upstream(forEach string, after []string) string {
	var parts []string
	if forEach != "" {
		parts = append(parts, "each of "+forEach)
	}
	if len(after) > 0 {
		parts = append(parts, "all of "+strings.Join(after, ", "))
	}
	return strings.Join(parts, "; ")
}

// Changed writes the parts of a cache key that changed, as "its command and inputs changed".
func Changed(parts []string) string {
	last := len(parts) - 1
	if last > 0 {
		return "its " + strings.Join(parts[:last], ", ") + " and " + parts[last] + " changed"
	}
	return "its " + strings.Join(parts, "") + " changed"
}

// Outcome is Counts that also says how many results are those of an earlier job.
func Outcome(job node.JobStatus) string {
	cached := 0
	for _, stage := range job.Stages {
		cached += stage.Cached
	}
	return countsOf(job.Counts, cached)
}

// Stage writes how far a task of a pipeline is.
func Stage(s node.Stage) string { return countsOf(s.Counts, s.Cached) }
