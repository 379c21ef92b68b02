package sim

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

const (
	// judgeBudget is how many pairs of peers brute force compares. Past it, a sample of the tables is judged.
	judgeBudget    = 200_000_000
	progressSample = 500
	// repairLimit is how long a fleet is given to become exact.
	repairLimit = 5 * time.Minute
)

// truth is the table that one peer should have.
type truth struct {
	of     *host
	links  []*host
	counts map[int]int
}

// truths works out tables by comparing each peer with every other. Peers that joined are all judged.
func (w *world) truths() []truth {
	live := w.shuffled(w.live())
	truths := make([]truth, min(len(live), judgeBudget/len(live)))
	if !w.cfg.preloaded() {
		truths = make([]truth, len(live))
	}
	for i := range truths {
		truths[i].of = live[i]
	}
	points := pointsInOrder(live)
	w.inParallel(len(truths), func(i int) { truths[i].workOut(live, points) })
	return truths
}

// pointsInOrder sorts hosts by key and lists their points, which makes a scan of them several times quicker.
func pointsInOrder(hosts []*host) []space.Point {
	slices.SortFunc(hosts, func(a, b *host) int { return a.point.Compare(&b.point) })
	points := make([]space.Point, len(hosts))
	for i, h := range hosts {
		points[i] = h.point
	}
	return points
}

func (t *truth) workOut(live []*host, points []space.Point) {
	at := &t.of.point
	t.links, t.counts = make([]*host, 1<<at.Dimensions()), map[int]int{}
	nearest := slices.Repeat([]uint64{math.MaxUint64}, len(t.links))
	var counts [64*space.MaxAxes + 1]int
	for j := range points {
		if other := &points[j]; live[j] != t.of {
			counts[at.Split(other)]++
			if orthant, distance := at.Orthant(other), at.Chebyshev(other); distance < nearest[orthant] {
				nearest[orthant], t.links[orthant] = distance, live[j]
			}
		}
	}
	for depth, count := range counts {
		if count > 0 {
			t.counts[depth] = count
		}
	}
}

// inParallel calls f with each number below n, unless the run is cancelled.
func (w *world) inParallel(n int, f func(int)) {
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := int(taken.Add(1)); i <= n && w.ctx.Err() == nil; i = int(taken.Add(1)) {
				f(i - 1)
			}
		})
	}
	workers.Wait()
	w.err = cmp.Or(w.err, w.ctx.Err())
}

// judgeLinks counts the orthants that have or should have a link, and those that have the right one.
func (w *world) judgeLinks(t truth, table overlay.Table) (right, total int) {
	have := make([]*host, len(t.links))
	for _, link := range table.Links {
		have[link.Orthant] = w.host(link.Contact.ID)
	}
	for orthant, want := range t.links {
		if want != nil || have[orthant] != nil {
			if total++; want == have[orthant] {
				right++
			}
		}
	}
	return right, total
}

func (w *world) isExact(t truth) bool {
	table := t.of.peer.Table()
	if right, total := w.judgeLinks(t, table); right < total || len(table.Rows) != len(t.counts) {
		return false
	}
	return !slices.ContainsFunc(table.Rows, func(r overlay.Row) bool {
		return r.Count != t.counts[r.Depth] || slices.ContainsFunc(r.Contacts, func(c overlay.Contact) bool { return w.host(c.ID).dead })
	})
}

func (w *world) allExact(truths []truth) bool {
	return !slices.ContainsFunc(truths, func(t truth) bool { return !w.isExact(t) })
}

// tellProgress shows that a large fleet, which takes minutes to become exact, is on its way.
func (w *world) tellProgress(sample []truth, since time.Duration) {
	right, total := 0, 0
	for _, t := range sample {
		some, of := w.judgeLinks(t, t.of.peer.Table())
		right, total = right+some, total+of
	}
	w.cfg.Progress(fmt.Sprintf("after %.0f s, about %.0f%% of links are exact", (w.now - since).Seconds(), 100*share(right, total)))
}

// repair runs until all tables are exact.
func (w *world) repair(truths []truth, since time.Duration) Repair {
	for toldAt := w.now; w.err == nil && w.now-since < repairLimit; {
		if w.cfg.Progress != nil && w.cfg.Peers >= mostJoining && w.now-toldAt >= overlay.DefaultPeriod {
			toldAt = w.now
			w.tellProgress(truths[:min(len(truths), progressSample)], since)
		}
		if w.allExact(truths) {
			return Repair{true, (w.now - since).Seconds()}
		}
		if w.now-since < overlay.DefaultPeriod {
			w.run(100 * time.Millisecond)
		} else {
			w.run(500 * time.Millisecond)
		}
	}
	return Repair{false, repairLimit.Seconds()}
}

func countMatches(need space.Requirement, hosts []*host) (n int) {
	for _, h := range hosts {
		if need.Matches(h.machine) {
			n++
		}
	}
	return n
}

// leastWastes scans hosts for the wastes of the n best matches, least first.
func (w *world) leastWastes(need space.Requirement, hosts []*host, n int) []int {
	least := make([]int, 0, n+1)
	for _, h := range hosts {
		if need.Matches(h.machine) {
			waste := need.Waste(w.cfg.Axes, h.machine.Capacity)
			if i, _ := slices.BinarySearch(least, waste+1); i < n {
				least = slices.Insert(least, i, waste)[:min(len(least)+1, n)]
			}
		}
	}
	return least
}

func spreadOf(values []float64) Spread {
	if len(values) == 0 {
		return Spread{}
	}
	slices.Sort(values)
	return Spread{values[len(values)/2], values[len(values)*99/100], values[len(values)-1]}
}

func spreadOver(hosts []*host, measure func(*host) float64) Spread {
	values := make([]float64, len(hosts))
	for i, h := range hosts {
		values[i] = measure(h)
	}
	return spreadOf(values)
}

// share is part of whole; of nothing, nothing is missing.
func share(part, whole int) float64 {
	if whole == 0 {
		return 1
	}
	return float64(part) / float64(whole)
}
