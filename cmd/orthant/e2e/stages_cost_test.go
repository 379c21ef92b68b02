//go:build linux

package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

// writtenMiB is what the machines' peers have written to files and sockets. Their commands are children of supervisors, and do not count.
func writtenMiB(machines ...*machine) (total float64) {
	for _, m := range machines {
		_, rest, _ := strings.Cut(read(fmt.Sprintf("/proc/%d/io", m.peer.cmd.Process.Pid)), "wchar: ")
		bytes, _ := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		total += bytes / (1 << 20)
	}
	return total
}

func awaitKeepers(m *machine, job string) {
	eventually(m.tb, "three keepers are current", func() bool {
		keepers := decode[struct{ Keepers []struct{ Current bool } }](m.orthant("status", job, "--json").exits(0)).Keepers
		return len(keepers) == 3 && keepers[0].Current && keepers[1].Current && keepers[2].Current
	})
}

// BenchmarkShards reports what the workers write for twelve shards of 4 MiB, as a multiple of those. Keepers copy them all.
func BenchmarkShards(b *testing.B) {
	for _, workers := range []int{3, 12} {
		b.Run(fmt.Sprint(workers), func(b *testing.B) {
			for b.Loop() {
				f, desk := deskAndWorkers(b, workers)
				shard, gate := make([]byte, 4<<20), scratch(b)
				must(b, os.Mkdir(desk.path("shards"), 0o700))
				for i := range 12 {
					_, _ = rand.Read(shard)
					write(b, desk.path("shards", fmt.Sprint(i+1)), string(shard))
				}
				before := writtenMiB(f.peers[1:]...)
				job := desk.detach("--array", "1-12", "--input", "shards/{}", "--", "sh", "-c", until(gate)+`; test "$(ls shards)" = {}`)
				awaitKeepers(desk, job)
				write(b, gate, "")
				desk.orthant("wait", job).exits(0, "12 done")
				b.ReportMetric((writtenMiB(f.peers[1:]...)-before)/48, "x-shards")
			}
		})
	}
}

// BenchmarkTemporaryFiles passes 120 MB between stages, and then changes the last stage.
func BenchmarkTemporaryFiles(b *testing.B) {
	const job = `
tasks:
  - {name: make, array: 1-12, command: [sh, -c, "head -c 5000000 /dev/urandom > data; cksum < data > sum"], outputs: [data, sum], temporary: true}
  - {name: copy, for_each: make, command: [cp, data, copy], outputs: [copy, sum], temporary: true}
  - {name: merge, after: [copy], command: [sh, -c, "for d in copy/*; do cksum < $d/copy | cmp - $d/sum && echo %s; done"]}
`
	for b.Loop() {
		_, desk := deskAndWorkers(b, 4)
		before := writtenMiB(desk)
		for i, word := range []string{"right", "again"} {
			write(b, desk.path("job.yaml"), fmt.Sprintf(job, word))
			id := desk.detach("-f", "job.yaml", "--cache")
			if out := desk.orthant("wait", id).exits(0, "25 done").output(); strings.Count(out, word) != 12 {
				b.Fatalf("it printed %q", out)
			}
			ran := 0
			for _, s := range desk.status(id).Subtasks {
				ran += s.Attempts
			}
			b.ReportMetric(float64(ran), []string{"commands", "commands-again"}[i])
		}
		b.ReportMetric(writtenMiB(desk)-before, "MiB-by-submitter")
	}
}

// BenchmarkAfter compares two stages of 10,000 with two of 1,000, for each subtask. A cost of their product would give 10.
func BenchmarkAfter(b *testing.B) {
	measure := func(count int) (cpu, grown float64) {
		f, desk := deskAndWorkers(b, 2)
		write(b, desk.path("job.yaml"), fmt.Sprintf(`
tasks:
  - {name: first, array: 1-%d, command: [sh, -c, "echo {} > n"], outputs: [n], temporary: true}
  - {name: second, array: 1-%[1]d, after: [first], command: [test, -s, "first/{}/n"]}
`, count))
		var used time.Duration
		for _, m := range f.peers {
			used, grown = used-m.peer.cpu(), grown-m.peer.peakMiB()
		}
		run := desk.orthant("run", "-f", "job.yaml")
		for run.running() {
			time.Sleep(time.Second)
		}
		run.exits(0)
		for _, m := range f.peers {
			used, grown = used+m.peer.cpu(), grown+m.peer.peakMiB()
			m.peer.kill()
		}
		return used.Seconds() / float64(count), grown
	}
	for b.Loop() {
		small, _ := measure(1000)
		large, grown := measure(10_000)
		b.ReportMetric(large/small, "x-cpu-each")
		b.ReportMetric(grown, "MiB-grown")
	}
}

// BenchmarkCheckpoint kills the machine of a command at the 28th of its 40 steps of 0.25 s, and reports how many are done twice.
func BenchmarkCheckpoint(b *testing.B) {
	for b.Loop() {
		f, desk := deskAndWorkers(b, 3)
		log := scratch(b)
		job := desk.detach("--checkpoint", "step", "--checkpoint-every", "1", "--", "sh", "-c", strings.Replace(steps(log, 0, log), "mv new step;", "mv new step; sleep 0.25;", 1))
		eventually(b, "it is at step 20", func() bool { return len(words(log)) >= 20 })
		runner := f.withID(desk.status(job).Subtasks[0].Peer)
		eventually(b, "it is at step 28", func() bool { return len(words(log)) >= 28 })
		runner.peer.kill()
		desk.orthant("wait", job).exits(0)
		b.ReportMetric(float64(len(words(log))-40), "steps-repeated")
	}
}
