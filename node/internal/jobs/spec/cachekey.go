package spec

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// keyParts name the parts of a cache key. Keys are stored, so a new part goes at the end.
var keyParts = [...]string{"command", "item", "environment", "requirement", "outputs", "inputs", "upstream", "image"}

// CacheKey stands for all that a subtask's result is taken to depend on. Basis stands for the files that it gets from other subtasks.
// The keys of two authors never match.
func (j *Job) CacheKey(author string, subtask int, basis []byte) *wire.CacheKey {
	g := j.GroupOf(subtask)
	optional, required := j.Patterns(subtask)
	key, whole := &wire.CacheKey{Identity: j.CacheIdentity(subtask)}, sha256.New()
	fmt.Fprintf(whole, "orthant cache key 1 %q", author)
	texts := []string{
		fmt.Sprintf("%q %q", j.Command(subtask), g.GetChdir()),
		j.itemText(subtask),
		fmt.Sprintf("%q", j.ownEnvironment(subtask)),
		g.GetNeed(),
		fmt.Sprintf("%q %q %t", optional, required, g.GetTemporary()),
		g.commonDigest() + digestOfEntries(g.InputsOf(subtask)),
		string(basis),
	}
	// A subtask with no image keeps the key that it had before there were images.
	if g.GetImage() != nil {
		texts = append(texts, g.imageText())
	}
	for _, text := range texts {
		part := sha256.Sum256([]byte(text))
		whole.Write(part[:])
		key.Parts = append(key.Parts, binary.BigEndian.Uint64(part[:]))
	}
	key.Digest = whole.Sum(nil)
	return key
}

func (j *Job) itemText(subtask int) string {
	return fmt.Sprintf("%q %q %q", j.Item(subtask), j.GroupOf(subtask).Columns(), j.Values(subtask))
}

// CacheIdentity is the same for the subtasks of two jobs if they have the same item, in tasks of the same name.
// Its low half is the item's alone: a result can be reused under another task's name, but not for another item.
func (j *Job) CacheIdentity(subtask int) uint64 {
	name, item := sha256.Sum256([]byte(j.GroupOf(subtask).GetName())), sha256.Sum256([]byte(j.itemText(subtask)))
	return uint64(binary.BigEndian.Uint32(name[:]))<<32 | uint64(binary.BigEndian.Uint32(item[:]))
}

// ChangedParts names what differs between two keys.
func ChangedParts(before, now *wire.CacheKey) (changed []string) {
	was, is := before.GetParts(), now.GetParts()
	if len(was) == 0 || len(is) == 0 {
		return nil
	}
	for i := range min(len(keyParts), max(len(was), len(is))) {
		if i >= min(len(was), len(is)) || was[i] != is[i] {
			changed = append(changed, keyParts[i])
		}
	}
	return changed
}

// digestOfEntries leaves out times.
func digestOfEntries(entries []files.Entry) string {
	hash := sha256.New()
	for _, e := range entries {
		fmt.Fprintf(hash, "%q %x %t %t %o %q\n", e.Path, e.Digest, e.Dir, e.Executable, uint32(e.Mode), e.Link)
	}
	return string(hash.Sum(nil))
}
