package job_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler/job"
)

const longestNarrow = 8 * time.Second

// stream is a node of 8 cores, and an endless job of 1-core commands that last from 1 to 8 s.
type stream struct {
	*bench
	random   *rand.Rand
	narrow   job.Session
	estimate func(lasts time.Duration) time.Duration
	ends     map[job.Attempt]time.Duration
	// gap is the one on offer, and gaps counts those that were filled.
	gap  time.Duration
	gaps int
	// expected has what each KeepsRoom said.
	expected []time.Duration
	// garble, if set, changes each of the narrow job's orders.
	garble func(*job.Order)
}

func truly(lasts time.Duration) time.Duration { return lasts }

// newStream has run for long enough that its commands end at different times.
func newStream(t *testing.T, seed uint64, estimate func(time.Duration) time.Duration) *stream {
	s := &stream{bench: newBench(t, cores(8)), random: rand.New(rand.NewPCG(seed, 0)), estimate: estimate, ends: map[job.Attempt]time.Duration{}}
	s.node.FillGapsWith(s)
	s.narrow = s.ask("narrow", 1, cores(1))
	for s.now < 20*time.Second {
		s.step()
	}
	return s
}

func (s *stream) OfferGap(session job.Session, within time.Duration) {
	s.offers[session]++
	s.gap = within
}

func (s *stream) KeepsRoom(_ job.Session, expected time.Duration) {
	s.expected = append(s.expected, expected)
}

// step answers every offer, and lets a tenth of a second pass.
func (s *stream) step() {
	for s.offers[s.narrow] > 0 {
		order, lasts := job.Order{Want: 1, FillsGaps: true}, time.Duration(10+s.random.IntN(71))*100*time.Millisecond
		takes := s.estimate(lasts)
		if s.gap > 0 && takes > s.gap {
			order.Release = 1
		} else {
			a := job.Attempt{Subtask: len(s.started), Number: 1}
			order.Start, order.Takes, s.ends[a] = []job.Attempt{a}, []time.Duration{takes}, s.now+lasts
			s.gaps += min(1, int(s.gap))
		}
		if s.gap = 0; s.garble != nil {
			s.garble(&order)
		}
		s.order(s.narrow, order)
	}
	s.now += 100 * time.Millisecond
	for a, ends := range s.ends {
		if ends <= s.now {
			s.node.Exited("narrow", a, job.Succeeded)
			delete(s.ends, a)
		}
	}
	for _, key := range []job.Key{"narrow", "wide"} {
		if s.node.LeaseEnds(key) > 0 {
			s.node.Renew(s.now, key)
		}
	}
	s.node.Flush(s.now, nil)
}

// wait returns how long a command of some cores takes to get its slot, or an hour.
func (s *stream) wait(width int) time.Duration {
	wide, asked := s.ask("wide", 1, cores(float64(width))), s.now
	for s.offers[wide] == 0 && s.now < asked+time.Hour {
		s.step()
	}
	return s.now - asked
}

func TestFillingGapsDoesNotDelayAWideCommand(t *testing.T) {
	var filled int
	for seed := range uint64(100) {
		filling, idling, width := newStream(t, seed, truly), newStream(t, seed, truly), 2+int(seed%7)
		idling.node.FillGapsWith(nil)
		if got, want := filling.wait(width), idling.wait(width); got > want+want/50+100*time.Millisecond {
			t.Errorf("seed %d: it waited %v, and %v on a node that fills no gap", seed, got, want)
		}
		filled += filling.gaps
	}
	if filled < 20 {
		t.Errorf("only %d gaps were filled", filled)
	}
}

func TestNoEstimateStarvesAWideCommand(t *testing.T) {
	random, shrinking := rand.New(rand.NewPCG(1, 1)), 1000*time.Hour
	for name, estimate := range map[string]func(time.Duration) time.Duration{
		"none":     func(time.Duration) time.Duration { return 0 },
		"negative": func(time.Duration) time.Duration { return -time.Hour },
		"too low":  func(lasts time.Duration) time.Duration { return lasts / 10 },
		"too high": func(lasts time.Duration) time.Duration { return lasts * 100 },
		"largest":  func(time.Duration) time.Duration { return 1<<63 - 1 },
		"random":   func(time.Duration) time.Duration { return time.Duration(random.Int64N(int64(time.Minute))) },
		// Each seems to end before all that run.
		"shrinking": func(time.Duration) time.Duration { shrinking -= 10 * time.Second; return shrinking },
	} {
		for seed := range uint64(35) {
			// It waits for those that run, for one whose turn it was, and for one more in each slot.
			if waited := newStream(t, seed, estimate).wait(2 + int(seed%7)); waited > 3*longestNarrow {
				t.Errorf("estimates %s, seed %d: it waited %v", name, seed, waited)
			}
		}
	}
}

