package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// The formats of a record. A later release opens every earlier one.
const (
	firstVersion = "1"
	// keptVersion is that of a job that has had several keepers. The first release would run it beside its leader, and so must refuse it.
	keptVersion = "2"
)

// A record has these buckets. Each value but the version is a protobuf message
// after the CRC-32 of its key and itself, since bbolt checks only its own meta pages.
var (
	jobBucket      = []byte("job")      // version, summary, and what keeping.go adds
	headerBucket   = []byte("header")   // header, apart because it is large and a commit rewrites whole pages
	subtasksBucket = []byte("subtasks") // big-endian subtask: Subtask, for those that have been touched
	outputsBucket  = []byte("outputs")  // big-endian subtask: InlineOutput, for each result that is not archived
	nodesBucket    = []byte("nodes")    // peer ID: Peer, for those that may hold attempts
	// Records of the first release lack this one, and that release ignores it.
	attemptsBucket = []byte("attempts") // big-endian subtask and attempt: InlineOutput, for each that printed something and did not succeed

	versionKey = []byte("version")
	headerKey  = []byte("header")
	summaryKey = []byte("summary")
)

var (
	// ErrInUse means that another process has the job open.
	ErrInUse = errors.New("another orthant process has it open; to follow a job from elsewhere, submit it through a running peer")
	// ErrDamaged means that the record cannot be read. It is left as it is.
	ErrDamaged = errors.New("its record is damaged")
	// ErrAbsent is damage that also shows for a moment while a job is being created.
	ErrAbsent = errors.New("the file is missing or empty")
)

// Record is one open job.
type Record struct {
	folder Folder
	id     string
	shelf  *Shelf

	mu sync.Mutex
	// db is nil while the Shelf has closed the file. RestedAt is then the ID of the last transaction, by which take notices that
	// another process has written meanwhile.
	db       *bolt.DB
	restedAt int
	users    int
	closed   bool

	// settling guards unsettled, which is set from Begin until Settle, and unsound, which is why that failed.
	settling  sync.Mutex
	unsettled bool
	unsound   error
}

// Open opens a job, waiting this long for another process to close it.
func (f Folder) Open(id string, patience time.Duration) (*Record, error) {
	return f.open(id, &bolt.Options{Timeout: patience})
}

func (f Folder) open(id string, options *bolt.Options) (*Record, error) {
	r := &Record{folder: f, id: id}
	err := r.openExisting(options)
	if err == nil {
		err = r.view(func(tx *bolt.Tx) error {
			if tx.Bucket(jobBucket) == nil {
				return r.Damaged(ErrAbsent)
			}
			if found := string(tx.Bucket(jobBucket).Get(versionKey)); found != firstVersion && found != keptVersion {
				return fmt.Errorf("job %s has format version %.20q, and this release reads versions %s and %s", id, found, firstVersion, keptVersion)
			}
			return nil
		})
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Record) openExisting(options *bolt.Options) error {
	// bbolt would take a missing or empty file for a new database.
	info, err := os.Stat(r.folder.path(r.id, recordName))
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return r.Damaged(ErrAbsent)
	}
	return r.open(options)
}

func (r *Record) open(options *bolt.Options) error {
	return r.guard(func() (err error) {
		r.db, err = bolt.Open(r.folder.path(r.id, recordName), 0o600, options)
		switch {
		case errors.Is(err, bolterrors.ErrTimeout):
			return fmt.Errorf("job %s: %w", r.id, ErrInUse)
		case err == nil:
			return nil
		case !errors.As(err, new(syscall.Errno)):
			return r.Damaged(err)
		}
		return fmt.Errorf("cannot open the record of job %s: %w", r.id, err)
	})
}

func readThrough(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(io.Discard, file)
	return err
}

// Close releases the record to other processes.
func (r *Record) Close() error {
	if r.shelf != nil {
		r.shelf.remove(r)
	}
	r.mu.Lock()
	db := r.db
	r.db, r.closed = nil, true
	r.mu.Unlock()
	if db == nil {
		return nil
	}
	return db.Close()
}

