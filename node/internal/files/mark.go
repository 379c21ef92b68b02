package files

import (
	"bytes"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// The hidden entries of a folder that receives results. Only the journal outlasts a delivery.
const (
	journalName   = ".orthant-written"
	lockName      = ".orthant-lock"
	stagingPrefix = ".orthant-part-"
)

func isBookkeeping(name string) bool {
	name = strings.ToLower(name)
	return name == journalName || name == lockName || strings.HasPrefix(name, stagingPrefix)
}

// A deliveryMark says that Orthant delivered an entry, and lets it tell whether anyone has changed or renamed it since.
//
// It is kept in an extended attribute of the entry, where it takes no place in any listing and
// moves with the folder. If that cannot be, as for links and on some file systems, it goes to the
// journal. An entry whose mark is lost counts as the user's, so no loss of a mark can cost a file.
type deliveryMark struct {
	job       string
	delivered time.Time
	// name is the checksum of the path below the receiving folder.
	name uint32
	// content is the checksum of a file's bytes or a link's target.
	content uint32
}

// markFormat begins with a version, and is short enough to fit in an inode.
const markFormat = "1 %s %x %x %x"

func (m deliveryMark) String() string {
	return fmt.Sprintf(markFormat, m.job, m.delivered.UnixMicro(), m.name, m.content)
}

func parseMark(text string) (m deliveryMark, ok bool) {
	var micros int64
	_, err := fmt.Sscanf(text, markFormat, &m.job, &micros, &m.name, &m.content)
	m.delivered = time.UnixMicro(micros)
	return m, err == nil && jobPattern().MatchString(m.job)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(text string) uint32 { return crc32.Checksum([]byte(text), castagnoli) }

// newChecksum begins with the kind, so that a link never passes for a file that holds its target.
func newChecksum(k kind) hash.Hash32 {
	sum := crc32.New(castagnoli)
	sum.Write([]byte{byte(k)})
	return sum
}

func linkChecksum(target string) uint32 {
	sum := newChecksum(symlink)
	sum.Write([]byte(target))
	return sum.Sum32()
}

// contentChecksum is what a mark's content would be for an entry as it is now. It is 0 for a folder.
func contentChecksum(root *os.Root, name string, info fs.FileInfo) (uint32, error) {
	switch info.Mode().Type() {
	case fs.ModeDir:
		return 0, nil
	case fs.ModeSymlink:
		target, err := root.Readlink(name)
		return linkChecksum(filepath.ToSlash(target)), err
	case 0:
		f, _, err := openRegular(root.OpenFile, name)
		if err != nil {
			return 0, err
		}
		defer f.Close()
		sum := newChecksum(file)
		_, err = stream(sum, f)
		return sum.Sum32(), err
	}
	return 0, errNotRegular
}

// deliveryMarks reads and writes the marks of one receiving folder.
type deliveryMarks struct {
	dir string
	// journaled has the journal's last mark for each path, from its first read bytes.
	journaled map[string]deliveryMark
	read      int64
	// pending is what is yet to be added to the journal.
	pending bytes.Buffer
}

func (k *deliveryMarks) of(name string) (deliveryMark, bool) {
	if m, ok := parseMark(markAttributeOf(filepath.Join(k.dir, name))); ok && m.name == checksum(name) {
		return m, true
	}
	m, ok := k.journaled[name]
	return m, ok
}

// refresh reads what any process has added to the journal.
func (k *deliveryMarks) refresh() error {
	journal, info, err := openRegular(os.OpenFile, filepath.Join(k.dir, journalName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer journal.Close()
	if k.journaled == nil || info.Size() < k.read {
		k.journaled, k.read = map[string]deliveryMark{}, 0
	}
	added, err := io.ReadAll(io.NewSectionReader(journal, k.read, info.Size()-k.read))
	k.read += int64(len(added))
	for line := range strings.Lines(string(added)) {
		var name, text string
		if _, err := fmt.Sscanf(line, "%q %q", &name, &text); err != nil {
			continue
		}
		if m, ok := parseMark(text); ok {
			k.journaled[name] = m
		}
	}
	return err
}

// journal begins each line with the line break, so that one which a full disk cut short spoils no other.
func (k *deliveryMarks) journal(name string, m deliveryMark) {
	fmt.Fprintf(&k.pending, "\n%q %q", name, m)
}

// flush adds what is pending to the journal. The caller holds the lock.
func (k *deliveryMarks) flush(root *os.Root) error {
	if k.pending.Len() == 0 {
		return nil
	}
	// It has the names of files in private folders too.
	journal, err := root.OpenFile(journalName, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if _, err = journal.Write(k.pending.Bytes()); err == nil {
		k.pending.Reset()
	}
	return errors.Join(err, journal.Close())
}

// lockFolder keeps other deliveries from changing what is in a folder. It leaves no file behind.
func lockFolder(dir string) (unlock func(), err error) {
	for name := filepath.Join(dir, lockName); ; {
		lock := flock.New(name, flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o666))
		if err := lock.Lock(); Exhausted(err) {
			return nil, err
		} else if err != nil {
			// Some network file systems have no locks, and must still get their results.
			return func() { os.Remove(name) }, nil
		}
		// The holder before may have removed the file that this one waited for.
		held, errHeld := lock.Stat()
		named, errNamed := os.Lstat(name)
		if errors.Is(errNamed, fs.ErrNotExist) || errHeld == nil && errNamed == nil && named.Mode().IsRegular() && !os.SameFile(held, named) {
			lock.Close()
			continue
		}
		return func() {
			// Windows removes no file that is open, here or in a process that waits for it.
			err := os.Remove(name)
			if lock.Close(); err != nil {
				os.Remove(name)
			}
		}, nil
	}
}
