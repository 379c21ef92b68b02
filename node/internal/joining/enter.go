package joining

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/pnet"

	"github.com/orthant/orthant/node/internal/guard"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
)

const (
	// DialPatience is how long a user waits to hear that a peer is out of reach.
	DialPatience = 4 * time.Second
	// secondOpinion is how long a command waits for a second member's revocations.
	secondOpinion = 250 * time.Millisecond
)

// TransientMesh has a throwaway identity, so that it cannot be taken for the
// peer that runs on the same folder.
func (w Way) TransientMesh(swarmKey []byte) (*mesh.Mesh, error) {
	g, err := w.GuardOf(swarmKey)
	if err != nil {
		return nil, err
	}
	return newTransientMesh(swarmKey, AdmitterOf(g), w.Log)
}

func newTransientMesh(swarmKey []byte, admit mesh.Admitter, log *slog.Logger) (*mesh.Mesh, error) {
	key, err := state.NewKey()
	if err != nil {
		return nil, err
	}
	return mesh.New(mesh.Config{Key: key, SwarmKey: pnet.PSK(swarmKey), Admit: admit, Log: log})
}

// An entry is the outcome of trying one swarm key on a fleet.
type entry struct {
	mesh *mesh.Mesh
	key  []byte
	err  error
}

// Enter returns a transient mesh that is connected to one of the peers,
// and the swarm key with which it got in. A wrong key can take seconds to fail,
// so the next is tried without waiting for that.
func (w Way) Enter(ctx context.Context, peers []peer.AddrInfo) (*mesh.Mesh, []byte, error) {
	const headStart = 200 * time.Millisecond
	trying, cancel := context.WithCancel(ctx)
	defer cancel()
	keys, entries := w.KeysToTry(), make(chan entry)
	for i, key := range keys {
		go func() { entries <- w.tryKey(trying, key, peers, time.Duration(i)*headStart) }()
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
	return nil, nil, cmp.Or(ctx.Err(), rpc.Unreachable(fmt.Errorf("cannot reach the fleet: %w", failure)))
}

func (w Way) tryKey(ctx context.Context, key []byte, peers []peer.AddrInfo, delay time.Duration) entry {
	select {
	case <-ctx.Done():
		return entry{err: ctx.Err()}
	case <-time.After(delay):
	}
	visitor, err := w.TransientMesh(key)
	if err != nil {
		return entry{err: err}
	}
	wanted := 1
	if g, _ := w.GuardOf(key); g != nil {
		// The first to answer may have been revoked, and would not say so.
		wanted = 2
	}
	if err := ConnectSome(ctx, visitor, peers, wanted, secondOpinion); err != nil {
		visitor.Close()
		return entry{err: err}
	}
	return entry{mesh: visitor, key: key}
}

// ConnectSome succeeds if one of the peers answers, and then waits a while for the rest of those wanted.
// Otherwise it returns the failure that says the most.
func ConnectSome(ctx context.Context, from *mesh.Mesh, peers []peer.AddrInfo, wanted int, patience time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan error)
	for _, p := range peers {
		go func() { results <- from.Diagnose(ctx, p, DialPatience) }()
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
	if first == nil || FaultOf(second) > FaultOf(first) {
		return second
	}
	return first
}

// FaultOf says how a dial failed.
func FaultOf(err error) mesh.Fault {
	if dial, is := errors.AsType[*mesh.DialError](err); is {
		return dial.Fault
	}
	return mesh.NoAnswer
}

// holderPatience is how long a start waits for a peer that may run on another machine.
const holderPatience = 2 * time.Second

// Answers reports whether the folder's peer is alive where it was last started.
func (w Way) Answers(ctx context.Context, holder state.Holder) bool {
	saved, _ := w.Folder.Fleet() // the start fails on it later
	visitor, err := w.TransientMesh(saved.SwarmKey)
	if err != nil {
		return false
	}
	defer visitor.Close()
	ctx, cancel := context.WithTimeout(ctx, holderPatience)
	defer cancel()
	return visitor.Connect(ctx, holder.Peer) == nil
}

// PreferConnected moves the peers that have not answered to the book, which the
// overlay tries last. It would otherwise wait for each silent one in turn. g may be nil.
func (w *Way) PreferConnected(on *mesh.Mesh, g *guard.Guard) {
	var connected, others []peer.AddrInfo
	for _, p := range w.Bootstrap {
		switch {
		case g != nil && g.Member(p.ID).RevokedBy != "":
		case on.Connected(p.ID):
			connected = append(connected, p)
		default:
			others = append(others, p)
		}
	}
	if len(connected) > 0 {
		w.Bootstrap, w.Book = connected, others
	}
}
