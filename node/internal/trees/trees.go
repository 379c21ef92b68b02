// Package trees lends one tree of files to many work folders, in such a way that no command can
// change it for another. Where commands can have mounts, there is one tree, mounted read-only.
// Elsewhere each running command has a copy, which the next one gets only if it is untouched.
package trees

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/orthant/orthant/node/internal/executor"
)

// A Store keeps trees among a runner's work folders, so they go with those however the process ends.
type Store struct {
	runner   *executor.Runner
	canMount func() (bool, error)
}

// New touches no file.
func New(runner *executor.Runner) *Store { return &Store{runner, runner.CanMount} }

// A Tree is files that appear in many work folders. It is safe for concurrent use.
type Tree struct {
	store *Store
	roots []string
	build func(dir string, readOnly bool) error

	// building is held during a build, and is taken before mu. It guards original while there are loans.
	building sync.Mutex
	original *instance

	mu   sync.Mutex
	idle []*instance
	// loans counts the loans that are out or being made. Once removed is set, the last to be returned deletes the
	// instances.
	loans   int
	removed bool
}

// Tree describes a tree, and builds nothing until the first Lend.
//
// The roots are slash paths in the tree, none below another, that appear at the same paths in work
// folders. build fills an empty folder, and is never called twice at once. If readOnly is set, nothing will
// change its files, so they may be links to others. A build that fails is tried again at the next Lend.
func (s *Store) Tree(roots []string, build func(dir string, readOnly bool) error) *Tree {
	t := &Tree{store: s, build: build}
	for _, root := range roots {
		t.roots = append(t.roots, filepath.FromSlash(root))
	}
	return t
}

// An instance is a tree on disk.
type instance struct {
	workspace *executor.Workspace
	// modes has the type and permissions of each root.
	modes []fs.FileMode
	// built is the stamp of what lies below the roots of a copy.
	built stamp
}

func (in *instance) path(root string) string { return filepath.Join(in.workspace.Dir(), root) }

func (in *instance) discard() { _ = in.workspace.Remove() } // what stays goes with the runner's folder

func (t *Tree) newInstance(readOnly bool) (*instance, error) {
	workspace, err := t.store.runner.Prepare()
	if err != nil {
		return nil, err
	}
	in := &instance{workspace: workspace}
	if err = t.build(workspace.Dir(), readOnly); err == nil && !readOnly {
		err = in.seal(t.roots)
	}
	for i := 0; err == nil && i < len(t.roots); i++ {
		var info fs.FileInfo
		if info, err = os.Lstat(in.path(t.roots[i])); err == nil {
			in.modes = append(in.modes, info.Mode())
		}
	}
	if err != nil {
		in.discard()
		return nil, err
	}
	return in, nil
}

// A Loan is a tree in one work folder.
type Loan struct {
	// Mounts must be added to those of the command.
	Mounts []executor.Mount

	tree   *Tree
	folder workFolder
	// copy is set if the roots were moved in, and lent is then their stamp.
	copy *instance
	lent stamp
}

// Lend makes the roots appear in a work folder, in place of whatever has their paths.
// An error of the build is returned as it is.
func (t *Tree) Lend(workDir string) (*Loan, error) {
	l := &Loan{tree: t, folder: workFolder{dir: filepath.Clean(workDir)}}
	t.update(func(t *Tree) { t.loans++ })
	if err := l.fill(); err != nil {
		l.Return()
		return nil, err
	}
	return l, nil
}

func (l *Loan) fill() error {
	t := l.tree
	if len(t.roots) == 0 {
		return nil
	}
	mounted, err := t.store.canMount()
	if err != nil {
		return fmt.Errorf("cannot share inputs: %w", err)
	}
	obtain, place := t.takeCopy, l.moveIn
	if mounted {
		obtain, place = t.buildOnce, l.mount
	}
	in, err := obtain()
	if err != nil {
		return err
	}
	if err := place(in); err != nil {
		return fmt.Errorf("cannot put shared inputs in the work folder: %w", err)
	}
	return nil
}

// Roots returns the slash paths at which the tree appears.
func (t *Tree) Roots() []string {
	roots := make([]string, len(t.roots))
	for i, root := range t.roots {
		roots[i] = filepath.ToSlash(root)
	}
	return roots
}

func (t *Tree) buildOnce() (_ *instance, err error) {
	t.building.Lock()
	defer t.building.Unlock()
	if t.original == nil {
		t.original, err = t.newInstance(true)
	}
	return t.original, err
}

// mount makes an empty entry for each root to be mounted on. A link cannot be mounted, so it is made again.
func (l *Loan) mount(original *instance) error {
	for i, root := range l.tree.roots {
		source := original.path(root)
		err := l.folder.put(root, func(target string) error {
			if original.modes[i].Type() == fs.ModeSymlink {
				text, err := os.Readlink(source)
				if err != nil {
					return err
				}
				return os.Symlink(text, target)
			}
			err := makeEmpty(target, original.modes[i].IsDir())
			if err == nil {
				l.Mounts = append(l.Mounts, executor.Mount{Source: source, Target: target})
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func makeEmpty(name string, isDir bool) error {
	if isDir {
		return os.Mkdir(name, 0o700)
	}
	f, err := os.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}

// Return takes the roots out of the work folder, with the folders that were made for them if
// those are empty. No process of the command may be left. A second call does nothing.
func (l *Loan) Return() {
	if l.tree == nil {
		return
	}
	if l.copy == nil || !l.moveOut() {
		for _, root := range l.tree.roots {
			// If it stays, it is at worst collected, and goes with the work folder.
			_ = l.folder.take(root, executor.RemoveTree)
		}
	}
	l.folder.tidy()
	l.tree.update(func(t *Tree) { t.loans-- })
	l.tree = nil
}

// Remove frees the tree's room on disk, at once or else when the last loan is returned.
func (t *Tree) Remove() { t.update(func(t *Tree) { t.removed = true }) }

// update makes a change under the lock, and clears up if that leaves a removed tree with no loan.
func (t *Tree) update(change func(*Tree)) {
	var unwanted []*instance
	t.mu.Lock()
	if change(t); t.removed && t.loans == 0 {
		if unwanted = t.idle; t.original != nil {
			unwanted = append(unwanted, t.original)
		}
		t.idle, t.original = nil, nil
	}
	t.mu.Unlock()
	for _, in := range unwanted {
		in.discard()
	}
}
