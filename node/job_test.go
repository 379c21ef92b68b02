//go:build unix

package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/space"
)

// pool is a closed fleet whose members take each other's work. Its first peer has no cores.
type pool struct {
	configs []Config
	peers   []*Node
}

func startPool(t testing.TB, cores ...float64) *pool {
	t.Helper()
	p, key := &pool{}, NewSwarmKey()
	var names []string
	for i, cpu := range append([]float64{0}, cores...) {
		config := peerConfig(t, fmt.Sprintf("p%d", i), cpu)
		config.SwarmKey, config.Allow = key, []string{AllowMembers}
		if i > 0 {
			config.Bootstrap = p.peers[0].Addrs()
		}
		p.configs, p.peers, names = append(p.configs, config), append(p.peers, startPeer(t, config)), append(names, config.Machine.Name)
	}
	for _, n := range p.peers {
		waitToSee(t, n.Client, names...)
	}
	return p
}

func (p *pool) visitor(t testing.TB, dir string) *Node {
	return startPeer(t, Config{Dir: dir, Transient: true, Bootstrap: p.peers[0].Addrs(), SwarmKey: p.configs[0].SwarmKey})
}

func crash(n *Node) {
	n.mesh.Host().Network().Close()
	_ = n.stop()
}

func script(count int64, text string) Job {
	task := Task{Command: []string{"sh", "-c", text}}
	if count > 0 {
		task.Array = &Range{First: 1, Last: count}
	}
	return Job{Tasks: []Task{task}}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func wantFile(t testing.TB, want string, path ...string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(path...)); err != nil || string(got) != want {
		t.Fatalf("%s holds %.80q (%v), want %.80q", filepath.Join(path...), got, err, want)
	}
}

func waitForStatus(t testing.TB, c *Client, id string, reached func(JobStatus) bool) (status JobStatus) {
	t.Helper()
	waitUntil(t, func() (err error) {
		if status, err = c.Status(t.Context(), id); err == nil && !reached(status) {
			status.Subtasks = nil
			err = fmt.Errorf("the job stands at %+v", status)
		}
		return err
	})
	return status
}

// gate returns a shell command that blocks until open is called.
func gate(t testing.TB) (command string, open func()) {
	path := filepath.Join(t.TempDir(), "open")
	return "until [ -e " + path + " ]; do sleep 0.02; done", func() {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Error(err)
		}
	}
}

func TestBatchRunsThroughSeveralManagersOnMatchingPeers(t *testing.T) {
	t.Parallel()
	p, results := startPool(t, 1, 4, 4, 8), t.TempDir()
	job := script(200, "echo $(({} + 1000))")
	job.Tasks[0].Need = "cpu=2"
	status := must(p.peers[0].Run(t.Context(), job, WaitOptions{Results: results}))(t)
	if status.State != Done || len(status.Subtasks) != 200 {
		t.Fatalf("got %s with %+v", status.State, status.Counts)
	}
	managers := map[string]bool{}
	for i, s := range status.Subtasks {
		wantFile(t, fmt.Sprintln(1001+i), results, fmt.Sprint(i+1), "stdout")
		if managers[s.Manager] = true; s.Attempts != 1 || s.ManagerName == "" || !slices.Contains([]string{"p2", "p3", "p4"}, s.PeerName) {
			t.Errorf("subtask %+v", s)
		}
	}
	if len(managers) < 2 {
		t.Errorf("only %d service manager took part", len(managers))
	}
}

func TestOneMachineAlonePlaysAllThreeTiers(t *testing.T) {
	t.Parallel()
	config := peerConfig(t, "alone", 2)
	config.Transient, config.Listen = true, nil
	n := startPeer(t, config)
	var stdout, stderr bytes.Buffer
	status := must(n.Run(t.Context(), script(0, "echo {}; echo oops >&2; exit 3"), WaitOptions{Stdout: &stdout, Stderr: &stderr}))(t)
	if s := status.Subtasks[0]; status.State != Failed || *s.ExitCode != 3 || stdout.String() != "{}\n" || stderr.String() != "oops\n" {
		t.Fatalf("got %+v, %q, %q", status, &stdout, &stderr)
	}
	n.Close()
	later := startPeer(t, config)
	if jobs := must(later.Jobs(t.Context()))(t); len(jobs) != 1 || jobs[0].Counts.Failed != 1 {
		t.Fatalf("a later process lists %+v", jobs)
	}
	if requeued := must(later.Retry(t.Context(), status.ID[:6]))(t); requeued != 1 {
		t.Fatalf("retried %d", requeued)
	}
	if s := must(later.Wait(t.Context(), status.ID, WaitOptions{}))(t).Subtasks[0]; s.Attempts != 2 {
		t.Fatalf("after a retry: %+v", s)
	}
}