// Damaged is the error for a record that makes no sense. It first reads the file through, since bbolt fails in the same ways on a
// disk that cannot be read, and that is no damage.
func (r *Record) Damaged(cause error) error {
	if err := readThrough(r.folder.path(r.id, recordName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot read the record of job %s: %w", r.id, err)
	}
	return fmt.Errorf("job %s: %w (%w); its files are left in %s", r.id, ErrDamaged, cause, r.folder.path(r.id))
}

// guard turns what bbolt does on a damaged file, a panic or a memory fault, into an error.
func (r *Record) guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = r.Damaged(fmt.Errorf("%v", cause))
		}
	}()
	return use()
}

func (r *Record) view(read func(*bolt.Tx) error) error {
	return r.use(func(db *bolt.DB) error { return db.View(read) })
}

func (r *Record) update(write func(*bolt.Tx) error) error {
	if err := r.Settle(); err != nil {
		return err
	}
	return r.transact(true, write)
}

// transact may leave the syncing to Settle. Until then a power cut can tear the record.
func (r *Record) transact(synced bool, write func(*bolt.Tx) error) error {
	return r.use(func(db *bolt.DB) error {
		return db.Update(func(tx *bolt.Tx) error {
			db.NoSync, db.NoGrowSync = !synced, !synced // Only the one writer reads these.
			return write(tx)
		})
	})
}

func checksum(key, body []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, body)
}

func (r *Record) get(bucket, key []byte, message proto.Message) error {
	return r.view(func(tx *bolt.Tx) error { return r.decode(key, tx.Bucket(bucket).Get(key), message) })
}

func (r *Record) decode(key, value []byte, message proto.Message) error {
	if !intact(key, value, message) {
		return r.Damaged(errors.New("an entry is missing or fails its checksum"))
	}
	return nil
}

func intact(key, value []byte, message proto.Message) bool {
	return len(value) >= crc32.Size && binary.BigEndian.Uint32(value) == checksum(key, value[crc32.Size:]) && proto.Unmarshal(value[crc32.Size:], message) == nil
}

func put(bucket *bolt.Bucket, key []byte, message proto.Message) error {
	value, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, crc32.Size), message)
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint32(value, checksum(key, value[crc32.Size:]))
	return bucket.Put(key, value)
}

func subtaskKey(subtask int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(subtask)) }

// Summary returns the summary as last written, with the keepers of a job that has had several.
func (r *Record) Summary() (*wire.Summary, error) {
	summary := &wire.Summary{}
	return summary, r.view(func(tx *bolt.Tx) error {
		if err := r.decode(summaryKey, tx.Bucket(jobBucket).Get(summaryKey), summary); err != nil {
			return err
		}
		state, err := r.keeperState(tx)
		if state != nil {
			summary.Keepers = keepersOf(state)
		}
		return err
	})
}

// Header returns the job itself.
func (r *Record) Header() (*wire.Header, error) {
	header := &wire.Header{}
	return header, r.get(headerBucket, headerKey, header)
}

// EachSubtask visits each subtask that has been written. Any other is queued and untried.
func (r *Record) EachSubtask(visit func(subtask int, stored *wire.Subtask) error) error {
	return r.view(func(tx *bolt.Tx) error {
		return tx.Bucket(subtasksBucket).ForEach(func(key, value []byte) error {
			stored := &wire.Subtask{}
			if err := r.decode(key, value, stored); err != nil {
				return err
			}
			if err := visit(int(binary.BigEndian.Uint32(key)), stored); err != nil {
				return r.Damaged(err)
			}
			return nil
		})
	})
}

// Output returns a result that is not archived.
func (r *Record) Output(subtask int) (*wire.InlineOutput, error) {
	output := &wire.InlineOutput{}
	return output, r.get(outputsBucket, subtaskKey(subtask), output)
}

func attemptKey(a job.Attempt) []byte {
	return binary.BigEndian.AppendUint32(subtaskKey(a.Subtask), uint32(a.Number))
}

// AttemptOutput returns the small output of an attempt that did not succeed, or nil if there is none.
func (r *Record) AttemptOutput(a job.Attempt) (output *wire.InlineOutput, err error) {
	err = r.view(func(tx *bolt.Tx) error {
		attempts := tx.Bucket(attemptsBucket)
		if attempts == nil || attempts.Get(attemptKey(a)) == nil {
			return nil
		}
		output = &wire.InlineOutput{}
		return r.decode(attemptKey(a), attempts.Get(attemptKey(a)), output)
	})
	return output, err
}
