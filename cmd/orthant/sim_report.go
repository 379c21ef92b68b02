package main

import (
	"fmt"
	"math"

	"github.com/orthant/orthant/testnet/sim"
)

// simSweep is the report on the largest fleet, with those on all sizes if there were several.
type simSweep struct {
	*sim.Report
	Sizes []*sim.Report `json:"sizes,omitempty"`
}

func printSim(a *app, reports []*sim.Report) error {
	if a.json {
		sweep := simSweep{Report: reports[len(reports)-1]}
		if len(reports) > 1 {
			sweep.Sizes = reports
		}
		return a.printJSON(sweep)
	}
	for i, r := range reports {
		if i > 0 {
			a.printf("")
		}
		table := a.table("STAGE", fmt.Sprintf("%d PEERS", r.Peers))
		row := func(stage, format string, args ...any) { table.Row(stage, fmt.Sprintf(format, args...)) }
		simCalmRows(r, row)
		simTroubleRows(r, row)
		if err := table.Flush(); err != nil {
			return err
		}
	}
	return nil
}

type simRow func(stage, format string, args ...any)

func simCalmRows(r *sim.Report, row simRow) {
	switch {
	case r.Static:
		row("join", "skipped: the peers have precomputed tables, and run no upkeep")
	case r.Preloaded:
		row("join", "skipped: the peers started from precomputed tables")
	default:
		row("join", "%s; the bootstrap peer took %d calls", simRepair(r.Join.Repair), r.Join.BootstrapCalls)
		row("", "a peer made %s calls, to %s peers", simSpread(r.Join.Calls), simSpread(r.Join.Callees))
	}
	row("links", "%s exact, in the tables of %d peers", simShare(r.ExactLinks), r.Judged)
	if r.Preloaded {
		row("", "they were precomputed, so this does not show that upkeep makes them")
	}
	if idle := r.Idle; idle != nil {
		row("idle", "%.0f B/s a peer, in and out (median %.0f, most %.0f)", r.IdleBytesPerSecond, idle.BytesPerSecond.Median, idle.BytesPerSecond.Max)
		row("", "%s calls a period, in and out, with %s partners", simSpread(idle.CallsPerPeriod), simSpread(idle.Partners))
		row("", "the oldest row of any peer is %.1f s old", idle.OldestRow.Max)
	}
	if r.RecallLookups > 0 {
		row("all matches", "recall %s, over %d lookups", simShare(r.Recall), r.RecallLookups)
	}
	row("best 10", "%s", simBest(r.Best))
	row("greedy, Chebyshev", "%s find a match; %s hops", simShare(r.Chebyshev.Found), simSpread(r.Chebyshev.Hops))
	row("greedy, Euclidean", "%s find a match; %s hops", simShare(r.Euclidean.Found), simSpread(r.Euclidean.Hops))
	row("", "on links from brute force, which no peer keeps")
	if rare := r.Rare; rare != nil {
		row("rare labels", "recall %s; %s rounds, %s peers asked", simShare(rare.Recall), simSpread(rare.Rounds), simSpread(rare.Asked))
		row("", "%d labels of %d peers each, among %d other values", rare.Labels, rare.Carriers, rare.Others)
	}
}

func simTroubleRows(r *sim.Report, row simRow) {
	if r.Requests != nil {
		row("requests", "%d of %d got the brute-force answer", r.Requests.Right, r.Requests.Total)
	}
	if r.Busy != nil {
		row("busy", "%s find enough; %s", simShare(r.Busy.Found), simBest(*r.Busy))
	}
	if r.Crash != nil {
		row("crash", "recall %s at once; %s; %d relapses", simShare(r.Crash.Recall), simRepair(r.Crash.Repair), r.Crash.Relapses)
	}
	if r.Split != nil {
		row("healed split", "%s", simRepair(*r.Split))
	}
	if r.Churn != nil {
		row("churn", "recall %s; %.0f B/s a peer", simShare(r.Churn.Recall), r.Churn.BytesPerSecond)
	}
}

func simBest(b sim.Best) string {
	return fmt.Sprintf("%s of least waste; %s rounds, %s peers asked", simShare(b.Optimal), simSpread(b.Rounds), simSpread(b.Asked))
}

func simRepair(r sim.Repair) string {
	if !r.Exact {
		return fmt.Sprintf("not exact within %.0f s", r.Seconds)
	}
	return fmt.Sprintf("all exact after %.1f s", r.Seconds)
}

func simSpread(s sim.Spread) string { return fmt.Sprintf("%.0f (p99 %.0f)", s.Median, s.P99) }

// simShare rounds down, so that 100% means all.
func simShare(share float64) string { return fmt.Sprintf("%g%%", math.Floor(share*1e4+1e-9)/100) }
