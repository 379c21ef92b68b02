//go:build linux

package e2e

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type stagedStatus struct {
	Job, State string
	Subtasks   []struct {
		State, Cause string
		Attempts     int
		Cached       bool
		Params       map[string]string
	}
}

// states has a word for each subtask: "cached", or else its state.
func (s stagedStatus) states() string {
	var states []string
	for _, subtask := range s.Subtasks {
		if subtask.Cached {
			subtask.State = "cached"
		}
		states = append(states, subtask.State)
	}
	return strings.Join(states, " ")
}

// study is a folder with samples and a reference, from which a test submits to a machine's peer.
type study struct {
	*machine
}

func newStudy(t *testing.T, peer *machine) study {
	s := study{&machine{tb: t, home: t.TempDir(), dir: peer.dir}}
	for name, text := range map[string]string{
		"samples.csv": "sample,factor\n007,0.10\nb c,2\n", "reads/007.txt": "seven\n", "reads/b c.txt": "eight\n", "reference/genes": "genes\n",
	} {
		must(t, os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
		write(t, s.path(name), text)
	}
	return s
}

// runStages runs three stages, each of the first two on its own machine. The first begins with some shell text, and the last is a command.
func (s study) runStages(first, last string, flags ...string) *process {
	write(s.tb, s.path("job.yaml"), `
tasks:
  - name: count
    need: name=a
    table: samples.csv
    inputs: ["reads/{sample}.txt"]
    shared: [reference]
    command: sh -c '`+first+`; cat reference/genes reads/* > counts.txt'
    outputs: [counts.txt]
    temporary: true
  - name: scale
    need: name=b
    for_each: count
    command: sh -c 'echo {factor} $(cat counts.txt) > scaled.txt'
    outputs: [scaled.txt]
  - name: merge
    after: [scale]
    command: sh -c '`+last+`'
`)
	return s.orthant(append([]string{"run", "-f", "job.yaml", "--json", "--results", "out"}, flags...)...)
}

const (
	mergeAll = "cat scale/*/scaled.txt"
	merged   = "0.10 genes seven\n2 genes eight\n"
)

func TestPipelines(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "name=a", "name=b", "name=c")
	for name, test := range map[string]func(*testing.T, study){
		"each item sees only its own input":       eachItemSeesItsOwn,
		"temporary files reach only the next":     temporaryFilesStayBehind,
		"a failure stops only its branch":         failureStopsItsBranch,
		"the cache runs only what changed":        cacheRunsWhatChanged,
		"no more run at once than the job allows": maxRunningHolds,
		"values stay text":                        valuesStayText,
		"a fault exits 2 before anything runs":    faultsExit2,
	} {
		t.Run(name, func(t *testing.T) { test(t, newStudy(t, f.peers[2])) })
	}
}

func eachItemSeesItsOwn(_ *testing.T, s study) {
	printsLines(shellLine(s.machine, `find ./reads -type f | orthant run --each - --input {} -- find . -type f`), "./reads/007.txt", "./reads/b c.txt")
	printsLines(shellLine(s.machine, `orthant run --table - --grid n=1,2 --input 'reads/{sample}.txt' -- sh -c 'echo $ORTHANT_INDEX {n} reads/*' < samples.csv`),
		"1 1 reads/007.txt", "2 2 reads/007.txt", "3 1 reads/b c.txt", "4 2 reads/b c.txt")
}

func temporaryFilesStayBehind(t *testing.T, s study) {
	status := decode[stagedStatus](s.runStages("true", mergeAll).exits(0))
	holdsText(t, s.path("out", "5", "stdout"), merged)
	holdsText(t, s.path("out", "4", "scaled.txt"), "2 genes eight\n")
	if _, err := os.Stat(s.path("out", "1", "counts.txt")); err == nil {
		t.Error("a temporary file is among the results")
	}
	if got := status.Subtasks[2].Params; got["sample"] != "007" || got["factor"] != "0.10" {
		t.Errorf("the second stage has the parameters %v", got)
	}
	shows(s.orthant("status", status.Job), "each of count", "all of scale", "sample=007 factor=0.10")
}

func shows(p *process, texts ...string) {
	p.tb.Helper()
	for _, text := range texts {
		if !strings.Contains(p.exits(0).output(), text) {
			p.tb.Errorf("stdout lacks %q: %s", text, p)
		}
	}
}

func failureStopsItsBranch(t *testing.T, s study) {
	mended := scratch(t)
	status := decode[stagedStatus](s.runStages("[ {sample} = 007 -o -e "+mended+" ] || exit 7", mergeAll).exits(1, "sample=b c"))
	if got := status.states(); got != "done failed done cancelled cancelled" || status.State != "failed" || !strings.Contains(status.Subtasks[3].Cause, "count") {
		t.Fatalf("%+v", status)
	}
	write(t, mended, "")
	status = decode[stagedStatus](s.orthant("retry", status.Job, "--json", "--results", "out").exits(0))
	holdsText(t, s.path("out", "5", "stdout"), merged)
	if status.Subtasks[0].Attempts != 1 || status.Subtasks[2].Attempts != 1 {
		t.Errorf("the branch that had succeeded ran again: %+v", status)
	}
}

