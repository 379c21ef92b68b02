package servicenode

import (
	"sync"
	"time"
	"weak"

	"github.com/orthant/orthant/node/internal/jobs/tier"
)

const (
	// brief is how short a command is for its dispatch to be a good part of its cost.
	brief = 50 * time.Millisecond
	// manyBrief is how many of those make a job worth some memory.
	manyBrief = 32
)

// hasten makes a flat batch's next command cheaper to start, if one that has just ended was brief. It runs under the service's lock.
func (sn *Service) hasten(t *tenant, run *attempt) {
	if len(t.Groups) > 1 || t.Game != 0 || tier.Now()-run.began >= brief {
		return
	}
	// Each slot costs a round trip to its task's manager, unless that is on this machine. Any of the tasks will do.
	if run.start.GetManager() == string(sn.peer.Mesh.ID()) {
		sn.node.KeepTurn(run.session)
	}
	if t.briefs++; t.briefs == manyBrief {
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
