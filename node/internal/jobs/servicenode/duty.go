package servicenode

import (
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// Refuse starts no more commands, for the reason given, until it is called with nil. Those that run go on.
func (sn *Service) Refuse(why error) { sn.update(func() { sn.node.Refuse(why) }) }

// Busy counts the commands that have not ended, and the results that a request manager is about to store.
func (sn *Service) Busy() (commands, results int) {
	sn.update(func() {
		for _, t := range sn.jobs {
			commands += t.running
		}
		results = max(0, sn.node.Holding()-commands)
	})
	return commands, results
}

// Evict stops every command, each with its grace, so that it runs again at no cost to its job. It returns how many it stopped.
func (sn *Service) Evict() (stopped int) {
	sn.update(func() {
		for key, t := range sn.jobs {
			for a, run := range t.attempts {
				if run.result == nil && !run.evicted {
					run.evicted = true
					sn.node.Stop(key, a)
					stopped++
				}
			}
		}
	})
	return stopped
}

// excuse blames the machine for an evicted command that did not succeed, so that the request manager counts no retry or loss. The
// outcome is left as it is, and not made Unable, which would slow the job down here.
func excuse(result *wire.Result, outcome job.Outcome) {
	if outcome != job.Succeeded {
		result.Blame, result.Cause = wire.Result_MACHINE, "it was stopped, since the owner of its machine came back"
	}
}

// Redescribe replaces the machine of the Config. Service managers look it up again before they start anything more.
func (sn *Service) Redescribe(machine space.Machine) {
	sn.update(func() {
		sn.Machine = machine
		sn.node.Resize(tier.ConsumableCapacity(machine), wire.OffDuty("its description has just changed"))
	})
}

// ReviewSubmitters starts nothing more for those whom the peer has ceased to allow. Their running commands go on.
func (sn *Service) ReviewSubmitters() {
	sn.update(func() {
		for key, t := range sn.jobs {
			if err := sn.peer.CheckTakes(t.Submitter); err != nil {
				sn.node.EndSessions(key, err)
			}
		}
	})
}
