package simulation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

const rivalName = "rival"

// rival is another user, with six endless batches on one node. It stands between the node and its
// actions, and plays the other two tiers for its own jobs, which no fault reaches.
type rival struct {
	*nodeLife
	started, holding int
}

func isRivals(key job.Key) bool { return strings.HasPrefix(string(key), rivalName) }

// withRival gives every machine a rival whose commands last so long, in this life and in later ones.
func (w *world) withRival(lasts time.Duration) *world {
	w.rivalLasts = lasts
	for _, m := range w.machines {
		m.boot()
	}
	return w
}

func (r *rival) arrive() {
	for i := range 6 {
		s := job.Session{Job: job.Key(fmt.Sprint(rivalName, i)), Epoch: 2}
		r.update(func() {
			r.node.Greet(r.clock(), s.Job, 1, false)
			r.node.Assign(s.Job, rivalName, 1000)
			r.node.Renew(r.clock(), s.Job)
			if err := r.node.Open(s, space.Amounts{space.CPU: 1}); err != nil {
				r.t.Fatal(err)
			}
			r.node.Order(r.clock(), s, job.Order{Want: r.cores})
		})
		r.every(func() bool { return r.life == r.nodeLife }, func() { r.node.Renew(r.clock(), s.Job) })
	}
}

func (r *rival) Offer(s job.Session, slots int) {
	if !isRivals(s.Job) {
		r.nodeLife.Offer(s, slots)
		return
	}
	order := job.Order{Want: r.cores}
	for range slots {
		r.started++
		order.Start = append(order.Start, job.Attempt{Subtask: r.started, Number: 1})
	}
	r.after(2*latency, func() { r.update(func() { r.node.Order(r.clock(), s, order) }) })
}

func (r *rival) Start(s job.Session, a job.Attempt) {
	if isRivals(s.Job) {
		r.holding++
		r.after(r.rivalLasts, func() {
			r.holding--
			r.update(func() {
				r.node.Exited(s.Job, a, job.Succeeded)
				r.node.Drop(s.Job, a)
			})
		})
	} else {
		r.nodeLife.Start(s, a)
	}
	if r.holding+r.coresTaken > r.cores {
		r.t.Fatalf("%s runs %d and %d commands on %d cores", r.id, r.holding, r.running, r.cores)
	}
}

func (r *rival) Busy(s job.Session, why job.Shortage) {
	if !isRivals(s.Job) {
		r.nodeLife.Busy(s, why)
	}
}

func (r *rival) Report(key job.Key, a job.Attempt, outcome job.Outcome) {
	if !isRivals(key) {
		r.nodeLife.Report(key, a, outcome)
	}
}

func (r *rival) Discard(key job.Key, a job.Attempt) {
	if !isRivals(key) {
		r.nodeLife.Discard(key, a)
	}
}

// shareOfNext runs for a time, and returns the job's share of all cores in it.
func (w *world) shareOfNext(d time.Duration) float64 {
	from := w.now
	w.runFor(d)
	var had, all time.Duration
	for _, c := range w.runs {
		if c.over {
			had += max(0, c.end-max(c.start, from))
		} else {
			had += w.now - max(c.start, from)
		}
	}
	for _, m := range w.machines {
		all += time.Duration(m.cores) * d
	}
	return float64(had) / float64(all)
}

func TestAJobGetsHalfOfAFleetThatAnotherUserHasFilled(t *testing.T) {
	// More machines than the first lookup finds.
	var cores []int
	for i := range 20 {
		cores = append(cores, 1+i%4)
	}
	for lasts, subtasks := range map[time.Duration]int{200 * time.Millisecond: 3000, 3 * time.Second: 400} {
		w := newWorld(t, 1, subtasks, cores...).lasting(lasts.Seconds()).withRival(lasts)
		w.runFor(5 * time.Second)
		w.start().runFor(12 * time.Second)
		if share := w.shareOfNext(6 * time.Second); share < 0.4 || share > 0.65 {
			t.Errorf("with commands of %v it had %.2f of the cores", lasts, share)
		}
	}
}

func TestRandomFaultsBesideAnotherUserLoseNothing(t *testing.T) {
	for seed := *firstSeed / 10; seed < (*firstSeed+*seeds)/10; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := mixedWorld(t, seed)
			w.withRival(time.Second + w.upTo(3*time.Second)).start().wantToSurviveFaults()
		})
	}
}
