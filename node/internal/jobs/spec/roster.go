package spec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

const (
	// DefaultKeepers is the fewest that outlive the loss of any one.
	DefaultKeepers = 3
	// MaxKeepers is the most that a job may ask for.
	MaxKeepers = 7
	// FirstCircle is how many of a lookup's best are tried as keepers first. Whoever looks for a job asks the same ones first.
	FirstCircle = 32
	// maxSeats leaves room for a replacement beside each keeper.
	maxSeats = 2 * MaxKeepers
	// maxRosters bounds a chain. A chain grows only when its signer is on none of its rosters but the last.
	maxRosters = 256
)

// CheckKeepers refuses a number of keepers that a job cannot have. 0 stands for the default.
func CheckKeepers(count int) error {
	if count < 0 || count > MaxKeepers || count > 0 && count%2 == 0 {
		return fmt.Errorf("a job can have 1, 3, 5 or 7 keepers, not %d: it needs a majority of them, so an even number outlives no more losses than one fewer", count)
	}
	return nil
}

// Keepers is how many machines should hold the job's record.
func (j *Job) Keepers() int {
	if count := int(j.Annex.GetKeepers()); count > 0 && CheckKeepers(count) == nil {
		return count
	}
	return DefaultKeepers
}

// Generation names one line of a job's history. A takeover begins another, which beats all older ones.
type Generation struct {
	Number  uint32
	Founder peer.ID
}

// Compare orders generations, oldest first.
func (g Generation) Compare(other Generation) int {
	return cmp.Or(cmp.Compare(g.Number, other.Number), cmp.Compare(g.Founder, other.Founder))
}

// Roster is a list of a job's keepers whose chain of signatures has been checked. It is never modified.
// The nil roster is that of a job which has had no keeper but its first request manager.
type Roster struct {
	chain []*wire.Signed
	// lists has the content of each link of the chain.
	lists []*wire.Roster
}

// OpenRoster checks a chain of rosters, which may be empty. The first must be signed by the request manager that the job names,
// and each later one by a keeper on the one before. So any peer can tell from the signed job alone who may lead it.
func (j *Job) OpenRoster(chain []*wire.Signed) (*Roster, error) {
	if len(chain) == 0 {
		return nil, nil
	}
	if len(chain) > maxRosters {
		return nil, fmt.Errorf("bad list of keepers: it has been handed on more than %d times", maxRosters)
	}
	r := &Roster{}
	for _, signed := range chain {
		list := &wire.Roster{}
		signer, err := verify(signed, rosterDomain, list)
		if err == nil {
			err = j.checkLink(r, signer, list)
		}
		if err != nil {
			return nil, fmt.Errorf("bad list of keepers: %w", err)
		}
		r.chain, r.lists = append(r.chain, signed), append(r.lists, list)
	}
	return r, nil
}

// Identity names the job in rosters and passes. Unlike Hash, it stays the same when the job is signed again.
func (j *Job) Identity() string { return string(j.Submitter) + j.ID }

func (j *Job) checkLink(before *Roster, signer peer.ID, list *wire.Roster) error {
	switch seats := list.GetSeats(); {
	case list.GetJob() != j.Identity():
		return errors.New("it is another job's")
	case !j.MayLead(before, signer):
		return errors.New("its signer is no keeper of the job")
	case len(seats) > maxSeats || !slices.ContainsFunc(seats, (*wire.Seat).GetVotes):
		return errors.New("it has too many keepers, or none that votes")
	case before.Compare(&Roster{lists: []*wire.Roster{list}}) >= 0:
		return errors.New("it is no newer than the one before")
	}
	for i, seat := range list.GetSeats() {
		id := peer.ID(seat.GetPeer().GetId())
		twin := func(other *wire.Seat) bool {
			return other.GetId() == seat.GetId() || peer.ID(other.GetPeer().GetId()) == id
		}
		if !ValidSeatID(seat.GetId()) || !j.Trusts(id) || slices.ContainsFunc(list.GetSeats()[:i], twin) {
			return errors.New("it names a keeper twice, or one that the submitter does not trust")
		}
	}
	return nil
}

