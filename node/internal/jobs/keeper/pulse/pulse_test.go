package pulse

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// Pings and pongs are lost, late, repeated and out of order, the clocks differ by a tenth, and the follower restarts.
func TestALeaderNeverCountsOnAnEpochThatItsFollowerHasLetGo(t *testing.T) {
	counted := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		fast := func(now time.Duration) time.Duration { return now * 11 / 10 }
		leader, follower := New(0, 1), New(0, 2)
		leader.Watch("follower")
		var pings []*wire.Ping
		var pongs []*wire.Pong
		recent := func(count int) int { return max(0, count-1-random.IntN(4)) }
		for now := time.Duration(0); now < time.Minute; now += time.Duration(random.IntN(300)) * time.Millisecond {
			switch kind := random.IntN(100); {
			case kind < 20:
				pings = append(pings, leader.Ping(now))
			case kind < 35 && len(pings) > 0:
				pongs = append(pongs, follower.Pinged(fast(now), "leader", pings[recent(len(pings))]))
			case kind < 60 && len(pongs) > 0:
				leader.Ponged(now, "follower", pongs[recent(len(pongs))])
			case kind == 60:
				follower = New(fast(now), 3+random.Uint32N(1<<30))
			default:
				leader.Review(now)
				follower.Review(fast(now))
			}
			if epoch := leader.Taken(now, "follower"); epoch != 0 {
				if counted++; !follower.Holds(fast(now), epoch) {
					t.Fatalf("seed %d: at %v", seed, now)
				}
			}
		}
	}
	if counted < 10_000 {
		t.Errorf("the leader had an epoch to count on only %d times", counted)
	}
}

func TestAnEndIsKnownToBeWithinAnEpochOnlyIfItIsSeenInTimeAndFromThenOn(t *testing.T) {
	for name, test := range map[string]struct {
		refusals []time.Duration
		within   bool
	}{
		"at once":            {[]time.Duration{Every, 2 * Every, 4 * Every, 6 * Every}, true},
		"too late":           {[]time.Duration{trustFor}, false},
		"and then a silence": {[]time.Duration{Every, Every + trustFor}, false},
	} {
		table := New(0, 1)
		table.Watch("follower")
		table.Ponged(0, "follower", &wire.Pong{Epoch: 7})
		for _, at := range test.refusals {
			table.Refused(at, "follower")
		}
		if gone, diedIn := table.Gone(test.refusals[len(test.refusals)-1], "follower"); !gone || (diedIn == 7) != test.within {
			t.Errorf("%s: gone %v, in epoch %d", name, gone, diedIn)
		}
	}
}

func TestSteadyPingsWakeNoJob(t *testing.T) {
	leader, follower := New(0, 1), New(0, 2)
	leader.Watch("follower")
	for now := time.Duration(0); now < time.Minute; now += Every {
		leader.Ponged(now, "follower", follower.Pinged(now, "leader", leader.Ping(now)))
		leaderChanged, _ := leader.Review(now)
		followerChanged, _ := follower.Review(now)
		if want := now == 0 || now == PromiseFor; leaderChanged != want || followerChanged != want {
			t.Errorf("at %v: %v and %v", now, leaderChanged, followerChanged)
		}
	}
}

func FuzzPong(f *testing.F) {
	f.Add(uint64(7), int64(time.Minute))
	f.Add(uint64(7), int64(math.MaxInt64))
	f.Fuzz(func(t *testing.T, epoch uint64, sent int64) {
		table := New(0, 1)
		table.Watch("follower")
		table.Ponged(time.Minute, "follower", &wire.Pong{Epoch: epoch, SentNanos: sent})
		if table.Taken(time.Minute+PromiseFor, "follower") != 0 {
			t.Error("one answer is counted on for longer than a promise lasts")
		}
	})
}
