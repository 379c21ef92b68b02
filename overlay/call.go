package overlay

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/overlay/internal/wire"
	"github.com/orthant/orthant/space"
)

// Handle answers a request from the peer that the transport authenticated as from.
func (p *Peer) Handle(from ID, request []byte) (reply []byte, err error) {
	p.receive(from, request, false, func(r []byte, e error) { reply, err = r, e })
	return reply, err
}

// Serve is Handle for a transport that can wait, so that the peer may ask others first, which spares a lookup
// connections. Unlike other callbacks, done may run before Serve returns. It runs once, within half a second.
func (p *Peer) Serve(from ID, request []byte, done func(reply []byte, err error)) {
	p.receive(from, request, true, done)
}

func (p *Peer) receive(from ID, request []byte, mayWait bool, done func([]byte, error)) {
	req, reply := new(wire.Request), &wire.Reply{Sender: p.packSelf(Contact{ID: from})}
	a, err := p.serve(from, request, req, reply)
	switch {
	case err != nil:
		done(nil, err)
	case a == nil:
		data, err := proto.Marshal(reply)
		recycleChanges(reply.Exchange)
		done(data, err)
	default:
		answer := func() {
			reply.Answer = p.encodeAnswer(req.GetAsk(), a, Contact{ID: from})
			done(proto.Marshal(reply))
		}
		if mayWait {
			p.scout(req.GetAsk(), a, answer)
		} else {
			answer()
		}
	}
}

// serve reads a request into req, and fills in the reply. For an ask it returns the answer instead.
func (p *Peer) serve(from ID, request []byte, req *wire.Request, reply *wire.Reply) (_ *answer, err error) {
	if p.cfg.Visitor || p.left || p.identity.aside || !p.started && !p.joined {
		return nil, ErrNotMember
	}
	if err := unmarshal(request, req); err != nil {
		return nil, err
	}
	var sender *member
	switch {
	case req.Body == nil:
		reply.Axes, reply.Guessing = p.axesText, p.adopting && !p.joined
		return nil, nil
	case req.Axes != p.axesText && req.GetExchangeV2().GetBaseline() == 0:
		reply.Axes, reply.Refusal = p.axesText, wire.Refusal_REFUSAL_OTHER_AXES
		return nil, nil
	case req.Sender != nil:
		if sender, err = p.unpackSender(from, req.Sender); err != nil {
			return nil, err
		}
		if from == p.self.ID || sender.point == p.self.point {
			return nil, malformed("the caller claims to be the callee")
		}
	}
	switch body := req.Body.(type) {
	case *wire.Request_Exchange:
		err = p.serveExchange(from, sender, body.Exchange, false, reply)
	case *wire.Request_ExchangeV2:
		err = p.serveExchange(from, sender, body.ExchangeV2, true, reply)
	case *wire.Request_Ask:
		return p.serveAsk(sender, body.Ask)
	case *wire.Request_Table:
		reply.Table = p.encodeTable(Contact{ID: from})
	}
	return nil, err
}

// send makes one request. When err is nil, from is the peer that replied, as it now describes itself.
func (p *Peer) send(to Contact, req *wire.Request, timeout time.Duration, done func(from *member, reply *wire.Reply, err error)) {
	p.sendAfter(noBaseline, to, req, timeout, done)
}

// sendAfter is send with a baseline, which lets the request leave out the axes, and the reply its sender.
func (p *Peer) sendAfter(base *baseline, to Contact, req *wire.Request, timeout time.Duration, done func(*member, *wire.Reply, error)) {
	if base == noBaseline {
		req.Axes = p.axesText
	}
	data, err := proto.Marshal(req)
	recycleChanges(req.GetExchangeV2())
	if err != nil {
		p.cfg.Clock.After(0, func() { done(nil, nil, err) })
		return
	}
	sentAt := p.now()
	p.cfg.Transport.Call(to, data, timeout, func(data []byte, err error) {
		var from *member
		reply := new(wire.Reply)
		if err == nil {
			p.roundTrip += (min(p.now()-sentAt, timeout) - p.roundTrip) / 8
			from, err = p.readReply(to, base.partner, data, reply)
		}
		done(from, reply, err)
	})
}

