package files

import (
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/gofrs/flock"
)

// ErrGap means that a transfer began beyond what has arrived, or that the chunks before it were dropped meanwhile.
var ErrGap = errors.New("the part of it that had arrived is gone")

// An Arrival is a blob that is being stored, chunk by chunk and in order. What it has stays on disk for
// the next one, unless the blob has only one chunk. All who store one blob in one process share an
// Arrival, so a transfer whose sender has silently gone does not keep out the one that resumes it.
type Arrival struct {
	cache *Cache
	entry Entry
	users int // under cache.arriving

	mu     sync.Mutex
	whole  bool
	hasher *chunkHasher
	file   *os.File
	// lock is nil if another process has the resumable file. This one then writes its own.
	lock *flock.Flock
}

// Arrived is the offset from which a transfer of the entry can probably resume.
func (c *Cache) Arrived(e Entry) int64 {
	if e.Size <= ChunkSize {
		return 0
	}
	if a := c.arrival(e); a != nil {
		return a.Offset()
	}
	info, err := os.Stat(c.blob(e.Digest) + partSuffix)
	if err != nil {
		return 0
	}
	lock := flock.New(c.blob(e.Digest) + marksSuffix)
	defer lock.Close()
	if free, _ := lock.TryLock(); !free {
		return 0
	}
	return resumeAt(info.Size(), e.Size)
}

// resumeAt leaves at least the last chunk to come, with which the digest is checked.
func resumeAt(stored, size int64) int64 { return min(stored/ChunkSize, chunksBefore(size)) * ChunkSize }

func (c *Cache) arrival(e Entry) *Arrival {
	c.arriving.Lock()
	defer c.arriving.Unlock()
	if a := c.arrivals[c.Name(e.Digest)]; a != nil && a.entry.Size == e.Size {
		return a
	}
	return nil
}

// Begin starts or resumes storing an entry that the caller holds.
func (c *Cache) Begin(e Entry) (*Arrival, error) {
	a := &Arrival{cache: c, entry: e}
	if e.Size <= ChunkSize {
		return a, nil
	}
	c.arriving.Lock()
	if shared := c.arrivals[c.Name(e.Digest)]; shared == nil {
		c.arrivals[c.Name(e.Digest)] = a
	} else if shared.entry.Size == e.Size {
		a = shared
	}
	a.users++
	c.arriving.Unlock()
	if err := a.open(); err != nil {
		a.Close()
		return nil, c.storeError(err)
	}
	return a, nil
}

func (a *Arrival) open() (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file != nil || a.whole {
		return nil
	}
	name := a.cache.blob(a.entry.Digest)
	if err := os.MkdirAll(a.cache.blobs(), 0o700); err != nil {
		return err
	}
	a.hasher = newChunkHasher()
	lock := flock.New(name + marksSuffix)
	if locked, _ := lock.TryLock(); !locked {
		a.file, err = a.cache.createTemp(a.entry.Digest)
		return err
	}
	if a.file, err = os.OpenFile(name+partSuffix, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return errors.Join(err, lock.Close())
	}
	a.lock = lock
	// The part was never synced, so it is hashed as it is on disk now. What cannot be read is transferred again.
	_, _ = stream(a.hasher, io.LimitReader(a.file, resumeAt(a.entry.Size, a.entry.Size)))
	return a.truncate(resumeAt(a.hasher.size, a.entry.Size))
}

func (a *Arrival) truncate(offset int64) error {
	a.hasher.rewind(offset)
	return a.file.Truncate(offset)
}

// Offset is where the next chunk begins.
func (a *Arrival) Offset() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file == nil {
		return 0
	}
	return a.hasher.size
}

// Resume checks that a sender has the same bytes before an offset. If not, they are dropped, and the error is ErrGap.
func (a *Arrival) Resume(offset int64, mark Mark) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.resume(offset, mark)
}

func (a *Arrival) resume(offset int64, mark Mark) error {
	switch {
	case a.whole:
		return nil
	case a.file == nil || offset > a.hasher.size:
		return ErrGap
	case offset > 0 && a.hasher.marks[offset/ChunkSize-1] != mark:
		return errors.Join(ErrGap, a.truncate(0))
	}
	return nil
}

