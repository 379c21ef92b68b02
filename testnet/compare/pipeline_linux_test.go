package compare

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	workers, coresEach = 4, 2
	// Both are random, so that compression decides nothing. Together they make an intermediate file of 256 KiB.
	itemSize, referenceSize = 1 << 10, 255 << 10
)

// Both systems give these to sh. Each item is expanded and reduced, and one merge has the result.
const (
	expandCommand = "cat items/* reference > expanded"
	reduceCommand = "sha256sum expanded > sum"
	mergeCommand  = "sort reduce/*/sum > merged"
)

// A pipelineSystem starts a submitter that runs nothing, and connects the workers. Submit returns when the file merged is in the lab's folder.
type pipelineSystem func(l *lab, items int) (submit func())

// writeInputs returns the result that the pipeline must give.
func writeInputs(l *lab, items int) string {
	random := rand.NewChaCha8([32]byte{})
	write := func(name string, size int) []byte {
		content := make([]byte, size)
		_, _ = random.Read(content)
		must(l.tb, os.WriteFile(filepath.Join(l.dir, name), content, 0o644))
		return content
	}
	must(l.tb, os.Mkdir(filepath.Join(l.dir, "items"), 0o755))
	reference := write("reference", referenceSize)
	var sums []string
	for item := 1; item <= items; item++ {
		expanded := append(write(fmt.Sprint("items/", item), itemSize), reference...)
		sums = append(sums, fmt.Sprintf("%x  expanded\n", sha256.Sum256(expanded)))
	}
	slices.Sort(sums)
	return strings.Join(sums, "")
}

// runPipeline measures from the submission to the result on disk, in a new fleet whose caches are empty.
func runPipeline(tb testing.TB, start pipelineSystem, items int) cost {
	l := newLab(tb)
	want := writeInputs(l, items)
	submit := start(l, items)
	before, began := l.bytesMoved(), time.Now()
	submit()
	spent := cost{took: time.Since(began), bytes: l.bytesMoved() - before}
	if got, err := os.ReadFile(filepath.Join(l.dir, "merged")); string(got) != want {
		tb.Fatalf("the result is %.200q (%v), want %.200q", got, err, want)
	}
	return spent
}

// benchmarkPipeline runs one system as a benchmark of its own, so that its processes have ended before the next starts.
func benchmarkPipeline(b *testing.B, name string, items int, start pipelineSystem, compare func(*testing.B, cost)) (mean cost) {
	b.Run(name, func(b *testing.B) {
		var sum cost
		for b.Loop() {
			spent := runPipeline(b, start, items)
			sum.took, sum.bytes = sum.took+spent.took, sum.bytes+spent.bytes
		}
		mean = cost{sum.took / time.Duration(b.N), sum.bytes / float64(b.N)}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(mean.took.Seconds(), "s")
		b.ReportMetric(mean.bytes/1e6, "MB-moved")
		compare(b, mean)
	})
	return mean
}

// BenchmarkPipeline holds Orthant to the better of TaskVine's two settings, for time and for bytes apart.
// Run it with -benchtime 1x: the fleet of one iteration stays up during the next.
func BenchmarkPipeline(b *testing.B) {
	for _, items := range []int{500, 2500} {
		b.Run(fmt.Sprint(2*items+1), func(b *testing.B) {
			alone := func(*testing.B, cost) {}
			plain := benchmarkPipeline(b, "taskvine", items, taskVine(), alone)
			tuned := benchmarkPipeline(b, "taskvine-tuned", items, taskVine(vineTuning), alone)
			compare := func(b *testing.B, spent cost) {
				if plain.took > 0 && tuned.took > 0 {
					b.ReportMetric(float64(spent.took)/float64(min(plain.took, tuned.took)), "x-taskvine-time")
					b.ReportMetric(spent.bytes/min(plain.bytes, tuned.bytes), "x-taskvine-bytes")
				}
			}
			benchmarkPipeline(b, "orthant", items, orthantPipeline, compare)
			benchmarkPipeline(b, "commands-alone", items, commandsAlone, compare)
		})
	}
}

// commandsAlone is the least that any system could take: xargs, in folders that have their inputs already.
func commandsAlone(l *lab, items int) func() {
	for item := 1; item <= items; item++ {
		dir := filepath.Join(l.dir, "reduce", fmt.Sprint(item))
		must(l.tb, os.MkdirAll(filepath.Join(dir, "items"), 0o755))
		for _, input := range []string{"reference", fmt.Sprint("items/", item)} {
			must(l.tb, os.Link(filepath.Join(l.dir, input), filepath.Join(dir, input)))
		}
	}
	return func() {
		for _, command := range []string{expandCommand, reduceCommand} {
			l.run("sh", "-c", fmt.Sprintf("seq %d | xargs -P %d -I @ sh -c 'cd reduce/@ && %s'", items, workers*coresEach, command))
		}
		l.run("sh", "-c", mergeCommand)
	}
}

// The benchmark is only fair while both give the right result, and their traffic is seen.
func TestEachSystemRunsThePipeline(t *testing.T) {
	for name, start := range map[string]pipelineSystem{"taskvine": taskVine(vineTuning), "orthant": orthantPipeline} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if spent := runPipeline(t, start, 6); spent.bytes < referenceSize {
				t.Errorf("only %.0f bytes were counted", spent.bytes)
			}
		})
	}
}
