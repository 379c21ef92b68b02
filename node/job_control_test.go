//go:build unix

package node

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/state"
)

func TestTheResultOfARetriedSubtaskIsDeliveredOnce(t *testing.T) {
	t.Parallel()
	n := startPeer(t, peerConfig(t, "keeper", 2))
	blocked, open := gate(t)
	id := must(n.Submit(t.Context(), script(2, "if [ {} = 2 ]; then "+blocked+"; else echo $ORTHANT_ATTEMPT; [ $ORTHANT_ATTEMPT = 2 ]; fi")))(t)
	waitForStatus(t, n.Client, id, func(s JobStatus) bool { return s.Counts.Failed == 1 })
	must(n.Retry(t.Context(), id))(t)
	waitForStatus(t, n.Client, id, func(s JobStatus) bool { return s.Counts.Done == 1 })
	var ended []int64
	must(n.Wait(t.Context(), id, WaitOptions{OnSubtask: func(s SubtaskStatus) {
		ended = append(ended, s.Index)
		open()
	}}))(t)
	if !slices.Equal(ended, []int64{1, 2}) {
		t.Fatalf("delivered %v", ended)
	}
}

func TestOutputThatWasCutOffGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	n := startPeer(t, peerConfig(t, "keeper", 2))
	blocked, open := gate(t)
	// The last subtask ends last, and is also last in the record.
	id := must(n.Submit(t.Context(), script(2, "[ {} = 1 ] || "+blocked+"; echo out{}")))(t)
	waitForStatus(t, n.Client, id, func(s JobStatus) bool { return s.Counts.Done == 1 })
	open()
	waitForStatus(t, n.Client, id, func(s JobStatus) bool { return s.State == Done })

	follow := &wire.Follow{UntilEnd: true, Output: true, Resume: &wire.Position{Attempt: &wire.Attempt{Subtask: 1, Number: 1}, Stdout: 3}}
	var got bytes.Buffer
	must(0, n.ask(t.Context(), &wire.Request{Job: id, Kind: &wire.Request_Follow{Follow: follow}}, func(_ *wire.Exchange, reply *wire.Reply) error {
		got.Write(reply.GetOutput().GetData())
		return nil
	}))(t)
	if got.String() != "2\nout1\n" {
		t.Fatalf("got %q", &got)
	}
}

func TestAReaderThatLeavesInTheMiddleOfAResultLetsGoOfTheJob(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1)
	keeper, submitter := p.peers[0], p.peers[1]
	handed := script(0, "head -c 12000000 /dev/zero")
	handed.Via = keeper.ID()
	id := must(submitter.Run(t.Context(), handed, WaitOptions{}))(t).ID
	delegation := must(spec.Delegate(submitter.ownerKey, submitter.mesh.ID(), keeper.mesh.ID()))(t)
	s := speak(t, submitter, keeper, wire.ControlProtocol, &wire.Request{Job: id, Delegation: delegation, Kind: &wire.Request_Follow{Follow: &wire.Follow{Output: true}}})
	for reply := new(wire.Reply); reply.GetOutput() == nil; {
		must(0, mesh.Receive(s, reply, wire.MaxMessage))(t)
	}
	s.Close()
	waitUntil(t, func() error {
		_, err := store.Folder(filepath.Join(p.configs[0].Dir, state.JobsFolder)).Peek(id)
		return err
	})
}

func TestAJobWhoseSubmitterLeavesBeforeItIsTakenDoesNotRun(t *testing.T) {
	t.Parallel()
	n := startPeer(t, peerConfig(t, "keeper", 2))
	request := must(script(0, "sleep 300").draft(false, false))(t).Request(false)
	speak(t, n, n, wire.ControlProtocol, request).Close()
	// A submission takes less time than a whole run.
	must(n.Run(t.Context(), script(0, "true"), WaitOptions{}))(t)
	waitUntil(t, func() error {
		for _, j := range must(n.Jobs(t.Context()))(t) {
			if j.State != Done && j.State != Cancelled {
				return fmt.Errorf("%q is %s", j.Name, j.State)
			}
		}
		return nil
	})
}

func TestAJobThatIsListedWhileItIsBeingMadeIsNotTakenForDamaged(t *testing.T) {
	t.Parallel()
	config := peerConfig(t, "keeper", 1)
	n := startPeer(t, config)
	id := must(n.Run(t.Context(), script(0, "true"), WaitOptions{}))(t).ID
	n.Close()
	record := filepath.Join(config.Dir, state.JobsFolder, id, "record.db")
	must(0, os.Rename(record, record+".soon"))(t)
	n = startPeer(t, config)
	must(n.Jobs(t.Context()))(t)
	must(0, os.Rename(record+".soon", record))(t)
	must(n.Status(t.Context(), id))(t)
}

func TestARetryThatCannotStartLeavesTheResultsAlone(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1)
	handed := script(0, "echo why; exit 1")
	handed.Via = p.peers[0].ID()
	id := must(p.peers[1].Run(t.Context(), handed, WaitOptions{}))(t).ID
	p.peers[0].Close()
	passing := startPeer(t, Config{Dir: p.configs[0].Dir, Transient: true, SkipProbe: true})
	if _, err := passing.Retry(t.Context(), id); err == nil {
		t.Fatal("another submitter's job was taken up under the owner's key")
	}
	var output bytes.Buffer
	if must(0, passing.Logs(t.Context(), id, LogOptions{Stdout: &output}))(t); output.String() != "why\n" {
		t.Fatalf("the output is now %q", &output)
	}
}

func TestAJobThatIsBeingReadWhenItsPeerStartsIsResumedAfterwards(t *testing.T) {
	t.Parallel()
	config, ran := peerConfig(t, "keeper", 1), filepath.Join(t.TempDir(), "ran")
	n := startPeer(t, config)
	blocked, open := gate(t)
	id := must(n.Submit(t.Context(), script(0, blocked+"; touch "+ran)))(t)
	n.Close()
	open()
	reader := must(store.Folder(filepath.Join(config.Dir, state.JobsFolder)).Open(id, time.Second))(t)
	startPeer(t, config)
	reader.Close()
	waitUntil(t, func() error {
		_, err := os.Stat(ran)
		return err
	})
}

func TestStatusSaysWhyATaskHasNoManager(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1)
	handed := script(0, "true")
	handed.Via, handed.Queue, handed.Tasks[0].Need, handed.Tasks[0].ManagerNeed = p.peers[0].ID(), true, "cpu=64", "cpu=64"
	id := must(p.peers[1].Submit(t.Context(), handed))(t)
	p.peers[0].Close()
	config := p.configs[0]
	config.Allow = nil
	waitForStatus(t, startPeer(t, config).Client, id, func(s JobStatus) bool {
		return len(s.Waiting) > 0 && s.Waiting[0].Reason == WaitUnwilling && strings.Contains(s.Waiting[0].Detail, "--allow")
	})
}

func TestALoneCommandIsManagedByThePeerThatTookIt(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1, 4)
	for need, want := range map[string]*Node{"": p.peers[0], "cpu=4": p.peers[2]} {
		lone := script(0, "true")
		lone.Tasks[0].Need, lone.Tasks[0].ManagerNeed = "cpu=1", need
		if got := must(p.peers[0].Run(t.Context(), lone, WaitOptions{}))(t).Subtasks[0].Manager; got != want.ID() {
			t.Errorf("with the manager's need %q it was managed by %s, not %s", need, got, want.ID())
		}
	}
}
