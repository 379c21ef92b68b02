package request

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// disk is a job's decide.Disk. It works beside the loop, so that a slow disk does not cost the nodes their leases.
type disk struct {
	job    *spec.Job
	folder store.Folder
	record *store.Record
	inputs *files.Cache
	loop   *loop

	// last is closed when all that has been asked is done. Only the loop may touch it while that runs.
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

// drain follows the end of the loop.
func (d *disk) drain() {
	if d.last != nil {
		<-d.last
	}
}

func (d *disk) TakeUp(header *wire.Header, done func(error)) {
	d.try(func() error {
		err := errors.Join(d.record.MarkUnfinished(), d.record.Commit(ledger.Change{Header: header}))
		if err == nil {
			d.record.DiscardDrafts()
		}
		return err
	}, done)
}

func (d *disk) Commit(change ledger.Change, done func(error)) {
	d.try(func() error { return d.record.Commit(change) }, done)
}

func (d *disk) MarkCancelled(done func(error)) { d.try(d.record.MarkCancelled, done) }

func (d *disk) MarkEnded() { d.queue(d.record.MarkEnded) }

func (d *disk) Discard(draft ledger.Archive) { d.queue(func() { d.record.Discard(draft) }) }

func (d *disk) HoldInputs(done func(error)) {
	d.try(func() error {
		missing, release, err := d.inputs.Hold(d.job.Inputs())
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
