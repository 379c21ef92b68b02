package duty

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/overlay"
)

const (
	// maxFrame bounds an order, and each answer to it.
	maxFrame = 16 << 10
	// A peer that is awaited repeats itself every heartbeat, and is given up after silence.
	heartbeat = 2 * time.Second
	silence   = 15 * time.Second
)

// An Action is what a peer is told to do.
type Action string

// The actions.
const (
	Drain  Action = "drain"
	Resume Action = "resume"
	// Await is answered again and again, until the peer is done.
	Await Action = "await"
)

// A Request is from the peer's owner, about this peer or another.
type Request struct {
	Action Action `json:"action"`
	Peer   string `json:"peer,omitempty"`
}

// An order is from another peer, for the user who signed the delegation.
type order struct {
	Action     Action       `json:"action"`
	Delegation *wire.Signed `json:"delegation"`
}

var (
	// Method is how the owner asks.
	Method      = rpc.JSON[Request, Report]("/orthant/local/duty/1")
	orderMethod = rpc.JSON[order, Report]("/orthant/duty/1").WithMaxFrame(maxFrame)
)

// Report is where a peer stands after an action. It has the fields of node.Duty, which explains them.
type Report struct {
	ID       string          `json:"id"`
	Name     string          `json:"name"`
	OffDuty  overlay.OffDuty `json:"off_duty,omitempty"`
	Drained  bool            `json:"drained"`
	Changed  bool            `json:"changed"`
	Running  int             `json:"running"`
	Unstored int             `json:"unstored"`
}

// Done reports whether stopping the peer would interrupt nothing.
func (r Report) Done() bool { return r.Running+r.Unstored == 0 }

// A Service carries out the owner's requests, and passes on those that are for another peer.
type Service struct {
	Peer     *tier.Peer
	State    *State
	OwnerKey crypto.PrivKey
	// NotRunning is set for a transient node, which can only pass requests on.
	NotRunning func() error
	// FindPeer takes an ID, a name or a multiaddr.
	FindPeer      func(context.Context, string) (peer.AddrInfo, error)
	CheckMayDrain func(user peer.ID) error
	// Busy counts the commands that run, and the results that are still being handed over.
	Busy func() (running, unstored int)
}

// Serve answers until life ends.
func (s Service) Serve(life context.Context) {
	on := s.Peer.Mesh
	on.HandleLocal(Method.Protocol, Method.Handler(life, on, s.route))
	if s.NotRunning == nil {
		on.Handle(orderMethod.Protocol, orderMethod.Handler(life, on, s.takeOrder))
	}
}

func replyAtOnce(to *rpc.Caller[Report]) func(Report) error {
	return func(report Report) error { return errors.Join(to.Reply(report), to.Flush()) }
}

func (s Service) route(ctx context.Context, asked Request, caller *rpc.Caller[Report]) (err error) {
	target := peer.AddrInfo{ID: s.Peer.Mesh.ID()}
	if asked.Peer != "" {
		if target, err = s.FindPeer(ctx, asked.Peer); err != nil {
			return err
		}
	}
	switch {
	case target.ID != s.Peer.Mesh.ID():
		return s.sendOrder(ctx, target, asked.Action, replyAtOnce(caller))
	case s.NotRunning != nil:
		return s.NotRunning()
	}
	return s.obey(ctx, asked.Action, s.Peer.Owner, replyAtOnce(caller))
}

func (s Service) sendOrder(ctx context.Context, to peer.AddrInfo, action Action, reply func(Report) error) error {
	delegation, err := spec.Delegate(s.OwnerKey, s.Peer.Mesh.ID(), to.ID)
	if err != nil {
		return err
	}
	open := func(ctx context.Context, p protocol.ID) (mesh.Stream, error) {
		ctx, cancel := context.WithTimeout(ctx, wire.OpenTimeout)
		defer cancel()
		stream, err := s.Peer.Mesh.Open(ctx, to, p)
		if err != nil {
			return nil, rpc.Unreachable(err)
		}
		_ = stream.SetReadDeadline(time.Now().Add(silence))
		return stream, nil
	}
	answered := false
	err = orderMethod.Call(ctx, open, order{action, delegation}, func(x *rpc.Exchange[Report], report Report) (bool, error) {
		answered, x.Silence, report.ID = true, silence, to.ID.String()
		return action == Await && !report.Done(), reply(report)
	})
	if errors.Is(err, rpc.ErrUnreachable) && !answered && s.Peer.Mesh.Connected(to.ID) {
		return fmt.Errorf("peer %s does not answer, and may be of a release that cannot be drained: %w", to.ID, err)
	}
	return err
}

func (s Service) takeOrder(ctx context.Context, given order, caller *rpc.Caller[Report]) error {
	user, err := spec.OpenDelegation(given.Delegation, caller.From, s.Peer.Mesh.ID())
	if err == nil {
		err = s.CheckMayDrain(user)
	}
	if err != nil {
		return fmt.Errorf("%s refuses: %w", s.Peer.Name, err)
	}
	return s.obey(ctx, given.Action, user, replyAtOnce(caller))
}

func (s Service) obey(ctx context.Context, action Action, by peer.ID, reply func(Report) error) error {
	switch action {
	case Await:
		return s.reportUntilDone(ctx, reply)
	case Drain, Resume:
	default:
		return rpc.Invalidf("this peer does not know the request; it may be of an older release")
	}
	changed, err := s.State.SetDrained(action == Drain)
	if err != nil {
		return err
	}
	report := s.report()
	if report.Changed = changed; changed {
		message, event := "resumed", "resumed"
		if action == Drain {
			message, event = "drained: taking no new work until `orthant resume`", "drained"
		}
		s.Peer.Log.Info(message, "event", event, "by", s.Peer.UserOf(by), "running", report.Running)
	}
	return reply(report)
}

func (s Service) report() Report {
	report := Report{ID: s.Peer.Owner.String(), Name: s.Peer.Name, OffDuty: s.State.Off()}
	report.Drained = report.OffDuty == overlay.Drained
	report.Running, report.Unstored = s.Busy()
	return report
}

func (s Service) reportUntilDone(ctx context.Context, reply func(Report) error) error {
	var told Report
	for toldAt := time.Now(); ; {
		report := s.report()
		if !report.Drained {
			return fmt.Errorf("%s has been resumed, and takes work again", report.Name)
		}
		if report != told || time.Since(toldAt) >= heartbeat {
			if err := reply(report); err != nil || report.Done() {
				return err
			}
			told, toldAt = report, time.Now()
		}
		if !routine.Sleep(ctx, tier.Tick) {
			return ctx.Err()
		}
	}
}
