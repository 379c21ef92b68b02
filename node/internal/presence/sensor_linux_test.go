package presence

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, root, path, text string) {
	t.Helper()
	path = filepath.Join(root, path)
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(text), 0o700))
}

func wantSign(t *testing.T, s *Sensor, words string) {
	t.Helper()
	if signs := s.Look(t.Context()); (len(signs) == 0) != (words == "") || !strings.Contains(fmt.Sprint(signs), words) {
		t.Errorf("got %v, want %q", signs, words)
	}
}

func TestATerminalThatACommandMadeIsNoSign(t *testing.T) {
	root := t.TempDir()
	check(t, os.MkdirAll(filepath.Join(root, "dev/pts"), 0o700))
	s, err := newSensor(root)
	check(t, err)
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	defer master.Close()
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	check(t, err)
	path := fmt.Sprint("/dev/pts/", number)
	check(t, os.Symlink(path, filepath.Join(root, path)))
	wantSign(t, s, path)
	wantSign(t, s, "")

	command := exec.CommandContext(t.Context(), "sleep", "600")
	command.ExtraFiles = []*os.File{master}
	check(t, command.Start())
	check(t, os.Chtimes(path, time.Unix(1000, 0), time.Time{}))
	wantSign(t, s, "")
	check(t, command.Process.Kill())
	_ = command.Wait() // It was killed.
	check(t, os.Chtimes(path, time.Unix(2000, 0), time.Time{}))
	wantSign(t, s, path)
}

func TestAKeyboardAndAGraphicalSessionAreSigns(t *testing.T) {
	root := t.TempDir()
	t.Setenv("PATH", root)
	put(t, root, "proc/interrupts", interruptTable)
	put(t, root, "run/systemd/sessions/c2", "")
	put(t, root, "run/systemd/sessions/c2.ref", "")
	answer := func(script string) { put(t, root, "loginctl", "#!/bin/sh\n"+script+"\n") }
	const session = `for last; do :; done; printf 'Id=%s\nType=x11\nClass=user\nIdleHint=%s\n' $last `
	answer(session + "yes")
	s, err := newSensor(root)
	check(t, err)
	wantSign(t, s, "")
	put(t, root, "proc/interrupts", strings.Replace(interruptTable, " 30 ", " 32 ", 1))
	wantSign(t, s, "keyboard")
	for script, words := range map[string]string{session + "no": "session c2,", "exit 1": "does not answer"} {
		answer(script)
		s, err = newSensor(root)
		check(t, err)
		wantSign(t, s, words)
	}
}
