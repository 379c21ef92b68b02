package request

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// disk is a job's keeper.Disk. It works beside the loop, so that a slow disk does not cost the nodes their leases.
type disk struct {
	*opened
	// removed has the job's folder deleted when it is closed.
	removed bool

	// last is closed when every queued step is done. While the loop runs, only the loop may touch it.
	last chan struct{}
	// releaseInputs is touched only by the queued steps.
	releaseInputs func()
}

// queue never waits. Each step has a goroutine, which waits for the one before.
func (d *disk) queue(step func()) {
	before, done := d.last, make(chan struct{})
	d.last = done
	go func() {
		if before != nil {
			<-before
		}
		step()
		close(done)
	}()
}

// try queues a step, and tells the loop how it went.
func (d *disk) try(step func() error, done func(error)) {
	d.queue(func() {
		err := step()
		d.loop.post(func() { done(err) })
	})
}

// drain waits for the queued steps. The loop must have ended.
func (d *disk) drain() {
	if d.last != nil {
		<-d.last
	}
}

func (d *disk) TakeUp(header *wire.Header, done func(error)) {
	d.try(func() error {
		err := d.Record.TakeUp(header)
		if err == nil {
			d.dropPartials()
			d.Record.DiscardDrafts()
		}
		return err
	}, done)
}

func (d *disk) Commit(change ledger.Change, done func(error)) {
	d.try(func() error { return d.Record.Commit(change) }, done)
}

func (d *disk) Write(step ledger.Step, done func(error)) {
	d.try(func() error {
		if len(step.Entries) > 0 || step.ClearLog {
			if err := d.Record.MarkUnfinished(); err != nil {
				return err
			}
		}
		err := d.Record.Write(step)
		if slices.ContainsFunc(step.Archives, func(a ledger.Archive) bool { return a.Number >= ledger.FirstCheckpoint }) {
			d.service.copies.recount(d.opened)
		}
		_ = d.service.copies.grew(d.opened) // The step is stored even past the limit, and Unwanted then says so.
		return err
	}, done)
}

func (d *disk) Load(done func(*ledger.Ledger, ledger.Mark, error)) {
	var loaded *ledger.Ledger
	var mark ledger.Mark
	d.try(func() error {
		header, err := d.Record.Header()
		job := d.Spec
		if err == nil && !bytes.Equal(header.GetJob().GetSignature(), job.Signed.GetSignature()) {
			job, err = spec.Open(header.GetJob(), header.GetAnnex())
		}
		if mark = d.Record.Mark(); err == nil {
			loaded, err = d.Record.Load(job, header)
		}
		return err
	}, func(err error) { done(loaded, mark, err) })
}

func (d *disk) Unwanted() bool {
	return d.folder == d.service.copies.folder && (d.service.copies.crowded() || d.service.drained.Load())
}

func (d *disk) Remove() { d.removed = true }

func (d *disk) MarkCancelled(done func(error)) { d.try(d.Record.MarkCancelled, done) }

func (d *disk) MarkEnded() { d.queue(d.Record.MarkEnded) }

func (d *disk) Discard(draft ledger.Archive) { d.queue(func() { d.discardDraft(draft) }) }

func (d *disk) HoldInputs(done func(error)) {
	d.try(func() error {
		missing, release, err := d.reserveInputs()
		if err != nil {
			return err
		}
		if len(missing) > 0 {
			release()
			return fmt.Errorf("input %s is no longer in the request manager's cache; submit the job again", missing[0].Path)
		}
		d.releaseInputs = release
		return nil
	}, done)
}

func (d *disk) ReleaseInputs() {
	d.queue(func() {
		if d.releaseInputs != nil {
			d.releaseInputs()
			d.releaseInputs = nil
		}
	})
}

func (d *disk) Describe(failure error) string {
	if errno, ok := errors.AsType[syscall.Errno](failure); ok {
		failure = errno
	}
	return fmt.Sprintf("cannot store results in %s: %v", d.folder, failure)
}
