package request

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Job is an open job. It is safe for concurrent use, from Acquire or Create until Release.
type Job struct {
	ID   string
	Spec *spec.Job
	// Record is for reading what commands left. Only the note of a job that was handed on may be written through it.
	Record *store.Record
	// Via is set if another peer has the job. It then has no loop, and no method but Release may be called.
	Via *wire.Peer

	service *Service
	loop    *loop
	disk    *disk

	// The rest belongs to the loop.
	ledger  *ledger.Ledger
	manager *decide.Manager
	// fleet is that of the latest run.
	fleet *fleet
	// changed is made when someone wants to hear of the next change, and closed at that.
	changed chan struct{}
}

// load resumes a job if it is this peer's to run. It closes the record if it fails.
func (s *Service) load(id string, record *store.Record) (*Job, error) {
	j := &Job{ID: id, Record: record, service: s}
	err := j.read()
	if err == nil && j.Via == nil {
		j.start()
		err = j.loop.ask(j.manager.Resume)
	}
	if err != nil {
		j.close()
		return nil, err
	}
	return j, nil
}

func (j *Job) read() error {
	header, err := j.Record.Header()
	if err != nil {
		return err
	}
	if j.Spec, err = spec.Open(header.GetJob(), header.GetAnnex()); err != nil {
		return fmt.Errorf("job %s: %w", j.ID, err)
	}
	if j.Via = header.GetVia(); j.Via != nil {
		_, err = j.Record.Summary()
	} else {
		j.ledger, err = j.Record.Load(j.Spec, header)
	}
	return err
}

func (j *Job) start() {
	config, self := j.service.config, j.service.peer
	j.loop = newLoop()
	j.disk = &disk{job: j.Spec, folder: config.Folder, record: j.Record, inputs: self.Inputs, loop: j.loop}
	j.manager = decide.New(decide.Config{
		Ledger: j.ledger, Mark: j.Record.Mark(), Self: &wire.Peer{Id: string(self.Mesh.ID()), Name: self.Name},
		Durable: config.Durable, PeerKey: config.PeerKey, OwnerKey: config.OwnerKey,
		Now: base.Now, Wall: time.Now, Random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())), Log: self.Log,
		Disk: j.disk, Begin: j.beginRun, Changed: j.announce,
	})
	go j.loop.run(j.manager)
}

func (j *Job) close() {
	if j.loop != nil {
		j.loop.stop()
		j.disk.drain()
	}
	j.Record.Close()
}

// Release lets go of the job. It stays open for as long as this peer works on it.
func (j *Job) Release() { j.service.release(j.ID) }

// Cancel returns once the job's commands have been stopped, on every node that answers.
func (j *Job) Cancel() error { return j.loop.ask(j.manager.Cancel) }

// Retry queues what failed or was cancelled.
func (j *Job) Retry() (requeued int, err error) {
	err = j.loop.ask(func(done func(error)) {
		j.manager.Retry(func(count int, err error) {
			requeued = count
			done(err)
		})
	})
	return requeued, err
}

// Spoil records that a result cannot be read, so that Retry runs its subtask again.
func (j *Job) Spoil(a job.Attempt, cause error) {
	_ = j.loop.ask(func(done func(error)) { j.manager.Spoil(a, cause, func() { done(nil) }) })
}

func (j *Job) unresumed() (err error) {
	if j.Via == nil {
		j.loop.read(func() { err = j.manager.Unresumed() })
	}
	return err
}
