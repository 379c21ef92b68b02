// Package reach keeps a peer within reach of its fleet: it listens, tells of new addresses, and finds a relay if it must.
package reach

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/resources"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

const (
	// reachInterval is how often a settled peer checks whether it needs a
	// relay. Just after a change it looks sooner.
	reachInterval = 30 * time.Second
	firstReachGap = 250 * time.Millisecond
	// strandedGap is how often a peer that has lost its relay looks for one. Nobody can dial it meanwhile.
	strandedGap = 2 * time.Second
	// relayChoices is how many relays a hidden peer tries in one go.
	relayChoices = 3
)

// Peer is a member that others must be able to dial.
type Peer struct {
	Mesh   *mesh.Mesh
	Member *membership.Member
	Log    *slog.Logger
}

func (p Peer) addrs() []string {
	return address.Texts(peer.AddrInfo{ID: p.Mesh.ID(), Addrs: p.Mesh.Addrs()})
}

// FollowInterfaces tells the fleet when the machine gets other addresses.
func (p Peer) FollowInterfaces(ctx context.Context) {
	told := p.addrs()
	for routine.Sleep(ctx, mesh.AddrsInterval) {
		if now := p.addrs(); !slices.Equal(now, told) {
			told = now
			p.announceAddrs()
		}
	}
}

func (p Peer) announceAddrs() { p.Member.SetAddrs(p.Mesh.Addrs()) }

// StayReachable keeps a peer that cannot be dialled tied to a relay.
func (p Peer) StayReachable(ctx context.Context) {
	var cleared reachCheck
	longest := reachInterval
	for gap := firstReachGap; routine.Sleep(ctx, gap); gap = min(2*gap, longest) {
		switch p.useRelay(ctx, &cleared) {
		case relayLost:
			gap, longest = firstReachGap/2, strandedGap
		case relayUnneeded, relaysFull:
			longest = reachInterval
		}
	}
}

// A relayOutcome is how a search for a relay ended.
type relayOutcome int

const (
	noRelayAnswered relayOutcome = iota
	relayUnneeded                // this peer can be dialled
	relaysFull                   // those that answered would not take it
	relayLost                    // it was tied to one until now
)

// A reachCheck is a relay's word that this peer can be dialled.
type reachCheck struct {
	at    time.Time
	addrs []string
}

func (c reachCheck) holds(addrs []string) bool {
	return time.Since(c.at) < 20*reachInterval && slices.Equal(c.addrs, addrs)
}

// useRelay asks a relay whether it can dial this peer. If not, it stays tied to
// that relay, and returns once the tie is lost.
func (p Peer) useRelay(ctx context.Context, cleared *reachCheck) relayOutcome {
	if cleared.holds(p.addrs()) {
		return relayUnneeded
	}
	outcome := noRelayAnswered
	for _, relay := range p.findRelays(ctx) {
		reach, err := p.Mesh.DialBack(ctx, relay)
		if err != nil {
			p.Log.Debug("no dial-back", "relay", relay.ID.String(), "error", err)
			continue
		}
		if reach.Dialled != nil {
			*cleared = reachCheck{at: time.Now(), addrs: p.addrs()}
			return relayUnneeded
		}
		if p.tether(ctx, relay) {
			return relayLost
		}
		outcome = relaysFull
	}
	return outcome
}

// tether returns when the tie to the relay ends, and reports whether there was one.
func (p Peer) tether(ctx context.Context, relay peer.AddrInfo) (tied bool) {
	err := p.Mesh.Tether(ctx, relay, func() {
		if !tied {
			p.Log.Info("this peer cannot be dialled, so others reach it through a relay", "relay", relay.ID.String())
		}
		tied = true
		p.announceAddrs()
	})
	if ctx.Err() == nil {
		p.Log.Warn("cannot use a relay; looking for another", "relay", relay.ID.String(), "cause", space.Printable(err.Error()))
	}
	return tied
}

// findRelays costs nothing in a fleet that has none: the rows rule them out.
func (p Peer) findRelays(ctx context.Context) []peer.AddrInfo {
	axes, err := p.Member.Axes(ctx)
	if err != nil {
		return nil
	}
	requirement, err := space.ParseRequirement(resources.RelayLabel+"="+resources.RelayValue, axes)
	if err != nil {
		return nil
	}
	result, _ := p.Member.Lookup(ctx, overlay.Query{Requirement: requirement, Count: relayChoices, ByCapacity: true})
	var relays []peer.AddrInfo
	for _, match := range result.Matches {
		if relay := membership.AddrInfo(match.Contact); relay.ID != p.Mesh.ID() {
			relays = append(relays, relay)
		}
	}
	return relays
}