// ValidSeatID rules out the numbers that have a meaning of their own in Raft.
func ValidSeatID(id uint64) bool { return id > 0 && id < 1<<63 }

// MayLead reports whether a peer may act as the job's request manager, going by a roster.
func (j *Job) MayLead(r *Roster, id peer.ID) bool {
	if len(r.Seats()) == 0 {
		return id == j.RequestManager
	}
	return r.SeatOf(id) != nil
}

// LedBy returns a copy of the job that knows which keeper is its request manager now.
func (j *Job) LedBy(keeper peer.ID) *Job {
	led := *j
	led.leader = keeper
	return &led
}

// Leader is the peer that LedBy named, or else the job's first request manager.
func (j *Job) Leader() peer.ID { return cmp.Or(j.leader, j.RequestManager) }

// SignRoster makes the roster that follows another. The chain keeps only the links that make the signer a keeper.
func (j *Job) SignRoster(keeper crypto.PrivKey, before *Roster, generation Generation, seats []*wire.Seat) (*Roster, error) {
	signer, err := peer.IDFromPrivateKey(keeper)
	if err != nil {
		return nil, err
	}
	list := &wire.Roster{Job: j.Identity(), Generation: generation.Number, Founder: string(generation.Founder), Serial: before.Serial() + 1, Seats: seats}
	if err := j.checkLink(before, signer, list); err != nil {
		return nil, fmt.Errorf("cannot make a list of keepers: %w", err)
	}
	signed, err := sign(keeper, rosterDomain, list)
	if err != nil {
		return nil, err
	}
	r := &Roster{}
	for links := 0; !j.MayLead(r, signer); links++ {
		r.chain, r.lists = append(r.chain, before.chain[links]), append(r.lists, before.lists[links])
	}
	if len(r.chain) == maxRosters {
		return nil, fmt.Errorf("the job has been handed on %d times, which is the limit", maxRosters)
	}
	r.chain, r.lists = append(r.chain, signed), append(r.lists, list)
	return r, nil
}

func (r *Roster) list() *wire.Roster {
	if r == nil || len(r.lists) == 0 {
		return nil
	}
	return r.lists[len(r.lists)-1]
}

// Chain is what proves the roster to another peer.
func (r *Roster) Chain() []*wire.Signed {
	if r == nil {
		return nil
	}
	return r.chain
}

// Generation is the one that the roster belongs to.
func (r *Roster) Generation() Generation {
	return Generation{Number: r.list().GetGeneration(), Founder: peer.ID(r.list().GetFounder())}
}

// Rank is where a service node puts a request manager that shows this roster and an epoch.
func (r *Roster) Rank(epoch uint64) job.Rank {
	return job.Rank{Generation: r.Generation().Number, Founder: job.Peer(r.Generation().Founder), Epoch: epoch}
}

// Serial grows with each change, through all generations.
func (r *Roster) Serial() uint64 { return r.list().GetSerial() }

// Compare orders rosters, oldest first.
func (r *Roster) Compare(other *Roster) int {
	return cmp.Or(r.Generation().Compare(other.Generation()), cmp.Compare(r.Serial(), other.Serial()))
}

// Seats lists the keepers.
func (r *Roster) Seats() []*wire.Seat { return r.list().GetSeats() }

// Seat returns nil if there is none with the ID.
func (r *Roster) Seat(id uint64) *wire.Seat {
	return r.find(func(seat *wire.Seat) bool { return seat.GetId() == id })
}

// SeatOf returns nil for a peer that is no keeper.
func (r *Roster) SeatOf(id peer.ID) *wire.Seat {
	return r.find(func(seat *wire.Seat) bool { return peer.ID(seat.GetPeer().GetId()) == id })
}

func (r *Roster) find(matches func(*wire.Seat) bool) *wire.Seat {
	if at := slices.IndexFunc(r.Seats(), matches); at >= 0 {
		return r.Seats()[at]
	}
	return nil
}
