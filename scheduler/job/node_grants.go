package job

import (
	"slices"
	"time"

	"github.com/orthant/orthant/space"
)

const (
	// MaxSlots is the most commands that one session runs at once, however little they ask for.
	MaxSlots = 1024
	// repeatBusy is how often a waiting manager is told again what it waits for.
	repeatBusy = 2 * time.Second
	// rounding lets ten commands of 0.1 cores fit in one core.
	rounding = 1e-9
)

// Shortage says why a node has no slot to offer.
type Shortage struct {
	Attribute string
	// Holder is the job that has the most of the attribute, or that waits for it first.
	// It is empty when the host's other programs use it.
	Holder Key
	// OtherUser means that Holder is another user's. Such a job is named before any of the same user.
	OtherUser bool
	// Restraint, if set, is the reason in place of those two.
	Restraint Restraint
}

// claim is a session's place in the line, and what it holds. It outlives the session while its commands run.
type claim struct {
	Session
	tenant *tenant
	// demand is in order of attribute.
	demand                 []share
	want, offered, running int
	// offeredAt is when the manager last had offers to answer.
	offeredAt time.Duration
	toldAt    time.Duration
	// unmet is the part of the demand that the node had to spare, and the host did not.
	unmet share
	packing
}

// share is what one command takes of an attribute.
type share struct {
	attribute string
	amount    float64
}

// Slots returns how many commands with a demand fit in the given amounts.
func Slots(demand, amounts space.Amounts) int {
	slots := float64(MaxSlots)
	for key, amount := range amounts {
		if demand[key] > 0 {
			slots = min(slots, amount/demand[key]*(1+rounding))
		}
	}
	return int(max(slots, 0))
}

// Open starts a session whose commands each take demand. It fences the session's own epoch, so a grant works only once, and the
// task's earlier session ends.
func (n *Node) Open(s Session, demand space.Amounts) error {
	j := n.jobs[s.Job]
	switch {
	case n.draining:
		return ErrDraining
	case n.refusal != nil:
		return n.refusal
	case j == nil || j.closed:
		return ErrNoLease
	case s.Epoch <= max(j.spentEpoch, j.spentEpochFor[s.Task]):
		return ErrSpentGrant
	}
	n.Fence(s.Job, s.Task, s.Epoch)
	c := &claim{Session: s, tenant: j, toldAt: never}
	for _, key := range sortedKeys(n.capacity) {
		if demand[key] > 0 {
			c.demand = append(c.demand, share{key, min(demand[key], n.capacity[key])})
		}
	}
	j.sessions[s.Task], n.line = c, append(n.line, c)
	return nil
}

// Shut reports that the link of one session, to a service manager, broke. Unlink is for the link to the request manager.
func (n *Node) Shut(s Session) {
	if c := n.claimOf(s); c != nil {
		n.jobs[s.Job].offered -= c.offered
		c.want, c.offered = 0, 0
		delete(n.jobs[s.Job].sessions, s.Task)
	}
}

// Order carries out a manager's message. An attempt that began before does not begin again.
func (n *Node) Order(now time.Duration, s Session, order Order) {
	if n.claimOf(s) != nil {
		n.expire(now, s.Job)
	}
	c := n.claimOf(s)
	if c == nil {
		return
	}
	if order.Release < 0 || len(order.Start)+order.Release > c.offered {
		n.hangUp(c, ErrNotOffered)
		return
	}
	if n.lapse(now, c) {
		return
	}
	if answered := len(order.Start) + order.Release; answered > 0 {
		c.offered, c.offeredAt = c.offered-answered, now
		n.jobs[s.Job].offered -= answered
	}
	if c.want == 0 && order.Want > 0 {
		n.beginWaiting(now, c.tenant.user)
	}
	if c.want = min(order.Want, maxOffers); order.Release > 0 || order.Want == 0 {
		// The manager has forgotten the last shortage.
		c.toldAt = never
	}
	j := n.jobs[s.Job]
	for i, a := range order.Start {
		switch {
		case a.Number > j.started[a.Subtask]:
			j.begin(a)
			j.attempts[a] = &heldAttempt{claim: c, began: now}
			c.time(j.attempts[a], order, i)
			c.running++
			j.running++
			j.pace.Started(now, a.Subtask)
			n.do.Start(s, a)
		case j.attempts[a] == nil || j.attempts[a].unwanted:
			// This number was used here before, and the request manager does not know. Reporting a loss makes it take the next.
			n.do.Report(s.Job, a, Lost)
		}
	}
	c.heed(order)
}

