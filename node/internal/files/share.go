package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
)

// Roots returns the fewest paths that cover the shared entries, in order. None is a folder
// that the shared entries only imply, or one that holds any of the others: those stay writable.
func Roots(shared, others []Entry) (roots []string) {
	writable := map[string]bool{}
	for _, e := range others {
		for above := e.Path; above != "." && !writable[above]; above = path.Dir(above) {
			writable[above] = true
		}
	}
	covers := make(map[string]bool, len(shared))
	for _, e := range shared {
		covers[e.Path] = !e.Dir || !writable[e.Path]
	}
	for name, candidate := range covers {
		for above := path.Dir(name); candidate && above != "."; above = path.Dir(above) {
			candidate = !covers[above]
		}
		if candidate {
			roots = append(roots, name)
		}
	}
	slices.Sort(roots)
	return roots
}

// LinkTree is Place for a folder that nothing will change. Its files are hard links to the
// cache's, and so take no more room. All links to a file have one mode and time, so an entry
// is copied if another link needs others, as it is where no link can be made.
func (c *Cache) LinkTree(entries []Entry, dir string) error {
	if !slices.ContainsFunc(entries, Entry.HasContent) {
		return c.Place(entries, dir)
	}
	// Without the lock, two trees could each find a blob unlinked, and give it different modes and times.
	guard := flock.New(filepath.Join(c.dir, "links"))
	if err := guard.Lock(); err != nil {
		return c.Place(entries, dir)
	}
	defer guard.Close()
	return layOut(entries, dir, func(root *os.Root, digest Digest, m member) error {
		// layOut has made every folder above the name, and no link yet.
		if linkBlob(c.blob(digest), filepath.Join(dir, m.name), m) {
			return nil
		}
		return c.copyTo(root, digest, m)
	})
}

// linkBlob reports whether it has made name a link to the blob, with the member's attributes.
func linkBlob(blob, name string, m member) bool {
	info, err := os.Lstat(blob)
	if err != nil || info.Size() != m.size {
		return false
	}
	if mode := readable(m.Mode, false); !hasAttributes(info, mode, m.ModTime) {
		if _, linked := sharedID(info); linked || errors.Join(os.Chmod(blob, mode), os.Chtimes(blob, time.Time{}, m.ModTime)) != nil {
			return false
		}
	}
	return os.Link(blob, name) == nil
}

func hasAttributes(info fs.FileInfo, mode fs.FileMode, modTime time.Time) bool {
	return info.Mode() == mode && (modTime.IsZero() || info.ModTime().Equal(modTime))
}
