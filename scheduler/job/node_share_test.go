package job_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// batch is a job that never runs out of commands.
type batch struct {
	user     string
	priority int
	demand   space.Amounts
	lasts    time.Duration

	session job.Session
	started int
}

// floor is a node on which batches run, on virtual time.
type floor struct {
	*bench
	random  *rand.Rand
	batches []*batch
	running []running
}

type running struct {
	*batch
	attempt job.Attempt
	ends    time.Duration
}

func newFloor(t *testing.T, seed uint64, capacity space.Amounts) *floor {
	return &floor{bench: newBench(t, capacity), random: rand.New(rand.NewPCG(seed, 0))}
}

func cores(n float64) space.Amounts { return space.Amounts{"cpu": n} }

func (f *floor) submit(b batch) *batch {
	b.session = job.Session{Job: job.Key(fmt.Sprint(b.user, len(f.batches))), Epoch: 2}
	f.node.Greet(f.now, b.session.Job, 1, false)
	f.node.Assign(b.session.Job, b.user, b.priority)
	f.node.Renew(f.now, b.session.Job)
	if err := f.node.Open(b.session, b.demand); err != nil {
		f.t.Fatal(err)
	}
	f.batches = append(f.batches, &b)
	f.order(b.session, job.Order{Want: 32})
	f.fillAll()
	return &b
}

// fillAll starts a command in each slot on offer. One lasts up to 2% longer than its batch says.
func (f *floor) fillAll() {
	for i := 0; i < len(f.batches); i++ {
		if b := f.batches[i]; f.offers[b.session] > 0 {
			b.started++
			a := job.Attempt{Subtask: b.started, Number: 1}
			f.running = append(f.running, running{b, a, f.now + b.lasts + time.Duration(f.random.Int64N(int64(b.lasts/50)))})
			f.order(b.session, job.Order{Start: []job.Attempt{a}, Want: 32})
			i = -1
		}
	}
}

// runFor returns what each user had in that time.
func (f *floor) runFor(d time.Duration) map[string]space.Amounts {
	used := map[string]space.Amounts{}
	for end := f.now + d; f.now < end; {
		next := min(end, f.now+job.Lease-time.Second)
		for _, r := range f.running {
			next = min(next, r.ends)
		}
		for _, r := range f.running {
			if used[r.user] == nil {
				used[r.user] = space.Amounts{}
			}
			for key, amount := range r.demand {
				used[r.user][key] += amount * (next - f.now).Seconds()
			}
		}
		f.now = next
		for _, b := range f.batches {
			f.node.Renew(f.now, b.session.Job)
		}
		f.running = slices.DeleteFunc(f.running, func(r running) bool {
			if r.ends == f.now {
				f.node.Exited(r.session.Job, r.attempt, job.Succeeded)
				f.node.Drop(r.session.Job, r.attempt)
			}
			return r.ends == f.now
		})
		f.node.Flush(f.now, f.room)
		f.fillAll()
	}
	return used
}

func shareOf(used map[string]space.Amounts, user string) float64 {
	var all float64
	for _, amounts := range used {
		all += amounts["cpu"]
	}
	return used[user]["cpu"] / all
}

func TestANewcomerHasHalfAfterTwelveSecondsHoweverLongTheFirstUserRan(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		size, lasts := 1+random.IntN(8), []time.Duration{200 * time.Millisecond, time.Second, 3 * time.Second}[random.IntN(3)]
		f := newFloor(t, seed, cores(float64(size)))
		// Long commands give the first user hours of history at little cost. Their ends come before the newcomer.
		var first []*batch
		for range 6 {
			first = append(first, f.submit(batch{user: "first", priority: random.IntN(100), demand: cores(1), lasts: 10 * time.Minute}))
		}
		f.runFor(time.Duration(random.IntN(2)) * time.Hour)
		for _, b := range first {
			b.lasts = lasts
		}
		for i := range f.running {
			f.running[i].ends = f.now + lasts
		}
		f.runFor(time.Duration(random.Int64N(int64(10 * time.Second))))
		f.submit(batch{user: "second", priority: -5, demand: cores(1), lasts: lasts})
		early, late := shareOf(f.runFor(12*time.Second), "second"), shareOf(f.runFor(12*time.Second), "second")
		if early < 0.25 || early > 0.65 || late < 0.4 || late > 0.65 {
			t.Errorf("seed %d, %d cores, commands of %v: the second user had %.2f at first, and then %.2f", seed, size, lasts, early, late)
		}
	}
}

// Commands cannot be cut, so one user may have more than an equal share: two cores of four beside two users with one each.
func TestNoUserIsFarBelowAnEqualShareWhateverTheyAskFor(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 2))
		size, users := 1<<random.IntN(4), 2+random.IntN(3)
		f := newFloor(t, seed, cores(float64(size)))
		var all []*batch
		for u := range users {
			need := cores(float64(min(size, 1<<random.IntN(4))))
			for range 1 + random.IntN(3) {
				all = append(all, f.submit(batch{user: fmt.Sprint(u), demand: need, lasts: time.Duration(2+random.IntN(8)) * time.Second}))
			}
		}
		f.runFor(5 * time.Minute)
		used := f.runFor(10 * time.Minute)
		var busy float64
		for u := range users {
			busy += used[fmt.Sprint(u)]["cpu"] / 600 / float64(size)
			if share := shareOf(used, fmt.Sprint(u)) * float64(users); share < 0.7 {
				t.Errorf("seed %d: user %d of %d had %.2f times an equal share of %d cores", seed, u, users, share, size)
			}
		}
		if busy < 0.7 || slices.ContainsFunc(all, func(b *batch) bool { return b.started == 0 }) {
			t.Errorf("seed %d: the node was %.0f%% busy, or a job never ran", seed, 100*busy)
		}
	}
}

