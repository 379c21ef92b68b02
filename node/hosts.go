package node

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/overlay"
)

const (
	// hostChoices is how many hosts the users with no peer spread their jobs over.
	hostChoices = 16
	// mostHostChoices ends the search for one that is neither drained nor a desktop.
	mostHostChoices = 128
)

// findHosts looks up hosts that take this folder's work, or are only off duty, and remembers them for its next command.
func (n *Node) findHosts(ctx context.Context) (hosts []overlay.Match, err error) {
	for count := hostChoices; ; count *= 4 {
		result, err := n.lookup(ctx, overlay.Query{Count: count, ByCapacity: true, Hurry: count == hostChoices, Submitter: overlay.ID(n.owner), OffDutyToo: true})
		if err != nil {
			return nil, err
		}
		last := len(result.Matches) < count && count > hostChoices
		hosts = slices.DeleteFunc(result.Matches, func(m overlay.Match) bool { return !n.guard.IsHost(peer.ID(m.Contact.ID)) })
		steady := func(m overlay.Match) bool { return m.OffDuty == "" && !base.WhenIdle(m.Machine) }
		if slices.ContainsFunc(hosts, steady) || len(hosts) > mostHostChoices || last {
			break
		}
	}
	var met []peer.AddrInfo
	for _, host := range hosts {
		met = append(met, membership.AddrInfo(host.Contact))
	}
	n.rememberHosts(met)
	return hosts, nil
}

// knownHosts are the other hosts whose addresses the folder had at the start.
func (n *Node) knownHosts() []peer.AddrInfo {
	s := n.settings
	return slices.DeleteFunc(mergePeers(slices.Concat(s.bootstrap, s.book, s.hostsOf(s.SwarmKey))), func(p peer.AddrInfo) bool {
		return p.ID == n.owner || !n.guard.IsHost(p.ID)
	})
}

func (n *Node) rememberHosts(met []peer.AddrInfo) {
	known := n.settings.hostsOf(n.settings.SwarmKey)
	isNews := func(p peer.AddrInfo) bool {
		return !slices.ContainsFunc(known, func(old peer.AddrInfo) bool { return old.String() == p.String() })
	}
	if met = met[:min(len(met), visitPeers)]; !slices.ContainsFunc(met, isNews) {
		return
	}
	if err := n.settings.changeMembership(func(m *state.Membership) { m.Hosts = mergeHosts(met, m.Hosts) }); err != nil {
		n.log.Warn("cannot save the addresses of the fleet's machines", "cause", err)
	}
}

// pickHost finds the request manager for a user with no peer, so that admins can see the job and it outlives the command.
// It is the same one each time, as long as that stays, since it has the user's inputs and earlier results.
func (n *Node) pickHost(ctx context.Context) (peer.AddrInfo, error) {
	hosts, err := n.findHosts(ctx)
	if err != nil {
		return peer.AddrInfo{}, err
	}
	if len(hosts) == 0 {
		return peer.AddrInfo{}, wire.Faultf(wire.Fault_NO_MACHINE, "no machine takes this user's work now: those that answer cannot confine commands, or allow only others; `orthant query` lists them")
	}
	user := n.guard.Self().User
	lot := func(host overlay.Match) []byte {
		sum := sha256.Sum256([]byte(user + string(host.Contact.ID)))
		return sum[:]
	}
	transience := func(host overlay.Match) (rank int) {
		if host.OffDuty == overlay.Drained { // It takes only a job that will wait.
			rank = 3
		}
		switch {
		case base.WhenIdle(host.Machine): // It takes a job even while it is in use, and runs none of it then.
			rank += 2
		case n.guard.Member(peer.ID(host.Contact.ID)).Role == authority.Role_ADMIN: // It is often a laptop.
			rank++
		}
		return rank
	}
	return membership.AddrInfo(slices.MinFunc(hosts, func(a, b overlay.Match) int {
		return cmp.Or(cmp.Compare(transience(a), transience(b)), bytes.Compare(lot(a), lot(b)))
	}).Contact), nil
}
