package files

import (
	"io/fs"
	"os"
)

// A Reader reads a blob with its marks, whether it is whole or still arriving.
type Reader struct {
	cache *Cache
	entry Entry
	// These two are set once the blob is whole.
	file  *os.File
	marks []Mark
}

// NewReader touches no file.
func (c *Cache) NewReader(e Entry) *Reader { return &Reader{cache: c, entry: e} }

// Read fills p, which may be empty, and returns the mark at its end if a chunk other than the last ends there.
// The error is fs.ErrNotExist if those bytes are not here, or not yet.
func (r *Reader) Read(p []byte, offset int64) (Mark, error) {
	if r.file == nil {
		if a := r.cache.arrival(r.entry); a != nil {
			if mark, arrived := a.read(p, offset); arrived {
				return mark, nil
			}
		}
		if err := r.open(); err != nil {
			return Mark{}, err
		}
	}
	_, err := r.file.ReadAt(p, offset)
	return markEnding(r.marks, offset+int64(len(p))), err
}

func (r *Reader) open() error {
	file, err := r.cache.Open(r.entry.Digest)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && info.Size() != r.entry.Size {
		err = fs.ErrNotExist
	}
	if err == nil && r.entry.Size > ChunkSize {
		// The first release saved no marks.
		if r.marks = r.cache.loadMarks(r.entry); r.marks == nil {
			r.marks, err = r.cache.verify(r.entry.Digest)
		}
	}
	if err != nil {
		file.Close()
		return err
	}
	r.file = file
	return nil
}

// Close frees the file, if one was opened.
func (r *Reader) Close() {
	if r.file != nil {
		r.file.Close()
	}
}
