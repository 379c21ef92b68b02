package executor

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/executor/supervisor"
)

// family starts every kind of process that is hard to end. Each adds its number
// to the file $PIDS once it is set up.
const family = `
stay='echo $$ >>"$PIDS"; exec sleep 300'
sh -c "$stay" &
sh -c "trap '' TERM; $stay" &
setsid sh -c "$stay" &
(setsid sh -c "trap '' TERM; $stay" &)
sh -c 'echo $$ >>"$PIDS"; kill -STOP $$' &
`

const familySize = 5

func familyCommand(pidFile, then string) Command {
	command := shell(family + then)
	command.Env = []string{"PIDS=" + pidFile}
	return command
}

func awaitFamily(t *testing.T, pidFile string) []string {
	t.Helper()
	eventually(t, "all have started", func() bool { return len(strings.Fields(text(pidFile))) == familySize })
	return strings.Fields(text(pidFile))
}

func alive(pid string) bool {
	stat := text("/proc/" + pid + "/stat")
	return stat != "" && !strings.Contains(stat, ") Z ")
}

func kill(t *testing.T, pid string) {
	t.Helper()
	n, err := strconv.Atoi(pid)
	if err == nil {
		err = syscall.Kill(n, syscall.SIGKILL)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func wantNoSurvivor(t *testing.T, pidFile string) {
	t.Helper()
	pids := strings.Fields(text(pidFile))
	if len(pids) == 0 {
		t.Error("no process started")
	}
	for _, pid := range pids {
		if alive(pid) {
			t.Errorf("process %s survived", pid)
		}
	}
}

func TestNoSurvivorOfCancelling(t *testing.T) {
	t.Parallel()
	r, pidFile := newRunner(t, Config{}), filepath.Join(t.TempDir(), "pids")
	w := prepare(t, r)
	stop := begin(t, r, w, familyCommand(pidFile, `trap 'echo warned; exit 0' TERM; echo ready; wait`))
	awaitFamily(t, pidFile)
	eventually(t, "the trap is set", func() bool { return text(w.StdoutPath()) != "" })
	if exit := stop(); exit.Cause != Cancelled || exit.Code != 143 || text(w.StdoutPath()) != "ready\nwarned\n" {
		t.Errorf("got %+v and the output %q", exit, text(w.StdoutPath()))
	}
	wantNoSurvivor(t, pidFile)
}

func TestNoSurvivorOfATimeout(t *testing.T) {
	t.Parallel()
	r, pidFile := newRunner(t, Config{}), filepath.Join(t.TempDir(), "pids")
	command := familyCommand(pidFile, "trap '' TERM; while :; do echo chatter; sleep 0.1; done")
	command.Timeout = 2 * time.Second
	exit := r.Run(t.Context(), prepare(t, r), command)
	if exit.Cause != TimedOut || exit.Code != 137 || exit.Elapsed < command.Timeout+KillGrace {
		t.Errorf("got %+v", exit)
	}
	wantNoSurvivor(t, pidFile)
}

func TestNoSurvivorOfSuccess(t *testing.T) {
	t.Parallel()
	r, pidFile := newRunner(t, Config{}), filepath.Join(t.TempDir(), "pids")
	command := familyCommand(pidFile, `: >>"$PIDS"; until [ $(wc -l <"$PIDS") = 5 ]; do sleep 0.01; done`)
	if exit := r.Run(t.Context(), prepare(t, r), command); exit.Cause != Exited || exit.Code != 0 {
		t.Errorf("got %+v", exit)
	}
	wantNoSurvivor(t, pidFile)
}

func TestNoSurvivorOfAKilledSupervisor(t *testing.T) {
	t.Parallel()
	r, pidFile := newRunner(t, Config{}), filepath.Join(t.TempDir(), "pids")
	command := shell(`sleep 300 & echo $$ $! >"$PIDS"; kill -9 $PPID; wait`)
	command.Env = []string{"PIDS=" + pidFile}
	if exit := r.Run(t.Context(), prepare(t, r), command); exit.Cause != MachineTrouble || !exit.Started || !strings.Contains(exit.Detail, "supervisor") {
		t.Errorf("got %+v", exit)
	}
	wantNoSurvivor(t, pidFile)
}

const peerDirVariable = "EXECUTOR_TEST_PEER_DIR"

// playPeer is the main function of a process that runs the family until it is killed.
func playPeer(dir, pidFile string) {
	if r, err := New(Config{Dir: dir}); err == nil {
		if w, err := r.Prepare(); err == nil {
			r.Run(context.Background(), w, familyCommand(pidFile, "wait"))
		}
	}
	os.Exit(1)
}

func TestNoSurvivorOfAKilledPeer(t *testing.T) {
	t.Parallel()
	dir, pidFile := t.TempDir(), filepath.Join(t.TempDir(), "pids")
	neighbour := prepare(t, newRunner(t, Config{Dir: dir}))
	peer := exec.CommandContext(t.Context(), os.Args[0], pidFile)
	peer.Env = append(os.Environ(), peerDirVariable+"="+dir)
	peer.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := peer.Start(); err != nil {
		t.Fatal(err)
	}
	pids := awaitFamily(t, pidFile)
	workFolders := func() []string {
		newRunner(t, Config{Dir: dir})
		found, _ := filepath.Glob(filepath.Join(dir, "*", "*", "work"))
		return found
	}
	if found := workFolders(); len(found) != 2 {
		t.Errorf("a start beside two live runners left %q", found)
	}

	kill(t, strconv.Itoa(-peer.Process.Pid))
	_ = peer.Wait()
	for _, pid := range pids {
		eventually(t, "process "+pid+" is gone", func() bool { return !alive(pid) })
	}
	if found := workFolders(); len(found) != 1 || found[0] != neighbour.Dir() {
		t.Errorf("the next start left %q, want only %s", found, neighbour.Dir())
	}
}

func TestASupervisorStartsNothingOnceItsPeerHasGone(t *testing.T) {
	t.Parallel()
	w := prepare(t, newRunner(t, Config{}))
	s, err := spawn(kind{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.retire()
	// Any attempt to run a missing program would show in the reply.
	request := &supervisor.Request{Program: "missing", Args: []string{"missing"}, Dir: w.Dir(), Stdout: w.StdoutPath(), Stderr: w.StderrPath()}
	frozen := syscall.Kill(s.pid, syscall.SIGSTOP)
	_, sent := s.socket.Write(request.Encode())
	if err := errors.Join(frozen, sent, syscall.Shutdown(int(s.socket.Fd()), syscall.SHUT_WR), syscall.Kill(s.pid, syscall.SIGCONT)); err != nil {
		t.Fatal(err)
	}
	if reply, err := s.awaitReply(); reply.Ending != supervisor.Stopped || err != nil {
		t.Errorf("got %+v, %v", reply, err)
	}
}
