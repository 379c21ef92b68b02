package request

import (
	"time"

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
)

// maxEvents is how many events wait for a job's loop before their senders do.
const maxEvents = 64

// loop is the one goroutine that touches a job's decide.Manager and ledger, which therefore need no lock.
// During a run it must never wait: not for the disk, a stream or another loop. Only those who hold the job may call it.
type loop struct {
	events chan func()
	// reads change nothing, and so need no flush.
	reads chan func()
	// stopped belongs to the loop, which closes over when it has ended.
	stopped bool
	over    chan struct{}
}

func newLoop() *loop {
	return &loop{events: make(chan func(), maxEvents), reads: make(chan func()), over: make(chan struct{})}
}

func (l *loop) run(manager *decide.Manager) {
	defer close(l.over)
	timer, armed := time.NewTimer(decide.Never), decide.Never
	defer timer.Stop()
	for !l.stopped {
		select {
		case read := <-l.reads:
			read()
			continue
		case event := <-l.events:
			event()
			for range len(l.events) {
				(<-l.events)()
			}
		case <-timer.C:
			armed = decide.Never
		}
		if wake := manager.Flush(); wake != armed {
			armed = wake
			timer.Reset(wake - base.Now())
		}
	}
}

// stop comes after the events that were posted before.
func (l *loop) stop() {
	l.post(func() { l.stopped = true })
	<-l.over
}

// post has the loop run an event, and does not wait for that.
func (l *loop) post(event func()) { l.events <- event }

// ask posts a request, and waits until that has called done.
func (l *loop) ask(request func(done func(error))) error {
	outcome := make(chan error, 1)
	l.post(func() { request(func(err error) { outcome <- err }) })
	return <-outcome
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
