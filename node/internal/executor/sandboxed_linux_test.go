package executor

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

var sandboxWorks = sync.OnceValue(func() error {
	return exec.Command("bwrap", "--unshare-user", "--disable-userns", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "true").Run()
})

func newSandboxedRunner(t *testing.T) *Runner {
	t.Helper()
	if err := sandboxWorks(); err != nil && os.Getenv("CI") == "" {
		t.Skipf("to run this test, install bubblewrap and allow user namespaces: %v", err)
	}
	dir := t.TempDir()
	return newRunner(t, Config{Dir: dir, Sandbox: true, Hidden: []string{dir}})
}

// runningIn lists the live processes in a work folder, by the numbers that they have outside the sandbox.
func runningIn(w *Workspace) (pids []string) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		if dir, _ := os.Readlink(link); dir == w.Dir() {
			pids = append(pids, filepath.Base(filepath.Dir(link)))
		}
	}
	return pids
}

func TestExitsInTheSandbox(t *testing.T) {
	t.Parallel()
	r := newSandboxedRunner(t)
	w, outside := prepare(t, r), filepath.Join(t.TempDir(), "tool")
	foreign := []byte(text("/bin/true"))
	foreign[18] = 2 // built for SPARC
	if err := errors.Join(
		os.WriteFile(filepath.Join(w.Dir(), "crlf"), []byte("#!/bin/sh\r\n"), 0o755),
		os.WriteFile(filepath.Join(w.Dir(), "plain"), []byte("#!/bin/sh\n"), 0o644),
		os.WriteFile(filepath.Join(w.Dir(), "foreign"), foreign[:64], 0o755),
		os.WriteFile(outside, []byte("#!/bin/sh\n"), 0o755),
	); err != nil {
		t.Fatal(err)
	}
	direct := func(args ...string) Command { return Command{Args: args} }
	for _, c := range []struct {
		command Command
		code    int
		cause   Cause
		detail  string
	}{
		{Command{Args: []string{"sh", "-c", `[ "$0,$A,${B-unset},$HOME" = "sh,--bind,,/x" ]`}, Env: []string{"A=--bind", "B=", "HOME=/x"}}, 0, Exited, ""},
		{shell("cat; test ! -e /proc/self/fd/3 -a ! -e /proc/self/fd/4 && ! ls -l /proc/1/fd | grep memfd"), 0, Exited, ""},
		{shell("! touch ../beside"), 0, Exited, ""},
		{shell("trap '' TERM; kill 0"), 0, Exited, ""},
		{shell("echo 'bwrap: execvp sh: No such file or directory' >&2; exit 1"), 1, Exited, "code 1"},
		{shell("exit 255"), 255, Exited, "code 255"},
		{shell("kill -SEGV $$"), 139, Signalled, "segmentation fault"},
		{direct("no-such-program"), 127, NotStarted, `"no-such-program" not found on PATH`},
		{direct("--version"), 127, NotStarted, "not found"},
		{direct("./absent"), 127, NotStarted, "name it as an input"},
		{direct("./crlf"), 127, NotStarted, "Windows line ending"},
		{direct("./plain"), 126, NotStarted, "chmod +x"},
		{direct("./foreign"), 126, NotStarted, "os and arch"},
		{direct(outside), 127, NotStarted, "sandbox hides"},
		{Command{Args: []string{"true"}, Dir: filepath.Dir(outside)}, 126, NotStarted, "sandbox hides"},
		{direct("echo", strings.Repeat("x", 3<<20)), 126, NotStarted, "too long"},
		{Command{Args: []string{"true"}, Mounts: []Mount{{Source: outside + "-gone", Target: filepath.Join(w.Dir(), "plain")}}}, 126, MachineTrouble, "bwrap: "},
	} {
		if err := os.Truncate(w.StderrPath(), 0); err != nil {
			t.Fatal(err)
		}
		got := r.Run(t.Context(), w, c.command)
		if got.Code != c.code || got.Cause != c.cause || !strings.Contains(got.Detail, c.detail) {
			t.Errorf("%.60q: got %+v, want code %d, cause %d and %q", c.command.Args, got, c.code, c.cause, c.detail)
		}
	}
}

func TestEveryProcessInTheSandboxGetsItsGrace(t *testing.T) {
	t.Parallel()
	r := newSandboxedRunner(t)
	// The first shell dies of SIGTERM at once, and its child takes its time.
	w, command := prepare(t, r), shell(`(trap 'sleep 0.3; echo saved; exit' TERM; echo ready; while :; do sleep 0.05; done) & wait`)
	command.Grace = time.Hour
	stop := begin(t, r, w, command)
	eventually(t, "the trap is set", func() bool { return text(w.StdoutPath()) != "" })
	if exit := stop(); exit.Cause != Cancelled || exit.Code != 143 || text(w.StdoutPath()) != "ready\nsaved\n" {
		t.Errorf("got %+v and the output %q", exit, text(w.StdoutPath()))
	}

	// One that is stopped while its sandbox is being made does not wait for the grace.
	command = shell("sleep 3000")
	command.Grace, command.Timeout = time.Hour, time.Nanosecond
	for range 10 {
		if exit := r.Run(t.Context(), w, command); exit.Cause != TimedOut {
			t.Errorf("got %+v", exit)
		}
	}
}