// oddTimes are what another peer can send in place of a time.
var oddTimes = []time.Duration{math.MinInt64, -time.Second, 0, 1, time.Second, time.Minute, 1000 * time.Hour, math.MaxInt64}

func TestNoOrderOverfillsANodeOrStarvesAWideCommand(t *testing.T) {
	for seed := range uint64(200) {
		s := newStream(t, seed, truly)
		anyTime := func() time.Duration { return oddTimes[s.random.IntN(len(oddTimes))] }
		s.garble = func(order *job.Order) {
			if granted := s.node.Granted()["cpu"]; granted > 8 {
				t.Fatalf("seed %d: %v cores are granted", seed, granted)
			}
			order.Takes = nil
			for range s.random.IntN(3) {
				order.Takes = append(order.Takes, anyTime())
			}
			order.Want, order.ToGo = 1+s.random.IntN(8), anyTime()
			order.FillsGaps, order.Passable = s.random.IntN(4) > 0, s.random.IntN(2) == 0
		}
		s.estimate = func(time.Duration) time.Duration { return 0 }
		for range 100 {
			s.step()
		}
		if waited := s.wait(2 + int(seed%7)); waited > 3*longestNarrow {
			t.Errorf("seed %d: it waited %v", seed, waited)
		}
	}
}

func TestANodeSaysOnceWhenItWillHaveRoom(t *testing.T) {
	known, unknown := newStream(t, 1, truly), newStream(t, 1, func(time.Duration) time.Duration { return 0 })
	if waited := known.wait(8); len(known.expected) != 1 || known.expected[0] <= 0 || known.expected[0] > waited {
		t.Errorf("it waited %v, and was told %v", waited, known.expected)
	}
	if unknown.wait(8); !slices.Equal(unknown.expected, []time.Duration{0}) {
		t.Errorf("with no estimates it was told %v", unknown.expected)
	}
}

func TestNoSlotIdlesForAPassableTask(t *testing.T) {
	s := newStream(t, 1, truly)
	wide := s.ask("wide", 1, cores(8))
	s.order(wide, job.Order{Want: 1, Passable: true})
	for range 200 {
		if s.step(); s.node.Granted()["cpu"] < 8 && s.offers[s.narrow] == 0 || s.offers[wide] > 0 {
			t.Fatalf("at %v, %v is granted", s.now, s.node.Granted())
		}
	}
	s.order(s.narrow, job.Order{Release: s.offers[s.narrow]})
	for end := s.now + longestNarrow; s.now < end && s.offers[wide] == 0; {
		s.step()
	}
	if s.offers[wide] != 1 {
		t.Error("it got no slot on an idle node")
	}
}

func TestRankingAJobsTasksTakesNoTurnFromAnotherJob(t *testing.T) {
	b := newBench(t, cores(1))
	short := b.ask("ranked", 1, cores(1))
	long, other := b.askAgain("ranked", 1, cores(1)), b.ask("other", 1, cores(1))
	toGo, turns := map[job.Session]time.Duration{short: time.Second, long: time.Hour}, map[job.Session]int{}
	b.order(long, job.Order{Want: 1, ToGo: toGo[long]})
	for range 100 {
		for _, s := range []job.Session{short, long, other} {
			if b.offers[s] > 0 {
				a := job.Attempt{Subtask: len(b.started), Number: 1}
				b.order(s, job.Order{Start: []job.Attempt{a}, Want: 1, ToGo: toGo[s]})
				b.exit(s, a)
				turns[s]++
				break
			}
		}
	}
	if turns[short] != 1 || turns[long] < 49 || turns[other] < 49 {
		t.Errorf("the turns went %v", turns)
	}
}
