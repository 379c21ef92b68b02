//go:build linux || darwin

package node

import (
	"slices"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/scheduler/job"
)

// rostersOf is the chain by which a job's first request manager makes these peers its keepers.
func rostersOf(t *testing.T, j *spec.Job, first *Node, keepers ...*Node) []*wire.Signed {
	var seats []*wire.Seat
	for i, keeper := range keepers {
		seats = append(seats, &wire.Seat{Id: uint64(i + 1), Peer: wire.PackPeer(keeper.self()), Votes: true})
	}
	return must(j.SignRoster(first.ownerKey, nil, spec.Generation{}, seats))(t).Chain()
}

func speakAsManager(t *testing.T, j *spec.Job, leader, node *Node, epoch uint64) mesh.Stream {
	grant := spec.Grant{Session: job.Session{Job: j.Hash, Epoch: epoch}, Manager: leader.mesh.ID(), Node: node.mesh.ID()}
	return speak(t, leader, node, wire.WorkProtocol, must(spec.SignGrant(leader.ownerKey, grant, time.Now()))(t))
}

func answerOn(t *testing.T, s mesh.Stream) *wire.Answer {
	t.Helper()
	answer := &wire.Answer{}
	if must(0, wire.ReceiveFirst(s, answer, wire.MaxSmallMessage))(t); answer.GetRefusal() != nil {
		t.Fatalf("refused: %v", answer.GetRefusal())
	}
	return answer
}

func TestANodeServesTheLatestKeeperThatTheRostersProve(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1, 1)
	first, second, node := p.peers[0], p.peers[1], p.peers[2]
	j := signedJob(t, first, first, "true")
	rosters := rostersOf(t, j, first, first, second)
	greet := func(from *Node, epoch uint64, rosters []*wire.Signed) mesh.Stream {
		return speak(t, from, node, wire.LeaseProtocol, &wire.Greeting{Job: j.Signed, Epoch: epoch, Rosters: rosters})
	}
	answerOn(t, greet(first, 1<<32, nil))
	wantRefusal(t, greet(node, 2<<32, rosters), "none of its keepers")
	wantRefusal(t, speakAsManager(t, j, second, node, 2<<32+1), "not from the job's request manager")

	lease := greet(second, 2<<32, rosters)
	answerOn(t, lease)
	wantRefusal(t, greet(first, 1<<32+5, rosters), "a later request manager")
	wantRefusal(t, speakAsManager(t, j, first, node, 3<<32), "not from the job's request manager")
	answerOn(t, speakAsManager(t, j, second, node, 2<<32+1))
	answerOn(t, speak(t, second, node, wire.ManageProtocol, &wire.Appointment{Job: j.Signed, Rosters: rosters}))

	echo := &wire.FromNode{}
	must(0, mesh.Send(lease, &wire.ToNode{Kind: &wire.ToNode_Kept{Kept: true}}))(t)
	if must(0, wire.ReceiveFirst(lease, echo, wire.MaxSmallMessage))(t); !echo.GetKept() {
		t.Errorf("kept is answered with %v", echo)
	}
	for from, heeded := range map[*Node]bool{first: true, node: false} {
		notice := &wire.FileRequest{JobHash: []byte(j.Hash), Kind: &wire.FileRequest_GivenUp{GivenUp: &wire.GivenUp{Rosters: rosters}}}
		if err := wire.ReceiveFirst(speak(t, from, node, wire.FilesProtocol, notice), &wire.Nothing{}, 1); (err == nil) != heeded {
			t.Errorf("from a keeper: %v; the notice got %v", heeded, err)
		}
	}
}

func TestARestartedNodeKnowsWhichNumbersItUsed(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1)
	leader, node := p.peers[0], p.peers[1]
	j, begun := signedJob(t, leader, leader, "sleep", "300"), []job.Attempt{{Number: 3}}
	greeting := &wire.Greeting{Job: j.Signed, Epoch: 1, Durable: true, Thaws: true}
	lease := speak(t, leader, node, wire.LeaseProtocol, greeting)
	if answer := answerOn(t, lease); !answer.GetBlank() {
		t.Errorf("a node that is new to the job says %v", answer)
	}
	must(0, mesh.Send(lease, &wire.ToNode{Kind: &wire.ToNode_Renew{}}))(t)
	orders := speakAsManager(t, j, leader, node, 2)
	answerOn(t, orders)
	must(0, mesh.Send(orders, &wire.Order{Want: 1}))(t)
	must(0, wire.ReceiveFirst(orders, &wire.ToOrderer{}, wire.MaxSmallMessage))(t)
	must(0, mesh.Send(orders, &wire.Order{Start: wire.PackAttempts(begun)}))(t)
	for heard := new(wire.FromNode); heard.GetStarted() == nil; {
		must(0, wire.ReceiveFirst(lease, heard, wire.MaxSmallMessage))(t)
	}

	crash(node)
	node = startPeer(t, p.configs[1])
	waitToSee(t, node.Client, "p0", "p1")
	if answer := answerOn(t, speak(t, leader, node, wire.LeaseProtocol, greeting)); answer.GetBlank() || !slices.Equal(answer.GetSpent().Unpack(), begun) {
		t.Errorf("after its restart it says %v", answer)
	}
}
