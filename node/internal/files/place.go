package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

// ErrDamaged marks an input that the cache no longer has whole. The next Hold lists it as missing.
var ErrDamaged = errors.New("its copy in the input cache is damaged or gone")

// Place lays held entries out in an empty work folder. Each file is a copy,
// which shares its blocks where the file system can: through a link to the
// cache, a command could spoil the input for all that follow.
func (c *Cache) Place(entries []Entry, workDir string) error {
	return layOut(entries, workDir, c.copyTo)
}

// layOut makes the entries in a folder, and has makeFile give each file its content and attributes.
func layOut(entries []Entry, workDir string, makeFile func(*os.Root, Digest, member) error) error {
	if len(entries) == 0 {
		return nil
	}
	root, err := os.OpenRoot(workDir)
	if err != nil {
		return err
	}
	defer root.Close()
	var links, dirs []member
	lastParent := "."
	for _, e := range entries {
		m := e.member()
		err := holdable(m.name)
		if parent := path.Dir(m.name); err == nil && parent != "." && parent != lastParent {
			lastParent, err = parent, root.MkdirAll(parent, 0o755)
		}
		switch {
		case err != nil:
		case m.kind == symlink:
			links = append(links, m)
		case m.kind == dir:
			dirs, err = append(dirs, m), root.MkdirAll(m.name, 0o700)
		case m.kind == file || root.Link(m.target, m.name) != nil:
			err = makeFile(root, e.Digest, m)
		}
		if err != nil {
			return placeError(m, err)
		}
	}
	// Links come after all folders, so that nothing is made through one, even where case is ignored.
	for _, m := range links {
		if err := makeLink(root, m); err != nil {
			return placeError(m, err)
		}
	}
	// A folder gets its mode and time once nothing more is made in it.
	slices.SortFunc(dirs, func(a, b member) int { return strings.Compare(b.name, a.name) })
	for _, m := range dirs {
		if err := setModeAndTime(root, m); err != nil {
			return placeError(m, err)
		}
	}
	return nil
}

func placeError(m member, err error) error {
	return writeError(fmt.Sprintf("place input %q", m.name), err)
}

func (c *Cache) copyTo(root *os.Root, digest Digest, m member) error {
	from, err := c.Open(digest)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrDamaged
	}
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := root.OpenFile(m.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	n, err := fill(to, from, m)
	if err = errors.Join(err, to.Close()); err != nil {
		return err
	}
	if n != m.size {
		os.Remove(c.blob(digest))
		return ErrDamaged
	}
	return setModeAndTime(root, m)
}

func fill(to, from *os.File, m member) (int64, error) {
	if !m.Sparse {
		return io.Copy(to, from)
	}
	n, err := stream(&holeWriter{file: to}, from)
	return n, errors.Join(err, to.Truncate(n))
}

// setModeAndTime gives an input its mode and time. No umask applies, since the work folder is private.
func setModeAndTime(root *os.Root, m member) error {
	if err := root.Chmod(m.name, readable(m.Mode, m.kind == dir)); err != nil {
		return err
	}
	return setTime(root, m)
}

func setTime(root *os.Root, m member) error {
	if m.ModTime.IsZero() {
		return nil
	}
	return root.Chtimes(m.name, time.Time{}, m.ModTime)
}
