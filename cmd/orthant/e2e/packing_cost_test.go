//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// sleeps is a job file of commands that sleep for just as long as their estimates say.
type sleeps struct {
	text        string
	coreSeconds float64
}

// list adds the keys of a task.
func (s *sleeps) list(indent string, cores int, seconds []float64) {
	s.text += fmt.Sprintf("%[1]sneed: cpu=%[2]d\n%[1]scommand: sleep {}\n%[1]sitems:\n", indent, cores)
	for _, length := range seconds {
		s.text += fmt.Sprintf("%s  - {item: %.2[2]f, estimate: %.2[2]fs}\n", indent, length)
		s.coreSeconds += float64(cores) * length
	}
}

func (s *sleeps) task(cores int, seconds []float64) {
	if s.text == "" {
		s.text = "tasks:\n"
	}
	s.text += "  -\n"
	s.list("    ", cores, seconds)
}

func oneTo8(random *rand.Rand, count int) (seconds []float64) {
	for range count {
		seconds = append(seconds, float64(100+random.IntN(701))/100)
	}
	return seconds
}

// BenchmarkPacking reports the time of `orthant run` over the job's work divided by all cores, on peers of 2, 4 and 8 cores.
// Each round draws another job.
func BenchmarkPacking(b *testing.B) {
	short := slices.Repeat([]float64{2}, 91)
	for _, kind := range []struct {
		name string
		draw func(*sleeps, *rand.Rand)
	}{
		{"one-long", func(s *sleeps, r *rand.Rand) { s.list("", 1, slices.Insert(slices.Clone(short), r.IntN(92), 14)) }},
		{"one-long-task", func(s *sleeps, _ *rand.Rand) { s.task(1, short); s.task(1, []float64{14}) }},
		{"narrow-and-wide", func(s *sleeps, r *rand.Rand) { s.task(1, oneTo8(r, 70)); s.task(4, oneTo8(r, 12)) }},
	} {
		b.Run(kind.name, func(b *testing.B) {
			desk, random := newFleet(b, "cpu=2", "cpu=4", "cpu=8").peers[0], rand.New(rand.NewPCG(1, 0))
			var sum, worst float64
			for b.Loop() {
				var job sleeps
				kind.draw(&job, random)
				write(b, desk.path("job.yaml"), job.text)
				began := time.Now()
				desk.orthant("run", "-f", "job.yaml").exits(0)
				ratio := time.Since(began).Seconds() / (job.coreSeconds / 14)
				sum, worst = sum+ratio, max(worst, ratio)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(sum/float64(b.N), "x-ideal")
			b.ReportMetric(worst, "worst-x-ideal")
		})
	}
}
