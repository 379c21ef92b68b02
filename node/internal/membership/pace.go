package membership

import (
	"context"
	"sync"
	"time"
)

// callsInFlight is how many calls a peer with a Pace of its own may have in flight. It is seldom reached.
const callsInFlight = 1024

// A Pace bounds the calls that its members have in flight, and keeps their
// time. That time stands still while any call waits for its turn.
//
// This is what lets hundreds of peers share a few cores. On the wall clock a
// starved process takes its own slowness for dead peers, and the retries and
// repairs that follow starve it further.
type Pace struct {
	turns chan struct{}

	mu      sync.Mutex
	origin  time.Time // moves forward by each standstill
	waiting int
	stopped time.Time // when the present standstill began
	resumed []func()  // to run when it ends
}

// NewPace returns a pace that lets so many calls be in flight.
func NewPace(width int) *Pace { return &Pace{turns: make(chan struct{}, width), origin: time.Now()} }

func (p *Pace) now() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting > 0 {
		return p.stopped.Sub(p.origin)
	}
	return time.Since(p.origin)
}

// enter waits for a turn, which leave gives back.
func (p *Pace) enter(ctx context.Context) error {
	select {
	case p.turns <- struct{}{}:
		return nil
	default:
	}
	p.stop()
	defer p.resume()
	select {
	case p.turns <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Pace) leave() { <-p.turns }

func (p *Pace) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting++; p.waiting == 1 {
		p.stopped = time.Now()
	}
}

func (p *Pace) resume() {
	var resumed []func()
	p.mu.Lock()
	if p.waiting--; p.waiting == 0 {
		p.origin = p.origin.Add(time.Since(p.stopped))
		resumed, p.resumed = p.resumed, nil
	}
	p.mu.Unlock()
	for _, f := range resumed {
		f()
	}
}

// whenMoving runs f now, or when the present standstill ends.
func (p *Pace) whenMoving(f func()) {
	p.mu.Lock()
	still := p.waiting > 0
	if still {
		p.resumed = append(p.resumed, f)
	}
	p.mu.Unlock()
	if !still {
		f()
	}
}
