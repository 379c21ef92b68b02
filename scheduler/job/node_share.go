package job

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/orthant/orthant/space"
)

const (
	// HalfLife is the time after which a user's use of a node counts half.
	HalfLife = 10 * time.Minute
	// heldWeight is how much more a share of the node counts while it is held than once it is history.
	// With 1, two users whose commands outlast the half-life would have the whole node by turns.
	heldWeight = 2
	// negligible is the use below which a user with no job here is forgotten.
	negligible = 1e-6
)

// user is one user's use of the node. Each measure is a dominant share: the largest
// fraction that the user has of any one attribute, from 0 to 1.
type user struct {
	name string
	jobs int
	// fractions is what the user holds of each attribute, and held the largest of them.
	fractions space.Amounts
	held      float64
	// recent is the mean of held over the past, weighted by the half-life.
	recent float64
	// charged is as recent, but is raised when the user begins to wait; see beginWaiting.
	charged float64
	// owed is set once a slot has stood idle for one of the user's large commands, and until the user gets a slot or stops waiting.
	owed bool
}

// Assign follows a job's greeting, and says whose it is. Users share the node equally, and a priority orders only
// one user's own jobs, the highest first. Jobs that are never assigned belong to one user, and have priority 0.
func (n *Node) Assign(key Key, userName string, priority int) {
	at := slices.IndexFunc(n.users, func(u *user) bool { return u.name == userName })
	if at < 0 {
		at, n.users = len(n.users), append(n.users, &user{name: userName, fractions: space.Amounts{}})
	}
	j := n.jobs[key]
	if j.user != nil {
		j.user.jobs--
	}
	j.user, j.priority = n.users[at], priority
	j.user.jobs++
}

// charge adds to each user's history what they have held since the last Flush.
func (n *Node) charge(elapsed time.Duration) {
	kept := math.Exp2(-float64(max(elapsed, 0)) / float64(HalfLife))
	n.users = slices.DeleteFunc(n.users, func(u *user) bool {
		u.recent = u.recent*kept + u.held*(1-kept)
		u.charged = u.charged*kept + u.held*(1-kept)
		return u.jobs == 0 && u.charged < negligible
	})
}

// measure finds what each user holds.
func (n *Node) measure(now time.Duration) {
	for _, u := range n.users {
		clear(u.fractions)
		u.held, u.owed = 0, u.owed && n.waits(now, u)
	}
	for _, c := range n.line {
		n.addHeld(c, c.offered+c.running)
	}
}

// addHeld adds some of a claim's slots to what its user holds.
func (n *Node) addHeld(c *claim, slots int) {
	if slots == 0 {
		return
	}
	u := c.tenant.user
	for _, need := range c.demand {
		if need.amount > 0 {
			// After a Resize a command may hold what the node no longer has.
			u.fractions[need.attribute] += float64(slots) * need.amount / max(n.capacity[need.attribute], need.amount)
			u.held = max(u.held, u.fractions[need.attribute])
		}
	}
}

func (n *Node) waits(now time.Duration, u *user) bool {
	return slices.ContainsFunc(n.line, func(c *claim) bool { return c.tenant.user == u && c.wants(now) })
}

// beginWaiting comes before a claim asks for slots. A user earns no credit while they ask for nothing: they join level
// with the least charged user who waits, or else with whoever holds the most. So a newcomer is served next, but does not
// have the node alone until their history is as long as that of the others.
func (n *Node) beginWaiting(now time.Duration, u *user) {
	if len(n.users) == 1 || n.waits(now, u) {
		return
	}
	var rival *user
	for _, c := range n.line {
		if other := c.tenant.user; c.wants(now) && (rival == nil || other.charged < rival.charged) {
			rival = other
		}
	}
	if rival == nil {
		rival = slices.MaxFunc(n.users, func(a, b *user) int { return cmp.Compare(a.held, b.held) })
		if rival.held == 0 {
			return
		}
	}
	u.charged = max(u.charged, rival.charged)
}

// inOrder returns the claims that want a slot, by user, then by priority, then by turn. The result lasts until the next call.
func (n *Node) inOrder(now time.Duration) []*claim {
	clear(n.wanting)
	n.wanting = n.wanting[:0]
	mixed := false
	for _, c := range n.line {
		if c.wants(now) {
			n.wanting = append(n.wanting, c)
			first := n.wanting[0].tenant
			mixed = mixed || c.tenant.user != first.user || c.tenant.priority != first.priority
		}
	}
	if mixed {
		slices.SortStableFunc(n.wanting, func(a, b *claim) int {
			if a.tenant.user == b.tenant.user {
				return cmp.Compare(b.tenant.priority, a.tenant.priority)
			}
			return a.tenant.user.compare(b.tenant.user)
		})
	}
	return n.wanting
}

// compare puts first the user who is served first.
func (u *user) compare(other *user) int {
	switch {
	case u.owed && !other.owed:
		return -1
	case other.owed && !u.owed:
		return 1
	}
	return cmp.Or(
		cmp.Compare(u.charged+heldWeight*u.held, other.charged+heldWeight*other.held),
		cmp.Compare(u.recent, other.recent),
		cmp.Compare(u.name, other.name),
	)
}

// holdsBack reports whether slots that a later user could fill stay idle while this one waits for enough of them.
// What the two hold now does not count, since that shrinks with each slot that stays idle: the later user
// would be first again before the node was empty, and it would run neither the large command nor many small ones.
func (u *user) holdsBack(later *user) bool { return u.owed || u.charged <= later.charged }
