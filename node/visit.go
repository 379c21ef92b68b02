package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/pnet"

	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/state"
)

const (
	// dialPatience is how long a user waits to hear that a peer is out of reach.
	dialPatience = 4 * time.Second
	// secondOpinion is how long a command waits for a second member's revocations.
	secondOpinion = 250 * time.Millisecond
)

// transientMesh has a throwaway identity, so that it cannot be taken for the
// peer that runs on the same folder.
func (s settings) transientMesh(swarmKey SwarmKey) (*mesh.Mesh, error) {
	g, err := s.guardOf(swarmKey)
	if err != nil {
		return nil, err
	}
	return newTransientMesh(swarmKey, admitterOf(g), s.Log)
}

func newTransientMesh(swarmKey SwarmKey, admit mesh.Admitter, log *slog.Logger) (*mesh.Mesh, error) {
	key, err := state.NewKey()
	if err != nil {
		return nil, err
	}
	return mesh.New(mesh.Config{Key: key, SwarmKey: pnet.PSK(swarmKey), Admit: admit, Log: log})
}

// visit connects a visitor to its fleet.
func (n *Node) visit(ctx context.Context) (err error) {
	s := &n.settings
	if s.Lazy && s.knowsKey() {
		n.mesh, err = s.transientMesh(s.SwarmKey)
	} else if n.mesh, s.SwarmKey, err = s.enterFleet(ctx, s.bootstrap); err == nil {
		n.preferConnected()
	}
	if err != nil {
		return cmp.Or(n.checkStanding(), err)
	}
	// Only now is it certain which fleet this is.
	if n.guard, err = s.guardOf(s.SwarmKey); err != nil {
		return errors.Join(err, n.mesh.Close())
	}
	n.borrowTrust(ctx)
	return nil
}

// preferConnected moves the peers that have not answered to the book, which the
// overlay tries last. It would otherwise wait for each silent one in turn.
func (n *Node) preferConnected() {
	s := &n.settings
	var connected, others []peer.AddrInfo
	for _, p := range s.bootstrap {
		switch {
		case n.hasAuthority() && n.guard.Member(p.ID).RevokedBy != "":
		case n.mesh.Connected(p.ID):
			connected = append(connected, p)
		default:
			others = append(others, p)
		}
	}
	if len(connected) > 0 {
		s.bootstrap, s.book = connected, others
	}
}

// knowsKey reports whether SwarmKey, even if nil, is that of the fleet to be visited.
func (s settings) knowsKey() bool { return s.SwarmKey != nil || s.Join != "" || s.keyKnown }

// keysToTry returns the swarm keys that a visitor may need, nil being none.
// The one that the folder remembers may be for another fleet than this one.
func (s settings) keysToTry() []SwarmKey {
	if s.knowsKey() {
		return []SwarmKey{s.SwarmKey}
	}
	saved, err := s.folder.Fleet()
	if err != nil {
		s.Log.Warn(err.Error())
	}
	if saved.SwarmKey == nil {
		return []SwarmKey{nil}
	}
	return []SwarmKey{saved.SwarmKey, nil}
}

// An entry is the outcome of trying one swarm key on a fleet.
type entry struct {
	mesh *mesh.Mesh
	key  SwarmKey
	err  error
}

// enterFleet returns a transient mesh that is connected to one of the peers,
// and the swarm key with which it got in. A wrong key can take seconds to fail,
// so the next is tried without waiting for that.
func (s settings) enterFleet(ctx context.Context, peers []peer.AddrInfo) (*mesh.Mesh, SwarmKey, error) {
	const headStart = 200 * time.Millisecond
	trying, cancel := context.WithCancel(ctx)
	defer cancel()
	keys, entries := s.keysToTry(), make(chan entry)
	for i, key := range keys {
		go func() { entries <- s.tryKey(trying, key, peers, time.Duration(i)*headStart) }()
	}
	var in entry
	var failure error
	for range keys {
		switch e := <-entries; {
		case e.err != nil:
			failure = moreTelling(failure, e.err)
		case in.mesh != nil:
			e.mesh.Close()
		default:
			in = e
			cancel()
		}
	}
	if in.mesh != nil {
		return in.mesh, in.key, nil
	}
	return nil, nil, cmp.Or(ctx.Err(), unreachable(fmt.Errorf("cannot reach the fleet: %w", failure)))
}

func (s settings) tryKey(ctx context.Context, key SwarmKey, peers []peer.AddrInfo, delay time.Duration) entry {
	select {
	case <-ctx.Done():
		return entry{err: ctx.Err()}
	case <-time.After(delay):
	}
	visitor, err := s.transientMesh(key)
	if err != nil {
		return entry{err: err}
	}
	wanted := 1
	if g, _ := s.guardOf(key); g != nil {
		// The first to answer may have been revoked, and would not say so.
		wanted = 2
	}
	if err := connectSome(ctx, visitor, peers, wanted, secondOpinion); err != nil {
		visitor.Close()
		return entry{err: err}
	}
	return entry{mesh: visitor, key: key}
}

// connectSome succeeds if one of the peers answers, and then waits a while for the rest of those wanted.
// Otherwise it returns the failure that says the most.
func connectSome(ctx context.Context, from *mesh.Mesh, peers []peer.AddrInfo, wanted int, patience time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan error)
	for _, p := range peers {
		go func() { results <- from.Diagnose(ctx, p, dialPatience) }()
	}
	var failure error
	connected := 0
	for range peers {
		if err := <-results; err != nil {
			failure = moreTelling(failure, err)
		} else if connected++; connected >= wanted {
			cancel()
		} else if connected == 1 {
			time.AfterFunc(patience, cancel)
		}
	}
	if connected > 0 {
		return nil
	}
	return failure
}

// moreTelling picks the failure to show the user. The first may be nil.
func moreTelling(first, second error) error {
	if first == nil || faultOf(second) > faultOf(first) {
		return second
	}
	return first
}

func faultOf(err error) mesh.Fault {
	if dial, is := errors.AsType[*mesh.DialError](err); is {
		return dial.Fault
	}
	return mesh.NoAnswer
}

// borrowTrust makes a visitor trust what the peer or testnet on its folder does.
func (n *Node) borrowTrust(ctx context.Context) {
	if n.closedFleet() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, dialPatience)
	defer cancel()
	running, err := Connect(ctx, string(n.settings.folder))
	if err != nil {
		return
	}
	info, err := running.Info(ctx)
	if err != nil {
		return
	}
	trusted, _ := parseEach("trusted peer", info.Trusted, parsePeerID) // the peer wrote them itself
	lists := *n.lists.Load()
	lists.trust = slices.Concat(lists.trust, trusted)
	n.lists.Store(&lists)
}
