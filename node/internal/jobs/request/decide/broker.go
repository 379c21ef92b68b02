package decide

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/orthant/orthant/node/internal/federation"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
)

// lookAgainEvery stands in for a watch, which machines that fit and are too old would end at once.
const lookAgainEvery = 5 * time.Second

var (
	errNoFederation = errors.New("no further federation has a machine that fits")
	onlyTooOld      = wire.Waitingf(wire.Waiting_UNWILLING, "the machines that fit run an older release, which serves only the job's first request manager")
)

// findFederation is the broker's part of phase 1. It picks the federation to which a task's subtasks
// are offered, among those that its siblings do not have. With none left, it fails the subtasks.
func (s *ManagerSession) findFederation(lookedAgain bool) {
	r, t := s.run, s.task
	group, taken := r.job.GroupOfTask(t), r.federationsOfSiblings(t)
	query := overlay.Query{Requirement: federation.Outside(group.Requirement, taken), ByCapacity: true, Count: job.MaxAgents, Explain: len(taken) == 0}
	s.line.Find(query, 0, func(found tier.Found) {
		power := map[string]float64{}
		tooOld := false
		for _, match := range found.Matches {
			switch name := federation.Of(match.Machine); {
			case slices.Contains(taken, name):
			case r.tooOld(match):
				tooOld = true
			default:
				machine := tier.MachineOf(match, group.Demand)
				power[name] += machine.Speed * float64(machine.Slots+machine.FreeSlots)
			}
		}
		switch {
		case !s.open():
		case len(power) > 0 && r.claimFederation(t, power):
			s.findManager(r.federations[t])
		case len(power) > 0:
			s.findFederation(lookedAgain)
		case tooOld:
			s.outlook = &wire.Outlook{Waiting: onlyTooOld}
			s.after(lookAgainEvery, func() { s.findFederation(lookedAgain) })
		case len(taken) == 0 && r.job.Queue:
			s.outlook = &wire.Outlook{Waiting: found.Why}
			// A watch that fails at once must not be repeated in a tight loop.
			s.line.Await(query, func() { s.after(tier.Tick, func() { s.findFederation(lookedAgain) }) })
		case !found.Complete && !lookedAgain:
			s.after(tier.Tick, func() { s.findFederation(true) })
		default:
			r.giveUp(t, func(e *ledger.Entry) string { return cmp.Or(describeRejections(e.Tender), noMachine(found.Why)) })
			s.Ended(errNoFederation)
		}
	})
}

func (r *run) federationsOfSiblings(t int) (names []string) {
	for other, name := range r.federations {
		if other != t && r.job.Tasks[other].Group == r.job.Tasks[t].Group {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// claimFederation keeps a task's federation through a change of ambassador, and otherwise picks the one
// that can do most at once. It fails if a sibling has just taken that.
func (r *run) claimFederation(t int, power map[string]float64) bool {
	if name, had := r.federations[t]; had && power[name] > 0 {
		return true
	}
	name := slices.MaxFunc(slices.Sorted(maps.Keys(power)), func(a, b string) int { return cmp.Compare(power[a], power[b]) })
	if slices.Contains(r.federationsOfSiblings(t), name) {
		return false
	}
	r.federations[t] = name
	return true
}

func describeRejections(tender *wire.Tender) string {
	var parts []string
	for _, r := range tender.GetRejections() {
		by := ""
		if r.GetFederation() != "" {
			by = " by federation " + r.GetFederation()
		}
		parts = append(parts, fmt.Sprintf("rejected%s: %s", by, r.GetReason()))
	}
	return strings.Join(parts, "; ")
}

// hearTender records an ambassador's contracts, and offers what it rejected to the next federation.
func (r *run) hearTender(t int, report *wire.Tendered) {
	for _, lot := range report.GetLots() {
		a := lot.GetAttempt().Unpack()
		rejected := lot.GetContract() == nil
		// A quick node may report the start, or the end, before this report arrives.
		if !r.job.GroupOfTask(t).Holds(a.Subtask) || r.record.Progress(a.Subtask).Task != t || rejected && !r.record.Lent(t, a) {
			continue
		}
		entry := r.edit(a.Subtask)
		rejections := entry.Tender.GetRejections()
		if !rejected {
			entry.Tender = &wire.Tender{Rejections: rejections, Federation: r.federations[t], Contract: checkedContract(lot.GetContract())}
			continue
		}
		entry.Tender = &wire.Tender{Rejections: append(slices.Clip(rejections), &wire.Rejection{Federation: r.federations[t], Reason: wire.Clip(lot.GetRejection())})}
		if r.record.Rejected(t, a); entry.State.Ended() {
			entry.Cause = describeRejections(entry.Tender)
		}
	}
}

// checkedContract bounds what an ambassador can put in the record.
func checkedContract(c *wire.Contract) *wire.Contract {
	checked := &wire.Contract{Agent: wire.Clip(c.GetAgent()), EndNanos: c.GetEndNanos()}
	for _, bid := range c.GetBids()[:min(len(c.GetBids()), federation.KeptBids)] {
		if math.Abs(bid.GetValue()) <= math.MaxFloat64 && math.Abs(bid.GetSeconds()) <= math.MaxFloat64 {
			checked.Bids = append(checked.Bids, &wire.Bid{Agent: wire.Clip(bid.GetAgent()), Value: bid.GetValue(), Seconds: bid.GetSeconds()})
		}
	}
	return checked
}
