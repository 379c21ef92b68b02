//go:build unix

package files

import (
	"bytes"
	"crypto/sha256"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestAViewHasOnlyWhatWasStoredThroughIt(t *testing.T) {
	seeded(t, func(r *rapid.T) {
		dir := t.TempDir()
		type blob struct{ user, content string }
		stored := map[blob]bool{}
		for range 4 {
			// Each step is that of a new process.
			b := blob{rapid.SampledFrom([]string{"", "first", "second"}).Draw(r, "user"), rapid.SampledFrom([]string{"", "a", "b"}).Draw(r, "content")}
			c, e := OpenCache(dir, 100).Of(b.user), entryOf(b.content)
			missing, release, err := c.Hold([]Entry{e})
			must(r, err)
			_, absent := os.Stat(c.Path(e.Digest))
			if has := stored[b]; (len(missing) == 0) != has || c.Has(e.Digest, e.Size) != has || (absent == nil) != has {
				r.Fatalf("%+v: stored is %t, but %d are missing, and reading gives %v", b, has, len(missing), absent)
			}
			must(r, c.Put(e.Digest, e.Size, strings.NewReader(b.content)))
			stored[b] = true
			release()
			c.Rest()
		}
	})
}

func TestOneUsersPartOfABlobIsNotAnothers(t *testing.T) {
	content := bytes.Repeat([]byte("0123456"), ChunkSize/4)
	e, c := Entry{Digest: sha256.Sum256(content), Size: int64(len(content))}, OpenCache(t.TempDir(), 1<<30)
	first, second := c.Of("first"), c.Of("second")
	honest, err := first.Begin(e)
	must(t, err)
	defer honest.Close()
	must(t, honest.Append(0, content[:ChunkSize], nil))
	if _, err := second.NewReader(e).Read(make([]byte, 1), 0); err == nil || second.Arrived(e) != 0 {
		t.Errorf("the other user reads it (%v), or would resume at %d", err, second.Arrived(e))
	}
	wantError(t, second.Put(e.Digest, e.Size, bytes.NewReader(make([]byte, e.Size))), "does not match")
	must(t, honest.Append(ChunkSize, content[ChunkSize:], nil))
	must(t, first.Check([]Entry{e}))
}

func TestAllViewsShareOneLimit(t *testing.T) {
	c, e := OpenCache(t.TempDir(), 9), entryOf("12345")
	first, second := c.Of("first"), c.Of("second")
	release := store(t, first, "12345")
	if _, _, err := second.Hold([]Entry{e}); !isNoRoom(err) {
		t.Errorf("a second copy gave %v", err)
	}
	store(t, second, "abcd")()
	store(t, second, "efgh")()
	if !first.Has(e.Digest, e.Size) {
		t.Error("a held blob was dropped")
	}
	release()
	if store(t, second, "12345")(); first.Has(e.Digest, e.Size) {
		t.Error("both copies are stored")
	}
}

func TestAdoptingCopiesWhatAnotherProcessHolds(t *testing.T) {
	dir, held := t.TempDir(), entryOf("held")
	c, other := OpenCache(dir, 100), OpenCache(dir, 100)
	defer store(t, other, "held")()
	view := c.Of("first")
	must(t, view.Adopt(c, []Entry{held}))
	must(t, view.Check([]Entry{held}))
	must(t, other.Check([]Entry{held}))
}

func TestAdoptingMovesWhatIsLooseAndCopiesWhatIsHeld(t *testing.T) {
	c, loose, held := OpenCache(t.TempDir(), 100), entryOf("loose"), entryOf("held")
	store(t, c, "loose")()
	defer store(t, c, "held")()
	view := c.Of("first")
	must(t, view.Adopt(c, []Entry{loose, held, entryOf("absent")}))
	must(t, view.Check([]Entry{loose, held}))
	must(t, os.WriteFile(view.Path(held.Digest), []byte("lost"), 0o600))
	if err := c.Check([]Entry{held}); err != nil || c.Has(loose.Digest, loose.Size) {
		t.Errorf("the held blob is now %v, or the loose one is still there", err)
	}
}
