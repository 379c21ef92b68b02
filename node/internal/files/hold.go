package files

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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

// sizes gives the bytes of blobs by name.
type sizes map[string]int64

func (s sizes) total() (sum int64) {
	for _, size := range s {
		sum += size
	}
	return sum
}

// Hold makes room for the entries, and keeps them in the cache until release is
// called or the process ends. It returns one entry for each digest that is yet
// to be Put. The error is a *NoRoomError if they do not fit.
func (c *Cache) Hold(entries []Entry) (missing []Entry, release func(), err error) {
	wanted := sizes{}
	var distinct []Entry
	for _, e := range entries {
		if _, seen := wanted[blobName(e.Digest)]; !seen && e.HasContent() {
			wanted[blobName(e.Digest)] = e.Size
			distinct = append(distinct, e)
		}
	}
	if len(wanted) == 0 {
		return nil, func() {}, nil
	}
	if need := wanted.total(); need > c.limit {
		return nil, nil, &NoRoomError{Need: need, Limit: c.limit}
	}
	guard, err := c.lock()
	if err != nil {
		return nil, nil, writeError("open the input cache", err)
	}
	defer guard.Close()
	if missing = slices.DeleteFunc(distinct, c.touch); len(missing) > 0 {
		if err := c.makeRoom(wanted); err != nil {
			return nil, nil, err
		}
	}
	if release, err = c.record(wanted); err != nil {
		return nil, nil, writeError("reserve room in the input cache", err)
	}
	return missing, release, nil
}

// lock keeps out every other Hold, in this process or another.
func (c *Cache) lock() (*flock.Flock, error) {
	if err := errors.Join(os.MkdirAll(c.blobs(), 0o700), os.MkdirAll(c.holds(), 0o700)); err != nil {
		return nil, err
	}
	guard := flock.New(filepath.Join(c.dir, "lock"))
	return guard, guard.Lock()
}

// touch reports whether the entry is stored, and marks it as just used. A blob
// of the wrong size, such as a power cut leaves, counts as missing.
func (c *Cache) touch(e Entry) bool {
	info, err := os.Stat(c.blob(e.Digest))
	return err == nil && info.Size() == e.Size && os.Chtimes(c.blob(e.Digest), time.Time{}, time.Now()) == nil
}

// held returns what live holds need, and forgets the holds of dead processes.
func (c *Cache) held() (sizes, error) {
	holds, err := os.ReadDir(c.holds())
	if err != nil {
		return nil, err
	}
	held := sizes{}
	for _, hold := range holds {
		name := filepath.Join(c.holds(), hold.Name())
		lock := flock.New(name)
		dead, _ := lock.TryLock()
		lock.Close()
		if dead {
			os.Remove(name)
			continue
		}
		list, err := os.ReadFile(name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for line := range strings.Lines(string(list)) {
			blob, size, _ := strings.Cut(strings.TrimSpace(line), " ")
			held[blob], _ = strconv.ParseInt(size, 10, 64)
		}
	}
	return held, nil
}

// makeRoom evicts until all that is held or wanted, stored yet or not, fits.
func (c *Cache) makeRoom(wanted sizes) error {
	keep, err := c.held()
	if err != nil {
		return err
	}
	maps.Copy(keep, wanted)
	room := c.limit - keep.total()
	if need := wanted.total(); room < 0 {
		return &NoRoomError{Need: need, Held: keep.total() - need, Limit: c.limit}
	}
	stored, err := os.ReadDir(c.blobs())
	if err != nil {
		return err
	}
	var loose []fs.FileInfo
	for _, entry := range stored {
		blob, _, _ := strings.Cut(entry.Name(), ".")
		if _, kept := keep[blob]; kept {
			continue
		}
		if info, err := entry.Info(); err == nil {
			loose = append(loose, info)
		}
	}
	slices.SortFunc(loose, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range loose {
		if unfinished := strings.Contains(info.Name(), "."); !unfinished {
			if room -= info.Size(); room >= 0 {
				continue
			}
		}
		if err := os.Remove(filepath.Join(c.blobs(), info.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
