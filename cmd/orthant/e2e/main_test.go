//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	repository = "../../.."
	// patience only bounds a test that has already failed, so it allows for a loaded machine.
	patience = 90 * time.Second
)

var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "orthant-e2e-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binDir)
	// These tests mostly wait, so more run at once than there are cores. A -parallel flag is read later, and wins.
	if err = flag.Set("test.parallel", fmt.Sprint(2*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
	m.Run()
}

var build = sync.OnceValue(func() error {
	// go test reuses a result unless a file that the test looked at has changed.
	err := filepath.WalkDir(repository, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return filepath.SkipDir
		}
		if err == nil && !entry.IsDir() {
			_, _ = os.Stat(path)
		}
		return err
	})
	if err != nil {
		return err
	}
	if out, err := exec.Command("go", "build", "-ldflags=-s -X github.com/orthant/orthant/internal/release.version=0.0.0-e2e", "-o", binDir, "..").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
})

func program(tb testing.TB) string {
	tb.Helper()
	must(tb, build())
	return filepath.Join(binDir, "orthant")
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func long(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("long")
	}
}

// eventually polls until the condition holds.
func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for began := time.Now(); !holds(); time.Sleep(min(10*time.Millisecond+time.Since(began)/20, 100*time.Millisecond)) {
		if time.Since(began) > patience {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// read returns a file's text, or "" while there is none.
func read(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func words(path string) []string { return strings.Fields(read(path)) }

func write(tb testing.TB, path, text string) {
	tb.Helper()
	must(tb, os.WriteFile(path, []byte(text), 0o600))
}

// scratch names a file, not yet there, through which a test and its commands talk.
func scratch(tb testing.TB) string { return filepath.Join(tb.TempDir(), "file") }

// until is shell text that holds a command back until the file gate exists.
func until(gate string) string { return "until [ -e " + gate + " ]; do sleep 0.05; done" }
