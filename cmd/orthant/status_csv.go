package main

import (
	"cmp"
	"encoding/csv"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

// The parameters of a job stand between these two groups of columns.
var (
	csvIdentity = []string{"index", "task", "item"}
	csvOutcome  = []string{"state", "exit_code", "machine", "seconds", "cpu_seconds", "peak_mem", "cached", "cause"}
)

// writeCSV writes a row for each subtask.
func writeCSV(w io.Writer, subtasks []node.SubtaskStatus) error {
	parameters, out, onTerminal := parameterNames(subtasks), csv.NewWriter(w), isTerminal(w)
	write := func(cells []string) {
		for i := range cells {
			if cells[i] = asText(cells[i]); onTerminal {
				cells[i] = space.Printable(cells[i])
			}
		}
		_ = out.Write(cells) // Error reports it.
	}
	write(slices.Concat(csvIdentity, parameterHeadings(parameters), csvOutcome))
	for _, s := range subtasks {
		values, own := make([]string, len(parameters)), s.Params.Values()
		for i, name := range s.Params.Names() {
			values[slices.Index(parameters, name)] = own[i]
		}
		write(slices.Concat([]string{strconv.FormatInt(s.Index, 10), s.Task, s.Item}, values, outcomeCells(s)))
	}
	out.Flush()
	return out.Error()
}

// outcomeCells leaves empty what was not measured.
func outcomeCells(s node.SubtaskStatus) []string {
	var exit, seconds, cpu, mem string
	if s.ExitCode != nil {
		exit = strconv.Itoa(*s.ExitCode)
	}
	if s.Seconds > 0 {
		seconds = strconv.FormatFloat(s.Seconds, 'f', -1, 64)
	}
	if s.PeakMem > 0 {
		cpu, mem = strconv.FormatFloat(s.CPUSeconds, 'f', -1, 64), strconv.FormatInt(s.PeakMem, 10)
	}
	return []string{string(s.State), exit, cmp.Or(s.PeerName, s.Peer), seconds, cpu, mem, strconv.FormatBool(s.Cached), s.Cause}
}

// parameterNames lists the columns of all tasks, in the order in which they first appear.
func parameterNames(subtasks []node.SubtaskStatus) (names []string) {
	seen := map[string]bool{}
	for _, s := range subtasks {
		for _, name := range s.Params.Names() {
			if !seen[name] {
				seen[name], names = true, append(names, name)
			}
		}
	}
	return names
}

// parameterHeadings puts "param_" before a name that a fixed column has.
func parameterHeadings(names []string) []string {
	fixed, headings := slices.Concat(csvIdentity, csvOutcome), slices.Clone(names)
	for i, name := range names {
		if !slices.Contains(fixed, name) {
			continue
		}
		for slices.Contains(headings, name) {
			name = "param_" + name
		}
		headings[i] = name
	}
	return headings
}

var (
	formulaStart = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([\t\r]|\s*[-=+@])`) })
	plainNumber  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`) })
)

// asText puts an apostrophe before a cell that a spreadsheet would take for a formula.
func asText(cell string) string {
	if strings.ContainsAny(cell, "-=+@\t\r") && formulaStart().MatchString(cell) && !plainNumber().MatchString(cell) {
		return "'" + cell
	}
	return cell
}
