package request

import (
	"context"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/keeper/post"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/routine"
)

// maxEvents is how many events wait for a job's loop before their senders do.
const maxEvents = 64

// loop is the one goroutine that touches a job's keeper, manager and ledger, which therefore need no lock. It must never wait: not
// for the disk, a stream or another loop. It renews the job's leases, so a wait here would pause the job's commands.
//
// Only those who hold the job open may post to it or read on it. Once it has stopped they could wait for ever; glimpse and nudge
// are for the others.
type loop struct {
	events chan func()
	// reads change nothing, and so need no flush.
	reads  chan func()
	nudges chan struct{}
	over   chan struct{}

	// The rest belongs to the loop.
	now     time.Duration
	flushed []chan struct{}
	stopped bool
}

func newLoop() *loop {
	return &loop{
		events: make(chan func(), maxEvents), reads: make(chan func()), nudges: make(chan struct{}, 1), over: make(chan struct{}), now: post.Now(),
	}
}

// clock returns the time at which this turn of the loop began. A flush asks for the time dozens of times.
func (l *loop) clock() time.Duration { return l.now }

func (l *loop) run(flush func() (wake time.Duration)) {
	defer close(l.over)
	timer, armed := time.NewTimer(decide.Never), decide.Never
	defer timer.Stop()
	for {
		select {
		case read := <-l.reads:
			read()
			continue
		case event := <-l.events:
			// The time is read after the count, so that no event is judged by a time before it came about.
			waiting := len(l.events)
			l.now = post.Now()
			event()
			for range waiting {
				(<-l.events)()
			}
		case <-l.nudges:
			l.now = post.Now()
		case <-timer.C:
			l.now, armed = post.Now(), decide.Never
		}
		if l.stopped {
			return
		}
		if wake := flush(); wake != armed {
			armed = wake
			timer.Reset(wake - l.now)
		}
		for _, flushed := range l.flushed {
			close(flushed)
		}
		l.flushed = nil
	}
}

// stop comes after the events that were posted before.
func (l *loop) stop() {
	l.post(func() { l.stopped = true })
	<-l.over
}

// nudge asks for a flush. It never waits, and anyone may call it.
func (l *loop) nudge() {
	routine.Wake(l.nudges)
}

// post has the loop run an event, and does not wait for that.
func (l *loop) post(event func()) { l.events <- event }

// do runs an event, and waits for the flush that follows it.
func (l *loop) do(event func()) {
	flushed := make(chan struct{})
	l.post(func() {
		event()
		l.flushed = append(l.flushed, flushed)
	})
	<-flushed
}

// ask posts a request, and waits until that has called done.
func (l *loop) ask(request func(done func(error))) error {
	return l.askWithin(context.Background(), request)
}

// askWithin leaves the request to end by itself if ctx ends first. What the request writes must then not be read.
func (l *loop) askWithin(ctx context.Context, request func(done func(error))) error {
	outcome := make(chan error, 1)
	l.post(func() { request(func(err error) { outcome <- err }) })
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// read runs look on the loop, and waits for it.
func (l *loop) read(look func()) {
	done := make(chan struct{})
	l.reads <- func() {
		look()
		close(done)
	}
	<-done
}

// glimpse is read for those who do not hold the job. Once the loop has ended it does nothing.
func (l *loop) glimpse(look func()) {
	done := make(chan struct{})
	select {
	case l.reads <- func() { look(); close(done) }:
		<-done
	case <-l.over:
	}
}
