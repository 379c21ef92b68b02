package node

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/presence"
)

// lookForOwnerEvery bounds how long commands run on after the owner has come back.
const lookForOwnerEvery = time.Second

// ownerWatch carries out [Config.WhenIdle]. It runs nothing while that is 0.
type ownerWatch struct {
	mu       sync.Mutex
	whenIdle time.Duration
	owner    presence.Owner
	// stop is set while the machine is watched.
	stop context.CancelFunc
}

func (w *ownerWatch) lastSign() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.owner.LastSign()
}

func (n *Node) startOwnerWatch(context.Context) error {
	if n.role != rolePeer {
		return nil
	}
	apply, err := n.prepareWhenIdle(n.settings.WhenIdle)
	if err == nil {
		apply()
	}
	return err
}

// prepareWhenIdle does what can fail, so that a reload can check every setting before it changes any.
func (n *Node) prepareWhenIdle(whenIdle time.Duration) (apply func(), err error) {
	var sensor *presence.Sensor
	if whenIdle > 0 {
		if sensor, err = presence.NewSensor(); err != nil {
			return nil, invalidf("--when-idle: %w", err)
		}
	}
	return func() {
		w := &n.ownerWatch
		w.mu.Lock()
		defer w.mu.Unlock()
		switch w.whenIdle = whenIdle; {
		case whenIdle > 0 && w.stop == nil:
			n.watchOwner(sensor)
		case whenIdle == 0 && w.stop != nil:
			w.stop()
			w.stop = nil
		}
		n.reviewOwner()
	}, nil
}

// watchOwner, like reviewOwner, needs the watch's lock.
func (n *Node) watchOwner(sensor *presence.Sensor) {
	w := &n.ownerWatch
	ctx, stop := context.WithCancel(n.ctx)
	w.owner, w.stop = presence.NewOwner(base.Now()), stop
	n.log.Info("taking work only once the machine has been left alone", "for", w.whenIdle.String(), "watching", strings.Join(sensor.Watches, ", "))
	if !sensor.SeesDesktop {
		n.log.Warn("there is no logind here, so --when-idle may not notice someone who uses only a graphical session")
	}
	n.tasks.Go(func() {
		for base.Sleep(ctx, lookForOwnerEvery) {
			signs := sensor.Look(ctx)
			w.mu.Lock()
			if ctx.Err() == nil {
				n.heed(signs)
			}
			w.mu.Unlock()
		}
	})
}

// heed evicts only on a sign of the owner, so a reload that asks for more idleness costs no running command.
func (n *Node) heed(signs []presence.Sign) {
	for _, sign := range signs {
		n.ownerWatch.owner.Seen(base.Now(), sign)
	}
	if n.reviewOwner(); len(signs) == 0 {
		return
	}
	if stopped := n.tiers.worker.Evict(); stopped > 0 {
		n.log.Info("the owner is back; stopping the commands, which will run again", "sign", signs[0].What, "commands", stopped)
	}
}

func (n *Node) reviewOwner() {
	w := &n.ownerWatch
	inUse := w.whenIdle > 0 && !w.owner.Away(base.Now(), w.whenIdle)
	switch changed := n.setInUse(inUse); {
	case changed && inUse:
		n.log.Info("the machine is in use; taking no work", "sign", w.owner.LastSign())
	case changed && w.whenIdle > 0:
		n.log.Info("the machine has been left alone", "for", w.whenIdle.String())
	}
}
