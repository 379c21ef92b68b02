package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
)

// A preview lists a task's commands up to whichever of these it reaches first.
const (
	previewedCommands = 1000
	previewedBytes    = 4 << 20
)

// previewAt asks the host that would take a job, since it has the user's inputs and earlier results.
func (s *server) previewAt(ctx context.Context, host *wire.Peer, j *spec.Job, c *caller) error {
	x, err := s.dial(ctx, host, &wire.Request{Kind: &wire.Request_Preview{Preview: j.Signed}, Annex: j.Annex}, 2*wire.OpenTimeout)
	if err != nil {
		return wire.Faultf(wire.Fault_UNREACHABLE, "%v", unreached(host, err))
	}
	defer x.hangUp()
	_, err = relay(x, c, func(*wire.Summary) {})
	return err
}

func (s *server) previewHandedOn(ctx context.Context, signed *wire.Signed, annex *wire.Annex, c *caller) error {
	j, err := s.checkHandedOn(signed, annex)
	if err != nil {
		return err
	}
	return s.preview(ctx, j, c)
}

// preview knows only this peer's cache and jobs. For a job that would be handed on it counts nothing as there already.
func (s *server) preview(ctx context.Context, j *spec.Job, c *caller) error {
	here, recalled, counted := j.RequestManager == s.peer.Mesh.ID(), map[int]decide.Recollection{}, map[files.Digest]bool{}
	if here && j.Caches() {
		recalled = s.foresee(j)
	}
	for i, group := range j.Groups {
		found := s.peer.Find(ctx, j, overlay.Query{Requirement: group.Requirement, Count: job.MaxMachines, ByCapacity: true, Explain: true})
		own, shared := slices.Concat(group.OwnInputs...), files.TotalSize(group.SharedFiles)
		preview := &wire.Preview{
			Task: cmp.Or(group.GetName(), fmt.Sprint(i+1)), Need: group.GetNeed(), Subtasks: uint32(group.Count), Command: j.Command(group.First), Waiting: found.Why,
			ForEach: group.GetForEach(), After: group.GetAfter(), Temporary: group.GetTemporary(),
			InputBytes: group.InputBytes - shared, SharedBytes: shared, OwnBytes: files.TotalSize(own),
		}
		for _, e := range append(own, group.Needed...) {
			if !counted[e.Digest] && (!here || !s.peer.CacheOf(j).Has(e.Digest, e.Size)) {
				preview.UploadBytes += e.Size
			}
			counted[e.Digest] = true
		}
		listCommands(preview, j, &group, recalled)
		for _, match := range found.Matches {
			preview.Machines = append(preview.Machines, &wire.Enlistment{Node: tier.PeerOf(match), Slots: uint32(tier.MachineOf(match, group.Demand).Slots)})
		}
		if err := c.Reply(&wire.Reply{Kind: &wire.Reply_Preview{Preview: preview}}); err != nil {
			return err
		}
	}
	return nil
}

func listCommands(preview *wire.Preview, j *spec.Job, group *spec.Group, recalled map[int]decide.Recollection) {
	for s, bytes := group.First, 0; group.Holds(s); s++ {
		cached := recalled[s].Found != nil
		if cached {
			preview.Cached++
		}
		if len(preview.GetCommands()) < previewedCommands && bytes < previewedBytes {
			command := &wire.PlannedCommand{Index: j.Index(s), Command: j.Command(s), Cached: cached, Changed: recalled[s].Changed}
			preview.Commands, bytes = append(preview.Commands, command), bytes+proto.Size(command)
		}
	}
}

// foresee looks up each subtask whose key is known already, since all that it waits for is cached too.
func (s *server) foresee(j *spec.Job) map[int]decide.Recollection {
	history, recalled, cached := s.jobs.History(j), map[int]decide.Recollection{}, make([]int, len(j.Groups))
	bases := ledger.NewBases(j, func(subtask int) ledger.Lineage { return *recalled[subtask].Found.Lineage })
	for _, group := range j.Order {
		g := &j.Groups[group]
		if !g.GetCache() || slices.ContainsFunc(g.Awaited, func(awaited int) bool { return cached[awaited] < j.Groups[awaited].Count }) {
			continue
		}
		var queries []decide.Query
		for subtask := g.First; g.Holds(subtask); subtask++ {
			if g.Source == spec.NoGroup || recalled[j.Counterpart(subtask, g.Source)].Found != nil {
				queries = append(queries, decide.Query{Subtask: subtask, Key: j.CacheKey(s.peer.Author(j), subtask, bases.Of(subtask))})
			}
		}
		for i, answer := range history.Peek(queries) {
			answer.Output = nil
			if recalled[queries[i].Subtask] = answer; answer.Found != nil {
				answer.Found.Lineage.Key = queries[i].Key
				cached[group]++
			}
		}
	}
	return recalled
}
