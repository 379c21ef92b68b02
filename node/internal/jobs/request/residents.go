package request

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
)

// handOnPatience bounds the wait of a draining peer for others to take its seats.
const handOnPatience = 5 * time.Second

// holdForWork keeps a job open, and Close waiting. It does nothing for a job that nobody holds any more.
func (s *Service) holdForWork(id string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[id].closed != nil {
		return func() {}
	}
	s.open[id].users++
	s.working++
	return func() {
		s.release(id)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.working--
		s.rested.Broadcast()
	}
}

// addResident is called on the job's loop, as is removeResident.
func (s *Service) addResident(o *opened) {
	release := s.holdForWork(o.ID)
	s.residence.Lock()
	defer s.residence.Unlock()
	s.residents[o], o.resident = release, true
	// What changed since the flush began was not announced to this job.
	o.loop.nudge()
}

func (s *Service) removeResident(o *opened) {
	s.residence.Lock()
	defer s.residence.Unlock()
	// The last release closes the job, which waits for its loop.
	go s.residents[o]()
	delete(s.residents, o)
	o.resident = false
}

func (s *Service) nudgeResidents() {
	s.residence.Lock()
	defer s.residence.Unlock()
	for o := range s.residents {
		o.loop.nudge()
	}
}

// SetDrained makes the peer take no seat in other peers' jobs, and ask to be replaced in those that it has, or ends that.
func (s *Service) SetDrained(drained bool) {
	s.drained.Store(drained)
	s.nudgeResidents()
}

// SetKeepSize replaces that of the Config.
func (s *Service) SetKeepSize(bytes int64) {
	s.copies.limit.Store(bytes)
	s.nudgeResidents()
}

// Leave takes no more seats, and returns once those of unfinished jobs have been handed on, or that has taken too long.
func (s *Service) Leave(ctx context.Context) {
	s.leaving.Store(true)
	s.nudgeResidents()
	s.residence.Lock()
	residents := slices.Collect(maps.Keys(s.residents))
	s.residence.Unlock()
	ctx, cancel := context.WithTimeout(ctx, handOnPatience)
	defer cancel()
	for _, o := range residents {
		for o.handingOn() && routine.Sleep(ctx, wire.Linger) { //nolint:revive // the condition does the work
		}
	}
}

// handingOn may be called by one who does not hold the job.
func (o *opened) handingOn() (is bool) {
	o.loop.glimpse(func() { is = o.keeper.HandingOn() })
	return is
}

// Close stops every job. A durable peer leaves their commands running, to be collected by another keeper or after its restart.
func (s *Service) Close() error {
	s.scope.Stop()
	s.nudgeResidents()
	s.mu.Lock()
	for s.working > 0 {
		s.rested.Wait()
	}
	s.mu.Unlock()
	s.office.Close()
	return nil
}