func cacheRunsWhatChanged(t *testing.T, s study) {
	runs := scratch(t)
	first, last := "echo ran >> "+runs, mergeAll+" | sort -r"
	s.runStages(first, mergeAll, "--cache").exits(0)
	shows(s.runStages(first, last, "--cache", "--dry-run", "--json=false"), "each of count", "# cached", "1 subtask to run, 4 cached")
	status := decode[stagedStatus](s.runStages(first, last, "--cache").exits(0, "5 done (4 cached)"))
	if got := status.states(); got != "cached cached cached cached done" || len(words(runs)) != 2 {
		t.Errorf("the subtasks are %s, and the first stage ran %d times", got, len(words(runs)))
	}
	holdsText(t, s.path("out", "5", "stdout"), "2 genes eight\n0.10 genes seven\n")
	shows(s.orthant("status", status.Job), "ran again, as its command changed")

	write(t, s.path("reads", "007.txt"), "nine\n")
	if got := decode[stagedStatus](s.runStages(first, last, "--cache").exits(0)).states(); got != "done cached done cached done" {
		t.Errorf("with one input changed, the subtasks are %s", got)
	}
}

func maxRunningHolds(t *testing.T, s study) {
	log := scratch(t)
	s.orthant("run", "--array", "1-8", "--max-running", "2", "--", "sh", "-c", fmt.Sprintf("echo 1 >> %s; sleep 0.1; echo -1 >> %[1]s", log)).exits(0)
	running, most := 0, 0
	for _, change := range numbers(words(log)) {
		running += change
		most = max(most, running)
	}
	if most < 1 || most > 2 {
		t.Errorf("%d ran at once", most)
	}
}

func valuesStayText(t *testing.T, s study) {
	mark := scratch(t)
	values := []string{"$(touch " + mark + ")", "'; touch " + mark + "; '", "../x", "=1+1", "{v}", "1,5", "---"}
	write(t, s.path("values.csv"), "v\n"+strings.Join(values, "\n"))
	job := decode[stagedStatus](s.orthant("run", "--table", "values.csv", "--env", "V={v}", "--json", "--results", "out", "--",
		"sh", "-c", `printf '%s|' {v} "{v}" '{v}' "$V" "$1"`, "sh", "{v}").exits(0)).Job
	rows, err := csv.NewReader(strings.NewReader(s.orthant("status", job, "--csv").exits(0).output())).ReadAll()
	must(t, err)
	for i, value := range values {
		holdsText(t, s.path("out", fmt.Sprint(i+1), "stdout"), strings.Repeat(value+"|", 5))
		if cell := rows[i+1][slices.Index(rows[0], "v")]; strings.ContainsAny(cell[:1], "=+-@") || cell != value && cell != "'"+value {
			t.Errorf("%q is %q in the CSV", value, cell)
		}
	}
	if _, err := os.Stat(mark); err == nil {
		t.Error("a value was run")
	}
}

func faultsExit2(t *testing.T, s study) {
	for name, text := range map[string]string{
		"cycle.yaml":   "command: echo ran\ntasks: [{name: a, after: b}, {name: b, for_each: a}]",
		"unknown.yaml": "command: echo ran\ntasks: [{name: a}, {name: b, after: [absent]}]",
		"twice.csv":    "dose,dose\n1,2\n", "ragged.csv": "a,b\n1,2\n3\n", "unnamed.csv": "a,,b\n1,2,3\n", "empty.csv": "a,b\n",
	} {
		write(t, s.path(name), text)
	}
	for line, want := range map[string]string{
		"-f cycle.yaml":                                    `"a" waits for "b" waits for "a"`,
		"-f unknown.yaml":                                  `no task "absent"`,
		"--table twice.csv echo":                           `line 1: the column "dose" is repeated`,
		"--table ragged.csv echo":                          "line 3",
		"--table unnamed.csv echo":                         "column 2 has no name",
		"--table empty.csv echo":                           "no rows",
		"--table samples.csv --grid factor=1 echo":         `"factor" is repeated`,
		"--table samples.csv --array 1 echo":               "--array and --table",
		"--table samples.csv echo {Sample}":                "write {sample}",
		"--grid s=007,lost --input reads/{s}.txt echo":     "subtask 2 (s=lost): cannot read input \"" + s.path("reads", "lost.txt"),
		"--grid s=../samples.csv --input reads/{s} echo":   "leads outside the work folder",
		"--table samples.csv --shared reads/{sample} echo": "make it an input",
		"--max-running 0 echo":                             "--max-running",
		"--checkpoint-every 1m echo":                       "a --checkpoint",
	} {
		if p := s.orthant(strings.Fields("run "+line)...).exits(2, want); p.output() != "" {
			t.Errorf("it ran: %s", p)
		}
	}
}
