package presence

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// terminalGrain is how often, at most, Linux changes a terminal's access time. It hides the timing of keys.
const terminalGrain = 8 * time.Second

// terminals watches access times, which change when a program reads what was typed. Any user can see them.
type terminals struct {
	root string
	read map[string]time.Time
}

func findTerminals(root string) (*terminals, bool) {
	t := &terminals{root: root}
	t.read = t.list()
	_, err := os.ReadDir(filepath.Join(root, "dev/pts"))
	return t, err == nil
}

func (t *terminals) list() map[string]time.Time {
	read := map[string]time.Time{}
	for _, pattern := range []string{"dev/pts/[0-9]*", "dev/tty[1-9]*"} {
		paths, _ := filepath.Glob(filepath.Join(t.root, pattern))
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil {
				read[path] = accessTime(info)
			}
		}
	}
	return read
}

// look takes a new terminal for a sign too. It compares times only for equality, so setting the clock misleads nothing.
func (t *terminals) look(context.Context) (Sign, bool) {
	before := t.read
	t.read = t.list()
	var used []string
	for path, at := range t.read {
		if !at.Equal(before[path]) {
			used = append(used, path)
		}
	}
	if len(used) == 0 {
		return Sign{}, false
	}
	own := terminalsOpenedBelow(os.Getpid())
	for _, path := range used {
		// One that has gone meanwhile may have been a command's.
		if _, err := os.Stat(path); err == nil && !slices.Contains(own, filepath.Base(path)) {
			return Sign{What: "input on " + path, Blind: terminalGrain}, true
		}
	}
	return Sign{}, false
}

// terminalsOpenedBelow numbers the pseudo-terminals that the descendants of a process have made.
// A command that drives a program through one would otherwise evict itself, at every attempt.
func terminalsOpenedBelow(pid int) (numbers []string) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // A process that has ended has no terminal.
		for word := range strings.FieldsSeq(string(text)) {
			var child int
			if _, err := fmt.Sscan(word, &child); err == nil {
				numbers = slices.Concat(numbers, terminalsOpenedBy(child), terminalsOpenedBelow(child))
			}
		}
	}
	return numbers
}

func terminalsOpenedBy(pid int) (numbers []string) {
	// A sandbox has pseudo-terminals of its own, whose numbers mean nothing here.
	ours, errOurs := os.Stat("/dev/pts")
	theirs, errTheirs := os.Stat(fmt.Sprintf("/proc/%d/root/dev/pts", pid))
	if errOurs != nil || errTheirs != nil || !os.SameFile(ours, theirs) {
		return nil
	}
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	for _, descriptor := range descriptors {
		text, _ := os.ReadFile(descriptor)
		if _, rest, is := strings.Cut(string(text), "tty-index:"); is {
			number, _, _ := strings.Cut(rest, "\n")
			numbers = append(numbers, strings.TrimSpace(number))
		}
	}
	return numbers
}
