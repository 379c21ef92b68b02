package lineup

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

var noSlot = wire.Waitingf(wire.Waiting_BUSY, "no slot is free")

// desk stands for jobs that ask whether they are called only when they are woken, or when they were told to.
type desk struct {
	Lineup
	now    time.Duration
	asking map[*Place]time.Duration
	called []*Place
}

func (d *desk) join(ticket Ticket) (p *Place) {
	if d.asking == nil {
		d.asking = map[*Place]time.Duration{}
	}
	ticket.Wake = func() { d.asking[p] = 0 }
	p = d.Join(d.now, ticket, Waiting)
	d.asking[p] = 0
	d.pass(0)
	return p
}

func (d *desk) pass(elapsed time.Duration) {
	d.now += elapsed
	for again := true; again; {
		again = false
		for p, at := range d.asking {
			if at > d.now || p.stage != Waiting {
				continue
			}
			var called bool
			if called, d.asking[p] = p.Call(d.now); called {
				d.called, again = append(d.called, p), true
			}
		}
	}
}

func (d *desk) report(p *Place, stage Stage) {
	p.Report(stage, map[Stage]*wire.Waiting{Blocked: noSlot}[stage])
	d.pass(0)
}

func TestOnlyTheFrontIsWorkedOnAndTheRestSayWhatItWaitsFor(t *testing.T) {
	d := &desk{}
	var last *Place
	for i := range 500 {
		if last = d.join(Ticket{Kind: "gpu", Submitted: int64(i)}); last.stage == Starting {
			d.report(last, Blocked)
		}
	}
	if why := last.Reason(); len(d.called) != Front || why.GetReason() != wire.Waiting_BUSY || !strings.HasPrefix(why.GetDetail(), "no slot is free; 499 jobs") {
		t.Errorf("%d were called, and the last waits for {%v}", len(d.called), why)
	}
	if other := d.join(Ticket{Kind: "cpu", Submitted: 500}); other.stage != Starting {
		t.Error("a job that needs something else waits")
	}
	if urgent := d.join(Ticket{Kind: "gpu", Submitted: 501, Urgent: true}); urgent.stage != Starting {
		t.Error("a job that nodes may hold something of waits")
	}
}

func TestJobsThatAreTakenUpInAnyOrderAreCalledOneAtATimeInOrderOfSubmission(t *testing.T) {
	for seed := range uint64(20) {
		d, random := &desk{}, rand.New(rand.NewPCG(seed, 0))
		for _, i := range random.Perm(100) {
			d.join(Ticket{Submitted: int64(i), Resumed: true})
			d.pass(gathers / 2)
		}
		for steps := 0; len(d.called) < 100; steps++ {
			if steps > 10_000 {
				t.Fatalf("seed %d: only %d were called", seed, len(d.called))
			}
			d.pass(time.Millisecond)
			unsettled := slices.DeleteFunc(slices.Clone(d.called), func(p *Place) bool { return p.stage != Starting })
			front := slices.DeleteFunc(slices.Clone(d.called), func(p *Place) bool { return p.stage > Blocked })
			switch {
			case len(unsettled) > 1 || len(front) > Front:
				t.Fatalf("seed %d: %d are starting, of %d at the front", seed, len(unsettled), len(front))
			case len(unsettled) == 1:
				d.report(unsettled[0], []Stage{Blocked, Moving}[random.IntN(2)])
			case len(front) > 0 && random.IntN(4) == 0:
				d.report(front[random.IntN(len(front))], Moving)
			}
		}
		if !slices.IsSortedFunc(d.called, func(a, b *Place) int { return int(a.Submitted - b.Submitted) }) {
			t.Errorf("seed %d: the order is shuffled", seed)
		}
		for _, p := range d.called {
			d.Leave(p)
		}
		if len(d.lines) > 0 {
			t.Errorf("seed %d: a line is left", seed)
		}
	}
}

func TestAJobThatNeverSettlesHoldsUpTheNextOnlyBriefly(t *testing.T) {
	d := &desk{}
	d.join(Ticket{Resumed: true})
	d.join(Ticket{Submitted: 1, Resumed: true})
	if d.pass(gathers); len(d.called) != 1 {
		t.Fatalf("%d were called at first", len(d.called))
	}
	if d.pass(settles); len(d.called) != 2 {
		t.Errorf("%d were called in the end", len(d.called))
	}
}

func TestJobsThatWaitForTheirNextTurnAreBounded(t *testing.T) {
	d := &desk{}
	for i := range 2 * mostStalled {
		if p := d.join(Ticket{Submitted: int64(i)}); p.stage == Starting {
			d.report(p, Stalled)
		}
	}
	before := len(d.called)
	d.Leave(d.called[0])
	if d.pass(0); before != mostStalled || len(d.called) <= before {
		t.Errorf("%d were called, and %d once one had ended", before, len(d.called))
	}
}

func TestABacklogIsCalledOneAtATimeEvenWhenNoJobIsBlockedAnyMore(t *testing.T) {
	d := &desk{}
	for i := range 3 * Front {
		if p := d.join(Ticket{Submitted: int64(i)}); p.stage == Starting {
			d.report(p, Blocked)
		}
	}
	for _, p := range d.called[:Front] {
		d.report(p, Moving)
	}
	for want := Front + 1; want < 3*Front; want++ {
		if len(d.called) != want {
			t.Fatalf("%d were called, want %d", len(d.called), want)
		}
		d.report(d.called[want-1], Moving)
	}
}

func TestAHigherPriorityIsCalledPastAFullFrontAndALowerOneLast(t *testing.T) {
	d := &desk{}
	low := d.join(Ticket{Priority: -1, Resumed: true})
	for i := range 3 * Front {
		if p := d.join(Ticket{Submitted: int64(1 + i)}); p.stage == Starting {
			d.report(p, Blocked)
		}
	}
	d.pass(gathers)
	high := d.join(Ticket{Priority: 1, Submitted: 100})
	if high.stage != Starting {
		t.Fatalf("it waits: %v", high.Reason())
	}
	for i := range 3*Front + 2 {
		d.report(d.called[i], Moving)
	}
	if d.called[len(d.called)-1] != low {
		t.Errorf("of %d that were called, the lowest was number %d", len(d.called), 1+slices.Index(d.called, low))
	}
}

func TestEverHigherPrioritiesAreBoundedToo(t *testing.T) {
	d := &desk{}
	var last *Place
	for i := range 500 {
		if last = d.join(Ticket{Priority: i, Submitted: int64(i)}); last.stage == Starting {
			d.report(last, Blocked)
		}
	}
	before := len(d.called)
	if d.report(d.called[0], Moving); before != mostCalled || last.stage != Starting {
		t.Errorf("%d were called, and then the highest is at stage %d", before, last.stage)
	}
}
