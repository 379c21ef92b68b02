package watch

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// keepTrying is about how long a lost machine is redialled, and outlasts its stay in the overlay's rows. One that comes
// back later makes the fleet grow, which prompts a lookup that finds it.
const keepTrying = 2 * time.Minute

// serveFollower reports whether this machine matches: now, at each change, and as a heartbeat.
func (s *Service) serveFollower(_ peer.ID, stream mesh.Stream) {
	request := new(Follow)
	if receive(stream, request) != nil {
		return
	}
	requirement, err := space.ParseRequirement(request.GetRequirement(), space.DefaultAxes())
	if err != nil {
		return
	}
	ended, tick := hungUp(stream), time.Tick(pollEvery)
	var last Status_State
	var sent time.Time
	for s.leaving.Err() == nil {
		machine := s.fleet.Machine()
		if !requirement.Fits(machine) {
			break // The follower knew this peer before it restarted with other hardware.
		}
		status := &Status{State: Status_STATE_BUSY, Free: machine.Free}
		if request.GetByCapacity() || requirement.Matches(machine) {
			status.State = Status_STATE_MATCHING
		}
		if status.State != last || time.Since(sent) >= heartbeat {
			if send(stream, status) != nil {
				return
			}
			last, sent = status.State, time.Now()
		}
		select {
		case <-tick:
		case <-s.leaving.Done():
		case <-ended:
			return
		}
	}
	if send(stream, &Status{State: Status_STATE_LEAVING}) == nil {
		<-ended // Closing the connection first could lose the message.
	}
}

// A follower keeps track of one machine for a watch.
type follower struct {
	// These belong to the watch's loop.
	match   overlay.Match
	state   State
	present bool
	stop    context.CancelFunc
}

type report struct {
	from  *follower
	state State
	free  space.Amounts
	// last means that the follower has given up.
	last bool
}

// follow reports a machine's states until it has left, or has been lost for long.
func (w *watcher) follow(ctx context.Context, f *follower, to peer.AddrInfo) {
	tell := func(r report) {
		r.from = f
		select {
		case w.reports <- r:
		case <-ctx.Done():
		}
	}
	for pause := firstPause; pause < keepTrying/2; pause *= 2 {
		began := time.Now()
		if w.followOnce(ctx, to, tell) {
			tell(report{state: Left, last: true})
			return
		}
		if time.Since(began) > 2*silence {
			pause = firstPause
		}
		if tell(report{state: Lost}); !routine.Sleep(ctx, pause) {
			return
		}
	}
	tell(report{state: Lost, last: true})
}

// followOnce reports states from one stream, and returns whether the machine said that it was leaving.
func (w *watcher) followOnce(ctx context.Context, to peer.AddrInfo, tell func(report)) (left bool) {
	stream, hangUp, err := w.open(ctx, to, followProtocol)
	if err != nil {
		return false
	}
	defer hangUp()
	if send(stream, &Follow{Requirement: w.query.Requirement.String(), ByCapacity: w.query.ByCapacity}) != nil {
		return false
	}
	for {
		status := new(Status)
		if receive(stream, status) != nil || (space.Machine{Free: status.GetFree()}).Check() != nil {
			return false
		}
		switch status.GetState() {
		case Status_STATE_MATCHING:
			tell(report{state: Matching, free: status.GetFree()})
		case Status_STATE_BUSY:
			tell(report{state: Busy, free: status.GetFree()})
		default:
			return status.GetState() == Status_STATE_LEAVING
		}
	}
}
