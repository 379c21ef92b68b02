package node

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/orthant/orthant/node/internal/dashboard"
	"github.com/orthant/orthant/overlay"
)

// listedJobs is how many of the newest jobs the dashboard lists.
const listedJobs = 50

var errJobsHidden = invalidf("a peer that keeps users apart shows no job here, since any of them can reach this port; use `orthant status`")

// hidesJobs holds even where the sandbox is off or has failed, since users still hand jobs to such a peer, or once did.
func (n *Node) hidesJobs() bool {
	return n.setToKeepApart() || n.hasAuthority() && n.users().IsHost(n.owner)
}

func (n *Node) serveHTTP(context.Context) error {
	if n.settings.HTTP == "" {
		return nil
	}
	server, err := dashboard.Listen(n.ctx, n.settings.HTTP, dashboard.Source{
		Invalid: ErrInvalid,
		Health:  n.health,
		Read:    n.reading,
		Views: map[string]dashboard.View{
			"peer":  dashboard.JSON(n.viewPeer),
			"fleet": dashboard.JSON(n.viewFleet),
			"links": dashboard.JSON(n.viewLinks),
			"find":  dashboard.JSON(n.viewFind),
			"jobs":  dashboard.JSON(n.viewJobs),
			"job":   dashboard.JSON(n.viewJob),
		},
	})
	if err != nil {
		return invalidf("--http %q: %w", n.settings.HTTP, err)
	}
	n.onClose(server.Close)
	n.log.Info("serving the dashboard", "url", server.URL())
	return nil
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
	jobs, err := n.Jobs(ctx)
	if err != nil {
		return dashboard.Reading{}, err
	}
	traffic := info.Traffic
	reading := dashboard.Reading{
		ID: info.ID, Name: info.Name, Joined: info.Joined,
		Fleet: info.Fleet, Links: len(table.Links), Rows: len(table.Rows), Connections: traffic.Connections,
		Capacity: info.Capacity, Free: info.Free, Granted: n.resources.granted(),
		Handshakes: traffic.Handshakes, Refusals: traffic.Refusals,
		CallsMade: traffic.CallsMade, CallsServed: traffic.CallsServed,
		BytesSent: traffic.BytesSent, BytesReceived: traffic.BytesReceived,
	}
	reading.Jobs, reading.Subtasks = countByState(jobs)
	return reading, nil
}

// countByState gives every state a figure, so that no series comes and goes.
func countByState(all []JobStatus) (jobs, subtasks map[string]int) {
	jobs, subtasks = map[string]int{}, map[string]int{}
	for _, state := range []State{Queued, Running, Done, Failed, Cancelled} {
		jobs[string(state)], subtasks[string(state)] = 0, 0
	}
	for _, job := range all {
		jobs[string(job.State)]++
		subtasks[string(Queued)] += job.Counts.Queued
		subtasks[string(Running)] += job.Counts.Running
		subtasks[string(Done)] += job.Counts.Done
		subtasks[string(Failed)] += job.Counts.Failed
		subtasks[string(Cancelled)] += job.Counts.Cancelled
	}
	return jobs, subtasks
}

type peerView struct {
	Info
	HidesJobs bool `json:"hides_jobs,omitempty"`
}

func (n *Node) viewPeer(ctx context.Context, _ url.Values) (peerView, error) {
	info, err := n.info(ctx, struct{}{})
	return peerView{info, n.hidesJobs()}, err
}

func (n *Node) viewFleet(ctx context.Context, _ url.Values) ([]dashboard.Point, error) {
	return n.smallestPeers(ctx, dashboard.MaxPoints)
}

func (n *Node) smallestPeers(ctx context.Context, most int) ([]dashboard.Point, error) {
	axes, err := n.member.Axes(ctx)
	if err != nil {
		return nil, fleetError(err)
	}
	result, err := n.lookup(ctx, overlay.Query{Count: most, ByCapacity: true})
	points := make([]dashboard.Point, len(result.Matches))
	for i, match := range result.Matches {
		points[i] = dashboard.NewPoint(string(match.Contact.ID), idText(match.Contact.ID), match.Machine, axes)
	}
	slices.SortFunc(points, func(a, b dashboard.Point) int { return strings.Compare(a.ID, b.ID) })
	return points, err
}

func (n *Node) viewLinks(ctx context.Context, query url.Values) (Links, error) {
	// A multiaddr would let whoever can read the page make this peer dial anywhere.
	if of := query.Get("of"); strings.HasPrefix(of, "/") {
		return Links{}, invalidf("name the peer by its ID or its name, not by an address")
	}
	return n.links(ctx, query.Get("of"))
}

func (n *Node) viewFind(ctx context.Context, query url.Values) (Answer, error) {
	return n.find(ctx, Query{
		Requirement: query.Get("need"), Trace: true,
		All: query.Has("all"), ByCapacity: query.Has("capacity"), Greedy: query.Has("greedy"),
	})
}

func (n *Node) viewJobs(ctx context.Context, _ url.Values) ([]JobStatus, error) {
	if n.hidesJobs() {
		return []JobStatus{}, nil // see errJobsHidden
	}
	jobs, err := n.Jobs(ctx)
	slices.SortFunc(jobs, func(a, b JobStatus) int { return b.Submitted.Compare(a.Submitted) })
	return append([]JobStatus{}, jobs[:min(len(jobs), listedJobs)]...), err
}

func (n *Node) viewJob(ctx context.Context, query url.Values) (dashboard.Timeline, error) {
	if n.hidesJobs() {
		return dashboard.Timeline{}, errJobsHidden
	}
	// Anyone who reaches the port may read this, so it shows no more of the fleet than this peer holds.
	id, err := n.tiers.requests.Resolve(query.Get("id"))
	if err != nil {
		return dashboard.Timeline{}, invalid(err)
	}
	job, err := n.Status(ctx, id)
	var runs []dashboard.Run
	for _, s := range job.Subtasks {
		if s.Peer != "" && s.State != Queued && !s.Cached {
			runs = append(runs, dashboard.Run{
				Subtask: strconv.FormatInt(s.Index, 10), Task: s.Task,
				Manager: s.Manager, ManagerName: s.ManagerName, Node: s.Peer, NodeName: s.PeerName,
				State: string(s.State), Start: s.Started, End: s.Started + s.Seconds,
			})
		}
	}
	timeline := dashboard.Timeline{Job: job.ID, State: string(job.State), Seconds: job.Seconds, RequestManager: job.RequestManager}
	return timeline.WithRuns(runs), err
}
