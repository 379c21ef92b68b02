package ledger

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Step is what a keeper of a job with several stores at once, whole or not at all.
type Step struct {
	State *wire.KeeperState
	// Archives are those that Entries name. Their drafts are renamed before the entries are written, so a keeper that has an entry
	// has its files.
	Archives []Archive
	// Entries replace the log from the first of them on. With ClearLog they replace all of it.
	Entries  []*raftpb.Entry
	ClearLog bool
	// Changes are applied to the ledger, in order.
	Changes []Change
}

// Pack returns the form that keepers send one another. It leaves out the names of drafts.
func (c Change) Pack() *wire.Change {
	packed := &wire.Change{Header: c.Header, Summary: c.Summary}
	subtasks := slices.AppendSeq(slices.Collect(maps.Keys(c.Entries)), maps.Keys(c.Outputs))
	slices.Sort(subtasks)
	for _, s := range slices.Compact(subtasks) {
		changed := &wire.ChangedSubtask{Number: uint32(s)}
		if changed.Output, changed.NewOutput = c.Outputs[s]; c.Entries[s] != nil {
			changed.Entry = c.Entries[s].Pack()
		}
		packed.Subtasks = append(packed.Subtasks, changed)
	}
	for _, id := range slices.Sorted(maps.Keys(c.Nodes)) {
		if c.Nodes[id] == nil {
			packed.Struck = append(packed.Struck, string(id))
		} else {
			packed.Enrolled = append(packed.Enrolled, c.Nodes[id])
		}
	}
	inOrder := func(a, b job.Attempt) int { return cmp.Or(a.Subtask-b.Subtask, a.Number-b.Number) }
	for _, a := range slices.SortedFunc(maps.Keys(c.Attempts), inOrder) {
		packed.Attempts = append(packed.Attempts, &wire.AttemptOutput{Attempt: wire.PackAttempt(a), Output: c.Attempts[a]})
	}
	for _, archive := range c.Archives {
		packed.Archives = append(packed.Archives, &wire.Archive{Attempt: wire.PackAttempt(archive.Attempt), Checksum: new(archive.Checksum)})
	}
	return packed
}

var errMisfit = errors.New("a change does not fit the job")

// UnpackChange is the inverse of Pack, without the archives. It refuses what could not be stored, or read back.
func UnpackChange(j *spec.Job, packed *wire.Change) (Change, error) {
	c := Change{
		Header: packed.GetHeader(), Summary: packed.GetSummary(), Entries: map[int]*Entry{}, Nodes: map[job.Peer]*wire.Peer{},
		Outputs: map[int]*wire.InlineOutput{}, Attempts: map[job.Attempt]*wire.InlineOutput{},
	}
	// Lists, and the checks on who may use a job, go by the summary. A leader must not pass its job off as another's.
	fits := c.Summary == nil || c.Summary.GetId() == j.ID && c.Summary.GetSubmitter() == string(j.Submitter)
	for _, changed := range packed.GetSubtasks() {
		s := int(changed.GetNumber())
		if fits = fits && s < j.Subtasks; changed.GetEntry() != nil {
			c.Entries[s] = Unpack(changed.GetEntry())
			fits = fits && c.Entries[s].Fits(j, s)
		}
		if changed.GetNewOutput() {
			c.Outputs[s] = changed.GetOutput()
		}
	}
	for _, id := range packed.GetStruck() {
		c.Nodes[job.Peer(id)] = nil
	}
	for _, node := range packed.GetEnrolled() {
		c.Nodes[job.Peer(node.GetId())] = node
	}
	for id := range c.Nodes {
		const longestID = 256
		fits = fits && id != "" && len(id) <= longestID
	}
	for _, attempt := range packed.GetAttempts() {
		c.Attempts[attempt.GetAttempt().Unpack()] = attempt.GetOutput()
	}
	if !fits {
		return Change{}, errMisfit
	}
	return c, checkHeader(j, c.Header)
}

// checkHeader lets a job be replaced only by itself, signed anew with other limits.
func checkHeader(j *spec.Job, header *wire.Header) error {
	if header != nil && (header.GetVia() != nil || !header.GetDurable()) {
		return errMisfit
	}
	if header.GetJob() == nil {
		return nil
	}
	other, err := spec.Open(header.GetJob(), header.GetAnnex())
	if err == nil && (other.ID != j.ID || other.Submitter != j.Submitter || other.RequestManager != j.RequestManager || !slices.Equal(other.Tasks, j.Tasks)) {
		return errMisfit
	}
	return err
}
