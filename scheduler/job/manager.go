package job

import (
	"math"
	"slices"
	"time"

	"github.com/orthant/orthant/scheduler"
)

const (
	// maxOffers bounds the slots that a node holds open for one manager at a time.
	maxOffers = 32
	// patience is how long a node may stay silent before others take its queue.
	patience = 500 * time.Millisecond
)

// ManagerActions is what a service manager does.
type ManagerActions interface {
	// Lookup asks for the count best-fitting machines, and ends in Found.
	Lookup(count int)

	// Enlist tells the request manager that the task wants a machine. That enrols the machine and admits it, or dismisses it, so
	// the action ends in Linked or Unlinked.
	Enlist(machine Machine)
	// Doubt tells the request manager that the session with a node has ended, and which attempts had been sent there.
	Doubt(node Peer, sent []Attempt)
	// Return answers a Recall.
	Return(attempts []Attempt)
	// Idle tells the request manager that a slot was offered, and no work was left for it.
	Idle()

	Order(node Peer, order Order)
}

// Order is a manager's message to a node.
type Order struct {
	// Start fills offered slots, and Release gives up others.
	Start   []Attempt
	Release int
	// Want is how many slots the node should keep on offer.
	Want int

	// Takes is empty, or has how long each of Start should run on this node.
	Takes []time.Duration
	// FillsGaps means that the manager answers an OfferGap.
	FillsGaps bool
	// Passable means that no slot need stand idle for the task, since other nodes keep room for all that waits.
	Passable bool
	// ToGo, unless it is 0, ranks the task among those of its job: the one with the longest to go is served first.
	ToGo time.Duration
}

// ManagerConfig describes a task to its service manager.
type ManagerConfig struct {
	Policy     scheduler.Policy
	Work       func(subtask int) float64
	InputBytes float64
	// WorkIsGuessed means that Work is no estimate of the user's.
	WorkIsGuessed bool
	// Estimated means that Work is the user's estimate for every subtask, so that nodes can pack by it.
	Estimated bool
	// LongestFirst starts the longest work first, whatever the order of the plan.
	LongestFirst bool
	// Ranked means that nodes serve the job's tasks by how long each has to go, and not in turn.
	Ranked bool
	// Breadth is the fewest machines to look up, so that those which will be Near are among them.
	Breadth int
	// Shared means that the task has siblings, whose work an idle slot may take.
	Shared  bool
	Actions ManagerActions
	// Tenders, if set, takes the place of Policy.
	Tenders *Tenders
}

// Manager is phase 2 for one task. Its plan is a queue for each node; a subtask
// is bound to a node only when that node offers a slot.
type Manager struct {
	ManagerConfig
	search
	avoidance
	nodes     []*candidate
	byID      map[Peer]*candidate
	unplanned []Attempt
	limits    map[Peer]float64
	withdrawn map[int]bool
	saidIdle  bool
	near      map[int]nearness
	// waitingWork is the sum over the attempts that wait. Only a Ranked task keeps it.
	waitingWork float64
	// roomIsKept is set while any node has a roomState.
	roomIsKept bool
	// now is the time of the latest Flush or offer.
	now time.Duration
	// tendered holds the attempts of the tender that is under way, if one is.
	tendered  []Attempt
	tendering bool
}

// candidate is a service node as one manager sees it.
type candidate struct {
	Machine
	link  link
	queue []Attempt
	sent  []Attempt
	// wanted is the last Want sent, and toldToGo the last ToGo.
	wanted   int
	toldToGo time.Duration
	heard    time.Duration
	roomState
	// stalled: the node is full or silent, so others may take from its queue.
	stalled bool
	// keepsUntil is the time before which others may not take from its queue, even if it is stalled.
	keepsUntil time.Duration
	// tookAt is when the node last took a subtask whose bytes it has, and pace the usual time between two of those.
	pace, tookAt time.Duration
	// capped: nothing that waits is within the node's limit.
	capped bool
}

type link uint8

const (
	unused link = iota
	enlisting
	linked
)

// NewManager starts a task with nothing lent.
func NewManager(c ManagerConfig) *Manager {
	return &Manager{
		ManagerConfig: c, byID: map[Peer]*candidate{}, withdrawn: map[int]bool{}, near: map[int]nearness{},
		search: search{shunned: map[Peer]shun{}}, avoidance: avoidance{avoided: map[int][]Peer{}},
	}
}

// Lend adds attempts to those that wait.
func (m *Manager) Lend(attempts []Attempt) {
	m.dropWithdrawn()
	before := len(m.unplanned)
	for _, a := range attempts {
		if m.tally(a, +1); m.Tenders == nil && m.avoided[a.Subtask] != nil {
			m.picky = append(m.picky, a)
		} else {
			m.unplanned = append(m.unplanned, a)
		}
	}
	if m.LongestFirst {
		more := slices.Clone(m.unplanned[before:])
		m.unplanned = m.unplanned[:before]
		m.mergeUnplanned(more)
	}
	m.saidIdle = false
	m.uncap()
}

