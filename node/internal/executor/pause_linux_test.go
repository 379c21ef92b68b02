package executor

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var anHourThenPause = Terms{Left: time.Hour, PauseFor: time.Hour}

func leased(command Command) Command {
	command.Lease, command.Grace = &Lease{}, time.Hour
	command.Lease.Extend(anHourThenPause)
	return command
}

// standsStill holds for a process that has ended, too.
func standsStill(pid string) bool {
	if !alive(pid) || strings.Contains(text("/proc/"+pid+"/stat"), ") T ") {
		return true
	}
	// A shell that has called vfork waits in the kernel for its child, which is stopped.
	return strings.Contains(text("/proc/"+pid+"/stat"), ") D ") || strings.Contains(text("/proc/"+pid+"/wchan"), "freez")
}

func awaitStandstill(t *testing.T, pidFile string) {
	t.Helper()
	eventually(t, "all stand still", func() bool {
		return !slices.ContainsFunc(strings.Fields(text(pidFile)), func(pid string) bool { return !standsStill(pid) })
	})
}

func TestAPauseHoldsEveryProcessAndAThawOnlyUndoesThat(t *testing.T) {
	t.Parallel()
	r, pidFile := newRunner(t, Config{}), filepath.Join(t.TempDir(), "pids")
	command := leased(familyCommand(pidFile, "wait"))
	command.Grace = time.Millisecond
	begin(t, r, prepare(t, r), command)
	pids := awaitFamily(t, pidFile)
	still := func(want int) func() bool {
		return func() bool {
			return len(slices.DeleteFunc(slices.Clone(pids), func(pid string) bool { return !alive(pid) || !standsStill(pid) })) == want
		}
	}
	eventually(t, "one has stopped itself", still(1))
	for range 2 {
		command.Lease.End()
		eventually(t, "all stand still", still(familySize))
		command.Lease.Extend(anHourThenPause)
		eventually(t, "all but that one go on", still(1))
	}
}

func TestAPauseCatchesProcessesThatKeepForking(t *testing.T) {
	t.Parallel()
	r := newRunner(t, Config{})
	w, command := prepare(t, r), shell(`sh -c "$RELAY"; sleep 300`)
	// Each process starts the next, and ends. The count ends the relay even if nothing else does.
	command.Env = []string{`RELAY=echo $$; LEFT=$((LEFT - 1)); [ $LEFT = 0 ] || sh -c "$RELAY" &`, "LEFT=20000"}
	command = leased(command)
	command.Grace = time.Millisecond
	stop := begin(t, r, w, command)
	eventually(t, "it runs", func() bool { return len(strings.Fields(text(w.StdoutPath()))) > 20 })
	command.Lease.End()
	var printed string
	eventually(t, "it prints no more", func() bool {
		printed = text(w.StdoutPath())
		time.Sleep(300 * time.Millisecond)
		return text(w.StdoutPath()) == printed
	})
	command.Lease.Extend(anHourThenPause)
	eventually(t, "it goes on", func() bool { return len(text(w.StdoutPath())) > len(printed)+100 })
	if stop(); len(strings.Fields(text(w.StdoutPath()))) == 20000 {
		t.Error("it was never caught")
	}
}

func TestAPausedCommandIsKilledWithoutRunningAgain(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(context.CancelFunc, *Lease){
		"cancelled":       func(cancel context.CancelFunc, _ *Lease) { cancel() },
		"paused too long": func(_ context.CancelFunc, l *Lease) { l.Extend(Terms{PauseFor: 100 * time.Millisecond}) },
		"no more pausing": func(_ context.CancelFunc, l *Lease) { l.Extend(Terms{}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, pidFile := newRunner(t, Config{}), filepath.Join(t.TempDir(), "pids")
			w := prepare(t, r)
			command := leased(familyCommand(pidFile, `trap 'echo ran' TERM CONT; echo $$ >"$PIDS.main"; while :; do wait; done`))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ended := inBackground(ctx, r, w, command)
			awaitFamily(t, pidFile)
			eventually(t, "the trap is set", func() bool { return text(pidFile+".main") != "" })
			command.Lease.End()
			awaitStandstill(t, pidFile+".main")
			end(cancel, command.Lease)
			if exit := <-ended; exit.Cause != Cancelled || exit.Code != 137 || text(w.StdoutPath()) != "" {
				t.Errorf("got %+v and the output %q", exit, text(w.StdoutPath()))
			}
			wantNoSurvivor(t, pidFile)
		})
	}
}

func TestPausedTimeDoesNotCountTowardsTheTimeout(t *testing.T) {
	t.Parallel()
	r := newRunner(t, Config{})
	w, command := prepare(t, r), leased(shell(`echo $$; until [ -e gate ]; do sleep 0.02; done`))
	command.Timeout = 3 * time.Second
	ended := inBackground(t.Context(), r, w, command)
	eventually(t, "it runs", func() bool { return text(w.StdoutPath()) != "" })
	command.Lease.End()
	awaitStandstill(t, w.StdoutPath())
	time.Sleep(command.Timeout)
	if err := os.WriteFile(filepath.Join(w.Dir(), "gate"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	command.Lease.Extend(anHourThenPause)
	if exit := <-ended; exit.Code != 0 || exit.Elapsed >= command.Timeout {
		t.Errorf("got %+v", exit)
	}
}

func TestACancelledCommandIsKilledAndNotPaused(t *testing.T) {
	t.Parallel()
	r, command := newRunner(t, Config{}), leased(stubborn())
	w := prepare(t, r)
	ctx, cancel := context.WithCancel(t.Context())
	ended := inBackground(ctx, r, w, command)
	awaitOutput(t, w, "ready\n")
	cancel()
	awaitOutput(t, w, "ready\nwarned\n")
	command.Lease.End()
	if exit := <-ended; exit.Cause != Cancelled || exit.Code != 137 {
		t.Errorf("got %+v", exit)
	}
}

func TestACommandThatIsPausedBeforeItsStartWaits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		then   func(context.CancelFunc, *Lease)
		starts bool
	}{
		"thawed":          {func(_ context.CancelFunc, l *Lease) { l.Extend(anHourThenPause) }, true},
		"cancelled":       {func(cancel context.CancelFunc, _ *Lease) { cancel() }, false},
		"paused too long": {func(_ context.CancelFunc, l *Lease) { l.Extend(Terms{PauseFor: time.Millisecond}) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, command := newRunner(t, Config{}), leased(shell("true"))
			command.Lease.End()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ended := inBackground(ctx, r, prepare(t, r), command)
			select {
			case exit := <-ended:
				t.Fatalf("it did not wait: %+v", exit)
			case <-time.After(300 * time.Millisecond):
			}
			c.then(cancel, command.Lease)
			if exit := <-ended; exit.Started != c.starts || (exit.Cause == Cancelled) == c.starts {
				t.Errorf("got %+v", exit)
			}
		})
	}
}