func (p *Peer) readReply(to Contact, usual *member, data []byte, reply *wire.Reply) (*member, error) {
	if err := unmarshal(data, reply); err != nil {
		return nil, err
	}
	if reply.Axes != "" && reply.Axes != p.axesText {
		theirs, err := decodeAxes(reply.Axes)
		if err != nil {
			return nil, malformed("%w", err)
		}
		return nil, &AxesError{Ours: p.Axes(), Theirs: theirs}
	}
	if reply.Sender == nil && usual != nil {
		return usual, nil
	}
	from, err := p.unpackSender(to.ID, reply.Sender)
	if err == nil && len(from.Addrs) == 0 {
		from = &member{to, from.point}
	}
	return from, err
}

// patience is how many attempts to join must fail before a peer accepts a seed that has not joined either, and so only
// guesses the axes.
const patience = 3

var errGuessing = errors.New("the peer has not joined a fleet itself")

// hello learns where a contact is, and adopts its axes if this peer still may.
func (p *Peer) hello(to Contact, done func(*member, error)) {
	p.send(to, &wire.Request{}, callTimeout, func(from *member, reply *wire.Reply, err error) {
		// Peers that wait for each other must not wait for ever.
		if reply.GetGuessing() && !p.cfg.Visitor && !p.joined && p.walk.failures < patience {
			done(nil, errGuessing)
			return
		}
		if other, is := errors.AsType[*AxesError](err); is && p.adopting {
			p.adopting = false
			p.place(other.Theirs)
			p.hello(to, done)
			return
		}
		if err == nil {
			p.adopting = false
			// The address that worked may be one that the peer does not know it has.
			for _, addr := range to.Addrs {
				if !slices.Contains(from.Addrs, addr) {
					from = &member{Contact{from.ID, append(slices.Clip(from.Addrs), addr)}, from.point}
				}
			}
		}
		done(from, err)
	})
}

// firstOf tries the candidates in order until one succeeds, moving on when a
// try fails or takes longer than stagger. It calls done once, with nil if all fail.
func (p *Peer) firstOf(candidates []*member, stagger time.Duration, try func(*member, func(ok bool)), done func(*member)) {
	if len(candidates) == 0 {
		p.cfg.Clock.After(0, func() { done(nil) })
		return
	}
	next, failed, finished := 0, 0, false
	var start func(i int)
	start = func(i int) {
		if finished || i != next || i == len(candidates) {
			return
		}
		next++
		try(candidates[i], func(ok bool) {
			switch failed++; {
			case finished:
			case ok:
				finished = true
				done(candidates[i])
			case failed == len(candidates):
				done(nil)
			default:
				start(next)
			}
		})
		if next < len(candidates) {
			p.cfg.Clock.After(stagger, func() { start(i + 1) })
		}
	}
	start(0)
}

// seeds lists the bootstrap peers, in random order to spread the load, and then the book.
func (p *Peer) seeds() []*member {
	seeds := p.bootstrapPeers()
	for _, m := range p.book.entries {
		if !holdsID(seeds, m.ID) {
			seeds = append(seeds, m)
		}
	}
	return seeds
}

func (p *Peer) bootstrapPeers() []*member {
	peers := make([]*member, len(p.cfg.Bootstrap))
	for i, j := range p.cfg.Rand.Perm(len(peers)) {
		peers[i] = &member{Contact: p.cfg.Bootstrap[j]}
	}
	return peers
}

// enter finds a member at which a peer with no table can start a lookup.
func (p *Peer) enter(done func(*member, error)) {
	failure := ErrUnreachable
	p.entry = nil
	var entry *member
	p.firstOf(p.seeds(), 2*hedgeDelay(p.roundTrip), func(m *member, tried func(bool)) {
		p.hello(m.Contact, func(from *member, err error) {
			if _, other := errors.AsType[*AxesError](err); other {
				failure = err
			} else if err != nil && errors.Is(failure, ErrUnreachable) {
				failure = fmt.Errorf("%w: %w", ErrUnreachable, err)
			}
			entry = from
			tried(err == nil)
		})
	}, func(m *member) {
		if m == nil {
			done(nil, failure)
			return
		}
		p.entry = entry
		done(entry, nil)
	})
}

// LearnAxes gives the fleet's axes, asking for them if the peer has not heard them yet.
// A member whose fleet does not answer is given the axes that it has.
func (p *Peer) LearnAxes(done func(space.Axes, error)) {
	if p.joined || p.entry != nil || !p.cfg.Visitor && !p.adopting {
		p.cfg.Clock.After(0, func() { done(p.Axes(), nil) })
		return
	}
	p.enter(func(_ *member, err error) {
		if err != nil && p.cfg.Visitor {
			done(nil, err)
			return
		}
		done(p.Axes(), nil)
	})
}
