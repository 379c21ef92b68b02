package decide

import (
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/federation"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
)

const (
	// managerSearch bounds the lookup of phase 1. Past it, the request manager manages the task.
	managerSearch = 2 * time.Second
	maxCandidates = 32
)

// Appoint is an action of the job.Record. It starts the search for a task's service manager.
func (r *run) Appoint(t int) {
	s := &ManagerSession{run: r, task: t, began: r.now(), outlook: &wire.Outlook{Waiting: r.refusals[t]}}
	delete(r.refusals, t)
	r.managers[t], s.line = s, r.fleet.Appoint(s)
	switch {
	case r.job.Game != 0:
		s.findFederation(false)
	case r.job.Subtasks == 1 && r.job.GroupOfTask(t).GetManagerNeed() == "" && !r.failedManagers[job.Peer(r.m.self())]:
		// One command is no load to spread, and finding another peer for it would take longer than placing it.
		s.call(r.m.config.Self, "")
	default:
		s.findManager("")
	}
}

// findManager looks only inside a federation under a tender policy. A federation's name may be empty.
func (s *ManagerSession) findManager(inside string) {
	r := s.run
	threshold := r.job.GroupOfTask(s.task).ManagerThreshold
	if r.job.Game != 0 {
		threshold = federation.Inside(threshold, inside)
	}
	query := overlay.Query{Requirement: threshold, Count: min(maxCandidates, 2+2*len(r.job.Tasks)), Hurry: true}
	s.line.Find(query, managerSearch, func(found tier.Found) {
		if s.open() {
			s.call(r.pickManager(found.Matches), inside)
		}
	})
}

func (s *ManagerSession) call(manager *wire.Peer, inside string) {
	r := s.run
	s.peer = manager
	s.line.Call(manager, &wire.Appointment{
		Job: r.job.Signed, Annex: &wire.Annex{Cuts: r.job.Annex.GetCuts()}, Task: uint32(s.task), Federation: inside, AgeNanos: int64(r.m.age()),
		Rosters: r.m.keepers.Rosters(),
	})
}

func (r *run) pickManager(matches []overlay.Match) *wire.Peer {
	self := job.Peer(r.m.self())
	addresses := map[job.Peer]*wire.Peer{self: r.m.config.Self}
	matches = slices.DeleteFunc(matches, func(m overlay.Match) bool { return r.failedManagers[job.Peer(m.Contact.ID)] || r.tooOld(m) })
	// A manager of the first release would send retries back to the machines that failed them.
	if steers := func(m overlay.Match) bool { return m.Edition >= wire.EditionSteers }; slices.ContainsFunc(matches, steers) {
		matches = slices.DeleteFunc(matches, func(m overlay.Match) bool { return !steers(m) })
	}
	var passing []job.Peer
	for _, match := range matches {
		id := job.Peer(match.Contact.ID)
		passing, addresses[id] = append(passing, id), tier.PeerOf(match)
	}
	managed := map[job.Peer]int{}
	for _, s := range r.managers {
		managed[job.Peer(s.peer.GetId())]++
	}
	return addresses[job.PickManager(passing, managed, self, r.m.config.Random)]
}

// tooOld reports whether a machine would refuse this peer as the job's request manager.
func (r *run) tooOld(match overlay.Match) bool {
	return r.standsIn() && match.Edition < wire.EditionKeeps
}
