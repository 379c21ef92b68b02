package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/state"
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
}

// maxSkippedNotes bounds the inputs that are named as left out.
const maxSkippedNotes = 20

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
	if err := CheckKeepers(job.Keepers); err != nil {
		return nil, err
	}
	d := &draft{
		job: &wire.Job{Name: job.Name, Policy: job.Policy, Queue: job.Queue}, annex: &wire.Annex{Keepers: uint32(job.Keepers)}, via: job.Via,
		sources: map[files.Digest]string{}, copiesLinks: copiesLinks, skipped: map[string]bool{},
	}
	trusted, err := parseEach("trusted peer", job.Trust, parsePeerID)
	if err != nil {
		return nil, invalid(err)
	}
	for _, id := range trusted {
		d.job.Trusted = append(d.job.Trusted, string(id))
	}
	for _, task := range job.Tasks {
		if err := d.add(task); err != nil {
			return nil, invalid(err)
		}
	}
	if err := errors.Join(spec.Check(d.job), spec.CheckSize(proto.Size(d.job)+proto.Size(d.annex))); err != nil {
		return nil, invalid(err)
	}
	return d, nil
}

func (d *draft) noteSkipped(note func(string)) {
	for i, sentence := range slices.Sorted(maps.Keys(d.skipped)) {
		if i == maxSkippedNotes {
			note(fmt.Sprintf("and %d more are left out of the inputs", len(d.skipped)-i))
			return
		}
		note("left out of the inputs: " + sentence)
	}
}

// avoidStateFolder says why a folder inside an input is not sent. One that is named as an input itself always is.
func avoidStateFolder(source string) string {
	if state.Folder(source).HasIdentity() {
		return "is a state folder of Orthant, and holds a private key"
	}
	return ""
}

func (d *draft) add(task Task) (err error) {
	// A path from the root may be meant for another system than this one, and stays as it is.
	if task.Chdir != "" && !os.IsPathSeparator(task.Chdir[0]) && filepath.VolumeName(task.Chdir) == "" {
		if task.Chdir, err = filepath.Abs(task.Chdir); err != nil {
			return err
		}
	}
	message := task.message()
	inputs, err := files.Scan(task.Inputs, files.ScanOptions{Exclude: task.Exclude, Avoid: avoidStateFolder, CopyLinks: d.copiesLinks})
	if err != nil {
		return err
	}
	maps.Copy(d.sources, inputs.Sources)
	for _, omission := range inputs.Skipped {
		d.skipped[omission.String()] = true
	}
	signed, attributes := spec.PackInputs(inputs.Entries)
	message.Inputs, d.annex.Inputs, d.inputs = signed, append(d.annex.Inputs, attributes), append(d.inputs, inputs.Entries...)
	if task.Stdin != "" {
		if message.Stdin, err = d.addStdin(task.Stdin); err != nil {
			return fmt.Errorf("--stdin: %w", err)
		}
	}
	d.job.Tasks = append(d.job.Tasks, message)
	return nil
}

func (d *draft) addStdin(path string) (*wire.Input, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name a file", path)
	}
	found, err := files.Scan([]string{path}, files.ScanOptions{})
	if err != nil {
		return nil, err
	}
	maps.Copy(d.sources, found.Sources)
	entry := files.Entry{Path: "standard input", Digest: found.Entries[0].Digest, Size: found.Entries[0].Size}
	d.inputs = append(d.inputs, entry)
	return spec.PackInput(entry), nil
}

func (d *draft) request(preview bool) *wire.Request {
	return &wire.Request{Kind: &wire.Request_Draft{Draft: &wire.Draft{Job: d.job, Via: d.via, Preview: preview}}, Annex: d.annex}
}
