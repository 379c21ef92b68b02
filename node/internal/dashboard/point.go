package dashboard

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// MaxPoints bounds the peers on the map. Drawing one costs asking it.
const MaxPoints = 2000

// A Point is a peer as the map draws it.
type Point struct {
	ID         string               `json:"id"`
	Name       string               `json:"name"`
	Attributes map[string]Attribute `json:"attributes"`
	Labels     space.Labels         `json:"labels"`
	// Load is the share of its cores that are not free.
	Load         float64         `json:"load"`
	OffDuty      overlay.OffDuty `json:"off_duty,omitempty"`
	ShuttingDown bool            `json:"shutting_down,omitempty"`
	// Edition is 0 for the first release.
	Edition uint32 `json:"edition"`
}

// An Attribute is one figure of a peer, and its place along that direction.
type Attribute struct {
	Value float64 `json:"value"`
	Text  string  `json:"text"`
	// Free is set if some of the attribute is in use.
	Free string `json:"free,omitempty"`
	// Position is the class, plus the peer's place inside it as a fraction.
	Position float64 `json:"position"`
}

// newPoint places a peer. On the axes it stands where the overlay has it, so the map shows its true orthants.
func newPoint(match overlay.Match, axes space.Axes) Point {
	rawID, m := string(match.Contact.ID), match.Machine
	p := Point{
		ID: peer.ID(rawID).String(), Name: m.Name, Labels: m.Labels, Attributes: map[string]Attribute{},
		OffDuty: match.OffDuty, ShuttingDown: match.Draining, Edition: match.Edition,
	}
	if free, told := m.Free[space.CPU]; told && free < m.Capacity[space.CPU] {
		p.Load = 1 - free/m.Capacity[space.CPU]
	}
	place := func(key string, point space.Point, axis int) {
		a := Attribute{Value: m.Capacity[key], Position: float64(point.Coordinate(axis)) / (1 << 48)}
		a.Text = space.FormatQuantity(key, a.Value)
		if free, consumable := m.Free[key]; consumable && free < a.Value {
			a.Free = space.FormatQuantity(key, free)
		}
		p.Attributes[key] = a
	}
	point := space.PointOf(rawID, axes, m.Capacity)
	for i, key := range axes {
		place(key, point, i)
	}
	for key := range m.Capacity {
		if !slices.Contains(axes, key) {
			place(key, space.PointOf(rawID+key, space.Axes{key}, m.Capacity), 0)
		}
	}
	return p
}
