package overlay

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

const (
	// maxLeads bounds the peers waiting to be followed, and maxFollowed those followed in one period.
	maxLeads    = 16
	maxFollowed = 16
	// maxMeetings bounds the walks from introductions that run at once.
	maxMeetings = 8
	// meetingTries is how often an introduction is tried, since the local network names a peer only once.
	meetingTries = 8
	firstRetry   = 200 * time.Millisecond
	// A calm fleet makes sharedSweeps walks from its books each period, and each peer one in longestCalmSweep periods at least.
	sharedSweeps     = 4
	longestCalmSweep = 128
)

// A walk goes from any peer toward the walker's own key: each peer called names
// peers on the walker's side of their split. It ends at a peer that agrees with
// the walker about that side, or that had nobody there and now has the walker.
// So a walk is how a peer joins, and how two groups that do not know of each other merge.
type walkState struct {
	// leads are peers that were named to this one, and that its rows leave out.
	leads     []lead
	tried     []ID
	following bool
	sweeping  bool
	meetings  int
	// failures counts the attempts to join that have failed.
	failures int
}

type lead struct {
	*member
	heardAt time.Duration
}

// walkEnd is how far a walk got.
type walkEnd struct {
	// entered means that some peer took the call.
	entered bool
	// instead is set when the walk ended at peers that were too busy, and holds those to try next.
	instead []*member
}

// walkFrom starts at the first of the candidates that answers. Those with no point are greeted first.
func (p *Peer) walkFrom(candidates []*member, entered bool, done func(walkEnd)) {
	var reply *exchange
	var instead []*member
	p.firstOf(candidates, staggerDelay(p.roundTrip), func(m *member, tried func(bool)) {
		p.step(m, func(x *exchange, err error) {
			if reply = x; errors.Is(err, errBusy) {
				instead = append(append(instead, x.leads...), x.from)
			}
			tried(err == nil)
		})
	}, func(answered *member) {
		if answered == nil || !p.active() {
			done(walkEnd{entered, p.others(instead)})
			return
		}
		leads := slices.DeleteFunc(p.others(reply.leads), func(m *member) bool { return p.split(m) <= reply.side.depth })
		slices.SortStableFunc(leads, func(a, b *member) int { return cmp.Compare(p.split(b), p.split(a)) })
		p.walkFrom(leads, true, done)
	})
}

func (p *Peer) others(members []*member) []*member {
	return slices.DeleteFunc(members, func(m *member) bool { return m.ID == p.self.ID || m.point == p.self.point })
}

func (p *Peer) step(to *member, done func(*exchange, error)) {
	if to.point.Dimensions() == len(p.axes) {
		p.exchange(to, call{walking: true}, done)
		return
	}
	p.hello(to.Contact, func(from *member, err error) {
		if _, other := errors.AsType[*AxesError](err); other {
			p.emit(EventOtherAxes, to.Contact, err)
		} else if err != nil && !p.joined && slices.ContainsFunc(p.cfg.Bootstrap, func(c Contact) bool { return c.ID == to.ID }) {
			p.emit(EventBootstrapDown, to.Contact, err)
		}
		if err != nil || !p.active() {
			done(nil, cmp.Or(err, ErrNotMember))
			return
		}
		p.exchange(from, call{walking: true}, done)
	})
}

func (p *Peer) join() {
	if seeds := p.seeds(); len(seeds) > 0 {
		p.joinThrough(seeds)
	} else {
		p.arrive()
	}
}

func (p *Peer) joinThrough(candidates []*member) {
	p.walkFrom(candidates, false, func(end walkEnd) {
		// If nobody answered, the peer founds a fleet, unless it has bootstrap peers. Even then it stops waiting for
		// those once others have joined it.
		found := end.entered || len(p.cfg.Bootstrap) == 0 || p.fleet() > 1
		if found && len(end.instead) == 0 && p.active() {
			p.arrive()
			return
		}
		p.after(p.jitter(backoff(firstRetry, p.cfg.Period, p.walk.failures)), func() {
			if !p.joined && !p.identity.aside {
				p.joinThrough(append(end.instead, p.seeds()...))
			}
		})
		p.walk.failures++
	})
}

func (p *Peer) arrive() {
	if p.joined {
		return
	}
	p.joined = true
	p.emit(EventJoined, Contact{}, nil)
	p.planNews()
	p.planRelink()
	p.planFollow()
}

