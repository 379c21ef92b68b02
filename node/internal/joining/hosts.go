package joining

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/guard"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/overlay"
)

const (
	// hostChoices is how many hosts the users with no peer spread their jobs over.
	hostChoices = 16
	// mostHostChoices ends the search for one that is neither drained nor a desktop.
	mostHostChoices = 128
)

// Lookup runs an overlay lookup.
type Lookup func(context.Context, overlay.Query) (overlay.Result, error)

// FindHosts looks up hosts that take this folder's work, or are only off duty, and remembers them for its next command.
func (w Way) FindHosts(ctx context.Context, lookup Lookup, g *guard.Guard) (hosts []overlay.Match, err error) {
	for count := hostChoices; ; count *= 4 {
		result, err := lookup(ctx, overlay.Query{Count: count, ByCapacity: true, Hurry: count == hostChoices, Submitter: overlay.ID(g.Self().Key), OffDutyToo: true})
		if err != nil {
			return nil, err
		}
		last := len(result.Matches) < count && count > hostChoices
		hosts = slices.DeleteFunc(result.Matches, func(m overlay.Match) bool { return !g.IsHost(peer.ID(m.Contact.ID)) })
		steady := func(m overlay.Match) bool { return m.OffDuty == "" && !tier.WhenIdle(m.Machine) }
		if slices.ContainsFunc(hosts, steady) || len(hosts) > mostHostChoices || last {
			break
		}
	}
	var met []peer.AddrInfo
	for _, host := range hosts {
		met = append(met, membership.AddrInfo(host.Contact))
	}
	w.rememberHosts(met)
	return hosts, nil
}

// KnownHosts are the other hosts whose addresses the folder had at the start.
func (w Way) KnownHosts(g *guard.Guard) []peer.AddrInfo {
	return slices.DeleteFunc(address.Merge(slices.Concat(w.Bootstrap, w.Book, w.HostsOf(w.SwarmKey))), func(p peer.AddrInfo) bool {
		return p.ID == g.Self().Key || !g.IsHost(p.ID)
	})
}

func (w Way) rememberHosts(met []peer.AddrInfo) {
	known := w.HostsOf(w.SwarmKey)
	isNews := func(p peer.AddrInfo) bool {
		return !slices.ContainsFunc(known, func(old peer.AddrInfo) bool { return old.String() == p.String() })
	}
	if met = met[:min(len(met), RememberedPeers)]; !slices.ContainsFunc(met, isNews) {
		return
	}
	if err := w.changeMembership(func(m *state.Membership) { m.Hosts = mergeHosts(met, m.Hosts) }); err != nil {
		w.Log.Warn("cannot save the addresses of the fleet's machines", "cause", err)
	}
}

// PickHost finds the request manager for a user with no peer, so that admins can see the job and it outlives the command.
// It is the same one each time, as long as that stays, since it has the user's inputs and earlier results.
func (w Way) PickHost(ctx context.Context, lookup Lookup, g *guard.Guard) (peer.AddrInfo, error) {
	hosts, err := w.FindHosts(ctx, lookup, g)
	if err != nil {
		return peer.AddrInfo{}, err
	}
	if len(hosts) == 0 {
		return peer.AddrInfo{}, wire.Faultf(wire.Fault_NO_MACHINE, "no machine takes this user's work now: those that answer cannot confine commands, or allow only others; `orthant query` lists them")
	}
	user := g.Self().User
	lot := func(host overlay.Match) []byte {
		sum := sha256.Sum256([]byte(user + string(host.Contact.ID)))
		return sum[:]
	}
	transience := func(host overlay.Match) (rank int) {
		if host.OffDuty == overlay.Drained { // It takes only a job that will wait.
			rank = 3
		}
		switch {
		case tier.WhenIdle(host.Machine): // It takes a job even while it is in use, and runs none of it then.
			rank += 2
		case g.Member(peer.ID(host.Contact.ID)).Role == authority.Role_ADMIN: // It is often a laptop.
			rank++
		}
		return rank
	}
	return membership.AddrInfo(slices.MinFunc(hosts, func(a, b overlay.Match) int {
		return cmp.Or(cmp.Compare(transience(a), transience(b)), bytes.Compare(lot(a), lot(b)))
	}).Contact), nil
}

// mergeHosts replaces the addresses of those that were met again, and drops the longest unmet.
func mergeHosts(met, known []peer.AddrInfo) []peer.AddrInfo {
	hosts := address.Merge(met)
	for _, old := range known {
		if !slices.ContainsFunc(met, func(p peer.AddrInfo) bool { return p.ID == old.ID }) {
			hosts = append(hosts, old)
		}
	}
	return hosts[:min(len(hosts), RememberedPeers)]
}

// CatchUp hears from the known hosts of the revocations that a peer has missed while it was down. It fails if its own is among them.
func (w Way) CatchUp(ctx context.Context, g *guard.Guard) error {
	hosts := w.KnownHosts(g)
	if len(hosts) == 0 {
		return nil
	}
	caller, err := w.TransientMesh(w.SwarmKey)
	if err != nil {
		return err
	}
	defer caller.Close()
	silent := ConnectSome(ctx, caller, hosts, len(hosts), time.Second)
	if err := g.Self().Check(); err != nil {
		return rpc.Invalid(err)
	}
	if silent != nil && ctx.Err() == nil {
		w.Log.Warn("no other machine answers, so this one goes by the revocations that it knows until it meets one", "cause", silent)
	}
	return nil
}
