// Package routine has what goroutines share: a way to end them together, to sleep, and to wake one.
package routine

import (
	"context"
	"sync"
	"time"
)

// A Scope owns goroutines: Stop cancels them and waits.
type Scope struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.Mutex
	running sync.WaitGroup
}

// NewScope returns a scope that runs until Stop.
func NewScope() *Scope {
	ctx, cancel := context.WithCancel(context.Background())
	return &Scope{ctx: ctx, cancel: cancel}
}

// Context ends at Stop.
func (s *Scope) Context() context.Context { return s.ctx }

// Go runs f on a new goroutine, unless the scope has stopped.
func (s *Scope) Go(f func()) (started bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.running.Go(f)
	return true
}

// Stop must not be called from one of the scope's goroutines.
func (s *Scope) Stop() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
}

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Offer leaves a value in a channel of one, unless one waits there already.
func Offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

// Wake is Offer for a channel that only says that there is something to do.
func Wake(c chan<- struct{}) { Offer(c, struct{}{}) }
