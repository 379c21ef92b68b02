package spec

import (
	"math"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

func TestNewLimitsChangeOnlyTheGroupsGiven(t *testing.T) {
	task := func() *wire.Task { return &wire.Task{Command: []string{"true"}, Need: "gpu=1", TimeoutNanos: 5} }
	before, err := signTasks(t, task(), task())
	if err != nil {
		t.Fatal(err)
	}
	after, err := before.WithLimits(testKey(t), []uint32{1}, &wire.Retry{Need: "gpu=2"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	want := proto.CloneOf(before.message)
	if want.Tasks[1].Need = "gpu=2 cpu=1"; !proto.Equal(after.message, want) {
		t.Errorf("got %v\nwant %v", after.message, want)
	}
	if _, err := before.WithLimits(testKey(t), []uint32{2}, &wire.Retry{}, nil); err == nil {
		t.Error("a group that the job lacks was taken")
	}
}

func TestSelectTakesOnlyIndexesThatTheJobHas(t *testing.T) {
	j, err := signTasks(t, &wire.Task{Command: []string{"true"}, Array: &wire.Range{First: 0, Last: 20, Step: 5}})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := j.Select(&wire.Indexes{Ranges: []*wire.Range{{First: 20, Last: 20}, {Last: 20, Step: 10}}}); err != nil || !slices.Equal(got, []int{0, 2, 4}) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, bad := range []*wire.Range{{Last: math.MaxInt64}, {First: 5}, {First: -5}, {Last: 5, Step: -5}, {First: 25, Last: 25}} {
		if got, err := j.Select(&wire.Indexes{Ranges: []*wire.Range{bad}}); err == nil {
			t.Errorf("%v gave %v", bad, got)
		}
	}
}
