package overlay

import (
	"cmp"
	"errors"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
)

const (
	// A peer merges calls from peers other than its partners at one for each
	// strangerInterval, after a burst of strangerBurst. The rest are sent elsewhere.
	strangerInterval = 5 * time.Millisecond
	strangerBurst    = 200
)

var (
	errMoved = errors.New("the peer is no longer at that position")
	errBusy  = errors.New("the peer is taking too many calls")
	// After either of these two, exchange calls again by itself.
	errVersion1   = errors.New("the peer speaks only version 1")
	errNoBaseline = errors.New("the peer does not have the baseline")
)

// call is what sets one exchange apart from a routine one.
type call struct {
	// walking marks a step toward the caller's own key, which makes no partners.
	walking bool
	leaving bool
	// wanted are the depths that the callee has asked for in full.
	wanted []uint32
	// plain asks for version 1, and refusals counts the baselines that the callee did not have.
	plain    bool
	refusals int
}

// exchange swaps rows with a member. With errBusy, the result holds only leads. The result is released when done
// returns, so done must copy whatever it keeps.
func (p *Peer) exchange(to *member, c call, done func(*exchange, error)) {
	p.expire()
	version, request, base := p.version, p.offer(to, c), noBaseline
	known := p.row(request.side.depth).acquaintance(to.ID)
	req := new(wire.Request)
	if request.terse {
		if c.refusals < len(baselines{}) {
			base = known.newest()
		}
		request.Baseline = base.checksum
		req.Body = &wire.Request_ExchangeV2{ExchangeV2: p.encodeChanges(request, base, nil, to.Contact)}
	} else {
		req.Body = &wire.Request_Exchange{Exchange: p.encodeStamps(request, to.Contact)}
	}
	if base.self != p.self {
		req.Sender = p.packSelf(to.Contact)
	}
	sentAt := p.now()
	p.sendAfter(base, to.Contact, req, callTimeout, func(from *member, reply *wire.Reply, err error) {
		var x *exchange
		if err == nil {
			x, err = p.readExchange(to, from, reply, request, base)
		}
		defer request.release()
		defer x.release()
		switch {
		case errors.Is(err, errVersion1):
			c.plain = true
			p.exchange(to, c, done)
			return
		case errors.Is(err, errNoBaseline):
			known.baselines.drop(base)
			c.refusals++
			p.exchange(to, c, done)
			return
		}
		if err != nil || !p.active() {
			if err != nil && !errors.Is(err, errBusy) {
				p.lost(to)
			}
			done(x, err)
			return
		}
		quiet := p.version == version
		p.merge(x, transit(p.now()-sentAt))
		if quiet {
			version = p.version // what was just learnt need not be told back
		}
		if !p.joined { // a newcomer to a restless fleet takes on its pace
			p.news.unrestSince = min(p.news.unrestSince, p.now()-time.Duration(x.UnrestMilliseconds)*time.Millisecond)
		}
		if c.walking {
			done(x, nil)
			return
		}
		p.called(request, x, version)
		if len(x.Wanted) > 0 && c.wanted == nil {
			p.exchange(from, call{wanted: x.Wanted, plain: c.plain}, done)
			return
		}
		done(x, nil)
	})
}

func (p *Peer) readExchange(to, from *member, reply *wire.Reply, request *exchange, base *baseline) (x *exchange, err error) {
	switch {
	case from.point != to.point || reply.Refusal == wire.Refusal_REFUSAL_MOVED:
		if from.point != to.point && p.active() {
			p.remember(from)
			p.hear(from)
		}
		return nil, errMoved
	case reply.Refusal == wire.Refusal_REFUSAL_DUPLICATE:
		p.refusedAsDuplicate(from)
		return nil, ErrDuplicate
	case reply.Refusal == wire.Refusal_REFUSAL_BUSY:
		leads, err := p.unpackMembers(reply.Exchange.GetLeads(), maxNamed)
		if err != nil {
			return nil, err
		}
		return &exchange{from: from, leads: leads}, errBusy
	case reply.Refusal == wire.Refusal_REFUSAL_NO_BASELINE && base != noBaseline:
		return nil, errNoBaseline
	case reply.Refusal != wire.Refusal_REFUSAL_UNSPECIFIED || reply.Exchange.GetLeaving():
		return nil, malformed("refusal %v", reply.Refusal)
	case !request.terse:
		x, err = p.decodeStamps(from, reply.Exchange)
	case reply.Exchange == nil:
		return nil, errVersion1
	default:
		x, err = p.decodeChanges(from, reply.Exchange, base, request.shared)
	}
	if err == nil && p.isDuplicate(from, x.Exchange) {
		return nil, ErrDuplicate
	}
	if err == nil && x.Contested {
		p.callWitnesses()
	}
	return x, err
}

// serveExchange answers a call of upkeep. from is nil if the request left out its sender, who is then the baseline's
// partner.
func (p *Peer) serveExchange(id ID, from *member, w *wire.Exchange, terse bool, reply *wire.Reply) (err error) {
	p.expire()
	depth, base := splitOf(w), noBaseline
	if terse {
		depth = splitOfChanges(w)
		if base = p.row(depth).acquaintance(id).baseline(w.GetBaseline()); base == nil {
			reply.Refusal = wire.Refusal_REFUSAL_NO_BASELINE
			return nil
		}
	}
	switch from = cmp.Or(from, base.partner); {
	case from == nil:
		return malformed("an exchange with no sender")
	case depth >= 0 && depth != p.split(from):
		reply.Refusal = wire.Refusal_REFUSAL_MOVED
		return nil
	case p.row(depth).partner(from.ID) == nil && !w.GetLeaving() && !p.admit():
		reply.Refusal = wire.Refusal_REFUSAL_BUSY
		reply.Exchange = &wire.Exchange{Leads: p.packMembers(p.sideContacts(-1, p.cfg.Rand)[1:], from.Contact)}
		return nil
	}
	var request *exchange
	if terse {
		request, err = p.decodeChanges(from, w, base, nil)
	} else {
		request, err = p.decodeStamps(from, w)
	}
	if err != nil {
		return err
	}
	if p.isDuplicate(from, w) {
		reply.Refusal = wire.Refusal_REFUSAL_DUPLICATE
		return nil
	}
	x := p.respond(request)
	defer request.release()
	defer x.release()
	x.Contested = p.contested(from.ID)
	x.Wanted = p.merge(request, 0)
	if base.self == p.self {
		reply.Sender = nil
	}
	if terse {
		reply.Exchange = p.encodeChanges(x, base, request.shared, from.Contact)
	} else {
		reply.Exchange = p.encodeStamps(x, from.Contact)
	}
	if !w.Tentative && !w.Leaving {
		p.calledBy(request, x)
		p.hear(request.leads...)
	}
	return nil
}

// admit reports whether a call from a peer that is no partner is within the rate limit.
func (p *Peer) admit() bool {
	now := p.now()
	if p.strangers.spend(now, strangerInterval, strangerBurst) {
		return true
	}
	// So many strangers mean a mass join that the rows do not show yet. Backdating the unrest slows this peer's news,
	// and that of the joiners that it lets in, which take on its pace.
	p.news.unrestSince = min(p.news.unrestSince, now-p.cfg.Period)
	return false
}
