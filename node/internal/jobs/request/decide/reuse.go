package decide

import (
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// maxQueries is how many subtasks are looked up in the cache at a time.
const maxQueries = 1024

// Query asks whether a subtask has succeeded in an earlier job.
type Query struct {
	Subtask int
	Key     *wire.CacheKey
	basis   []byte
}

// Recollection answers a Query.
type Recollection struct {
	// Found is nil if there is no such result. Changed then names the parts of the key that differ from those of the subtask's last success.
	Found   *ledger.Details
	Changed []string
	// One of these has the result's output.
	Output  *wire.InlineOutput
	Archive *ledger.Archive
}

// reuse is the state of the lookups in the cache.
type reuse struct {
	unasked []int
	asking  bool
	// missed has the Changed of each subtask that has to run.
	missed map[int][]string
}

func newReuse() reuse { return reuse{missed: map[int][]string{}} }

// missedCache reports whether a subtask is known to have to run, and otherwise has it looked up.
// That needs only the fingerprints of what it gets from upstream, so temporary files that nothing will read are not made again.
func (r *run) missedCache(s int) bool {
	_, missed := r.pipeline.missed[s]
	if !missed {
		r.pipeline.unasked = append(r.pipeline.unasked, s)
	}
	return missed
}

func (r *run) askCache() {
	f := r.pipeline
	if f.asking || len(f.unasked) == 0 {
		return
	}
	queries := make([]Query, min(len(f.unasked), maxQueries))
	for i, s := range f.unasked[:len(queries)] {
		basis := f.bases.Of(s)
		queries[i] = Query{s, r.job.CacheKey(r.m.config.Author, s, basis), basis}
	}
	f.unasked, f.asking = f.unasked[len(queries):], true
	r.fleet.Recall(queries, func(answers []Recollection) {
		f.asking = false
		for i, answer := range answers {
			r.recalled(queries[i], answer)
		}
	})
}

func (r *run) recalled(q Query, answer Recollection) {
	s := q.Subtask
	open := r.m.run == r && !r.closing && r.record.Lendable(s) && !r.m.latest(s).Remaking()
	current := open && slices.Equal(q.basis, r.pipeline.bases.Of(s))
	if !current || answer.Found == nil {
		if answer.Archive != nil {
			r.m.config.Disk.Discard(*answer.Archive)
		}
		if current {
			r.pipeline.missed[s] = answer.Changed
		}
		r.record.Wake(s)
		return
	}
	r.record.Conclude([]int{s}, job.StateDone)
	entry := r.edit(s)
	entry.Details = *answer.Found
	// The output goes under a number that no attempt has had.
	entry.Started, entry.Output = r.m.age(), entry.Attempts+1
	entry.EditLine(func(l *ledger.Lineage) { l.Key, l.Cached = q.Key, true })
	if r.m.next.Outputs[s], r.m.hurry = answer.Output, true; answer.Archive != nil {
		answer.Archive.Attempt = job.Attempt{Subtask: s, Number: entry.Output}
		r.m.next.Archives = append(r.m.next.Archives, *answer.Archive)
	}
}

// addLineage adds to a result's entry what later tasks and later jobs need of it.
func (r *run) addLineage(s int, id job.Peer, result *wire.Result) {
	g, line := r.job.GroupOf(s), ledger.Lineage{Changed: r.pipeline.missed[s]}
	delete(r.pipeline.missed, s)
	if result.GetOutcome() == wire.Result_SUCCEEDED {
		if product := result.GetProduct().Checked(); product != nil && r.job.MakesProducts(g) {
			line.Product, line.Holder = product, id
		}
		if g.GetCache() {
			line.Key = r.job.CacheKey(r.m.config.Author, s, r.pipeline.bases.Of(s))
		}
		r.hurryFor(s)
	}
	if line.Product != nil || line.Key != nil || len(line.Changed) > 0 {
		r.edit(s).Lineage = &line
	}
}
