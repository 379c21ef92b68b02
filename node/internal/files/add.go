package files

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
)

// addStep is how much room Add reserves at a time.
const addStep = 16 << 20

// Add stores what write writes, and holds it until release is called. The error is a *NoRoomError if it does not fit.
func (c *Cache) Add(write func(io.Writer) error) (e Entry, release func(), err error) {
	buffer, free := ChunkBuffer(ChunkSize)
	defer free()
	a := &addition{cache: c, hasher: newChunkHasher(), unwritten: buffer[:0]}
	defer a.close()
	if err := write(a); err != nil {
		return e, nil, err
	}
	e = Entry{Digest: a.hasher.digest(), Size: a.hasher.size}
	if a.file == nil {
		release, err = a.storeSmall(e)
	} else {
		release, err = a.storeLarge(e)
	}
	return e, release, err
}

// An addition is the content of one Add. It stays in memory while it is one chunk. Beyond that it needs room in the
// cache before its digest is known, so it holds entries with random digests. The first of those names its file, which
// keeps a sweep from removing it.
type addition struct {
	cache     *Cache
	hasher    *chunkHasher
	unwritten []byte
	file      *os.File
	reserved  int64
	releases  []func()
}

func (a *addition) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if len(a.unwritten) == ChunkSize {
			if err := a.flush(); err != nil {
				return len(p) - len(rest), err
			}
		}
		n := min(len(rest), ChunkSize-len(a.unwritten))
		_, _ = a.hasher.Write(rest[:n])
		a.unwritten, rest = append(a.unwritten, rest[:n]...), rest[n:]
	}
	return len(p), nil
}

func (a *addition) flush() error {
	if lacking := a.hasher.size - a.reserved; lacking > 0 {
		// A small cache must not be emptied for room that may not be used.
		err := a.reserve(max(lacking, min(addStep, a.reserved/4)))
		if _, full := errors.AsType[*NoRoomError](err); full {
			err = a.reserve(lacking)
		}
		if full, is := errors.AsType[*NoRoomError](err); is {
			return &NoRoomError{Need: a.hasher.size, Held: max(full.Held-a.reserved, 0), Limit: full.Limit}
		} else if err != nil {
			return err
		}
	}
	_, err := a.file.Write(a.unwritten)
	a.unwritten = a.unwritten[:0]
	return a.cache.storeError(err)
}

func (a *addition) reserve(size int64) error {
	room := Entry{Size: size}
	_, _ = rand.Read(room.Digest[:]) // It never fails.
	_, release, err := a.cache.Hold([]Entry{room})
	if err != nil {
		return err
	}
	if a.reserved, a.releases = a.reserved+size, append(a.releases, release); a.file == nil {
		a.file, err = a.cache.createTemp(room.Digest)
	}
	return a.cache.storeError(err)
}

// storeSmall stores a blob of one chunk. It replaces a copy that is there, which may be damaged.
func (a *addition) storeSmall(e Entry) (release func(), err error) {
	if _, release, err = a.cache.Hold([]Entry{e}); err != nil {
		return nil, err
	}
	if err := a.cache.putChecked(e.Digest, a.unwritten); err != nil {
		release()
		return nil, a.cache.storeError(err)
	}
	return release, nil
}

func (a *addition) storeLarge(e Entry) (release func(), err error) {
	if err := a.flush(); err != nil {
		return nil, err
	}
	if err := a.file.Close(); err != nil {
		return nil, a.cache.storeError(err)
	}
	if release, err = a.cache.holdReserved(e); err != nil {
		return nil, err
	}
	_ = a.cache.saveMarks(e.Digest, a.hasher)
	if err := os.Rename(a.file.Name(), a.cache.blob(e.Digest)); err != nil {
		release()
		return nil, a.cache.storeError(err)
	}
	return release, nil
}

func (a *addition) close() {
	if a.file != nil {
		a.file.Close()
		os.Remove(a.file.Name())
	}
	for _, release := range a.releases {
		release()
	}
}
