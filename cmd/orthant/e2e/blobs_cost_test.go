//go:build linux

package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
)

const gibibyte = 1 << 30

// plantNoise makes a file that does not compress.
func (m *machine) plantNoise(name string, size int64) {
	file, err := os.Create(m.path(name))
	must(m.tb, err)
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
	must(m.tb, errors.Join(err, file.Close()))
}

// bytesOut is what the process has written so far, to files and to sockets.
func (p *process) bytesOut() float64 {
	_, rest, _ := strings.Cut(read(fmt.Sprintf("/proc/%d/io", p.cmd.Process.Pid)), "wchar:")
	return float64(numbers(strings.Fields(rest))[0])
}

// largestCached is the size of the largest file in the machine's cache, whole or not.
func (m *machine) largestCached() (largest int64) {
	names, _ := filepath.Glob(filepath.Join(m.dir, "cache", "v1", "blobs", "*"))
	for _, name := range names {
		if info, err := os.Stat(name); err == nil {
			largest = max(largest, info.Size())
		}
	}
	return largest
}

// succeeds has no time limit, unlike exits.
func (p *process) succeeds() {
	p.tb.Helper()
	<-p.ended
	p.exits(0)
}

// plainStreamCPU is what it costs to send a file over the transport of a closed fleet, with one SHA-256 pass at each end.
func plainStreamCPU(b *testing.B, name string) time.Duration {
	var ends [2]host.Host
	for i := range ends {
		end, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.PrivateNetwork(make([]byte, 32)),
			libp2p.Security(noise.ID, noise.New), libp2p.DisableRelay(), libp2p.DisableMetrics())
		must(b, err)
		defer end.Close()
		ends[i] = end
	}
	hashed := func(to io.Writer, from io.Reader) string {
		hash := sha256.New()
		if _, err := io.CopyBuffer(to, io.TeeReader(from, hash), make([]byte, 256<<10)); err != nil {
			return err.Error()
		}
		return string(hash.Sum(nil))
	}
	received := make(chan string)
	ends[1].SetStreamHandler("/plain", func(s network.Stream) { received <- hashed(struct{ io.Writer }{io.Discard}, s) })
	must(b, ends[0].Connect(b.Context(), peer.AddrInfo{ID: ends[1].ID(), Addrs: ends[1].Addrs()}))
	stream, err := ends[0].NewStream(b.Context(), ends[1].ID(), "/plain")
	must(b, err)
	file, err := os.Open(name)
	must(b, err)
	defer file.Close()

	used := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before, sent := used(), hashed(stream, file)
	if must(b, stream.CloseWrite()); <-received != sent {
		b.Fatal("the plain stream did not deliver the file")
	}
	return used() - before
}

// BenchmarkMovingAGibibyte compares the CPU with that of a plain stream: first for a whole run, from the user's
// file to another peer's cache, and then for the two peers of a second transfer alone.
func BenchmarkMovingAGibibyte(b *testing.B) {
	for b.Loop() {
		f := newFleet(b, "name=desk", "name=first", "name=second")
		desk := f.peers[0]
		desk.plantNoise("data", gibibyte)
		desk.plantNoise("little", 1)
		run := func(input, on string) (client, peers time.Duration, peaks []float64) {
			before := f.cpu()
			p := desk.orthant("run", "--keepers", "1", "--need", "name="+on, "--shared", input, "--", "test", "-s", input)
			for peaks = []float64{0}; p.running(); time.Sleep(20 * time.Millisecond) {
				peaks[0] = max(peaks[0], p.peakMiB())
			}
			for _, m := range f.peers {
				peaks = append(peaks, m.peer.peakMiB())
			}
			return p.exits(0).cpu(), f.cpu() - before, peaks
		}
		_, _, idle := run("little", "first")
		plain := plainStreamCPU(b, desk.path("data"))
		client, peers, _ := run("data", "first")
		_, again, peaks := run("data", "second")
		for i := range peaks {
			peaks[i] -= idle[i]
		}
		b.Logf("CPU: plain stream %v, client %v, peers %v, peers again %v", plain, client, peers, again)
		b.ReportMetric((client+peers).Seconds()/plain.Seconds(), "x-plain-run")
		b.ReportMetric(again.Seconds()/plain.Seconds(), "x-plain-transfer")
		b.ReportMetric(slices.Max(peaks), "grown-MiB")
	}
}

// BenchmarkACutTransfer kills a worker that has 90% of 1 GiB, and reports how much of the whole is sent after its restart.
func BenchmarkACutTransfer(b *testing.B) {
	for b.Loop() {
		f := newFleet(b, "name=desk", "name=worker")
		desk, worker := f.peers[0], f.peers[1]
		desk.plantNoise("data", gibibyte)
		client := desk.orthant("run", "--keepers", "1", "--queue", "--need", "name=worker", "--input", "data", "--", "cmp", "data", desk.path("data"))
		for client.running() && worker.largestCached() < gibibyte*9/10 {
			time.Sleep(time.Millisecond)
		}
		worker.peer.kill()
		had, before := worker.largestCached(), desk.peer.bytesOut()
		worker.serve(worker.flags...)
		client.succeeds()
		b.ReportMetric(100*float64(had)/gibibyte, "%-at-cut")
		b.ReportMetric(100*(desk.peer.bytesOut()-before)/gibibyte, "%-sent-after")
	}
}

// BenchmarkASharedInputToTwelve reports, in multiples of an input of 256 MiB, what the submitter's peer sends, the most
// that a worker stores, and what all peers write for a second job of 100 subtasks.
func BenchmarkASharedInputToTwelve(b *testing.B) {
	const size, workers = 256 << 20, 12
	for b.Loop() {
		f := newFleet(b, append([]string{"name=desk"}, slices.Repeat([]string{"cpu=1,role=worker"}, workers)...)...)
		desk, started := f.peers[0], b.TempDir()
		desk.plantNoise("data", size)
		run := func(count int, script string) {
			desk.orthant("run", "--need", "role=worker", "--array", fmt.Sprint("1-", count), "--shared", "data", "--", "sh", "-c", script).succeeds()
		}
		written := func() (sum float64) {
			for _, m := range f.peers {
				sum += m.peer.bytesOut()
			}
			return sum
		}
		// No command ends before all have begun, so each worker runs one.
		run(workers, fmt.Sprintf(`test -s data && touch %[1]s/{} && until [ $(ls %[1]s | wc -l) = %[2]d ]; do sleep 0.5; done`, started, workers))
		// One of the times that it writes the input is into its own cache.
		b.ReportMetric(desk.peer.bytesOut()/size-1, "x-sent")
		var stored float64
		for _, m := range f.peers[1:] {
			usage := launch(b, m.command("du", "-sB1", m.dir))
			usage.wait() // It fails if a work folder goes meanwhile.
			stored = max(stored, float64(numbers(strings.Fields(usage.output()))[0]))
		}
		b.ReportMetric(stored/size, "x-stored")
		before := written()
		run(100, "test -s data")
		b.ReportMetric((written()-before)/size, "x-second-job")
	}
}
