package job_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

type condition string

const (
	runs    condition = "runs"
	paused  condition = "is paused"
	stopped condition = "is stopped"
)

// pauseBench is a node that can pause, with one job that has begun the attempt `first`.
type pauseBench struct {
	*bench
	commands map[job.Attempt]condition
	session  job.Session
}

var (
	first  = job.Attempt{Subtask: 0, Number: 1}
	keeper = job.Greeting{From: "a", Rank: job.Rank{Epoch: 10}, Durable: true, Thaws: true}
)

func newPauseBench(t *testing.T, g job.Greeting) *pauseBench {
	b := &pauseBench{bench: newBench(t, nil), commands: map[job.Attempt]condition{}}
	b.node = job.NewNode(space.Amounts{"cpu": 8}, b)
	b.node.PauseWith(b)
	b.welcome(g)
	b.renew()
	b.start(g.Epoch+1, first)
	return b
}

func (b *pauseBench) Start(_ job.Session, a job.Attempt) { b.commands[a] = runs }
func (b *pauseBench) Stop(_ job.Key, a job.Attempt)      { b.commands[a] = stopped }
func (b *pauseBench) Pause(_ job.Key, a job.Attempt)     { b.turn(a, runs, paused) }
func (b *pauseBench) Thaw(_ job.Key, a job.Attempt)      { b.turn(a, paused, runs) }

func (b *pauseBench) turn(a job.Attempt, from, to condition) {
	if b.commands[a] != from {
		b.t.Fatalf("%v %s, and is told that it %s", a, b.commands[a], to)
	}
	b.commands[a] = to
}

func (b *pauseBench) welcome(g job.Greeting) {
	b.t.Helper()
	if err := b.node.Welcome(b.now, "job", g); err != nil {
		b.t.Fatal(err)
	}
}

func (b *pauseBench) start(epoch uint64, attempts ...job.Attempt) {
	b.t.Helper()
	b.session = job.Session{Job: "job", Epoch: epoch}
	if err := b.node.Open(b.session, space.Amounts{"cpu": 1}); err != nil {
		b.t.Fatal(err)
	}
	b.order(b.session, job.Order{Want: len(attempts)})
	b.order(b.session, job.Order{Start: attempts})
}

func (b *pauseBench) renew() { b.node.Renew(b.now, "job") }
func (b *pauseBench) thaw()  { b.node.Thaw(b.now, "job", first) }

func (b *pauseBench) pass(d time.Duration) {
	b.now += d
	b.node.Flush(b.now, nil)
}

func (b *pauseBench) want(when string, c condition) {
	b.t.Helper()
	if listed := slices.Contains(b.node.Paused("job"), first); b.commands[first] != c || listed != (c == paused) {
		b.t.Fatalf("%s the command %s (listed as paused: %v), want that it %s", when, b.commands[first], listed, c)
	}
}

func TestOnlyAThawUnderAValidLeaseRevivesACommand(t *testing.T) {
	b := newPauseBench(t, keeper)
	b.pass(job.Lease - 1)
	b.want("just before the lease's end", runs)
	b.pass(1)
	b.want("at its end", paused)
	b.pass(time.Minute)
	b.renew()
	b.thaw()
	b.want("after a renewal that may be a minute old", paused)
	b.pass(job.RenewEvery)
	b.renew()
	b.want("after a fresh renewal", paused)
	b.thaw()
	b.want("after the thaw", runs)
}

func TestWhetherALapsePausesOrStops(t *testing.T) {
	for name, c := range map[string]struct {
		thaws, durable, broken bool
		want                   condition
	}{
		"the first release":         {durable: true, want: stopped},
		"durable, with no link":     {thaws: true, durable: true, broken: true, want: paused},
		"not durable, and silent":   {thaws: true, want: paused},
		"not durable, with no link": {thaws: true, broken: true, want: stopped},
	} {
		b := newPauseBench(t, job.Greeting{Durable: c.durable, Thaws: c.thaws})
		if c.broken {
			b.node.Unlink("job")
		}
		b.pass(job.Lease)
		b.want(name+":", c.want)
	}
}