func TestSharesAreOfEachUsersDominantResource(t *testing.T) {
	f := newFloor(t, 1, space.Amounts{"cpu": 9, "mem": 18})
	f.submit(batch{user: "memory", demand: space.Amounts{"cpu": 1, "mem": 4}, lasts: time.Second})
	f.submit(batch{user: "cores", demand: space.Amounts{"cpu": 3, "mem": 1}, lasts: time.Second})
	f.runFor(10 * time.Second)
	used := f.runFor(100 * time.Second)
	if memory, cpu := used["memory"]["mem"]/1800, used["cores"]["cpu"]/900; min(memory, cpu) < 0.6 || max(memory, cpu) > 0.7 {
		t.Errorf("one user had %.2f of the memory, and the other %.2f of the cores; want two thirds each", memory, cpu)
	}
}

func TestOfThoseWhoWaitTheLeastRecentUserIsNextAndOldUseFades(t *testing.T) {
	for idle, want := range map[time.Duration]string{time.Second: "light", 8 * job.HalfLife: "heavy"} {
		f := newFloor(t, 1, cores(1))
		runOnce := func(user string, lasts time.Duration) {
			b := f.submit(batch{user: user, demand: cores(1), lasts: lasts})
			f.node.Shut(b.session)
			f.runFor(2 * lasts)
		}
		runOnce("heavy", time.Minute)
		f.runFor(idle)
		runOnce("light", 5*time.Second)
		f.submit(batch{user: "holder", demand: cores(1), lasts: 5 * time.Minute})
		f.runFor(4 * time.Minute)
		f.submit(batch{user: "heavy", demand: cores(1), lasts: time.Hour})
		f.submit(batch{user: "light", demand: cores(1), lasts: time.Hour})
		if f.runFor(2 * time.Minute); f.running[0].user != want {
			t.Errorf("after %v the slot went to %s", idle, f.running[0].user)
		}
	}
}

func TestALargeCommandIsNotStarvedByAStreamOfSmallOnes(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 3))
		f, streams := newFloor(t, seed, cores(8)), 1+random.IntN(6)
		for range streams {
			f.submit(batch{user: fmt.Sprint(random.IntN(3)), demand: cores(1), lasts: time.Duration(500+random.IntN(500)) * time.Millisecond})
		}
		f.runFor(time.Duration(random.Int64N(int64(20 * time.Second))))
		// The user may be one of those with small commands.
		large := f.submit(batch{user: fmt.Sprint(random.IntN(4)), demand: cores(float64(5 + random.IntN(4))), lasts: time.Second})
		if f.runFor(10 * time.Second); large.started == 0 {
			t.Errorf("seed %d: %v cores were not free in 10 s", seed, large.demand["cpu"])
		}
	}
}

func TestACommandThatTheHostHasNoRoomForHoldsNobodyBack(t *testing.T) {
	f := newFloor(t, 1, space.Amounts{"cpu": 8, "mem": 64})
	f.room = space.Amounts{"mem": 60}
	whole := f.submit(batch{user: "first", demand: space.Amounts{"cpu": 8, "mem": 64}, lasts: time.Second})
	f.submit(batch{user: "second", demand: cores(1), lasts: time.Second})
	if had := f.runFor(time.Minute)["second"]["cpu"] / 60; had < 7.5 || f.busy[whole.session] != (job.Shortage{Attribute: "mem"}) {
		t.Errorf("the second user had %.1f cores, and the first is told %+v", had, f.busy[whole.session])
	}
	f.room["mem"] = 64
	if f.runFor(3 * time.Second); whole.started == 0 {
		t.Error("it did not start once the host had room")
	}
}

func TestPriorityOrdersOnlyAUsersOwnJobs(t *testing.T) {
	f := newFloor(t, 1, cores(4))
	low := f.submit(batch{user: "first", priority: -1, demand: cores(1), lasts: time.Second})
	plain := f.submit(batch{user: "first", demand: cores(1), lasts: time.Second})
	high := f.submit(batch{user: "first", priority: 1000, demand: cores(1), lasts: time.Second})
	f.submit(batch{user: "second", priority: -1000, demand: cores(1), lasts: time.Second})
	if share := shareOf(f.runFor(time.Minute), "second"); share < 0.45 || share > 0.55 || low.started != 4 || plain.started != 0 {
		t.Fatalf("the second user had %.2f; the first's jobs started %d, %d and %d commands", share, low.started, plain.started, high.started)
	}
	f.node.Shut(high.session)
	if f.runFor(10 * time.Second); low.started != 4 || plain.started == 0 {
		t.Errorf("without the highest, the others started %d and %d commands", low.started, plain.started)
	}
}

func TestAWaitingJobIsToldOfOtherUsersBeforeItself(t *testing.T) {
	f := newFloor(t, 1, cores(3))
	first := f.submit(batch{user: "first", demand: cores(1), lasts: time.Second})
	if why := f.busy[first.session]; why.OtherUser {
		t.Errorf("a user who is alone is told %+v", why)
	}
	second := f.submit(batch{user: "second", demand: cores(1), lasts: time.Second})
	for range 5 {
		f.runFor(3 * time.Second)
		for b, other := range map[*batch]*batch{first: second, second: first} {
			if why := f.busy[b.session]; why != (job.Shortage{Attribute: "cpu", Holder: other.session.Job, OtherUser: true}) {
				t.Fatalf("%s is told %+v", b.user, why)
			}
		}
	}
}
