package format

import (
	"fmt"
	"slices"
	"strings"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

// Counts writes "3 done, 1 running", leaving out the states that no subtask is in.
func Counts(c node.Counts) string { return countsOf(c, 0) }

func countsOf(c node.Counts, cached int) string {
	var parts []string
	for _, part := range []struct {
		n     int
		state node.State
	}{{c.Done, node.Done}, {c.Failed, node.Failed}, {c.Cancelled, node.Cancelled}, {c.Running, node.Running}, {c.Queued, node.Queued}} {
		if part.n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", part.n, part.state))
		}
	}
	if cached > 0 && c.Done > 0 {
		parts[0] += fmt.Sprintf(" (%d cached)", cached)
	}
	return strings.Join(parts, ", ")
}

// Waiting writes why work waits.
func Waiting(w node.Waiting) string { return fmt.Sprintf("waiting (%s): %s", w.Reason, w.Detail) }

// Keepers writes "3 keepers: ada (leads), bo, cy (lags)". Nobody leads a job that has ended or has no majority.
func Keepers(job node.JobStatus) string {
	led := (job.State == node.Queued || job.State == node.Running) && len(job.Keepers) > 1 &&
		!slices.ContainsFunc(job.Waiting, func(w node.Waiting) bool { return w.Reason == node.WaitNoMajority })
	var names []string
	for _, keeper := range job.Keepers {
		name := Peer(keeper.Name, keeper.ID)
		switch {
		case !keeper.Current:
			name += " (lags)"
		case led && keeper.ID == job.RequestManager:
			name += " (leads)"
		}
		names = append(names, name)
	}
	return Count(len(names), "keeper") + ": " + strings.Join(names, ", ")
}

// SetAside writes the evidence against a machine.
func SetAside(s node.SetAside) string {
	return fmt.Sprintf("set aside%s: %s failed %d in a row while others finished %d; the last: %s",
		forTask(s.Task), Peer(s.PeerName, s.Peer), s.Failures, s.FinishedElsewhere, s.Cause)
}

// Usage writes what a task's commands used.
func Usage(u node.Usage) string {
	return fmt.Sprintf("used%s: %s of CPU in %s, %.2f cores each; peak memory %s",
		forTask(u.Task), Seconds(u.CPUSeconds), Count(u.Subtasks, "command"), u.Cores, space.FormatQuantity(space.Mem, float64(u.PeakMem)))
}

func forTask(name string) string {
	if name == "" {
		return ""
	}
	return " (task " + name + ")"
}
