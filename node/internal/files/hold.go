package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/orthant/orthant/space"
)

// A NoRoomError says that inputs do not fit in the cache.
type NoRoomError struct {
	Need  int64 // the size of the inputs
	Held  int64 // what others hold besides; if Need is within Limit, waiting helps
	Limit int64
}

func (e *NoRoomError) Error() string {
	size := func(n int64) string { return space.FormatQuantity(space.Disk, float64(n)) }
	text := fmt.Sprintf("inputs of %s do not fit within the input cache's limit of %s", size(e.Need), size(e.Limit))
	if e.Need <= e.Limit {
		text += fmt.Sprintf(" while other jobs hold %s of it", size(e.Held))
	}
	return text
}

// A hold is a blob that some callers in this process need.
type hold struct {
	size  int64
	users int
	line  int
}

// Distinct returns the first entry for each content.
func Distinct(entries []Entry) (distinct []Entry) {
	seen := map[Digest]bool{}
	for _, e := range entries {
		if e.HasContent() && !seen[e.Digest] {
			seen[e.Digest], distinct = true, append(distinct, e)
		}
	}
	return distinct
}

// TotalSize is the sum of the entries' sizes.
func TotalSize(entries []Entry) (sum int64) {
	for _, e := range entries {
		sum += e.Size
	}
	return sum
}

// Hold makes room for the entries, and keeps them in the cache until release is
// called or the process ends. It returns one entry for each digest that is yet
// to be stored. The error is a *NoRoomError if they do not fit.
func (c *Cache) Hold(entries []Entry) (missing []Entry, release func(), err error) {
	wanted := Distinct(entries)
	if len(wanted) == 0 {
		return nil, func() {}, nil
	}
	if err := c.CheckFits(TotalSize(wanted)); err != nil {
		return nil, nil, err
	}
	named := c.named(wanted)
	release, err = c.take(named, func() error {
		var growth int64
		for i, e := range wanted {
			held := c.holds[named[i].Digest] != nil
			if c.Has(e.Digest, e.Size) {
				if !held {
					_ = os.Chtimes(c.blob(e.Digest), time.Now(), time.Time{}) // If this fails, it is only evicted sooner.
				}
			} else if missing = append(missing, e); !held {
				growth += e.Size
			}
		}
		return c.makeRoom(named, growth)
	})
	return missing, release, err
}

// holdReserved holds an entry for which the caller holds room under other digests.
func (c *Cache) holdReserved(e Entry) (release func(), err error) {
	return c.take(c.named([]Entry{e}), func() error { return nil })
}

// take records a hold on named entries, if admit allows it. No process sweeps between the two.
func (c *Cache) take(wanted []Entry, admit func() error) (release func(), err error) {
	c.holding.Lock()
	defer c.holding.Unlock()
	fresh := slices.DeleteFunc(slices.Clone(wanted), func(e Entry) bool { return c.holds[e.Digest] != nil })
	if len(fresh) > 0 {
		guard, err := c.lock()
		if err != nil {
			return nil, writeError("open the input cache", err)
		}
		defer guard.Close()
		defer c.retirePageSoon()
	}
	if err := admit(); err != nil {
		return nil, err
	}
	if err := c.record(fresh); err != nil {
		return nil, writeError("reserve room in the input cache", err)
	}
	digests := make([]Digest, len(wanted))
	for i, e := range wanted {
		digests[i] = e.Digest
		c.holds[e.Digest].users++
	}
	return sync.OnceFunc(func() { c.release(digests) }), nil
}

func (c *Cache) release(digests []Digest) {
	c.holding.Lock()
	defer c.holding.Unlock()
	c.erase(slices.DeleteFunc(digests, func(digest Digest) bool {
		c.holds[digest].users--
		return c.holds[digest].users > 0
	}))
	c.retirePageSoon()
}

// lock keeps out the new holds and the sweeps of other processes, and sees that this one has a page.
func (c *Cache) lock() (*flock.Flock, error) {
	guard := flock.New(filepath.Join(c.dir, "lock"))
	err := guard.Lock()
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(c.dir, 0o700); err == nil {
			err = guard.Lock()
		}
	}
	if err == nil {
		err = c.openPage()
	}
	if err != nil {
		guard.Close()
		return nil, err
	}
	return guard, nil
}

// CheckFits refuses blobs that must be held at once, and that no eviction could make room for.
func (c *Cache) CheckFits(bytes int64) error {
	c.holding.Lock()
	defer c.holding.Unlock()
	if bytes > c.limit {
		return &NoRoomError{Need: bytes, Limit: c.limit}
	}
	return nil
}
