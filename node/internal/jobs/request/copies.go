package request

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	diskusage "github.com/shirou/gopsutil/v4/disk"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/space"
)

const (
	// These are shares of --keep-size. A peer takes a job only if its copies then stay under takeUpTo, and asks to be replaced
	// from crowdedFrom on. The rest is room for what arrives until it has been.
	takeUpTo, crowdedFrom = 0.8, 0.9
	// leastFree is left on the disk for the peer's own work. A job is taken only with twice as much.
	leastFree = 256 << 20
)

// copies keeps account of the room that other peers' jobs take here.
type copies struct {
	folder store.Folder
	// beside is a folder on the same disk that exists before the first copy does. Free space is measured there.
	beside string
	limit  atomic.Int64

	measured sync.Once
	mu       sync.Mutex
	// archives and records have the bytes of each job, and total their sum.
	archives, records map[string]int64
	total             int64
	// diskTight is as of checkedAt.
	diskTight bool
	checkedAt time.Time
}

// lock measures the folder at its first call, so that a peer which keeps nothing never has to.
func (c *copies) lock() (unlock func()) {
	c.measured.Do(c.measure)
	c.mu.Lock()
	return c.mu.Unlock
}

func (c *copies) measure() {
	archives, records, total := map[string]int64{}, map[string]int64{}, int64(0)
	ids, _ := c.folder.IDs() // A folder that cannot be read cannot be written either.
	for _, id := range ids {
		size := c.folder.Size(id)
		records[id] = c.folder.RecordSize(id)
		archives[id], total = size-records[id], total+size
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.archives, c.records, c.total = archives, records, total
}

func (c *copies) free() int64 {
	usage, err := diskusage.Usage(c.beside)
	if err != nil {
		return 2 * leastFree
	}
	return int64(min(usage.Free, 1<<62))
}

func (c *copies) checkRoom(id string, bytes int64) error {
	if c.limit.Load() <= 0 {
		return errors.New("it keeps no jobs for other peers")
	}
	free := c.free()
	defer c.lock()()
	switch more := max(0, bytes-c.archives[id]-c.records[id]); {
	case float64(c.total)+float64(more) > takeUpTo*float64(c.limit.Load()):
		return c.overLimit()
	case free-more < 2*leastFree:
		return errors.New("its disk has too little room")
	}
	return nil
}

func (c *copies) overLimit() error {
	return fmt.Errorf("%w: other peers' jobs may take %s here; raise that with --keep-size", files.ErrDiskFull, space.FormatQuantity(space.Disk, float64(c.limit.Load())))
}

// charge counts part of an archive, and says if that is past the limit.
func (c *copies) charge(to *opened, bytes int64) error {
	if to.folder != c.folder {
		return nil
	}
	defer c.lock()()
	if c.archives[to.ID], c.total = c.archives[to.ID]+bytes, c.total+bytes; c.total > c.limit.Load() {
		return c.overLimit()
	}
	return nil
}

func (c *copies) refund(to *opened, bytes int64) { _ = c.charge(to, -bytes) }

// recount follows the storing of a checkpoint, which takes the place of an earlier one.
func (c *copies) recount(o *opened) {
	if o.folder != c.folder {
		return
	}
	size := c.folder.Size(o.ID) - c.folder.RecordSize(o.ID)
	defer c.lock()()
	c.total, c.archives[o.ID] = c.total+size-c.archives[o.ID], size
}

// grew follows a write to a job's record, and fails past the limit.
func (c *copies) grew(o *opened) error {
	if o.folder != c.folder {
		return nil
	}
	size := c.folder.RecordSize(o.ID)
	defer c.lock()()
	if time.Since(c.checkedAt) > time.Second {
		c.diskTight, c.checkedAt = c.free() < leastFree, time.Now()
	}
	if c.total, c.records[o.ID] = c.total+size-c.records[o.ID], size; c.total > c.limit.Load() {
		return c.overLimit()
	}
	return nil
}

// crowded reports whether the peer should ask to be replaced. It reads no disk, as loops call it, and is false until a copy has
// been written.
func (c *copies) crowded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.diskTight || float64(c.total) > crowdedFrom*float64(c.limit.Load())
}

func (c *copies) remove(id string) {
	_ = c.folder.Remove(id) // What stays is swept when it is old.
	defer c.lock()()
	c.total -= c.archives[id] + c.records[id]
	delete(c.archives, id)
	delete(c.records, id)
}

// sweep removes the copies whose records have expired.
func (c *copies) sweep(now time.Time) error {
	err := c.folder.Sweep(now)
	// This stands for the first measuring too, which lock would otherwise repeat.
	c.measure()
	c.measured.Do(func() {})
	return err
}
