package job_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// recruiter counts the machines that a manager enlists.
type recruiter struct {
	job.ManagerActions
	enlisted int
}

func (r *recruiter) Enlist(job.Machine) { r.enlisted++ }
func (r *recruiter) Lookup(int)         {}

func TestATaskUsesMachinesUpToTheLimit(t *testing.T) {
	policy, _ := scheduler.ByName("olb")
	for _, found := range []int{job.MaxMachines, job.MaxMachines + 1} {
		actions := &recruiter{}
		m := job.NewManager(job.ManagerConfig{Policy: policy, Work: func(int) float64 { return 1 }, Actions: actions})
		for i := range found {
			m.Appeared(0, job.Machine{ID: job.Peer(fmt.Sprint(i)), Slots: 1, Speed: 1})
			m.Lend([]job.Attempt{{Subtask: i, Number: 1}})
		}
		if err := m.Flush(0); err != nil || actions.enlisted != job.MaxMachines {
			t.Errorf("it uses %d of %d machines (%v)", actions.enlisted, found, err)
		}
	}
}

func TestANodeSoonForgetsAJobThatNeverUsedIt(t *testing.T) {
	b := newBench(t, space.Amounts{"cpu": 2})
	used := b.ask("used", 1, space.Amounts{"cpu": 2})
	b.exit(used, b.fill(used)[0])
	b.node.Greet(b.now, "unused", 1, true)
	b.node.Unlink("used")
	b.node.Unlink("unused")
	b.node.Flush(job.Lease+time.Second, nil)
	if len(b.forgotten) != 1 || b.forgotten[0] != "unused" {
		t.Errorf("it forgot %v", b.forgotten)
	}
}

func TestANodeKeepsAJobForADayOnlyIfItHasAResult(t *testing.T) {
	b := newBench(t, space.Amounts{"cpu": 1})
	for key, outcome := range map[job.Key]job.Outcome{"failed": job.Failed, "lost": job.Lost} {
		s := b.ask(key, 1, space.Amounts{"cpu": 1})
		a := b.fill(s)[0]
		b.node.Greet(b.now, key, s.Epoch, true)
		b.node.Exited(key, a, outcome)
		b.node.Unlink(key)
	}
	b.node.Flush(time.Hour, nil)
	if !slices.Equal(b.forgotten, []job.Key{"lost"}) {
		t.Errorf("it forgot %v", b.forgotten)
	}
}

// BenchmarkNodeFlush is what each event costs a node at which jobs queue.
func BenchmarkNodeFlush(b *testing.B) {
	for _, jobs := range []int{100, 1000} {
		b.Run(fmt.Sprint(jobs, " jobs"), func(b *testing.B) {
			queue := newBench(b, space.Amounts{"cpu": 1})
			for i := range jobs {
				queue.ask(job.Key(fmt.Sprint(i)), 1, space.Amounts{"cpu": 1})
			}
			for b.Loop() {
				queue.node.Flush(0, nil)
			}
		})
	}
}
