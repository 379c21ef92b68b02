package sim

import (
	"math"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// walkChebyshev takes the peers' own greedy route.
func (w *world) walkChebyshev(needs []space.Requirement) Walk {
	var hops []float64
	live, b, found := w.live(), w.newBatch(), 0
	for _, need := range needs {
		b.start(w.anyOf(live), overlay.Query{Requirement: need, Greedy: true}, func(r overlay.Result) {
			found, hops = found+min(len(r.Matches), 1), append(hops, float64(r.Rounds))
		})
	}
	b.wait()
	return Walk{share(found, len(needs)), spreadOf(hops)}
}

// walkEuclidean is the same walk by Euclidean distance. No peer keeps such links, so brute force supplies them.
func (w *world) walkEuclidean(needs []space.Requirement) Walk {
	live := w.live()
	points := pointsInOrder(live)
	starts, targets := make([]int, len(needs)), make([]space.Point, len(needs))
	for i, need := range needs {
		starts[i], targets[i] = w.rng.IntN(len(live)), need.Target(w.cfg.Axes, strconv.FormatUint(w.rng.Uint64(), 16))
	}
	var found atomic.Int64
	hops := make([]float64, len(needs))
	w.inParallel(len(needs), func(i int) {
		steps, matched := -1, false
		for at, next := -1, starts[i]; next != at; steps++ {
			at = next
			matched = matched || needs[i].Matches(live[at].machine)
			for _, link := range euclideanLinks(at, points) {
				if targets[i].Euclidean(&points[link]) < targets[i].Euclidean(&points[next]) {
					next = link
				}
			}
		}
		if hops[i] = float64(steps); matched {
			found.Add(1)
		}
	})
	return Walk{share(int(found.Load()), len(needs)), spreadOf(hops)}
}

// euclideanLinks gives the nearest point in each orthant around one of them, or that one if the orthant is empty.
func euclideanLinks(of int, points []space.Point) []int {
	at := &points[of]
	links := slices.Repeat([]int{of}, 1<<at.Dimensions())
	nearest := slices.Repeat([]float64{math.Inf(1)}, len(links))
	for i := range points {
		if orthant, distance := at.Orthant(&points[i]), at.Euclidean(&points[i]); i != of && distance < nearest[orthant] {
			links[orthant], nearest[orthant] = i, distance
		}
	}
	return links
}
