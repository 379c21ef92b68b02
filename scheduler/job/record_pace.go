package job

import (
	"maps"
	"math"
	"time"
)

const (
	// clearlyFaster is the ratio of speeds that counts. A clock speed is too rough a guide for less.
	clearlyFaster = 1.5
	// caution allows for a subtask that is longer than thought. On a slow slot that holds up
	// the whole job, while leaving it to the fast ones costs little.
	caution = 0.85
	// peakLasts bridges the gap between one command's end and the next one's start.
	peakLasts = 500 * time.Millisecond
	never     = time.Duration(math.MinInt64 / 2)
)

// usage is how many of a node's slots a group really gets.
type usage struct {
	running int
	peak    int
	peakAt  time.Duration
	// admittedAt is when the group's manager was last admitted to the node.
	admittedAt time.Duration
}

func (m *enrolledNode) usage(group int) *usage {
	if m.groups[group] == nil {
		m.groups[group] = &usage{peakAt: never}
	}
	return m.groups[group]
}

func (u *usage) slots(now time.Duration) int {
	if u.running >= u.peak || now-u.peakAt > peakLasts {
		u.peak, u.peakAt = u.running, now
	}
	return u.peak
}

// limitSlowNodes keeps a slow slot from taking a subtask that the faster ones
// would finish sooner, behind all else that waits. Only the request manager
// sees every task, so it works out the limits and the managers apply them.
func (r *Record) limitSlowNodes(now time.Duration) {
	if !r.speedsDiffer() {
		for t := range r.tasks {
			r.setLimits(t, nil)
		}
		return
	}
	var limits map[Peer]float64
	for t, tk := range r.tasks {
		if t == 0 || tk.Group != r.tasks[t-1].Group {
			limits = r.limitsOf(now, tk.Group)
		}
		r.setLimits(t, limits)
	}
}

func (r *Record) speedsDiffer() bool {
	slowest, fastest := math.Inf(1), 0.0
	for _, m := range r.nodes {
		if m.speed > 0 {
			slowest, fastest = min(slowest, m.speed), max(fastest, m.speed)
		}
	}
	return fastest >= clearlyFaster*slowest
}

func (r *Record) setLimits(t int, limits map[Peer]float64) {
	tk := &r.tasks[t]
	same := maps.EqualFunc(tk.limits, limits, func(a, b float64) bool { return math.Abs(a-b) <= 0.02*a })
	if tk.manager == managing && !same {
		tk.limits = limits
		r.do.Limit(t, limits)
	}
}

// speedClass sums the slots of one speed.
type speedClass struct{ throughput, workInHand float64 }

func (r *Record) limitsOf(now time.Duration, group int) map[Peer]float64 {
	g := &r.groups[group]
	bySpeed := map[float64]speedClass{}
	for _, m := range r.nodes {
		if u := m.groups[group]; u != nil && m.speed > 0 && (m.linked || u.running == 0) {
			p := bySpeed[m.speed]
			p.throughput += m.speed * float64(u.slots(now))
			for s := range m.running {
				// On average, half of a running subtask is still to do.
				p.workInHand += r.work(s) / 2
			}
			bySpeed[m.speed] = p
		}
	}
	limitAt := map[float64]float64{}
	speeds := sortedKeys(bySpeed)
	var faster speedClass
	for i, next := len(speeds)-1, len(speeds)-1; i >= 0; i-- {
		for ; speeds[next] >= clearlyFaster*speeds[i]; next-- {
			faster.throughput += bySpeed[speeds[next]].throughput
			faster.workInHand += bySpeed[speeds[next]].workInHand
		}
		if faster.throughput > 0 {
			limitAt[speeds[i]] = caution * speeds[i] * (max(0, g.waitingWork) + faster.workInHand) / faster.throughput
		}
	}
	limits := map[Peer]float64{}
	for id, m := range r.nodes {
		if limit, limited := limitAt[m.speed]; limited && limit < g.mostWork && m.groups[group] != nil {
			limits[id] = limit
		}
	}
	return limits
}
