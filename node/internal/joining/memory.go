package joining

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/space"
)

// A Memory is what a state folder knows of a fleet.
type Memory struct {
	state.Fleet
	ID   peer.ID
	book []peer.AddrInfo
	// Elsewhere is set if the peer may be running on another machine.
	Elsewhere *state.Holder
}

// Memory reads the folder. A damaged record of the fleet is an error only if there is no other way in, and the caller needs one.
func (w Way) Memory(lazy bool) (m Memory, err error) {
	if m.ID, err = w.Folder.ID(); err != nil {
		return m, rpc.Invalid(err)
	}
	if m.Fleet, err = w.Folder.Fleet(); err != nil {
		if len(w.Bootstrap) == 0 && !lazy {
			return m, rpc.Invalid(err)
		}
		w.Log.Warn("going on without the saved fleet", "cause", err)
		return m, nil
	}
	if m.book, err = w.Folder.Book(); err != nil {
		w.Log.Warn("going on without the saved peers", "cause", err)
	}
	if membership, _ := w.Folder.Membership(); membership != nil && slices.Equal(membership.SwarmKey, m.SwarmKey) { // the node explains a damaged one
		m.book = address.Merge(slices.Concat(m.book, membership.Hosts))
	}
	if holder, elsewhere := w.Folder.HolderElsewhere(); elsewhere {
		m.Elsewhere = &holder
	}
	return m, nil
}

// Others returns the members that may be running: the folder's own peer only if another machine may have it.
func (m Memory) Others(more ...peer.AddrInfo) []peer.AddrInfo {
	others := slices.DeleteFunc(slices.Concat(more, m.Bootstrap, m.book), func(p peer.AddrInfo) bool { return p.ID == m.ID })
	if m.Elsewhere != nil {
		others = append(others, m.Elsewhere.Peer)
	}
	return others
}

// knowsAny reports whether one of the peers is a remembered member.
func (m Memory) knowsAny(peers []peer.AddrInfo) bool {
	return slices.ContainsFunc(append(m.Others(), peer.AddrInfo{ID: m.ID}), func(known peer.AddrInfo) bool {
		return slices.ContainsFunc(peers, func(p peer.AddrInfo) bool { return p.ID == known.ID })
	})
}

// IsFleet reports whether a key and some members are those of the remembered
// fleet. Open fleets can be told apart only by their members.
func (m Memory) IsFleet(key []byte, members []peer.AddrInfo) bool {
	return slices.Equal(key, m.SwarmKey) && (key != nil || m.knowsAny(members))
}

// NeverMet reports whether the folder's peer has always been alone. It relies on the axes being saved on joining, and on a founder having no bootstrap peers.
func (m Memory) NeverMet() bool {
	isOther := func(p peer.AddrInfo) bool { return p.ID != m.ID }
	return len(m.book) == 0 && (m.Axes == nil || !slices.ContainsFunc(m.Bootstrap, isOther))
}

// Means reports whether the way names the remembered fleet, or none.
func (w Way) Means(m Memory) bool {
	if w.SwarmKey != nil || w.Token != nil {
		return m.IsFleet(w.SwarmKey, w.Bootstrap)
	}
	return len(w.Bootstrap) == 0 || m.knowsAny(w.Bootstrap)
}

// Recalled is what a peer takes from its folder besides the way in.
type Recalled struct {
	// Axes are nil unless the peer is sure to be in the same fleet as before.
	Axes space.Axes
	// Port is the last run's.
	Port uint16
	// FirstRun means that the folder remembers no fleet.
	FirstRun bool
	// KeepBook means that a later release wrote the book, so that it must not be replaced.
	KeepBook bool
}

// Recall fills in from the folder what a starting peer was not told.
// A saved swarm key holds until another is given: forgetting a flag must never open a fleet.
func (w *Way) Recall() (r Recalled, err error) {
	saved, err := w.Folder.Fleet()
	if err != nil {
		return r, err
	}
	r.Port, r.FirstRun = saved.Port, saved.SwarmKey == nil && saved.Axes == nil
	if w.SwarmKey == nil && w.Token == nil {
		w.SwarmKey = saved.SwarmKey
	}
	if w.SwarmKey == nil && saved.SwarmKey != nil {
		w.Log.Warn("the token is for an open fleet, to which anyone can connect; on joining it, this folder forgets the swarm key of its closed one")
	}
	if !slices.Equal(w.SwarmKey, saved.SwarmKey) {
		return r, nil // the rest belongs to another fleet
	}
	given := len(w.Bootstrap) > 0
	if !given {
		w.Bootstrap = saved.Bootstrap
	}
	// A token with a secret names the very fleet that the folder is in. Other peers that are given may be of another.
	if !given || w.HasSecret() {
		r.Axes = saved.Axes
	}
	if w.Book, err = w.Folder.Book(); err != nil {
		r.KeepBook = errors.Is(err, state.ErrLaterFormat)
		w.Log.Warn("starting without the saved peers", "cause", err)
	}
	return r, nil
}
