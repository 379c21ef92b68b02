package node

import (
	"os"
	"path/filepath"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/worker"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/space"
)

// journalFolder has the attempts that were begun here of each job. It lies in the work folder, since a restored copy would mislead.
const journalFolder = "begun"

func (n *Node) startWorker(local *base.Peer) (err error) {
	config := worker.Config{Machine: n.resources.whole, Room: n.resources.room, Meter: n.startMeter(), Refusal: n.offDutyError()}
	runner := executor.Config{
		Dir: n.settings.folder.Path(workFolder), GPUs: n.resources.gpus, Home: commandsHome(n.settings.folder), Log: n.log,
		Sandbox: n.confinement.on, Shared: n.confinement.shared, Hidden: n.confinement.hidden, CardOf: n.resources.cardOf,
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
	n.tiers.worker = worker.New(local, config)
	n.resources.granted = n.tiers.worker.Granted
	n.onClose(n.tiers.worker.Close)
	return nil
}

// commandsHome returns a folder with no key in it if the peer's HOME is, or lies
// in, the state folder. Otherwise it is empty, and commands inherit HOME.
func commandsHome(folder state.Folder) string {
	stateFolder, err := os.Stat(string(folder))
	if err != nil || os.Getenv("HOME") == "" {
		return ""
	}
	home, _ := filepath.Abs(os.Getenv("HOME"))
	if resolved, err := filepath.EvalSymlinks(home); err == nil {
		home = resolved
	}
	for dir := home; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && os.SameFile(info, stateFolder) {
			own, _ := filepath.Abs(folder.Path(homeFolder))
			return own
		}
	}
	return ""
}

// room is the memory and disk that the host has idle, where those were probed.
// A busy processor only slows a command, so it holds none back.
func (r *resources) room() space.Amounts {
	probed := r.described().probed
	if !probed[space.Mem] && !probed[space.Disk] {
		return nil
	}
	room := space.Amounts{}
	for key, idle := range r.host.Idle() {
		if key != space.CPU && probed[key] {
			room[key] = idle
		}
	}
	return room
}
