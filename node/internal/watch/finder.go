package watch

import (
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/overlay"
)

const (
	firstPause = 250 * time.Millisecond
	lastPause  = 30 * time.Second
	// arrivalsWait is how long to wait for announced arrivals to account for growth in the fleet. Growth beyond them is
	// a machine that came unannounced, and prompts a lookup.
	arrivalsWait = 3 * time.Second
	// maxMisses is how many lookups may miss an announced arrival. It takes a moment to show in
	// every table, and one that refuses the submitter never shows.
	maxMisses = 6
)

// A finder decides when a lookup is worth repeating.
type finder struct {
	*Service
	query Query

	awaited     map[overlay.ID]int // announced machines that fit, with the lookups left to find each
	size        int                // of the fleet, as last heard; 0 before that
	unexplained int                // growth less arrivals, since the two were last compared
	pause       time.Duration      // before the next lookup that nothing new has prompted
	rested      time.Time          // no lookup starts sooner
	due         time.Time          // of the next lookup, if one is
	timer       *time.Timer
}

// runFinder calls found with the machines that fit, at first and whenever there may be new ones.
func (s *Service) runFinder(ctx context.Context, q Query, found func([]overlay.Match) error) error {
	var hearing sync.WaitGroup
	defer hearing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	news := make(chan *News, inboxSize)
	hearing.Go(func() { s.hear(ctx, news) })

	// The first news prompts the first lookup, so that no arrival falls between the two.
	f := &finder{Service: s, query: q, awaited: map[overlay.ID]int{}, timer: time.NewTimer(arrivalsWait)}
	var arrivalsDue <-chan time.Time
	for first := true; ; {
		select {
		case n := <-news:
			if f.note(n) && arrivalsDue == nil {
				arrivalsDue = time.After(arrivalsWait)
			}
		case <-arrivalsDue:
			if f.unexplained > 0 {
				f.lookIn(0)
			}
			arrivalsDue, f.unexplained = nil, 0
		case <-f.timer.C:
			matches, err := f.look(ctx)
			if err != nil && first {
				return err
			}
			if err := found(matches); err != nil {
				return err
			}
			first = false
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// note takes in news, and reports whether growth and arrivals must be compared after arrivalsWait. Nil means that news
// may have been missed.
func (f *finder) note(n *News) bool {
	if n == nil {
		f.size = 0
		f.lookIn(0)
		return false
	}
	if arrival := n.GetArrival(); arrival != nil {
		f.unexplained--
		if f.query.Requirement.Fits(arrival.machine()) && len(f.awaited) < MaxMachines {
			f.awaited[overlay.ID(arrival.GetId())], f.pause = maxMisses, 0
			f.lookIn(0)
		}
		return true
	}
	growth := int(n.GetFleet()) - f.size
	first := f.size == 0
	if f.size += growth; first || growth <= 0 {
		return false
	}
	f.unexplained += growth
	return true
}

// lookIn brings the next lookup forward to at most that long from now.
func (f *finder) lookIn(d time.Duration) {
	at := time.Now().Add(max(d, time.Until(f.rested)))
	if f.due.IsZero() || at.Before(f.due) {
		f.due = at
		f.timer.Reset(time.Until(at))
	}
}

func (f *finder) look(ctx context.Context) ([]overlay.Match, error) {
	began := time.Now()
	result, err := f.fleet.Lookup(ctx, overlay.Query{
		Requirement: f.query.Requirement, Submitter: f.query.Submitter, ByCapacity: true, Count: MaxMachines + 1,
	})
	// However many arrive, looking takes a small share of the time.
	f.due, f.rested = time.Time{}, time.Now().Add(min(max(2*time.Since(began), firstPause), arrivalsWait))
	for _, match := range result.Matches {
		delete(f.awaited, match.Contact.ID)
	}
	for id := range f.awaited {
		if f.awaited[id]--; f.awaited[id] == 0 {
			delete(f.awaited, id)
		}
	}
	if result.Complete && len(f.awaited) == 0 {
		f.pause = 0
	} else {
		f.pause = min(max(2*f.pause, firstPause), lastPause)
		f.lookIn(f.pause)
	}
	return result.Matches, err
}

// hear keeps a stream of news open: with this peer itself, or for a visitor with some member.
func (s *Service) hear(ctx context.Context, news chan<- *News) {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		for _, source := range s.newsSources(ctx) {
			began := time.Now()
			if s.hearFrom(ctx, source, news); time.Since(began) > 2*silence {
				pause = firstPause
			}
		}
		if !routine.Sleep(ctx, pause) {
			return
		}
	}
}

func (s *Service) newsSources(ctx context.Context) []peer.AddrInfo {
	if s.fleet.Size() > 0 {
		return []peer.AddrInfo{{ID: s.mesh.ID()}}
	}
	sources := s.otherListeners(ctx, 1)
	result, _ := s.fleet.Lookup(ctx, overlay.Query{Count: 2}) // A failure finds none.
	for _, match := range result.Matches {
		sources = append(sources, membership.AddrInfo(match.Contact))
	}
	return sources
}

func (s *Service) hearFrom(ctx context.Context, source peer.AddrInfo, news chan<- *News) {
	stream, hangUp, err := s.open(ctx, source, newsProtocol)
	if err != nil {
		return
	}
	defer hangUp()
	for gap := true; ; gap = false {
		n := new(News)
		if receive(stream, n) != nil || n.GetArrival() != nil && !n.GetArrival().valid() {
			return
		}
		batch := []*News{n}
		if gap {
			batch = []*News{nil, n}
		}
		for _, n := range batch {
			select {
			case news <- n:
			case <-ctx.Done():
				return
			}
		}
	}
}