// Granted returns what running commands and open offers hold.
func (n *Node) Granted() space.Amounts {
	granted := space.Amounts{}
	for _, c := range n.line {
		for _, need := range c.demand {
			granted[need.attribute] += need.amount * float64(c.offered+c.running)
		}
	}
	return granted
}

func (n *Node) claimOf(s Session) *claim {
	if j := n.jobs[s.Job]; j != nil && j.sessions[s.Task] != nil && j.sessions[s.Task].Epoch == s.Epoch {
		return j.sessions[s.Task]
	}
	return nil
}

func (n *Node) hangUp(c *claim, why error) {
	n.Shut(c.Session)
	n.do.HangUp(c.Session, why)
}

func (n *Node) hangUpAll(j *tenant, why error) {
	for _, task := range sortedKeys(j.sessions) {
		n.hangUp(j.sessions[task], why)
	}
}

func (n *Node) lapse(now time.Duration, c *claim) bool {
	lapsed := c.offered > 0 && now-c.offeredAt > offerLasts
	if lapsed {
		n.hangUp(c, ErrLapsed)
	}
	return lapsed
}

// grant serves the line one slot at a time, sending each job that it serves to the back.
func (n *Node) grant(now time.Duration, room space.Amounts) {
	n.line = slices.DeleteFunc(n.line, func(c *claim) bool {
		n.lapse(now, c)
		return c.running == 0 && n.claimOf(c.Session) != c
	})
	n.measure(now)
	offers := map[*claim]int{}
	for {
		n.orderByUrgency(now)
		c, within := n.nextInLine(now, room)
		if c == nil {
			break
		}
		if c.offered == 0 {
			c.offeredAt = now
		}
		c.offered++
		c.tenant.offered++
		n.addHeld(c, 1)
		if within != anyLength {
			// A gap is no turn: the claim still waits for a slot that any of its subtasks could have.
			c.gap = within
			n.gaps.OfferGap(c.Session, lenient(within))
			continue
		}
		c.tenant.user.owed, c.wait = false, wait{}
		offers[c]++
		n.sendBack(now, slices.Index(n.line, c))
	}
	for _, c := range n.line {
		if offers[c] > 0 {
			n.do.Offer(c.Session, offers[c])
		}
	}
}

// sendBack ends the turn of a job whose claim was served, so that a job of many tasks gets no more turns than a job of one.
// A claim that was passed keeps its place, or its siblings could starve it of what only it waits for.
func (n *Node) sendBack(now time.Duration, at int) {
	served, staying := n.line[at], n.line[:0]
	var siblings []*claim
	for i, c := range n.line {
		switch {
		case c.Job != served.Job:
			staying = append(staying, c)
		case i < at && c.wants(now):
			staying, c.passed = append(staying, c), !c.passable
		case c != served:
			siblings = append(siblings, c)
		}
	}
	n.line = append(append(staying, siblings...), served)
}

// nextInLine finds the first claim that fits, and for how long. A claim may pass one that waits only if it needs
// nothing that the other is short of, if it would not delay it, or if that one's user has used more. So a big
// command waits only for commands that were ahead of it, and CPU work passes a queue for GPUs.
func (n *Node) nextInLine(now time.Duration, room space.Amounts) (*claim, time.Duration) {
	var at *survey
	taken := n.slotsTaken()
	wanting := n.inOrder(now)
	for i, c := range wanting {
		why := Shortage{Restraint: n.restraint(now, c.tenant, taken)}
		var lacks lack
		if why.Restraint == 0 {
			if n.paced(now, c.tenant) {
				continue
			}
			if at == nil {
				at = &survey{Node: n, granted: n.Granted(), room: room, awaitedBy: map[string]*claim{}}
			}
			var within time.Duration
			if lacks, within = at.lack(c); lacks.attribute == "" {
				at.chose(c, wanting[i+1:])
				return c, within
			}
		}
		if c.offered == 0 && now-c.toldAt >= repeatBusy {
			if c.toldAt = now; why.Restraint == 0 {
				why = at.explain(c.tenant.user, lacks)
			}
			n.do.Busy(c.Session, why)
		}
	}
	return nil, 0
}

