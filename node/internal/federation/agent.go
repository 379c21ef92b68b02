package federation

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/gossip"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// A seatKey names one Ambassador: its peer, and the hall, a random number that tells it from that peer's others.
type seatKey struct {
	ambassador peer.ID
	hall       uint64
}

// A seat is an agent's place at one ambassador's tenders. It lasts as long as the ambassador's stream, and its
// contracts that have not started end with it, so a dead ambassador leaves nothing in the queue.
type seat struct {
	Terms
	announcements chan *Announcement
	// inputsBy is when the inputs will have come, once there is a contract to fetch them for.
	inputsBy time.Time
}

// Started tells the agent that a subtask has begun here.
func (s *Service) Started(key job.Key, subtask int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := s.find(key, subtask); at >= 0 {
		s.queue[at].started = time.Now()
	}
}

// Ended tells the agent that a subtask runs here no more.
func (s *Service) Ended(key job.Key, subtask int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := s.find(key, subtask); at >= 0 {
		s.queue = slices.Delete(s.queue, at, at+1)
	}
}

func (s *Service) find(key job.Key, subtask int) int {
	return slices.IndexFunc(s.queue, func(c *contract) bool { return c.subtask == subtask && c.seat.Job == key })
}

// hear passes an announcement to the seat that its author gave this agent, if there is one.
func (s *Service) hear(author peer.ID, data []byte) {
	announcement, _ := parseAnnouncement(data)
	s.mu.Lock()
	defer s.mu.Unlock()
	if seat := s.seats[seatKey{author, announcement.GetHall()}]; seat != nil {
		select {
		case seat.announcements <- announcement:
		default: // An ambassador waits for an answer before it announces again.
		}
	}
}

func (s *Service) serveAmbassador(from peer.ID, stream mesh.Stream) {
	summons := new(Summons)
	_ = stream.SetReadDeadline(time.Now().Add(streamTimeout))
	if mesh.Receive(stream, summons, gossip.MaxMessage) != nil {
		return
	}
	key := seatKey{from, summons.GetHall()}
	seat, err := s.takeSeat(key, summons)
	if err != nil {
		_ = send(stream, &Answer{Kind: &Answer_Refusal{err.Error()}})
		return
	}
	defer s.leaveSeat(key, seat)
	topic, err := s.join(s.Federation)
	if err != nil {
		return
	}
	defer topic.Leave()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	awards := make(chan *Award)
	go func() { defer cancel(); receiveAll(ctx, stream, awards) }()
	// An award that comes too early blocks receiveAll, which then cannot see the stream end. So this wait has a
	// timeout.
	meeting, met := context.WithTimeout(ctx, streamTimeout)
	defer met()
	if send(stream, new(Answer)) == nil && topic.Meet(meeting, from) == nil {
		s.attend(seat, stream, awards)
	}
}

func (s *Service) takeSeat(key seatKey, summons *Summons) (*seat, error) {
	requirement, err := space.ParseRequirement(summons.GetRequirement(), space.DefaultAxes())
	seat := &seat{announcements: make(chan *Announcement, 2), Terms: Terms{
		Federation: summons.GetFederation(), Job: job.Key(summons.GetJob()), Submitter: peer.ID(summons.GetSubmitter()),
		Requirement: requirement, InputBytes: summons.GetInputBytes(),
	}}
	switch {
	case err != nil || !isTime(seat.InputBytes):
		return nil, errors.New("the summons is malformed")
	case seat.Federation != s.Federation:
		return nil, errors.New("it is in another federation")
	case s.Entrusts != nil && !s.Entrusts(key.ambassador, seat.Submitter):
		return nil, errors.New("the ambassador may not act for that submitter")
	}
	if _, err := s.Offer(seat.Terms); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.seats[key] != nil: // It replaces a seat whose broken stream has not been noticed yet.
	case len(s.seats) >= MaxSeats:
		return nil, fmt.Errorf("it is at its limit of %d tenders", MaxSeats)
	case s.seatsOf(key.ambassador) >= maxSeatsPerPeer && key.ambassador != s.Mesh.ID():
		return nil, fmt.Errorf("it is at its limit of %d tenders from one peer", maxSeatsPerPeer)
	}
	s.seats[key] = seat
	return seat, nil
}