// Withdraw drops a subtask that has started or ended elsewhere. Unlike with Recall, nothing goes back to the request manager.
func (m *Manager) Withdraw(subtask int) {
	m.withdrawn[subtask] = true
	delete(m.near, subtask)
}

// Recall returns up to count attempts, those last in line first. It keeps what
// nodes with room are about to take, or two idle managers would pass it to and fro.
func (m *Manager) Recall(count int) {
	m.dropWithdrawn()
	spare := m.Waiting()
	for _, c := range m.nodes {
		if c.link != unused && !c.stalled && !m.barred(c) {
			spare -= c.Slots
		}
	}
	count = min(count, spare)
	keep := len(m.unplanned) - min(max(count, 0), len(m.unplanned))
	returned := slices.Clone(m.unplanned[keep:])
	m.unplanned = m.unplanned[:keep]
	for len(returned) < count {
		longest := m.longestQueue(func(*candidate) bool { return true })
		if longest == nil {
			break
		}
		last := len(longest.queue) - 1
		returned, longest.queue = append(returned, longest.queue[last]), longest.queue[:last]
	}
	for _, a := range returned {
		m.tally(a, -1)
	}
	m.Actions.Return(returned)
}

// Limit sets the most work that each slow node may take in one subtask.
func (m *Manager) Limit(mostWork map[Peer]float64) {
	for _, c := range m.nodes {
		if limit, limited := mostWork[c.ID]; !limited || limit > m.limits[c.ID] {
			c.capped = false
		}
	}
	m.limits = mostWork
}

// Linked reports that a node took the manager's grant.
func (m *Manager) Linked(now time.Duration, id Peer) {
	if c := m.byID[id]; c != nil {
		c.link, c.heard = linked, now
	}
}

// Unlinked reports that a node refused, was dismissed, or lost its session.
func (m *Manager) Unlinked(now time.Duration, id Peer) {
	c := m.byID[id]
	if c == nil || c.link == unused {
		return
	}
	delete(m.byID, id)
	m.nodes = slices.DeleteFunc(m.nodes, func(other *candidate) bool { return other == c })
	m.unplan(c)
	m.shun(now, id)
	m.Actions.Doubt(id, c.sent)
}

// Busy reports that a node has no room for what the manager wants.
func (m *Manager) Busy(id Peer) {
	if c := m.byID[id]; c != nil {
		c.stalled = true
	}
}

// Offered fills the slots that a node has reserved.
func (m *Manager) Offered(now time.Duration, id Peer, slots int) {
	c := m.byID[id]
	if c == nil || c.link != linked {
		return
	}
	m.dropWithdrawn()
	if m.Tenders != nil {
		m.fillByContract(c, slots)
		return
	}
	m.now = now
	var order Order
	for slots = min(slots, maxOffers); len(order.Start) < slots; {
		a, found := m.take(c)
		if !found {
			break
		}
		order.Start = append(order.Start, a)
		m.took(c, a)
	}
	c.heard, c.sent, c.roomState = now, append(c.sent, order.Start...), roomState{}
	_, limited := m.limits[id]
	if order.Release = max(0, slots-len(order.Start)); order.Release > 0 {
		c.capped, c.stalled = limited, limited
		if !limited && !m.saidIdle && m.Waiting() == 0 && !m.barred(c) {
			m.saidIdle = true
			m.Actions.Idle()
		}
	}
	order.Want = m.want(c, m.overflow())
	if m.Shared && order.Release == 0 {
		// Keep asking for a slot, to learn when the node has room for a sibling task's work.
		order.Want = max(order.Want, 1)
	}
	m.order(c, order)
}

// Waiting returns how many attempts have not been sent to a node.
func (m *Manager) Waiting() int {
	waiting := len(m.unplanned) + len(m.tendered) + len(m.picky)
	for _, c := range m.nodes {
		waiting += len(c.queue)
	}
	return waiting
}

