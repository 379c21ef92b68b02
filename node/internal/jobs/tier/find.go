package tier

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/image"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

// Found is the outcome of a lookup for a job.
type Found struct {
	Matches []overlay.Match
	// All means that there are no more matches than these.
	All, Complete bool
	// Why is set when there is no match.
	Why *wire.Waiting
}

// Find looks up the count best machines (0: all) that would take the job, that understand it, and that its submitter trusts.
func (p *Peer) Find(ctx context.Context, j *spec.Job, q overlay.Query) Found {
	q.Submitter = overlay.ID(j.Submitter)
	result, err := p.Lookup(ctx, q)
	if err = errors.Join(err, result.Err); err != nil {
		return Found{All: true, Why: wire.WaitingFor(err)}
	}
	found := Found{All: q.Count == 0 || len(result.Matches) < q.Count, Complete: result.Complete}
	for _, match := range result.Matches {
		if p.Unsuitable(j, match) == nil {
			found.Matches = append(found.Matches, match)
		}
	}
	switch {
	case !found.All && len(found.Matches) < len(result.Matches):
		q.Count = 0
		return p.Find(ctx, j, q)
	case len(found.Matches) > 0:
	case len(result.Matches) > 0:
		found.Why = p.Unsuitable(j, result.Matches[0])
	case result.Miss != nil:
		found.Why = explain(result.Miss, j.Submitter)
	}
	return found
}

// Unsuitable says why a machine that fits and is willing still gets no part in the job, or returns nil.
func (p *Peer) Unsuitable(j *spec.Job, match overlay.Match) *wire.Waiting {
	id := peer.ID(match.Contact.ID)
	if !p.Entrusts(id, j.Submitter) {
		return wire.Waitingf(wire.Waiting_UNWILLING, "%s fits, but %s", PeerOf(match).Label(), notEntrusted)
	}
	if !j.Trusts(id) {
		return wire.Waitingf(wire.Waiting_UNWILLING, "%s fits and would take the work, but is not trusted with it; add --trust %s, or close the fleet with --swarm-key",
			PeerOf(match).Label(), id)
	}
	if err := j.CheckEdition(match.Edition); err != nil {
		return wire.Waitingf(wire.Waiting_UNWILLING, "%s fits, but %v", PeerOf(match).Label(), err)
	}
	if j.Leader() != j.RequestManager && match.Edition < wire.EditionKeeps {
		return wire.Waitingf(wire.Waiting_UNWILLING, "%s fits, but its release serves only the peer that took the job, and another keeper leads it now; upgrade it",
			PeerOf(match).Label())
	}
	return nil
}

func explain(miss *overlay.Miss, submitter peer.ID) *wire.Waiting {
	switch miss.Reason {
	case overlay.MissBusy:
		return wire.Waitingf(wire.Waiting_BUSY, "%s", miss.String())
	case overlay.MissUnwilling:
		if near := miss.Nearest; near != nil && near.Machine.Labels[SandboxErrorLabel] != "" {
			return wire.Waitingf(wire.Waiting_UNWILLING, "%s fits, but %s", PeerOf(*near).Label(), lacksSandbox(near.Machine.Labels[SandboxErrorLabel]))
		}
		if miss.Nearest != nil && miss.Nearest.Draining {
			return wire.Waitingf(wire.Waiting_UNWILLING, "%s", miss.String())
		}
		if miss.Nearest != nil && miss.Nearest.OffDuty != "" {
			return wire.OffDuty(miss.String())
		}
		return wire.Waitingf(wire.Waiting_UNWILLING, "%s (--allow %s)", miss.String(), submitter)
	case overlay.MissUnreachable:
		return wire.Waitingf(wire.Waiting_UNREACHABLE, "%s", miss.String())
	}
	if remedy := image.Remedy(miss.Key); remedy != "" {
		return wire.Waitingf(wire.Waiting_TOO_SMALL, "it needs a container runtime, and no machine that fits has %s; %s", miss.Term, remedy)
	}
	return wire.Waitingf(wire.Waiting_TOO_SMALL, "%s", miss.String())
}

// PeerOf returns a match's name and addresses.
func PeerOf(match overlay.Match) *wire.Peer {
	return &wire.Peer{Id: string(match.Contact.ID), Name: match.Machine.Name, Addrs: match.Contact.Addrs}
}

// WhenIdleLabel is "yes" on a machine that takes work only while its owner is away.
const WhenIdleLabel = "when_idle"

// WhenIdle reports whether a machine has that label. It may be switched off or wanted back at any time, so it comes last as the holder of a job.
func WhenIdle(m space.Machine) bool { return m.Labels[WhenIdleLabel] == "yes" }

// referenceMHz is the clock speed that estimates refer to, and that of a machine that states none.
const referenceMHz = 3000

// Speed is the seconds of estimated work that a machine does in a second.
func Speed(m space.Machine) float64 {
	if mhz := m.Capacity[space.MHz]; mhz > 0 {
		return mhz / referenceMHz
	}
	return 1
}

// ConsumableCapacity returns the capacity of the attributes that commands use up.
func ConsumableCapacity(m space.Machine) space.Amounts {
	capacity := space.Amounts{}
	for key, amount := range m.Capacity {
		if _, marked := m.Free[key]; marked || space.Consumable(key) {
			capacity[key] = amount
		}
	}
	return capacity
}

// MachineOf says how a match would serve commands with a demand.
func MachineOf(match overlay.Match, demand space.Amounts) job.Machine {
	m := match.Machine
	// A node cuts a demand down to its capacity, so a machine that fits has a slot.
	slots := max(1, job.Slots(demand, ConsumableCapacity(m)))
	return job.Machine{
		ID: job.Peer(match.Contact.ID), Slots: slots, FreeSlots: min(slots, job.Slots(demand, m.Free)),
		Speed: Speed(m), Rate: m.Capacity[space.Net] / 8,
	}
}

// ManagerConfig describes one of a job's tasks to its service manager.
func ManagerConfig(j *spec.Job, task int, actions job.ManagerActions) job.ManagerConfig {
	group := j.GroupOfTask(task)
	config := job.ManagerConfig{
		Policy: j.Policy, Work: j.Work, WorkIsGuessed: group.GetEstimateNanos() == 0, InputBytes: float64(group.InputBytes),
		Shared: j.Tasks[task].Count < group.Count, Actions: actions,
		Estimated: group.Estimated, LongestFirst: group.Varied && j.LongestFirst(), Ranked: j.Ranked(),
	}
	if group.Source != spec.NoGroup {
		config.Breadth = 2 + 2*group.Count
	}
	return config
}
