package job_test

import (
	"errors"
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

var errOffDuty = errors.New("off duty")

func TestANodeThatRefusesWithdrawsItsOffersAndKeepsItsCommands(t *testing.T) {
	b, one := newBench(t, space.Amounts{"cpu": 3}), space.Amounts{"cpu": 1}
	s := b.ask("job", 3, one)
	b.order(s, job.Order{Start: []job.Attempt{{Number: 1}}, Want: 3})
	b.node.Refuse(errOffDuty)
	// The manager fills a slot before it has heard.
	b.order(s, job.Order{Start: []job.Attempt{{Subtask: 1, Number: 1}}})
	if granted := b.node.Granted()["cpu"]; len(b.started) != 1 || granted != 1 || !errors.Is(b.hungUp[s], errOffDuty) {
		t.Fatalf("it started %v, holds %v cores, and said %v", b.started, granted, b.hungUp[s])
	}
	s.Epoch++
	if err := b.node.Open(s, one); !errors.Is(err, errOffDuty) {
		t.Fatal(err)
	}
	b.node.Refuse(nil)
	if err := b.node.Open(s, one); err != nil {
		t.Fatal(err)
	}
	if b.order(s, job.Order{Want: 3}); b.offers[s] != 2 {
		t.Errorf("it offers %d slots", b.offers[s])
	}
}

func TestANodeThatShrinksOffersNothingUntilItsCommandsFit(t *testing.T) {
	b, one := newBench(t, space.Amounts{"cpu": 3}), space.Amounts{"cpu": 1}
	first := b.ask("first", 1, one)
	running := b.fill(first)
	b.node.Resize(space.Amounts{"cpu": 2}, errOffDuty)
	second := b.ask("second", 3, one)
	for ended, want := range []int{0, 1, 2} {
		if b.exit(first, running[ended]); b.offers[second] != want {
			t.Errorf("after %d of 3 have ended it offers %d", ended+1, b.offers[second])
		}
	}
}

type forgiver struct{ recruiter }

func (*forgiver) Doubt(job.Peer, []job.Attempt) {}

func TestGoingOffDutyOftenEarnsANodeNoBackoff(t *testing.T) {
	policy, _ := scheduler.ByName("olb")
	actions := &forgiver{}
	m := job.NewManager(job.ManagerConfig{Policy: policy, Work: func(int) float64 { return 1 }, Actions: actions})
	m.Lend([]job.Attempt{{Number: 1}})
	for times := 1; times <= 20; times++ {
		now := time.Duration(times) * time.Second
		m.Appeared(now, job.Machine{ID: "desktop", Slots: 1, Speed: 1})
		if err := m.Flush(now); err != nil || actions.enlisted != times {
			t.Fatalf("it came back %d times, and was enlisted %d times (%v)", times, actions.enlisted, err)
		}
		m.Excused(now, "desktop")
	}
}
