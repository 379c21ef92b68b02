// Package state keeps what a peer remembers between runs, in its state folder:
// its identity key, its book of peers, the fleet that it belongs to, and the
// fleets that its jobs were sent to.
package state

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// version is that of the JSON files. A later release reads every earlier one.
const version = 1

const lockFile = "peer.lock"

var (
	// ErrLocked means that another peer runs on the folder.
	ErrLocked = errors.New("another peer or testnet is running on this state folder")
	// ErrDamaged means that a file could be read, and makes no sense.
	ErrDamaged = errors.New("damaged")
	// ErrLaterFormat means that a later release wrote a file, which must be left as it is.
	ErrLaterFormat = errors.New("use the release that wrote it")
)

// A Folder is the path of a state folder, which need not exist yet.
type Folder string

// Path returns the path of a file in the folder.
func (f Folder) Path(name string) string { return filepath.Join(string(f), name) }

func (f Folder) create() error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return cmp.Or(f.Check(), fmt.Errorf("cannot make the state folder %s: %w; name another with --dir", f, cause(err)))
	}
	return nil
}

// Lock claims the folder for one peer until unlock, or the end of the process.
func (f Folder) Lock() (unlock func() error, err error) {
	if err := f.create(); err != nil {
		return nil, err
	}
	lock := flock.New(f.Path(lockFile))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, f.cannotLock(lockFile, err)
	}
	if !locked {
		return nil, fmt.Errorf("%s is locked: %w", f, ErrLocked)
	}
	return lock.Unlock, nil
}

// write replaces a file with one that only its owner can read, and returns once that would survive a power cut. The
// draft is synced before the rename, so a crash leaves the old content or the new. The draft's name is fixed, so the
// caller must keep other writers of the same name out, in every process, or they would mix their content.
func (f Folder) write(name string, content []byte) error {
	draft := f.Path(name + ".new")
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = cmp.Or(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(draft, f.Path(name))
	}
	if err != nil {
		os.Remove(draft)
		return err
	}
	return SyncFolder(filepath.Dir(draft))
}

// header begins every JSON file.
type header struct {
	Version int `json:"version"`
}

func writeJSON[T any](f Folder, name string, content T) error {
	text, err := json.MarshalIndent(content, "", "  ")
	if err != nil {
		return err
	}
	return f.write(name, append(text, '\n'))
}

// readJSON returns the zero value for a file that does not exist.
func readJSON[T any](f Folder, name string) (content T, err error) {
	text, err := f.read(name)
	if errors.Is(err, fs.ErrNotExist) {
		return content, nil
	} else if err != nil {
		return content, err
	}
	var head header
	switch err = json.Unmarshal(text, &head); {
	case len(text) == 0:
		err = errors.New("it is empty")
	case err != nil:
	case head.Version > version:
		return content, fmt.Errorf("%s has format version %d, and this release reads version %d; %w", f.Path(name), head.Version, version, ErrLaterFormat)
	case head.Version != version:
		err = errors.New("it names no format version")
	default:
		err = json.Unmarshal(text, &content)
	}
	if err != nil {
		return content, fmt.Errorf("%s is %w: %w", f.Path(name), ErrDamaged, err)
	}
	return content, nil
}

// WorkFolder is where commands run, below the state folder.
const WorkFolder = "work"
