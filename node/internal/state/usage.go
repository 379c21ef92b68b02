package state

import "os"

const usageFile = "usage.pb"

// Usage returns the record of who used this machine, or an error that is fs.ErrNotExist.
func (f Folder) Usage() ([]byte, error) { return f.read(usageFile) }

// SaveUsage replaces the record that Usage returns.
func (f Folder) SaveUsage(record []byte) error { return f.write(usageFile, record) }

// SetUsageAside renames the record that Usage returns, and returns its new path.
func (f Folder) SetUsageAside() (path string, err error) {
	path = f.Path(usageFile + ".unread")
	return path, os.Rename(f.Path(usageFile), path)
}