func TestWhatEndsAPausedCommand(t *testing.T) {
	for name, end := range map[string]func(*pauseBench){
		"a drop":                func(b *pauseBench) { b.node.Drop("job", first) },
		"a halt":                func(b *pauseBench) { b.node.Halt("job") },
		"ten minutes":           func(b *pauseBench) { b.pass(time.Second) },
		"a suspension":          func(b *pauseBench) { b.node.Suspended(time.Second); b.pass(0) },
		"a later epoch's word":  func(b *pauseBench) { b.node.GivenUp(b.now, "job", job.Rank{Epoch: 11}) },
		"a later generation's":  func(b *pauseBench) { b.node.GivenUp(b.now, "job", job.Rank{Generation: 1}) },
		"one that cannot thaw":  func(b *pauseBench) { b.welcome(job.Greeting{From: "a", Rank: job.Rank{Epoch: 20}}) },
		"a thaw that came late": func(b *pauseBench) { b.now += time.Second; b.welcome(keeper); b.renew() },
	} {
		b := newPauseBench(t, keeper)
		b.pass(job.Lease + job.MaxPause - time.Second)
		b.node.GivenUp(b.now, "job", keeper.Rank)
		b.want("before "+name, paused)
		end(b)
		b.renew()
		b.thaw()
		b.want("after "+name, stopped)
	}
}

func TestAPausedCommandThatIsKilledIsLostAndOtherResultsStay(t *testing.T) {
	b, done := newPauseBench(t, keeper), job.Attempt{Subtask: 1, Number: 1}
	b.start(12, done)
	b.exit(b.session, done)
	b.node.Unlink("job")
	b.now += job.Lease
	b.node.GivenUp(b.now, "job", job.Rank{Epoch: 13})
	b.node.Exited("job", first, job.Failed)
	if held := b.node.Account("job").Held; !slices.Equal(b.lost, []job.Attempt{first}) || !slices.Contains(held, done) {
		t.Errorf("lost %v, and holds %v", b.lost, held)
	}
}

func TestADrainDoesNotWaitForPausedCommands(t *testing.T) {
	b := newPauseBench(t, keeper)
	b.node.Drain()
	before := b.node.Holding()
	if b.pass(job.Lease); before != 1 || b.node.Holding() != 0 {
		t.Errorf("it holds %d, and then %d", before, b.node.Holding())
	}
}

func TestANodeNeverExtendsTheLeaseOfAKeptJob(t *testing.T) {
	for kept, want := range map[bool]condition{false: runs, true: paused} {
		g := keeper
		g.Kept = !kept
		b := newPauseBench(t, g)
		b.node.Keep("job", kept)
		b.node.Unlink("job")
		b.pass(job.Lease / 2)
		b.node.RequestManagerDown(b.now, "job")
		b.pass(job.Lease / 2)
		b.want("with its request manager down", want)
	}
}

func TestASuspensionCountsUnlessNobodyElseCouldLead(t *testing.T) {
	for _, c := range []struct {
		local, kept bool
		want        condition
	}{{true, false, runs}, {true, true, paused}, {false, false, paused}} {
		g := keeper
		g.Local, g.Kept = c.local, c.kept
		b := newPauseBench(t, g)
		b.node.Suspended(time.Minute)
		b.renew()
		b.thaw()
		b.want("after a renewal that waited through it", c.want)
	}
}

// Messages are delayed, and the node is frozen or suspended, for any time. The request manager keeps to its rule:
// it renews once the last renewal is answered, and gives the node up 12 s after it last did.
func TestACommandNeverRunsOnceItsNodeIsGivenUp(t *testing.T) {
	const giveUpAfter = job.Lease + 3*time.Second
	var thawed, givenUp int
	for seed := range uint64(2000) {
		random, b := rand.New(rand.NewPCG(seed, 1)), newPauseBench(t, keeper)
		delay := func() time.Duration { return time.Duration(random.ExpFloat64() * float64(2*time.Second)) }
		var slept, sent time.Duration
		// reach takes the node to a true time. A supervisor holds the lease's end meanwhile.
		reach := func(at time.Duration) {
			if ends := b.node.LeaseEnds("job") + slept; b.commands[first] == runs && ends >= sent+giveUpAfter {
				t.Fatalf("seed %d: it may run until %v, after a renewal sent at %v", seed, ends, sent)
			}
			if gap := at - slept - b.now; gap > 0 && random.IntN(3) == 0 {
				slept += gap
				b.node.Suspended(gap)
			}
			b.now = max(b.now, at-slept)
		}
		for answered := time.Duration(0); answered < sent+giveUpAfter; answered = b.now + slept + delay() {
			sent = max(answered, sent+job.RenewEvery)
			reach(sent + delay())
			b.renew()
			if wasPaused := b.commands[first] == paused; random.IntN(2) == 0 {
				reach(b.now + slept + delay())
				if b.thaw(); wasPaused && b.commands[first] == runs {
					thawed++
				}
			}
		}
		reach(sent + giveUpAfter)
		if b.pass(0); b.commands[first] == runs {
			t.Fatalf("seed %d: it runs at %v, after a renewal sent at %v", seed, b.now+slept, sent)
		}
		givenUp++
	}
	if thawed < givenUp/10 {
		t.Errorf("only %d thaws in %d lives", thawed, givenUp)
	}
}

