package store

import (
	"errors"
	"io"
	"os"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// checkedUpTo is the largest record whose entries are all checked when jobs are listed.
	checkedUpTo = 4 << 20
	// copiedUpTo is the largest record that is copied to be read while another process has it.
	copiedUpTo = 64 << 20
)

// Peek returns the summary of a job that is not open. With an error there may still be a summary, if the damage is elsewhere.
func (f Folder) Peek(id string) (*wire.Summary, error) {
	r, err := f.open(id, &bolt.Options{Timeout: time.Millisecond, ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer r.Close()
	summary, err := r.Summary()
	if err != nil {
		return nil, err
	}
	if info, unknown := os.Stat(f.path(id, recordName)); unknown == nil && info.Size() <= checkedUpTo {
		if _, err = r.Header(); err == nil {
			err = r.EachSubtask(func(int, *wire.Subtask) error { return nil })
		}
	}
	return summary, err
}

// LastKnown says what it can of a job that cannot be opened: its summary if that can be read, or else when it was last written.
func (f Folder) LastKnown(id string) *wire.Summary {
	summary, err := f.Peek(id)
	if errors.Is(err, ErrInUse) {
		summary = f.peekAtCopy(id)
	}
	if summary != nil {
		return summary
	}
	written := time.Now()
	if info, err := os.Stat(f.path(id)); err == nil {
		written = info.ModTime()
	}
	return &wire.Summary{Id: id, State: wire.State_RUNNING, SubmittedUnixNanos: written.UnixNano()}
}

// peekAtCopy gets round the lock. A copy that a commit tore fails its checksums, and gives nil.
func (f Folder) peekAtCopy(id string) *wire.Summary {
	dir, err := os.MkdirTemp("", "orthant-")
	if err != nil {
		return nil
	}
	defer os.RemoveAll(dir)
	copied := Folder(dir)
	if os.Mkdir(copied.path(id), 0o700) != nil || copyStart(copied.path(id, recordName), f.path(id, recordName)) != nil {
		return nil
	}
	summary, _ := copied.Peek(id)
	return summary
}

func copyStart(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, io.LimitReader(source, copiedUpTo))
	return errors.Join(err, target.Close())
}
