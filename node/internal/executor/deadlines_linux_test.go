package executor

import (
	"context"
	"testing"
	"time"
)

// stubborn prints a line when it is ready and one for SIGTERM, which it outlives.
func stubborn() Command {
	return shell(`trap 'echo warned' TERM; echo ready; while :; do sleep 0.05; done`)
}

func inBackground(ctx context.Context, r *Runner, w *Workspace, command Command) <-chan Exit {
	exit := make(chan Exit, 1)
	go func() { exit <- r.Run(ctx, w, command) }()
	return exit
}

func awaitOutput(t *testing.T, w *Workspace, want string) {
	t.Helper()
	eventually(t, "the output is "+want, func() bool { return text(w.StdoutPath()) == want })
}

func TestGraceIsGivenAfterATimeoutAndACancel(t *testing.T) {
	t.Parallel()
	const slowToEnd = `trap 'sleep 2.5; echo saved; exit 0' TERM; echo ready; while :; do sleep 0.05; done`
	r := newRunner(t, Config{})
	timed, cancelled := prepare(t, r), prepare(t, r)
	command := shell(slowToEnd)
	command.Grace = time.Hour
	stop := begin(t, r, cancelled, command)
	command.Timeout = time.Second
	timedExit := inBackground(t.Context(), r, timed, command)
	awaitOutput(t, cancelled, "ready\n")
	if exit := stop(); exit.Cause != Cancelled || text(cancelled.StdoutPath()) != "ready\nsaved\n" {
		t.Errorf("cancelled: got %+v and %q", exit, text(cancelled.StdoutPath()))
	}
	if exit := <-timedExit; exit.Cause != TimedOut || text(timed.StdoutPath()) != "ready\nsaved\n" {
		t.Errorf("timed out: got %+v and %q", exit, text(timed.StdoutPath()))
	}
}

func TestTheEndOfALeaseKillsWhateverTheGrace(t *testing.T) {
	t.Parallel()
	for name, cancelFirst := range map[string]bool{"while running": false, "during the grace": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, command := newRunner(t, Config{}), stubborn()
			w := prepare(t, r)
			command.Grace, command.Lease = time.Hour, &Lease{}
			command.Lease.Extend(Terms{Left: time.Hour})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ended := inBackground(ctx, r, w, command)
			awaitOutput(t, w, "ready\n")
			if cancelFirst {
				cancel()
				awaitOutput(t, w, "ready\nwarned\n")
			}
			command.Lease.Extend(Terms{SleepsAlong: cancelFirst})
			if exit := <-ended; exit.Cause != Cancelled || exit.Code != 137 || !exit.Started {
				t.Errorf("got %+v", exit)
			}
		})
	}
}

func TestARenewalOutlastsTheFirstEnd(t *testing.T) {
	t.Parallel()
	r, command := newRunner(t, Config{}), shell("echo ready; sleep 3.5")
	w := prepare(t, r)
	command.Lease = &Lease{}
	command.Lease.Extend(Terms{Left: 3 * time.Second})
	ended := inBackground(t.Context(), r, w, command)
	awaitOutput(t, w, "ready\n")
	command.Lease.Extend(Terms{Left: time.Hour})
	if exit := <-ended; exit.Code != 0 {
		t.Errorf("got %+v", exit)
	}
}

func TestNothingStartsUnderALeaseThatIsOver(t *testing.T) {
	t.Parallel()
	r, command := newRunner(t, Config{}), shell("true")
	command.Lease = &Lease{}
	if exit := r.Run(t.Context(), prepare(t, r), command); exit.Code != 0 {
		t.Errorf("before the first Extend: got %+v", exit)
	}
	command.Lease.Extend(Terms{Left: -time.Second})
	if exit := r.Run(t.Context(), prepare(t, r), command); exit.Cause != Cancelled || exit.Started {
		t.Errorf("got %+v", exit)
	}
}

func TestRenewalsBetweenCommandsConfuseNoSupervisor(t *testing.T) {
	t.Parallel()
	r, command := newRunner(t, Config{}), Command{Args: []string{"true"}, Lease: &Lease{}}
	w, done := prepare(t, r), make(chan struct{})
	defer close(done)
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(100 * time.Microsecond):
				command.Lease.Extend(Terms{Left: time.Hour})
			}
		}
	}()
	for range 100 {
		if exit := r.Run(t.Context(), w, command); exit.Code != 0 {
			t.Fatalf("got %+v", exit)
		}
	}
}
