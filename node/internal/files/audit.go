package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Check reads entries through. One that is not as its digest says is dropped, so that the next job which needs it sends it again.
func (c *Cache) Check(entries []Entry) error {
	for _, e := range entries {
		if e.Size == 0 {
			continue
		}
		switch _, err := c.verify(e.Digest); {
		case errors.Is(err, ErrMismatch):
			return fmt.Errorf("input %q is damaged", e.Path)
		case errors.Is(err, fs.ErrNotExist):
			// An earlier check may have dropped it.
			return fmt.Errorf("input %q is damaged or gone", e.Path)
		case err != nil:
			return fmt.Errorf("input %q cannot be read: %w", e.Path, err)
		}
	}
	return nil
}

// verify drops a damaged blob, and saves the marks of a sound one, since they may be what was damaged.
func (c *Cache) verify(digest Digest) ([]Mark, error) {
	file, read, err := openRegular(os.OpenFile, c.blob(digest))
	if err != nil {
		return nil, err
	}
	m := newChunkHasher()
	_, err = stream(m, file)
	if file.Close(); err != nil {
		return nil, err
	}
	if m.digest() == digest {
		_ = c.saveMarks(digest, m)
		return m.marks, nil
	}
	// A sound copy may have taken its place meanwhile.
	if now, err := os.Stat(c.blob(digest)); err == nil && os.SameFile(now, read) {
		os.Remove(c.blob(digest))
	}
	return nil, ErrMismatch
}
