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

// A Draft is an archive on its way in, of which Have has arrived. Only a whole one has been synced.
type Draft struct {
	ledger.Archive
	Have *wire.Prefix
}

// ErrCutShort means that a draft has only the start of its archive, and can be continued.
var ErrCutShort = errors.New("the transfer was cut short")

// NewDraft returns an empty draft, which has no file until Receive.
func NewDraft(a job.Attempt) *Draft {
	return &Draft{Archive: ledger.Archive{Attempt: a}, Have: &wire.Prefix{}}
}

// Receive adds the rest of an archive to a draft, refusing one that could not be unpacked safely.
// Whatever the error, the caller commits, continues or discards the draft.
func (r *Record) Receive(draft *Draft, rest io.Reader) error {
	file, err := r.appendTo(draft)
	if err != nil {
		return &WriteError{err}
	}
	defer file.Close()
	buffered := bufio.NewWriterSize(io.MultiWriter(file, draft.Have), wire.ChunkSize)
	continued := draft.Have.Size > 0
	var refusal error
	if continued {
		// It is checked afterwards, since the sender would not wait while a large prefix is read.
		_, refusal = io.Copy(buffered, cutMarker{rest})
	} else {
		refusal = files.Verify(io.TeeReader(cutMarker{rest}, buffered))
	}
	// A failed write also stops the reading; the buffer remembers it.
	if err := buffered.Flush(); err != nil {
		return &WriteError{err}
	}
	if continued && refusal == nil {
		refusal = files.Verify(bufio.NewReaderSize(io.NewSectionReader(file, 0, draft.Have.Size), wire.ChunkSize))
	}
	if errors.Is(refusal, io.ErrUnexpectedEOF) && !errors.Is(refusal, ErrCutShort) {
		return fmt.Errorf("%w: %w", ErrCutShort, refusal)
	} else if refusal != nil {
		return refusal
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return &WriteError{err}
	}
	draft.Checksum = draft.Have.Checksum
	return nil
}

func (r *Record) appendTo(draft *Draft) (*os.File, error) {
	if draft.Draft != "" {
		return os.OpenFile(r.folder.path(r.id, draft.Draft), os.O_RDWR|os.O_APPEND, 0)
	}
	file, err := os.CreateTemp(r.folder.path(r.id), draftPattern)
	if err == nil {
		draft.Draft = filepath.Base(file.Name())
	}
	return file, err
}

// cutMarker tells the failures of a stream from those of its content.
type cutMarker struct{ stream io.Reader }

func (c cutMarker) Read(buffer []byte) (int, error) {
	n, err := c.stream.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: %w", ErrCutShort, err)
	}
	return n, err
}

// nameArchives gives drafts the names of their attempts, and syncs the folder. It must come before the record names them, or a
// crash could leave a result with no archive. A draft that is gone was renamed by an earlier commit that then failed.
func (r *Record) nameArchives(archives []ledger.Archive) error {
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
