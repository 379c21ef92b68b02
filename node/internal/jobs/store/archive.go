package store

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/scheduler/job"
)

const draftPattern = "arriving-*"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// WriteError means that an archive could not be stored, through no fault of its sender.
type WriteError struct{ Err error }

func (e *WriteError) Error() string { return "cannot store a result: " + e.Err.Error() }
func (e *WriteError) Unwrap() error { return e.Err }

// Receive writes an attempt's archive to a draft, refusing one that could not be unpacked safely.
// The caller either commits the draft or discards it.
func (r *Record) Receive(a job.Attempt, archive io.Reader) (ledger.Archive, error) {
	file, err := os.CreateTemp(r.folder.path(r.id), draftPattern)
	if err != nil {
		return ledger.Archive{}, &WriteError{err}
	}
	sum := crc32.New(castagnoli)
	buffered := bufio.NewWriterSize(io.MultiWriter(file, sum), wire.ChunkSize)
	refusal := files.Verify(io.TeeReader(bufio.NewReaderSize(archive, wire.ChunkSize), buffered))
	// A failed write also stops Verify; the buffer remembers it.
	if err = errors.Join(buffered.Flush(), file.Sync(), file.Close()); err != nil {
		refusal = &WriteError{err}
	}
	if refusal != nil {
		os.Remove(file.Name())
		return ledger.Archive{}, refusal
	}
	return ledger.Archive{Attempt: a, Draft: filepath.Base(file.Name()), Checksum: sum.Sum32()}, nil
}

// keep gives drafts the names of their attempts. One that is gone was renamed by a commit that then failed.
func (r *Record) keep(archives []ledger.Archive) error {
	if len(archives) == 0 {
		return nil
	}
	for _, archive := range archives {
		if err := os.Rename(r.folder.path(r.id, archive.Draft), r.archivePath(archive.Attempt)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return state.SyncFolder(r.folder.path(r.id))
}

// Discard removes a draft that is not wanted, and returns the bytes that this frees.
func (r *Record) Discard(archive ledger.Archive) (freed int64) {
	path := r.folder.path(r.id, archive.Draft)
	if info, err := os.Stat(path); err == nil && os.Remove(path) == nil {
		return info.Size()
	}
	return 0
}

// OpenDraft opens an archive that has yet to be committed. Once it is, the error is fs.ErrNotExist.
func (r *Record) OpenDraft(archive ledger.Archive) (*os.File, error) {
	return os.Open(r.folder.path(r.id, archive.Draft))
}

// DiscardDrafts removes what a crash left half received.
func (r *Record) DiscardDrafts() {
	entries, _ := os.ReadDir(r.folder.path(r.id))
	for _, entry := range entries {
		if isDraft, _ := filepath.Match(draftPattern, entry.Name()); isDraft {
			os.Remove(r.folder.path(r.id, entry.Name()))
		}
	}
}

// OpenArchive opens an attempt's archive, after reading it through to check it. Without a checksum only its structure is checked.
func (r *Record) OpenArchive(a job.Attempt, checksum *uint32) (*os.File, error) {
	file, err := os.Open(r.archivePath(a))
	if err != nil {
		return nil, err
	}
	if checksum == nil {
		err = files.Verify(bufio.NewReaderSize(file, wire.ChunkSize))
	} else {
		sum := crc32.New(castagnoli)
		if _, err = io.Copy(sum, file); err == nil && sum.Sum32() != *checksum {
			err = errors.New("it fails its checksum")
		}
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return file, nil
}

func (r *Record) archivePath(a job.Attempt) string {
	return r.folder.path(r.id, fmt.Sprintf("%d.%d.tar", a.Subtask, a.Number))
}