// spin uses 100 ms of CPU.
const spin = `until read -r s </proc/self/stat; set -- $s; [ $((${14} + ${15})) -ge 10 ]; do :; done`

func TestTheSandboxIsMeasuredAndEmptied(t *testing.T) {
	t.Parallel()
	r := newSandboxedRunner(t)
	w := prepare(t, r)
	exit := r.Run(t.Context(), w, shell(`touch /tmp/file ~/file; (`+spin+`; touch done; exec setsid sleep 300) & `+fill(":")+`; until [ -e done ]; do sleep 0.05; done`))
	if exit.Code != 0 || exit.CPU < 100*time.Millisecond || exit.PeakMem < 50e6 || exit.PeakMem > 75e6 {
		t.Errorf("got %+v", exit)
	}
	if pids := runningIn(w); len(pids) > 0 {
		t.Errorf("%v survived", pids)
	}
	if exit := r.Run(t.Context(), w, shell("test ! -e /tmp/file -a ! -e ~/file")); exit.Code != 0 {
		t.Errorf("the next command finds its temporary files: %+v", exit)
	}
}

func TestACommandThatIsKilledInTheSandboxIsMeasured(t *testing.T) {
	t.Parallel()
	r := newSandboxedRunner(t)
	w, command := prepare(t, r), shell(`trap '' TERM; `+spin+`; `+fill("echo ready; sleep 300"))
	command.Grace = time.Millisecond
	stop := begin(t, r, w, command)
	eventually(t, "it has used its time", func() bool { return text(w.StdoutPath()) != "" })
	if exit := stop(); exit.Cause != Cancelled || exit.Code != 137 || exit.CPU < 100*time.Millisecond || exit.PeakMem < 50e6 {
		t.Errorf("got %+v", exit)
	}
}

func TestASandboxIsPausedAndDiesWithItsSupervisor(t *testing.T) {
	t.Parallel()
	r := newSandboxedRunner(t)
	w, command := prepare(t, r), leased(shell("(setsid sh -c 'echo $$; exec sleep 300' &); exec sleep 300"))
	ended := make(chan Exit, 1)
	go func() { ended <- r.Run(t.Context(), w, command) }()
	var pids []string
	eventually(t, "init and both sleepers run", func() bool {
		pids = runningIn(w)
		return text(w.StdoutPath()) != "" && len(pids) == 3
	})
	command.Lease.End()
	eventually(t, "all stand still", func() bool { return !slices.ContainsFunc(pids, func(pid string) bool { return !standsStill(pid) }) })
	command.Lease.Extend(anHourThenPause)
	eventually(t, "all go on", func() bool { return !slices.ContainsFunc(pids, standsStill) })

	supervisor := pids[0]
	for !strings.HasPrefix(text("/proc/"+supervisor+"/comm"), "subtask-") {
		_, fields, _ := strings.Cut(text("/proc/"+supervisor+"/stat"), ") ")
		if supervisor = strings.Fields(fields)[1]; supervisor == strconv.Itoa(os.Getpid()) {
			t.Fatal("the command has no supervisor")
		}
	}
	kill(t, supervisor)
	if exit := <-ended; exit.Cause != MachineTrouble {
		t.Errorf("got %+v", exit)
	}
	eventually(t, "none is left", func() bool { return !slices.ContainsFunc(pids, alive) })
}

func TestACommandFindsNothingOfAnEarlierOnesAndNoFolderOfAnotherUsers(t *testing.T) {
	t.Parallel()
	r := newSandboxedRunner(t)
	// The work folders lie in /tmp, so the way to them is made in the command's own.
	way := filepath.Dir(r.folders.dir)
	runAs := func(user, script string) (homes []os.FileInfo) {
		w, err := r.PrepareFor(user)
		if err != nil {
			t.Fatal(err)
		}
		if exit := r.Run(t.Context(), w, shell(script)); exit.Code != 0 {
			t.Errorf("%s: %+v: %s%s", user, exit, text(w.StdoutPath()), text(w.StderrPath()))
		}
		for _, name := range []string{"work", tempName, homeName} {
			// While it is open, no new folder can get its number.
			folder, err := os.Open(w.path(name))
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { folder.Close() })
			info, _ := folder.Stat()
			homes = append(homes, info)
		}
		if err := w.Remove(); err != nil {
			t.Fatal(err)
		}
		return homes
	}
	places := `. ~ /tmp ` + way
	first := runAs("first", `for dir in `+places+`; do if [ -w $dir ]; then mkdir $dir/left && touch $dir/left/file $dir/left-file || exit; fi; done`)
	const findsNone = `; do ! ls -d $dir/left* || exit; done`
	if again := runAs("first", `for dir in `+places+findsNone); !slices.EqualFunc(first, again, os.SameFile) {
		t.Error("one user's folders were made anew")
	}
	for i, folder := range runAs("second", `for dir in `+places+findsNone) {
		if os.SameFile(folder, first[i]) {
			t.Errorf("another user was given the folder %s", folder.Name())
		}
	}
}
