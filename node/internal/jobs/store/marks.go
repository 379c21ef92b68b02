package store

import (
	"os"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/state"
)

// A job's folder has at most one of these empty files.
const (
	// unfinishedName marks a job to resume, which spares opening every record at start.
	unfinishedName = "unfinished"
	// cancelledName takes its place from a cancellation until the record says the same.
	cancelledName = "cancelled"
)

// Unfinished reports whether a job's record had work left when it was last written.
func (f Folder) Unfinished(id string) bool {
	return exists(f.path(id, unfinishedName)) || exists(f.path(id, cancelledName))
}

// MarkUnfinished has the job resumed at the next start, and keeps it from being swept.
func (r *Record) MarkUnfinished() error {
	if err := r.Settle(); err != nil {
		return err
	}
	os.Remove(r.folder.path(r.id, cancelledName))
	if r.folder.Unfinished(r.id) {
		return nil
	}
	return r.markUnfinished()
}

func (r *Record) markUnfinished() error {
	if err := os.WriteFile(r.folder.path(r.id, unfinishedName), nil, 0o600); err != nil {
		return err
	}
	return state.SyncFolder(r.folder.path(r.id))
}

// MarkCancelled makes a cancellation last even if the record cannot be written. Renaming needs no room, and no descriptor.
func (r *Record) MarkCancelled() error {
	if r.Mark() == ledger.Cancelled {
		return nil
	}
	if err := r.Settle(); err != nil {
		return err
	}
	if err := os.Rename(r.folder.path(r.id, unfinishedName), r.folder.path(r.id, cancelledName)); err != nil {
		return err
	}
	_ = state.SyncFolder(r.folder.path(r.id)) // Without it the mark is still lost only in a power cut.
	return nil
}

// Mark returns the job's mark.
func (r *Record) Mark() ledger.Mark {
	r.settling.Lock()
	defer r.settling.Unlock()
	switch {
	case r.unsettled:
		return ledger.Unfinished
	case exists(r.folder.path(r.id, cancelledName)):
		return ledger.Cancelled
	case exists(r.folder.path(r.id, unfinishedName)):
		return ledger.Unfinished
	}
	return ledger.Unmarked
}

// MarkEnded removes the job's mark. If that fails, the next start only opens the job needlessly.
func (r *Record) MarkEnded() {
	if os.Remove(r.folder.path(r.id, unfinishedName)) != nil {
		os.Remove(r.folder.path(r.id, cancelledName))
	}
}
