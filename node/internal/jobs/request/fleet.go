package request

import (
	"context"
	"sync"

	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
)

const (
	// maxGreetingBytes keeps a large job from being copied for a thousand nodes at once, and so reaching none in time.
	maxGreetingBytes = 2 * wire.MaxJobSize
	// maxHeard is how many messages of one stream make one event.
	maxHeard = 64
)

// fleet is the decide.Fleet of one run. Its goroutines do the waiting, and post each outcome to the loop.
type fleet struct {
	peer *tier.Peer
	// job is as this peer sends it out.
	job        *spec.Job
	opened     *opened
	loop       *loop
	goroutines *routine.Scope
	// greetings has an entry for each copy of the job that is on its way to a node.
	greetings chan struct{}
	ended     chan struct{}
	// lasting has the goroutines that outlive the run, and end with the service.
	lasting *routine.Scope
	offers  offers
	history func() *History
}

// beginRun holds the job open until the run has ended, and its goroutines with it.
func (o *opened) beginRun(signed *spec.Job) decide.Fleet {
	s := o.service
	f := &fleet{
		peer: s.peer, job: signed.LedBy(s.peer.Mesh.ID()), opened: o, loop: o.loop, goroutines: routine.NewScope(), lasting: s.scope,
		greetings: make(chan struct{}, maxGreetingBytes/len(signed.Signed.GetBody())), ended: make(chan struct{}),
	}
	o.fleet, f.history = f, sync.OnceValue(func() *History { return s.History(signed) })
	release := s.holdForWork(o.ID)
	stopSharing, stopMending := f.shareProducts(), f.shareMended()
	go func() {
		<-f.ended
		stopSharing()
		stopMending()
		f.goroutines.Stop()
		o.settle()
		release()
	}()
	return f
}

func (f *fleet) End() { close(f.ended) }

// line is what the streams to nodes and to service managers share. It has nothing to do with jobs that wait in line.
type line struct {
	fleet  *fleet
	ctx    context.Context
	hangUp context.CancelFunc
	// link belongs to the loop, and is nil until the peer has answered.
	link *wire.Link
}

func (f *fleet) newLine() line {
	ctx, cancel := context.WithCancel(f.goroutines.Context())
	return line{fleet: f, ctx: ctx, hangUp: cancel}
}

func (l *line) HangUp() { l.hangUp() }

// inBatches posts the messages that arrived together as one event, so that the job acts on them once.
func inBatches[Message any](to *loop, heard func(Message)) (handle func(message Message, last bool), flush func()) {
	var gathered []Message
	flush = func() {
		if batch := gathered; len(batch) > 0 {
			gathered = nil
			to.post(func() {
				for _, message := range batch {
					heard(message)
				}
			})
		}
	}
	return func(message Message, last bool) {
		if gathered = append(gathered, message); last || len(gathered) == maxHeard {
			flush()
		}
	}, flush
}
