package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/duty"
	"github.com/orthant/orthant/node/internal/local"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/overlay"
)

// Duty is where a peer stands after [Client.StandDown] or [Client.Resume].
type Duty struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// OffDuty is empty if the peer takes new work.
	OffDuty overlay.OffDuty `json:"off_duty,omitempty"`
	Drained bool            `json:"drained"`
	// Changed is false if the peer was already as it was told to be.
	Changed bool `json:"changed"`
	// Running counts its commands, and Unstored the results that it is still handing over.
	Running  int `json:"running"`
	Unstored int `json:"unstored"`
}

// Done reports whether stopping the peer would interrupt nothing.
func (d Duty) Done() bool { return duty.Report(d).Done() }

// StandDown drains a peer, given by ID, name or multiaddr; empty means the client's own. The peer finishes its
// commands and takes no more until [Client.Resume], even after a restart. Unlike with [Node.Drain], it stays in the fleet.
//
// Another peer obeys its own owner and, in a fleet with an authority, an admin. In any other fleet it obeys those whose work it takes.
func (c *Client) StandDown(ctx context.Context, peer string) (Duty, error) {
	report, err := duty.Method.Ask(ctx, c.open, duty.Request{Action: duty.Drain, Peer: peer})
	return Duty(report), err
}

// Resume lets a drained peer take work again.
func (c *Client) Resume(ctx context.Context, peer string) (Duty, error) {
	report, err := duty.Method.Ask(ctx, c.open, duty.Request{Action: duty.Resume, Peer: peer})
	return Duty(report), err
}

// AwaitDrained returns once a drained peer is [Duty.Done], and fails if it is resumed first. Progress, if set, hears of each change.
func (c *Client) AwaitDrained(ctx context.Context, peer string, progress func(Duty)) (last Duty, err error) {
	err = duty.Method.Call(ctx, c.open, duty.Request{Action: duty.Await, Peer: peer}, func(_ *rpc.Exchange[duty.Report], report duty.Report) (bool, error) {
		now := Duty(report)
		if now != last && progress != nil {
			progress(now)
		}
		last = now
		return !now.Done(), nil
	})
	return last, err
}

// serveDuty comes after the tiers, on which an order acts.
func (n *Node) serveDuty(context.Context) error {
	service := duty.Service{Peer: n.tiers.shared, State: &n.duty, OwnerKey: n.ownerKey, FindPeer: n.findPeer, CheckMayDrain: n.checkMayDrain, Busy: n.tiers.serviceNode.Busy}
	if n.role.transient() {
		service.NotRunning = func() error { return local.NotRunning(n.way.Folder) }
	}
	service.Serve(n.ctx)
	return nil
}

// checkMayDrain trusts, where there is no authority, those whose commands could stop the peer anyway.
func (n *Node) checkMayDrain(user peer.ID) error {
	switch {
	case user == n.owner:
	case n.hasAuthority():
		if !n.users().IsAdmin(user) {
			return errors.New("only an admin, or its own owner, may drain or resume it")
		}
	case !n.allows(user):
		return fmt.Errorf("only those whose work it takes may drain or resume it; its owner can add --allow %s", user)
	}
	return nil
}
