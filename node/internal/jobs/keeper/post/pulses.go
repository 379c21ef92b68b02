package post

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/jobs/keeper/pulse"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
)

const (
	maxPulseMessage = 256
	// firstRedial is short, since a refused connection shows that a keeper is pledged only if it comes while its promise still holds.
	firstRedial = 25 * time.Millisecond
	// The pause between two searches for a peer that does not answer doubles.
	firstLocatePause = 2 * time.Second
	lastLocatePause  = 5 * time.Minute
)

// watcher pings one peer, for as many jobs as want that.
type watcher struct {
	jobs int
	peer *wire.Peer
	stop context.CancelFunc
	// moved has the addresses at which the peer was last found, if it had to be looked for.
	moved    []ma.Multiaddr
	answered bool
}

// update changes the table, and sees to it that jobs hear of what follows, now or by the passing of time.
func (o *Office) update(change func(now time.Duration)) {
	o.mu.Lock()
	now := Now()
	change(now)
	changed, next := o.table.Review(now)
	if o.review == nil {
		o.review = time.AfterFunc(math.MaxInt64, func() { o.update(func(time.Duration) {}) })
	}
	if o.scope.Context().Err() == nil {
		o.review.Reset(next - now)
	}
	o.mu.Unlock()
	if changed {
		o.config.Changed()
	}
}

// Rewatch replaces the peers that are pinged for one job. Before must be the after of that job's last call.
func (o *Office) Rewatch(before, after []*wire.Peer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, p := range after {
		id := peer.ID(p.GetId())
		w := o.watchers[id]
		if w == nil {
			ctx, stop := context.WithCancel(o.scope.Context())
			w = &watcher{stop: stop}
			o.watchers[id] = w
			o.table.Watch(id)
			o.scope.Go(func() { o.watch(ctx, id, w) })
			o.scope.Go(func() { o.relocate(ctx, id, w) })
		}
		w.peer = p
		w.jobs++
	}
	for _, p := range before {
		id := peer.ID(p.GetId())
		if o.watchers[id].jobs--; o.watchers[id].jobs == 0 {
			o.watchers[id].stop()
			o.table.Forget(id)
			delete(o.watchers, id)
		}
	}
}

func (o *Office) watch(ctx context.Context, id peer.ID, w *watcher) {
	for pause := time.Duration(0); routine.Sleep(ctx, pause); pause = min(max(2*pause, firstRedial), pulse.Every) {
		err := o.ping(ctx, id, w)
		o.update(func(now time.Duration) {
			if w.answered {
				w.answered, pause = false, 0
			}
			if errors.Is(err, mesh.ErrRefused) && o.watchers[id] == w {
				o.table.Refused(now, id)
			}
		})
	}
}

// ping goes on until an answer is so late that the stream is better opened again.
func (o *Office) ping(ctx context.Context, id peer.ID, w *watcher) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(pulse.PromiseFor, cancel)
	defer silence.Stop()
	o.mu.Lock()
	to := w.peer
	o.mu.Unlock()
	stream, err := o.open(ctx, to, &wire.KeepRequest{Kind: &wire.KeepRequest_Pulses{}})
	if err != nil {
		return err
	}
	defer stream.Close()
	o.scope.Go(func() {
		for mesh.Send(stream, o.table.Ping(Now())) == nil && routine.Sleep(ctx, pulse.Every) { //nolint:revive // the condition does the work
		}
	})
	for pongs := bufio.NewReaderSize(stream, maxPulseMessage); ; {
		pong := &wire.Pong{}
		if err := mesh.Receive(pongs, pong, maxPulseMessage); err != nil {
			return err
		}
		silence.Reset(pulse.PromiseFor)
		o.update(func(now time.Duration) {
			if w.answered = true; o.watchers[id] == w {
				o.table.Ponged(now, id, pong)
			}
		})
	}
}

// relocate looks for a peer that does not answer, since one that restarts may listen elsewhere.
func (o *Office) relocate(ctx context.Context, id peer.ID, w *watcher) {
	for pause := firstLocatePause; routine.Sleep(ctx, pause); {
		if o.Taken(Now(), id) != 0 {
			pause = firstLocatePause
			continue
		}
		pause = min(2*pause, lastLocatePause)
		if found, err := o.config.Peer.Locate(ctx, id); err == nil {
			o.mu.Lock()
			w.moved = found.Addrs
			o.mu.Unlock()
		}
	}
}

// ServePulses answers another peer's pings.
func (o *Office) ServePulses(from peer.ID, stream mesh.Stream) {
	var first *wire.Ping
	for pings := bufio.NewReaderSize(stream, maxPulseMessage); ; {
		ping, deadline := &wire.Ping{}, time.Now().Add(2*pulse.PromiseFor)
		if errors.Join(stream.SetReadDeadline(deadline), stream.SetWriteDeadline(deadline), mesh.Receive(pings, ping, maxPulseMessage)) != nil {
			return
		}
		// Each new life would get a new epoch, and so take memory. A stream comes from one process, which has only one life.
		if first = cmp.Or(first, ping); ping.GetLife() != first.GetLife() {
			return
		}
		var pong *wire.Pong
		o.update(func(now time.Duration) { pong = o.table.Pinged(now, from, ping) })
		if mesh.Send(stream, pong) != nil {
			return
		}
	}
}

// Given is pulse.Table.Given under the lock. With the next five it makes the office a keeper.Pulses.
func (o *Office) Given(now time.Duration, to peer.ID) uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.table.Given(now, to)
}

// Holds reports whether a peer may still count on an epoch of this one's.
func (o *Office) Holds(now time.Duration, epoch uint64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.table.Holds(now, epoch)
}

// Fresh reports whether an epoch has missed at most one ping.
func (o *Office) Fresh(now time.Duration, epoch uint64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.table.Fresh(now, epoch)
}

// Inherited reports whether an epoch is that of an earlier process.
func (o *Office) Inherited(epoch uint64) bool { return o.table.Inherited(epoch) }

// Taken returns the epoch of a watched peer that can be counted on, or 0.
func (o *Office) Taken(now time.Duration, from peer.ID) uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.table.Taken(now, from)
}

// Gone reports whether a watched peer's process has ended, and in which epoch.
func (o *Office) Gone(now time.Duration, id peer.ID) (gone bool, diedIn uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.table.Gone(now, id)
}
