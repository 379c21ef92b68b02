//go:build unix

package node

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const smallCache = 1 << 20

// startSmallCache returns a request manager, and gives it one node of two cores and a small cache.
func startSmallCache(t *testing.T) *Node {
	p := startPool(t)
	config := peerConfig(t, "small", 2, p.peers[0].Addrs()...)
	config.SwarmKey, config.Allow, config.CacheSize = p.configs[0].SwarmKey, []string{AllowMembers}, smallCache
	waitToSee(t, startPeer(t, config).Client, "p0", "small")
	waitToSee(t, p.peers[0].Client, "p0", "small")
	return p.peers[0]
}

// withModel gives a job an input of one repeated byte.
func withModel(t *testing.T, job Job, fill byte, size int) Job {
	path := filepath.Join(t.TempDir(), "model")
	must(0, os.WriteFile(path, bytes.Repeat([]byte{fill}, size), 0o600))(t)
	job.Tasks[0].Inputs = []string{path}
	return job
}

func TestAJobWaitsForRoomThatAnotherHoldsInTheCache(t *testing.T) {
	t.Parallel()
	n := startSmallCache(t)
	blocked, open := gate(t)
	first := must(n.Submit(t.Context(), withModel(t, script(0, blocked), 'a', smallCache)))(t)
	waitForStatus(t, n.Client, first, func(s JobStatus) bool { return s.State == Running })
	second := must(n.Submit(t.Context(), withModel(t, script(0, "grep -q b model"), 'b', 1)))(t)
	waitForStatus(t, n.Client, second, func(s JobStatus) bool {
		why := s.Subtasks[0].Waiting
		return why != nil && why.Reason == WaitBusy && strings.Contains(why.Detail, "input cache")
	})
	open()
	if s := must(n.Wait(t.Context(), second, WaitOptions{}))(t); s.State != Done || s.Subtasks[0].Attempts != 1 {
		t.Fatalf("got %+v", s)
	}
}

func TestTasksWhoseInputsDoNotFitTogetherTakeTurns(t *testing.T) {
	t.Parallel()
	job := withModel(t, script(3, "grep -q a model"), 'a', smallCache)
	job.Tasks = append(job.Tasks, withModel(t, script(3, "grep -q b model"), 'b', smallCache).Tasks...)
	if s := must(startSmallCache(t).Run(t.Context(), job, WaitOptions{}))(t); s.Counts.Done != 6 {
		t.Fatalf("got %+v", s)
	}
}

func TestANodeWhoseWholeCacheIsTooSmallSaysSo(t *testing.T) {
	t.Parallel()
	n := startSmallCache(t)
	id := must(n.Submit(t.Context(), withModel(t, script(0, "true"), 'a', smallCache+1)))(t)
	waitForStatus(t, n.Client, id, func(s JobStatus) bool {
		why := s.Subtasks[0].Waiting
		return why != nil && why.Reason == WaitUnwilling && strings.Contains(why.Detail, "input cache's limit of 1")
	})
}
