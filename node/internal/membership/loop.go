package membership

import (
	"context"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
)

// A loop runs functions one at a time, in the order posted. It is also the
// overlay's clock, so that timers fire on it.
type loop struct {
	ctx    context.Context // ends at stop
	cancel context.CancelFunc
	pace   *Pace
	wake   chan struct{}
	tasks  sync.WaitGroup

	mu     sync.Mutex
	queue  []func()
	timers map[*time.Timer]struct{}
}

func startLoop(pace *Pace) *loop {
	l := &loop{pace: pace, wake: make(chan struct{}, 1), timers: make(map[*time.Timer]struct{})}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.tasks.Go(l.run)
	return l
}

func (l *loop) run() {
	var batch []func()
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.wake:
		}
		l.mu.Lock()
		batch, l.queue = l.queue, batch[:0]
		l.mu.Unlock()
		for _, f := range batch {
			f()
		}
		clear(batch)
	}
}

// post never blocks, so the loop may post to itself. The queue stays short
// because whoever posts for another peer waits for the result.
func (l *loop) post(f func()) {
	l.mu.Lock()
	if l.ctx.Err() == nil {
		l.queue = append(l.queue, f)
	}
	l.mu.Unlock()
	routine.Wake(l.wake)
}

func (l *loop) Now() time.Duration { return l.pace.now() }

func (l *loop) After(d time.Duration, f func()) { l.at(l.Now()+d, f) }

// at posts f once the pace has reached due. A timer that fires before then, after
// a standstill, is set again.
func (l *loop) at(due time.Duration, f func()) {
	if l.Now() >= due {
		l.post(f)
		return
	}
	l.pace.whenMoving(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.ctx.Err() != nil {
			return
		}
		var timer *time.Timer
		timer = time.AfterFunc(due-l.Now(), func() {
			l.mu.Lock()
			delete(l.timers, timer)
			l.mu.Unlock()
			l.at(due, f)
		})
		l.timers[timer] = struct{}{}
	})
}

// stop drops whatever has not run yet.
func (l *loop) stop() {
	l.cancel()
	l.tasks.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	for timer := range l.timers {
		timer.Stop()
	}
}

// await runs begin on the loop and waits for it to call done, then or later.
// If ctx ends first, the function that begin returned, if any, is run.
func await[T any](ctx context.Context, l *loop, begin func(done func(T, error)) (cancel func())) (T, error) {
	type result struct {
		value T
		err   error
	}
	results := make(chan result, 1)
	var cancel func() // belongs to the loop
	l.post(func() { cancel = begin(func(value T, err error) { results <- result{value, err} }) })
	var none T
	select {
	case r := <-results:
		return r.value, r.err
	case <-l.ctx.Done():
		return none, mesh.ErrClosed
	case <-ctx.Done():
		l.post(func() {
			if cancel != nil {
				cancel()
			}
		})
		return none, ctx.Err()
	}
}

// read runs f on the loop and returns its results.
func read[T any](ctx context.Context, l *loop, f func() (T, error)) (T, error) {
	return await(ctx, l, func(done func(T, error)) func() {
		done(f())
		return nil
	})
}
