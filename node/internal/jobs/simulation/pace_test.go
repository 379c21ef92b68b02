package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// timesIdeal runs 10 subtasks for each slot on machines of two slots, and returns the
// time taken over all the work divided by all the speed.
func timesIdeal(t *testing.T, seed uint64, speeds []float64, estimated bool) float64 {
	const slots = 2
	random, work := rand.New(rand.NewPCG(seed, 2)), make([]float64, 10*slots*len(speeds))
	var total, power float64
	for s := range work {
		work[s] = 2.5 + 5*random.Float64()
		total += work[s]
	}
	w := newWorld(t, seed, len(work), slices.Repeat([]int{slots}, len(speeds))...)
	if w.takes = func(s int) float64 { return work[s] }; estimated {
		w.work = w.takes
	}
	for i, speed := range speeds {
		w.machines[i].speed, power = speed, power+slots*speed
	}
	w.start().wantRuns(len(work))
	return w.now.Seconds() / (total / power)
}

func TestSubtasksOfUnequalLengthEndNearTheIdealOnUnequalMachines(t *testing.T) {
	for _, speeds := range [][]float64{{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {1, 1, 1, 1, 1, 10, 10, 10, 10, 10}, {1, 10}, {1, 1, 1, 1, 1, 1, 1, 10}} {
		for _, estimated := range []bool{false, true} {
			for seed := range uint64(5) {
				if ratio := timesIdeal(t, seed, speeds, estimated); ratio > 1.15 {
					t.Errorf("speeds %v, estimated %v, seed %d: %.3f times the ideal", speeds, estimated, seed, ratio)
				}
			}
		}
	}
}

// BenchmarkFlush is what each result costs a request manager whose nodes are all busy.
func BenchmarkFlush(b *testing.B) {
	for _, nodes := range []int{30, 300} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			w := newWorld(b, 1, 2000, slices.Repeat([]int{1}, nodes)...).lasting(60).start()
			w.runUntilStarted(nodes)
			for b.Loop() {
				w.request.Flush()
			}
		})
	}
}