func TestOutputIsStreamedWhileTheCommandRuns(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1)
	blocked, open := gate(t)
	var got bytes.Buffer
	stdout := writerFunc(func(b []byte) (int, error) {
		open()
		return got.Write(b)
	})
	must(p.peers[0].Run(t.Context(), script(0, "echo first; "+blocked+"; head -c 300000 /dev/zero"), WaitOptions{Stdout: stdout}))(t)
	if want := "first\n" + strings.Repeat("\x00", 300000); got.String() != want {
		t.Fatalf("got %d bytes, want %d", got.Len(), len(want))
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func TestFilesTravelWithTheJob(t *testing.T) {
	t.Parallel()
	p, inputs, results := startPool(t, 2, 2), filepath.Join(t.TempDir(), "kit"), t.TempDir()
	must(0, errors.Join(
		os.MkdirAll(filepath.Join(inputs, "data"), 0o700),
		os.WriteFile(filepath.Join(inputs, "run"), []byte("#!/bin/sh\nmkdir out; cat kit/data/model > out/$1.txt; echo $MODE >> out/$1.txt\n"), 0o700),
		os.WriteFile(filepath.Join(inputs, "data", "model"), []byte("weights\n"), 0o600),
	))(t)
	job := Job{Tasks: []Task{{
		Command: []string{"kit/run", "{}"}, Items: []Item{{Text: "a"}, {Text: "b"}, {Text: "c"}},
		Inputs: []string{inputs}, Outputs: []string{"out/*.txt"}, Env: []string{"MODE=fast"},
	}}}
	must(p.visitor(t, t.TempDir()).Run(t.Context(), job, WaitOptions{Results: results}))(t)
	for i, item := range []string{"a", "b", "c"} {
		wantFile(t, "weights\nfast\n", results, fmt.Sprint(i+1), "out", item+".txt")
	}

	job.Tasks[0].Inputs = []string{filepath.Join(inputs, "absent")}
	_, err := p.peers[0].Submit(t.Context(), job)
	wantFailure(t, err, ErrInvalid, "absent")
}

func TestAnOutputThatLinksOutOfItsFolderIsLeftOut(t *testing.T) {
	t.Parallel()
	job, results := script(0, "echo kept; ln -s /etc/hostname result"), t.TempDir()
	job.Tasks[0].Outputs = []string{"result"}
	status := must(startPool(t, 1).peers[0].Run(t.Context(), job, WaitOptions{Results: results}))(t)
	if s := status.Subtasks[0]; s.State != Done {
		t.Fatalf("got %+v", s)
	}
	wantFile(t, "kept\n", results, "1", "stdout")
	if _, err := os.Lstat(filepath.Join(results, "1", "result")); err == nil {
		t.Fatal("the link was collected")
	}
}

func TestAFailureIsRetriedOnlyIfAsked(t *testing.T) {
	t.Parallel()
	n := startPool(t, 2).peers[0]
	for retries, want := range []State{Failed, Failed, Done} {
		job := script(3, `[ $ORTHANT_ATTEMPT = 3 ]`)
		job.Tasks[0].Retries = retries
		for _, s := range must(n.Run(t.Context(), job, WaitOptions{}))(t).Subtasks {
			if s.State != want || s.Attempts != retries+1 {
				t.Errorf("with %d retries: %+v", retries, s)
			}
		}
	}
}

func TestAJobWithNowhereToRunSaysWhy(t *testing.T) {
	t.Parallel()
	job := script(0, "true")
	job.Tasks[0].Need = "cpu=64"
	_, err := startPool(t, 2, 8).peers[0].Submit(t.Context(), job)
	wantFailure(t, err, ErrNoMachine, "cpu=64", "p2")

	submitter := startPeer(t, peerConfig(t, "submitter", 0))
	startPeer(t, peerConfig(t, "private", 2, submitter.Addrs()...))
	waitToSee(t, submitter.Client, "private", "submitter")
	_, err = submitter.Submit(t.Context(), script(0, "true"))
	wantFailure(t, err, ErrNoMachine, "--allow "+submitter.ID())

	config := peerConfig(t, "stranger", 2, submitter.Addrs()...)
	config.Allow = []string{submitter.ID()}
	stranger := startPeer(t, config)
	waitToSee(t, submitter.Client, "private", "stranger", "submitter")
	_, err = submitter.Submit(t.Context(), script(0, "true"))
	wantFailure(t, err, ErrNoMachine, "--trust "+stranger.ID())

	job = script(0, "true")
	job.Trust = []string{stranger.ID()}
	if s := must(submitter.Run(t.Context(), job, WaitOptions{}))(t).Subtasks[0]; s.PeerName != "stranger" || s.State != Done {
		t.Fatalf("got %+v", s)
	}
}

func TestStatusSaysWhoHoldsTheMachineAndCancelFreesIt(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1)
	n := p.peers[0]
	hog := must(n.Submit(t.Context(), script(0, "sleep 300")))(t)
	waitForStatus(t, n.Client, hog, func(s JobStatus) bool { return s.State == Running })
	next := must(n.Submit(t.Context(), script(0, "true")))(t)
	waitForStatus(t, n.Client, next, func(s JobStatus) bool {
		why := s.Subtasks[0].Waiting
		return why != nil && why.Reason == WaitBusy && strings.Contains(why.Detail, hog)
	})
	must(0, n.Cancel(t.Context(), hog))(t)
	if s := must(n.Status(t.Context(), hog))(t); s.State != Cancelled {
		t.Fatalf("got %+v", s)
	}
	if s := must(n.Wait(t.Context(), next, WaitOptions{}))(t); s.State != Done {
		t.Fatalf("got %+v", s)
	}
}

