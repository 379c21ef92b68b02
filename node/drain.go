package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/overlay"
)

const (
	// maxDutyFrame bounds an order, and each answer to it.
	maxDutyFrame = 16 << 10
	// A peer that is awaited repeats itself every dutyHeartbeat, and is given up after dutySilence.
	dutyHeartbeat = 2 * time.Second
	dutySilence   = 15 * time.Second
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
func (d Duty) Done() bool { return d.Running+d.Unstored == 0 }

type dutyAction string

const (
	drainAction  dutyAction = "drain"
	resumeAction dutyAction = "resume"
	// awaitAction is answered again and again, until the peer is done.
	awaitAction dutyAction = "await"
)

// A dutyRequest is from the peer's owner, about this peer or another.
type dutyRequest struct {
	Action dutyAction `json:"action"`
	Peer   string     `json:"peer,omitempty"`
}

// A dutyOrder is from another peer, for the user who signed the delegation.
type dutyOrder struct {
	Action     dutyAction   `json:"action"`
	Delegation *wire.Signed `json:"delegation"`
}

var (
	dutyMethod      = rpc.JSON[dutyRequest, Duty]("/orthant/local/duty/1")
	dutyOrderMethod = rpc.JSON[dutyOrder, Duty]("/orthant/duty/1").WithMaxFrame(maxDutyFrame)
)

// StandDown drains a peer, given by ID, name or multiaddr; empty means the client's own. The peer finishes its
// commands and takes no more until [Client.Resume], even after a restart. Unlike with [Node.Drain], it stays in the fleet.
//
// Another peer obeys its own owner and, in a fleet with an authority, an admin. In any other fleet it obeys those whose work it takes.
func (c *Client) StandDown(ctx context.Context, peer string) (Duty, error) {
	return dutyMethod.Ask(ctx, c.open, dutyRequest{drainAction, peer})
}

// Resume lets a drained peer take work again.
func (c *Client) Resume(ctx context.Context, peer string) (Duty, error) {
	return dutyMethod.Ask(ctx, c.open, dutyRequest{resumeAction, peer})
}

// AwaitDrained returns once a drained peer is [Duty.Done], and fails if it is resumed first. Progress, if set, hears of each change.
func (c *Client) AwaitDrained(ctx context.Context, peer string, progress func(Duty)) (last Duty, err error) {
	err = dutyMethod.Call(ctx, c.open, dutyRequest{awaitAction, peer}, func(_ *rpc.Exchange[Duty], now Duty) (bool, error) {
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
	n.mesh.HandleLocal(dutyMethod.Protocol, dutyMethod.Handler(n.ctx, n.mesh, n.routeDuty))
	if !n.role.transient() {
		n.mesh.Handle(dutyOrderMethod.Protocol, dutyOrderMethod.Handler(n.ctx, n.mesh, n.takeDutyOrder))
	}
	return nil
}

func replyAtOnce(to *rpc.Caller[Duty]) func(Duty) error {
	return func(duty Duty) error { return errors.Join(to.Reply(duty), to.Flush()) }
}

func (n *Node) routeDuty(ctx context.Context, asked dutyRequest, caller *rpc.Caller[Duty]) (err error) {
	target := peer.AddrInfo{ID: n.mesh.ID()}
	if asked.Peer != "" {
		if target, err = n.findPeer(ctx, asked.Peer); err != nil {
			return err
		}
	}
	switch {
	case target.ID != n.mesh.ID():
		return n.sendDutyOrder(ctx, target, asked.Action, replyAtOnce(caller))
	case n.role.transient():
		return notRunning(n.settings.folder)
	}
	return n.obeyDuty(ctx, asked.Action, n.owner, replyAtOnce(caller))
}

func (n *Node) sendDutyOrder(ctx context.Context, to peer.AddrInfo, action dutyAction, reply func(Duty) error) error {
	delegation, err := spec.Delegate(n.ownerKey, n.mesh.ID(), to.ID)
	if err != nil {
		return err
	}
	open := func(ctx context.Context, p protocol.ID) (mesh.Stream, error) {
		ctx, cancel := context.WithTimeout(ctx, wire.OpenTimeout)
		defer cancel()
		stream, err := n.mesh.Open(ctx, to, p)
		if err != nil {
			return nil, unreachable(err)
		}
		_ = stream.SetReadDeadline(time.Now().Add(dutySilence))
		return stream, nil
	}
	answered := false
	err = dutyOrderMethod.Call(ctx, open, dutyOrder{action, delegation}, func(x *rpc.Exchange[Duty], duty Duty) (bool, error) {
		answered, x.Silence, duty.ID = true, dutySilence, to.ID.String()
		return action == awaitAction && !duty.Done(), reply(duty)
	})
	if errors.Is(err, ErrUnreachable) && !answered && n.mesh.Connected(to.ID) {
		return fmt.Errorf("peer %s does not answer, and may be of a release that cannot be drained: %w", to.ID, err)
	}
	return err
}

func (n *Node) takeDutyOrder(ctx context.Context, order dutyOrder, caller *rpc.Caller[Duty]) error {
	user, err := spec.OpenDelegation(order.Delegation, caller.From, n.mesh.ID())
	if err == nil {
		err = n.checkMayDrain(user)
	}
	if err != nil {
		return fmt.Errorf("%s refuses: %w", n.resources.described().whole.Name, err)
	}
	return n.obeyDuty(ctx, order.Action, user, replyAtOnce(caller))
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

func (n *Node) obeyDuty(ctx context.Context, action dutyAction, by peer.ID, reply func(Duty) error) error {
	switch action {
	case awaitAction:
		return n.reportUntilDone(ctx, reply)
	case drainAction, resumeAction:
	default:
		return invalidf("this peer does not know the request; it may be of an older release")
	}
	changed, err := n.setDrained(action == drainAction)
	if err != nil {
		return err
	}
	duty := n.currentDuty()
	if duty.Changed = changed; changed {
		message, event := "resumed", "resumed"
		if action == drainAction {
			message, event = "drained: taking no new work until `orthant resume`", "drained"
		}
		n.log.Info(message, "event", event, "by", (&base.Peer{Users: n.users()}).UserOf(by), "running", duty.Running)
	}
	return reply(duty)
}

func (n *Node) currentDuty() Duty {
	duty := Duty{ID: n.ID(), Name: n.resources.described().whole.Name, OffDuty: n.duty.off()}
	duty.Drained = duty.OffDuty == overlay.Drained
	duty.Running, duty.Unstored = n.tiers.worker.Busy()
	return duty
}

func (n *Node) reportUntilDone(ctx context.Context, reply func(Duty) error) error {
	var told Duty
	for toldAt := time.Now(); ; {
		duty := n.currentDuty()
		if !duty.Drained {
			return fmt.Errorf("%s has been resumed, and takes work again", duty.Name)
		}
		if duty != told || time.Since(toldAt) >= dutyHeartbeat {
			if err := reply(duty); err != nil || duty.Done() {
				return err
			}
			told, toldAt = duty, time.Now()
		}
		if !base.Sleep(ctx, base.Tick) {
			return ctx.Err()
		}
	}
}
