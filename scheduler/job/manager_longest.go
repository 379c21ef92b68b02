package job

import (
	"cmp"
	"slices"
	"sort"
)

// clearlyLonger is the ratio of estimates that counts. For less, the plan and the turns stand.
const clearlyLonger = 1.25

// Under ManagerConfig.LongestFirst, each queue and the unplanned attempts are always in the order of longerFirst.

// longerFirst orders subtasks by work. Under ManagerConfig.LongestFirst each queue and the unplanned attempts must stay in this
// order, since takeLongest searches them by halving.
func longerFirst(work func(subtask int) float64, a, b int) int {
	return cmp.Or(cmp.Compare(work(b), work(a)), a-b)
}

func (m *Manager) sortByLength(attempts []Attempt) {
	slices.SortFunc(attempts, func(a, b Attempt) int { return longerFirst(m.Work, a.Subtask, b.Subtask) })
}

// unplan puts a node's queue back, before what has not been planned.
func (m *Manager) unplan(c *candidate) {
	if m.LongestFirst {
		m.mergeUnplanned(c.queue)
	} else {
		m.unplanned = append(c.queue, m.unplanned...)
	}
	c.queue = nil
}

// mergeUnplanned keeps the order without sorting the unplanned attempts again, of which there may be a million.
func (m *Manager) mergeUnplanned(more []Attempt) {
	m.sortByLength(more)
	end := len(m.unplanned)
	m.unplanned = append(m.unplanned, more...)
	for i, a := range slices.Backward(more) {
		at := sort.Search(end, func(k int) bool { return longerFirst(m.Work, a.Subtask, m.unplanned[k].Subtask) < 0 })
		copy(m.unplanned[at+i+1:], m.unplanned[at:end])
		m.unplanned[at+i], end = a, at
	}
}

// takeLongest takes the longest attempt of at most some work, from all that the node may take. It leaves its own queue only for
// one that is clearly longer. If it emptied that first, a long subtask could wait to the end in the queue of a node that is full.
func (m *Manager) takeLongest(c *candidate, most float64) (Attempt, bool) {
	var from *[]Attempt
	var longest float64
	var place int
	consider := func(queue *[]Attempt) {
		if len(*queue) == 0 || from != nil && m.Work((*queue)[0].Subtask) <= longest {
			return
		}
		at := sort.Search(len(*queue), func(i int) bool { return m.Work((*queue)[i].Subtask) <= most })
		if at < len(*queue) && (from == nil || m.Work((*queue)[at].Subtask) > longest) {
			from, place, longest = queue, at, m.Work((*queue)[at].Subtask)
		}
	}
	consider(&c.queue)
	longest *= clearlyLonger
	for _, other := range m.nodes {
		if m.yields(other) {
			consider(&other.queue)
		}
	}
	if consider(&m.unplanned); from == nil {
		return Attempt{}, false
	}
	return takeAt(from, place), true
}
