package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// Check returns an error if the folder itself cannot be entered, so that the user is not sent to mend a file in it. A
// folder that does not exist yet is in order.
func (f Folder) Check() error {
	// The final dot makes the system enter the folder.
	_, err := os.Stat(string(f) + string(os.PathSeparator) + ".")
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot enter the state folder %s: %w; run as its owner, or name another with --dir", f, cause(err))
	case errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("the state folder %s is a file, or lies below one; name a folder with --dir", f)
	}
	return nil
}

// read returns a file's content. Its error is fs.ErrNotExist only if nothing has the name. Callers then make the file
// anew, which would be wrong for, say, a link to a key on a disk that is not mounted.
func (f Folder) read(name string) ([]byte, error) {
	path := f.Path(name)
	text, err := os.ReadFile(path)
	switch {
	case err == nil:
		return text, nil
	case errors.Is(err, fs.ErrNotExist):
		if target, noLink := os.Readlink(path); noLink == nil {
			return nil, fmt.Errorf("%s is a link to %s, which is not there; restore that, or delete the link", path, target)
		}
		return nil, err
	case errors.Is(err, syscall.EISDIR):
		return nil, fmt.Errorf("%s is a folder, and must be a file; move it away", path)
	case errors.Is(err, fs.ErrPermission):
		return nil, cmp.Or(f.Check(), fmt.Errorf("cannot read %s: %w; check its owner and mode, which a run under sudo may have changed", path, cause(err)))
	}
	return nil, cmp.Or(f.Check(), fmt.Errorf("cannot read %s: %w", path, cause(err)))
}

// cannotLock blames the folder for a lock file that could not be made.
func (f Folder) cannotLock(name string, err error) error {
	if _, absent := os.Lstat(f.Path(name)); absent != nil {
		return cmp.Or(f.Check(), fmt.Errorf("cannot write to the state folder %s: %w; mend that, or name another with --dir", f, cause(err)))
	}
	return fmt.Errorf("cannot lock %s: %w; mend that, or name another state folder with --dir", f.Path(name), cause(err))
}

// cause leaves out the path that the caller names itself.
func cause(err error) error {
	if onPath, is := errors.AsType[*fs.PathError](err); is {
		return onPath.Err
	}
	return err
}
