package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/space"
)

// draft is a job that has been checked, with its inputs hashed.
type draft struct {
	job     *wire.Job
	annex   *wire.Annex
	via     string
	inputs  []files.Entry
	sources map[files.Digest]string
	// copiesLinks sends what each link among the inputs leads to, as the first release did.
	copiesLinks bool
	// skipped has a sentence for each input that was left out.
	skipped map[string]bool
	// doubts has a sentence for each thing that will run, but is seldom meant.
	doubts []string
	hashes files.Hashes
}

// maxNotes bounds the notes of one kind.
const maxNotes = 20

// offer gives the peer a job, to take or to preview. If only machines of the first release could
// run it, and the links among its inputs are all that they lack, it is offered again with copies.
func (c *Client) offer(ctx context.Context, job Job, send func(*draft) error) error {
	d, err := newDraft(job, false)
	if err != nil {
		return err
	}
	note := job.OnNote
	if note == nil {
		note = func(string) {}
	}
	for _, doubt := range d.doubts {
		note(doubt)
	}
	d.noteSkipped(note)
	if job.Keepers > 1 && errors.Is(c.checkKeeps(ctx, ""), ErrInvalid) {
		note("the peer on this state folder is of a release too old to ask for keepers; upgrade it")
	}
	if err = c.checkEdition(ctx, d); err == nil {
		err = send(d)
	}
	if !spec.IsTooOld(err) || !slices.ContainsFunc(d.inputs, func(e files.Entry) bool { return e.Link != "" || e.SameAs != "" }) {
		return err
	}
	if d, unreadable := newDraft(job, true); unreadable == nil && spec.CheckEdition(d.job, 0) == nil {
		note("links among the inputs are sent as copies, since the job needs a peer of an older release")
		return send(d)
	}
	return err
}

// checkEdition keeps a job from a running peer that would drop the parts that it does not know, and sign the rest.
func (c *Client) checkEdition(ctx context.Context, d *draft) error {
	if spec.CheckEdition(d.job, 0) == nil {
		return nil
	}
	info, err := c.Info(ctx)
	if err != nil {
		return err
	}
	if err := spec.CheckEdition(d.job, uint32(info.Edition)); err != nil {
		return wire.Faultf(wire.Fault_NO_MACHINE, "the peer that runs on this state folder cannot take the job: %v", err)
	}
	return nil
}

func newDraft(job Job, copiesLinks bool) (*draft, error) {
	if err := cmp.Or(CheckKeepers(job.Keepers), CheckPriority(job.Priority)); err != nil {
		return nil, err
	}
	if job.MaxRunning < 0 {
		return nil, invalid(fmt.Errorf("a job cannot run at most %d commands at once; use 1 or more, or 0 for no limit", job.MaxRunning))
	}
	d := &draft{
		job:   &wire.Job{Name: job.Name, Policy: job.Policy, Queue: job.Queue, MaxRunning: uint32(min(job.MaxRunning, spec.MaxSubtasks))},
		annex: &wire.Annex{Keepers: uint32(job.Keepers), Priority: int32(job.Priority)}, via: job.Via,
		sources: map[files.Digest]string{}, copiesLinks: copiesLinks, skipped: map[string]bool{},
	}
	trusted, err := parseEach("trusted peer", job.Trust, parsePeerID)
	if err != nil {
		return nil, invalid(err)
	}
	for _, id := range trusted {
		d.job.Trusted = append(d.job.Trusted, string(id))
	}
	if err := d.addTasks(job.Tasks); err != nil {
		return nil, invalid(err)
	}
	if err := errors.Join(spec.Check(d.job), spec.CheckSize(proto.Size(d.job)+proto.Size(d.annex))); err != nil {
		return nil, invalid(err)
	}
	return d, nil
}

func (d *draft) noteSkipped(note func(string)) {
	for i, sentence := range slices.Sorted(maps.Keys(d.skipped)) {
		if i == maxNotes {
			note(fmt.Sprintf("and %d more are left out of the inputs", len(d.skipped)-i))
			return
		}
		note("left out of the inputs: " + sentence)
	}
}

// addTasks checks all that it can before it reads any input, which may take long.
func (d *draft) addTasks(tasks []Task) error {
	room := spec.MaxSubtasks
	for i, task := range tasks {
		message, err := task.message(room)
		if err != nil {
			return fmt.Errorf("%s%w", aboutTask(tasks, i), err)
		}
		d.job.Tasks, room = append(d.job.Tasks, message), room-len(message.GetItems())
	}
	outline, err := spec.Outline(d.job)
	if err != nil {
		return err
	}
	if err := d.review(tasks, outline); err != nil {
		return err
	}
	for i, task := range tasks {
		if err := d.addInputs(task, outline, i); err != nil {
			return fmt.Errorf("%s%w", aboutTask(tasks, i), err)
		}
	}
	if !slices.ContainsFunc(d.job.GetTasks(), func(t *wire.Task) bool { return len(t.GetShared())+len(t.GetOwnInputs()) > 0 }) {
		d.annex.Shared, d.annex.OwnInputs = nil, nil
	}
	return nil
}

// review looks for the slips in a pipeline that a peer would not notice.
func (d *draft) review(tasks []Task, outline *spec.Job) error {
	var jobColumns []string
	for _, g := range outline.Groups {
		jobColumns = append(jobColumns, g.GetColumns()...)
	}
	for i, g := range outline.Groups {
		doubts, err := tasks[i].checkBraces(g.Columns(), jobColumns)
		if err != nil {
			return fmt.Errorf("%s%w", aboutTask(tasks, i), err)
		}
		if g.GetTemporary() && len(g.Followers)+len(g.Gatherers) == 0 {
			doubts = append(doubts, "no task uses its temporary files, so nobody gets them; name it in for_each or after, or remove temporary")
		}
		for _, doubt := range doubts[:min(len(doubts), maxNotes)] {
			d.doubts = append(d.doubts, aboutTask(tasks, i)+doubt)
		}
	}
	return nil
}

// aboutTask begins a sentence about one of several tasks.
func aboutTask(tasks []Task, i int) string {
	if len(tasks) == 1 {
		return ""
	}
	return "task " + cmp.Or(space.Printable(tasks[i].Name), fmt.Sprint(i+1)) + ": "
}

func (d *draft) request(preview bool) *wire.Request {
	return &wire.Request{Kind: &wire.Request_Draft{Draft: &wire.Draft{Job: d.job, Via: d.via, Preview: preview}}, Annex: d.annex}
}
