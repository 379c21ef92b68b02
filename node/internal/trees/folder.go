package trees

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/orthant/orthant/node/internal/executor"
)

// A workFolder puts roots into a command's folder and takes them out. It passes through no
// link, since a command or its inputs may have left one that leads anywhere.
type workFolder struct {
	dir string
	// made has the folders that were made to hold roots, parents first.
	made []string
}

// put has create make a root, at the path that it is given. Whatever is in the way is removed.
func (w *workFolder) put(root string, create func(path string) error) error {
	if parent := filepath.Dir(root); !w.isFolder(parent) {
		if err := w.put(parent, func(path string) error { return os.Mkdir(path, 0o755) }); err != nil {
			return err
		}
		w.made = append(w.made, parent)
	}
	return withWriteAccess(filepath.Join(w.dir, root), func(path string) error {
		err := create(path)
		if errors.Is(err, fs.ErrExist) {
			if err = executor.RemoveTree(path); err == nil {
				err = create(path)
			}
		}
		return err
	})
}

// take has remove take a root away, if the way to it is as put left it.
func (w *workFolder) take(root string, remove func(path string) error) error {
	if !w.isFolder(filepath.Dir(root)) {
		return fs.ErrNotExist
	}
	return withWriteAccess(filepath.Join(w.dir, root), remove)
}

// tidy removes the folders that put made, unless the command has used them.
func (w *workFolder) tidy() {
	for _, name := range slices.Backward(w.made) {
		if w.isFolder(name) {
			_ = withWriteAccess(filepath.Join(w.dir, name), os.Remove) // it fails if the folder is not empty
		}
	}
}

// isFolder reports whether a name and all above it are real folders.
func (w *workFolder) isFolder(name string) bool {
	if name != "." && !w.isFolder(filepath.Dir(name)) {
		return false
	}
	info, err := os.Lstat(filepath.Join(w.dir, name))
	return err == nil && info.IsDir()
}

// withWriteAccess makes or removes an entry even if its folder is read-only.
func withWriteAccess(path string, change func(path string) error) error {
	failure := change(path)
	if !errors.Is(failure, fs.ErrPermission) {
		return failure
	}
	parent := filepath.Dir(path)
	info, err := os.Lstat(parent)
	if err != nil || os.Chmod(parent, 0o700) != nil {
		return failure
	}
	return errors.Join(change(path), os.Chmod(parent, info.Mode()))
}
