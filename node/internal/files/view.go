package files

import (
	"crypto/sha512"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Of returns a user's view of the cache. It has only the blobs that were stored through it, whole or
// in part, and shows nothing of any other's. All views share the one limit on size.
func (c *Cache) Of(user string) *Cache { return &Cache{depot: c.depot, user: user} }

// Name is what a blob is stored under: its digest in the common view, and something else in each user's.
func (c *Cache) Name(digest Digest) Digest {
	if c.user == "" {
		return digest
	}
	// The hash must not be SHA-256. Otherwise anyone could store the hashed text as a blob of the common view, and it
	// would take the place of the user's.
	return sha512.Sum512_256(append([]byte("orthant blob of a user 1\x00"+c.user), digest[:]...))
}

// named returns the entries with their names in place of their digests.
func (c *Cache) named(entries []Entry) []Entry {
	if c.user == "" {
		return entries
	}
	named := make([]Entry, len(entries))
	for i, e := range entries {
		named[i] = Entry{Digest: c.Name(e.Digest), Size: e.Size}
	}
	return named
}

// Adopt gives this view those of the entries that it lacks and another view has. It moves a blob, unless that is held
// there. It never links one, since a command can change its user's copy through its standard input.
func (c *Cache) Adopt(from *Cache, entries []Entry) (err error) {
	lacking := slices.DeleteFunc(Distinct(entries), func(e Entry) bool { return !from.Has(e.Digest, e.Size) || c.Has(e.Digest, e.Size) })
	if len(lacking) == 0 {
		return nil
	}
	for _, e := range c.moveLoose(from, lacking) {
		err = errors.Join(err, c.copyFrom(from, e))
	}
	return err
}

// moveLoose takes over the blobs that no process holds. To the view that had them a move is an eviction, so it needs the same lock.
func (c *Cache) moveLoose(from *Cache, entries []Entry) (unmoved []Entry) {
	c.holding.Lock()
	defer c.holding.Unlock()
	guard, err := c.lock()
	if err != nil {
		return entries // Copying them says what is wrong.
	}
	defer guard.Close()
	defer c.retirePageSoon()
	held, err := c.heldByAll()
	if err != nil {
		return entries
	}
	return slices.DeleteFunc(entries, func(e Entry) bool {
		_, isHeld := held[blobName(from.Name(e.Digest))]
		return !isHeld && os.Rename(from.blob(e.Digest), c.blob(e.Digest)) == nil
	})
}

func (c *Cache) copyFrom(from *Cache, e Entry) error {
	file, err := from.Open(e.Digest)
	if err != nil {
		return err
	}
	defer file.Close()
	_, release, err := c.Hold([]Entry{e})
	if err != nil {
		return err
	}
	defer release()
	return c.Put(e.Digest, e.Size, file)
}

func (c *Cache) apartPath() string { return filepath.Join(c.dir, "apart1") }

// MarkedApart returns what MarkApart was last told. If that cannot be read, it is taken to be true.
func (c *Cache) MarkedApart() bool {
	_, err := os.Stat(c.apartPath())
	return !errors.Is(err, fs.ErrNotExist)
}

// MarkApart records whether users are given their own views.
func (c *Cache) MarkApart(apart bool) error {
	if !apart {
		return os.Remove(c.apartPath())
	}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(c.apartPath(), nil, 0o600)
}
