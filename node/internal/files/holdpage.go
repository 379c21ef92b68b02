package files

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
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
)

const (
	// lineLength fits a digest in hex, a space, a size and a newline.
	lineLength = 64 + 1 + 19 + 1
	// pageLingers keeps a run of short holds from making a page each.
	pageLingers = 2 * time.Second
)

// holdPage is the file by which other processes know what this one holds. It has a line for each blob, and blank lines
// where holds were released. It stays locked, so that the page of a killed process can be told from a live one.
type holdPage struct {
	lock  *flock.Flock
	file  *os.File
	lines int
	blank []int
	// used is the file with the count of bytes in use, which all processes share.
	used   *os.File
	retire *time.Timer
}

// openPage also writes the holds down again if the owner has emptied the cache.
func (c *Cache) openPage() (err error) {
	if c.page != nil {
		if _, err := os.Stat(c.page.file.Name()); err == nil {
			return nil
		}
	}
	if err := errors.Join(os.MkdirAll(c.blobs(), 0o700), os.MkdirAll(c.holdPages(), 0o700)); err != nil {
		return err
	}
	page := &holdPage{lock: flock.New(filepath.Join(c.holdPages(), rand.Text()))}
	if page.file, err = os.OpenFile(page.lock.Path(), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		// On Windows the first byte, which the lock covers, cannot be written again.
		_, err = page.file.WriteString("\n")
	}
	if err == nil {
		err = page.lock.RLock()
	}
	if err == nil {
		page.used, err = os.OpenFile(filepath.Join(c.dir, "used1"), os.O_RDWR|os.O_CREATE, 0o600)
	}
	held := slices.Collect(maps.Keys(c.holds))
	lines := page.takeLines(len(held))
	if err == nil {
		err = page.write(lines, func(text []byte, i int) []byte { return appendLine(text, held[i], c.holds[held[i]].size) })
	}
	if err != nil {
		page.close()
		return err
	}
	for i, digest := range held {
		c.holds[digest].line = lines[i]
	}
	if c.page != nil {
		c.page.close()
		c.swept = time.Time{}
	}
	c.page = page
	// A cache that never grows is never swept, and the pages of killed processes would pile up.
	_, err = c.otherPages()
	return err
}

func (p *holdPage) close() {
	if p.retire != nil {
		p.retire.Stop()
	}
	p.file.Close()
	p.used.Close()
	p.lock.Close()
	os.Remove(p.lock.Path())
}

// retirePageSoon leaves an idle cache with no open file.
func (c *Cache) retirePageSoon() {
	switch page := c.page; {
	case len(c.holds) > 0 || page == nil:
	case page.retire != nil:
		page.retire.Reset(pageLingers)
	default:
		page.retire = time.AfterFunc(pageLingers, c.Rest)
	}
}

// Rest closes the cache's files now if nothing is held, and not in a moment. The cache can still be used.
func (c *Cache) Rest() {
	c.holding.Lock()
	defer c.holding.Unlock()
	if len(c.holds) == 0 && c.page != nil {
		c.page.close()
		c.page = nil
	}
}

// record writes down blobs that were not held.
func (c *Cache) record(fresh []Entry) error {
	lines := c.page.takeLines(len(fresh))
	if err := c.page.write(lines, func(text []byte, i int) []byte { return appendLine(text, fresh[i].Digest, fresh[i].Size) }); err != nil {
		c.page.giveBack(lines)
		return err
	}
	for i, e := range fresh {
		c.holds[e.Digest], c.heldBytes = &hold{size: e.Size, line: lines[i]}, c.heldBytes+e.Size
	}
	return nil
}

// erase undoes record.
func (c *Cache) erase(digests []Digest) {
	lines := make([]int, len(digests))
	for i, digest := range digests {
		lines[i], c.heldBytes = c.holds[digest].line, c.heldBytes-c.holds[digest].size
		delete(c.holds, digest)
	}
	slices.Sort(lines)
	c.page.giveBack(lines)
}

// takeLines returns them in order, so that neighbours share a write.
func (p *holdPage) takeLines(count int) []int {
	kept := max(len(p.blank)-count, 0)
	lines := slices.Clone(p.blank[kept:])
	for p.blank = p.blank[:kept]; len(lines) < count; p.lines++ {
		lines = append(lines, p.lines)
	}
	slices.Sort(lines)
	return lines
}

var blankLine = append(bytes.Repeat([]byte{' '}, lineLength-1), '\n')

func (p *holdPage) giveBack(lines []int) {
	// If this fails, other processes spare those blobs until the lines are used again.
	_ = p.write(lines, func(text []byte, _ int) []byte { return append(text, blankLine...) })
	p.blank = append(p.blank, lines...)
}

func appendLine(text []byte, digest Digest, size int64) []byte {
	return fmt.Appendf(text, "%x %-19d\n", digest[:], size)
}

func (p *holdPage) write(lines []int, appendText func(text []byte, i int) []byte) error {
	var text []byte
	for i, line := range lines {
		if text = appendText(text, i); i+1 < len(lines) && lines[i+1] == line+1 {
			continue
		}
		if _, err := p.file.WriteAt(text, 1+int64(line+1)*lineLength-int64(len(text))); err != nil {
			return err
		}
		text = text[:0]
	}
	return nil
}

// readUsed reports whether the count is known.
func (p *holdPage) readUsed() (used int64, known bool) {
	var packed [8]byte
	_, err := p.used.ReadAt(packed[:], 0)
	used = int64(binary.BigEndian.Uint64(packed[:]))
	return used, err == nil && used >= 0
}

func (p *holdPage) writeUsed(used int64) {
	_, _ = p.used.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(used)), 0) // The next sweep counts again.
}

// otherPages returns those of other live processes, and removes those of dead ones.
func (c *Cache) otherPages() (live []string, err error) {
	pages, err := os.ReadDir(c.holdPages())
	for _, page := range pages {
		name := filepath.Join(c.holdPages(), page.Name())
		if name == c.page.file.Name() {
			continue
		}
		lock := flock.New(name)
		dead, _ := lock.TryLock()
		if lock.Close(); dead {
			os.Remove(name)
		} else {
			live = append(live, name)
		}
	}
	return live, err
}

// heldByAll returns the sizes, by name, of what any live process holds.
func (c *Cache) heldByAll() (map[string]int64, error) {
	pages, err := c.otherPages()
	if err != nil {
		return nil, err
	}
	held := map[string]int64{}
	for digest, hold := range c.holds {
		held[blobName(digest)] = hold.size
	}
	for _, name := range pages {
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