func (s *Service) seatsOf(ambassador peer.ID) (count int) {
	for key := range s.seats {
		if key.ambassador == ambassador {
			count++
		}
	}
	return count
}

func (s *Service) leaveSeat(key seatKey, seat *seat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seats[key] == seat {
		delete(s.seats, key)
	}
	s.queue = slices.DeleteFunc(s.queue, func(c *contract) bool { return c.seat == seat && c.started.IsZero() })
}

// attend answers announcements and awards until the stream ends, or the machine will no longer serve.
func (s *Service) attend(seat *seat, stream mesh.Stream, awards <-chan *Award) {
	for {
		var lots *Announcement
		answer := s.quote
		select {
		case lots = <-seat.announcements:
		case award := <-awards:
			lots, answer = award.GetLots(), s.accept
		}
		if !lots.valid() {
			return
		}
		// Offer must be called without s.mu. It takes the locks of whoever calls Started and Ended, which take s.mu
		// under those, so the other order would deadlock.
		machine, err := s.Offer(seat.Terms)
		if err != nil || send(stream, answer(seat, machine, lots)) != nil {
			return
		}
	}
}

// draft returns a contract of a seat, with no subtask yet, and the outlook that it would join.
func (s *Service) draft(seat *seat, machine job.Machine) (contract, *outlook) {
	now := time.Now()
	c := contract{seat: seat, share: 1 / float64(machine.Slots), earliest: seat.inputsBy}
	if c.earliest.IsZero() && machine.Rate > 0 {
		const year = 365 * 24 * 3600 // keeps a Duration from overflowing
		c.earliest = now.Add(time.Duration(min(seat.InputBytes/machine.Rate, year) * float64(time.Second)))
	}
	return c, s.queue.outlook(now, float64(machine.FreeSlots)/float64(machine.Slots))
}

func expectedTime(work float64, machine job.Machine) float64 {
	return min(work/machine.Speed, scheduler.MaxTime)
}

func (s *Service) quote(seat *seat, machine job.Machine, lots *Announcement) *Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	announced := map[int]bool{}
	quote := new(Quote)
	for i, subtask := range lots.GetSubtasks() {
		announced[int(subtask)] = true
		quote.Times = append(quote.Times, expectedTime(lots.Work[i], machine))
	}
	s.queue = slices.DeleteFunc(s.queue, func(c *contract) bool { return c.seat == seat && c.started.IsZero() && announced[c.subtask] })
	if len(s.queue) < maxContracts {
		c, outlook := s.draft(seat, machine)
		quote.Ready = outlook.ready(c, min(machine.Slots, len(quote.Times)))
	}
	return &Answer{Round: lots.GetRound(), Kind: &Answer_Quote{quote}}
}

// accept takes each lot that would still end in time.
func (s *Service) accept(seat *seat, machine job.Machine, lots *Announcement) *Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	draft, outlook := s.draft(seat, machine)
	ends := slices.Repeat([]float64{math.Inf(1)}, len(lots.GetSubtasks()))
	for i, subtask := range lots.GetSubtasks() {
		c := draft
		c.subtask, c.seconds = int(subtask), expectedTime(lots.Work[i], machine)
		if start, _ := outlook.start(&c); start+c.seconds <= lots.Deadlines[i] && len(s.queue) < maxContracts {
			ends[i] = outlook.add(&c) + c.seconds
			s.queue, seat.inputsBy = append(s.queue, &c), c.earliest
		}
	}
	return &Answer{Round: lots.GetRound(), Kind: &Answer_Acceptance{&Acceptance{Ends: ends}}}
}
