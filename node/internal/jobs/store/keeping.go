package store

import (
	"encoding/binary"
	"errors"
	"os"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// A record of keptVersion has these too.
var (
	logBucket = []byte("log")    // big-endian index: raftpb.Entry
	keeperKey = []byte("keeper") // in jobBucket: KeeperState
)

func logKey(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

// Keeping returns what this peer has stored as one of several keepers, or nil if the job has never had another.
func (r *Record) Keeping() (state *wire.KeeperState, log []*raftpb.Entry, err error) {
	err = r.view(func(tx *bolt.Tx) error {
		if state, err = r.keeperState(tx); state == nil || err != nil {
			return err
		}
		return tx.Bucket(logBucket).ForEach(func(key, value []byte) error {
			log = append(log, &raftpb.Entry{})
			return r.decode(key, value, log[len(log)-1])
		})
	})
	return state, log, err
}

func (r *Record) keeperState(tx *bolt.Tx) (*wire.KeeperState, error) {
	if string(tx.Bucket(jobBucket).Get(versionKey)) != keptVersion {
		return nil, nil
	}
	state := &wire.KeeperState{}
	return state, r.decode(keeperKey, tx.Bucket(jobBucket).Get(keeperKey), state)
}

// keepersOf lists the seats of a stored roster, whose signatures were checked before it was stored.
func keepersOf(state *wire.KeeperState) (keepers []*wire.Keeper) {
	chain, roster := state.GetRosters(), &wire.Roster{}
	if len(chain) == 0 {
		chain = state.GetKnownRosters()
	}
	if len(chain) > 0 && proto.Unmarshal(chain[len(chain)-1].GetBody(), roster) == nil {
		for _, seat := range roster.GetSeats() {
			keepers = append(keepers, &wire.Keeper{Peer: seat.GetPeer(), Current: seat.GetVotes()})
		}
	}
	return keepers
}

// Write stores a step and syncs it, after its archives. If it fails, it can be tried again.
func (r *Record) Write(step ledger.Step) error {
	if err := r.nameArchives(step.Archives); err != nil {
		return err
	}
	if step.ClearLog && step.State.GetWhole() {
		// The snapshot's pages are stored already.
		os.Remove(r.folder.path(r.id, partialName))
	}
	return r.store(step.Changes, func(tx *bolt.Tx) error { return writeLog(tx, step) })
}

func writeLog(tx *bolt.Tx, step ledger.Step) error {
	log, err := tx.CreateBucketIfNotExists(logBucket)
	if err != nil {
		return err
	}
	switch err = deleteRange(log, nil, logKey(step.State.GetCompacted()+1)); {
	case step.ClearLog:
		err = errors.Join(err, deleteRange(log, nil, nil))
	case len(step.Entries) > 0:
		err = errors.Join(err, deleteRange(log, logKey(step.Entries[0].GetIndex()), nil))
	}
	for _, entry := range step.Entries {
		err = errors.Join(err, put(log, logKey(entry.GetIndex()), entry))
	}
	return errors.Join(err, tx.Bucket(jobBucket).Put(versionKey, []byte(keptVersion)), put(tx.Bucket(jobBucket), keeperKey, step.State))
}

// stopKeeping makes a record that of a job which has never had another keeper.
func stopKeeping(tx *bolt.Tx) error {
	if tx.Bucket(logBucket) == nil {
		return nil
	}
	return errors.Join(tx.DeleteBucket(logBucket), tx.Bucket(jobBucket).Delete(keeperKey), tx.Bucket(jobBucket).Put(versionKey, []byte(firstVersion)))
}

// deleteRange deletes the keys from one up to another. A nil bucket has none, and a nil bound is no bound.
func deleteRange(bucket *bolt.Bucket, from, before []byte) error {
	if bucket == nil {
		return nil
	}
	var keys [][]byte
	cursor := bucket.Cursor()
	for key, _ := cursor.Seek(from); key != nil && (before == nil || string(key) < string(before)); key, _ = cursor.Next() {
		keys = append(keys, key)
	}
	for _, key := range keys {
		if err := bucket.Delete(key); err != nil {
			return err
		}
	}
	return nil
}
