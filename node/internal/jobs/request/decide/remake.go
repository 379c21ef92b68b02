package decide

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// maxRemakes ends the loop in which a product is made again and again on a machine that its consumer cannot reach.
const maxRemakes = 2 * job.MaxLosses

// remake is a subtask that has succeeded, and that the record runs again for the sake of its product.
// Its entry stays done, and keeps its result: only the product is replaced.
type remake struct {
	// wanted is set once some subtask has asked for the product. Until then one that an earlier run began is left alone.
	wanted bool
	// begun is set once the record has heard of that.
	begun bool
	times int
	// scratch takes what the record's attempts would write into the entry.
	scratch *ledger.Entry
}

// remake has a lost product made again, unless that is under way or has failed, and says which.
func (r *run) remake(s int) availability {
	m := r.pipeline.remakes[s]
	switch state := r.record.Progress(s).State; {
	case m.begun && isBroken(state):
		return availability{lostFor: wire.Clip(fmt.Sprintf("the files of %s were lost, and making them again failed: %s",
			r.job.Describe(s), cmp.Or(r.edit(s).Cause, "its machines stopped answering")))}
	case m.wanted:
		return availability{pending: true}
	case m.times >= maxRemakes:
		return availability{lostFor: fmt.Sprintf("the files of %s were made %d times, and each time were lost or could not be fetched", r.job.Describe(s), m.times+1)}
	}
	r.pipeline.remakes[s] = remake{wanted: true, times: m.times + 1}
	r.later(func() {
		r.pipeline.remakes[s] = remake{wanted: true, begun: true, times: m.times + 1}
		if entry := r.m.latest(s); entry.State == job.StateDone && !entry.Remaking() {
			r.m.edit(s).EditLine(func(l *ledger.Lineage) { l.Remake = &wire.Remake{} })
		}
		if r.m.latest(s).Remaking() {
			r.record.Repeat(s)
			r.record.Wake(s)
			r.recheckProduct(s)
		}
	})
	return availability{pending: true}
}

func (r *run) recheckProduct(s int) {
	if st := r.stageOf(s); st.missing != nil {
		st.missing[s] = struct{}{}
	}
}

func (r *run) scratchOf(s int) *ledger.Entry {
	m := r.pipeline.remakes[s]
	if m.scratch == nil {
		m.scratch = &ledger.Entry{}
		r.pipeline.remakes[s] = m
	}
	m.scratch.SetProgress(r.record.Progress(s))
	return m.scratch
}

// remade takes in the product of a remake that succeeded.
func (r *run) remade(s int, id job.Peer, product *wire.Product) {
	entry := r.edit(s)
	differs := !slices.Equal(entry.Line().Product.GetFingerprint(), product.GetFingerprint())
	entry.EditLine(func(l *ledger.Lineage) { l.Product, l.Holder = product, id })
	// The commit is not hurried, since each one that has a remake makes every waiting subtask be looked at again.
	r.pipeline.remakes[s] = remake{times: r.pipeline.remakes[s].times}
	delete(r.pipeline.lacking[id], s)
	if !differs {
		return
	}
	r.pipeline.bases.Forget(r.job.GroupNumberOf(s))
	// A consumer whose own files are temporary, and are being made again, is judged by them in its turn.
	used := func(c int) bool {
		entry := r.m.latest(c)
		return entry.State == job.StateDone && (!entry.Remaking() || !r.job.GroupOf(c).GetTemporary())
	}
	consumers := r.consumersOf(s)
	if at := slices.IndexFunc(consumers, used); at >= 0 {
		cause := fmt.Sprintf("the files of %s were lost, and differ when made again from those that %s used; a retry goes on with the new ones",
			r.job.Describe(s), r.job.Describe(consumers[at]))
		consumers = slices.DeleteFunc(consumers, func(c int) bool { return r.record.Progress(c).State.Ended() })
		r.record.Conclude(consumers, job.StateFailed)
		for _, c := range consumers {
			r.edit(c).Cause = cause
		}
	}
}

func (r *run) consumersOf(s int) (consumers []int) {
	g := r.job.GroupOf(s)
	for _, follower := range g.Followers {
		if r.job.Groups[follower].TakesProducts() {
			consumers = append(consumers, r.job.Counterpart(s, follower))
		}
	}
	for _, gatherer := range g.Gatherers {
		for other, i := &r.job.Groups[gatherer], 0; other.TakesProducts() && i < other.Count; i++ {
			consumers = append(consumers, other.First+i)
		}
	}
	return consumers
}

// forgiveRemakes lets a retry try again for the products that could not be made.
func (r *run) forgiveRemakes() {
	if r.pipeline == nil {
		return
	}
	for s, m := range r.pipeline.remakes {
		if !m.wanted || m.begun && r.record.Progress(s).State.Ended() {
			r.pipeline.remakes[s] = remake{}
		}
	}
	r.recheckAllProducts()
}

// queuedRemakes counts those that the record has as queued, and users as done.
func (r *run) queuedRemakes() (count int) {
	if r.pipeline != nil {
		for s := range r.pipeline.remakes {
			if r.m.latest(s).Remaking() && r.record.Progress(s).State == job.StateQueued {
				count++
			}
		}
	}
	return count
}

// spoil fails a subtask whose stored result is damaged. A remake would not mend that, and is given up.
func (r *run) spoil(s int) {
	if r.m.latest(s).Remaking() {
		r.m.edit(s).EditLine(func(l *ledger.Lineage) { l.Remake = nil })
		delete(r.pipeline.remakes, s)
		r.record.Conclude([]int{s}, job.StateFailed)
		r.Save(s)
	}
	r.record.Spoil(s)
}
