package servicenode

import (
	"sync"
	"time"
	"weak"

	"github.com/orthant/orthant/node/internal/jobs/tier"
)

const (
	// shortCommand is how short a command is for its dispatch to be a good part of its cost.
	shortCommand = 50 * time.Millisecond
	// manyShortCommands is how many of those make a job worth a ballast.
	manyShortCommands = 32
)

// hasten makes a flat batch's next command cheaper to start, if one that has just ended was short. It runs under the service's lock.
func (sn *Service) hasten(t *tenant, run *attempt) {
	if len(t.Groups) > 1 || t.Game != 0 || tier.Now()-run.began >= shortCommand {
		return
	}
	// Each slot costs a round trip to its task's manager, unless that is on this machine. Any of the tasks will do.
	if run.start.GetManager() == string(sn.peer.Mesh.ID()) {
		sn.node.KeepTurn(run.session)
	}
	if t.shortCommands++; t.shortCommands == manyShortCommands {
		t.ballast = sharedBallast()
	}
}

// A ballast is never read. Go collects garbage each time that the heap has doubled, which for
// a peer's small heap is every few hundred commands. While a job holds this, that is less often.
type ballast [8 << 20]byte

var lastBallast struct {
	sync.Mutex
	weak.Pointer[ballast]
}

// sharedBallast returns the same one to all the jobs, and peers, of a process.
func sharedBallast() *ballast {
	lastBallast.Lock()
	defer lastBallast.Unlock()
	held := lastBallast.Value()
	if held == nil {
		held = new(ballast)
		lastBallast.Pointer = weak.Make(held)
	}
	return held
}
