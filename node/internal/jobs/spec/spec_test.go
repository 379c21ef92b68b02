package spec

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/space"
)

func testKey(t testing.TB) crypto.PrivKey {
	key, _, err := crypto.GenerateEd25519Key(strings.NewReader(strings.Repeat("k", 64)))
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func signTasks(t testing.TB, tasks ...*wire.Task) (*Job, error) {
	draft := &wire.Job{Id: "0123456789ab", Tasks: tasks}
	if err := Complete(draft, space.Axes{space.Mem, space.CPU}); err != nil {
		return nil, err
	}
	return Sign(testKey(t), draft, nil)
}

func TestAnArrayIsIndexedByItsValues(t *testing.T) {
	j, err := signTasks(t, &wire.Task{Command: []string{"echo", "n={},{}"}, Array: &wire.Range{First: 10, Last: 21, Step: 5}, Need: "1GiB,2"})
	if err != nil {
		t.Fatal(err)
	}
	if s, found := j.SubtaskAt(20); j.Subtasks != 3 || !found || !slices.Equal(j.Command(s), []string{"echo", "n=20,20"}) {
		t.Errorf("%d subtasks, and index 20 runs %q", j.Subtasks, j.Command(s))
	}
	if _, found := j.SubtaskAt(11); found {
		t.Error("index 11 was found")
	}
	if demand := j.Groups[0].Demand; demand[space.CPU] != 2 || demand[space.Mem] != 1<<30 {
		t.Errorf("a vector in the fleet's axes demands %v", demand)
	}
}

func TestSeveralTasksAreNumberedThrough(t *testing.T) {
	j, err := signTasks(t,
		&wire.Task{Name: "a", Command: []string{"a", "{}"}, Array: &wire.Range{First: 7, Last: 8}, EstimateNanos: int64(time.Minute)},
		&wire.Task{Command: []string{"b", "{}"}, Items: []*wire.Item{{Text: "$(x) y"}, {Command: []string{"own"}, EstimateNanos: int64(2 * time.Second)}}},
	)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for s := range j.Subtasks {
		got = append(got, fmt.Sprint(j.Index(s), j.Command(s), j.Work(s)))
	}
	if want := []string{"1 [a 7] 60", "2 [a 8] 60", "3 [b $(x) y] 1", "4 [own] 2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if j.TaskName(0) != "a" || j.TaskName(1) != "2" || j.Groups[1].Requirement.String() != "cpu=1" {
		t.Errorf("tasks %s and %s; the second needs %s", j.TaskName(0), j.TaskName(1), j.Groups[1].Requirement)
	}
}

func TestLimitsOnBothSides(t *testing.T) {
	command := []string{"true"}
	for name, c := range map[string]struct {
		limit int
		tasks func(n int) []*wire.Task
	}{
		"subtasks": {MaxSubtasks, func(n int) []*wire.Task {
			return []*wire.Task{{Command: command, Array: &wire.Range{First: 1, Last: int64(n)}}}
		}},
		"subtasks over tasks": {MaxSubtasks, func(n int) []*wire.Task {
			return []*wire.Task{{Command: command}, {Command: command, Array: &wire.Range{First: 2, Last: int64(n)}}}
		}},
		"tasks":   {MaxTasks, func(n int) []*wire.Task { return slices.Repeat([]*wire.Task{{Command: command}}, n) }},
		"retries": {MaxRetries, func(n int) []*wire.Task { return []*wire.Task{{Command: command, Retries: int64(n)}} }},
	} {
		_, at := signTasks(t, c.tasks(c.limit)...)
		_, past := signTasks(t, c.tasks(c.limit+1)...)
		if at != nil || past == nil || !strings.Contains(past.Error(), fmt.Sprint(c.limit)) {
			t.Errorf("%s: at the limit %v; past it %v", name, at, past)
		}
	}
	_, under := signTasks(t, &wire.Task{Command: []string{"echo", strings.Repeat("x", wire.MaxJobSize-100)}})
	_, over := signTasks(t, &wire.Task{Command: []string{"echo", strings.Repeat("x", wire.MaxJobSize)}})
	if under != nil || over == nil || !strings.Contains(over.Error(), "limit of 32 MiB") {
		t.Errorf("size: under the limit %v; over it %v", under, over)
	}
	if at, past := CheckSize(32<<20), CheckSize(32<<20+1); at != nil || past == nil {
		t.Errorf("size: at the limit %v; past it %v", at, past)
	}
}

func TestABadTaskIsNamedWithItsFault(t *testing.T) {
	good := []string{"true"}
	for want, task := range map[string]*wire.Task{
		"command is empty":  {},
		"item 2":            {Items: []*wire.Item{{Command: good}, {}}},
		"NUL":               {Command: []string{"a\x00"}},
		"must run upwards":  {Command: good, Array: &wire.Range{First: 2, Last: 1}},
		"array and items":   {Command: good, Array: &wire.Range{}, Items: []*wire.Item{{}}},
		"KEY=VALUE":         {Command: good, Env: []string{"=x"}},
		"negative":          {Command: good, TimeoutNanos: -1},
		"mem=32":            {Command: good, Need: "mem=32"},
		"../secret":         {Command: good, Outputs: []string{"../secret"}},
		"../.ssh/known_key": {Command: good, Inputs: []*wire.Input{{Path: "../.ssh/known_key"}}},
	} {
		task.Name = "broken"
		if err := Check(&wire.Job{Tasks: []*wire.Task{{Command: good}, task}}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "task broken") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASignatureHoldsForOneKindOfMessage(t *testing.T) {
	j, err := signTasks(t, &wire.Task{Command: []string{"true"}})
	if err != nil {
		t.Fatal(err)
	}
	if _, _, err := OpenGrant(j.Signed, time.Unix(0, 0)); err == nil {
		t.Error("a job passed for a grant")
	}
	if _, err := OpenDelegation(j.Signed, "", ""); err == nil {
		t.Error("a job passed for a delegation")
	}
}

// FuzzOpen signs whatever it is given, as a submitter who is allowed may.
func FuzzOpen(f *testing.F) {
	seed, _ := proto.Marshal(&wire.Job{Version: wire.Edition, Id: "0123456789ab", Tasks: []*wire.Task{
		{Command: []string{"a", "{}"}, Array: &wire.Range{Last: 9, Step: 2}, Need: "cpu=1"},
		{Items: []*wire.Item{{Command: []string{"b"}}}, Inputs: []*wire.Input{{Path: "x", Size: 1}}, Outputs: []string{"*"}},
	}})
	f.Add(seed)
	key := testKey(f)
	f.Fuzz(func(t *testing.T, body []byte) {
		draft := &wire.Job{}
		if proto.Unmarshal(body, draft) != nil {
			return
		}
		j, err := Sign(key, draft, nil)
		if err != nil {
			return
		}
		for _, s := range []int{0, j.Subtasks / 2, j.Subtasks - 1} {
			if back, found := j.SubtaskAt(j.Index(s)); !found || back != s || len(j.Command(s)) == 0 || j.Work(s) <= 0 {
				t.Fatalf("subtask %d has index %d, command %q and work %v", s, j.Index(s), j.Command(s), j.Work(s))
			}
		}
	})
}

func TestANameIsAQuotedCommandOfWhichOnlyTheStartIsRead(t *testing.T) {
	if got := asName([]string{"sh", "-c", "echo $HOME", ""}); got != "sh -c 'echo $HOME' ''" {
		t.Errorf("got %s", got)
	}
	long := slices.Repeat([]string{strings.Repeat("x", 100_000)}, 100)
	if got := asName(long); len(got) > 10_000 {
		t.Errorf("%d bytes were quoted", len(got))
	}
}
