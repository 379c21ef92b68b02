package node

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// remindEvery is how often the user is told again of a trouble that lasts.
const remindEvery = time.Minute

// standing is how a peer stands with its fleet, as the overlay reports it.
type standing struct {
	joined       chan struct{} // closed on joining
	failed       chan error
	bookChanged  chan struct{}
	placed       chan struct{} // gets a value on joining, and on joining again at another point
	fleetChanged atomic.Bool   // set, before bookChanged, when fleet.json is out of date

	mu      sync.Mutex
	trouble *Finding // what keeps the peer out of the fleet
	told    map[notice]time.Time
}

// A notice is a kind of trouble with one peer.
type notice struct {
	kind overlay.EventKind
	peer overlay.ID
}

func newStanding() standing {
	return standing{
		joined: make(chan struct{}), failed: make(chan error, 1), bookChanged: make(chan struct{}, 1), placed: make(chan struct{}, 1),
		told: make(map[notice]time.Time),
	}
}

func (s *standing) hasJoined() bool {
	select {
	case <-s.joined:
		return true
	default:
		return false
	}
}

// worthTelling reports whether the user has not heard of an event lately.
// Other peers can cause events, so only so many are told at a time.
func (s *standing) worthTelling(event overlay.Event) bool {
	const most = 32
	s.mu.Lock()
	defer s.mu.Unlock()
	for old, at := range s.told {
		if time.Since(at) > remindEvery {
			delete(s.told, old)
		}
	}
	key := notice{event.Kind, event.Peer.ID}
	if _, told := s.told[key]; told || len(s.told) >= most {
		return false
	}
	s.told[key] = time.Now()
	return true
}

func (s *standing) setTrouble(trouble *Finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trouble = trouble
}

func (s *standing) currentTrouble() *Finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trouble
}

// signal leaves a value in a channel of one, unless one waits there already.
func signal[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

func (n *Node) newMember(context.Context) (err error) {
	isSelf := func(p peer.AddrInfo) bool { return p.ID == n.mesh.ID() }
	config := overlay.Config{
		Machine:  n.advertised,
		Takes:    func(submitter overlay.ID) bool { return n.takes(peer.ID(submitter)) },
		Draining: n.draining.Load,
		OffDuty:  n.offDutyFor,
		Edition:  wire.Edition,
		Axes:     n.settings.Axes,
		// The same list may be given to every machine of a fleet.
		Bootstrap: membership.Contacts(slices.DeleteFunc(slices.Clone(n.settings.bootstrap), isSelf)),
		Book:      membership.Contacts(n.settings.book),
		Visitor:   n.role == roleVisitor,
		OnEvent:   n.onEvent,
	}
	var pace *membership.Pace
	if n.testbed != nil {
		pace = n.testbed.pace
	}
	if n.member, err = membership.New(n.mesh, pace, config); err != nil {
		return invalid(err)
	}
	n.onClose(func() error {
		n.member.Close()
		return nil
	})
	return nil
}

func (n *Node) join(context.Context) error {
	if n.role == roleVisitor {
		return nil
	}
	if n.role == rolePeer {
		n.startRemembering()
	}
	if n.role != roleAlone {
		if err := n.serveReach(); err != nil {
			return err
		}
	}
	n.member.Start()
	if n.settings.LAN && n.role != roleAlone {
		if err := n.mesh.ServeLAN(n.member.Meet); err != nil {
			return invalidf("%w; --lan needs a listening address beyond loopback", err)
		}
	}
	return nil
}

// onEvent runs on the overlay's loop.
func (n *Node) onEvent(event overlay.Event) {
	other := membership.AddrInfo(event.Peer)
	switch event.Kind {
	case overlay.EventJoined:
		n.standing.setTrouble(nil)
		if signal(n.standing.placed, struct{}{}); n.standing.hasJoined() {
			return
		}
		close(n.standing.joined)
		n.watches.Arrive()
		if len(n.settings.bootstrap) > 0 {
			n.log.Info("joined the fleet")
		}
	case overlay.EventBookChanged:
		signal(n.standing.bookChanged, struct{}{})
	case overlay.EventBootstrapDown:
		if n.role != roleVisitor && n.standing.worthTelling(event) {
			n.mesh.Go(func(ctx context.Context) { n.explainBootstrap(ctx, other, event.Err) })
		}
	case overlay.EventOtherAxes:
		n.onOtherAxes(other, event)
	case overlay.EventDuplicate:
		if other.ID == n.mesh.ID() {
			n.standing.setTrouble(&Finding{Kind: FindingDuplicate, Subject: n.ID(), Detail: event.Err.Error(), Fix: fixDuplicate})
		}
		if n.standing.worthTelling(event) {
			n.log.Error("duplicate identity: "+event.Err.Error(), "peer", other.ID.String(), "fix", fixDuplicate)
		}
	}
}

func (n *Node) explainBootstrap(ctx context.Context, bootstrap peer.AddrInfo, cause error) {
	if faultOf(cause) == mesh.NoAnswer {
		if cause = n.mesh.Diagnose(ctx, bootstrap, dialPatience); cause == nil {
			return // it was only slow
		}
	}
	if ctx.Err() == nil {
		n.log.Warn("cannot reach a bootstrap peer; retrying", "peer", bootstrap.ID.String(), "cause", space.Printable(cause.Error()))
	}
}

func (n *Node) onOtherAxes(other peer.AddrInfo, event overlay.Event) {
	isOther := func(p peer.AddrInfo) bool { return p.ID == other.ID }
	var axes *overlay.AxesError
	if errors.As(event.Err, &axes) && !n.standing.hasJoined() && slices.ContainsFunc(n.settings.bootstrap, isOther) {
		finding := otherAxes(other.ID.String(), axes.Ours, axes.Theirs)
		n.standing.setTrouble(&finding)
		signal(n.standing.failed, invalidf("cannot join: %s; %s", finding.Detail, finding.Fix))
	}
	if n.standing.worthTelling(event) {
		n.log.Warn("a peer has other axes", "peer", other.ID.String(), "cause", space.Printable(event.Err.Error()))
	}
}
