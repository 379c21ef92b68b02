package dashboard

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// A private job is shown without any text that its user wrote or its commands made. These functions copy
// the fields that are known to hold none, so a field that is added later stays hidden.

const withheld = "`orthant status` gives its user the details"

// plainCause matches the causes that are made of fixed words and figures alone.
var plainCause = regexp.MustCompile(`^(exited with code \d+|killed by signal \d+|timed out after [\d.hmsµn]+|cancelled$|` +
	`ran out of memory at mem=[\d.]+[A-Za-z]*|killed because the machine ran out of memory|\d+ attempts were lost with their machines)`)

// generalCauses stands in for the common causes that name something, by their first words.
var generalCauses = map[string]string{
	"program ":             "its program was not found",
	"cannot run ":          "its program or its folder could not be used",
	"the required output ": "a required output matched nothing",
	"it waits for ":        "a subtask that it waits for did not succeed",
}

func privateCause(cause string) string {
	if plain := plainCause.FindString(cause); plain != "" || cause == "" {
		return plain
	}
	for start, general := range generalCauses {
		if strings.HasPrefix(cause, start) {
			return general
		}
	}
	return "another cause; " + withheld
}

func privateWaiting(w *wire.Waiting) *wire.Waiting {
	if w == nil {
		return nil
	}
	return &wire.Waiting{Reason: w.GetReason(), Detail: withheld}
}

// aliases numbers a job's tasks in the order in which they are met.
type aliases map[string]string

func (a aliases) of(task string) string {
	if task != "" && a[task] == "" {
		a[task] = fmt.Sprint("#", len(a)+1)
	}
	return a[task]
}

func (a aliases) summary(s *wire.Summary) *wire.Summary {
	shown := &wire.Summary{
		Id: s.GetId(), Policy: s.GetPolicy(), Submitter: s.GetSubmitter(), User: s.GetUser(), Priority: s.GetPriority(),
		RequestManager: s.GetRequestManager(), Keepers: s.GetKeepers(), Via: s.GetVia(),
		SubmittedUnixNanos: s.GetSubmittedUnixNanos(), ElapsedNanos: s.GetElapsedNanos(), State: s.GetState(),
		Queued: s.GetQueued(), Running: s.GetRunning(), Done: s.GetDone(), Failed: s.GetFailed(), Cancelled: s.GetCancelled(),
	}
	if s.GetProblem() != "" {
		shown.Problem = withheld
	}
	for _, w := range s.GetWaiting() {
		shown.Waiting = append(shown.Waiting, privateWaiting(w))
	}
	for _, stage := range s.GetStages() {
		shown.Stages = append(shown.Stages, a.stage(stage))
	}
	for _, aside := range s.GetSetAside() {
		shown.SetAside = append(shown.SetAside, &wire.SetAside{
			Node: aside.GetNode(), Task: a.of(aside.GetTask()), Cause: privateCause(aside.GetCause()),
			Failures: aside.GetFailures(), FinishedElsewhere: aside.GetFinishedElsewhere(),
		})
	}
	for _, u := range s.GetUsage() {
		shown.Usage = append(shown.Usage, &wire.Usage{
			Task: a.of(u.GetTask()), Subtasks: u.GetSubtasks(), CpuSeconds: u.GetCpuSeconds(), Seconds: u.GetSeconds(),
			PeakMem: u.GetPeakMem(), CpuGranted: u.GetCpuGranted(), MemGranted: u.GetMemGranted(),
		})
	}
	return shown
}

func (a aliases) stage(s *wire.Stage) *wire.Stage {
	shown := &wire.Stage{
		Task: a.of(s.GetTask()), ForEach: a.of(s.GetForEach()), Cached: s.GetCached(),
		Queued: s.GetQueued(), Running: s.GetRunning(), Done: s.GetDone(), Failed: s.GetFailed(), Cancelled: s.GetCancelled(),
	}
	for _, task := range s.GetAfter() {
		shown.After = append(shown.After, a.of(task))
	}
	return shown
}

func (a aliases) subtask(s *wire.Subtask) *wire.Subtask {
	return &wire.Subtask{
		Index: s.GetIndex(), TaskName: a.of(s.GetTaskName()), State: s.GetState(), Attempts: s.GetAttempts(), Cached: s.GetCached(),
		Manager: s.GetManager(), Node: s.GetNode(), StartedNanos: s.GetStartedNanos(), ElapsedNanos: s.GetElapsedNanos(),
		CpuNanos: s.GetCpuNanos(), PeakMem: s.GetPeakMem(), ExitCode: s.ExitCode,
		Cause: privateCause(s.GetCause()), Waiting: privateWaiting(s.GetWaiting()),
	}
}