// Append stores the chunk at an offset, unless it has arrived already. The last one makes the blob whole. The error
// is ErrMismatch if the chunk does not lead to the mark, or the last to the digest. A sender that has
// no marks passes nil: any of its chunks may then be the wrong one, so a mismatch drops them all.
func (a *Arrival) Append(offset int64, chunk []byte, mark *Mark) error {
	if a.entry.Size <= ChunkSize {
		if sha256.Sum256(chunk) != a.entry.Digest {
			return ErrMismatch
		}
		return a.cache.storeError(a.cache.putChecked(a.entry.Digest, chunk))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.whole || a.file != nil && offset < a.hasher.size:
		return nil
	case a.file == nil || offset > a.hasher.size:
		return ErrGap
	}
	_, _ = a.hasher.Write(chunk)
	last := a.hasher.size == a.entry.Size
	if last && a.hasher.digest() != a.entry.Digest || !last && mark != nil && a.hasher.marks[offset/ChunkSize] != *mark {
		if mark == nil {
			offset = 0
		}
		return errors.Join(ErrMismatch, a.truncate(offset))
	}
	return a.write(offset, chunk)
}

// AppendUnchecked is Append for a chunk that is known to lead from one mark to the next. Only a blob's last chunk is hashed.
func (a *Arrival) AppendUnchecked(offset int64, chunk []byte, before, after Mark) error {
	if offset+int64(len(chunk)) == a.entry.Size {
		return a.Append(offset, chunk, &after)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// The chunks before it may have come from someone else.
	if err := a.resume(offset, before); err != nil || a.whole || offset < a.hasher.size {
		return err
	}
	a.hasher.marks = append(a.hasher.marks, after)
	a.hasher.rewind(offset + ChunkSize)
	return a.write(offset, chunk)
}

// write stores a chunk that the marker has taken in.
func (a *Arrival) write(offset int64, chunk []byte) error {
	_, err := a.file.WriteAt(chunk, offset)
	if err != nil {
		err = errors.Join(err, a.truncate(offset))
	} else if a.hasher.size == a.entry.Size {
		err = a.finish()
	}
	return a.cache.storeError(err)
}

func (a *Arrival) finish() error {
	file := a.file
	a.file = nil
	_ = a.cache.saveMarks(a.entry.Digest, a.hasher)
	err := file.Close()
	if err == nil {
		err = os.Rename(file.Name(), a.cache.blob(a.entry.Digest))
	}
	if a.whole = err == nil; !a.whole {
		os.Remove(file.Name())
	}
	a.unlock()
	// Whoever finds the blob damaged later starts afresh.
	a.cache.arriving.Lock()
	defer a.cache.arriving.Unlock()
	a.forget()
	return err
}

func (a *Arrival) unlock() {
	if a.lock != nil {
		a.lock.Close()
		a.lock = nil
	}
}

func (a *Arrival) forget() {
	if name := a.cache.Name(a.entry.Digest); a.cache.arrivals[name] == a {
		delete(a.cache.arrivals, name)
	}
}

// Close ends one Begin.
func (a *Arrival) Close() {
	if a.entry.Size <= ChunkSize {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cache.arriving.Lock()
	defer a.cache.arriving.Unlock()
	if a.users--; a.users > 0 {
		return
	}
	if a.forget(); a.file != nil {
		if a.file.Close(); a.lock == nil {
			os.Remove(a.file.Name())
		}
		a.file = nil
	}
	a.unlock()
}

// read reports whether the bytes have arrived. The mark is that at their end, if a chunk ends there.
func (a *Arrival) read(p []byte, offset int64) (mark Mark, arrived bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	end := offset + int64(len(p))
	if a.file == nil || end > a.hasher.size {
		return mark, false
	}
	_, err := a.file.ReadAt(p, offset)
	return markEnding(a.hasher.marks, end), err == nil
}

func markEnding(marks []Mark, end int64) (mark Mark) {
	if chunks := end / ChunkSize; end%ChunkSize == 0 && chunks > 0 && chunks <= int64(len(marks)) {
		return marks[chunks-1]
	}
	return mark
}
