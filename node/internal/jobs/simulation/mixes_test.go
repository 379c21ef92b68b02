package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// load is a task whose subtasks each take so many cores, for these seconds at a speed of 1.
type load struct {
	cores   int
	lengths []float64
}

func (l load) total() (sum float64) {
	for _, length := range l.lengths {
		sum += length
	}
	return sum
}

// mix is a job and the machines that it runs on. With no speeds, all have 1.
type mix struct {
	loads  []load
	cores  []int
	speeds []float64
}

// An estimator gives the estimate of a subtask, or 0 for none.
type estimator func(length float64, random *rand.Rand) float64

func exactly(length float64, _ *rand.Rand) float64 { return length }
func notAtAll(float64, *rand.Rand) float64         { return 0 }

// roughly is out by up to half either way.
func roughly(length float64, random *rand.Rand) float64 { return length * (0.5 + random.Float64()) }

// atRandom has nothing to do with the length.
func atRandom(_ float64, random *rand.Rand) float64 { return 1 + 7*random.Float64() }

func between(random *rand.Rand, count int, least, most float64) []float64 {
	lengths := make([]float64, count)
	for i := range lengths {
		lengths[i] = least + (most-least)*random.Float64()
	}
	return lengths
}

func equal(count int, length float64) []float64 { return slices.Repeat([]float64{length}, count) }

var smallFleet = []int{2, 4, 8}

// mixKind is a kind of job that is hard to pack.
type mixKind struct {
	name string
	// bound is the most times leastTime that it may take with true estimates. That takes no account of widths which do not add up to a machine.
	bound float64
	draw  func(*rand.Rand) mix
}

func (k mixKind) drawn(seed uint64) mix { return k.draw(rand.New(rand.NewPCG(seed, 4))) }

var mixes = []mixKind{
	{"one long", 1.12, func(r *rand.Rand) mix {
		return mix{loads: []load{{1, slices.Insert(equal(91, 2), r.IntN(92), 14)}}, cores: smallFleet}
	}},
	{"one long task", 1.12, func(r *rand.Rand) mix {
		return mix{loads: shuffled(r, load{1, equal(91, 2)}, load{1, equal(1, 14)}), cores: smallFleet}
	}},
	{"long tail", 1.12, func(r *rand.Rand) mix {
		lengths := shuffled(r, slices.Concat(between(r, 150, 1, 4), between(r, 5, 15, 30))...)
		return mix{loads: []load{{1, lengths}}, cores: smallFleet}
	}},
	{"long tail, unequal speeds", 1.12, func(r *rand.Rand) mix {
		lengths := shuffled(r, slices.Concat(between(r, 150, 1, 4), between(r, 5, 15, 30))...)
		return mix{loads: []load{{1, lengths}}, cores: []int{2, 4, 4, 4}, speeds: shuffled(r, 0.7, 1, 1.3, 2)}
	}},
	{"narrow and wide", 1.12, func(r *rand.Rand) mix {
		return mix{loads: shuffled(r, load{1, between(r, 70, 1, 8)}, load{4, between(r, 12, 1, 8)}), cores: smallFleet}
	}},
	{"long narrow, short wide", 1.12, func(r *rand.Rand) mix {
		return mix{loads: shuffled(r, load{1, shuffled(r, append(between(r, 50, 1, 8), 30, 30, 30)...)}, load{4, between(r, 30, 1, 3)}), cores: smallFleet}
	}},
	{"four widths", 1.12, func(r *rand.Rand) mix {
		loads := shuffled(r, load{1, between(r, 80, 1, 12)}, load{2, between(r, 30, 1, 8)}, load{3, between(r, 20, 1, 10)}, load{8, between(r, 8, 1, 6)})
		return mix{loads: loads, cores: []int{2, 4, 6, 8, 16}}
	}},
	{"at random", 1.5, func(r *rand.Rand) mix {
		m := mix{cores: []int{8}}
		for range 1 + r.IntN(5) {
			m.cores = append(m.cores, 2<<r.IntN(4))
		}
		m.loads = []load{{1, between(r, 60+r.IntN(100), 1, 2+20*r.Float64())}}
		for range r.IntN(4) {
			m.loads = append(m.loads, load{1 + r.IntN(8), between(r, 1+r.IntN(20), 1, 2+20*r.Float64())})
		}
		m.loads = shuffled(r, m.loads...)
		return m
	}},
}

func shuffled[T any](random *rand.Rand, all ...T) []T {
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// world returns one that is ready to start.
func (m mix) world(t testing.TB, seed uint64, estimate estimator) *world {
	w, random := newWorld(t, seed, 0, m.cores...), rand.New(rand.NewPCG(seed, 3))
	var lengths []float64
	for _, l := range m.loads {
		task := &wire.Task{Command: []string{"work"}, Need: fmt.Sprint("cpu=", l.cores)}
		for _, length := range l.lengths {
			task.Items = append(task.Items, &wire.Item{Text: "item", EstimateNanos: int64(seconds(estimate(length, random)))})
		}
		w.tasks, lengths = append(w.tasks, task), append(lengths, l.lengths...)
	}
	w.takes = func(s int) float64 { return lengths[s] }
	for i, speed := range m.speeds {
		w.machines[i].speed = speed
	}
	return w
}

// leastTime is what no schedule can beat. For each task, that is the time of its longest subtask, of all its
// subtasks in all its slots, and of all work that is at least as wide on all cores of the machines that fit it.
func (m mix) leastTime(w *world) (least float64) {
	for _, l := range m.loads {
		var work, power, slots, fastest float64
		for _, other := range m.loads {
			if other.cores >= l.cores {
				work += float64(other.cores) * other.total()
			}
		}
		for _, at := range w.machines {
			if at.cores >= l.cores {
				power, slots, fastest = power+float64(at.cores)*at.speed, slots+float64(at.cores/l.cores)*at.speed, max(fastest, at.speed)
			}
		}
		least = max(least, slices.Max(l.lengths)/fastest, l.total()/slots, work/power)
	}
	return least
}

// timesLeast runs a mix to its end.
func (m mix) timesLeast(t testing.TB, seed uint64, estimate estimator) float64 {
	w := m.world(t, seed, estimate).start()
	w.wantRuns(w.subtasks)
	return w.now.Seconds() / m.leastTime(w)
}

// BenchmarkPacking reports a job's time over the least possible, on virtual time, for as many seeds as -benchtime says.
func BenchmarkPacking(b *testing.B) {
	for _, kind := range mixes {
		for _, estimates := range []struct {
			name string
			by   estimator
		}{{"true", exactly}, {"rough", roughly}, {"random", atRandom}, {"none", notAtAll}} {
			b.Run(kind.name+"/"+estimates.name, func(b *testing.B) {
				var sum, worst float64
				for seed := uint64(0); b.Loop(); seed++ {
					ratio := kind.drawn(seed).timesLeast(b, seed, estimates.by)
					sum, worst = sum+ratio, max(worst, ratio)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(sum/float64(b.N), "mean")
				b.ReportMetric(worst, "worst")
			})
		}
	}
}
