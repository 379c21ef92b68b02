package request

import (
	"context"

	"github.com/orthant/orthant/node/internal/jobs/keeper"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// Purpose is what a caller wants of a job.
type Purpose uint8

// The purposes.
const (
	ToRead Purpose = iota
	ToCancel
	ToRetry
)

// Standing says who answers for a job.
type Standing struct {
	// Leader is another peer that leads the job now. Requests go there.
	Leader *wire.Peer
	// Ask is set instead when this peer holds a copy and takes no part in the group. One of these may know better.
	Ask []*wire.Peer
}

// Consult finds out who answers for the job, and must come before any other method but Release, Glance and TakeOver. It waits a
// few seconds at most for an election.
//
// Unless it names a Leader, the job then answers from this peer's copy. If nobody leads, its summary says why, and Cancel, Retry
// and Moment.Away give LEADERLESS faults. They also do once this peer stops leading: acquire the job again.
func (j *Job) Consult(ctx context.Context, purpose Purpose) (Standing, error) {
	var answer keeper.Answer
	err := j.loop.askWithin(ctx, func(done func(error)) {
		take := func(given keeper.Answer, err error) {
			answer = given
			done(err)
		}
		if purpose == ToRead {
			j.keeper.Read(take)
		} else {
			j.keeper.Consult(purpose == ToRetry, take)
		}
	})
	if err != nil {
		return Standing{}, err
	}
	j.view = answer.View
	return Standing{Leader: answer.Leader, Ask: answer.Ask}, nil
}

// TakeOver goes on with this peer as the only keeper, and says what that may have lost. It needs no Consult.
func (j *Job) TakeOver(ctx context.Context) (string, error) {
	var warning string
	err := j.loop.askWithin(ctx, func(done func(error)) {
		j.keeper.TakeOver(func(text string, err error) {
			warning = text
			done(err)
		})
	})
	if err != nil {
		return "", err
	}
	return warning, nil
}

// Glance is the summary of a job as this peer knows it, for a list. It wakes no other keeper, and needs no Consult.
// Leads reports whether this peer is the job's request manager now, so that the summary is the latest.
func (j *Job) Glance() (summary *wire.Summary, leads bool) {
	j.loop.read(func() {
		var view keeper.View
		if view, leads = j.keeper.Tenure(); leads {
			summary = j.complete(view.Manager.Summary())
		}
	})
	if leads {
		return summary, true
	}
	summary, err := j.Record.Summary()
	if err != nil {
		summary = &wire.Summary{Id: j.ID, State: wire.State_FAILED, Problem: err.Error()}
	}
	j.loop.read(func() {
		if j.complete(summary); !summary.GetState().Ended() {
			summary.Waiting = j.keeper.Waiting()
		}
		if len(summary.GetWaiting()) > 0 {
			// With no leader, nothing is known to be running.
			summary.Queued, summary.Running = summary.GetQueued()+summary.GetRunning(), 0
		}
	})
	return summary, false
}
