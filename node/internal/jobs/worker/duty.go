package worker

import (
	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// Refuse starts no more commands, for the reason given, until it is called with nil. Those that run go on.
func (w *Worker) Refuse(why error) { w.update(func() { w.node.Refuse(why) }) }

// Busy counts the commands that have not ended, and the results that a request manager is about to store.
func (w *Worker) Busy() (commands, results int) {
	w.update(func() {
		for _, t := range w.jobs {
			commands += t.running
		}
		results = max(0, w.node.Holding()-commands)
	})
	return commands, results
}

// Evict stops every command, each with its grace, so that it runs again at no cost to its job. It returns how many it stopped.
func (w *Worker) Evict() (stopped int) {
	w.update(func() {
		for key, t := range w.jobs {
			for a, run := range t.attempts {
				if run.result == nil && !run.evicted {
					run.evicted = true
					w.node.Stop(key, a)
					stopped++
				}
			}
		}
	})
	return stopped
}

// excuse words the result of an evicted command that did not succeed. The state machine takes it for lost, and so does not
// slow the job down here. The request manager charges nothing for a loss that the machine takes the blame for.
func excuse(result *wire.Result, outcome job.Outcome) {
	if outcome != job.Succeeded {
		result.Blame, result.Cause = wire.Result_MACHINE, "it was stopped, since the owner of its machine came back"
	}
}

// Redescribe replaces the machine of the Config. Service managers look it up again before they start anything more.
func (w *Worker) Redescribe(machine space.Machine) {
	w.update(func() {
		w.Machine = machine
		w.node.Resize(base.ConsumableCapacity(machine), wire.OffDuty("its description has just changed"))
	})
}

// ReviewSubmitters starts nothing more for those whom the peer has ceased to allow. Their running commands go on.
func (w *Worker) ReviewSubmitters() {
	w.update(func() {
		for key, t := range w.jobs {
			if err := w.peer.CheckTakes(t.Submitter); err != nil {
				w.node.EndSessions(key, err)
			}
		}
	})
}
