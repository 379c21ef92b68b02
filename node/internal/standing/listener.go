package standing

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/doctor"
	"github.com/orthant/orthant/node/internal/joining"
	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// A Listener keeps a Standing up to date with the overlay's events.
type Listener struct {
	*Standing
	Mesh      *mesh.Mesh
	Log       *slog.Logger
	Bootstrap []peer.AddrInfo
	Visitor   bool
	// OnFirstJoin runs on the overlay's loop, so it must not wait.
	OnFirstJoin func()
}

// OnEvent runs on the overlay's loop.
func (l Listener) OnEvent(event overlay.Event) {
	other := membership.AddrInfo(event.Peer)
	switch event.Kind {
	case overlay.EventJoined:
		l.setTrouble(nil)
		if routine.Wake(l.placed); l.HasJoined() {
			return
		}
		close(l.joined)
		l.OnFirstJoin()
		if len(l.Bootstrap) > 0 {
			l.Log.Info("joined the fleet")
		}
	case overlay.EventBookChanged:
		routine.Wake(l.bookChanged)
	case overlay.EventBootstrapDown:
		if !l.Visitor && l.worthTelling(event) {
			l.Mesh.Go(func(ctx context.Context) { l.explainBootstrap(ctx, other, event.Err) })
		}
	case overlay.EventOtherAxes:
		l.onOtherAxes(other, event)
	case overlay.EventDuplicate:
		if other.ID == l.Mesh.ID() {
			l.setTrouble(&doctor.Finding{Kind: doctor.Duplicate, Subject: other.ID.String(), Detail: event.Err.Error(), Fix: doctor.FixDuplicate})
		}
		if l.worthTelling(event) {
			l.Log.Error("duplicate identity: "+event.Err.Error(), "peer", other.ID.String(), "fix", doctor.FixDuplicate)
		}
	}
}

func (l Listener) explainBootstrap(ctx context.Context, bootstrap peer.AddrInfo, cause error) {
	if joining.FaultOf(cause) == mesh.NoAnswer {
		if cause = l.Mesh.Diagnose(ctx, bootstrap, joining.DialPatience); cause == nil {
			return // it was only slow
		}
	}
	if ctx.Err() == nil {
		l.Log.Warn("cannot reach a bootstrap peer; retrying", "peer", bootstrap.ID.String(), "cause", space.Printable(cause.Error()))
	}
}

func (l Listener) onOtherAxes(other peer.AddrInfo, event overlay.Event) {
	isOther := func(p peer.AddrInfo) bool { return p.ID == other.ID }
	var axes *overlay.AxesError
	if errors.As(event.Err, &axes) && !l.HasJoined() && slices.ContainsFunc(l.Bootstrap, isOther) {
		finding := doctor.AxesFinding(other.ID.String(), axes.Ours, axes.Theirs)
		l.setTrouble(&finding)
		l.Fail(rpc.Invalidf("cannot join: %s; %s", finding.Detail, finding.Fix))
	}
	if l.worthTelling(event) {
		l.Log.Warn("a peer has other axes", "peer", other.ID.String(), "cause", space.Printable(event.Err.Error()))
	}
}
