//go:build unix

package node

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
)

const absentJob = "0123456789ab"

func unkept(job Job) Job {
	job.Keepers = 1
	return job
}

// answerJobs replaces what a peer says when it is asked about jobs.
func answerJobs(t testing.TB, n *Node, answer func(*wire.Request, func(*wire.Reply)) error) {
	n.mesh.Handle(wire.ControlProtocol, wire.Control.Handler(t.Context(), n.mesh, func(_ context.Context, asked *wire.Request, c *rpc.Caller[*wire.Reply]) error {
		return answer(asked, func(reply *wire.Reply) { _, _ = c.Reply(reply), c.Flush() })
	}))
}

func sightingOf(id string, submitter *Node, leads bool) *wire.Reply {
	summary := &wire.Summary{Id: id, Submitter: string(submitter.owner)}
	return &wire.Reply{Kind: &wire.Reply_Sighting{Sighting: &wire.Sighting{Summary: summary, Leads: leads}}}
}

// ignoreJobs makes a peer take requests about jobs, and never answer.
func ignoreJobs(n *Node) {
	n.mesh.Handle(wire.ControlProtocol, func(_ peer.ID, s mesh.Stream) { _, _ = io.Copy(io.Discard, s) })
}

func TestAnyMemberOrVisitorFollowsCancelsAndRetriesAJob(t *testing.T) {
	t.Parallel()
	p := startPool(t, 2, 0)
	for _, other := range []*Node{p.peers[2], p.visitor(t, t.TempDir())} {
		blocked, open := gate(t)
		id := must(p.peers[0].Submit(t.Context(), unkept(script(2, "[ {} = 1 ] || "+blocked+"; echo out{}"))))(t)
		status := waitForStatus(t, other.Client, id[:6], func(s JobStatus) bool { return s.Counts == Counts{Done: 1, Running: 1} })
		if status.ID != id || status.Via || status.User != p.peers[0].ID() || len(status.Keepers) != 1 || status.Keepers[0].ID != p.peers[0].ID() {
			t.Errorf("got %+v", status)
		}
		must(0, other.Cancel(t.Context(), id))(t)
		open()
		if requeued := must(other.Retry(t.Context(), id))(t); requeued != 1 {
			t.Errorf("%d were queued again", requeued)
		}
		var output bytes.Buffer
		if status = must(other.Wait(t.Context(), id[:6], WaitOptions{Stdout: &output}))(t); status.State != Done || output.String() != "out1\nout2\n" {
			t.Errorf("%s with %q", status.State, &output)
		}
		if own := must(other.Jobs(t.Context()))(t); len(own) != 0 {
			t.Errorf("the folder lists %+v", own)
		}
	}
}

func TestTheFleetsListHasEachJobThatMayBeSeenOnce(t *testing.T) {
	t.Parallel()
	p := startPool(t, 2)
	config := peerConfig(t, "private", 1, p.peers[0].Addrs()...)
	config.SwarmKey = p.configs[0].SwarmKey
	private := startPeer(t, config)
	waitToSee(t, p.peers[0].Client, "p0", "p1", "private")
	hidden := must(private.Run(t.Context(), unkept(script(0, "true")), WaitOptions{}))(t).ID
	handed := script(0, "sleep 300")
	handed.Via = p.peers[1].Addrs()[0]
	want := []string{
		must(p.peers[0].Submit(t.Context(), handed))(t) + p.peers[0].ID(),
		must(p.peers[1].Run(t.Context(), script(0, "true"), WaitOptions{}))(t).ID + p.peers[1].ID(),
	}
	list := must(p.peers[0].FleetJobs(t.Context()))(t)
	var got []string
	for _, job := range list.Jobs {
		got = append(got, job.ID+job.User)
	}
	if !slices.Equal(got, want) || list.Silent != 0 {
		t.Errorf("got %v with %d silent, want %v", got, list.Silent, want)
	}
	wantFailure(t, p.peers[0].Cancel(t.Context(), hidden), ErrInvalid, "unknown job")
}

func TestASilentPeerHoldsUpOnlyAnUnknownJobAndIsMentioned(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1, 0)
	asker := p.visitor(t, t.TempDir())
	id := must(p.peers[0].Run(t.Context(), unkept(script(0, "true")), WaitOptions{}))(t).ID
	_, err := asker.Status(t.Context(), absentJob)
	if wantFailure(t, err, ErrInvalid, "unknown job"); strings.Contains(err.Error(), "did not answer") {
		t.Errorf("all answered, yet: %v", err)
	}

	ignoreJobs(p.peers[2])
	sooner, cancel := context.WithTimeout(t.Context(), wire.Silence-time.Second)
	defer cancel()
	must(asker.Status(sooner, id[:4]))(t)
	listed := make(chan FleetJobs)
	go func() {
		list, _ := asker.FleetJobs(t.Context())
		listed <- list
	}()
	_, err = asker.Status(t.Context(), absentJob)
	wantFailure(t, err, ErrInvalid, "unknown job", "1 or more of the fleet's peers did not answer")
	if list := <-listed; len(list.Jobs) != 1 || list.Silent != 1 {
		t.Errorf("lists %+v", list)
	}
}

