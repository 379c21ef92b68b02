package manager

import (
	"time"

	"github.com/orthant/orthant/node/internal/federation"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/scheduler/tender"
)

// embassy is what a service manager adds when the job's policy is a tender game.
type embassy struct {
	*federation.Ambassador
	federation string
	// submitted is on this peer's clock. Deadlines count from it.
	submitted time.Time
}

// becomeAmbassador makes the task place its subtasks by tender. The caller closes the embassy once the task's goroutines have ended.
func (t *task) becomeAmbassador(appointment *wire.Appointment) error {
	ambassador, err := t.peer.Tenders.Ambassador(federation.Terms{
		Federation: appointment.GetFederation(), Job: t.job.Hash, Submitter: t.job.Submitter,
		Requirement: t.group.Requirement, InputBytes: float64(t.group.InputBytes),
	}, t.job.Game)
	if err != nil {
		return err
	}
	t.embassy = &embassy{ambassador, appointment.GetFederation(), time.Now().Add(-time.Duration(max(0, appointment.GetAgeNanos())))}
	t.manager.Tenders = &job.Tenders{Hold: t.holdTender, Replan: t.job.Game == tender.Cooperative}
	return nil
}

// holdTender runs under the task's lock.
func (t *task) holdTender(attempts []job.Attempt, machines []job.Peer) {
	agents := make([]federation.Agent, len(machines))
	for i, id := range machines {
		agents[i] = federation.Agent{AddrInfo: t.nodes[id].AddrInfo(), Name: t.nodes[id].Label()}
	}
	lots, attemptOf := make([]federation.Lot, len(attempts)), map[int]job.Attempt{}
	for i, a := range attempts {
		lots[i], attemptOf[a.Subtask] = federation.Lot{Subtask: a.Subtask, Work: t.job.Work(a.Subtask)}, a
		if deadline := t.job.Deadline(a.Subtask); deadline > 0 {
			lots[i].Due = t.embassy.submitted.Add(deadline)
		}
	}
	t.goroutines.Go(func() {
		outcome, err := t.embassy.Tender(t.goroutines.Context(), agents, lots)
		if err != nil {
			t.up.Close()
			return
		}
		t.update(func() { t.conclude(outcome, attemptOf) })
	})
}

// conclude tells the request manager how a tender went, before any of its subtasks can start.
func (t *task) conclude(outcome federation.Outcome, attemptOf map[int]job.Attempt) {
	var contracts []job.Contract
	var rejected []job.Attempt
	report := &wire.Tendered{}
	for _, c := range outcome.Contracts {
		a := attemptOf[c.Subtask]
		contracts = append(contracts, job.Contract{Attempt: a, Node: job.Peer(c.Agent.ID)})
		report.Lots = append(report.Lots, &wire.TenderedLot{Attempt: wire.PackAttempt(a), Contract: t.embassy.pack(c)})
	}
	for _, r := range outcome.Rejections {
		a := attemptOf[r.Subtask]
		rejected = append(rejected, a)
		report.Lots = append(report.Lots, &wire.TenderedLot{Attempt: wire.PackAttempt(a), Rejection: r.Why})
	}
	t.up.Send(&wire.FromManager{Kind: &wire.FromManager_Tendered{Tendered: report}})
	t.manager.Tendered(contracts, rejected)
}

func (e *embassy) pack(c federation.Contract) *wire.Contract {
	packed := &wire.Contract{Agent: c.Agent.Name}
	if !c.End.IsZero() {
		packed.EndNanos = int64(c.End.Sub(e.submitted))
	}
	for _, bid := range c.Bids {
		packed.Bids = append(packed.Bids, &wire.Bid{Agent: bid.Agent.Name, Value: bid.Value, Seconds: bid.Seconds})
	}
	return packed
}
