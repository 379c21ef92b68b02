//go:build linux

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestAFrozenPeersCommandsStopBeforeTheirReplacementsStart(t *testing.T) {
	long(t)
	t.Parallel()
	f, pid, beats := newFleet(t, "name=desk", "name=victim,role=worker"), scratch(t), scratch(t)
	desk, victim := f.peers[0], f.peers[1]
	// The first attempt ignores SIGTERM. The second fails if the first still runs.
	script := fmt.Sprintf(`if [ $ORTHANT_PEER_NAME = victim ]; then trap '' TERM; echo $$ > %s; while sleep 0.1; do echo x >> %s; done; fi
		before=$(cat %[2]s); sleep 1; [ "$before" = "$(cat %[2]s)" ]`, pid, beats)
	run := desk.orthant("run", "--json", "--grace", "1h", "--need", "role=worker", "--manager-need", "name=desk", "--", "sh", "-c", script)
	eventually(t, "the command runs", func() bool { return read(pid) != "" })
	newMachine(t).serve(f.visit("--allow", "members", "--set", "name=spare,role=worker")...)
	desk.sees(3)

	victim.peer.signal(syscall.SIGSTOP)
	if s := decode[jobStatus](run.exits(0)).Subtasks[0]; s.PeerName != "spare" || s.Attempts != 2 {
		t.Errorf("got %+v", s)
	}

	// The job has ended, and the peer is still told that its paused command was given to another.
	before := read(beats)
	paused, err := strconv.Atoi(strings.TrimSpace(read(pid)))
	if err != nil {
		t.Fatal(err)
	}
	victim.peer.signal(syscall.SIGCONT)
	eventually(t, "the paused command is killed", func() bool { return syscall.Kill(paused, 0) != nil })
	if read(beats) != before {
		t.Error("it ran again first")
	}
}

func TestCommandsStandStillWhileTheirRequestManagerIsFrozenAndThenGoOn(t *testing.T) {
	long(t)
	t.Parallel()
	f, beats, gate := newFleet(t, "name=desk", "name=worker,role=worker"), scratch(t), scratch(t)
	desk := f.peers[0]
	script := fmt.Sprintf("until [ -e %s ]; do echo $$ >> %s; sleep 0.05; done", gate, beats)
	job := desk.detach("--keepers", "1", "--need", "role=worker", "--", "sh", "-c", script)
	eventually(t, "the command runs", func() bool { return len(words(beats)) > 0 })

	desk.peer.signal(syscall.SIGSTOP)
	time.Sleep(12 * time.Second)
	before := len(words(beats))
	if time.Sleep(3 * time.Second); len(words(beats)) != before {
		t.Error("the command runs on with no lease")
	}
	desk.peer.signal(syscall.SIGCONT)
	woke := time.Now()
	eventually(t, "the command goes on", func() bool { return len(words(beats)) > before })
	t.Logf("it went on after %v", time.Since(woke))
	write(t, gate, "")
	desk.orthant("wait", job).exits(0)
	if s, pids := desk.status(job).Subtasks[0], words(beats); s.Attempts != 1 || pids[0] != pids[len(pids)-1] {
		t.Errorf("it started again: %+v", s)
	}
}