func TestTheEndOfRunsContextCancelsTheJob(t *testing.T) {
	t.Parallel()
	p := startPool(t, 2)
	ctx, cancel := context.WithCancel(t.Context())
	status, err := p.peers[0].Run(ctx, script(5, "sleep 300"), WaitOptions{OnProgress: func(s JobStatus) {
		if s.Counts.Running == 2 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) || status.Counts.Cancelled != 5 {
		t.Fatalf("got %+v, %v", status, err)
	}
	waitUntil(t, func() error {
		if granted := p.peers[1].tiers.serviceNode.Granted(); granted[space.CPU] != 0 {
			return fmt.Errorf("%v is still granted", granted)
		}
		return nil
	})
}

func TestAQueuedJobRunsWhenItsMachineAppears(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1)
	job := script(0, "true")
	job.Queue, job.Tasks[0].Need = true, "cpu=8"
	id := must(p.peers[0].Submit(t.Context(), job))(t)
	waitForStatus(t, p.peers[0].Client, id, func(s JobStatus) bool { return s.Subtasks[0].Waiting.Reason == WaitTooSmall })
	config := peerConfig(t, "late", 8, p.peers[0].Addrs()...)
	config.SwarmKey, config.Allow = p.configs[0].SwarmKey, []string{AllowMembers}
	startPeer(t, config)
	waitForStatus(t, p.peers[0].Client, id, func(s JobStatus) bool { return s.State == Done && s.Subtasks[0].PeerName == "late" })
}

func TestAJobHandedOnFinishesWithoutItsSubmitter(t *testing.T) {
	t.Parallel()
	p, laptop, results := startPool(t, 2), t.TempDir(), t.TempDir()
	input := filepath.Join(t.TempDir(), "model")
	must(0, os.WriteFile(input, []byte("weights\n"), 0o600))(t)
	blocked, open := gate(t)
	job := script(6, blocked+"; cat model")
	job.Via, job.Tasks[0].Inputs = p.peers[0].ID(), []string{input}
	submitter := p.visitor(t, laptop)
	id := must(submitter.Submit(t.Context(), job))(t)
	submitter.Close()
	os.Remove(input)
	open()
	waitForStatus(t, p.peers[0].Client, id, func(s JobStatus) bool { return s.State == Done })

	back := p.visitor(t, laptop)
	if jobs := must(back.Jobs(t.Context()))(t); len(jobs) != 1 || !jobs[0].Via || jobs[0].State != Done {
		t.Fatalf("lists %+v", jobs)
	}
	must(back.Wait(t.Context(), id, WaitOptions{Results: results}))(t)
	wantFile(t, "weights\n", results, "6", "stdout")

	// The folder remembers where the job went, so the key alone is enough.
	alone := startPeer(t, Config{Dir: laptop, Transient: true, SkipProbe: true, SwarmKey: p.configs[0].SwarmKey})
	if status := must(alone.Status(t.Context(), id))(t); status.Counts.Done != 6 {
		t.Errorf("with no bootstrap peer: %+v", status.Counts)
	}
}

func TestRunningCommandsOutlastTheirRequestManager(t *testing.T) {
	t.Parallel()
	p, runs := startPool(t, 2, 2), filepath.Join(t.TempDir(), "runs")
	blocked, open := gate(t)
	id := must(p.peers[0].Submit(t.Context(), script(12, "echo {} >> "+runs+"; "+blocked)))(t)
	waitForStatus(t, p.peers[0].Client, id, func(s JobStatus) bool { return s.Counts.Running == 4 })
	crash(p.peers[0])
	open()
	config := p.configs[0]
	config.Bootstrap = p.peers[1].Addrs()
	status := must(startPeer(t, config).Wait(t.Context(), id, WaitOptions{}))(t)
	if ran := strings.Fields(string(must(os.ReadFile(runs))(t))); status.Counts.Done != 12 || len(ran) != 12 {
		t.Fatalf("%+v after the runs %v", status.Counts, ran)
	}
}

func TestOnlyTheWorkOfACrashedPeerRunsAgain(t *testing.T) {
	t.Parallel()
	p, runs := startPool(t, 2, 2, 2), filepath.Join(t.TempDir(), "runs")
	blocked, open := gate(t)
	id := must(p.peers[0].Submit(t.Context(), script(100, "echo {}:$ORTHANT_ATTEMPT >> "+runs+"; "+blocked)))(t)
	started := func() []string {
		lines, _ := os.ReadFile(runs)
		return strings.Fields(string(lines))
	}
	before := waitForStatus(t, p.peers[0].Client, id, func(s JobStatus) bool { return s.Counts.Running == 6 && len(started()) == 6 })
	crash(p.peers[1])
	open()
	for i, s := range must(p.peers[0].Wait(t.Context(), id, WaitOptions{}))(t).Subtasks {
		want := 1
		if before.Subtasks[i].PeerName == "p1" {
			want = 2
		}
		got := slices.DeleteFunc(started(), func(run string) bool { return !strings.HasPrefix(run, s.Item+":") })
		if s.State != Done || s.Attempts != want || len(got) != want || len(slices.Compact(got)) != want {
			t.Errorf("%+v ran as %v, want %d attempts with numbers of their own", s, got, want)
		}
	}
}

func TestARetryAfterACleanCancelSkipsNoAttemptNumber(t *testing.T) {
	t.Parallel()
	p := startPool(t, 2)
	n := p.peers[0]
	blocked, open := gate(t)
	id := must(n.Submit(t.Context(), script(4, blocked)))(t)
	before := waitForStatus(t, n.Client, id, func(s JobStatus) bool { return s.Counts.Running == 2 })
	must(0, n.Cancel(t.Context(), id))(t)
	open()
	must(n.Retry(t.Context(), id))(t)
	for i, s := range must(n.Wait(t.Context(), id, WaitOptions{}))(t).Subtasks {
		if s.State != Done || s.Attempts != before.Subtasks[i].Attempts+1 {
			t.Errorf("%+v, after %d attempts before the cancel", s, before.Subtasks[i].Attempts)
		}
	}
}

func TestDrainWaitsForRunningCommands(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1)
	blocked, open := gate(t)
	id := must(p.peers[0].Submit(t.Context(), script(2, blocked)))(t)
	waitForStatus(t, p.peers[0].Client, id, func(s JobStatus) bool { return s.Counts.Running == 1 })
	impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := p.peers[1].Drain(impatient); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a drain with a command running ended with %v", err)
	}
	open()
	must(0, p.peers[1].Drain(t.Context()))(t)
	if counts := must(p.peers[0].Status(t.Context(), id))(t).Counts; counts != (Counts{Queued: 1, Done: 1}) {
		t.Fatalf("after the drain: %+v", counts)
	}
}
