//go:build unix

package node

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

func keptByThree(s JobStatus) bool {
	return len(s.Keepers) == 3 && !slices.ContainsFunc(s.Keepers, func(k Keeper) bool { return !k.Current })
}

func TestLiveLogsGoOnWithTheNextLeaderAndRepeatNothing(t *testing.T) {
	t.Parallel()
	p := startPool(t, 2, 0)
	submitter := p.visitor(t, t.TempDir())
	blocked, open := gate(t)
	handed := script(2, "echo early{}; "+blocked+"; echo late{}")
	handed.Via = p.peers[0].Addrs()[0]
	id := must(submitter.Submit(t.Context(), handed))(t)
	waitForStatus(t, p.peers[1].Client, id, keptByThree)

	var printed userMessages
	ended := make(chan error)
	go func() { ended <- submitter.Logs(t.Context(), id, LogOptions{Follow: true, Stdout: &printed}) }()
	printed.waitFor(t, "early1")
	printed.waitFor(t, "early2")
	crash(p.peers[0])
	waitForStatus(t, p.peers[1].Client, id, func(s JobStatus) bool { return s.RequestManager != p.peers[0].ID() })
	open()
	must(0, <-ended)(t)
	if got := slices.Sorted(strings.FieldsSeq(printed.text.String())); !slices.Equal(got, []string{"early1", "early2", "late1", "late2"}) {
		t.Errorf("printed %q", got)
	}
	if jobs := must(submitter.Jobs(t.Context()))(t); len(jobs) != 1 || jobs[0].State != Done || !jobs[0].Via {
		t.Errorf("the folder lists %+v", jobs)
	}
}

func TestInAnOpenFleetAKeepersOwnerMayCancelAndNoOtherPeer(t *testing.T) {
	t.Parallel()
	config := peerConfig(t, "submitter", 1)
	id := must(Identity(config.Dir))(t)
	var others []*Node
	for _, name := range []string{"a", "b", "refuser"} {
		other := peerConfig(t, name, 0, config.Bootstrap...)
		if other.Allow, other.Trust = []string{id}, []string{id}; name == "refuser" {
			other.KeepSize = KeepNone
		}
		n := startPeer(t, other)
		others, config.Trust, config.Bootstrap = append(others, n), append(config.Trust, n.ID()), n.Addrs()
	}
	submitter := startPeer(t, config)
	for _, n := range append(others, submitter) {
		waitToSee(t, n.Client, "a", "b", "refuser", "submitter")
	}
	job := must(submitter.Submit(t.Context(), script(0, "sleep 300")))(t)
	waitForStatus(t, submitter.Client, job, keptByThree)
	wantFailure(t, others[2].Cancel(t.Context(), job), ErrInvalid, "unknown job")
	must(0, others[0].Cancel(t.Context(), job[:6]))(t)
	if state := must(submitter.Status(t.Context(), job))(t).State; state != Cancelled {
		t.Errorf("it is %s", state)
	}
}

func TestAWaitShowsThatThereIsNoMajorityAndGoesOn(t *testing.T) {
	t.Parallel()
	p := startPool(t, 0)
	var follows atomic.Int32
	answerJobs(t, p.peers[1], func(asked *wire.Request, reply func(*wire.Reply)) error {
		switch {
		case asked.GetFollow() == nil:
			reply(sightingOf(absentJob, p.peers[0], false))
		case follows.Add(1) < 3:
			reply(&wire.Reply{Kind: &wire.Reply_Summary{Summary: &wire.Summary{Waiting: []*wire.Waiting{{Reason: wire.Waiting_NO_MAJORITY}}}}})
			return wire.Faultf(wire.Fault_LEADERLESS, "no majority")
		default:
			reply(&wire.Reply{Kind: &wire.Reply_Summary{Summary: &wire.Summary{State: wire.State_DONE}}})
		}
		return nil
	})
	var shown []WaitReason
	status := must(p.peers[0].Wait(t.Context(), absentJob, WaitOptions{OnProgress: func(s JobStatus) {
		for _, why := range s.Waiting {
			shown = append(shown, why.Reason)
		}
	}}))(t)
	if status.State != Done || !slices.Equal(slices.Compact(shown), []WaitReason{WaitNoMajority}) {
		t.Errorf("%s, after showing %v", status.State, shown)
	}
}
