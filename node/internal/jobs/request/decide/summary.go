package decide

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/lineup"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

const (
	// maxReasons bounds the reasons in a summary. Each subtask still has its own.
	maxReasons = 8
	// maxSetAside bounds the machines that a summary names.
	maxSetAside = 64
)

var (
	starting = wire.Waitingf(wire.Waiting_STARTING, "a service manager is finding it a machine")
	unstored = wire.Waitingf(wire.Waiting_BUSY, "finished results wait on their machines until the request manager can store them")
)

// Summary is the job as users see it. It counts ends from the ledger, and takes whatever else is not queued to be running.
func (m *Manager) Summary() *wire.Summary {
	counts := m.ledger.Counts()
	open, running := counts.Open(), 0
	if m.run != nil {
		running = max(0, open-m.run.record.Count(job.StateQueued)+m.run.queuedRemakes())
	}
	counts[job.StateQueued], counts[job.StateRunning] = open-running, running
	summary := m.summarize(counts)
	if summary.Stages = m.stages(); open > 0 {
		summary.Waiting, summary.ElapsedNanos, summary.Problem = m.reasons(), int64(m.age()), m.problems.text()
	}
	if m.onHold() {
		// The ledger may say that the job has ended, if what cannot be stored is a retry.
		summary.Problem = m.problems.text()
		running = min(running, max(0, len(m.run.running)-len(m.run.arriving)))
		summary.Queued, summary.Running = uint32(open-running), uint32(running)
	}
	return summary
}

func (m *Manager) summarize(counts ledger.Counts) *wire.Summary {
	summary := ledger.Summarize(m.Job(), m.ledger.Summary().GetSubmittedUnixNanos(), counts)
	// A job keeps the name that it was stored with, though releases make different ones from a command.
	summary.Name = cmp.Or(m.ledger.Summary().GetName(), summary.GetName())
	summary.ElapsedNanos, summary.SetAside = m.ledger.Summary().GetElapsedNanos(), m.evidence()
	if m.abandoned != nil {
		summary.RequestManager = m.ledger.Summary().GetRequestManager()
	} else if m.isKeeper() {
		summary.RequestManager = string(m.self())
	}
	return summary
}

// reasons lists each distinct reason for which something waits.
func (m *Manager) reasons() (reasons []*wire.Waiting) {
	r := m.run
	if r == nil {
		return []*wire.Waiting{m.awayReason()}
	}
	add := func(why *wire.Waiting) {
		same := func(other *wire.Waiting) bool { return other.GetDetail() == why.GetDetail() }
		if why != nil && len(reasons) < maxReasons && !slices.ContainsFunc(reasons, same) {
			reasons = append(reasons, why)
		}
	}
	if m.onHold() {
		add(unstored)
	}
	add(r.awaited())
	if add(r.atMaxRunning()); r.pipeline != nil && len(r.pipeline.starved) > 0 {
		add(starvedReason)
	}
	for _, n := range r.nodes {
		if !n.linked() && n.why != nil {
			add(n.why.About(n.peer))
		}
	}
	if r.record.Count(job.StateQueued) > 0 {
		for _, t := range slices.Sorted(maps.Keys(r.managers)) {
			add(r.managers[t].outlook.GetWaiting())
		}
		if len(reasons) == 0 && r.record.Count(job.StateRunning) == 0 {
			add(starting)
		}
	}
	return reasons
}

func (m *Manager) awayReason() *wire.Waiting {
	switch {
	case !m.line.parked:
		return wire.WaitingFor(m.Away())
	case m.line.stage == lineup.Waiting:
		return m.config.Line.Reason()
	}
	return cmp.Or(m.line.why, starting)
}

func (r *run) awaited() *wire.Waiting {
	id, ok := r.record.Awaited()
	if n := r.nodes[id]; ok && n != nil {
		return wire.Waitingf(wire.Waiting_UNREACHABLE, "%s may have started it and has not answered; waiting out its lease", n.peer.Label())
	}
	return nil
}

// groupName is empty for a flat batch, and for job.EveryGroup.
func (m *Manager) groupName(group int) string {
	if group == job.EveryGroup {
		return ""
	}
	if len(m.Job().Groups) == 1 {
		return m.Job().Groups[0].GetName()
	}
	return cmp.Or(m.Job().Groups[group].GetName(), fmt.Sprint(group+1))
}

// evidence lists the machines that are set aside, or were when the job was last worked on.
func (m *Manager) evidence() (all []*wire.SetAside) {
	r := m.run
	if m.abandoned != nil {
		return m.ledger.Summary().GetSetAside()
	}
	if r == nil {
		return m.setAside
	}
	aside := r.record.SetAside()
	for _, e := range aside[:min(len(aside), maxSetAside)] {
		all = append(all, &wire.SetAside{
			Node: r.named(e.Node), Task: m.groupName(e.Group), Cause: r.causes[groupOnNode{e.Group, e.Node}],
			Failures: uint32(e.Failures), FinishedElsewhere: uint32(e.FinishedElsewhere),
		})
	}
	return all
}

// Usage sums up the commands that were measured, for each task that has any.
func (m *Manager) Usage() (all []*wire.Usage) {
	for i, g := range m.Job().Groups {
		u := &wire.Usage{Task: m.groupName(i), CpuGranted: g.Demand[space.CPU], MemGranted: g.Demand[space.Mem]}
		for s := g.First; s < g.First+g.Count; s++ {
			if e := m.ledger.Entry(s); e.PeakMem > 0 && e.State.Ended() && !e.Line().Cached {
				u.Subtasks, u.PeakMem = u.GetSubtasks()+1, max(u.GetPeakMem(), e.PeakMem)
				u.CpuSeconds, u.Seconds = u.GetCpuSeconds()+e.CPU.Seconds(), u.GetSeconds()+e.Elapsed.Seconds()
			}
		}
		if u.GetSubtasks() > 0 {
			all = append(all, u)
		}
	}
	return all
}
