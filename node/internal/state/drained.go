package state

import (
	"errors"
	"io/fs"
	"os"
)

// drainedFile is there for as long as the peer is drained.
const drainedFile = "drained.json"

// Drained reports whether the peer was left drained. A file that cannot be understood counts as one, and is also an error.
func (f Folder) Drained() (bool, error) {
	stored, err := readJSON[header](f, drainedFile)
	return stored.Version != 0 || err != nil, err
}

// SaveDrained returns once the change would survive a power cut.
func (f Folder) SaveDrained(drained bool) error {
	if drained {
		return writeJSON(f, drainedFile, header{version})
	}
	if err := os.Remove(f.Path(drainedFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return SyncFolder(string(f))
}