func TestANodeServesTheHighestRankThatItHasSeen(t *testing.T) {
	b := newPauseBench(t, keeper)
	for i, c := range []struct {
		from   job.Peer
		rank   job.Rank
		served bool
	}{
		{"a", job.Rank{Epoch: 10}, true},
		{"a", job.Rank{Epoch: 9}, false},
		{"b", job.Rank{Epoch: 10}, false},
		{"b", job.Rank{Epoch: 1 << 32}, true},
		{"a", job.Rank{Epoch: 11}, false},
		{"c", job.Rank{Generation: 1, Founder: "c", Epoch: 2}, true},
		{"b", job.Rank{Epoch: 2 << 32}, false},
		{"b", job.Rank{Generation: 1, Founder: "b", Epoch: 2 << 32}, false},
		{"d", job.Rank{Generation: 1, Founder: "d", Epoch: 1}, true},
	} {
		if err := b.node.Welcome(b.now, "job", job.Greeting{From: c.from, Rank: c.rank}); errors.Is(err, job.ErrSuperseded) == c.served {
			t.Errorf("greeting %d, %+v, got %v", i, c, err)
		}
	}
	b.start(2, job.Attempt{Subtask: 1, Number: 1})
	if b.want("after all that", runs); len(b.commands) != 2 {
		t.Errorf("the new generation's low epoch started nothing: %v", b.commands)
	}
}

func TestAnAccountHasEveryNumberThatMayNotBeOnRecord(t *testing.T) {
	b := newPauseBench(t, keeper)
	stored, unwanted := job.Attempt{Subtask: 1, Number: 1}, job.Attempt{Subtask: 2, Number: 3}
	b.start(12, stored, unwanted)
	b.exit(b.session, stored)
	b.node.Drop("job", stored)
	b.node.Drop("job", unwanted)
	b.node.Exited("job", unwanted, job.Lost)
	want := func(b *pauseBench, held, spent []job.Attempt, blank bool) {
		t.Helper()
		if got := b.node.Account("job"); !slices.Equal(got.Held, held) || !slices.Equal(got.Spent, spent) || got.Blank != blank {
			t.Errorf("got %+v, want %v held, %v spent, blank: %v", got, held, spent, blank)
		}
	}
	want(b, []job.Attempt{first}, []job.Attempt{unwanted}, false)
	b.welcome(job.Greeting{From: "b", Rank: job.Rank{Generation: 1}})
	want(b, []job.Attempt{first}, []job.Attempt{unwanted}, true)

	begun := b.node.Unstored("job")
	b.node = job.NewNode(nil, b)
	b.welcome(keeper)
	b.welcome(keeper)
	want(b, nil, nil, true)
	b.node.Remember("job", begun)
	want(b, nil, []job.Attempt{first, unwanted}, false)
}

func TestANodeVouchesForAForgottenJobOnlyIfItBeganNothing(t *testing.T) {
	for _, began := range []bool{false, true} {
		b := newPauseBench(t, keeper)
		if b.exit(b.session, first); !began {
			b.node = job.NewNode(nil, b)
			b.welcome(keeper)
			b.renew()
		}
		b.node.Unlink("job")
		b.pass(25 * time.Hour)
		if b.welcome(keeper); len(b.forgotten) != 1 || b.node.Account("job").Blank != began {
			t.Errorf("began: %v; forgot %v, and says %+v", began, b.forgotten, b.node.Account("job"))
		}
	}
}
