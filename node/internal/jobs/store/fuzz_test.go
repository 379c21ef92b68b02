package store

import (
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	bolt "go.etcd.io/bbolt"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// FuzzRecord stores a change or a page from another keeper, and then a value that has nothing right but its checksum.
func FuzzRecord(f *testing.F) {
	key, _, _ := crypto.GenerateEd25519Key(strings.NewReader(strings.Repeat("k", 32)))
	j, err := spec.Sign(key, &wire.Job{Version: 1, Id: someID, Tasks: []*wire.Task{{Name: "a", Command: []string{"a"}, Array: &wire.Range{First: 1, Last: 3}}}}, nil)
	check(f, err)
	encode := func(message proto.Message) []byte {
		data, err := proto.Marshal(message)
		check(f, err)
		return data
	}
	header, summary, output := &wire.Header{Job: j.Signed, Durable: true}, &wire.Summary{Id: someID, Submitter: string(j.Submitter)}, &wire.InlineOutput{Stdout: []byte("x")}
	entry := &wire.Subtask{
		State: wire.State_DONE, Attempts: math.MaxUint32, OutputAttempt: 1, Archived: true, Node: &wire.Peer{Id: "n"}, Missing: []string{"m"},
		Product: &wire.Product{Size: 1}, Remake: &wire.Remake{}, CacheKey: &wire.CacheKey{}, Cached: true, Checkpoint: &wire.Checkpoint{Number: ledger.FirstCheckpoint},
	}
	changes := [][]byte{encode(&wire.Change{Header: header, Summary: summary, Enrolled: []*wire.Peer{{Id: "n"}}, Struck: []string{"m"}}), encode(&wire.Change{
		Subtasks: []*wire.ChangedSubtask{{Number: 1, Entry: entry, NewOutput: true, Output: output}},
		Attempts: []*wire.AttemptOutput{{Attempt: &wire.Attempt{Subtask: 1, Number: 1}, Output: output}},
	})}
	state := &wire.KeeperState{Seat: 1, Rosters: []*wire.Signed{{Body: encode(&wire.Roster{Seats: []*wire.Seat{{Id: 1}}})}}}
	places := []struct {
		bucket, key []byte
		seed        proto.Message
	}{
		{jobBucket, keeperKey, state}, {jobBucket, summaryKey, summary}, {logBucket, logKey(1), &raftpb.Entry{Data: changes[1]}},
		{subtasksBucket, subtaskKey(1), entry}, {attemptsBucket, attemptKey(job.Attempt{Subtask: 1, Number: 1}), output}, {headerBucket, headerKey, header},
	}
	for i, place := range places {
		f.Add(changes[i%2], i%3 == 0, uint8(i), encode(place.seed))
	}
	// A page has the same checks at the keeper that gets it.
	read := func(r *Record) (unreadable, misfit error) {
		_, _, unreadable = r.Keeping()
		for _, first := range []int{0, j.Subtasks} {
			page, err := r.Page(first, j.Subtasks)
			_, refusal := ledger.UnpackChange(j, page.GetChange())
			unreadable, misfit = errors.Join(unreadable, err), errors.Join(misfit, refusal)
		}
		stored, headerErr := r.Header()
		_, err := r.Load(j, stored)
		return errors.Join(unreadable, headerErr, err), misfit
	}
	f.Fuzz(func(t *testing.T, packed []byte, asPage bool, where uint8, value []byte) {
		r, err := Folder(t.TempDir()).CreateCopy(header, summary, state)
		check(t, err)
		defer r.Close()
		if sent := new(wire.Change); proto.Unmarshal(packed, sent) == nil {
			switch change, err := ledger.UnpackChange(j, sent); {
			case err != nil:
			case asPage:
				check(t, r.Replace(0, j.Subtasks, change))
			default:
				check(t, r.Write(ledger.Step{State: state, Changes: []ledger.Change{change}}))
			}
		}
		check(t, errors.Join(read(r)))

		place := places[int(where)%len(places)]
		check(t, r.update(func(tx *bolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists(place.bucket)
			if err != nil {
				return err
			}
			return bucket.Put(place.key, append(binary.BigEndian.AppendUint32(nil, checksum(place.key, value)), value...))
		}))
		// The record takes any panic for damage.
		if err, _ := read(r); err != nil && (!errors.Is(err, ErrDamaged) || strings.Contains(err.Error(), "runtime error")) {
			t.Error(err)
		}
	})
}
