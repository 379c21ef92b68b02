package executor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/gofrs/flock"
)

// The layout is Config.Dir/run-X/N/{work,stdout,stderr}: a run folder for each
// runner, which keeps the file "lock" in it locked, and a number for each command.
const (
	runPrefix = "run-"
	lockName  = "lock"
	// maxSpare bounds the emptied workspaces kept for reuse. Renaming one
	// costs far less than making and removing four files.
	maxSpare = 64
)

// A Workspace is the files of one command.
type Workspace struct {
	root     string
	folders  *folders
	user     string // may be empty
	removed  bool
	confined bool     // a confined command has run in it, so only the same user may reuse it
	places   []string // the Places of that command's confine.Line
	soiled   bool     // it may hold leftovers, so it is never reused
	silent   bool     // its last command has ended, and left both output files untouched
}

// Dir is the command's work folder, which starts empty.
func (w *Workspace) Dir() string { return w.path("work") }

// StdoutPath is a file outside Dir that exists from the start and grows as the command writes.
func (w *Workspace) StdoutPath() string { return w.path("stdout") }

// StderrPath is like StdoutPath.
func (w *Workspace) StderrPath() string { return w.path("stderr") }

// Silent reports whether the command, which must have ended, printed nothing.
func (w *Workspace) Silent() bool {
	w.silent = untouched(w.StdoutPath()) && untouched(w.StderrPath())
	return w.silent
}

func (w *Workspace) path(name string) string { return w.root + string(filepath.Separator) + name }

// Prepare makes a workspace for the peer's own use.
func (r *Runner) Prepare() (*Workspace, error) { return r.PrepareFor("") }

// PrepareFor makes a workspace for a user's command. Emptied workspaces are reused, but one in which a confined command
// has run goes to no other user: a folder keeps the ACLs and other attributes that the command gave it.
func (r *Runner) PrepareFor(user string) (*Workspace, error) {
	w, err := r.prepare(user)
	if errors.Is(err, syscall.EMFILE) {
		retireIdle() // each holds a descriptor
		return r.prepare(user)
	}
	return w, err
}

func (r *Runner) prepare(user string) (*Workspace, error) {
	w, spare, err := r.folders.next(user)
	// syscall.Rename saves the Lstat with which os.Rename checks the target, whose name is known to be free.
	if err == nil && (spare == "" || syscall.Rename(spare, w.root) != nil) {
		err = w.create()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make a work folder: %w", err)
	}
	return w, nil
}

func (w *Workspace) create() error {
	err := cmp.Or(os.MkdirAll(w.root, 0o700), os.Mkdir(w.Dir(), 0o700))
	for _, path := range [...]string{w.StdoutPath(), w.StderrPath()} {
		if err == nil {
			err = os.WriteFile(path, nil, 0o600)
		}
	}
	if err != nil {
		os.RemoveAll(w.root)
	}
	return err
}

// Remove discards the workspace. Stop reading its output files first: one that
// is still empty may be handed to the next command. A second call does nothing.
func (w *Workspace) Remove() error {
	if w.removed {
		return nil
	}
	w.removed = true
	if !w.soiled && vacate(w.Dir(), 0o700, nil) && (w.silent || renew(w.StdoutPath()) && renew(w.StderrPath())) {
		return RemoveTree(w.folders.keep(w))
	}
	return RemoveTree(w.root)
}

// vacate empties a folder of all but the bare folders that lead to some places. It fails if the folder's
// mode has been changed, or if it has had many entries: on some file systems it would stay large and slow.
func vacate(path string, mode fs.FileMode, places []string) bool {
	const most, placeMode = 32, 0o755
	if info, err := os.Lstat(path); err != nil || info.Mode() != fs.ModeDir|mode {
		return false
	}
	// Without O_NONBLOCK, Go spends four system calls on setting and clearing it.
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer dir.Close()
	for removed := 0; removed <= most; {
		names, err := dir.Readdirnames(most)
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		for _, name := range names {
			entry := filepath.Join(path, name)
			leads := slices.ContainsFunc(places, func(place string) bool { return strings.HasPrefix(place+separator, entry+separator) })
			if kept := leads && vacate(entry, placeMode, places); !kept && os.RemoveAll(entry) != nil {
				return false
			}
		}
		removed += len(names)
	}
	return false
}

// renew leaves an empty file at path. It never truncates, so a reader that has
// the old file open can finish.
func renew(path string) bool {
	return untouched(path) || os.Remove(path) == nil && os.WriteFile(path, nil, 0o600) == nil
}

func untouched(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode() == 0o600 && info.Size() == 0
}

// RemoveTree is os.RemoveAll that also removes folders that a command made read-only.
func RemoveTree(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700) // a failure shows in the removal
		}
		return nil
	})
	return os.RemoveAll(path)
}

// folders is one runner's share of a folder that other processes may use too.
type folders struct {
	dir string

	mu    sync.Mutex
	run   string // empty until first use
	lock  *flock.Flock
	count int
	spare []*Workspace
}

// next names a new workspace, and a spare one to make it from if there is any.
func (f *folders) next(user string) (w *Workspace, spare string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.run == "" {
		if err := f.claim(); err != nil {
			return nil, "", err
		}
	}
	f.count++
	w = &Workspace{root: filepath.Join(f.run, strconv.Itoa(f.count)), folders: f, user: user}
	for i, old := range slices.Backward(f.spare) {
		if !old.confined || old.user == user {
			w.confined, f.spare = old.confined, slices.Delete(f.spare, i, i+1)
			return w, old.root, nil
		}
	}
	return w, "", nil
}

// keep adds an emptied workspace to the spares. If they are then too many, it returns the folder of the oldest, for the
// caller to remove.
func (f *folders) keep(w *Workspace) (dropped string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.spare = append(f.spare, w); len(f.spare) > maxSpare {
		dropped, f.spare = f.spare[0].root, slices.Delete(f.spare, 0, 1)
	}
	return dropped
}

// claim makes and locks the run folder. It holds the lock of the whole folder meanwhile, or another process's sweep
// could find the run folder unlocked, and remove it.
func (f *folders) claim() error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	guard := lockIn(f.dir)
	if err := guard.Lock(); err != nil {
		return err
	}
	defer guard.Close()
	run, err := os.MkdirTemp(f.dir, runPrefix)
	if err != nil {
		return err
	}
	lock := lockIn(run)
	if err := lock.Lock(); err != nil {
		os.RemoveAll(run)
		return err
	}
	f.run, f.lock = run, lock
	return nil
}

// sweep removes the run folders that no live process has locked.
func (f *folders) sweep() error {
	dead, err := f.abandoned()
	for _, run := range dead {
		err = errors.Join(err, RemoveTree(run))
	}
	return err
}

func (f *folders) abandoned() ([]string, error) {
	entries, _ := os.ReadDir(f.dir) // claim reports a folder that cannot be used
	if len(entries) == 0 {
		return nil, nil
	}
	guard := lockIn(f.dir)
	if err := guard.Lock(); err != nil {
		return nil, err
	}
	defer guard.Close()
	var dead []string
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), runPrefix) {
			continue
		}
		run := filepath.Join(f.dir, entry.Name())
		lock := lockIn(run)
		if free, _ := lock.TryLock(); free {
			dead = append(dead, run)
		}
		lock.Close()
	}
	return dead, nil
}

func (f *folders) close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.run == "" {
		return nil
	}
	run := f.run
	f.run, f.spare = "", nil
	return errors.Join(f.lock.Close(), RemoveTree(run))
}

func lockIn(dir string) *flock.Flock { return flock.New(filepath.Join(dir, lockName)) }
