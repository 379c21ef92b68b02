package worker

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/scheduler/job"
)

// shortestSleep is more than two clocks differ by when the machine has not been suspended.
const shortestSleep = 100 * time.Millisecond

// noticeSleep comes before every event, since a renewal that waited through a suspension must not look fresh.
func (w *Worker) noticeSleep() {
	// In this order, a delay between the two readings cannot pass for a suspension.
	sinceBoot := executor.SinceBoot()
	if slept := sinceBoot - base.Now() - w.slept; slept > shortestSleep {
		w.slept += slept
		w.node.Suspended(slept)
	}
}

// passLeaseOn gives the job's lease, if it has one, to the supervisors of the commands that are not paused.
func (w *Worker) passLeaseOn(t *tenant) {
	if ends := w.node.LeaseEnds(t.Hash); ends != 0 {
		w.extend(t, ends)
	}
}

func (w *Worker) extend(t *tenant, ends time.Duration) {
	for _, run := range t.attempts {
		if run.result == nil && !run.paused {
			run.lease.Extend(w.terms(t, ends))
		}
	}
}

// lend gives the job's lease to a command that is to start or go on.
func (w *Worker) lend(t *tenant, run *attempt) {
	run.lease.Extend(w.terms(t, w.node.LeaseEnds(t.Hash)))
}

func (w *Worker) terms(t *tenant, ends time.Duration) executor.Terms {
	terms := executor.Terms{Left: ends - base.Now(), SleepsAlong: w.node.SleepsAlong(t.Hash)}
	if w.node.Pauses(t.Hash) {
		terms.PauseFor = job.MaxPause
	}
	return terms
}

func (w actions) Pause(key job.Key, a job.Attempt) {
	t := w.jobs[key]
	t.attempts[a].paused = true
	t.attempts[a].lease.End()
	w.peer.Log.Info("paused a command, since its lease ran out", "job", t.ID, "index", t.Index(a.Subtask))
}

func (w actions) Thaw(key job.Key, a job.Attempt) {
	t := w.jobs[key]
	t.attempts[a].paused = false
	w.lend(t, t.attempts[a])
	w.peer.Log.Info("a paused command goes on", "job", t.ID, "index", t.Index(a.Subtask))
}

// outlast keeps commands running through a restart of their request manager.
func (w *Worker) outlast(t *tenant, requestManager peer.AddrInfo) {
	for waiting := len(requestManager.Addrs) > 0; waiting && base.Sleep(t.ctx, time.Second); {
		asked := base.Now()
		ctx, cancel := context.WithTimeout(t.ctx, job.RenewEvery)
		err := w.peer.Mesh.Connect(ctx, requestManager)
		cancel()
		w.update(func() {
			// Another keeper may have come and gone meanwhile. This one's absence says nothing about that one.
			waiting = w.jobs[t.Hash] == t && t.link == nil && t.leader == requestManager.ID && t.running > 0
			if waiting && errors.Is(err, mesh.ErrRefused) {
				w.node.RequestManagerDown(asked, t.Hash)
				w.passLeaseOn(t)
			}
		})
	}
}

// givenUp stops the paused commands whose work a request manager has moved.
func (w *Worker) givenUp(t *tenant, from peer.ID, notice *wire.GivenUp) error {
	roster, err := w.peer.CheckLeader(t.Job, from, notice.GetRosters())
	if err == nil {
		w.update(func() { w.node.GivenUp(base.Now(), t.Hash, roster.Rank(notice.GetEpoch())) })
	}
	return err
}
