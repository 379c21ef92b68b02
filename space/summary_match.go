package space

import (
	"math"
	"slices"
)

// MayHold reports whether the peer with this ID, at this point, could be one of s.
func (s *Summary) MayHold(id string, at *Point) bool {
	return s.Count > 0 && s.Box.Contains(at) && s.Names.mayHold("", id)
}

// MayHoldID is MayHold for a peer whose classes are not known.
func (s *Summary) MayHoldID(id string) bool {
	classes := make([]uint16, s.Box.Least.Dimensions())
	for i := range classes {
		classes[i] = s.Box.Least.Class(i)
	}
	at := PointInClasses(id, classes)
	for i, class := range classes {
		// Where the box stays inside one class, the ID fixes the coordinate.
		x := at.coordinates[i]
		if s.Box.Greatest.Class(i) == class && (x < s.Box.Least.coordinates[i] || x > s.Box.Greatest.coordinates[i]) {
			return false
		}
	}
	return s.Count > 0 && s.Names.mayHold("", id)
}

// Admits reports whether some peer of s could fit r. It may be true in vain, which costs an ask. It must never be false
// if one does fit, since a lookup then never asks that cell, and still calls its result complete.
func (s *Summary) Admits(r Requirement) bool {
	for i := range r.terms {
		if !s.admits(&r.terms[i]) {
			return false
		}
	}
	return s.Count > 0
}

func (s *Summary) admits(t *Term) bool {
	if t.negated && !Consumable(t.key) {
		return true // a summary does not say whether some peer lacks the key
	}
	i := position(s.Attributes, t.key)
	switch {
	case i >= 0 && t.AdmitsRange(s.Ranges[i].Least, s.Ranges[i].Greatest), i < 0 && s.Overflow:
		return true
	case !t.AsLabel():
		return false
	}
	filter := &s.Labels
	if t.key == nameKey {
		filter = &s.Names
	} else if !s.Overflow && position(s.LabelKeys, t.key) < 0 {
		return false
	}
	values, literal := t.Literals()
	return !literal || slices.ContainsFunc(values, func(value string) bool { return filter.mayHold(t.key, value) })
}

// farthestMiss is the shortfall of a term that fails by a label or a missing key.
const farthestMiss = 2

// Shortfall says how far m is from fitting r. A term that holds adds 0, and
// one that fails adds between 1 and 2, the more the further off the number is.
func (r Requirement) Shortfall(m Machine) float64 {
	sum := 0.0
	for i := range r.terms {
		switch value, has := m.attribute(r.terms[i].key); {
		case r.terms[i].Holds(m):
		case has:
			sum += r.terms[i].shortfall(Range{value, value})
		default:
			sum += farthestMiss
		}
	}
	return sum
}

// Shortfall is a lower bound on r.Shortfall over the peers of s.
func (s *Summary) Shortfall(r Requirement) float64 {
	sum := 0.0
	for i := range r.terms {
		switch at := position(s.Attributes, r.terms[i].key); {
		case s.admits(&r.terms[i]):
		case at >= 0:
			sum += r.terms[i].shortfall(s.Ranges[at])
		default:
			sum += farthestMiss
		}
	}
	return sum
}

func (t *Term) shortfall(have Range) float64 {
	closeness := 0.0 // the best ratio of the smaller number to the larger
	for _, s := range t.spans {
		switch {
		case t.negated:
		case have.Greatest < s.low:
			closeness = max(closeness, have.Greatest/s.low)
		case have.Least > s.high:
			closeness = max(closeness, s.high/have.Least)
		default:
			closeness = 1 // only an open end keeps it out
		}
	}
	return farthestMiss - math.Min(closeness, 1)
}
