package sim

import (
	"math"
	"slices"
	"time"

	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

const (
	bestCount = 10
	// A lookup for all matches may ask the whole fleet, so there are only as many as
	// could ask recallBudget peers together, but no fewer than leastRecalls.
	recallBudget = 300_000
	leastRecalls = 10
	// vastRecall is the most matches that are all looked up in a vast fleet. Many more would pass the limits of a lookup.
	vastRecall = 100_000
	// batchSize is how many lookups run at once.
	batchSize = 500
)

// batch tracks lookups that run together.
type batch struct {
	w      *world
	askers map[*host]int
}

func (w *world) newBatch() *batch { return &batch{w, map[*host]int{}} }

func (b *batch) start(from *host, q overlay.Query, done func(overlay.Result)) {
	b.askers[from]++
	from.peer.Lookup(q, func(r overlay.Result) {
		from.report(func() {
			b.askers[from]--
			done(r)
		})
	})
}

func (b *batch) running() (n int) {
	for h, lookups := range b.askers {
		if !h.dead {
			n += lookups
		}
	}
	return n
}

func (b *batch) wait() {
	for b.w.err == nil && b.running() > 0 {
		b.w.run(b.w.cfg.RoundTrip)
	}
	clear(b.askers)
}

func (w *world) requirements(n int) []space.Requirement {
	live, needs := w.live(), make([]space.Requirement, n)
	for i := range needs {
		needs[i] = w.requirement(live)
	}
	return needs
}

func (w *world) recallCount() int {
	return min(w.cfg.Lookups, max(leastRecalls, recallBudget/w.cfg.Peers))
}

// best looks up the best 10 for each requirement, and reports which answers equal brute force.
func (w *world) best(needs []space.Requirement) (Best, []bool) {
	var rounds, asked, seconds []float64
	live, b := w.live(), w.newBatch()
	right, found, optimal := make([]bool, len(needs)), 0, 0
	wants := make([][]int, len(needs))
	w.inParallel(len(needs), func(i int) { wants[i] = w.leastWastes(needs[i], live, bestCount) })
	for i, need := range needs {
		want, start := wants[i], w.now
		b.start(w.anyOf(live), overlay.Query{Requirement: need, Count: bestCount}, func(r overlay.Result) {
			rounds, asked = append(rounds, float64(r.Rounds)), append(asked, float64(r.Asked))
			seconds = append(seconds, (w.now - start).Seconds())
			got := w.leastWastes(need, w.hostsOf(r), len(r.Matches))
			if len(got) == len(want) {
				found++
			}
			if right[i] = slices.Equal(got, want); right[i] {
				optimal++
			}
		})
		if (i+1)%batchSize == 0 {
			b.wait()
		}
	}
	b.wait()
	return Best{share(found, len(needs)), share(optimal, len(needs)), spreadOf(rounds), spreadOf(asked), spreadOf(seconds)}, right
}

func (w *world) hostsOf(r overlay.Result) []*host {
	hosts := make([]*host, len(r.Matches))
	for i, m := range r.Matches {
		hosts[i] = w.host(m.Contact.ID)
	}
	return hosts
}

// recall tallies lookups for all matches.
type recall struct {
	*batch
	tried, found, wanted int
}

// try counts the matches that are running both now and when the lookup ends, and those of them that it finds.
func (r *recall) try(need space.Requirement, live []*host, done func(result overlay.Result, exact bool)) {
	born := len(r.w.hosts)
	r.tried++
	r.start(r.w.anyOf(live), overlay.Query{Requirement: need}, func(result overlay.Result) {
		named := map[*host]bool{}
		for _, h := range r.w.hostsOf(result) {
			named[h] = true
		}
		found, wanted := 0, 0
		for _, h := range r.w.hosts[:born] {
			if !h.dead && need.Matches(h.machine) {
				if wanted++; named[h] {
					found++
				}
			}
		}
		r.found, r.wanted = r.found+found, r.wanted+wanted
		done(result, found == wanted && len(result.Matches) == wanted)
	})
}

func (w *world) recall(needs []space.Requirement) *recall {
	r, live := &recall{batch: w.newBatch()}, w.live()
	for _, need := range needs {
		r.try(need, live, func(overlay.Result, bool) {})
	}
	return r
}

// recallOfSome tries the first of the requirements. In a vast fleet it takes them in turn, and only those that few enough meet.
func (w *world) recallOfSome(needs []space.Requirement) *recall {
	if w.cfg.Peers <= MaxPeers {
		return w.recall(needs[:w.recallCount()])
	}
	r, live := &recall{batch: w.newBatch()}, w.live()
	for _, need := range needs {
		if r.tried < w.recallCount() && w.err == nil && countMatches(need, live) <= vastRecall {
			r.try(need, live, func(overlay.Result, bool) {})
			r.wait()
		}
	}
	return r
}

func (r *recall) share() float64 {
	r.wait()
	return share(r.found, r.wanted)
}

func (w *world) lookUp(r *Report) {
	needs := w.requirements(w.cfg.Lookups)
	all := w.recallOfSome(needs)
	r.Best, _ = w.best(needs)
	r.Chebyshev, r.Euclidean = w.walkChebyshev(needs), w.walkEuclidean(needs)
	r.Recall, r.RecallLookups = all.share(), all.tried
}

// replay looks up the best 10 for every request, and all matches for every different one.
func (w *world) replay(r *Report) {
	_, right := w.best(w.cfg.Requests)
	all, live, exact := &recall{batch: w.newBatch()}, w.live(), map[string]bool{}
	for _, need := range w.cfg.Requests {
		if _, started := exact[need.String()]; !started {
			exact[need.String()] = false
			all.try(need, live, func(_ overlay.Result, ok bool) { exact[need.String()] = ok })
		}
		if all.running() >= w.recallCount() {
			all.wait()
		}
	}
	all.wait()
	r.Requests = &Requests{Total: len(right)}
	for i, need := range w.cfg.Requests {
		if right[i] && exact[need.String()] {
			r.Requests.Right++
		}
	}
}

// load makes most peers busy, and asks for machines that the fleet is full of.
func (w *world) load(r *Report) {
	live := w.shuffled(w.live())
	busy := live[int(math.Ceil(w.cfg.Free*float64(len(live)))):]
	for _, h := range busy {
		h.machine.Free = space.Amounts{space.CPU: 0, space.Mem: 0, space.GPU: 0}
	}
	w.run(loadSpreadTime)
	best, _ := w.best(w.requirementsOfFree(live[:len(live)-len(busy)]))
	r.Busy = &best
	for _, h := range busy {
		h.machine.Free = nil
	}
}

// loadSpreadTime is long enough for every row to have been replaced.
const loadSpreadTime = 30 * time.Second

// requirementsOfFree draws requirements that at least 10 free machines meet, where it can.
func (w *world) requirementsOfFree(free []*host) []space.Requirement {
	needs := make([]space.Requirement, w.cfg.Lookups)
	for i := range needs {
		for range 20 {
			if needs[i] = w.requirement(free); countMatches(needs[i], free) >= bestCount {
				break
			}
		}
	}
	return needs
}
