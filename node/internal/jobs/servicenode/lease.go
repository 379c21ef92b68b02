package servicenode

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/scheduler/job"
)

// shortestSleep is more than two clocks differ by when the machine has not been suspended.
const shortestSleep = 100 * time.Millisecond

// noticeSleep tells the state machine if the machine has been suspended, which tier.Now does not count. It must come before every
// event: the request manager's clock ran on, so the lease may be over, and a renewal that waited meanwhile must not look fresh.
func (sn *Service) noticeSleep() {
	// In this order, a delay between the two readings cannot pass for a suspension.
	sinceBoot := executor.SinceBoot()
	if slept := sinceBoot - tier.Now() - sn.slept; slept > shortestSleep {
		sn.slept += slept
		sn.node.Suspended(slept)
	}
}

// passLeaseOn gives the job's lease, if it has one, to the supervisors of the commands that are not paused.
func (sn *Service) passLeaseOn(t *tenant) {
	if ends := sn.node.LeaseEnds(t.Hash); ends != 0 {
		sn.extend(t, ends)
	}
}

func (sn *Service) extend(t *tenant, ends time.Duration) {
	for _, run := range t.attempts {
		if run.result == nil && !run.paused {
			run.lease.Extend(sn.terms(t, ends))
		}
	}
}

// giveLease gives the job's lease to a command that is to start or go on.
func (sn *Service) giveLease(t *tenant, run *attempt) {
	run.lease.Extend(sn.terms(t, sn.node.LeaseEnds(t.Hash)))
}

func (sn *Service) terms(t *tenant, ends time.Duration) executor.Terms {
	terms := executor.Terms{Left: ends - tier.Now(), SleepsAlong: sn.node.SleepsAlong(t.Hash)}
	if sn.node.Pauses(t.Hash) {
		terms.PauseFor = job.MaxPause
	}
	return terms
}

func (sn actions) Pause(key job.Key, a job.Attempt) {
	t := sn.jobs[key]
	t.attempts[a].paused = true
	t.attempts[a].lease.End()
	sn.peer.Log.Info("paused a command, since its lease ran out", "job", t.ID, "index", t.Index(a.Subtask))
}

func (sn actions) Thaw(key job.Key, a job.Attempt) {
	t := sn.jobs[key]
	t.attempts[a].paused = false
	sn.giveLease(t, t.attempts[a])
	sn.peer.Log.Info("a paused command goes on", "job", t.ID, "index", t.Index(a.Subtask))
}

// outlast keeps commands running through a restart of their request manager. It dials that peer every second, and each refused
// connection extends the lease; see job.Node.RequestManagerDown.
func (sn *Service) outlast(t *tenant, requestManager peer.AddrInfo) {
	for waiting := len(requestManager.Addrs) > 0; waiting && routine.Sleep(t.ctx, time.Second); {
		asked := tier.Now()
		ctx, cancel := context.WithTimeout(t.ctx, job.RenewEvery)
		err := sn.peer.Mesh.Connect(ctx, requestManager)
		cancel()
		sn.update(func() {
			// Another keeper may have come and gone meanwhile. This one's absence says nothing about that one.
			waiting = sn.jobs[t.Hash] == t && t.link == nil && t.leader == requestManager.ID && t.running > 0
			if waiting && errors.Is(err, mesh.ErrRefused) {
				sn.node.RequestManagerDown(asked, t.Hash)
				sn.passLeaseOn(t)
			}
		})
	}
}

// givenUp stops the paused commands whose work a request manager has moved.
func (sn *Service) givenUp(t *tenant, from peer.ID, notice *wire.GivenUp) error {
	roster, err := sn.peer.CheckLeader(t.Job, from, notice.GetRosters())
	if err == nil {
		sn.update(func() { sn.node.GivenUp(tier.Now(), t.Hash, roster.Rank(notice.GetEpoch())) })
	}
	return err
}
