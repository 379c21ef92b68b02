package simulation

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/orthant/orthant/node/internal/jobs/keeper"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

type verb string

const (
	read   verb = "read"
	cancel verb = "cancel"
	retry  verb = "retry"
	// finish is a command's end, which may become its subtask's result at any later time, or never.
	finish verb = "finish"
)

// result is a subtask as users see it. Queued stands for running too.
type result struct {
	state   wire.State
	printed string
}

// operation is a user's request to any peer, or a command's end.
type operation struct {
	verb
	// subtasks is empty for the whole job.
	subtasks       []int
	began, settled time.Duration
	// succeeded is false for one that failed or got no answer, and so may take effect at any later time, or never.
	succeeded, over bool
	// reached is set once it has been given to a manager that leads. Otherwise it has no effect.
	reached  bool
	seen     map[int]result
	requeued int
	err      error
}

// ask sends a request to a peer, which answers it or says who leads.
func (g *group) ask(h *host, what verb, subtasks ...int) *operation {
	op := &operation{verb: what, subtasks: subtasks, began: g.now}
	g.history = append(g.history, op)
	g.log("%s %v at %s", what, subtasks, h.name)
	g.askAt(h, op)
	return op
}

func (g *group) askAt(h *host, op *operation) {
	p := h.process
	if op.over = p == nil || h.copy == nil; op.over {
		return
	}
	p.do(func() {
		k := p.acquire()
		if op.over = k == nil; op.over {
			return
		}
		k.callers++
		end := func(succeeded bool, err error) {
			g.log("%s %v is answered by %s: %v, %v", op.verb, op.subtasks, h.name, succeeded, err)
			op.succeeded, op.over, op.err, op.settled = succeeded, true, err, g.now
		}
		release := func() {
			g.after(latency, func() { k.update(func() { k.callers-- }) })
		}
		take := func(answer keeper.Answer, err error) {
			if err != nil || answer.Leader != nil {
				if release(); err == nil {
					g.after(latency, func() { g.askAt(g.host(answer.Leader), op) })
				}
				return
			}
			// A real request comes back to the job's loop later, by which time its manager may have been abandoned.
			g.after(latency, func() {
				k.update(func() {
					op.carryOut(k, answer.View, func(succeeded bool, err error) {
						end(succeeded, err)
						release()
					})
				})
			})
		}
		k.update(func() {
			if op.verb == read {
				k.Read(take)
			} else {
				k.Consult(op.verb == retry, take)
			}
		})
	})
}

func (op *operation) carryOut(k *keeping, view keeper.View, end func(succeeded bool, err error)) {
	switch op.reached = !wire.IsLeaderless(view.Manager.Away()); op.verb {
	case cancel:
		view.Manager.Cancel(op.subtasks, func(err error) { end(err == nil, err) })
	case retry:
		view.Manager.Retry(op.subtasks, nil, func(requeued int, err error) {
			op.requeued = requeued
			end(err == nil, err)
		})
	default:
		op.seen = map[int]result{}
		for s := range k.subtasks {
			switch state := view.Manager.Subtask(s).GetState(); state {
			case wire.State_DONE, wire.State_FAILED:
				op.seen[s] = result{state, k.disk.printed(s)}
			case wire.State_CANCELLED:
				op.seen[s] = result{state: state}
			}
		}
		// A keeper with no leader shows its copy and says that it may be behind, unless nothing can change any more.
		away := view.Manager.Away()
		end(!wire.IsLeaderless(away) || view.Manager.Summary().GetState() == wire.State_DONE, away)
	}
}

// step is an operation as it concerns one subtask.
type step struct {
	verb
	result
	certain bool
	// requeued is set for a retry of this subtask alone.
	requeued *bool
}

// subtaskModel is what one machine with one copy of a subtask would do.
var subtaskModel = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{result{}} },
	Step: func(state, input, _ any) []any {
		before, op := state.(result), input.(step)
		after, retriable := before, before.state == wire.State_FAILED || before.state == wire.State_CANCELLED
		switch {
		case op.verb == read && op.result != before, op.requeued != nil && *op.requeued != retriable:
			return nil
		case op.verb == retry && retriable:
			after = result{}
		case op.verb == cancel && !before.state.Ended():
			after = result{state: wire.State_CANCELLED}
		case op.verb == finish && !before.state.Ended():
			after = op.result
		}
		if op.certain {
			return []any{after}
		}
		return []any{before, after}
	},
}).ToModel()

func (g *group) wantLinearizable() {
	g.t.Helper()
	for s := range g.subtasks {
		history := g.historyOf(s)
		if verdict := porcupine.CheckOperationsTimeout(subtaskModel, history, time.Minute); verdict != porcupine.Ok {
			var story strings.Builder
			for _, op := range history {
				fmt.Fprintf(&story, "\n%v to %v: %+v", time.Duration(op.Call), time.Duration(op.Return), op.Input)
			}
			g.t.Fatalf("the history of subtask %d is not found linearizable (%s):%s", s, verdict, &story)
		}
	}
}

func (g *group) historyOf(s int) (history []porcupine.Operation) {
	for _, c := range g.ofSubtask[s] {
		if state, counts := map[job.Outcome]wire.State{job.Succeeded: wire.State_DONE, job.Failed: wire.State_FAILED}[c.outcome]; counts {
			history = append(history, porcupine.Operation{Input: step{verb: finish, result: result{state, c.printed}}, Call: int64(c.end), Return: math.MaxInt64})
		}
	}
	for _, op := range g.history {
		if !chosen(op.subtasks, s) || !op.succeeded && (op.verb == read || !op.reached) {
			continue
		}
		input, settled := step{verb: op.verb, result: op.seen[s], certain: op.succeeded}, time.Duration(math.MaxInt64)
		if op.succeeded {
			if settled = op.settled; op.verb == retry && len(op.subtasks) == 1 {
				input.requeued = new(op.requeued == 1)
			}
		}
		history = append(history, porcupine.Operation{Input: input, Call: int64(op.began), Return: int64(settled)})
	}
	return history
}