// Flush acts on the events so far, and on the time.
func (m *Manager) Flush(now time.Duration) error {
	m.now = now
	m.dropWithdrawn()
	m.unplanBarred()
	if m.Tenders != nil {
		m.flushTenders(now)
		return nil
	}
	if err := m.plan(); err != nil {
		return err
	}
	for _, c := range m.nodes {
		if (c.link == enlisting || c.wanted > 0) && now-c.heard > patience {
			c.stalled = true
		}
	}
	if m.roomIsKept {
		m.reviewRoom(now)
	}
	var toGo time.Duration
	if m.Ranked {
		toGo = m.toGo()
	}
	overflow := m.overflow()
	unmet := overflow
	for _, c := range m.nodes {
		if c.link != unused && !c.stalled && !c.capped && !m.barred(c) {
			unmet -= max(0, c.Slots-len(c.queue))
		}
		// A want is lowered only in answer to an offer, which spares a message to every node at each start.
		if want := m.want(c, overflow); c.link == linked && want > c.wanted {
			c.heard = now
			m.order(c, Order{Want: want})
		} else if c.wanted > 0 && (toGo > 2*c.toldToGo || toGo > 0 && 2*toGo < c.toldToGo) {
			// The same goes for ToGo, until it is far out.
			m.order(c, Order{Want: c.wanted})
		}
	}
	unmet = max(unmet, 0) + m.stranded()
	for _, c := range m.nodes {
		if c.link == unused && (len(c.queue) > 0 || unmet > 0) && !m.barred(c) {
			unmet -= max(0, c.Slots-len(c.queue))
			c.link, c.heard = enlisting, now
			m.Actions.Enlist(c.Machine)
		}
	}
	if unmet > 0 {
		m.widen(now)
	}
	return nil
}

// want is how many slots a node should keep on offer.
func (m *Manager) want(c *candidate, overflow int) int {
	takes := m.pickyFor(c)
	if !c.capped && !m.barred(c) {
		takes += len(c.queue) + overflow
	}
	return min(c.Slots, maxOffers, takes)
}

// overflow counts the attempts that any node may take.
func (m *Manager) overflow() int {
	overflow := len(m.unplanned)
	for _, c := range m.nodes {
		if m.yields(c) {
			overflow += len(c.queue)
		}
	}
	return overflow
}

// take picks what an idle slot runs: what another node has failed, else work of any length.
func (m *Manager) take(c *candidate) (Attempt, bool) {
	// The node's limit does not apply to an attempt that avoids others: the fast nodes that the limit counts on may be those.
	if a, found := m.takePicky(c); found {
		return a, true
	}
	return m.takeAtMost(c, math.Inf(1))
}

// takeAtMost picks an attempt of at most some work: the next of the node's own queue, else
// the last of the longest stalled queue, else what has not been planned.
func (m *Manager) takeAtMost(c *candidate, most float64) (Attempt, bool) {
	if limit, limited := m.limits[c.ID]; limited {
		most = min(most, limit)
	}
	switch {
	case m.barred(c):
		return Attempt{}, false
	case m.LongestFirst:
		return m.takeLongest(c, most)
	}
	allowed := func(a Attempt) bool { return math.IsInf(most, 1) || m.Work(a.Subtask) <= most }
	if a, found := takeFirst(&c.queue, allowed); found {
		return a, true
	}
	victim := m.longestQueue(func(other *candidate) bool { return m.yields(other) && slices.ContainsFunc(other.queue, allowed) })
	if victim == nil {
		return takeFirst(&m.unplanned, allowed)
	}
	at := len(victim.queue) - 1
	for !allowed(victim.queue[at]) {
		at--
	}
	return takeAt(&victim.queue, at), true
}

// takeFirst looks through as many as a node's queue can hold, and so not through all that is unplanned.
func takeFirst(queue *[]Attempt, allowed func(Attempt) bool) (Attempt, bool) {
	at := slices.IndexFunc((*queue)[:min(len(*queue), 2*window)], allowed)
	if at < 0 {
		return Attempt{}, false
	}
	return takeAt(queue, at), true
}

// takeAt moves whichever side of the queue is shorter.
func takeAt(queue *[]Attempt, at int) Attempt {
	a := (*queue)[at]
	if at > len(*queue)/2 {
		*queue = slices.Delete(*queue, at, at+1)
	} else {
		copy((*queue)[1:], (*queue)[:at])
		*queue = (*queue)[1:]
	}
	return a
}

// tally adds an attempt to the waiting work, or takes it out.
func (m *Manager) tally(a Attempt, sign float64) {
	if m.Ranked {
		m.waitingWork += sign * m.Work(a.Subtask)
	}
}

func (m *Manager) longestQueue(eligible func(*candidate) bool) (longest *candidate) {
	for _, c := range m.nodes {
		if len(c.queue) > 0 && (longest == nil || len(c.queue) > len(longest.queue)) && eligible(c) {
			longest = c
		}
	}
	return longest
}

func (m *Manager) uncap() {
	for _, c := range m.nodes {
		c.capped = false
	}
}

func (m *Manager) dropWithdrawn() {
	if len(m.withdrawn) == 0 {
		return
	}
	withdrawn := func(a Attempt) bool {
		if m.withdrawn[a.Subtask] {
			m.tally(a, -1)
		}
		return m.withdrawn[a.Subtask]
	}
	m.unplanned, m.tendered = slices.DeleteFunc(m.unplanned, withdrawn), slices.DeleteFunc(m.tendered, withdrawn)
	m.picky = slices.DeleteFunc(m.picky, withdrawn)
	for _, c := range m.nodes {
		c.queue = slices.DeleteFunc(c.queue, withdrawn)
	}
	clear(m.withdrawn)
}
