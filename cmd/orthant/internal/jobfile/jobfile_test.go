package jobfile

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/cmd/orthant/internal/items"
	"github.com/orthant/orthant/node"
)

func sample(tb testing.TB) string {
	tb.Helper()
	data, err := os.ReadFile("testdata/job.yaml")
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

func TestSeveralTasks(t *testing.T) {
	env, inputs := []string{"LANG=C"}, []string{"testdata/./regions.txt"}
	want := node.Job{Name: "nightly", Policy: "min-min", Tasks: []node.Task{{
		Name: "train", Need: "gpu=1 mem=16GiB", ManagerNeed: "cpu=2", Command: []string{"python", "train.py", "--seed", "{}"},
		Arrays: []node.Range{{First: 1, Last: 100, Step: 3}}, Env: []string{"LANG=C", "EPOCHS=007"}, Inputs: inputs, InputFolder: "testdata",
		Outputs: []string{"*.pt"}, Retries: 2, Timeout: 2 * time.Hour,
	}, {
		Name: "task-2", Need: `cpu=4,mem<=64 GiB,gpu_model="Tesla T4"`, Command: []string{"sh", "-c", `wc -l "$1" > count`, "-", "{}"},
		Items: []node.Item{{Text: "north.csv"}, {Text: "south.csv"}}, Env: env, Inputs: inputs, InputFolder: "testdata", Timeout: 90 * time.Second,
	}, {
		Name: "task-3", Command: []string{"render", "{}"}, Env: env, Inputs: inputs, InputFolder: "testdata", Timeout: 2 * time.Hour,
		Items: []node.Item{{Text: "1.10"}, {Text: "finale", Estimate: 10 * time.Minute}},
	}, {
		Name: "task-4", Env: env, Inputs: inputs, InputFolder: "testdata", Timeout: 2 * time.Hour, Items: []node.Item{
			{Command: []string{"make", "all"}},
			{Command: []string{"make", "check"}, Estimate: 1500 * time.Millisecond, Deadline: time.Hour},
		},
	}}}
	windows := "\ufeff---\r\n" + strings.NewReplacer("\n", " \r\n\r\n", "manager_need", "Manager-Need").Replace(sample(t))
	for _, text := range []string{sample(t), windows} {
		if got, err := Read(strings.NewReader(text), Options{Dir: "testdata"}); err != nil || got.Notes != nil || !reflect.DeepEqual(got.Job, want) {
			t.Errorf("got %+v, %v\nwant %+v", got, err, want)
		}
	}
}

func TestAFileWithoutTasksIsAFlatBatch(t *testing.T) {
	got, err := Read(strings.NewReader("name: sweep\nkeepers: 5\ncommand: echo {}\narray: 3\n"), Options{Dir: "."})
	want := node.Job{Name: "sweep", Keepers: 5, Tasks: []node.Task{{Command: []string{"echo", "{}"}, Arrays: []node.Range{{First: 3, Last: 3, Step: 1}}}}}
	if err != nil || !reflect.DeepEqual(got, File{Job: want}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestACommandOverSeveralLines(t *testing.T) {
	for _, text := range []string{">\n  a\n  --b", "|\n  a \\\n  --b", ">\n  a \\\n    --b", "\"a \\\n  --b\""} {
		got, err := Read(strings.NewReader("command: "+text+"\n"), Options{})
		if err != nil || got.Notes != nil || !reflect.DeepEqual(got.Job.Tasks[0].Command, []string{"a", "--b"}) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestKeysForItemsAndFiles(t *testing.T) {
	dir := t.TempDir()
	list := filepath.Join(dir, "list")
	if err := os.WriteFile(list, []byte("a\nb\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	const text = `
command: x
into: out
require: a
exclude: "*.o"
grace: 0
tasks:
  - {array: [1, "5,7", 008-010], replace: "%", require: b, stdin: list, chdir: work, grace: 1m}
  - {each: [list, list], null: true, stdin: "-", chdir: /data}
`
	got, err := Read(strings.NewReader(text), Options{Dir: dir})
	command, exclude := []string{"x"}, []string{"*.o"}
	want := File{Into: filepath.Join(dir, "out"), Lists: []string{list, list}, Job: node.Job{Tasks: []node.Task{{
		Name: "task-1", Command: command, Exclude: exclude, Required: []string{"a", "b"}, Grace: time.Minute,
		Replace: "%", Stdin: list, Chdir: filepath.Join(dir, "work"),
		Arrays: []node.Range{{First: 1, Last: 1, Step: 1}, {First: 5, Last: 5, Step: 1}, {First: 7, Last: 7, Step: 1}, {First: 8, Last: 10, Step: 1, Width: 3}},
	}, {
		Name: "task-2", Command: command, Exclude: exclude, Required: []string{"a"}, Grace: time.Nanosecond,
		Stdin: "-", Chdir: "/data", Items: []node.Item{{Text: "a\nb"}, {Text: "a\nb"}},
	}}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
	if _, err := Read(strings.NewReader(text), Options{Dir: dir, Null: new(false)}); err == nil || !strings.Contains(err.Error(), "NUL") {
		t.Errorf("the flag did not win over the key: %v", err)
	}
}

func TestKeysOfAPipeline(t *testing.T) {
	const text = `
max_running: 4
cache: true
checkpoint: state
tasks:
  - name: a
    command: x
    table: "-"
    grid: {Rate: [0.10, "1,5"], n: "007,8"}
    inputs: ["absent/{sample}", absent/@]
    replace: "@"
    shared: regions.txt
    temporary: true
    checkpoint_every: 1m
  - {name: b, command: "y {sample}", for_each: a, after: a, cache: false}
  - {name: c, command: z, after: [a, b], grid: ['k=1,"2,3"']}
`
	got, err := Read(strings.NewReader(text), Options{Dir: "testdata", Stdin: strings.NewReader("Our samples\nsample\n1,5\n")})
	state := []string{"state"}
	want := File{Tables: []string{"-"}, Job: node.Job{MaxRunning: 4, Tasks: []node.Task{{
		Name: "a", Command: []string{"x"}, Table: &node.Table{Columns: []string{"sample"}, Rows: [][]string{{"1,5"}}},
		Grid:   []node.Parameter{{Name: "Rate", Values: []string{"0.10", "1,5"}}, {Name: "n", Values: []string{"007", "8"}}},
		Inputs: []string{"testdata/./absent/{sample}", "testdata/./absent/@"}, Shared: []string{"testdata/./regions.txt"}, InputFolder: "testdata",
		Replace: "@", Temporary: true, Cache: true, Checkpoints: state, CheckpointEvery: time.Minute,
	}, {
		Name: "b", Command: []string{"y", "{sample}"}, ForEach: "a", After: []string{"a"}, Checkpoints: state,
	}, {
		Name: "c", Command: []string{"z"}, After: []string{"a", "b"}, Cache: true, Checkpoints: state,
		Grid: []node.Parameter{{Name: "k", Values: []string{"1", "2,3"}}},
	}}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestAnchorsAndMergesSaveRepeating(t *testing.T) {
	got, err := Read(strings.NewReader(`
x-python: &python [python, -u]
x-places: &places [north, south]
x-large: &large
  need: &size {cpu: 8}
  retries: 2
tasks:
  - <<: *large
    command: [*python, a.py]
    items: [*places, west]
  - <<: *large
    need: {<<: *size, os: "!= linux"}
    subtasks: [*python]
`), Options{Dir: "."})
	want := node.Job{Tasks: []node.Task{
		{Name: "task-1", Need: "cpu=8", Retries: 2, Command: []string{"python", "-u", "a.py"}, Items: []node.Item{{Text: "north"}, {Text: "south"}, {Text: "west"}}},
		{Name: "task-2", Need: "os!= linux,cpu=8", Retries: 2, Items: []node.Item{{Command: []string{"python", "-u"}}}},
	}}
	if err != nil || !reflect.DeepEqual(got, File{Job: want}) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestFaultsGiveTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                             "line 1: the task has no command",
		"tasks:\n- comand: x":                          `line 2: unknown key "comand"; did you mean command?`,
		"tasks:\n- command: x\n- need: os=a":           "line 3: the task has no command",
		"command: x\nneed: mem=32":                     "line 2: need: bad requirement term mem=32",
		"command: x\narray: 1\nitems: [a]":             "line 3: items: the task already has array",
		"command: x\nkeepers: 4":                       "line 2: keepers: a job can have 1, 3, 5 or 7",
		"tasks:\n- command: x\n  keepers: 3":           "line 3: keepers: it holds for the whole job",
		"command: x > out":                             "line 1: no shell runs the command",
		"command: |\n  cd a\n  make":                   "line 1: no shell runs the command",
		"command: echo 'x":                             "line 1: the command has an unterminated",
		"command: echo “a b”":                          "line 1: the command has the curly quote",
		"```yaml\ncommand: x":                          "remove the ``` lines",
		"name:\u00a0a\ncommand: x":                     "no-break space",
		"command: []":                                  "line 1: the command is empty",
		"command: x\ninputs:\n- absent":                "line 3: input absent",
		"command: x\neach: absent":                     "line 2: each: open absent",
		"command: x\nitems: a, b":                      "line 2: items: a list is wanted",
		"command: x\nitems:\n- a\n-\n- b":              "line 4: the item is empty",
		"command: x\nstdin: .":                         "line 2: stdin: . is a folder",
		"inputs: .\ntasks:\n- command: x\n  chdir: /a": "line 3: the task has both chdir and inputs",
		"command: x\nretries: -1":                      "line 2: retries:",
		"command: x\ntimeout: 1,5":                     "line 2: timeout:",
		"command: x\npolicy: best":                     "line 2: policy:",
		"command: x\nenv: {A: 1, A: 2}":                "line 2: A is there twice",
		"command: x\n  array: 1":                       "line 2",
		"array: 1\ntasks:\n- command: x":               "belong inside a task",
		"subtasks:\n- estimate: 1":                     "has no command",

		"command: x\nneed: {os: != linux}":         "line 2: YAML takes != for a tag",
		"command: sh -c 'echo #1'":                 `line 1: YAML takes " #" for the start of a comment`,
		"command: >\n  a \\\n  --b":                "line 1: YAML joins the command's lines itself",
		"command: a \\\n  --b":                     "line 1: YAML joins the command's lines itself",
		"command: x\nenv:\n  A=1\n  B=2":           "line 3: env: YAML reads these lines as one entry",
		"command: x\nenv: |\n  A=1\n  B=2":         "line 2: env: YAML reads these lines as one entry",
		"command: x\narray:\n- 1\n- 3-2":           "line 4: array:",
		"command: >\n  a\n    --b":                 "line 1: YAML does not join a line",
		"command: x\narray: []":                    "line 2: array: the list is empty",
		"command: x\neach: []":                     "line 2: each: the list is empty",
		"command: x\nstdin: absent":                "line 2: stdin: absent",
		"command: x\nreplace: ''":                  "line 2: replace: it is empty",
		"command: x\ninto: ~":                      "line 2: into: to YAML, null and ~ mean no value",
		"command: x\ngrace: soon":                  "line 2: grace:",
		"command: x\ntasks:\n- into: out":          "line 3: into: it holds for the whole job",
		"each: a\ntasks:\n- command: x":            "belong inside a task",
		"command: x\noutputs:\n  a\n  b":           "line 3: outputs: YAML reads these lines as one entry",
		"command: x\noutputs: |\n  a\n":            "line 2: outputs: YAML reads these lines as one entry",
		"command: x\ntasks:\n- name: a\n- name: a": `line 4: an earlier task is also named "a"`,

		"command: x\ntable: absent":             "line 2: table: open absent",
		"command: x\nfor_each: a\nitems: [b]":   "line 3: items: the task already has for_each",
		"command: x\nfor_each: a\ngrid: b=1":    "line 1: the task has both for_each and grid",
		"command: x\ngrid:\n  a: []":            "line 3: grid: a has no values",
		"command: x\ngrid: a=1,,2":              "line 2: grid: a has an empty value",
		"command: x\ncheckpoint_every: 0":       "line 2: checkpoint_every: the time must be more than 0",
		"command: x\nmax_running: 0":            "line 2: max_running:",
		"command: x\ntasks:\n- max_running: 1":  "line 3: max_running: it holds for the whole job",
		"command: x\ninputs: [in/{sample}.txt]": "quote a value that holds braces",
	} {
		if _, err := Read(strings.NewReader(text), Options{Dir: "."}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAliasesCountTowardTheItemLimit(t *testing.T) {
	const perTask = 1000
	full := "command: x\ntasks:\n- items: &list [" + strings.Repeat("a,", perTask) + "]\n" + strings.Repeat("- items: *list\n", items.Max/perTask-1)
	if _, err := Read(strings.NewReader(full), Options{Dir: "."}); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := Read(strings.NewReader(full+"- items: [a]"), Options{Dir: "."}); err == nil || !strings.Contains(err.Error(), "limit of 1000000") {
		t.Errorf("past the limit: %v", err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample(f), "")
	f.Add("tasks: &a [*a]", "")
	f.Add(`
max_running: 4
cache: true
priority: -1
keepers: 3
tasks:
  - {name: a, command: "x {n}", grid: {n: [1, "2,3"]}, shared: regions.txt, temporary: true, checkpoint: state, checkpoint_every: 1m}
  - {name: b, command: y, for_each: a, image: alpine, grace: 5s}
  - {name: c, command: z, after: [a, b], grid: ['k=1,"2,3"']}
`, "")
	// --table has the same reader.
	for _, table := range []string{
		"Our samples\nsample,n\n\"a,\"\"b\",1\n", "\ufeffsep=;\r\nsample;n\r\na;1,5\r\n", "sample\tn\na\t\n", "sample  n\n------  -\na b     1\n", "\xff\xfen\x00\n\x001\x00",
	} {
		f.Add("command: x {sample} {n}\ntable: '-'", table)
	}
	f.Fuzz(func(t *testing.T, text, table string) {
		if strings.ContainsAny(text, `/\`) {
			t.Skip("paths stay inside testdata")
		}
		file, err := Read(strings.NewReader(text), Options{Dir: "testdata", Stdin: strings.NewReader(table)})
		if err != nil {
			return
		}
		if len(file.Job.Tasks) == 0 {
			t.Error("a job with no task was taken")
		}
		for _, task := range file.Job.Tasks {
			for i := 0; task.Table != nil && i < len(task.Table.Rows); i++ {
				if row := task.Table.Rows[i]; len(row) != len(task.Table.Columns) {
					t.Errorf("the row %q does not fit the columns %q", row, task.Table.Columns)
				}
			}
			for _, parameter := range task.Grid {
				if len(parameter.Values) == 0 {
					t.Errorf("%q has no values", parameter.Name)
				}
			}
		}
	})
}
