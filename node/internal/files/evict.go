package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/disk"
)

const (
	// sweepEvery bounds how long the shared count can miss what a process of the first release has stored.
	sweepEvery = time.Minute
	// A folder of more than manyFiles is slow to sweep, so a sweep of it frees a sixteenth of the limit besides.
	manyFiles = 256
	// A disk is nearly full with less than a twentieth of it free, or less than mostDiskReserve if that is lower.
	mostDiskReserve = 1 << 30
	measureEvery    = time.Second
)

// makeRoom sees that the cache can grow by so many bytes. It lists the folder only near the limit, and now and then.
func (c *Cache) makeRoom(wanted []Entry, growth int64) error {
	if growth == 0 {
		return nil
	}
	if need := TotalSize(wanted); c.heldBytes+growth > c.limit {
		return &NoRoomError{Need: need, Held: c.heldBytes + growth - need, Limit: c.limit}
	}
	used, known := c.page.readUsed()
	used += growth
	if shortfall := c.diskShortfall(growth); !known || used < 0 || used > c.limit || shortfall > 0 || time.Since(c.swept) > sweepEvery {
		var err error
		if used, err = c.sweep(wanted, shortfall); err != nil {
			return err
		}
	}
	c.page.writeUsed(used)
	return nil
}

// Relieve drops what nobody holds, if the disk is nearly full. It is cheap enough to call several times a second.
func (c *Cache) Relieve() {
	c.holding.Lock()
	defer c.holding.Unlock()
	shortfall := c.diskShortfall(0)
	if shortfall == 0 {
		return
	}
	guard, err := c.lock()
	if err != nil {
		return
	}
	defer guard.Close()
	defer c.retirePageSoon()
	if used, err := c.sweep(nil, shortfall); err == nil {
		c.page.writeUsed(used)
	}
}

// diskGauge is the free space beyond the reserve when it was measured, less what was promised since.
type diskGauge struct {
	measured time.Time
	spare    int64
	// short is set if spare was negative when measured. A disk that stays so costs one sweep for each measurement.
	short bool
}

// diskShortfall is how many bytes must go for the disk not to be nearly full after the growth.
func (c *Cache) diskShortfall(growth int64) int64 {
	d := &c.disk
	if d.spare -= growth; time.Since(d.measured) < measureEvery && (d.spare >= 0 || d.short && growth <= ChunkSize) {
		return 0
	}
	free, total := c.diskSpace(c.dir)
	if d.measured, d.spare = time.Now(), free-min(total/20, mostDiskReserve)-growth; total == 0 {
		d.spare = 0
	}
	d.short = d.spare < 0
	return max(-d.spare, 0)
}

// diskSpace returns zeros if the system does not say.
func diskSpace(dir string) (free, total int64) {
	usage, err := disk.Usage(dir)
	if err != nil {
		return 0, 0
	}
	return int64(usage.Free), int64(usage.Total)
}

// A looseFile is a blob, or the first part of one, that nobody holds.
type looseFile struct {
	name string
	size int64
	used time.Time
}

// sweep evicts until all that is held or wanted, stored yet or not, fits, and the shortfall is freed if it can be. It returns the bytes then in use.
func (c *Cache) sweep(wanted []Entry, shortfall int64) (used int64, err error) {
	keep, err := c.heldByAll()
	if err != nil {
		return 0, err
	}
	for _, e := range wanted {
		keep[blobName(e.Digest)] = e.Size
	}
	for _, size := range keep {
		used += size
	}
	if need := TotalSize(wanted); used > c.limit {
		return 0, &NoRoomError{Need: need, Held: used - need, Limit: c.limit}
	}
	loose, err := c.looseFiles(keep)
	if err != nil {
		return 0, err
	}
	for _, file := range loose {
		used += file.size
	}
	goal := min(c.limit, used-shortfall)
	if used > goal && len(loose)+len(keep) > manyFiles {
		goal = min(goal, c.limit-c.limit/16)
	}
	slices.SortFunc(loose, func(a, b looseFile) int { return a.used.Compare(b.used) })
	for ; used > goal && len(loose) > 0; loose = loose[1:] {
		name := filepath.Join(c.blobs(), loose[0].name)
		if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		if used -= loose[0].size; loose[0].size >= ChunkSize {
			os.Remove(strings.TrimSuffix(name, partSuffix) + marksSuffix)
		}
	}
	c.swept = time.Now()
	return used, nil
}

// looseFiles lists what is not to be kept, and removes what is of no use to anyone.
func (c *Cache) looseFiles(keep map[string]int64) (loose []looseFile, err error) {
	stored, err := os.ReadDir(c.blobs())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var previous string
	for _, entry := range stored {
		blob, _, _ := strings.Cut(entry.Name(), ".")
		if _, kept := keep[blob]; kept {
			continue
		}
		// The names are sorted, so a whole blob comes before the other files of its digest.
		switch name, suffix := filepath.Join(c.blobs(), entry.Name()), entry.Name()[len(blob):]; {
		case suffix == "", suffix == partSuffix && previous != blob:
			if size, used, err := lastUse(name); err == nil {
				loose, previous = append(loose, looseFile{name: entry.Name(), size: size, used: used}), blob
			}
		case suffix != marksSuffix || previous != blob:
			os.Remove(name)
		}
	}
	return loose, err
}
