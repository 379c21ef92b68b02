package grouping

import "slices"

// Waste is the total over the members.
func (g Group) Waste() (total int) {
	for _, m := range g.Members {
		total += m.Waste
	}
	return total
}

// Labelled is [Split] less the machines that lack the key, which share no value.
func Labelled(members []Member, key string) []Group {
	return slices.DeleteFunc(Split(members, key), func(g Group) bool { return g.Value == "" })
}

// Best returns the k machines of least total waste that share a value. Of equal groups it takes the first by value.
func Best(members []Member, key string, k int) (best Group, found bool) {
	for _, g := range Labelled(members, key) {
		if len(g.Members) < k {
			continue
		}
		if g = newGroup(g.Members[:k], key); !found || g.Waste() < best.Waste() {
			best, found = g, true
		}
	}
	return best, found
}

// Largest returns the group with most machines. Of equal ones it takes that of least waste, and then the first by value.
func Largest(members []Member, key string) (largest Group, found bool) {
	for _, g := range Labelled(members, key) {
		if more := len(g.Members) - len(largest.Members); more > 0 || more == 0 && g.Waste() < largest.Waste() {
			largest, found = g, true
		}
	}
	return largest, found
}

// Settled is given the best fits of a fleet, and reports whether [Best] would choose the same among all its matches.
//
// Every machine that is left out wastes at least as much as the worst that is given. So the choice stands if each of
// its machines wastes less than that, and no group that is short of k would equal it when filled with such machines.
func Settled(bestFits []Member, key string, k int) bool {
	best, found := Best(bestFits, key, k)
	if !found {
		return false
	}
	worst, toBeat := slices.MaxFunc(bestFits, byFit).Waste, best.Waste()
	return best.Members[k-1].Waste < worst && !slices.ContainsFunc(Labelled(bestFits, key), func(g Group) bool {
		short := k - len(g.Members)
		return short > 0 && g.Waste()+short*worst <= toBeat
	})
}