func (p *Peer) meet(c Contact) {
	if p.walk.meetings == maxMeetings || !p.active() {
		return
	}
	p.walk.meetings++
	p.tryMeeting(c, 0)
}

func (p *Peer) tryMeeting(c Contact, failures int) {
	p.walkFrom([]*member{{Contact: c}}, false, func(end walkEnd) {
		met := end.entered && len(end.instead) == 0
		if !met && p.active() && failures+1 < meetingTries {
			p.after(p.jitter(backoff(firstRetry, p.cfg.Period, failures)), func() { p.tryMeeting(c, failures+1) })
			return
		}
		if p.walk.meetings--; met && p.active() {
			p.arrive()
		}
	})
}

// sweep repairs what probes cannot see: a split fleet, a bootstrap peer that has lost its book, a wrong row under a
// right digest, and links that churn gives no quiet moment to check.
func (p *Peer) sweep() {
	if len(p.rows) > 0 && p.periods%sweepInterval == 0 {
		p.rows[p.cfg.Rand.IntN(len(p.rows))].doubted = true
	}
	p.relinkIfOverdue()
	if p.walk.sweeping {
		return
	}
	// The bootstrap peer gets about one call for each sweep, whatever the size of the fleet.
	if p.cfg.Rand.IntN(p.fleet()) == 0 {
		p.walkFrom(p.bootstrapPeers(), false, func(walkEnd) {})
	}
	// This walk needs a new connection, so a large, calm fleet shares a few each period. One that crosses a split ends the calm.
	if !p.calm() || p.cfg.Rand.IntN(min(p.fleet(), sharedSweeps*longestCalmSweep)) < sharedSweeps*sweepInterval {
		p.walk.sweeping = true
		p.walkFrom(p.book.turn(), false, func(walkEnd) { p.walk.sweeping = false })
	}
}

// hear queues, as leads to walk from, the peers that the rows show no sign of.
func (p *Peer) hear(members ...*member) {
	for _, m := range members {
		queued := slices.ContainsFunc(p.walk.leads, func(l lead) bool { return l.ID == m.ID })
		if !queued && len(p.walk.leads) < maxLeads && p.worthFollowing(m) {
			p.walk.leads = append(p.walk.leads, lead{m, p.now()})
			p.planFollow()
		}
	}
}

func (p *Peer) worthFollowing(m *member) bool {
	return m.ID != p.self.ID && m.point != p.self.point && !p.mayKnow(m) &&
		len(p.walk.tried) < maxFollowed && !slices.Contains(p.walk.tried, m.ID)
}

func (p *Peer) planFollow() {
	if !p.walk.following && p.joined && len(p.walk.leads) > 0 {
		p.walk.following = true
		p.after(p.jitter(newsDelay(0, p.roundTrip, p.fleet())), p.follow)
	}
}

// follow walks from the deepest lead that is ripe. A lead at a depth that has no row is ripe at once. Any other may be
// a newcomer of which the news is still on its way, so it is ripe only after three news delays.
func (p *Peer) follow() {
	p.walk.leads = slices.DeleteFunc(p.walk.leads, func(l lead) bool { return !p.worthFollowing(l.member) || !p.active() })
	slices.SortStableFunc(p.walk.leads, func(a, b lead) int { return cmp.Compare(p.split(b.member), p.split(a.member)) })
	ripe := slices.IndexFunc(p.walk.leads, func(l lead) bool {
		r := p.row(p.split(l.member))
		return r == nil || p.now()-l.heardAt > 3*p.newsDelay()
	})
	again := func(walkEnd) {
		p.walk.following = false
		p.planFollow()
	}
	if ripe < 0 {
		again(walkEnd{})
		return
	}
	next := p.walk.leads[ripe].member
	p.walk.leads = slices.Delete(p.walk.leads, ripe, ripe+1)
	p.walk.tried = append(p.walk.tried, next.ID)
	// A dead lead must not hold up the others for a whole timeout.
	moved := false
	moveOn := func(end walkEnd) {
		if !moved {
			moved = true
			again(end)
		}
	}
	p.after(hedgeDelay(p.roundTrip)*2, func() { moveOn(walkEnd{}) })
	p.walkFrom([]*member{next}, false, moveOn)
}
