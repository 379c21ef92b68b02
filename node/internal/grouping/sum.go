package grouping

import (
	"math"

	"github.com/orthant/orthant/space"
)

// A Total is what the machines of a group have together.
type Total struct {
	Value          string
	Peers, OffDuty int
	Capacity, Free space.Amounts
}

// Totals sums each group of [Split]. It sums the attributes that are consumable on any of the members,
// as a sum of clock speeds or of rack numbers means nothing.
func Totals(members []Member, key string) []Total {
	consumable := map[string]bool{}
	for _, m := range members {
		for attribute := range m.Free {
			consumable[attribute] = true
		}
	}
	var totals []Total
	for _, g := range Split(members, key) {
		total := Total{Value: g.Value, Capacity: noAmounts(), Free: noAmounts()}
		for _, m := range g.Members {
			total.add(m, consumable)
		}
		tidy(total.Capacity)
		tidy(total.Free)
		totals = append(totals, total)
	}
	return totals
}

// noAmounts has the attributes of which every machine has some amount, if only zero.
func noAmounts() space.Amounts {
	return space.Amounts{space.CPU: 0, space.Mem: 0, space.Disk: 0, space.GPU: 0}
}

func (t *Total) add(m Member, consumable map[string]bool) {
	if t.Peers++; m.OffDuty {
		t.OffDuty++
	}
	for attribute, capacity := range m.Capacity {
		if consumable[attribute] || space.Consumable(attribute) {
			t.Capacity[attribute] += capacity
			t.Free[attribute] += m.free(attribute)
		}
	}
}

func (m Member) free(attribute string) float64 {
	if m.OffDuty {
		return 0
	}
	if free, consumable := m.Free[attribute]; consumable {
		return min(free, m.Capacity[attribute])
	}
	return m.Capacity[attribute]
}

// tidy makes 0.1 and 0.2 cores come to 0.3. Whole numbers are exact already, and scaling a large one would spoil it.
func tidy(sums space.Amounts) {
	const parts = 1e6
	for attribute, sum := range sums {
		if sum != math.Trunc(sum) {
			sums[attribute] = math.Round(sum*parts) / parts
		}
	}
}