func (c *claim) wants(now time.Duration) bool {
	if c.offered >= c.want || c.offered+c.running >= MaxSlots {
		return false
	}
	j := c.tenant
	return j.linked && now < j.leaseEnds && len(j.attempts) < maxUnstored
}

// survey is one pass along the claims that want a slot.
type survey struct {
	*Node
	granted, room space.Amounts
	// awaitedBy has, for each attribute, the claim so far that is short of it and holds back the most.
	awaitedBy map[string]*claim
	// passed has the claims that the last one to be looked at would pass.
	passed []*claim
	// holders remembers the answers of mainHolder, and rooms those of roomFor.
	holders map[askedBy]*claim
	rooms   map[*claim]room
}

type askedBy struct {
	user      *user
	attribute string
}

// lack is an attribute that a claim cannot have: it is all granted, or is kept for another claim, or else the host uses it.
type lack struct {
	attribute string
	granted   bool
	keptFor   *claim
}

// lack finds what a claim lacks, if anything, and notes that it waits for that. If it lacks nothing, its command may run for so long.
func (s *survey) lack(c *claim) (lacks lack, within time.Duration) {
	// Ending every command would not help such a claim, so no slot stands idle for it.
	if idle, measured := s.room[c.unmet.attribute]; measured && c.unmet.amount > idle+s.granted[c.unmet.attribute] {
		return lack{attribute: c.unmet.attribute}, 0
	}
	c.unmet, s.passed, within = share{}, s.passed[:0], anyLength
	u := c.tenant.user
	for _, need := range c.demand {
		key := need.attribute
		idle, measured := s.room[key]
		first := s.awaitedBy[key]
		heldBack := first != nil && first.tenant.user.holdsBack(u)
		switch {
		case s.granted[key]+need.amount > s.capacity[key]*(1+rounding):
			if lacks = (lack{attribute: key, granted: true}); !heldBack && !c.passable {
				s.awaitedBy[key] = c
			}
		case lacks.attribute != "":
		default:
			if heldBack {
				within = min(within, s.mayPass(c, first))
			}
			if within == 0 {
				lacks = lack{attribute: key, keptFor: first}
			} else if measured && need.amount > idle {
				lacks, c.unmet = lack{attribute: key}, need
			}
		}
	}
	if first := lacks.keptFor; first != nil {
		s.tellOfRoom(first)
		first.tenant.user.owed = first.tenant.user.owed || first.tenant.user != u
	}
	return lacks, within
}

func (s *survey) explain(to *user, lacks lack) Shortage {
	holder := lacks.keptFor
	if lacks.granted {
		holder = s.mainHolder(askedBy{to, lacks.attribute})
	}
	if holder == nil {
		return Shortage{Attribute: lacks.attribute}
	}
	return Shortage{Attribute: lacks.attribute, Holder: holder.Job, OtherUser: holder.tenant.user != to}
}

// mainHolder returns the claim that has the most of an attribute, among those of other users if they have any.
func (s *survey) mainHolder(asked askedBy) (holder *claim) {
	if holder, known := s.holders[asked]; known {
		return holder
	}
	var most float64
	var foundOther bool
	for _, c := range s.line {
		other := c.tenant.user != asked.user
		for _, need := range c.demand {
			held := need.amount * float64(c.offered+c.running)
			if need.attribute == asked.attribute && held > 0 && (other && !foundOther || other == foundOther && held > most) {
				holder, most, foundOther = c, held, other
			}
		}
	}
	if s.holders == nil {
		s.holders = map[askedBy]*claim{}
	}
	s.holders[asked] = holder
	return holder
}
