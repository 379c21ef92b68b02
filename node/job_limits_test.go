//go:build unix

package node

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/scheduler/job"
)

func TestOutputTravelsInItsResultUpToTheLimitAndInAnArchiveBeyond(t *testing.T) {
	t.Parallel()
	config := peerConfig(t, "keeper", 1)
	n := startPeer(t, config)
	for over := range 2 {
		var stdout, stderr bytes.Buffer
		size := wire.MaxInlineOutput - 1 + over
		status := must(n.Run(t.Context(), script(0, fmt.Sprintf("head -c %d /dev/zero; echo >&2", size)), WaitOptions{Stdout: &stdout, Stderr: &stderr}))(t)
		archives := must(filepath.Glob(filepath.Join(config.Dir, state.JobsFolder, status.ID, "*.tar")))(t)
		if stdout.Len() != size || stderr.Len() != 1 || len(archives) != over {
			t.Errorf("%d bytes over the limit: got %d and %d bytes, and the archives %v", over, stdout.Len(), stderr.Len(), archives)
		}
	}
}

// The packages of the tiers test a message at the limit. They do so on virtual time, since it must arrive within 10 s.
func TestAJobMessagePastTheLimitIsRefusedByName(t *testing.T) {
	t.Parallel()
	n := startPeer(t, peerConfig(t, "keeper", 1))
	announceTooMuch := func(p protocol.ID) mesh.Stream {
		s := must(n.open(t.Context(), p))(t)
		t.Cleanup(func() { s.Close() })
		must(s.Write(binary.AppendUvarint(nil, wire.MaxMessage+1)))(t)
		return s
	}
	limit := fmt.Sprint("limit of ", wire.MaxMessage)
	wantRefusal(t, announceTooMuch(wire.LeaseProtocol), limit)
	wantRefusal(t, announceTooMuch(wire.ManageProtocol), limit)
	reply := &wire.Reply{}
	if err := mesh.Receive(announceTooMuch(wire.ControlProtocol), reply, wire.MaxMessage); !strings.Contains(reply.GetFault().GetText(), limit) {
		t.Errorf("one byte more got %v, %v", reply, err)
	}
}

func TestOnePeerHasJobsAtAnotherUpToTheLimit(t *testing.T) {
	t.Parallel()
	const most = 256
	p := startPool(t, 1, 1)
	eager, other, node := p.peers[0], p.peers[1], p.peers[2]
	greet := func(from *Node, number int) mesh.Stream {
		return speak(t, from, node, wire.LeaseProtocol, &wire.Greeting{Job: signedJob(t, from, from, "echo", fmt.Sprint(number)).Signed})
	}
	for number := range most {
		s := greet(eager, number)
		if refusal := refusalOn(t, s); refusal != "" {
			t.Fatalf("job %d is refused: %s", number+1, refusal)
		}
		renewUntilTheEnd(t, s)
	}
	wantRefusal(t, greet(eager, most), fmt.Sprint("limit of ", most, " jobs from one peer"))
	if refusal := refusalOn(t, greet(other, 0)); refusal != "" {
		t.Errorf("another peer's job is refused: %s", refusal)
	}
}

func renewUntilTheEnd(t *testing.T, lease mesh.Stream) {
	var renewing sync.WaitGroup
	t.Cleanup(renewing.Wait)
	renewing.Go(func() {
		for routine.Sleep(t.Context(), job.RenewEvery) {
			_ = mesh.Send(lease, &wire.ToNode{Kind: &wire.ToNode_Renew{}})
		}
	})
}

func TestAProgramWhoseNameIsLongerThanAResultMayBeFailsLikeAnyMissingOne(t *testing.T) {
	t.Parallel()
	n := startPeer(t, peerConfig(t, "keeper", 1))
	id := must(n.Submit(t.Context(), Job{Tasks: []Task{{Command: []string{strings.Repeat("x", wire.MaxSmallMessage)}}}}))(t)
	waitForStatus(t, n.Client, id, func(s JobStatus) bool { return s.State == Failed && s.Subtasks[0].ExitCode != nil })
}

func TestInputsAreTakenUpToTheSizeOfEachCache(t *testing.T) {
	t.Parallel()
	const smallCache = 1000
	key := NewSwarmKey()
	start := func(name string, cores float64, cache int64, bootstrap ...string) *Node {
		config := peerConfig(t, name, cores, bootstrap...)
		config.SwarmKey, config.Allow, config.CacheSize = key, []string{AllowMembers}, cache
		return startPeer(t, config)
	}
	jobOf := func(size int) Job {
		input, job := filepath.Join(t.TempDir(), "model"), script(6, "test -s model")
		must(0, os.WriteFile(input, make([]byte, size), 0o600))(t)
		job.Tasks[0].Inputs = []string{input}
		return job
	}
	wantRunOn := func(n *Node, job Job, name string) {
		t.Helper()
		for _, s := range must(n.Run(t.Context(), job, WaitOptions{}))(t).Subtasks {
			if s.State != Done || s.PeerName != name {
				t.Errorf("got %+v, want it done on %s", s, name)
			}
		}
	}

	small := start("small", 4, smallCache)
	_, err := small.Submit(t.Context(), jobOf(smallCache+1))
	wantFailure(t, err, ErrInvalid, "cache's limit of", "--cache-size")
	wantRunOn(small, jobOf(smallCache), "small")

	large := start("large", 1, 0, small.Addrs()...)
	waitToSee(t, large.Client, "large", "small")
	waitToSee(t, small.Client, "large", "small")
	wantRunOn(large, jobOf(smallCache+1), "large")
	if defaultCacheSize != 20*oneGiB {
		t.Errorf("a cache holds %d bytes by default", int64(defaultCacheSize))
	}
}
