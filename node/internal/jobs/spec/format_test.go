package spec

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

func TestAJobIsWrittenInTheLowestFormatThatSaysIt(t *testing.T) {
	span := func(first, last int64, width uint32) *wire.Range {
		return &wire.Range{First: first, Last: last, Width: width}
	}
	for name, c := range map[string]struct {
		task   *wire.Task
		format uint32
		items  string
	}{
		"a range":                 {&wire.Task{Array: span(1, 3, 0)}, 1, "1 2 3"},
		"ranges that make one":    {&wire.Task{Array: span(5, 5, 0), MoreArrays: []*wire.Range{span(1, 1, 0), span(3, 3, 0)}}, 1, "1 3 5"},
		"padding that adds none":  {&wire.Task{Array: span(10, 11, 2)}, 1, "10 11"},
		"ranges with a gap":       {&wire.Task{Array: span(7, 8, 0), MoreArrays: []*wire.Range{span(1, 1, 0)}}, 2, "1 7 8"},
		"padding":                 {&wire.Task{Array: span(9, 10, 3)}, 2, "009 010"},
		"an output":               {&wire.Task{Array: span(1, 1, 0), Outputs: []string{"*.txt"}}, 1, "1"},
		"an output that must be":  {&wire.Task{Array: span(1, 1, 0), Required: []string{"a"}}, 2, "1"},
		"a grace":                 {&wire.Task{Array: span(1, 1, 0), GraceNanos: 1}, 2, "1"},
		"a link among the inputs": {&wire.Task{Array: span(1, 1, 0), Inputs: []*wire.Input{{Path: "a", Link: "b"}}}, 2, "1"},
	} {
		c.task.Command = []string{"true"}
		j, err := signTasks(t, Simplify(c.task))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		var items []string
		for s := range j.Subtasks {
			items = append(items, j.Item(s))
		}
		if j.message.GetVersion() != c.format || strings.Join(items, " ") != c.items {
			t.Errorf("%s: format %d, and the items %q", name, j.message.GetVersion(), items)
		}
		if tooOld := j.CheckEdition(0) != nil; tooOld != (c.format > 1) || j.CheckEdition(wire.Edition) != nil {
			t.Errorf("%s: the first release is too old: %v", name, tooOld)
		}
	}
}

func TestAFormatThatIsTooNewOrTooOldIsRefused(t *testing.T) {
	for version, want := range map[uint32]string{0: "knows versions", 1: "cannot say", wire.Edition + 1: "knows versions"} {
		draft := &wire.Job{Version: version, Id: "0123456789ab", Tasks: []*wire.Task{{Command: []string{"true"}, Chdir: "/srv"}}}
		if _, err := Sign(testKey(t), draft, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("version %d: %v", version, err)
		}
	}
}

func sizes(tasks []job.Task) (counts []int) {
	for _, task := range tasks {
		counts = append(counts, task.Count)
	}
	return counts
}

// Records of the first release hold task numbers and no cut, so these sizes may never change.
func TestAJobWithNoStoredCutIsCutAsTheFirstReleaseDid(t *testing.T) {
	for _, c := range []struct {
		subtasks int64
		policy   string
		want     string
	}{
		{9, "", "[9]"},
		{10, "", "[5 5]"},
		{100, "", "[25 25 25 25]"},
		{1003, "", "[125 125 126 125 125 126 125 126]"},
		{100, "tender-coop", "[100 0 0 0 0 0 0 0]"},
	} {
		task := &wire.Task{Command: []string{"true"}, Need: "cpu=1", Array: &wire.Range{First: 1, Last: c.subtasks}}
		j, err := Sign(testKey(t), &wire.Job{Version: 1, Id: "0123456789ab", Policy: c.policy, Tasks: []*wire.Task{task}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(sizes(j.Tasks)); got != c.want {
			t.Errorf("%d subtasks under %q are cut into %s", c.subtasks, c.policy, got)
		}
	}
}

func twoGroups(t testing.TB) *Job {
	task := func() *wire.Task {
		return &wire.Task{Command: []string{"true"}, Array: &wire.Range{First: 1, Last: 10}, Inputs: []*wire.Input{{Path: "x"}}}
	}
	j, err := signTasks(t, task(), task())
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func TestAStoredCutIsObeyed(t *testing.T) {
	signed := twoGroups(t).Signed
	cuts := []*wire.Cut{{Count: 3}, {First: 3, Count: 7}, {Group: 1, First: 10, Count: 10}}
	if j, err := Open(signed, &wire.Annex{Cuts: cuts}); err != nil || !slices.Equal(sizes(j.Tasks), []int{3, 7, 10}) {
		t.Errorf("got %+v, %v", j, err)
	}
	if _, err := Open(signed, &wire.Annex{Cuts: cuts[1:]}); err == nil {
		t.Error("a cut that leaves subtasks out was taken")
	}
}

// FuzzAnnex gives a signed job any annex, as a peer that passes it on may.
func FuzzAnnex(f *testing.F) {
	original := twoGroups(f)
	seed, _ := proto.Marshal(original.Annex)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, encoded []byte) {
		annex := &wire.Annex{}
		if proto.Unmarshal(encoded, annex) != nil {
			return
		}
		j, err := Open(original.Signed, annex)
		if err != nil {
			return
		}
		next := 0
		for _, task := range j.Tasks {
			if group := j.Groups[task.Group]; task.Count > 0 && (task.First != next || !group.Holds(next) || !group.Holds(next+task.Count-1)) {
				t.Fatalf("the tasks are %+v", j.Tasks)
			}
			next += task.Count
		}
		if next != j.Subtasks {
			t.Fatalf("the tasks are %+v", j.Tasks)
		}
	})
}

func TestALonePaddedRangeIsNoList(t *testing.T) {
	task := Simplify(&wire.Task{MoreArrays: []*wire.Range{{First: 8, Last: 9, Width: 3}}})
	if _, because := lowestFormat(&wire.Job{Tasks: []*wire.Task{task}}); because != "a padded range" {
		t.Errorf("got %q", because)
	}
}

func TestASubtaskBeginsInTheTaskThatWasCutForIt(t *testing.T) {
	array := func(last int64) *wire.Task {
		return &wire.Task{Command: []string{"true"}, Array: &wire.Range{First: 1, Last: last}}
	}
	// An empty task is a later federation's.
	withEmpty := &wire.Annex{Cuts: []*wire.Cut{{Count: 2}, {First: 99}, {First: 2, Count: 3}, {Group: 1, First: 5, Count: 1}, {Group: 1, First: 5}}}
	for _, c := range []struct {
		tasks []*wire.Task
		annex *wire.Annex
	}{{tasks: []*wire.Task{array(1000)}}, {tasks: []*wire.Task{array(3), array(1), array(40)}}, {[]*wire.Task{array(5), array(1)}, withEmpty}} {
		j, err := Sign(testKey(t), &wire.Job{Version: firstFormat, Id: "0123456789ab", Tasks: c.tasks}, c.annex)
		if err != nil {
			t.Fatal(err)
		}
		for number, task := range j.Tasks {
			for s := task.First; s < task.First+task.Count; s++ {
				if got := j.FirstTaskOf(s); got != number {
					t.Fatalf("subtask %d begins in task %d of %v", s, got, j.Tasks)
				}
			}
		}
	}
}
