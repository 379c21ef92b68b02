package files

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"
)

// fullPage is the size from which a page takes no more holds.
const fullPage = 64 << 10

// holdPage is a file with a line for each blob of some holds. Holds share it, so that hundreds of jobs that wait need few descriptors.
// It stays locked while any of them lasts, so that those of a killed process can be told from live ones.
type holdPage struct {
	lock  *flock.Flock
	size  int64
	holds int
}

// record writes down a hold. Its release blanks those lines, and moves no other.
func (c *Cache) record(wanted sizes) (release func(), err error) {
	var list bytes.Buffer
	for name, size := range wanted {
		fmt.Fprintln(&list, name, size)
	}
	c.pages.Lock()
	defer c.pages.Unlock()
	if c.page == nil || c.page.size >= fullPage || !c.page.exists() {
		if c.page, err = newHoldPage(filepath.Join(c.holds(), rand.Text())); err != nil {
			return nil, err
		}
	}
	page, at, length := c.page, c.page.size, list.Len()
	page.size, page.holds = at+int64(length), page.holds+1
	if err := page.write(list.Bytes(), at); err != nil {
		// A later line must not follow a gap.
		c.page = nil
		c.erase(page, at, length)
		return nil, err
	}
	return sync.OnceFunc(func() {
		c.pages.Lock()
		defer c.pages.Unlock()
		c.erase(page, at, length)
	}), nil
}

func newHoldPage(name string) (*holdPage, error) {
	// On Windows the first byte, which the lock covers, cannot be written again.
	page := &holdPage{lock: flock.New(name), size: 1}
	err := os.WriteFile(name, []byte{'\n'}, 0o600)
	if err == nil {
		err = page.lock.RLock()
	}
	if err != nil {
		os.Remove(name)
		return nil, err
	}
	return page, nil
}

// exists is false once the owner has emptied the cache.
func (p *holdPage) exists() bool {
	_, err := os.Stat(p.lock.Path())
	return err == nil
}

func (p *holdPage) write(lines []byte, at int64) error {
	file, err := os.OpenFile(p.lock.Path(), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(lines, at)
	return errors.Join(err, file.Close())
}

func (c *Cache) erase(page *holdPage, at int64, length int) {
	if page.holds--; page.holds > 0 {
		_ = page.write(append(bytes.Repeat([]byte{' '}, length-1), '\n'), at) // Otherwise the blobs stay held for as long as the page lasts.
		return
	}
	page.lock.Close()
	if os.Remove(page.lock.Path()); c.page == page {
		c.page = nil
	}
}
