package job

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/orthant/orthant/scheduler"
)

// window is how many subtasks are planned at a time, and the most slots in a plan.
// It keeps the cost of a subtask the same in a job of any size.
const window = 1024

// plan runs the policy over the next window, once the last is nearly used up.
func (m *Manager) plan() error {
	if len(m.unplanned) == 0 || len(m.nodes) == 0 || m.Waiting()-len(m.unplanned) > window/4 {
		return nil
	}
	batch := m.unplanned[:min(window, len(m.unplanned))]
	columns, ready := m.columns(batch)
	if len(columns) == 0 {
		return nil
	}
	rowOfWork := map[float64][]float64{}
	times := make(scheduler.Matrix, len(batch))
	for i, a := range batch {
		if _, known := m.near[a.Subtask]; known {
			for _, c := range columns {
				times[i] = append(times[i], m.timeOn(c, a.Subtask))
			}
			continue
		}
		work := m.Work(a.Subtask)
		if rowOfWork[work] == nil {
			for _, c := range columns {
				rowOfWork[work] = append(rowOfWork[work], m.expectedTime(work, c))
			}
		}
		times[i] = rowOfWork[work]
	}
	plan, err := m.Policy.Plan(times, scheduler.Options{Ready: ready})
	if err != nil {
		return fmt.Errorf("planning with %s: %w", m.Policy.Name(), err)
	}
	// A node has one queue for all its slots.
	slices.SortStableFunc(plan.Assignments, func(a, b scheduler.Assignment) int { return cmp.Compare(a.Start, b.Start) })
	for _, assignment := range plan.Assignments {
		m.enqueue(columns[assignment.Node], batch[assignment.Subtask])
	}
	if m.LongestFirst {
		for _, c := range m.nodes {
			m.sortByLength(c.queue)
		}
	}
	m.unplanned = m.unplanned[len(batch):]
	m.uncap()
	return nil
}

// columns has an entry for each slot, with the time at which it comes free. Slots
// that others hold are left out, unless there is no other.
func (m *Manager) columns(batch []Attempt) (columns []*candidate, ready []float64) {
	for _, slotsOf := range []func(*candidate) int{
		m.firstChoice,
		func(c *candidate) int { return c.Slots },
	} {
		for _, c := range m.nodes {
			if m.barred(c) {
				continue
			}
			slots := min(slotsOf(c), len(batch), window-len(columns))
			backlog := 0.0
			for _, a := range c.queue {
				backlog += m.timeOn(c, a.Subtask)
			}
			for range slots {
				columns, ready = append(columns, c), append(ready, min(backlog/float64(slots), scheduler.MaxTime))
			}
		}
		if len(columns) > 0 {
			break
		}
	}
	return columns, ready
}

// firstChoice is how many of a node's slots to plan for. In a pipeline those that are not free are mostly taken by
// the stage before, and any node may have the bytes.
func (m *Manager) firstChoice(c *candidate) int {
	if len(m.near) > 0 {
		return min(c.Slots, max(1, window/len(m.nodes)))
	}
	return c.FreeSlots
}

func (m *Manager) expectedTime(work float64, c *candidate) float64 {
	seconds := work / c.Speed
	// Inputs cross to a machine once.
	if c.Rate > 0 && len(c.sent) == 0 {
		seconds += m.InputBytes / c.Rate
	}
	return min(seconds, scheduler.MaxTime)
}
