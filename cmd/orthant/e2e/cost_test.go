//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"
)

func fourSlots(b *testing.B) *fleet { return newFleet(b, "cpu=1", "cpu=1", "cpu=1", "cpu=1") }

func (f *fleet) cpu() (used time.Duration) {
	for _, m := range f.peers {
		used += m.peer.cpu()
	}
	return used
}

// batchCPU is what count `true` commands cost: the client, the peers and all their children.
func (f *fleet) batchCPU(count int, flags ...string) time.Duration {
	before := f.cpu()
	client := f.peers[0].orthant(slices.Concat([]string{"run"}, flags, []string{"--array", fmt.Sprint("1-", count), "--", "true"})...)
	<-client.ended
	return client.exits(0).cpu() + f.cpu() - before
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// releasedFourSlots is fourSlots with the program of the latest release, or nil if there is none to run.
func releasedFourSlots(b *testing.B) *fleet {
	programs := releasedPrograms()
	if len(programs) == 0 {
		return nil
	}
	f := &fleet{key: scratch(b)}
	write(b, f.key, newMachine(b).orthant("keygen").exits(0).stdout.String())
	flags := []string{"--swarm-key", f.key}
	for range 4 {
		f.peers = append(f.peers, newMachine(b).using(programs[len(programs)-1]).serve(append(flags, "--allow", "members", "--set", "cpu=1")...))
		flags = f.visit()
	}
	for _, m := range f.peers {
		m.sees(len(f.peers))
	}
	return f
}

// BenchmarkBatchCPU runs 2,000 `true` commands four at a time: with Orthant and xargs, and
// with GNU parallel and the latest release if they are there.
func BenchmarkBatchCPU(b *testing.B) {
	const count = 2000
	f, releasedFleet := fourSlots(b), releasedFourSlots(b)
	shell := func(script string) time.Duration {
		return launch(b, f.peers[0].command("sh", "-c", fmt.Sprint("seq ", count, " | ", script))).exits(0).cpu()
	}
	_, noParallel := exec.LookPath("parallel")
	var orthant, released, xargs, parallel time.Duration
	for b.Loop() {
		orthant += f.batchCPU(count)
		if releasedFleet != nil {
			released += releasedFleet.batchCPU(count)
		}
		xargs += shell("xargs -P4 -n1 true")
		if noParallel == nil {
			parallel += shell("parallel -j4 true")
		}
	}
	each := float64(count * b.N)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(orthant)/each, "cpu-ms/command")
	b.ReportMetric(milliseconds(xargs)/each, "xargs-cpu-ms/command")
	b.ReportMetric(float64(orthant)/float64(xargs), "x-xargs")
	if noParallel == nil {
		b.ReportMetric(float64(orthant)/float64(parallel), "x-parallel")
	}
	if releasedFleet != nil {
		b.ReportMetric(float64(released)/float64(xargs), "released-x-xargs")
		b.ReportMetric(float64(orthant)/float64(released), "x-released")
	}
}

// BenchmarkBatchScale compares the CPU for each subtask of a job of 100,000 with that of one of 10,000.
func BenchmarkBatchScale(b *testing.B) {
	var small, large time.Duration
	for b.Loop() {
		small += fourSlots(b).batchCPU(10_000) / 10_000
		large += fourSlots(b).batchCPU(100_000) / 100_000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(large)/float64(b.N), "cpu-ms/command")
	b.ReportMetric(float64(large)/float64(small), "x-10000")
}

// BenchmarkOneRun times `orthant run -- true` through a running peer, beside the program's bare start.
func BenchmarkOneRun(b *testing.B) {
	for _, peers := range []int{1, 4} {
		b.Run(fmt.Sprint("peers=", peers), func(b *testing.B) {
			m := newFleet(b, slices.Repeat([]string{"cpu=2"}, peers)...).peers[0]
			timed := func(args ...string) float64 {
				began := time.Now()
				m.orthant(args...).exits(0)
				return milliseconds(time.Since(began))
			}
			var runs, starts []float64
			for b.Loop() {
				runs, starts = append(runs, timed("run", "--", "true")), append(starts, timed("--version"))
			}
			slices.Sort(runs)
			slices.Sort(starts)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(runs[b.N/2], "median-ms")
			b.ReportMetric(runs[b.N*9/10], "p90-ms")
			b.ReportMetric(runs[b.N/2]/starts[b.N/2], "x-bare-start")
		})
	}
}

// BenchmarkGigabyte sends a file to another peer and has it printed back, and
// reports by how much 1 GiB raises any process's peak memory over 1 KiB.
func BenchmarkGigabyte(b *testing.B) {
	var extra, peak float64
	for b.Loop() {
		small, large := echoFile(b, 1<<10), echoFile(b, 1<<30)
		for i := range large {
			extra, peak = max(extra, large[i]-small[i]), max(peak, large[i])
		}
		b.Logf("peak MiB of the client and the three tiers: %.0f with 1 KiB, %.0f with 1 GiB", small, large)
	}
	b.ReportMetric(extra, "extra-MiB")
	b.ReportMetric(peak, "peak-MiB")
}

// echoFile returns the peak memory of the client and of each peer with its children.
func echoFile(b *testing.B, size int64) []float64 {
	f := newFleet(b, "name=desk", "name=manager", "name=worker")
	desk := f.peers[0]
	file, err := os.Create(desk.path("input"))
	must(b, err)
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
	must(b, errors.Join(err, file.Close()))

	client := desk.orthant("run", "--array", "1", "--need", "name=worker", "--manager-need", "name=manager",
		"--input", "input", "--results", "out", "--", "cat", "input")
	watched := []*process{client, desk.peer, f.peers[1].peer, f.peers[2].peer}
	peaks := make([]float64, len(watched))
	for ; client.running(); time.Sleep(2 * time.Millisecond) {
		for i, p := range watched {
			peaks[i] = max(peaks[i], p.peakMiB())
		}
	}
	client.exits(0)
	launch(b, desk.command("cmp", "input", "out/1/stdout")).exits(0)
	return peaks
}
