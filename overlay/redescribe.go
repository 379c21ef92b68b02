package overlay

import (
	"fmt"

	"github.com/orthant/orthant/space"
)

// Redescribe takes in a change to the capacity or the labels that Config.Machine gives.
//
// Every row and link depends on the peer's point. So if that has moved, the peer leaves, and done gets
// another that has begun to join at the new point, as after a restart. The caller uses that one from
// then on. Otherwise done gets this peer.
func (p *Peer) Redescribe(done func(*Peer, error)) {
	machine := p.cfg.Machine()
	switch err := machine.Check(); {
	case err != nil:
		p.cfg.Clock.After(0, func() { done(p, fmt.Errorf("overlay: %w", err)) })
	case p.left:
		p.cfg.Clock.After(0, func() { done(p, ErrNotMember) })
	case space.PointOf(string(p.self.ID), p.axes, machine.Capacity) == p.self.point:
		p.machine = machine
		p.redescribe(p.self.Addrs)
		p.cfg.Clock.After(0, func() { done(p, nil) })
	default:
		p.Leave(func() { done(p.successor()) })
	}
}

func (p *Peer) successor() (*Peer, error) {
	cfg := p.cfg
	if cfg.Book = p.Book(); !p.adopting || p.joined {
		cfg.Axes = p.axes
	}
	next, err := New(cfg)
	if err != nil {
		return p, err
	}
	// The session carries over, or other peers could take the two for duplicates.
	next.listening, next.identity.session = p.listening, p.identity.session
	next.describeSelf(p.self.Addrs)
	next.Start()
	return next, nil
}
