//go:build unix

package node

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/space"
)

// An agentSpec is a one-core peer. Estimates are in hours, so no outcome depends on how long a test takes.
type agentSpec struct {
	name, federation string
	speed            float64
}

// startFederations starts the agents, and a broker that has no cores and no federation.
func startFederations(t *testing.T, agents ...agentSpec) (broker *Node, byName map[string]*Node) {
	key, byName := NewSwarmKey(), map[string]*Node{}
	var bootstrap, names []string
	for _, agent := range append([]agentSpec{{name: "broker"}}, agents...) {
		config := peerConfig(t, agent.name, min(agent.speed, 1), bootstrap...)
		config.SwarmKey, config.Allow, config.Federation = key, []string{AllowMembers}, agent.federation
		config.Machine.Capacity[space.MHz] = 3000 * agent.speed
		byName[agent.name], names = startPeer(t, config), append(names, agent.name)
		bootstrap = byName["broker"].Addrs()
	}
	slices.Sort(names)
	for _, n := range byName {
		waitToSee(t, n.Client, names...)
	}
	// A newcomer's labels reach the summaries of cells a moment after it can be listed.
	for _, n := range byName {
		for _, name := range names {
			waitUntil(t, func() error {
				if answer, err := n.Find(t.Context(), Query{Requirement: "name=" + name}); err != nil || len(answer.Matches) == 0 {
					return fmt.Errorf("does not find %s by its name: %w", name, err)
				}
				return nil
			})
		}
	}
	return byName["broker"], byName
}

func tendered(policy string, count int64, command string, estimate, deadline time.Duration) Job {
	job := script(count, command)
	job.Policy, job.Tasks[0].Estimate, job.Tasks[0].Deadline = policy, estimate, deadline
	return job
}

func runsGossip(n *Node) bool {
	return strings.Contains(fmt.Sprint(n.mesh.Host().Mux().Protocols()), "gossipsub")
}

func TestEachGameRunsAJobInOneFederationThroughFaults(t *testing.T) {
	for _, policy := range []string{"tender-noncoop", "tender-semicoop", "tender-coop"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			broker, peers := startFederations(t,
				agentSpec{"doomed", "lyon", 4}, agentSpec{"silent", "Lyon", 8}, agentSpec{"steady", "lyon", 2}, agentSpec{"slow", "lyon", 1},
				agentSpec{"far1", "nancy", 3}, agentSpec{"far2", "nancy", 3})
			peers["silent"].mesh.Handle("/orthant/tender/1", func(_ peer.ID, s mesh.Stream) { _, _ = io.Copy(io.Discard, s) })

			const deadline = 6 * time.Hour
			wait, open := gate(t)
			job := tendered(policy, 6, wait+"; echo {}", 2*time.Hour, deadline)
			job.Tasks[0].ManagerNeed = "name=slow"
			id := must(broker.Submit(t.Context(), job))(t)
			waitForStatus(t, broker.Client, id, func(s JobStatus) bool {
				return slices.ContainsFunc(s.Subtasks, func(s SubtaskStatus) bool { return s.PeerName == "doomed" && s.State == Running })
			})
			if !runsGossip(peers["doomed"]) {
				t.Error("the winner runs no GossipSub")
			}
			crash(peers["doomed"])
			// A new contract and a result reach the broker on different streams, so the contracts go first.
			waitForStatus(t, broker.Client, id, func(s JobStatus) bool {
				return !slices.ContainsFunc(s.Subtasks, func(s SubtaskStatus) bool {
					return s.Tender == nil || s.Tender.Contract == nil || s.Tender.Contract.Agent == "doomed"
				})
			})
			open()

			results := t.TempDir()
			for _, s := range must(broker.Wait(t.Context(), id, WaitOptions{Results: results}))(t).Subtasks {
				if s.State != Done || s.PeerName != "steady" && s.PeerName != "slow" || s.ManagerName != "slow" {
					t.Fatalf("got %+v", s)
				}
				wantFile(t, s.Item+"\n", results, s.Item, "stdout")
				if c := s.Tender.Contract; c.Federation != "lyon" || c.Agent != s.PeerName || c.End <= 0 || c.End > deadline.Seconds() {
					t.Errorf("subtask %d ran on %s under %+v", s.Index, s.PeerName, c)
				}
			}
			// A peer that has not even started GossipSub can have received nothing by it.
			if runsGossip(peers["far1"]) || runsGossip(peers["far2"]) {
				t.Error("a peer of the other federation runs GossipSub")
			}
		})
	}
}

