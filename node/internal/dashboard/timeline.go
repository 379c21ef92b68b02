package dashboard

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// maxLanes bounds the peers drawn in one tier.
	maxLanes = 200
	// maxSpans is the most subtasks drawn one by one. In a larger job, those
	// that a screen could not tell apart are joined.
	maxSpans = 2000
	// columns is about how many steps of time a screen can show.
	columns = 500
	// A time in which nothing ran is folded if it is over shortestGap seconds, and gapShare of all the time in which something did.
	shortestGap = 2
	gapShare    = 0.25
	// maxGaps bounds those. The longest are folded.
	maxGaps = 12
)

// A Run is one subtask's stay on a service node. Times are seconds after the
// job was submitted.
type Run struct {
	Subtask, Task        string
	Manager, ManagerName string
	Node, NodeName       string
	State, Item, Cause   string
	Start, End           float64
}

// A Timeline is a job's way through the three tiers.
type Timeline struct {
	Job            string  `json:"job"`
	State          string  `json:"state"`
	Seconds        float64 `json:"seconds"`
	RequestManager string  `json:"request_manager"`
	Managers       Tier    `json:"managers"`
	Nodes          Tier    `json:"nodes"`
	// Gaps are in order of time.
	Gaps []Gap `json:"gaps"`
}

// A Gap is a long time in which nothing ran, as before a retry.
type Gap struct {
	Start float64 `json:"start"`
	End   float64 `json:"end"`
}

// A Tier is the peers that had one role, the earliest first.
type Tier struct {
	Lanes []*Lane `json:"lanes"`
	Peers int     `json:"peers"` // may exceed the lanes that are drawn
}

// A Lane is what one peer did.
type Lane struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// From is the manager that first gave a service node work.
	From  string `json:"from,omitempty"`
	Spans []Span `json:"spans"`
}

// A Span is a task at its service manager, or subtasks at their service node.
type Span struct {
	Name     string  `json:"name"` // of the task, or of the first subtask
	Subtasks int     `json:"subtasks"`
	State    string  `json:"state,omitempty"` // of subtasks only
	Start    float64 `json:"start"`
	End      float64 `json:"end"`
	// Item and Cause are those of the first subtask.
	Item  string `json:"item,omitempty"`
	Cause string `json:"cause,omitempty"`
}

func timelineOf(job *wire.Summary, subtasks []*wire.Subtask) Timeline {
	// A job has far fewer peers than subtasks, and an ID is slow to write.
	texts := map[string]string{}
	idOf := func(raw string) string {
		if texts[raw] == "" {
			texts[raw] = peer.ID(raw).String()
		}
		return texts[raw]
	}
	seconds := func(nanos int64) float64 { return time.Duration(nanos).Round(time.Microsecond).Seconds() }
	var runs []Run
	for _, s := range subtasks {
		if s.GetNode().GetId() != "" && s.GetState() != wire.State_QUEUED && !s.GetCached() {
			start := seconds(s.GetStartedNanos())
			runs = append(runs, Run{
				Subtask: strconv.FormatInt(s.GetIndex(), 10), Task: s.GetTaskName(),
				Manager: idOf(s.GetManager().GetId()), ManagerName: s.GetManager().GetName(), Node: idOf(s.GetNode().GetId()), NodeName: s.GetNode().GetName(),
				State: stateWord(s.GetState()), Item: describeItem(s), Cause: s.GetCause(), Start: start, End: start + seconds(s.GetElapsedNanos()),
			})
		}
	}
	return Timeline{
		Job: job.GetId(), State: stateWord(job.GetState()), Seconds: seconds(job.GetElapsedNanos()), RequestManager: idOf(job.GetRequestManager()),
	}.withRuns(runs)
}

// gapsIn takes runs in order of their start, and also returns the seconds that are left when the gaps are folded.
func gapsIn(runs []Run, seconds float64) (gaps []Gap, left float64) {
	gaps = []Gap{}
	busyUntil, busy := 0.0, seconds
	for _, run := range append(slices.Clip(runs), Run{Start: seconds}) {
		if run.Start > busyUntil {
			gaps, busy = append(gaps, Gap{busyUntil, run.Start}), busy-(run.Start-busyUntil)
		}
		busyUntil = max(busyUntil, run.End)
	}
	gaps = slices.DeleteFunc(gaps, func(g Gap) bool { return len(runs) == 0 || g.End-g.Start <= max(shortestGap, gapShare*busy) })
	slices.SortFunc(gaps, func(a, b Gap) int { return cmp.Compare(b.End-b.Start, a.End-a.Start) })
	gaps = gaps[:min(len(gaps), maxGaps)]
	slices.SortFunc(gaps, func(a, b Gap) int { return cmp.Compare(a.Start, b.Start) })
	for _, g := range gaps {
		seconds -= g.End - g.Start
	}
	return gaps, seconds
}

// withRuns sorts runs into lanes. A task spans its subtasks' runs.
func (t Timeline) withRuns(runs []Run) Timeline {
	slices.SortStableFunc(runs, func(a, b Run) int { return cmp.Compare(a.Start, b.Start) })
	for _, run := range runs {
		t.Seconds = max(t.Seconds, run.End)
	}
	gaps, drawn := gapsIn(runs, t.Seconds)
	t.Gaps = gaps
	managers, nodes := map[string]*Lane{}, map[string]*Lane{}
	for _, run := range runs {
		span := Span{Name: run.Task, Subtasks: 1, Start: run.Start, End: run.End}
		t.Managers.lane(managers, Lane{ID: run.Manager, Name: run.ManagerName}).add(span, func(s Span) bool { return s.Name == run.Task })

		span.Name, span.State, span.Item, span.Cause = run.Subtask, run.State, run.Item, run.Cause
		lane := t.Nodes.lane(nodes, Lane{ID: run.Node, Name: run.NodeName, From: run.Manager})
		if len(runs) <= maxSpans {
			lane.Spans = append(lane.Spans, span)
		} else {
			lane.add(span, func(s Span) bool { return s.State == run.State && run.Start <= s.End+drawn/columns })
		}
	}
	return t
}

// lane returns the lane of first's peer, which is first itself if it is new.
func (t *Tier) lane(byID map[string]*Lane, first Lane) *Lane {
	if byID[first.ID] == nil {
		byID[first.ID] = &first
		if t.Peers++; t.Peers <= maxLanes {
			t.Lanes = append(t.Lanes, &first)
		}
	}
	return byID[first.ID]
}

// add joins a span to the latest one that takes it, or else appends it.
func (l *Lane) add(span Span, takes func(Span) bool) {
	for i, earlier := range slices.Backward(l.Spans) {
		if takes(earlier) {
			l.Spans[i].End = max(earlier.End, span.End)
			l.Spans[i].Subtasks++
			return
		}
	}
	l.Spans = append(l.Spans, span)
}
