package node

import (
	"cmp"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

func newState(state wire.State) State { return State(strings.ToLower(state.String())) }

func seconds(nanos int64) float64 { return time.Duration(nanos).Round(time.Microsecond).Seconds() }

func newJobStatus(s *wire.Summary) JobStatus {
	status := JobStatus{
		ID: s.GetId(), Name: s.GetName(), State: newState(s.GetState()), Policy: s.GetPolicy(), Priority: int(s.GetPriority()),
		RequestManager: peer.ID(s.GetRequestManager()).String(), Via: s.GetVia(),
		Submitted: time.Unix(0, s.GetSubmittedUnixNanos()), Seconds: seconds(s.GetElapsedNanos()),
		Counts:  Counts{int(s.GetQueued()), int(s.GetRunning()), int(s.GetDone()), int(s.GetFailed()), int(s.GetCancelled())},
		Problem: s.GetProblem(), Subtasks: []SubtaskStatus{},
		User: cmp.Or(s.GetUser(), peer.ID(s.GetSubmitter()).String()), Keepers: newKeepers(s),
	}
	for _, aside := range s.GetSetAside() {
		status.SetAside = append(status.SetAside, SetAside{
			Peer: peer.ID(aside.GetNode().GetId()).String(), PeerName: aside.GetNode().GetName(), Task: aside.GetTask(),
			Failures: int(aside.GetFailures()), FinishedElsewhere: int(aside.GetFinishedElsewhere()), Cause: aside.GetCause(),
		})
	}
	for _, stage := range s.GetStages() {
		status.Stages = append(status.Stages, Stage{
			Task: stage.GetTask(), ForEach: stage.GetForEach(), After: stage.GetAfter(), Cached: int(stage.GetCached()),
			Counts: Counts{int(stage.GetQueued()), int(stage.GetRunning()), int(stage.GetDone()), int(stage.GetFailed()), int(stage.GetCancelled())},
		})
	}
	for _, usage := range s.GetUsage() {
		status.Usage = append(status.Usage, newUsage(usage))
	}
	for _, why := range s.GetWaiting() {
		status.Waiting = append(status.Waiting, *newWaiting(why))
	}
	return status
}

// newKeepers takes the request manager for the only keeper if none is listed, as in the first release.
func newKeepers(s *wire.Summary) []Keeper {
	keepers := []Keeper{}
	for _, k := range s.GetKeepers() {
		keepers = append(keepers, Keeper{ID: peer.ID(k.GetPeer().GetId()).String(), Name: k.GetPeer().GetName(), Current: k.GetCurrent()})
	}
	if len(keepers) == 0 && s.GetRequestManager() != "" {
		keepers = append(keepers, Keeper{ID: peer.ID(s.GetRequestManager()).String(), Current: true})
	}
	return keepers
}

func newSubtaskStatus(s *wire.Subtask) SubtaskStatus {
	status := SubtaskStatus{
		Index: s.GetIndex(), Item: s.GetItem(), Task: s.GetTaskName(), State: newState(s.GetState()), Attempts: int(s.GetAttempts()),
		Manager: peer.ID(s.GetManager().GetId()).String(), ManagerName: s.GetManager().GetName(),
		Peer: peer.ID(s.GetNode().GetId()).String(), PeerName: s.GetNode().GetName(),
		Started: seconds(s.GetStartedNanos()), Seconds: seconds(s.GetElapsedNanos()), Cause: s.GetCause(), Waiting: newWaiting(s.GetWaiting()),
		Tender: newTender(s.GetTender()), CPUSeconds: seconds(s.GetCpuNanos()), PeakMem: s.GetPeakMem(),
		Missing: newTexts(s.GetMissing()), Skipped: newTexts(s.GetSkipped()),
		Params: newParams(s.GetColumns(), s.GetValues()), Cached: s.GetCached(), Changed: newTexts(s.GetChanged()),
	}
	if s.ExitCode != nil {
		status.ExitCode = new(int(s.GetExitCode()))
	}
	return status
}

func newWaiting(why *wire.Waiting) *Waiting {
	if why == nil {
		return nil
	}
	return &Waiting{Reason: WaitReason(strings.ReplaceAll(strings.ToLower(why.GetReason().String()), "_", "-")), Detail: why.GetDetail()}
}

func newTaskPreview(p *wire.Preview) TaskPreview {
	preview := TaskPreview{
		Task: p.GetTask(), Need: p.GetNeed(), Subtasks: int(p.GetSubtasks()), Command: p.GetCommand(),
		InputBytes: p.GetInputBytes(), Machines: []PreviewMachine{}, Waiting: newWaiting(p.GetWaiting()),
		ForEach: p.GetForEach(), After: p.GetAfter(), Temporary: p.GetTemporary(), Cached: int(p.GetCached()), Commands: []PlannedCommand{},
		SharedBytes: p.GetSharedBytes(), OwnBytes: p.GetOwnBytes(), UploadBytes: p.GetUploadBytes(),
	}
	for _, c := range p.GetCommands() {
		preview.Commands = append(preview.Commands, PlannedCommand{Index: c.GetIndex(), Command: c.GetCommand(), Cached: c.GetCached(), Changed: c.GetChanged()})
	}
	for _, m := range p.GetMachines() {
		preview.Machines = append(preview.Machines, PreviewMachine{ID: peer.ID(m.GetNode().GetId()).String(), Name: m.GetNode().GetName(), Slots: int(m.GetSlots())})
	}
	return preview
}
