package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// A page ends at whichever of these it reaches first. Each is read in a short transaction of its own, since a long one would hold up commits.
const (
	pageSubtasks = 4096
	pageBytes    = 4 << 20
)

// Page returns the next part of the record, for another keeper. The page that starts at the number of subtasks is the last.
func (r *Record) Page(first, subtasks int) (*wire.Page, error) {
	if first >= subtasks {
		return r.lastPage()
	}
	page := &wire.Page{Change: &wire.Change{}}
	err := r.view(func(tx *bolt.Tx) error {
		for s, size := first, 0; s < min(subtasks, first+pageSubtasks) && size < pageBytes; s++ {
			added, err := r.addToPage(tx, s, page.GetChange())
			if err != nil {
				return err
			}
			page.Count, size = page.GetCount()+1, size+added
		}
		return nil
	})
	for _, changed := range page.GetChange().GetSubtasks() {
		page.Change.Archives = append(page.Change.Archives, r.archivesOf(int(changed.GetNumber()), changed.GetEntry())...)
	}
	return page, err
}

// addToPage leaves out output that is damaged, so that it costs one subtask and not the whole copy.
func (r *Record) addToPage(tx *bolt.Tx, s int, to *wire.Change) (size int, err error) {
	key := subtaskKey(s)
	entry := tx.Bucket(subtasksBucket).Get(key)
	if entry == nil {
		return 0, nil
	}
	changed := &wire.ChangedSubtask{Number: uint32(s), Entry: &wire.Subtask{}}
	if err := r.decode(key, entry, changed.GetEntry()); err != nil {
		return 0, err
	}
	if output := (&wire.InlineOutput{}); intact(key, tx.Bucket(outputsBucket).Get(key), output) {
		changed.NewOutput, changed.Output = true, output
	}
	to.Subtasks, size = append(to.Subtasks, changed), proto.Size(changed)
	if attempts := tx.Bucket(attemptsBucket); attempts != nil {
		cursor := attempts.Cursor()
		for k, value := cursor.Seek(key); bytes.HasPrefix(k, key) && size < pageBytes; k, value = cursor.Next() {
			if output := (&wire.InlineOutput{}); intact(k, value, output) {
				a := job.Attempt{Subtask: s, Number: int(binary.BigEndian.Uint32(k[len(key):]))}
				to.Attempts, size = append(to.Attempts, &wire.AttemptOutput{Attempt: wire.PackAttempt(a), Output: output}), size+len(value)
			}
		}
	}
	return size, nil
}

// archivesOf lists a subtask's result, and what its earlier attempts left.
func (r *Record) archivesOf(s int, entry *wire.Subtask) (archives []*wire.Archive) {
	const mostEarlier = 1024
	result := int(entry.GetOutputAttempt())
	if entry.GetArchived() && result > 0 {
		archives = append(archives, &wire.Archive{Attempt: wire.PackAttempt(job.Attempt{Subtask: s, Number: result}), Checksum: entry.ArchiveChecksum})
	}
	if saved := entry.GetCheckpoint(); saved != nil && entry.GetState() != wire.State_DONE {
		archives = append(archives, &wire.Archive{Attempt: wire.PackAttempt(job.Attempt{Subtask: s, Number: int(saved.GetNumber())}), Checksum: new(saved.GetChecksum())})
	}
	for number := max(1, int(entry.GetAttempts())-mostEarlier); number <= int(entry.GetAttempts()); number++ {
		if a := (job.Attempt{Subtask: s, Number: number}); number != result && exists(r.archivePath(a)) {
			archives = append(archives, &wire.Archive{Attempt: wire.PackAttempt(a)})
		}
	}
	return archives
}

func (r *Record) lastPage() (*wire.Page, error) {
	header, errHeader := r.Header()
	summary, errSummary := r.Summary()
	nodes, errNodes := r.nodes()
	summary.Keepers = nil
	change := &wire.Change{Header: header, Summary: summary, Enrolled: slices.Collect(maps.Values(nodes))}
	return &wire.Page{Change: change}, errors.Join(errHeader, errSummary, errNodes)
}

// Replace stores another keeper's page in place of all that the record has on those subtasks or, for the last page, on the nodes.
func (r *Record) Replace(first, count int, change ledger.Change) error {
	if err := r.nameArchives(change.Archives); err != nil {
		return err
	}
	return r.update(func(tx *bolt.Tx) (err error) {
		for _, name := range [][]byte{subtasksBucket, outputsBucket, attemptsBucket} {
			err = errors.Join(err, deleteRange(tx.Bucket(name), subtaskKey(first), subtaskKey(first+count)))
		}
		if count == 0 {
			err = errors.Join(err, deleteRange(tx.Bucket(nodesBucket), nil, nil))
		}
		return errors.Join(err, r.write(tx, change))
	})
}

// HasArchive reads an archive through, to check it.
func (r *Record) HasArchive(a job.Attempt, checksum *uint32) bool {
	file, err := r.OpenArchive(a, checksum)
	if err == nil {
		file.Close()
	}
	return err == nil
}

// OpenUnchecked opens an archive for a keeper, which checks what arrives.
func (r *Record) OpenUnchecked(a job.Attempt) (*os.File, error) { return os.Open(r.archivePath(a)) }
