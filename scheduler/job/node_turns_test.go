package job_test

import (
	"testing"

	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// askAgain opens a session for another task of a job.
func (b *bench) askAgain(key job.Key, task int, demand space.Amounts) job.Session {
	s := job.Session{Job: key, Task: task, Epoch: 2}
	if err := b.node.Open(s, demand); err != nil {
		b.t.Fatal(err)
	}
	b.order(s, job.Order{Want: 1})
	return s
}

// serve runs a command to its end in the first slot on offer, and returns whose that was.
func (b *bench) serve(sessions ...job.Session) job.Session {
	for _, s := range sessions {
		if b.offers[s] > 0 {
			a := job.Attempt{Subtask: len(b.started), Number: 1}
			b.order(s, job.Order{Start: []job.Attempt{a}, Want: 1})
			b.exit(s, a)
			return s
		}
	}
	b.t.Fatal("no slot is on offer")
	return job.Session{}
}

func TestAJobOfEightTasksGetsOneTurn(t *testing.T) {
	core := space.Amounts{"cpu": 1}
	b := newBench(t, core)
	sessions := []job.Session{b.ask("eight", 1, core)}
	for task := 1; task < 8; task++ {
		sessions = append(sessions, b.askAgain("eight", task, core))
	}
	one := b.ask("one", 1, core)
	turns := map[job.Session]int{}
	for range 160 {
		turns[b.serve(append(sessions, one)...)]++
	}
	for _, s := range sessions {
		if turns[s] < 9 || turns[s] > 11 || turns[one] < 79 {
			t.Fatalf("the turns went %v", turns)
		}
	}
}

func TestATaskKeepsItsPlaceWhileItsSiblingIsServed(t *testing.T) {
	gpu := space.Amounts{"gpu": 1}
	b := newBench(t, space.Amounts{"cpu": 1, "gpu": 1})
	other := b.ask("other", 1, gpu)
	flow := b.ask("both", 1, space.Amounts{"cpu": 1})
	waiting := b.askAgain("both", 1, gpu)
	// The other job has the GPU, and was in line for it first.
	for range 3 {
		for range 5 {
			b.serve(flow)
		}
		if b.serve(other, waiting) == waiting {
			return
		}
	}
	t.Error("the other job had the GPU three times in a row")
}

func TestATaskThatKeepsItsTurnTakesNoneFromAnotherJob(t *testing.T) {
	core := space.Amounts{"cpu": 1}
	b := newBench(t, core)
	far := b.ask("cut", 1, core)
	near, other := b.askAgain("cut", 1, core), b.ask("other", 1, core)
	turns := map[job.Session]int{}
	for range 40 {
		b.node.KeepTurn(near)
		turns[b.serve(far, near, other)]++
	}
	if turns[far] > 1 || turns[near] < 19 || turns[other] < 19 {
		t.Errorf("the turns went %v", turns)
	}
}
