//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler"
)

// Every policy plans these in its own way. The estimates and deadlines are in minutes, so real time counts for nothing beside them.
// No speed is 1.5 times another, and only one estimate is 1.25 times another, or a live job would rightly leave the plan.
var (
	policyMHz       = []float64{3000, 3600, 4200}
	policyEstimates = []float64{49, 42, 41, 43, 97, 51, 48}
	policyDeadlines = []float64{120, 160, 150, 60, 90, 150, 150}
)

// queues has the items that each peer runs, in order.
type queues [3][]int

func plannedQueues(t *testing.T, name string) (planned queues) {
	var times scheduler.Matrix
	var deadlines []float64
	for item, minutes := range policyEstimates {
		var row []float64
		for _, mhz := range policyMHz {
			row = append(row, minutes*60/(mhz/3000))
		}
		times, deadlines = append(times, row), append(deadlines, policyDeadlines[item]*60)
	}
	policy, err := scheduler.ByName(name)
	must(t, err)
	plan, err := policy.Plan(times, scheduler.Options{Deadlines: deadlines})
	must(t, err)
	for _, a := range plan.Assignments {
		planned[a.Node] = append(planned[a.Node], a.Subtask)
	}
	if name == "lbmm" || name == scheduler.DefaultPolicy {
		for _, queue := range planned {
			slices.SortFunc(queue, func(a, b int) int { return cmp.Compare(policyEstimates[b], policyEstimates[a]) })
		}
	}
	return planned
}

// turnstiles runs commands that note their peer and item in a log, and then wait for a line in their peer's pipe.
type turnstiles struct {
	t       *testing.T
	desk    *machine
	log     string
	pipes   []*os.File
	command string
}

func newTurnstiles(t *testing.T, desk *machine) *turnstiles {
	dir := t.TempDir()
	s := &turnstiles{t: t, desk: desk, log: filepath.Join(dir, "log")}
	s.command = fmt.Sprintf(`echo ${ORTHANT_PEER_NAME#p}:{} >> %s; read line < %s/$ORTHANT_PEER_NAME`, s.log, dir)
	for peer := range policyMHz {
		path := filepath.Join(dir, fmt.Sprint("p", peer))
		must(t, syscall.Mkfifo(path, 0o600))
		pipe, err := os.OpenFile(path, os.O_RDWR, 0)
		must(t, err)
		t.Cleanup(func() { pipe.Close() })
		s.pipes = append(s.pipes, pipe)
	}
	return s
}

func (s *turnstiles) letThrough(peer, commands int) {
	_, err := s.pipes[peer].WriteString(strings.Repeat("\n", commands))
	must(s.t, err)
}

func (s *turnstiles) awaitStarts(count int) {
	eventually(s.t, fmt.Sprint(count, " commands have started"), func() bool { return len(words(s.log)) >= count })
}

func (s *turnstiles) submit(policy string) (job string) {
	var text strings.Builder
	fmt.Fprintf(&text, "keepers: 1\ncommand: [sh, -c, %q]\nitems:\n", s.command)
	for item, minutes := range policyEstimates {
		fmt.Fprintf(&text, "  - {item: %d, estimate: %vm, deadline: %vm}\n", item, minutes, policyDeadlines[item])
	}
	write(s.t, s.desk.path("job.yaml"), text.String())
	return s.desk.detach("-f", "job.yaml", "--policy", policy)
}

// startsAfter returns what the peers have started since the log had some lines.
func (s *turnstiles) startsAfter(lines int) (ran queues) {
	for _, start := range words(s.log)[lines:] {
		fields := numbers(strings.Split(start, ":"))
		ran[fields[0]] = append(ran[fields[0]], fields[1])
	}
	return ran
}

// stepThrough has a job planned while others hold every slot, and then frees each peer's slot as often as the plan has work for it.
// So no slot is ever idle with an empty queue, and which command comes next never depends on a race. Every slot is held again after it.
func (s *turnstiles) stepThrough(policy string, planned queues) (ran queues) {
	before := len(words(s.log))
	job, started := s.submit(policy), before
	eventually(s.t, "the job is planned", func() bool {
		return strings.Contains(s.desk.orthant("status", job, "--json").exits(0).output(), "is taken")
	})
	// The last peer has the one long item under LBMM, which any other would take from it.
	for peer, queue := range slices.Backward(planned[:]) {
		s.letThrough(peer, len(queue))
		started += len(queue)
		s.awaitStarts(started)
	}
	return s.startsAfter(before)
}

// runThrough is for tenders, in which no idle slot takes another's contract, and one that is held makes no bid.
// A tender goes on without an agent that is late, so a run that left the plan is repeated if it lasted long enough for that.
func (s *turnstiles) runThrough(policy string, planned queues) (ran queues) {
	const answerTime = 2 * time.Second
	eventually(s.t, fmt.Sprint(policy, " runs ", planned), func() bool {
		before, began := len(words(s.log)), time.Now()
		for peer := range s.pipes {
			s.letThrough(peer, len(policyEstimates))
		}
		s.desk.orthant("wait", s.submit(policy)).wait()
		ran = s.startsAfter(before)
		return fmt.Sprint(ran) == fmt.Sprint(planned) || time.Since(began) < answerTime
	})
	return ran
}

func TestEachPolicyRunsALiveJobWhereAndInTheOrderThatItPlans(t *testing.T) {
	t.Parallel()
	var sets []string
	for peer, mhz := range policyMHz {
		// A lookup lists the closest fit first, which settles the order of the plan's columns.
		sets = append(sets, fmt.Sprintf("name=p%d,cpu=1,mem=%dGiB,mhz=%v", peer, 8<<peer, mhz))
	}
	desk := newFleet(t, sets...).peers[0]
	policies, policyOf := []string{scheduler.DefaultPolicy}, map[string]string{}
	for _, policy := range scheduler.Policies() {
		plan := fmt.Sprint(plannedQueues(t, policy.Name()))
		if other, seen := policyOf[plan]; seen {
			t.Fatalf("%s and %s both plan %s, so this test cannot tell them apart", other, policy.Name(), plan)
		}
		policies, policyOf[plan] = append(policies, policy.Name()), policy.Name()
	}
	s := newTurnstiles(t, desk)
	want := func(policy string, ran queues) {
		if planned := plannedQueues(t, policy); fmt.Sprint(ran) != fmt.Sprint(planned) {
			t.Errorf("%s ran %v, and plans %v", policy, ran, planned)
		}
	}
	isTender := func(policy string) bool { return strings.HasPrefix(policy, "tender") }
	for _, policy := range policies {
		if isTender(policy) {
			want(policy, s.runThrough(policy, plannedQueues(t, policy)))
		}
	}
	s = newTurnstiles(t, desk)
	desk.detach("--keepers", "1", "--array", "1-3", "--", "sh", "-c", s.command)
	s.awaitStarts(len(s.pipes))
	for _, policy := range slices.DeleteFunc(policies, isTender) {
		want(policy, s.stepThrough(policy, plannedQueues(t, policy)))
	}
	for peer := range s.pipes {
		s.letThrough(peer, 1)
	}
}