func TestARejectedSubtaskGoesToTheNextFederationAndSaysWhy(t *testing.T) {
	t.Parallel()
	broker, _ := startFederations(t, agentSpec{"a", "Site A", 3}, agentSpec{"b", "b|c", 2}, agentSpec{"c", "", 1})
	// In six and a half hours, the three can do three, two and one of these.
	job := tendered("tender-noncoop", 7, "true", 6*time.Hour, 390*time.Minute)
	status := must(broker.Run(t.Context(), job, WaitOptions{}))(t)
	var got []string
	for _, s := range status.Subtasks {
		got = append(got, fmt.Sprintf("%s%s after %d", s.State, s.PeerName, len(s.Tender.Rejections)))
	}
	want := []string{"donea after 0", "donea after 0", "donea after 0", "doneb after 1", "doneb after 1", "donec after 2", "failed after 3"}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	for _, words := range []string{"rejected by federation site a: every agent that is fast enough is busy", "the nearest, c, would end it in 43200"} {
		if cause := status.Subtasks[6].Cause; !strings.Contains(cause, words) {
			t.Errorf("the cause is %q, want %q in it", cause, words)
		}
	}

	// The others have ended, so the first federation has room.
	must(broker.Retry(t.Context(), status.ID))(t)
	if s := must(broker.Wait(t.Context(), status.ID, WaitOptions{}))(t).Subtasks[6]; s.State != Done || s.PeerName != "a" {
		t.Errorf("after a retry: %+v", s)
	}
}

func TestATenderOnOneMachineAlone(t *testing.T) {
	t.Parallel()
	config := peerConfig(t, "alone", 2)
	config.Transient, config.Listen = true, nil
	alone := startPeer(t, config)
	status := must(alone.Run(t.Context(), tendered("tender-semicoop", 5, "true", 0, 0), WaitOptions{}))(t)
	if bids := status.Subtasks[4].Tender.Contract.Bids; status.State != Done || !slices.Equal(bids, []Bid{{"alone", 0, 1}}) {
		t.Errorf("%s, with bids %+v; want a lone bid of 0", status.State, bids)
	}
	late := must(alone.Run(t.Context(), tendered("tender-coop", 1, "true", 2*time.Hour, time.Hour), WaitOptions{}))(t).Subtasks[0]
	if late.State != Failed || late.Attempts != 0 || !strings.Contains(late.Cause, "no agent is fast enough") {
		t.Errorf("got %+v", late)
	}
}

func TestAQueuedTenderWaitsForAMachine(t *testing.T) {
	t.Parallel()
	broker, _ := startFederations(t)
	job := tendered("tender-coop", 2, "true", 0, 0)
	job.Queue = true
	id := must(broker.Submit(t.Context(), job))(t)
	waitForStatus(t, broker.Client, id, func(s JobStatus) bool {
		return s.Subtasks[0].Waiting != nil && s.Subtasks[0].Waiting.Reason == WaitTooSmall
	})
	config := peerConfig(t, "late", 1, broker.Addrs()...)
	config.SwarmKey, config.Allow = broker.way.SwarmKey, []string{AllowMembers}
	startPeer(t, config)
	if status := must(broker.Wait(t.Context(), id, WaitOptions{}))(t); status.State != Done {
		t.Errorf("got %+v", status)
	}
}
