package node

import (
	"context"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/usage"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
)

// FleetUsage says who used the fleet's machines. Its text is whatever they chose: pass it through
// [space.Printable] on the way to a terminal.
type FleetUsage struct {
	// Users has the largest user of cores first.
	Users []UserUsage `json:"users"`
	// Machines is how many answered, and Silent at least how many did not. What ran on those is left out.
	Machines int `json:"machines"`
	Silent   int `json:"silent"`
	// Missing has those of the silent machines whose names are known.
	Missing []MissingMachine `json:"missing,omitempty"`
}

// UserUsage is what one user's commands were granted, however they ended. Those that still run are included.
type UserUsage struct {
	// User is a name in a fleet with an authority or of a login of this machine, and otherwise the submitter's peer ID.
	User string `json:"user"`
	// CPUSeconds and GPUSeconds are granted cores and devices, times the seconds for which they were held.
	CPUSeconds float64 `json:"cpu_seconds"`
	GPUSeconds float64 `json:"gpu_seconds"`
	// Subtasks counts the commands that began, so a subtask counts again when it is retried.
	Subtasks int `json:"subtasks"`
}

// A MissingMachine gave no figures.
type MissingMachine struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Cause string `json:"cause"`
}

type usageQuestion struct {
	Since time.Duration `json:"since"`
}

var usageMethod = rpc.JSON[usageQuestion, FleetUsage]("/orthant/local/usage/1")

// FleetUsage asks every machine who has used it in so long a time up to now. 0 asks for all that they have recorded.
func (c *Client) FleetUsage(ctx context.Context, since time.Duration) (FleetUsage, error) {
	if since < 0 {
		return FleetUsage{}, rpc.Invalidf("cannot count the usage of the last %v", since)
	}
	if c.folder != "" {
		if info, err := c.Info(ctx); err == nil && info.Edition < wire.EditionUsers {
			return FleetUsage{}, rpc.Invalidf("the peer that runs on this state folder is of a release too old to ask for usage; upgrade it")
		}
	}
	return usageMethod.Ask(ctx, c.open, usageQuestion{since})
}

// startMeter counts the commands that run here. A transient node does not own the folder, so it only reads the record.
func (n *Node) startMeter() *usage.Meter {
	meter := usage.NewMeter(n.way.Folder, !n.role.transient(), n.log)
	n.onClose(meter.Close)
	usage.Serve(n.mesh, meter, n.users(), func(user peer.ID) bool { return n.closedFleet() || n.allows(user) })
	return meter
}

func (n *Node) serveFleetUsage(shared *tier.Peer) {
	n.tiers.usage = usage.Asker{Peer: shared, OwnerKey: n.ownerKey, Trusts: n.trusts, Expected: n.certifiedMachines}
	serveToLogins(n, usageMethod, func(ctx context.Context, question usageQuestion) (FleetUsage, error) {
		survey, err := n.tiers.usage.Ask(ctx, question.Since, 0)
		return newFleetUsage(survey, n.logins.NameOf), err
	})
}

// certifiedMachines leaves out the admins, who need run no peer.
func (n *Node) certifiedMachines() (machines []*wire.Peer) {
	if !n.hasAuthority() {
		return nil
	}
	for _, m := range n.guard.Members() {
		if m.IsHost() && !m.IsAdmin() {
			machines = append(machines, &wire.Peer{Id: string(m.Key), Name: m.Name})
		}
	}
	return machines
}

func newFleetUsage(survey usage.Survey, nameOf func(user string) string) FleetUsage {
	all := FleetUsage{Users: []UserUsage{}, Machines: len(survey.Answered), Silent: len(survey.Missing) + survey.Unfound}
	toMilliseconds := func(seconds float64) float64 { return math.Round(seconds*1000) / 1000 }
	for _, user := range survey.Totals.Users() {
		use := survey.Totals[user]
		all.Users = append(all.Users, UserUsage{
			User: nameOf(user), CPUSeconds: toMilliseconds(use.CPUSeconds), GPUSeconds: toMilliseconds(use.GPUSeconds), Subtasks: int(math.Round(use.Subtasks)),
		})
	}
	for _, missing := range survey.Missing {
		all.Missing = append(all.Missing, MissingMachine{ID: peer.ID(missing.Machine.GetId()).String(), Name: missing.Machine.GetName(), Cause: missing.Why.Error()})
	}
	return all
}
