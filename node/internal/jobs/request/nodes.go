package request

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

// nodeLine is a decide.NodeLine.
type nodeLine struct {
	line
	address peer.AddrInfo
}

func (f *fleet) Greet(session *decide.NodeSession, node *wire.Peer, greeting *wire.Greeting) decide.NodeLine {
	l := &nodeLine{line: f.newLine(), address: node.AddrInfo()}
	f.goroutines.Go(func() {
		err := l.converse(session, greeting)
		f.loop.post(func() { session.Ended(err, errors.Is(err, mesh.ErrRefused)) })
	})
	return l
}

func (l *nodeLine) Send(message *wire.ToNode)     { l.link.Send(message) }
func (l *nodeLine) SendSoon(message *wire.ToNode) { l.link.SendSoon(message) }

func (l *nodeLine) converse(session *decide.NodeSession, greeting *wire.Greeting) (err error) {
	if greeting.Pass, err = l.fleet.passFor(l.address.ID); err != nil {
		return err
	}
	if err := l.connect(greeting); err != nil {
		return err
	}
	link, answer, err := l.greet(greeting)
	if err != nil {
		return err
	}
	defer link.Cut()
	l.fleet.loop.post(func() {
		l.link = link
		session.Answered(answer)
	})
	handle, flush := inBatches(l.fleet.loop, session.Heard)
	defer flush()
	return wire.Listen(link, wire.MaxSmallMessage, 0, handle)
}

// connect dials first, since the connection shows which of this peer's addresses the node may be told.
func (l *nodeLine) connect(greeting *wire.Greeting) error {
	p := l.fleet.peer
	self := peer.AddrInfo{ID: p.Mesh.ID(), Addrs: p.Mesh.Addrs()}
	if l.address.ID == self.ID {
		return nil
	}
	ctx, cancel := context.WithTimeout(l.ctx, wire.OpenTimeout)
	defer cancel()
	// Only its ID is known of a node that holds a product of an earlier run.
	if len(l.address.Addrs) == 0 {
		if found, err := p.Locate(ctx, l.address.ID); err == nil {
			l.address.Addrs = found.Addrs
		}
	}
	if !greeting.GetDurable() {
		return nil
	}
	err := p.Mesh.Connect(ctx, l.address)
	if addrs := p.ForPeer(l.address.ID, wire.PackPeer(self)).GetAddrs(); greeting.GetKept() {
		greeting.KeptAddrs = addrs
	} else {
		greeting.Addrs = addrs
	}
	return err
}

func (l *nodeLine) greet(greeting *wire.Greeting) (*wire.Link, *wire.Answer, error) {
	select {
	case l.fleet.greetings <- struct{}{}:
		defer func() { <-l.fleet.greetings }()
		return l.fleet.peer.Link(l.ctx, l.fleet.job.Submitter, l.address, wire.LeaseProtocol, greeting)
	case <-l.ctx.Done():
		return nil, nil, l.ctx.Err()
	}
}
