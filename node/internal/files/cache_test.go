//go:build unix

package files

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func add(c *Cache, content []byte) (Entry, func(), error) {
	return c.Add(func(w io.Writer) error {
		for piece := range slices.Chunk(content, 300_000) {
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestAddStoresAndHoldsWhatFits(t *testing.T) {
	for _, size := range []int{0, 5, ChunkSize, 2*ChunkSize + 1} {
		c, content := OpenCache(t.TempDir(), int64(size)), bytes.Repeat([]byte{'a'}, size)
		if _, _, err := add(c, append(content, 'b')); !isNoRoom(err) {
			t.Errorf("%d bytes and one more: got %v", size, err)
		}
		e, release, err := add(c, content)
		must(t, err)
		if e.Digest != sha256.Sum256(content) || c.Check([]Entry{e}) != nil || !c.Has(e.Digest, int64(size)) {
			t.Errorf("%d bytes were stored as %+v", size, e)
		}
		if _, _, err := c.Hold([]Entry{entryOf("x")}); !isNoRoom(err) {
			t.Errorf("%d bytes were not held: %v", size, err)
		}
		if release(); size > 0 {
			store(t, c, strings.Repeat("x", 5))()
			wantStored(t, c, "xxxxx")
		}
	}
}

func isNoRoom(err error) bool {
	_, is := errors.AsType[*NoRoomError](err)
	return is
}

func TestTwoProcessesStoreOneBlobAtOnce(t *testing.T) {
	dir, content := t.TempDir(), bytes.Repeat([]byte("0123456"), ChunkSize/4)
	e := Entry{Digest: sha256.Sum256(content), Size: int64(len(content))}
	ours, theirs := OpenCache(dir, e.Size), OpenCache(dir, e.Size)
	arrival, err := ours.Begin(e)
	must(t, err)
	defer arrival.Close()
	must(t, arrival.Append(0, content[:ChunkSize], nil))
	if ours.Arrived(e) != ChunkSize || theirs.Arrived(e) != 0 {
		t.Errorf("one would resume at %d, and the other at %d", ours.Arrived(e), theirs.Arrived(e))
	}
	must(t, theirs.Put(e.Digest, e.Size, bytes.NewReader(content)))
	must(t, arrival.Append(ChunkSize, content[ChunkSize:], nil))
	must(t, ours.Check([]Entry{e}))
}

func TestANearlyFullDiskCostsWhatNobodyHolds(t *testing.T) {
	c := OpenCache(t.TempDir(), 1<<20)
	defer store(t, c, "held")()
	for i, content := range []string{"cold", "warm"} {
		store(t, c, content)()
		must(t, os.Chtimes(c.blob(entryOf(content).Digest), time.Unix(int64(i+1), 0), time.Time{}))
	}
	for _, step := range []struct {
		free int64
		left []string
	}{{50, []string{"held", "cold", "warm"}}, {47, []string{"held", "warm"}}, {0, []string{"held"}}} {
		c.disk, c.diskSpace = diskGauge{}, func(string) (free, total int64) { return step.free, 1000 }
		c.Relieve()
		// Reading them would count as a use.
		if names, _ := filepath.Glob(filepath.Join(c.blobs(), "*")); len(names) != len(step.left) ||
			slices.ContainsFunc(step.left, func(content string) bool { return !c.Has(entryOf(content).Digest, 4) }) {
			t.Errorf("with %d bytes free, %d blobs are left, want %v", step.free, len(names), step.left)
		}
	}
}

func TestProcessesThatShareACacheKeepItsLimitAndEachOthersHolds(t *testing.T) {
	const limit = 30
	rapid.Check(t, func(r *rapid.T) {
		dir := t.TempDir()
		caches := []*Cache{OpenCache(dir, limit), OpenCache(dir, limit)}
		type held struct {
			Entry
			release func()
		}
		var holds []held
		for range 10 {
			if len(holds) > 0 && rapid.Bool().Draw(r, "releases") {
				i := rapid.IntRange(0, len(holds)-1).Draw(r, "hold")
				holds[i].release()
				holds = slices.Delete(holds, i, i+1)
				continue
			}
			c, e := caches[rapid.IntRange(0, 1).Draw(r, "process")], entryOf(strings.Repeat("x", rapid.IntRange(8, 14).Draw(r, "size")))
			needed := []Entry{e}
			for _, h := range holds {
				needed = append(needed, h.Entry)
			}
			_, release, err := c.Hold([]Entry{e})
			if fits := TotalSize(Distinct(needed)) <= limit; fits != (err == nil) {
				r.Fatalf("fits: %v, but got %v", fits, err)
			} else if fits {
				must(t, c.Put(e.Digest, e.Size, strings.NewReader(e.Path)))
				holds = append(holds, held{e, release})
			}
			var stored int64
			for size := range int64(15) {
				if c.Has(entryOf(strings.Repeat("x", int(size))).Digest, size) {
					stored += size
				}
			}
			if stored > limit || slices.ContainsFunc(holds, func(h held) bool { return !c.Has(h.Digest, h.Size) }) {
				r.Fatalf("%d bytes are stored, or a held blob is not", stored)
			}
		}
		for _, h := range holds {
			h.release()
		}
		caches[0].Rest()
		caches[1].Rest()
	})
}

// BenchmarkAdd stores small blobs in a full cache of 20,000.
func BenchmarkAdd(b *testing.B) {
	const blobs, size = 20_000, 100
	c, next := OpenCache(b.TempDir(), blobs*size), 0
	addOne := func() {
		next++
		_, release, err := add(c, fmt.Appendf(nil, "%*d", size, next))
		if err != nil {
			b.Fatal(err)
		}
		release()
	}
	for range blobs {
		addOne()
	}
	for b.Loop() {
		addOne()
	}
}
