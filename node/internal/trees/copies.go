package trees

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// takeCopy returns a copy that no command has.
func (t *Tree) takeCopy() (*instance, error) {
	if in := t.takeIdle(); in != nil {
		return in, nil
	}
	t.building.Lock()
	defer t.building.Unlock()
	// One may have come back during another's build.
	if in := t.takeIdle(); in != nil {
		return in, nil
	}
	return t.newInstance(false)
}

func (t *Tree) takeIdle() (in *instance) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.idle); n > 0 {
		in, t.idle = t.idle[n-1], t.idle[:n-1]
	}
	return in
}

// seal makes a new copy read-only, and stamps it. A command can undo the modes, so only the stamp shows that it has
// left the copy as it was.
func (in *instance) seal(roots []string) error {
	err := walk(in.workspace.Dir(), roots, func(name string, info fs.FileInfo, _ bool) error {
		if info.Mode().Type() == fs.ModeSymlink {
			return nil
		}
		return os.Chmod(name, info.Mode()&^0o222)
	})
	if err != nil {
		return err
	}
	if in.built, err = stampBelowRoots(in.workspace.Dir(), roots); err != nil {
		return err
	}
	return awaitTick(in.workspace.StdoutPath())
}

// awaitTick writes to a scratch file until its time moves. The clock of a file
// system is coarse, and a change within the tick of a stamp would not show.
func awaitTick(scratch string) error {
	const coarsest = 2 * time.Second
	var first time.Time
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		if err := os.WriteFile(scratch, []byte{0}, 0o600); err != nil {
			return err
		}
		info, err := os.Stat(scratch)
		if err != nil {
			return err
		}
		if first.IsZero() {
			first = info.ModTime()
		} else if info.ModTime().After(first) || time.Since(began) > coarsest {
			return nil
		}
	}
}

// moveIn moves the roots of a copy into the work folder.
func (l *Loan) moveIn(in *instance) (err error) {
	l.copy = in
	for i, root := range l.tree.roots {
		if err := l.folder.put(root, func(target string) error { return move(in.path(root), target, in.modes[i]) }); err != nil {
			return err
		}
	}
	// A move changes the times of what is moved, though not of what it holds.
	l.lent, err = stampOfRoots(l.folder.dir, l.tree.roots)
	return err
}

// moveOut keeps the copy for another command, if this one has not touched it.
func (l *Loan) moveOut() (kept bool) {
	t, in := l.tree, l.copy
	kept = l.untouched()
	for i := 0; kept && i < len(t.roots); i++ {
		kept = l.folder.take(t.roots[i], func(path string) error { return move(path, in.path(t.roots[i]), in.modes[i]) }) == nil
	}
	if !kept {
		in.discard()
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.idle = append(t.idle, in)
	return true
}

func (l *Loan) untouched() bool {
	if top, err := stampOfRoots(l.folder.dir, l.tree.roots); err != nil || top != l.lent {
		return false
	}
	below, err := stampBelowRoots(l.folder.dir, l.tree.roots)
	return err == nil && below == l.copy.built
}

// move renames a root. A folder must be writable meanwhile, since its ".." changes.
func move(from, to string, mode fs.FileMode) error {
	if _, err := os.Lstat(to); err == nil {
		return fs.ErrExist
	}
	if !mode.IsDir() {
		return os.Rename(from, to)
	}
	if err := os.Chmod(from, mode|0o200); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return os.Chmod(to, mode)
}

// A stamp is a hash of the names of entries, with their modes, sizes, inodes and times of change. No command can set a
// ctime, so on Linux and macOS an equal stamp means that the entries are untouched.
type stamp [sha256.Size]byte

func (s *stamp) add(name string, info fs.FileInfo) {
	inode, changed := inodeAndCtime(info)
	*s = sha256.Sum256(fmt.Append(s[:], name, "\x00", uint32(info.Mode()), info.Size(), info.ModTime().UnixNano(), inode, changed))
}

func stampOfRoots(dir string, roots []string) (top stamp, err error) {
	for _, root := range roots {
		info, err := os.Lstat(filepath.Join(dir, root))
		if err != nil {
			return top, err
		}
		top.add(root, info)
	}
	return top, nil
}

func stampBelowRoots(dir string, roots []string) (below stamp, err error) {
	err = walk(dir, roots, func(name string, info fs.FileInfo, isRoot bool) error {
		if !isRoot {
			below.add(name[len(dir):], info)
		}
		return nil
	})
	return below, err
}

// walk visits each root and all below it, in a fixed order, and follows no link.
func walk(dir string, roots []string, visit func(name string, info fs.FileInfo, isRoot bool) error) error {
	for _, root := range roots {
		root = filepath.Join(dir, root)
		err := filepath.Walk(root, func(name string, info fs.FileInfo, err error) error {
			if err != nil {
				return err
			}
			return visit(name, info, name == root)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
