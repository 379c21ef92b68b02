//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"
)

// BenchmarkShortRun times `orthant run -- true` in a fleet of four, beside the same in a fleet of the latest release.
func BenchmarkShortRun(b *testing.B) {
	released := releasedFourSlots(b)
	if released == nil {
		b.Skip("set " + releasedVariable)
	}
	fleets, times := []*fleet{fourSlots(b), released}, make([][]float64, 2)
	for b.Loop() {
		for i, f := range fleets {
			began := time.Now()
			f.peers[0].orthant("run", "--", "true").exits(0)
			times[i] = append(times[i], milliseconds(time.Since(began)))
		}
	}
	slices.Sort(times[0])
	slices.Sort(times[1])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[0][b.N/2], "median-ms")
	b.ReportMetric(times[0][b.N/2]/times[1][b.N/2], "x-released")
}

// BenchmarkKeepersCPU runs 10,000 `true` commands with three keepers, and with one.
func BenchmarkKeepersCPU(b *testing.B) {
	const count = 10_000
	f := fourSlots(b)
	var one, three time.Duration
	for b.Loop() {
		one += f.batchCPU(count, "--keepers", "1")
		three += f.batchCPU(count, "--keepers", "3")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(three)/float64(count*b.N), "cpu-ms/command")
	b.ReportMetric(float64(three)/float64(one), "x-one-keeper")
}

// BenchmarkQueuedJobs is the CPU of a fleet of four in which 500 jobs wait, beside one in which 5 do. Each job has an input.
func BenchmarkQueuedJobs(b *testing.B) {
	for name, flags := range map[string][]string{"busy": nil, "too-small": {"--queue", "--need", "cpu=64"}} {
		b.Run(name, func(b *testing.B) {
			few, many := fleetWithQueue(b, 5, flags), fleetWithQueue(b, 500, flags)
			const settling, window = 10 * time.Second, 20 * time.Second
			time.Sleep(settling)
			var usedByFew, usedByMany time.Duration
			for b.Loop() {
				fewBefore, manyBefore := few.cpu(), many.cpu()
				time.Sleep(window)
				usedByFew, usedByMany = usedByFew+few.cpu()-fewBefore, usedByMany+many.cpu()-manyBefore
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*float64(usedByMany)/float64(window)/float64(b.N), "%-of-a-core")
			b.ReportMetric(float64(usedByMany)/float64(usedByFew), "x-5-jobs")
			b.ReportMetric(float64(many.peers[0].peer.descriptors()-few.peers[0].peer.descriptors()), "more-descriptors")
		})
	}
}

func fleetWithQueue(b *testing.B, jobs int, flags []string) *fleet {
	f := fourSlots(b)
	desk := f.peers[0]
	blocker := desk.detach("--array", "1-4", "--", "sleep", "3600")
	eventually(b, "every slot is taken", func() bool { return len(desk.status(blocker).in("running")) == 4 })
	var last string
	for i := range jobs {
		write(b, desk.path("number"), fmt.Sprint(i))
		last = desk.detach(append(flags, "--input", "number", "--", "true")...)
	}
	f.keepersOf(desk, last)
	return f
}

func (p *process) descriptors() int {
	open, _ := os.ReadDir("/proc/" + strconv.Itoa(p.cmd.Process.Pid) + "/fd")
	return len(open)
}
