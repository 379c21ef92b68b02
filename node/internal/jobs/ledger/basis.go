package ledger

import (
	"cmp"
	"crypto/sha256"
	"fmt"

	"github.com/orthant/orthant/node/internal/jobs/spec"
)

// Bases works out each subtask's basis: a digest of all that it gets from the subtasks that it waits for, which must have
// succeeded. A result or checkpoint whose basis differs from the present one came from files that have been replaced since.
type Bases struct {
	job      *spec.Job
	line     func(subtask int) Lineage
	versions [][]byte
}

// NewBases takes a function that returns each subtask's Lineage.
func NewBases(j *spec.Job, line func(subtask int) Lineage) *Bases {
	return &Bases{job: j, line: line, versions: make([][]byte, len(j.Groups))}
}

// Of returns a subtask's basis, or nil if it waits for none.
func (b *Bases) Of(subtask int) []byte {
	g, hash := b.job.GroupOf(subtask), sha256.New()
	if !g.Waits() {
		return nil
	}
	if g.Source != spec.NoGroup {
		fmt.Fprintf(hash, "%x\n", b.identityOfFiles(b.job.Counterpart(subtask, g.Source)))
	}
	for _, awaited := range g.Awaited {
		fmt.Fprintf(hash, "%q %x\n", b.job.Groups[awaited].GetName(), b.Version(awaited))
	}
	return hash.Sum(nil)
}

// Version stands for all that a task gives to those that come after it. It is worked out once, until Forget.
func (b *Bases) Version(group int) []byte {
	if g := &b.job.Groups[group]; b.versions[group] == nil {
		hash := sha256.New()
		for s := g.First; s < g.First+g.Count; s++ {
			fmt.Fprintf(hash, "%d %x\n", b.job.Index(s), b.identityOfFiles(s))
		}
		b.versions[group] = hash.Sum(nil)
	}
	return b.versions[group]
}

// Forget must follow each change to one of a task's results, or Version would go on returning the old digest.
func (b *Bases) Forget(group int) { b.versions[group] = nil }

// identityOfFiles stands for one subtask's files. If those do not travel, as on a shared file system, its cache key stands for
// them. With no key either the job's ID does, since nothing shows that another job made the same files.
func (b *Bases) identityOfFiles(subtask int) string {
	line := b.line(subtask)
	if line.Product == nil || b.job.GroupOf(subtask).GetChdir() != "" {
		return string(line.Product.GetFingerprint()) + cmp.Or(string(line.Key.GetDigest()), b.job.ID)
	}
	return string(line.Product.GetFingerprint())
}
