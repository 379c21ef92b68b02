package testnet

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/orthant/orthant/node"
)

var soakFor = flag.Duration("soak", 20*time.Minute, "how long BenchmarkSoak runs after its warm-up")

const (
	soakPeers    = 100
	soakSubtasks = 100
	churnEvery   = 10 * time.Second
	// soakRest lets idle connections and supervisors go, so that both levels are read in the same state.
	soakRest = 45 * time.Second
)

// BenchmarkSoak keeps 100 peers under churn, lookups and jobs, beside two users whose pipelines lose keepers. It fails on a lost
// or wrong result, and reports what the process holds at the end as ratios to its
// level after a warm-up.
func BenchmarkSoak(b *testing.B) {
	s := &soak{b: b, net: start(b, Config{Peers: soakPeers, Seed: 1}), department: startDepartment(b)}
	for b.Loop() {
		warm := s.run(*soakFor / 4)
		end := s.run(*soakFor)
		b.Logf("after the warm-up %+v, at the end %+v", warm, end)
		b.ReportMetric(float64(end.goroutines)/float64(warm.goroutines), "goroutines-ratio")
		b.ReportMetric(float64(end.descriptors)/float64(warm.descriptors), "descriptors-ratio")
		b.ReportMetric(float64(end.heap)/float64(warm.heap), "heap-ratio")
		b.ReportMetric(float64(end.disk)/float64(warm.disk), "disk-ratio")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(s.results.Load()), "results")
	b.ReportMetric(float64(s.repeated.Load()), "run-again")
	b.ReportMetric(float64(s.lookups.Load()), "lookups")
	b.ReportMetric(float64(s.replaced.Load()), "peers-replaced")
	b.ReportMetric(float64(s.department.results.Load()), "pipeline-results")
	b.ReportMetric(float64(s.department.killedKeepers.Load()), "keepers-killed")
	b.ReportMetric(float64(s.department.killedLeaders.Load()), "leaders-killed")
}

type soak struct {
	b                                    *testing.B
	net                                  *Net
	department                           *department
	results, repeated, lookups, replaced atomic.Int64
	collected                            []string
}

type level struct {
	goroutines, descriptors int
	heap                    uint64
	disk                    int64
}

func (s *soak) run(length time.Duration) level {
	ctx, cancel := context.WithTimeout(s.b.Context(), length)
	defer cancel()
	var loads sync.WaitGroup
	repeat := func(pause time.Duration, step func() error) {
		loads.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				if err := step(); err != nil {
					s.b.Error(err)
				}
			}
		})
	}
	repeat(churnEvery, s.replaceAPeer)
	repeat(200*time.Millisecond, s.lookUp)
	repeat(time.Second, s.runAJob)
	repeat(keeperGap, s.department.killAKeeper)
	for _, user := range s.department.users {
		repeat(0, func() error { return s.department.runAPipeline(user) })
	}
	loads.Wait()
	settle(s.b, s.net)
	time.Sleep(soakRest)
	s.deleteJobs(filepath.Join(s.department.dir, "*"), &s.department.collected)
	s.deleteJobs(s.net.config.Dir, &s.collected)
	// The second collection frees what the first one's finalizers and pools let go.
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, _ := os.ReadDir("/proc/self/fd")
	return level{goroutines: runtime.NumGoroutine(), descriptors: len(descriptors), heap: memory.HeapAlloc, disk: bytesBelow(s.department.dir) + bytesBelow(s.net.config.Dir)}
}

func (s *soak) replaceAPeer() error {
	for _, action := range []Action{Kill, Add} {
		if _, err := s.net.Disturb(s.b.Context(), Disturbance{Action: action}); err != nil {
			return err
		}
	}
	s.replaced.Add(1)
	return nil
}

func (s *soak) lookUp() error {
	requirement := fmt.Sprintf("cpu=%d", 1<<(s.lookups.Add(1)%4))
	answer, err := s.net.Find(s.b.Context(), node.Query{Requirement: requirement, ByCapacity: true})
	if err == nil && len(answer.Matches) == 0 {
		err = fmt.Errorf("%s: %s", requirement, answer.Explanation)
	}
	return err
}

func (s *soak) runAJob() error {
	results, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	defer os.RemoveAll(results)
	job := node.Job{Tasks: []node.Task{{
		Need: "cpu=4", Command: []string{"sh", "-c", "sleep 0.2; echo {} | tee out"}, Outputs: []string{"out"}, Array: &node.Range{First: 1, Last: soakSubtasks},
	}}}
	status, err := s.net.Run(s.b.Context(), job, node.WaitOptions{Results: results})
	if err != nil || len(status.Subtasks) != soakSubtasks {
		return fmt.Errorf("job %s has %d results: %w", status.ID, len(status.Subtasks), err)
	}
	for _, subtask := range status.Subtasks {
		got, _ := os.ReadFile(filepath.Join(results, subtask.Item, "out"))
		if subtask.State != node.Done || string(got) != subtask.Item+"\n" {
			return fmt.Errorf("job %s: got %q from %+v", status.ID, got, subtask)
		}
		s.results.Add(1)
		s.repeated.Add(int64(subtask.Attempts - 1))
	}
	s.collected = append(s.collected, status.ID)
	return nil
}

// deleteJobs deletes from some state folders the jobs whose results have been collected, as their users may. Peers would keep those for 30 days.
func (s *soak) deleteJobs(stateFolders string, ids *[]string) {
	for _, id := range *ids {
		copies, _ := filepath.Glob(filepath.Join(stateFolders, "*", id))
		for _, folder := range copies {
			if err := os.RemoveAll(folder); err != nil {
				s.b.Error(err)
			}
		}
	}
	*ids = nil
}
