//go:build unix

package node

import (
	"bytes"
	"slices"
	"testing"
	"time"
)

func statesOf(status JobStatus) (states []State) {
	for _, s := range status.Subtasks {
		states = append(states, s.State)
	}
	return states
}

func TestSomeSubtasksAreCancelledAndRetriedByIndex(t *testing.T) {
	t.Parallel()
	n := startPeer(t, peerConfig(t, "keeper", 4))
	blocked, open := gate(t)
	job := script(0, blocked)
	job.Tasks[0].Array = &Range{First: 10, Last: 40, Step: 10}
	id := must(n.Submit(t.Context(), job))(t)
	wantFailure(t, n.CancelSubtasks(t.Context(), id, nil), ErrInvalid, "no index is given")
	wantFailure(t, n.CancelSubtasks(t.Context(), id, []Range{{First: 10, Last: 20}}), ErrInvalid, "has no index 11")
	must(0, n.CancelSubtasks(t.Context(), id, []Range{{First: 20, Last: 40, Step: 20}, {First: 20, Last: 20}}))(t)
	open()
	if got := statesOf(must(n.Wait(t.Context(), id, WaitOptions{}))(t)); !slices.Equal(got, []State{Done, Cancelled, Done, Cancelled}) {
		t.Fatalf("after the cancel: %v", got)
	}
	if requeued := must(n.RetryWith(t.Context(), id, RetryOptions{Indexes: []Range{{First: 10, Last: 20, Step: 10}}}))(t); requeued != 1 {
		t.Errorf("%d were queued again", requeued)
	}
	if got := statesOf(must(n.Wait(t.Context(), id, WaitOptions{}))(t)); !slices.Equal(got, []State{Done, Done, Done, Cancelled}) {
		t.Errorf("after the retry: %v", got)
	}
}

func TestOnlyTheSubmitterRetriesWithOtherLimits(t *testing.T) {
	t.Parallel()
	p := startPool(t, 4, 0)
	submitter, other := p.peers[0], p.peers[2]
	blocked, open := gate(t)
	job := Job{Via: p.peers[1].Addrs()[0], Tasks: []Task{
		{Name: "slow", Command: []string{"sh", "-c", blocked + "; sleep 0.3; echo $ORTHANT_CPU"}, Timeout: 100 * time.Millisecond},
		{Name: "sound", Command: []string{"true"}},
	}}
	id := must(submitter.Run(t.Context(), job, WaitOptions{}))(t).ID
	open()
	limits := RetryOptions{Need: "cpu=3", Timeout: new(time.Duration(0))}
	_, err := other.RetryWith(t.Context(), id, limits)
	wantFailure(t, err, ErrInvalid, "only the job's submitter")
	_, err = submitter.RetryWith(t.Context(), id, RetryOptions{Need: "cpu=64"})
	wantFailure(t, err, ErrNoMachine, "task slow", "cpu")

	if requeued := must(submitter.RetryWith(t.Context(), id, limits))(t); requeued != 1 {
		t.Errorf("%d were queued again", requeued)
	}
	var output bytes.Buffer
	if status := must(submitter.Wait(t.Context(), id, WaitOptions{Stdout: &output}))(t); status.State != Done || output.String() != "3\n" {
		t.Errorf("%s with %q", status.State, &output)
	}
}

func TestATakeoverAwayFromAKeeperSaysWhereToGo(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1, 0)
	handed := unkept(script(0, "sleep 300"))
	handed.Via = p.peers[1].Addrs()[0]
	id := must(p.peers[0].Submit(t.Context(), handed))(t)
	for n, cause := range map[*Node]string{p.peers[0]: "keeps no copy", p.peers[2]: "keeps no job", p.visitor(t, t.TempDir()): "only a running peer"} {
		_, err := n.TakeOver(t.Context(), id)
		wantFailure(t, err, ErrInvalid, cause)
	}
}
