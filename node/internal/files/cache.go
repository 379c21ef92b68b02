package files

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// ErrMismatch marks content that does not have the digest or size claimed for it.
var ErrMismatch = errors.New("its content does not match its digest; was the file changed after the job was submitted?")

// A Cache keeps blobs by digest, and drops the least recently held when it
// needs room. Several processes may use one folder at once.
//
//	v1/blobs/DIGEST         a whole blob. Its access time says when it was last held; its mode and other times mean nothing
//	v1/blobs/DIGEST.marks1  its marks, if it has several chunks
//	v1/blobs/DIGEST.part1   its first chunks, from which a transfer resumes
//	v1/blobs/DIGEST.N       what one process is writing, and nobody resumes
//	v1/holds/N              what one process holds
//	v1/used1                at least the bytes that are stored or held
//	v1/apart1               there while the folder's peer gives users their own views
//
// In the view of one user, which Of returns, DIGEST is the blob's Name.
type Cache struct {
	*depot
	// user is empty in the common view.
	user string
}

// A depot is what all views of a cache share. It knows blobs by their Name, not by their digest.
//
// No process evicts a blob that any process holds. For that, both a new hold and a sweep happen under the file lock of
// Cache.lock, which is taken after c.holding. Without it, one process could evict a blob that another has just found
// present.
//
// A blob gets its name by a rename, once it is whole. Nothing is synced, so a power cut can still damage one: Has
// checks only the size, and Check the content.
type depot struct {
	dir   string
	limit int64
	// diskSpace returns the free and the total bytes of the disk.
	diskSpace func(dir string) (free, total int64)

	// holding guards the limit, the holds, and what is known of the room.
	holding   sync.Mutex
	holds     map[Digest]*hold
	heldBytes int64
	page      *holdPage
	swept     time.Time
	disk      diskGauge

	// arriving guards arrivals and the users of each. It is taken after an Arrival's mu, never before.
	arriving sync.Mutex
	arrivals map[Digest]*Arrival
}

const (
	marksSuffix = ".marks1"
	partSuffix  = ".part1"
)

// OpenCache returns the common view of the cache of at most limit bytes in dir. It touches no file.
func OpenCache(dir string, limit int64) *Cache {
	return &Cache{depot: &depot{dir: filepath.Join(dir, "v1"), limit: limit, diskSpace: diskSpace, holds: map[Digest]*hold{}, arrivals: map[Digest]*Arrival{}}}
}

// SetLimit takes effect when room is next made. What is held stays.
func (c *Cache) SetLimit(limit int64) {
	c.holding.Lock()
	defer c.holding.Unlock()
	c.limit = limit
}

func (c *Cache) blobs() string     { return filepath.Join(c.dir, "blobs") }
func (c *Cache) holdPages() string { return filepath.Join(c.dir, "holds") }

func (c *Cache) blob(digest Digest) string {
	return filepath.Join(c.dir, "blobs", blobName(c.Name(digest)))
}

func blobName(digest Digest) string { return hex.EncodeToString(digest[:]) }

// Path is where a held blob lies, for a program that only reads it.
func (c *Cache) Path(digest Digest) string { return c.blob(digest) }

// Open reads a stored blob. The error is fs.ErrNotExist if there is none.
func (c *Cache) Open(digest Digest) (*os.File, error) { return os.Open(c.blob(digest)) }

// Has reports whether a blob is stored. One of the wrong size, such as a power cut leaves, is not.
func (c *Cache) Has(digest Digest, size int64) bool {
	info, err := os.Stat(c.blob(digest))
	return err == nil && info.Size() == size
}

// Put stores the next size bytes of r, if they have that digest. It reads no
// further. The caller holds the entry, which is what made room for it.
func (c *Cache) Put(digest Digest, size int64, r io.Reader) error {
	arrival, err := c.Begin(Entry{Digest: digest, Size: size})
	if err != nil {
		return err
	}
	defer arrival.Close()
	buffer, free := ChunkBuffer(size)
	defer free()
	for offset := int64(0); offset == 0 || offset < size; offset += ChunkSize {
		chunk := buffer[:min(ChunkSize, size-offset)]
		if n, err := io.ReadFull(r, chunk); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("got %d of its %d bytes: %w", offset+int64(n), size, io.ErrUnexpectedEOF)
		} else if err != nil {
			return err
		}
		if err := arrival.Append(offset, chunk, nil); err != nil {
			return err
		}
	}
	return nil
}

// createTemp makes a file that no sweep removes while the digest is held.
func (c *Cache) createTemp(digest Digest) (*os.File, error) {
	file, err := os.CreateTemp(c.blobs(), blobName(c.Name(digest))+".")
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(c.blobs(), 0o700) == nil {
		return os.CreateTemp(c.blobs(), blobName(c.Name(digest))+".")
	}
	return file, err
}

// putChecked stores content that is known to have the digest.
func (c *Cache) putChecked(digest Digest, content []byte) error {
	file, err := c.createTemp(digest)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), c.blob(digest))
	}
	if err != nil {
		os.Remove(file.Name())
	}
	return err
}

func (c *Cache) storeError(err error) error { return writeError("store an input in "+c.dir, err) }
