package duty

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/presence"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/node/internal/rpc"
)

// lookForOwnerEvery bounds how long commands run on after the owner has come back.
const lookForOwnerEvery = time.Second

// An OwnerWatch keeps a peer off duty until its machine has been left alone for a time. It runs nothing while that time is 0.
type OwnerWatch struct {
	State *State
	Log   *slog.Logger
	// Evict stops the peer's commands, and counts them.
	Evict func() int
	// Life ends when the peer closes, which then waits for Tasks.
	Life  context.Context
	Tasks *sync.WaitGroup

	mu       sync.Mutex
	whenIdle time.Duration
	owner    presence.Owner
	// stop is set while the machine is watched.
	stop context.CancelFunc
}

// LastSign is the last sign that someone was using the machine.
func (w *OwnerWatch) LastSign() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.owner.LastSign()
}

// Prepare does what can fail, so that a reload can check every setting before it changes any.
func (w *OwnerWatch) Prepare(whenIdle time.Duration) (apply func(), err error) {
	var sensor *presence.Sensor
	if whenIdle > 0 {
		if sensor, err = presence.NewSensor(); err != nil {
			return nil, rpc.Invalidf("--when-idle: %w", err)
		}
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		switch w.whenIdle = whenIdle; {
		case whenIdle > 0 && w.stop == nil:
			w.watchOwner(sensor)
		case whenIdle == 0 && w.stop != nil:
			w.stop()
			w.stop = nil
		}
		w.reviewOwner()
	}, nil
}

// watchOwner, like reviewOwner, needs the watch's lock.
func (w *OwnerWatch) watchOwner(sensor *presence.Sensor) {
	ctx, stop := context.WithCancel(w.Life)
	w.owner, w.stop = presence.NewOwner(tier.Now()), stop
	w.Log.Info("taking work only once the machine has been left alone", "for", w.whenIdle.String(), "watching", strings.Join(sensor.Watches, ", "))
	if !sensor.SeesDesktop {
		w.Log.Warn("there is no logind here, so --when-idle may not notice someone who uses only a graphical session")
	}
	w.Tasks.Go(func() {
		for routine.Sleep(ctx, lookForOwnerEvery) {
			signs := sensor.Look(ctx)
			w.mu.Lock()
			if ctx.Err() == nil {
				w.heed(signs)
			}
			w.mu.Unlock()
		}
	})
}

// heed evicts only on a sign of the owner, so a reload that asks for more idleness costs no running command.
func (w *OwnerWatch) heed(signs []presence.Sign) {
	for _, sign := range signs {
		w.owner.Seen(tier.Now(), sign)
	}
	if w.reviewOwner(); len(signs) == 0 {
		return
	}
	if stopped := w.Evict(); stopped > 0 {
		w.Log.Info("the owner is back; stopping the commands, which will run again", "sign", signs[0].What, "commands", stopped)
	}
}

func (w *OwnerWatch) reviewOwner() {
	inUse := w.whenIdle > 0 && !w.owner.Away(tier.Now(), w.whenIdle)
	switch changed := w.State.SetInUse(inUse); {
	case changed && inUse:
		w.Log.Info("the machine is in use; taking no work", "sign", w.owner.LastSign())
	case changed && w.whenIdle > 0:
		w.Log.Info("the machine has been left alone", "for", w.whenIdle.String())
	}
}
