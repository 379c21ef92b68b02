package control

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// sighting is one holder's word on a job.
type sighting struct {
	*wire.Sighting
	holder holder
}

// findings are the outcome of a search.
type findings struct {
	seen []sighting
	// silent is at least how many peers did not answer, and unreached how many of those the last lookup missed.
	silent, unreached int
	// lost is set if a peer that was known to hold the job did not answer.
	lost          *wire.Fault
	lookupFailure error
}

// best has one sighting of each job: its leader's, or else the one that has got furthest.
func (f findings) best() []sighting {
	rank := func(s sighting) (leads, ended int64) {
		if s.GetLeads() {
			leads = 1
		} else if s.holder.firstRelease {
			leads = -1
		}
		return leads, int64(s.GetSummary().GetDone()) + int64(s.GetSummary().GetFailed()) + int64(s.GetSummary().GetCancelled())
	}
	sorted := slices.SortedStableFunc(slices.Values(f.seen), func(a, b sighting) int {
		aLeads, aEnded := rank(a)
		bLeads, bEnded := rank(b)
		return cmp.Or(cmp.Compare(a.GetSummary().GetId(), b.GetSummary().GetId()), cmp.Compare(bLeads, aLeads), cmp.Compare(bEnded, aEnded))
	})
	return slices.CompactFunc(sorted, func(a, b sighting) bool { return a.GetSummary().GetId() == b.GetSummary().GetId() })
}

// explain is the error of a search that found nothing. Absent is what to say if every peer answered.
func (f findings) explain(absent error) error {
	switch {
	case f.lost != nil:
		return finalError{f.lost}
	case f.lookupFailure != nil:
		return fmt.Errorf("%w\nother peers may have it, but could not be asked: %s", absent, f.lookupFailure.Error())
	case f.silent > 0:
		return fmt.Errorf("%w\n%d or more of the fleet's peers did not answer, and may have it", absent, f.silent)
	}
	return absent
}
