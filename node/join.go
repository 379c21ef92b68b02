package node

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/reach"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/scribe"
	"github.com/orthant/orthant/node/internal/standing"
	"github.com/orthant/orthant/overlay"
)

func (n *Node) newMember(context.Context) (err error) {
	isSelf := func(p peer.AddrInfo) bool { return p.ID == n.mesh.ID() }
	listener := standing.Listener{
		Standing: n.standing, Mesh: n.mesh, Log: n.log, Bootstrap: n.way.Bootstrap, Visitor: n.role == roleVisitor,
		OnFirstJoin: func() { n.watches.Arrive() },
	}
	config := overlay.Config{
		Machine:  n.advertised,
		Takes:    func(submitter overlay.ID) bool { return n.takes(peer.ID(submitter)) },
		Draining: n.draining.Load,
		OffDuty:  n.offDutyFor,
		Edition:  wire.Edition,
		Axes:     n.settings.Axes,
		// The same list may be given to every machine of a fleet.
		Bootstrap: membership.Contacts(slices.DeleteFunc(slices.Clone(n.way.Bootstrap), isSelf)),
		Book:      membership.Contacts(n.way.Book),
		Visitor:   n.role == roleVisitor,
		OnEvent:   listener.OnEvent,
	}
	var pace *membership.Pace
	if n.testbed != nil {
		pace = n.testbed.pace
	}
	if n.member, err = membership.New(n.mesh, pace, config); err != nil {
		return rpc.Invalid(err)
	}
	n.onClose(func() error {
		n.member.Close()
		return nil
	})
	return nil
}

func (n *Node) join(context.Context) error {
	if n.role == roleVisitor {
		return nil
	}
	if n.role == rolePeer {
		n.scribe = scribe.New(scribe.Config{
			Way: n.way, Recalled: n.recalled, Standing: n.standing, Member: n.member, Trust: func() []peer.ID { return n.lists.Load().trust },
		})
		n.tasks.Go(func() { n.scribe.KeepUp(n.ctx) })
	}
	if n.role != roleAlone {
		if err := n.serveReach(); err != nil {
			return err
		}
	}
	n.member.Start()
	if n.settings.LAN && n.role != roleAlone {
		if err := n.mesh.ServeLAN(n.member.Meet); err != nil {
			return rpc.Invalidf("%w; --lan needs a listening address beyond loopback", err)
		}
	}
	return nil
}

func (n *Node) serveReach() error {
	n.mesh.HandleDialBacks()
	if n.settings.Relay {
		if err := n.mesh.ServeRelay(); err != nil {
			return err
		}
	}
	if self := (reach.Peer{Mesh: n.mesh, Member: n.member, Log: n.log}); n.role == rolePeer {
		n.tasks.Go(func() { self.FollowInterfaces(n.ctx) })
		if !n.settings.Relay {
			n.tasks.Go(func() { self.StayReachable(n.ctx) })
		}
	}
	return nil
}
