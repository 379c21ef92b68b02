package draft

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
)

// folderWith makes files that each hold their own name. The folder's name would be a template anywhere else.
func folderWith(tb testing.TB, names ...string) string {
	tb.Helper()
	dir := filepath.Join(tb.TempDir(), "{}{v}")
	for _, name := range names {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(name), 0o600)); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func draftOf(tasks ...Task) (*Draft, error) {
	return New(Job{Message: &wire.Job{}, Annex: &wire.Annex{}, Tasks: tasks})
}

func running(task Task, command string) Task {
	task.Message = cmp.Or(task.Message, &wire.Task{})
	task.Message.Command = []string{command}
	return task
}

func column(values ...string) []Parameter { return []Parameter{{Name: "v", Values: values}} }

func TestAGridMultipliesWhatATaskLists(t *testing.T) {
	grid := []Parameter{{"a", []string{"1", "2"}}, {"b", []string{"x", "y"}}}
	for want, task := range map[string]Task{
		"{}{c}1x {}{c}1y {}{c}2x {}{c}2y":           {Grid: grid},
		"08{c}{a}x 08{c}{a}y 09{c}{a}x 09{c}{a}y":   {Grid: grid[1:], Message: &wire.Task{Array: &wire.Range{First: 8, Last: 9, Width: 2}}},
		"i{c}{a}x i{c}{a}y":                         {Grid: grid[1:], Message: &wire.Task{Items: []*wire.Item{{Text: "i"}}}},
		"{}007{a}x {}007{a}y {}0.10{a}x {}0.10{a}y": {Grid: grid[1:], Table: &Table{[]string{"c"}, [][]string{{"007"}, {"0.10"}}}},
	} {
		task = running(task, "{}{c}{a}{b}")
		outline := must(spec.Outline(must(draftOf(task))(t).job))(t)
		var got []string
		for s := range outline.Subtasks {
			got = append(got, outline.Command(s)...)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}

func TestEachSubtaskListsItsOwnInputs(t *testing.T) {
	dir, command := folderWith(t, "in/a", "in/b", "more/a", "more/b", "run", "ref/x"), []string{"true"}
	d := must(draftOf([]Task{
		{Message: &wire.Task{Name: "first", Command: command}, Grid: column("a", "./b"), InputFolder: dir, Inputs: []string{dir + "/./in/{v}", dir + "/./run"}, Shared: []string{dir + "/ref"}},
		{Message: &wire.Task{Name: "next", Command: command, ForEach: "first", Temporary: true}, InputFolder: dir, Inputs: []string{dir + "/more/{v}"}},
	}...))(t)
	outline := must(spec.Outline(d.job))(t)
	var got []string
	for s := range outline.Subtasks {
		g := outline.GroupOf(s)
		for _, entry := range slices.Concat(g.InputsOf(s), g.Files) {
			got = append(got, entry.Path+"="+string(must(os.ReadFile(d.sources[entry.Digest]))(t)))
		}
	}
	if want := "in/a=in/a run=run in/b=in/b run=run a=more/a b=more/b"; strings.Join(got, " ") != want || len(outline.Groups[0].SharedFiles) != 2 {
		t.Errorf("got %q, and the shared %v", got, outline.Groups[0].SharedFiles)
	}
	if len(d.doubts) != 1 || !strings.HasPrefix(d.doubts[0], "task next: no task uses its temporary files") {
		t.Errorf("the notes are %q", d.doubts)
	}
}

func TestAFaultyDraftNamesItsCause(t *testing.T) {
	dir, hundred := folderWith(t, "a"), make([]string, 100)
	table := &Table{[]string{"v"}, [][]string{{"a"}}}
	for want, task := range map[string]Task{
		"subtask 2 (v=b): cannot read input": {Grid: column("a", "b", "c", "d"), Inputs: []string{dir + "/{v}"}},
		"leads outside":                      {Grid: column("../a"), Inputs: []string{dir + "/{v}"}},
		"make it an input":                   {Table: table, Shared: []string{dir + "/{v}"}},
		`the column is spelled "v"`:          {Table: table, Message: &wire.Task{Env: []string{"A=${V}{V}"}}},
		`the column "v" is repeated`:         {Table: table, Grid: column("b")},
		"also an array":                      {Table: table, Message: &wire.Task{Array: &wire.Range{}}},
		"no rows":                            {Table: &Table{Columns: []string{"v"}}},
		"no value":                           {Grid: column()},
		"limit of 1000000":                   {Grid: slices.Repeat(column(hundred...), 40)},
	} {
		task = running(task, "true")
		task.InputFolder = dir
		if _, err := draftOf(task); !errors.Is(err, rpc.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestBracesThatStayDrawANoteIfTheyLookLikeAColumn(t *testing.T) {
	d := must(draftOf([]Task{
		{Grid: column("1"), Message: &wire.Task{Name: "a", Command: []string{"{v} {typo} {typo} ${HOME} ${V} {print} {print $1} {a,b} x{3}"}}},
		{Message: &wire.Task{Name: "b", Command: []string{"{v} {other}"}}},
	}...))(t)
	if len(d.doubts) != 2 || !strings.HasPrefix(d.doubts[0], "task a: {typo} stays") || !strings.HasPrefix(d.doubts[1], "task b: {v} stays") {
		t.Errorf("the notes are %q", d.doubts)
	}
}

// The baseline is one scan of the folder that holds all the files.
func BenchmarkOwnInputs(b *testing.B) {
	names := make([]string, 10_000)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	dir := folderWith(b, names...)
	task := func() Task {
		return Task{Message: &wire.Task{Command: []string{"true"}}, Grid: column(names...), InputFolder: dir, Inputs: []string{dir + "/./{v}"}}
	}
	var baseline time.Duration
	for b.Loop() {
		if _, err := draftOf(task()); err != nil {
			b.Fatal(err)
		}
		b.StopTimer()
		began := time.Now()
		if _, err := files.Scan([]string{dir}, files.ScanOptions{}); err != nil {
			b.Fatal(err)
		}
		baseline += time.Since(began)
		b.StartTimer()
	}
	b.ReportMetric(float64(b.Elapsed())/float64(baseline), "x-one-scan")
}
