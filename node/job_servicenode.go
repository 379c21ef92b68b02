package node

import (
	"path/filepath"

	"github.com/orthant/orthant/node/internal/confinement"
	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/jobs/servicenode"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/state"
)

// journalFolder has the attempts that were begun here of each job. It lies in the work folder, since a restored copy would mislead.
const journalFolder = "begun"

func (n *Node) startServiceNode(shared *tier.Peer) (err error) {
	config := servicenode.Config{Machine: n.resources.Whole(), Room: n.resources.Room, Meter: n.startMeter(), Refusal: n.offDutyError()}
	runner := executor.Config{
		Dir: n.way.Folder.Path(state.WorkFolder), GPUs: n.resources.GPUs, Home: confinement.Home(n.way.Folder), Log: n.log,
		Sandbox: n.confinement.On, Shared: n.confinement.Shared, Hidden: n.confinement.Hidden, CardOf: n.resources.CardOf,
	}
	if !n.role.transient() {
		config.Journals = filepath.Join(runner.Dir, journalFolder)
	}
	if n.testbed != nil {
		config.Slots = n.testbed.commandSlots
	}
	if config.Runner, err = executor.New(runner); err != nil {
		return err
	}
	if n.role == rolePeer {
		config.Runner.WarnOfUnenforcedLimits()
	}
	n.tiers.serviceNode = servicenode.New(shared, config)
	n.resources.Granted = n.tiers.serviceNode.Granted
	n.onClose(n.tiers.serviceNode.Close)
	return nil
}
