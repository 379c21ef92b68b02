package dashboard

import (
	"cmp"
	"slices"
	"time"
)

// Departed is a machine that was in the fleet, as it last described itself.
type Departed struct {
	Point
	// Missed is when it was first looked for and not found.
	Missed time.Time `json:"missed"`
	// Silent means that it may yet be there: no lookup since has had an answer from all of the fleet.
	Silent bool `json:"silent"`
}

// roster is who is in the fleet, and who was.
type roster struct {
	present []Point
	// departed has the latest first.
	departed []Departed
}

// A sighting is the outcome of a lookup for every machine.
type sighting struct {
	points []Point
	// cut means that there were too many to list, so that one that is missing need not have left.
	complete, cut bool
}

func (r roster) after(seen sighting, now time.Time) roster {
	found := map[string]bool{}
	for _, p := range seen.points {
		found[p.ID] = true
	}
	var departed []Departed
	for _, p := range r.present {
		if !found[p.ID] && !seen.cut {
			departed = append(departed, Departed{p, now, !seen.complete})
		}
	}
	for _, d := range r.departed {
		if d.Silent = d.Silent && !seen.complete; !found[d.ID] {
			departed = append(departed, d)
		}
	}
	present := slices.SortedFunc(slices.Values(seen.points), func(a, b Point) int { return cmp.Compare(a.ID, b.ID) })
	return roster{present, departed[:min(len(departed), MaxPoints)]}
}