func TestAStartOfAnIDThatFitsJobsOnTwoPeersIsRefused(t *testing.T) {
	t.Parallel()
	p := startPool(t, 0, 0)
	for i, id := range []string{"abc000000001", "abc000000002"} {
		answerJobs(t, p.peers[1+i], func(asked *wire.Request, reply func(*wire.Reply)) error {
			if _, glance := asked.GetKind().(*wire.Request_Glance); !glance {
				t.Errorf("job %s got %v", id, asked.GetKind())
			}
			reply(sightingOf(id, p.peers[0], true))
			return nil
		})
	}
	wantFailure(t, p.peers[0].Cancel(t.Context(), "abc"), ErrInvalid, "2 jobs in the fleet start with")
}

func TestInAnOpenFleetAStrangerIsNotAskedAboutAJob(t *testing.T) {
	t.Parallel()
	friend := startPeer(t, peerConfig(t, "friend", 1))
	config := peerConfig(t, "user", 1, friend.Addrs()...)
	config.Trust = []string{friend.ID()}
	user := startPeer(t, config)
	config = peerConfig(t, "stranger", 1, friend.Addrs()...)
	config.Allow = []string{user.ID()}
	stranger := startPeer(t, config)
	waitToSee(t, user.Client, "friend", "stranger", "user")
	var friendAsked, strangerAsked atomic.Bool
	for n, asked := range map[*Node]*atomic.Bool{friend: &friendAsked, stranger: &strangerAsked} {
		answerJobs(t, n, func(*wire.Request, func(*wire.Reply)) error {
			asked.Store(true)
			return nil
		})
	}
	_, err := user.Status(t.Context(), absentJob)
	wantFailure(t, err, ErrInvalid, "unknown job")
	must(user.FleetJobs(t.Context()))(t)
	if !friendAsked.Load() || strangerAsked.Load() {
		t.Errorf("the friend was asked: %t; the stranger: %t", friendAsked.Load(), strangerAsked.Load())
	}
}

func TestACancelOutlastsAnElectionAndReachesTheLeaderInItsCallersName(t *testing.T) {
	t.Parallel()
	p := startPool(t, 0, 0)
	user, follower, leader := p.peers[0], p.peers[1], p.peers[2]
	var tries atomic.Int32
	answerJobs(t, follower, func(asked *wire.Request, reply func(*wire.Reply)) error {
		switch {
		case asked.GetCancel() == nil:
			reply(sightingOf(absentJob, user, false))
		case tries.Add(1) < 3:
			return wire.Faultf(wire.Fault_LEADERLESS, "an election is under way")
		default:
			reply(&wire.Reply{Kind: &wire.Reply_Redirect{Redirect: &wire.Redirect{Leader: wire.PackPeer(leader.self())}}})
		}
		return nil
	})
	var cancelledFor atomic.Value
	answerJobs(t, leader, func(asked *wire.Request, _ func(*wire.Reply)) error {
		signer, err := spec.OpenDelegation(asked.GetDelegation(), user.mesh.ID(), leader.mesh.ID())
		if asked.GetCancel() != nil {
			cancelledFor.Store(signer)
		}
		return err
	})
	if must(0, user.Cancel(t.Context(), absentJob))(t); cancelledFor.Load() != user.owner {
		t.Errorf("the leader cancelled it for %v", cancelledFor.Load())
	}
}

func TestAClientOfTheFirstReleaseGetsOnlyWhatItKnows(t *testing.T) {
	t.Parallel()
	p := startPool(t, 0)
	answerJobs(t, p.peers[1], func(asked *wire.Request, reply func(*wire.Reply)) error {
		if asked.GetFollow() == nil {
			reply(sightingOf(absentJob, p.peers[0], false))
			return nil
		}
		reply(&wire.Reply{Kind: &wire.Reply_Summary{Summary: &wire.Summary{Waiting: []*wire.Waiting{{Reason: wire.Waiting_NO_MAJORITY}}}}})
		return wire.Faultf(wire.Fault_LEADERLESS, "no majority")
	})
	s := speak(t, p.peers[0], p.peers[0], wire.ControlProtocol, &wire.Request{Job: absentJob, Kind: &wire.Request_Follow{Follow: &wire.Follow{}}})
	summary, end := &wire.Reply{}, &wire.Reply{}
	must(0, mesh.Receive(s, summary, wire.MaxMessage))(t)
	must(0, mesh.Receive(s, end, wire.MaxMessage))(t)
	if why := summary.GetSummary().GetWaiting(); len(why) != 1 || why[0].GetReason() != wire.Waiting_UNREACHABLE || end.GetFault().GetKind() != wire.Fault_UNREACHABLE {
		t.Errorf("got %v, and then %v", summary, end)
	}
}

func TestADrainingPeerRefusesAJobThatIsHandedToIt(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1, 1)
	p.peers[1].draining.Store(true)
	handed := script(0, "true")
	handed.Via = p.peers[1].Addrs()[0]
	for _, submitter := range p.peers[:2] {
		_, err := submitter.Submit(t.Context(), handed)
		wantFailure(t, err, ErrNoMachine, "p1 refuses", "draining")
		if jobs := must(submitter.Jobs(t.Context()))(t); len(jobs) != 0 {
			t.Errorf("a refused job is listed: %+v", jobs)
		}
	}
}
