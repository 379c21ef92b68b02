package overlay

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/orthant/orthant/space"
)

// ID is the raw bytes of a peer's identity, which the transport authenticates.
type ID string

// Contact is a peer and where to reach it. Only the transport reads the addresses.
type Contact struct {
	ID    ID
	Addrs []string
}

// Transport carries a request to another peer's Handle and brings back the reply.
type Transport interface {
	// Call must run done exactly once, within timeout, and only after it has itself returned.
	Call(to Contact, request []byte, timeout time.Duration, done func(reply []byte, err error))
}

// Clock is monotonic time from any origin. No reading of it leaves the peer.
type Clock interface {
	Now() time.Duration
	After(d time.Duration, f func())
}

// Config describes a peer. Self.ID, Transport, Clock and Rand are required, and so is Machine unless it is a visitor.
type Config struct {
	Self Contact
	// Machine gives the live values. It is called every period and for every ask, so it must be cheap,
	// and must not change a value that it has returned. Only the free amounts may vary, unless Redescribe follows at once.
	Machine func() space.Machine
	// Takes reports whether the peer would take a submitter's work. Nil takes nobody's.
	Takes func(submitter ID) bool
	// Draining, if set, reports whether the peer is shutting down, which explains why it takes no work.
	Draining func() bool
	// OffDuty, if set, says why the peer takes no work for now from a submitter whom it allows. The submitter may be empty.
	OffDuty func(submitter ID) OffDuty
	// Edition tells those who find the peer what it understands. The overlay only carries it.
	Edition uint32
	// Axes, if nil, are adopted from the fleet, and are the default ones in a new fleet.
	Axes space.Axes
	// Bootstrap peers are retried until one answers. Book is an earlier run's Book.
	Bootstrap, Book []Contact
	// Visitor makes a peer that looks up and never joins.
	Visitor bool
	// Period is the pace of upkeep, DefaultPeriod if 0. A fleet must agree on it.
	Period time.Duration

	Transport Transport
	Clock     Clock
	// Rand must be seeded differently at each start: it tells one run of a peer from another.
	Rand *rand.Rand
	// ShareAddrs picks which of some peer's addresses are passed on to another, without changing addrs.
	// Nil passes all. When with is the caller of Handle, only its ID is set.
	ShareAddrs func(with Contact, addrs []string) []string
	// Connected, if set, reports whether a call to a peer needs no new connection.
	Connected func(ID) bool
	// OnEvent, if set, hears of changes. It may read the peer, and must not drive it.
	OnEvent func(Event)
	// Commons, if set, saves memory among the peers of a simulation.
	Commons *Commons
}

// EventKind says what an Event reports.
type EventKind int

// The kinds of event.
const (
	// EventJoined comes once, when the peer has found its place or has founded a fleet.
	EventJoined EventKind = iota + 1
	// EventBootstrapDown comes for each failed call to a bootstrap peer, until one has answered.
	EventBootstrapDown
	// EventOtherAxes has an *AxesError: Peer belongs to a fleet that this peer cannot join.
	EventOtherAxes
	// EventDuplicate reports that two running peers have the ID of Peer, which may be this peer.
	EventDuplicate
	// EventBookChanged means that Book is worth saving.
	EventBookChanged
	// EventTableChanged means that a link or a row has changed.
	EventTableChanged
)

// Event is something that the peer's owner may want to log or act on.
type Event struct {
	Kind EventKind
	Peer Contact
	Err  error
}

var (
	// ErrUnreachable means that no peer of the fleet answered. It wraps the last failure.
	ErrUnreachable = errors.New("no peer of the fleet answered")
	// ErrNotFound means that no peer with the ID answered.
	ErrNotFound = errors.New("no such peer in the fleet")
	// ErrMalformed marks a message that breaks the protocol or one of its limits.
	ErrMalformed = errors.New("malformed overlay message")
	// ErrNotMember is what Handle returns on a visitor, or a peer that has left or stands aside.
	ErrNotMember = errors.New("not a member of the fleet")
	// ErrDuplicate is the Err of an EventDuplicate.
	ErrDuplicate = errors.New("two running peers have one identity, as happens when a state folder is copied; " +
		"the later one stays out of the fleet until it is given a state folder with a key of its own")
)

// AxesError reports a fleet whose axes are not the ones that this peer insists on.
type AxesError struct {
	Ours, Theirs space.Axes
}

func (e *AxesError) Error() string {
	return fmt.Sprintf("the fleet's axes are %s, but this peer's are %s; name no axes to adopt the fleet's", e.Theirs, e.Ours)
}
