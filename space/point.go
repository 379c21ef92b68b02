package space

import (
	"math"
	"math/bits"
)

// spreadBits is the part of a coordinate below its class.
const spreadBits = 48

// Point is a position in the space. On each axis the high 16 bits are a class,
// and the low 48 spread identical machines over it. Points are comparable.
type Point struct {
	coordinates [MaxAxes]uint64
	dimensions  uint8
}

// NewPoint returns the point with these coordinates, of which there may be up to MaxAxes.
func NewPoint(coordinates ...uint64) Point {
	var p Point
	p.dimensions = uint8(copy(p.coordinates[:], coordinates))
	return p
}

// PointOf places the peer with this ID and capacity.
func PointOf(id string, axes Axes, capacity Amounts) Point {
	classes := make([]uint16, len(axes))
	for i, axis := range axes {
		classes[i] = Class(axis, capacity[axis])
	}
	return PointInClasses(id, classes)
}

// PointInClasses places the peer with this ID inside the given class of each axis. Messages carry only a peer's ID and
// classes, so every release must work out the same point from them.
func PointInClasses(id string, classes []uint16) Point {
	p := Point{dimensions: uint8(min(len(classes), MaxAxes))}
	seed := hashText(id)
	for i := range p.Dimensions() {
		p.coordinates[i] = uint64(classes[i])<<spreadBits | mix(seed+uint64(i+1)*golden)>>(64-spreadBits)
	}
	return p
}

// Target is the point that a walk toward r aims at: the least classes that r
// accepts, at a place inside them that depends on salt.
func (r Requirement) Target(axes Axes, salt string) Point {
	floors := make(Amounts, len(axes))
	for _, axis := range axes {
		floors[axis] = r.Floor(axis)
	}
	return PointOf(salt, axes, floors)
}

// Dimensions is the number of axes.
func (p *Point) Dimensions() int { return int(p.dimensions) }

// Coordinate is the position on one axis.
func (p *Point) Coordinate(axis int) uint64 { return p.coordinates[axis] }

// Class is the class on one axis.
func (p *Point) Class(axis int) uint16 { return uint16(p.coordinates[axis] >> spreadBits) }

// Orthant says which of the 2^n regions around p holds q. Bit i is set when q
// is on the upper side of axis i, and equality counts as upper.
func (p *Point) Orthant(q *Point) int {
	orthant := 0
	for i := range p.dimensions {
		_, below := bits.Sub64(q.coordinates[i], p.coordinates[i], 0)
		orthant |= int(below^1) << i
	}
	return orthant
}

// Chebyshev is the largest difference on any axis. By this distance the nearest
// peer in the orthant of a destination is closer to it than p, which is what
// lets greedy forwarding reach every peer.
func (p *Point) Chebyshev(q *Point) uint64 {
	var distance uint64
	for i := range p.dimensions {
		distance = max(distance, difference(p.coordinates[i], q.coordinates[i]))
	}
	return distance
}

// Euclidean is the straight-line distance.
func (p *Point) Euclidean(q *Point) float64 {
	sum := 0.0
	for i := range p.dimensions {
		d := float64(difference(p.coordinates[i], q.coordinates[i]))
		sum += d * d
	}
	return math.Sqrt(sum)
}

func difference(a, b uint64) uint64 { return max(a, b) - min(a, b) }

const golden = 0x9e3779b97f4a7c15

// hashText is FNV-1a, then mixed. Positions and filters depend on it, so it is
// part of the wire protocol.
func hashText(text string) uint64 {
	h := uint64(14695981039346656037)
	for i := range len(text) {
		h = (h ^ uint64(text[i])) * 1099511628211
	}
	return mix(h)
}

// mix is the finaliser of SplitMix64.
func mix(h uint64) uint64 {
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}
