package job

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// orderByUrgency has the tasks of each job trade places in the line, so that the one with the longest to go has the job's next
// turn. Other jobs keep their places. So does a task that has begun to wait for room, or it might never get any.
func (n *Node) orderByUrgency(now time.Duration) {
	var places []int
	for i, c := range n.line {
		if c.toGo > 0 && c.wait == (wait{}) && c.wants(now) {
			places = append(places, i)
		}
	}
	if len(places) < 2 {
		return
	}
	slices.SortStableFunc(places, func(a, b int) int { return cmp.Compare(n.line[a].Job, n.line[b].Job) })
	claims := make([]*claim, len(places))
	for i, place := range places {
		claims[i] = n.line[place]
	}
	slices.SortStableFunc(claims, func(a, b *claim) int {
		return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(n.urgency(b), n.urgency(a)))
	})
	for i, place := range places {
		n.line[place] = claims[i]
	}
}

// urgency favours wide commands. Narrow ones fill what they leave, while room that narrow ones have split up is costly to get back.
func (n *Node) urgency(c *claim) float64 {
	var widest float64
	for _, need := range c.demand {
		if need.amount > 0 {
			widest = max(widest, need.amount/max(n.capacity[need.attribute], need.amount))
		}
	}
	return c.toGo.Seconds() * math.Sqrt(widest)
}
