package store

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/state"
)

// firstSize is what bbolt grows a record to at its first commit.
const firstSize = 32 << 10

// blank is a database with nothing in it, as bbolt made the first record of this process, and then zeros.
// Starting from a copy saves the syncs with which bbolt makes a file and first grows it.
var blank atomic.Pointer[[]byte]

// Create makes the record of a new job. When it returns, the job is on disk.
func (f Folder) Create(header *wire.Header, summary *wire.Summary) (*Record, error) {
	return f.create(summary.GetId(), func(r *Record) error {
		if err := r.begin(header, summary); err != nil {
			return err
		}
		return r.Settle()
	})
}

// Begin is Create without the syncs, so that the job can look for machines during them. A power cut before Settle may lose the
// job, so its ID must not be given out until then. No node hears of it sooner either: that follows a Commit, which settles first.
func (f Folder) Begin(header *wire.Header, summary *wire.Summary) (*Record, error) {
	return f.create(summary.GetId(), func(r *Record) error { return r.begin(header, summary) })
}

func (r *Record) begin(header *wire.Header, summary *wire.Summary) error {
	r.unsettled = true
	return r.transact(false, func(tx *bolt.Tx) error { return r.write(tx, ledger.Change{Header: header, Summary: summary}) })
}

// CreateCopy makes the empty record of a job that other peers keep too.
func (f Folder) CreateCopy(header *wire.Header, summary *wire.Summary, keeper *wire.KeeperState) (*Record, error) {
	return f.create(summary.GetId(), func(r *Record) error {
		if err := os.WriteFile(f.path(r.id, partialName), nil, 0o600); err != nil {
			return err
		}
		if err := r.Write(ledger.Step{State: keeper, Changes: []ledger.Change{{Header: header, Summary: summary}}}); err != nil {
			return err
		}
		return r.publish()
	})
}

func (f Folder) create(id string, fill func(*Record) error) (_ *Record, err error) {
	r := &Record{folder: f, id: id}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return nil, err
	}
	if err := os.Mkdir(f.path(id), 0o700); err != nil {
		return nil, err
	}
	if err = r.openBlank(); err == nil {
		err = fill(r)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close(), f.Remove(id))
	}
	return r, nil
}

func (r *Record) openBlank() error {
	path, options := r.folder.path(r.id, recordName), &bolt.Options{Timeout: time.Second}
	if known := blank.Load(); known != nil {
		if err := os.WriteFile(path, *known, 0o600); err != nil {
			return err
		}
		return r.open(options)
	}
	if err := r.open(options); err != nil {
		return err
	}
	if made, err := os.ReadFile(path); err == nil {
		blank.Store(new(append(made, make([]byte, max(0, firstSize-len(made)))...)))
	}
	return nil
}

// TakeUp marks the job unfinished, and stores the header of a new run. In a record from Begin, the mark and the sync are left to Settle.
func (r *Record) TakeUp(header *wire.Header) error {
	change := ledger.Change{Header: header}
	r.settling.Lock()
	if r.unsettled {
		defer r.settling.Unlock()
		return r.transact(false, func(tx *bolt.Tx) error { return r.write(tx, change) })
	}
	r.settling.Unlock()
	return errors.Join(r.MarkUnfinished(), r.Commit(change))
}

// Settle puts a job from Begin on disk, unless it is there. Every other write does that first.
// A failure is final, since a sync that is tried again may succeed without the pages that the first one lost.
func (r *Record) Settle() error {
	r.settling.Lock()
	defer r.settling.Unlock()
	if r.unsettled {
		if r.unsettled, r.unsound = false, r.use((*bolt.DB).Sync); r.unsound == nil {
			r.unsound = r.publish()
		}
	}
	return r.unsound
}

// publish marks a new job unfinished, so that a restart resumes it. It must follow the sync of the record, or that could be a torn one.
func (r *Record) publish() error {
	return errors.Join(r.markUnfinished(), state.SyncFolder(string(r.folder)))
}
