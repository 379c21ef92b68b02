package spec

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

func outline(t *testing.T, tasks ...*wire.Task) *Job {
	t.Helper()
	j, err := Outline(&wire.Job{Tasks: tasks})
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func table(command []string, values ...string) *wire.Task {
	task := &wire.Task{Name: "rows", Command: command, Columns: []string{"v"}}
	for _, value := range values {
		task.Items = append(task.Items, &wire.Item{Values: []string{value}})
	}
	return task
}

func input(path, content string) *wire.Input {
	entry := files.Entry{Path: path, Dir: content == "", Size: int64(len(content))}
	copy(entry.Digest[:], content)
	return PackInput(entry)
}

var anyCommand = []string{"true"}

func TestForEachTakesItemsAndColumnsFromTasksInAnyOrder(t *testing.T) {
	j := outline(t,
		&wire.Task{Name: "last", ForEach: "middle", Command: []string{"echo", "{v}", "{}", "{other}"}, Outputs: []string{"{v}.txt"}, Env: []string{"V={v}"}},
		table(anyCommand, "007", "{v}*"),
		&wire.Task{Name: "middle", ForEach: "rows", Command: anyCommand})
	outputs, _ := j.Patterns(1)
	if got := slices.Concat(j.Command(0), j.Command(1), outputs); !slices.Equal(got, []string{"echo", "007", "{}", "{other}", "echo", "{v}*", "{}", "{other}", `\{v\}\*.txt`}) {
		t.Errorf("got %q", got)
	}
	if env := j.Environment(job.Attempt{}, ""); j.Subtasks != 6 || !slices.Equal(j.Order, []int{1, 2, 0}) || !slices.Contains(env, "V=007") {
		t.Errorf("%d subtasks in the order %v, with %q", j.Subtasks, j.Order, env)
	}
}

func TestAFaultyPipelineIsRefusedWithItsCause(t *testing.T) {
	own := func(inputs ...*wire.Input) []*wire.InputList { return []*wire.InputList{{Inputs: inputs}} }
	for want, tasks := range map[string][]*wire.Task{
		`"a" waits for "b" waits for "a"`: {{Name: "a", ForEach: "b"}, {Name: "b", After: []string{"a"}}},
		`"a" waits for "a"`:               {{Name: "a", After: []string{"a"}}},
		`there is no task "c"`:            {{Name: "a"}, {Name: "b", After: []string{"c"}}},
		`two tasks are named "a"`:         {{Name: "a"}, {Name: "a"}, {Name: "b", ForEach: "a"}},
		"cannot be made":                  {{Name: "../a"}, {Name: "b", After: []string{"../a"}}},
		"none of its own":                 {{Name: "a"}, {Name: "b", ForEach: "a", Array: &wire.Range{Last: 3}}},
		`column "x" is repeated`:          {{Columns: []string{"x", "x"}, Items: []*wire.Item{{Values: []string{"1", "2"}}}}},
		"1 values for 0 columns":          {{Items: []*wire.Item{{Values: []string{"1"}}}}},
		"2 lists of inputs for 1":         {{OwnInputs: []*wire.InputList{{}, {}}}},
		"two different inputs":            {{Inputs: []*wire.Input{input("x", "1")}, OwnInputs: own(input("x", "2"))}},
		"which is read-only":              {{Shared: []*wire.Input{input("x", "")}, OwnInputs: own(input("x/y", "2"))}},
		`files of task "a" go`:            {{Name: "a"}, {Name: "b", After: []string{"a"}, Inputs: []*wire.Input{input("a/x", "1")}}},
		"leave out --checkpoint":          {{Chdir: "/", Checkpoints: []string{"x"}}},
	} {
		for _, task := range tasks {
			task.Command = anyCommand
		}
		if err := Check(&wire.Job{Tasks: tasks}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAnInputThatIsNamedTwiceIsLaidOutOnce(t *testing.T) {
	ref, file := input("ref", ""), input("ref/x", "1")
	g := outline(t, &wire.Task{Name: "a", Command: anyCommand}, &wire.Task{
		Name: "b", Command: anyCommand, After: []string{"a"}, Shared: []*wire.Input{ref, file},
		Inputs: []*wire.Input{input("a", "program"), input("run", "2"), ref, file}, OwnInputs: []*wire.InputList{{Inputs: []*wire.Input{input("run", "2")}}},
	}).Groups[1]
	if len(g.Files) != 1 || g.Files[0].Path != "run" || len(g.SharedFiles) != 2 || len(g.InputsOf(1)) != 0 {
		t.Errorf("got %v, shared %v and own %v", g.Files, g.SharedFiles, g.OwnInputs)
	}
}

func TestAValueCannotLeadAnInputOutside(t *testing.T) {
	for _, c := range []struct {
		path, value string
		ok          bool
	}{
		{"reads/{v}.txt", "a/b", true}, {"../reads/{v}", "a..b", true}, {"/data/{v}", "a", true},
		{"reads/{v}", "../x", false}, {"{v}", "/etc/x", false}, {"dir/./{v}", "/etc/x", false}, {"reads/.{v}/x", ".", false}, {"reads/{v}", "", false},
	} {
		if filled, err := outline(t, table(anyCommand, c.value)).FillPath(0, c.path); (err == nil) != c.ok {
			t.Errorf("%s with %q gave %q, %v", c.path, c.value, filled, err)
		}
	}
}

func TestAValueInAShellScriptArrivesAsItIs(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip(err)
	}
	const script = "# it's\nprintf '%s|' {v} \"{v}\" '{v}' \"$(printf '%s.' {v})\" \\'{v} ${v}\ncat <<END\n'{v}\nEND\nprintf %s {v}"
	random, pieces := rand.New(rand.NewPCG(1, 2)), []string{"'", `"`, "$(echo x)", "`", " ", ";", "\\", "*", "\n", "a", "{v}", "$HOME", "#", ")"}
	for range 25 {
		random.Shuffle(len(pieces), func(a, b int) { pieces[a], pieces[b] = pieces[b], pieces[a] })
		value := strings.Join(pieces[:1+random.IntN(5)], "")
		j := outline(t, table([]string{"env", "sh", "-o", "noglob", "-ec", script}, value))
		command := exec.Command(j.Command(0)[0], j.Command(0)[1:]...)
		command.Env = append(j.Environment(job.Attempt{}, ""), "v=own", "PATH="+os.Getenv("PATH"))
		got, err := command.CombinedOutput()
		if want := strings.ReplaceAll("V|V|V|V.|'V|own|'V\nV", "V", value); err != nil || string(got) != want {
			t.Errorf("%q gave %q, %v", value, got, err)
		}
	}
}

func TestAValueThatAShellWouldMisreadIsQuotedOrRefused(t *testing.T) {
	got := outline(t, table([]string{"sh", "-c", "echo {v} $x{v} $(({v}>1)) {v}>f"}, "2")).Command(0)[2]
	if want := `echo 2 $x"${ORTHANT_PARAM_1}" $((2>1)) "${ORTHANT_PARAM_1}">f`; got != want {
		t.Errorf("got %s", got)
	}
	for value, refused := range map[string]bool{"a": false, "a b": true} {
		if err := Check(&wire.Job{Tasks: []*wire.Task{table([]string{"sh", "-c", "cat <<'END'\n{v}\nEND"}, value)}}); (err != nil) != refused {
			t.Errorf("%q: %v", value, err)
		}
	}
}

func TestACacheKeyNamesThePartThatChanged(t *testing.T) {
	key := func(change func(*wire.Task), basis string) *wire.CacheKey {
		task := table([]string{"work"}, "1")
		task.Inputs = []*wire.Input{input("x", "1")}
		change(task)
		return outline(t, task).CacheKey("author", 0, []byte(basis))
	}
	first := key(func(*wire.Task) {}, "")
	for want, other := range map[string]*wire.CacheKey{
		"":                 key(func(task *wire.Task) { task.Retries, task.TimeoutNanos, task.Name = 3, 5, "renamed" }, ""),
		"command":          key(func(task *wire.Task) { task.Command = []string{"wo", "rk"} }, ""),
		"item environment": key(func(task *wire.Task) { task.Items[0].Values[0] = "01" }, ""),
		"environment":      key(func(task *wire.Task) { task.Env = []string{"A=1"} }, ""),
		"requirement":      key(func(task *wire.Task) { task.Need = "cpu=2" }, ""),
		"outputs":          key(func(task *wire.Task) { task.Temporary = true }, ""),
		"inputs":           key(func(task *wire.Task) { task.Inputs[0].Executable = true }, ""),
		"upstream":         key(func(*wire.Task) {}, "other"),
	} {
		if got := strings.Join(ChangedParts(first, other), " "); got != want || slices.Equal(first.GetDigest(), other.GetDigest()) != (want == "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
