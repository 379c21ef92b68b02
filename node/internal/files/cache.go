package files

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
)

// ErrMismatch marks content that does not have the digest or size claimed for it.
var ErrMismatch = errors.New("its content does not match its digest; was the file changed after the job was submitted?")

// A Cache keeps inputs by digest, and drops the least recently held when it
// needs room. Several processes may use one folder at once.
//
// In the folder, "v1/blobs/DIGEST" is a whole input, "v1/blobs/DIGEST.N" one
// that is arriving, and "v1/holds/N" lists what some callers of Hold in one process need.
type Cache struct {
	dir   string
	limit int64

	// page takes the next hold. pages guards every page.
	pages sync.Mutex
	page  *holdPage
}

// OpenCache returns the cache of at most limit bytes in dir. It touches no file.
func OpenCache(dir string, limit int64) *Cache {
	return &Cache{dir: filepath.Join(dir, "v1"), limit: limit}
}

func (c *Cache) blobs() string { return filepath.Join(c.dir, "blobs") }
func (c *Cache) holds() string { return filepath.Join(c.dir, "holds") }

func (c *Cache) blob(digest Digest) string { return filepath.Join(c.blobs(), blobName(digest)) }

func blobName(digest Digest) string { return hex.EncodeToString(digest[:]) }

// Put stores the next size bytes of r, if they have that digest. It reads no
// further. The caller holds the entry, which is what made room for it.
func (c *Cache) Put(digest Digest, size int64, r io.Reader) error {
	return writeError("store an input in "+c.dir, c.put(digest, size, r))
}

func (c *Cache) put(digest Digest, size int64, r io.Reader) error {
	if err := os.MkdirAll(c.blobs(), 0o700); err != nil {
		return err
	}
	part, err := os.CreateTemp(c.blobs(), blobName(digest)+".")
	if err != nil {
		return err
	}
	defer os.Remove(part.Name())
	hash := sha256.New()
	n, err := stream(io.MultiWriter(part, hash), io.LimitReader(r, size))
	switch err = errors.Join(err, part.Close()); {
	case err != nil:
		return err
	case n < size:
		return fmt.Errorf("got %d of its %d bytes: %w", n, size, io.ErrUnexpectedEOF)
	case n != size || Digest(hash.Sum(nil)) != digest:
		return ErrMismatch
	}
	return os.Rename(part.Name(), c.blob(digest))
}

// Open reads a stored input. The error is fs.ErrNotExist if there is none.
func (c *Cache) Open(digest Digest) (*os.File, error) { return os.Open(c.blob(digest)) }
