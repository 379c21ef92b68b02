package node

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"strings"

	"github.com/orthant/orthant/node/internal/dashboard"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
)

// hidesText holds even where the sandbox is off or has failed, since users still hand jobs to such a peer, or once did.
func (n *Node) hidesText() bool { return n.setToKeepApart() || n.hasAuthority() }

func (n *Node) serveHTTP(context.Context) error {
	if n.settings.HTTP == "" {
		return nil
	}
	machines := &dashboard.Machines{Table: n.member.Table, Lookup: n.lookup}
	server, err := dashboard.Listen(n.ctx, n.settings.HTTP, dashboard.Source{Health: n.health, Read: n.reading, Views: n.dashboardViews(machines)})
	if err != nil {
		return rpc.Invalidf("--http %q: %w", n.settings.HTTP, err)
	}
	n.onClose(server.Close)
	n.tasks.Go(func() { machines.Follow(n.ctx) })
	n.log.Info("serving the dashboard", "url", server.URL())
	return nil
}

func (n *Node) dashboardViews(machines *dashboard.Machines) map[string]dashboard.View {
	jobs := &dashboard.Jobs[JobStatus, SubtaskStatus]{
		List: n.summaries, Read: wire.Asker(n.ask).Subtasks, Private: n.hidesText, AsStatus: newJobStatus, AsRow: newSubtaskStatus,
	}
	views := map[string]dashboard.View{
		"peer":  dashboard.JSON(n.viewPeer),
		"links": dashboard.JSON(n.viewLinks),
		"find":  dashboard.JSON(n.viewFind),
		"usage": dashboard.UsageView(n.tiers.usage, n.logins.NameOf),
	}
	maps.Copy(views, machines.Views())
	maps.Copy(views, jobs.Views())
	return views
}

// health goes through the overlay's loop, so that a stuck peer fails it too.
func (n *Node) health(ctx context.Context) error {
	info, err := n.info(ctx, struct{}{})
	switch {
	case err != nil:
		return err
	case n.draining.Load():
		return errors.New("draining")
	case !info.Joined:
		return errors.New("not joined to a fleet")
	}
	return nil
}

func (n *Node) reading(ctx context.Context) (dashboard.Reading, error) {
	info, err := n.info(ctx, struct{}{})
	if err != nil {
		return dashboard.Reading{}, err
	}
	table, err := n.member.Table(ctx)
	if err != nil {
		return dashboard.Reading{}, err
	}
	jobs, _, err := n.summaries(ctx, false)
	if err != nil {
		return dashboard.Reading{}, err
	}
	traffic := info.Traffic
	reading := dashboard.Reading{
		ID: info.ID, Name: info.Name, Joined: info.Joined,
		Fleet: info.Fleet, Links: len(table.Links), Rows: len(table.Rows), Connections: traffic.Connections,
		Capacity: info.Capacity, Free: info.Free, Granted: n.resources.Granted(),
		Handshakes: traffic.Handshakes, Refusals: traffic.Refusals,
		CallsMade: traffic.CallsMade, CallsServed: traffic.CallsServed,
		BytesSent: traffic.BytesSent, BytesReceived: traffic.BytesReceived,
	}
	reading.Count(jobs)
	return reading, nil
}

type peerView struct {
	Info
	HidesText bool `json:"hides_text,omitempty"`
}

func (n *Node) viewPeer(ctx context.Context, _ url.Values) (peerView, error) {
	info, err := n.info(ctx, struct{}{})
	return peerView{info, n.hidesText()}, err
}

func (n *Node) viewLinks(ctx context.Context, query url.Values) (Links, error) {
	// A multiaddr would let whoever can read the page make this peer dial anywhere.
	if of := query.Get("of"); strings.HasPrefix(of, "/") {
		return Links{}, rpc.Invalidf("name the peer by its ID or its name, not by an address")
	}
	return n.links(ctx, query.Get("of"))
}

func (n *Node) viewFind(ctx context.Context, query url.Values) (Answer, error) {
	return n.find(ctx, Query{
		Requirement: query.Get("need"), Trace: true,
		All: query.Has("all"), ByCapacity: query.Has("capacity"), Greedy: query.Has("greedy"),
	})
}
