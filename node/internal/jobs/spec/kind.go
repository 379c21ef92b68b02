package spec

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math/bits"
	"slices"
)

// Kind is the same for two jobs if a machine that has a slot for one would have it for the other too.
// The size of the inputs counts only to within a factor of two, and not below a mebibyte.
func (j *Job) Kind() string {
	needs := map[string]bool{}
	for _, g := range j.Groups {
		needs[fmt.Sprintf("%q %q %d", g.GetNeed(), g.GetManagerNeed(), bits.Len64(uint64(g.InputBytes>>20)))] = true
	}
	whoMay := fmt.Sprint(j.Submitter, j.Leader() == j.RequestManager, j.message.GetVersion(), j.message.GetTrustsMembers(), j.message.GetTrusted())
	kind := sha256.Sum256(fmt.Append(nil, whoMay, j.Queue, slices.Sorted(maps.Keys(needs))))
	return string(kind[:])
}

// Priority orders the jobs of one user, the highest first.
func (j *Job) Priority() int { return int(j.Annex.GetPriority()) }
