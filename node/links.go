package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// Links is a peer's place in the overlay.
type Links struct {
	ID   string     `json:"id"`
	Axes space.Axes `json:"axes"`
	// Point has a coordinate for each axis, in decimal: JSON numbers cannot hold 64 bits.
	Point    []string      `json:"point"`
	Orthants []OrthantLink `json:"orthants"`
	Cells    []CellRow     `json:"cells"`
	// Fleet counts the peer and those in its cells.
	Fleet int `json:"fleet"`
	// Settled means that the peer has joined, and has checked its links against its cells.
	Settled bool `json:"settled"`
}

// An OrthantLink names the nearest peer in one orthant.
type OrthantLink struct {
	// Orthant has bit i set when the link is on the upper side of axis i.
	Orthant int      `json:"orthant"`
	ID      string   `json:"id"`
	Point   []string `json:"point"`
}

// A CellRow describes the peers whose keys first differ from this peer's at Depth.
type CellRow struct {
	Depth int `json:"depth"`
	Count int `json:"count"`
	// Contacts are the IDs of a few of them.
	Contacts []string `json:"contacts"`
	// Age is the seconds since the row was news.
	Age float64 `json:"age"`
}

var linksMethod = rpc.JSON[string, Links]("/orthant/local/links/1")

// Links returns the orthant links and cell rows of a peer, given by ID, name
// or multiaddr. Empty means the client's own peer, or a visitor's way in.
func (c *Client) Links(ctx context.Context, of string) (Links, error) {
	return linksMethod.Ask(ctx, c.open, of)
}

func (n *Node) links(ctx context.Context, of string) (Links, error) {
	table, err := n.tableOf(ctx, of)
	if err != nil {
		return Links{}, err
	}
	links := Links{
		ID: idText(table.Self.ID), Axes: table.Axes, Point: pointText(&table.Point),
		Orthants: []OrthantLink{}, Cells: []CellRow{}, Fleet: table.Fleet, Settled: table.Settled,
	}
	for _, link := range table.Links {
		links.Orthants = append(links.Orthants, OrthantLink{Orthant: link.Orthant, ID: idText(link.Contact.ID), Point: pointText(&link.Point)})
	}
	for _, row := range table.Rows {
		cell := CellRow{Depth: row.Depth, Count: row.Count, Contacts: []string{}, Age: row.Age.Seconds()}
		for _, contact := range row.Contacts {
			cell.Contacts = append(cell.Contacts, idText(contact.ID))
		}
		links.Cells = append(links.Cells, cell)
	}
	return links, nil
}

func pointText(point *space.Point) []string {
	text := make([]string, point.Dimensions())
	for axis := range text {
		text[axis] = strconv.FormatUint(point.Coordinate(axis), 10)
	}
	return text
}

func (n *Node) tableOf(ctx context.Context, of string) (table overlay.Table, err error) {
	target := peer.AddrInfo{ID: n.mesh.ID()}
	switch {
	case of != "":
		if target, err = n.findPeer(ctx, of); err != nil {
			return table, err
		}
	case n.role == roleVisitor:
		for _, target = range n.way.Bootstrap {
			if n.mesh.Connected(target.ID) {
				break
			}
		}
	}
	if target.ID == n.mesh.ID() {
		table, err = n.member.Table(ctx)
	} else {
		table, err = n.member.FetchTable(ctx, target)
	}
	return table, fleetError(err)
}

// findPeer returns the member that a user means by an ID, a multiaddr or a name.
func (n *Node) findPeer(ctx context.Context, text string) (peer.AddrInfo, error) {
	if strings.HasPrefix(text, "/") {
		p, err := address.ParsePeer(text)
		if err != nil {
			return p, rpc.Invalidf("peer %q: %w", text, err)
		}
		return p, nil
	}
	id, err := peer.Decode(text)
	if err != nil {
		return n.findNamed(ctx, text)
	}
	if id == n.mesh.ID() {
		return n.self(), nil
	}
	p, err := n.member.Locate(ctx, id)
	if errors.Is(err, overlay.ErrNotFound) {
		return p, rpc.Unreachable(fmt.Errorf("peer %s: %w", id, err))
	}
	return p, fleetError(err)
}

func (n *Node) findNamed(ctx context.Context, name string) (peer.AddrInfo, error) {
	requirement, err := n.parseRequirement(ctx, `name="`+name+`"`)
	if err != nil {
		return peer.AddrInfo{}, err
	}
	result, err := n.lookup(ctx, overlay.Query{Requirement: requirement, Count: DefaultCount, ByCapacity: true})
	switch {
	case err != nil:
		return peer.AddrInfo{}, err
	case len(result.Matches) == 0:
		return peer.AddrInfo{}, rpc.Invalidf("%q is neither a peer ID nor the name of a peer that answers; `orthant query` lists both", name)
	case len(result.Matches) > 1:
		var ids []string
		for _, match := range result.Matches {
			ids = append(ids, idText(match.Contact.ID))
		}
		slices.Sort(ids)
		return peer.AddrInfo{}, rpc.Invalidf("several peers are named %q; give the ID of one, such as %s", name, strings.Join(ids, " or "))
	}
	return membership.AddrInfo(result.Matches[0].Contact), nil
}
