// Package grouping sorts machines by the value of a label, to choose among the groups or to sum them.
// It has no I/O, and no result depends on the order in which the machines are given.
package grouping

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/orthant/orthant/space"
)

// A Member is a machine that a lookup found.
type Member struct {
	space.Machine
	// Index is the caller's own, by which it finds the machine again.
	Index int
	ID    string
	Waste int
	// OffDuty means that it takes no work for now, whatever it says is free.
	OffDuty bool
}

// A Group is the machines that share a value.
type Group struct {
	// Value is empty for the machines that lack the label. Of spellings that differ in case, it is the least.
	Value string
	// Members are in order of waste, then of name and ID.
	Members []Member
}

// Key returns a label's name as machines hold it, or says why none could.
func Key(label string) (string, error) {
	key := strings.ToLower(label)
	return key, space.Machine{Capacity: space.Amounts{key: 0}}.Check()
}

// valueOf also reads attributes, since a label such as rack=12 becomes one.
func valueOf(m space.Machine, key string) string {
	if amount, has := m.Capacity[key]; has || space.Consumable(key) {
		return strconv.FormatFloat(amount, 'f', -1, 64)
	}
	if key == "name" {
		return m.Name
	}
	return m.Labels[key]
}

// Split returns the groups in order of value: numbers, then text, then the machines that lack the key.
// Values ignore case, as they do in a requirement.
func Split(members []Member, key string) []Group {
	byValue := map[string][]Member{}
	for _, m := range members {
		folded := strings.ToLower(valueOf(m.Machine, key))
		byValue[folded] = append(byValue[folded], m)
	}
	groups := make([]Group, 0, len(byValue))
	for _, folded := range slices.SortedFunc(maps.Keys(byValue), compareValues) {
		slices.SortFunc(byValue[folded], byFit)
		groups = append(groups, newGroup(byValue[folded], key))
	}
	return groups
}

func newGroup(members []Member, key string) Group {
	g := Group{Value: valueOf(members[0].Machine, key), Members: members}
	for _, m := range members {
		g.Value = min(g.Value, valueOf(m.Machine, key))
	}
	return g
}

func byFit(a, b Member) int {
	return cmp.Or(cmp.Compare(a.Waste, b.Waste), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
}

func compareValues(a, b string) int {
	kindA, numberA := kindOf(a)
	kindB, numberB := kindOf(b)
	return cmp.Or(cmp.Compare(kindA, kindB), cmp.Compare(numberA, numberB), cmp.Compare(a, b))
}

func kindOf(value string) (kind int, number float64) {
	const numeric, text, lacking = 0, 1, 2
	if value == "" {
		return lacking, 0
	}
	// ParseFloat alone would take a site named "nan" for a number.
	if strings.Trim(value, "0123456789.") == "" {
		if number, err := strconv.ParseFloat(value, 64); err == nil {
			return numeric, number
		}
	}
	return text, 0
}
