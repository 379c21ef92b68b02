package job

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// longestWeight is how many times a task's longest subtask counts in its ToGo, since nothing makes up for starting that one late.
	longestWeight = 3
	// passableFor is how long a node keeps no room before it is asked again, since its commands may end long before their estimates.
	passableFor = 10 * time.Second
)

// roomState is whether a node leaves slots idle until one of the task's subtasks fits.
type roomState struct {
	keepsRoom bool
	// roomDue is when it should have offered the slot, or 0 if it cannot tell.
	roomDue time.Duration
	// passable is the last Passable sent, and askAt when that is taken back.
	passable bool
	askAt    time.Duration
}

// OfferedGap fills a slot that the node has reserved only for a subtask that would end within a time.
func (m *Manager) OfferedGap(now time.Duration, id Peer, within time.Duration) {
	if c := m.byID[id]; c != nil && c.link == linked && m.Tenders == nil {
		m.dropWithdrawn()
		m.now, c.heard = now, now
		order := Order{Release: 1}
		if a, found := m.takeAtMost(c, within.Seconds()*c.Speed); found {
			m.took(c, a)
			order, c.sent = Order{Start: []Attempt{a}}, append(c.sent, a)
		}
		order.Want = m.want(c, m.overflow())
		m.order(c, order)
	}
}

// KeepsRoom reports that a node has begun to leave slots idle for the task, and expects to have enough in a time, or 0 if it cannot tell.
func (m *Manager) KeepsRoom(now time.Duration, id Peer, expected time.Duration) {
	// The first time stands, or a node whose room always goes to others would never be late.
	if c := m.byID[id]; c != nil && c.link == linked && !c.passable && c.roomDue == 0 {
		if c.keepsRoom, m.roomIsKept = true, true; expected > 0 {
			c.roomDue = now + lenient(min(expected, longestEstimate)) + patience
		}
	}
}

// reviewRoom lets no more nodes leave slots idle for the task than there are subtasks waiting, and picks the nodes that expect to
// have room first. A node that gave no time goes on keeping room, as it may be the first. All do once one is late: the estimates
// are then too low, and each node in turn would promise room, and be filled again before it had any.
func (m *Manager) reviewRoom(now time.Duration) {
	var soonest []*candidate
	late := false
	for _, c := range m.nodes {
		if c.roomDue > 0 {
			soonest, late = append(soonest, c), late || now >= c.roomDue
		}
	}
	waiting := m.Waiting()
	enough := waiting == 0 || len(soonest) >= waiting && !late
	if enough {
		slices.SortStableFunc(soonest, func(a, b *candidate) int { return cmp.Compare(a.roomDue, b.roomDue) })
		soonest = soonest[:waiting]
	}
	m.roomIsKept = false
	for _, c := range m.nodes {
		spared := enough && c.keepsRoom && (c.roomDue > 0 || waiting == 0) && !slices.Contains(soonest, c)
		if spared || c.passable && (!enough || now >= c.askAt) {
			c.roomState = roomState{passable: spared, askAt: now + passableFor}
			m.order(c, Order{Want: c.wanted})
		}
		m.roomIsKept = m.roomIsKept || c.keepsRoom || c.passable
	}
}

// order adds what a node needs to know in order to pack its slots.
func (m *Manager) order(c *candidate, order Order) {
	if order.Passable = c.passable; m.Estimated {
		order.FillsGaps = true
		for _, a := range order.Start {
			order.Takes = append(order.Takes, asDuration(m.Work(a.Subtask)/c.Speed))
		}
	}
	if m.Ranked && order.Want > 0 {
		order.ToGo = m.toGo()
	}
	c.wanted, c.toldToGo = order.Want, order.ToGo
	m.Actions.Order(c.ID, order)
}

// toGo is how long the waiting work would take with every machine that fits it, and its longest subtask.
func (m *Manager) toGo() time.Duration {
	var longest, throughput, slots float64
	head := func(queue []Attempt) {
		if len(queue) > 0 {
			longest = max(longest, m.Work(queue[0].Subtask))
		}
	}
	head(m.unplanned)
	head(m.picky)
	for _, c := range m.nodes {
		head(c.queue)
		throughput, slots = throughput+float64(c.Slots)*c.Speed, slots+float64(c.Slots)
	}
	if longest == 0 || throughput == 0 {
		return 0
	}
	return asDuration((longestWeight*longest*slots + max(0, m.waitingWork)) / throughput)
}

func asDuration(seconds float64) time.Duration {
	return time.Duration(math.Ceil(min(seconds, longestEstimate.Seconds()) * float64(time.Second)))
}
