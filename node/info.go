package node

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/local"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/token"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// Info is what a peer says of itself.
type Info struct {
	ID       string        `json:"id"`
	Name     string        `json:"name"`
	Addrs    []string      `json:"addrs"`
	Capacity space.Amounts `json:"capacity"`
	Free     space.Amounts `json:"free"`
	Labels   space.Labels  `json:"labels"`
	// Axes is empty until the peer has heard its fleet's.
	Axes space.Axes `json:"axes"`
	// Joined is true of a peer that has found its place, or founded a fleet.
	Joined bool `json:"joined"`
	// Fleet is how many members the peer knows of, itself included.
	Fleet int `json:"fleet"`
	// Closed means that the fleet has a swarm key.
	Closed bool `json:"closed"`
	// Testnet is true of a peer on a [Testbed].
	Testnet bool `json:"testnet"`
	// Relays are the peers through which this one is reached, if it cannot be dialled.
	Relays []string `json:"relays,omitempty"`
	// Trusted are the peers that it sends work to, besides the members of a closed
	// fleet. Of a testbed's peers, who all trust each other, only the head lists any.
	Trusted []string `json:"trusted"`
	Traffic Traffic  `json:"traffic"`
	// Edition is the newest format of jobs that the peer reads. The first release gives 0.
	Edition int `json:"edition"`
	// Member is the peer's certificate, in a fleet with an authority.
	Member *Member `json:"member,omitempty"`
	// OffDuty says why the peer takes no work for now, and is empty if it does.
	OffDuty overlay.OffDuty `json:"off_duty,omitempty"`
	// OwnerSign is the last sign that someone was using the machine, under [Config.WhenIdle].
	OwnerSign string `json:"owner_sign,omitempty"`
}

// Traffic counts what a peer has exchanged since it started.
type Traffic struct {
	// Connections is how many are open now, and Handshakes how many were made.
	Connections int    `json:"connections"`
	Handshakes  uint64 `json:"handshakes"`
	// Refusals counts what was turned away at a limit.
	Refusals uint64 `json:"refusals"`
	// CallsMade and CallsServed count the overlay's calls, lookups included.
	CallsMade   uint64 `json:"calls_made"`
	CallsServed uint64 `json:"calls_served"`
	// The bytes are those of all protocols, without encryption and packet headers.
	BytesSent     uint64 `json:"bytes_sent"`
	BytesReceived uint64 `json:"bytes_received"`
}

var (
	infoMethod   = rpc.JSON[struct{}, Info](local.InfoProtocol)
	inviteMethod = rpc.JSON[struct{}, string]("/orthant/local/invite/1")
)

// Info describes the client's peer.
func (c *Client) Info(ctx context.Context) (Info, error) {
	return infoMethod.Ask(ctx, c.open, struct{}{})
}

func (n *Node) info(ctx context.Context, _ struct{}) (Info, error) {
	table, err := n.member.Table(ctx)
	if err != nil {
		return Info{}, fleetError(err)
	}
	machine := n.advertised()
	var trusted []peer.ID
	if n.role != roleTestbedPeer {
		trusted = n.trusted()
	}
	var member *Member
	if n.hasAuthority() {
		member = new(newMember(n.guard.Self()))
	}
	return Info{
		Member: member, ID: n.ID(), Name: machine.Name, Addrs: n.Addrs(),
		Capacity: machine.Capacity, Free: machine.Free, Labels: machine.Labels,
		Axes: table.Axes, Joined: n.standing.HasJoined(), Fleet: table.Fleet,
		Closed: n.closedFleet(), Testnet: n.testbed != nil,
		Relays: address.IDTexts(n.mesh.Relays()), Trusted: address.IDTexts(trusted), Traffic: Traffic(n.mesh.Stats()), Edition: wire.Edition,
		OffDuty: n.duty.Off(), OwnerSign: n.ownerWatch.LastSign(),
	}, nil
}

// Invite returns a token for [Config.Join]. It holds the swarm key, if the
// fleet has one, so it is as secret as that.
func (c *Client) Invite(ctx context.Context) (string, error) {
	return inviteMethod.Ask(ctx, c.open, struct{}{})
}

func (n *Node) invite(ctx context.Context, _ struct{}) (string, error) {
	if n.hasAuthority() {
		return "", rpc.Invalidf("this fleet has named members, so say whom the token is for: --user NAME, --machine or --admin NAME")
	}
	peers, err := n.waysIn(ctx)
	if err != nil {
		return "", err
	}
	return token.Token{SwarmKey: n.way.SwarmKey, Peers: peers}.Text(), nil
}

// waysIn returns the peers that a token names, this one first.
func (n *Node) waysIn(ctx context.Context) ([]peer.AddrInfo, error) {
	peers, err := n.neighbours(ctx)
	if err != nil {
		return nil, err
	}
	if !n.role.transient() {
		peers = slices.Insert(peers, 0, n.self())
	}
	if len(peers) == 0 {
		return nil, rpc.Invalidf("there is no fleet to invite to; start a peer with `orthant node`")
	}
	return token.WaysIn(peers), nil
}

// neighbours returns members that were alive lately, those with an address of
// their own first. For a visitor they are its bootstrap peers.
func (n *Node) neighbours(ctx context.Context) ([]peer.AddrInfo, error) {
	if n.role == roleVisitor {
		return slices.Concat(n.way.Bootstrap, n.way.Book), nil
	}
	table, err := n.member.Table(ctx)
	if err != nil {
		return nil, fleetError(err)
	}
	var direct, hidden []peer.AddrInfo
	for _, link := range table.Links {
		if p := membership.AddrInfo(link.Contact); slices.ContainsFunc(p.Addrs, mesh.IsRelayed) {
			hidden = append(hidden, p)
		} else {
			direct = append(direct, p)
		}
	}
	return append(direct, hidden...), nil
}
