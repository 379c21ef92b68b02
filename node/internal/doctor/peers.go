package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/joining"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/token"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// CheckPeers checks the folder's certificate, and then each peer of the way or, if it has none, those that the folder remembers.
func CheckPeers(ctx context.Context, w joining.Way, axes space.Axes) (_ []Finding, err error) {
	if _, err := w.GuardOf(w.KeysToTry()[0]); err != nil {
		return []Finding{{Kind: NoMember, Subject: string(w.Folder), Detail: err.Error(), Fix: fixNoMember}}, nil
	}
	peers := w.Bootstrap
	if len(peers) == 0 {
		if peers, err = rememberedPeers(w); err != nil {
			return nil, rpc.Invalid(err)
		}
	}
	checked := make([]Finding, len(peers))
	var checks sync.WaitGroup
	for i, p := range peers {
		checks.Go(func() { checked[i] = checkPeer(ctx, w, axes, p) })
	}
	checks.Wait()
	if len(w.Bootstrap) == 0 && slices.ContainsFunc(checked, func(f Finding) bool { return !f.problem() }) {
		// Peers come and go, and one way in is enough.
		for i := range checked {
			if checked[i].problem() {
				checked[i].Kind, checked[i].Fix = Note, ""
			}
		}
	}
	return checked, ctx.Err()
}

func rememberedPeers(w joining.Way) ([]peer.AddrInfo, error) {
	saved, err := w.Folder.Fleet()
	if err != nil {
		return nil, err
	}
	book, _ := w.Folder.Book() // a peer, too, does without a damaged book
	book = address.Merge(append(book, w.HostsOf(saved.SwarmKey)...))
	return address.Merge(append(saved.Bootstrap, book[:min(len(book), token.MaxPeers)]...)), nil
}

func checkPeer(ctx context.Context, w joining.Way, axes space.Axes, p peer.AddrInfo) Finding {
	visitor, _, err := w.Enter(ctx, []peer.AddrInfo{p})
	if err != nil {
		return dialFinding(p, err)
	}
	defer visitor.Close()
	table, err := fetchTable(ctx, visitor, p)
	switch {
	case err != nil:
		return Finding{
			Kind: NoAnswer, Subject: p.ID.String(), Detail: "connected, but got no table: " + err.Error(),
			Fix: "check that it is an Orthant peer of this release, and has itself joined",
		}
	case len(axes) > 0 && len(table.Axes) > 0 && !slices.Equal(axes, table.Axes):
		return AxesFinding(p.ID.String(), axes, table.Axes)
	}
	return Finding{Kind: OK, Subject: p.ID.String(), Detail: fmt.Sprintf("answers, in a fleet of %d with the axes %s", table.Fleet, table.Axes)}
}

func fetchTable(ctx context.Context, visitor *mesh.Mesh, p peer.AddrInfo) (overlay.Table, error) {
	member, err := membership.New(visitor, nil, overlay.Config{Visitor: true, Bootstrap: []overlay.Contact{membership.Contact(p)}})
	if err != nil {
		return overlay.Table{}, err
	}
	defer member.Close()
	return member.FetchTable(ctx, p)
}

func dialFinding(p peer.AddrInfo, err error) Finding {
	finding := Finding{
		Kind: NoAnswer, Subject: p.ID.String(), Detail: err.Error(),
		Fix: "check that the machine is up, that the address is right, and that no firewall drops the port",
	}
	var dial *mesh.DialError
	if !errors.As(err, &dial) {
		return finding
	}
	finding.Detail = dial.Error()
	switch dial.Fault {
	case mesh.Mute:
		finding.Fix = "look at that peer's process and log; `orthant doctor` on its machine says if it is out of descriptors"
	case mesh.NoDescriptors:
		finding.Detail, finding.Fix = "this command is out of file descriptors, so the peer was not checked", mesh.FixDescriptors
	case mesh.NotListening:
		finding.Kind, finding.Fix = NotListening, "start `orthant node` there, or use the port that it printed"
	case mesh.WrongPeer:
		finding.Kind, finding.Fix = WrongID, fmt.Sprintf("if that peer is the one you mean, use %s/p2p/%s", dial.Addr, dial.Actual)
	case mesh.Denied:
		finding.Kind, finding.Fix = NoMember, fixNoMember
	case mesh.WrongSwarmKey:
		finding.Kind, finding.Fix = WrongKey, "use the same --swarm-key on both sides, or join with a token from `orthant invite`"
	}
	return finding
}

// AxesFinding is for a peer whose axes are not ours.
func AxesFinding(subject string, ours, theirs space.Axes) Finding {
	return Finding{
		Kind: OtherAxes, Subject: subject,
		Detail: fmt.Sprintf("the fleet has the axes %s, and this peer has %s", theirs, ours),
		Fix:    fmt.Sprintf("start it with --axes %s, or with --bootstrap and no --axes", theirs),
	}
}
