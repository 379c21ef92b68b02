package store

import (
	"errors"
	"maps"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// loadStep is how many entries are read before they are applied, so that a large job is not in memory twice.
const loadStep = 1024

// Load reads the ledger of a job, given the header that it was read from.
func (r *Record) Load(j *spec.Job, header *wire.Header) (*ledger.Ledger, error) {
	summary, err := r.Summary()
	if err != nil {
		return nil, err
	}
	loaded, entries := ledger.New(j), map[int]*ledger.Entry{}
	err = r.EachSubtask(func(s int, stored *wire.Subtask) error {
		if entries[s] = ledger.Unpack(stored); !entries[s].Fits(j, s) {
			return errors.New("an entry fits no subtask")
		}
		if len(entries) == loadStep {
			loaded.Apply(ledger.Change{Entries: entries})
			clear(entries)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	nodes, err := r.nodes()
	loaded.Apply(ledger.Change{Header: header, Summary: summary, Entries: entries, Nodes: nodes})
	return loaded, err
}

func (r *Record) nodes() (map[job.Peer]*wire.Peer, error) {
	nodes := map[job.Peer]*wire.Peer{}
	return nodes, r.view(func(tx *bolt.Tx) error {
		return tx.Bucket(nodesBucket).ForEach(func(key, value []byte) error {
			nodes[job.Peer(key)] = &wire.Peer{}
			return r.decode(key, value, nodes[job.Peer(key)])
		})
	})
}

// Commit writes a change and syncs it, after its archives. If it fails, it can be tried again.
func (r *Record) Commit(change ledger.Change) error {
	if err := r.nameArchives(change.Archives); err != nil {
		return err
	}
	return r.store([]ledger.Change{change}, nil)
}

// store writes changes, and then more in the same transaction. Afterwards no checkpoint is left of a subtask that has succeeded.
func (r *Record) store(changes []ledger.Change, more func(*bolt.Tx) error) error {
	err := r.update(func(tx *bolt.Tx) error {
		for _, change := range changes {
			if err := r.write(tx, change); err != nil {
				return err
			}
		}
		if more == nil {
			return nil
		}
		return more(tx)
	})
	for _, change := range changes {
		for s, entry := range change.Entries {
			for number := ledger.FirstCheckpoint; err == nil && entry.Checkpoint != nil && entry.State == job.StateDone && number <= ledger.LastCheckpoint; number++ {
				os.Remove(r.archivePath(job.Attempt{Subtask: s, Number: number}))
			}
		}
	}
	return err
}

// writeHeader keeps the stored job if the header has none. A job that a short-lived peer takes up has no other keepers from then on.
func (r *Record) writeHeader(tx *bolt.Tx, header *wire.Header) error {
	if header.GetJob() == nil && tx.Bucket(headerBucket).Get(headerKey) != nil {
		stored := &wire.Header{}
		if err := r.decode(headerKey, tx.Bucket(headerBucket).Get(headerKey), stored); err != nil {
			return err
		}
		header = &wire.Header{Job: stored.GetJob(), Annex: stored.GetAnnex(), Run: header.GetRun(), Durable: header.GetDurable()}
	}
	if err := put(tx.Bucket(headerBucket), headerKey, header); err != nil || header.GetDurable() {
		return err
	}
	return stopKeeping(tx)
}

func (r *Record) write(tx *bolt.Tx, change ledger.Change) (err error) {
	note := func(failure error) {
		if err == nil {
			err = failure
		}
	}
	if tx.Bucket(jobBucket) == nil {
		for _, name := range [][]byte{jobBucket, headerBucket, subtasksBucket, outputsBucket, nodesBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		note(tx.Bucket(jobBucket).Put(versionKey, []byte(firstVersion)))
	}
	if change.Header != nil {
		note(r.writeHeader(tx, change.Header))
	}
	if change.Summary != nil {
		note(put(tx.Bucket(jobBucket), summaryKey, change.Summary))
	}
	subtasks, outputs, nodes := tx.Bucket(subtasksBucket), tx.Bucket(outputsBucket), tx.Bucket(nodesBucket)
	// In order of key: bbolt splits a page only at commit, so inserting into its middle is quadratic.
	for _, s := range slices.Sorted(maps.Keys(change.Entries)) {
		note(put(subtasks, subtaskKey(s), change.Entries[s].Pack()))
	}
	for _, s := range slices.Sorted(maps.Keys(change.Outputs)) {
		if change.Outputs[s] == nil {
			note(outputs.Delete(subtaskKey(s)))
		} else {
			note(put(outputs, subtaskKey(s), change.Outputs[s]))
		}
	}
	for a, output := range change.Attempts {
		attempts, err := tx.CreateBucketIfNotExists(attemptsBucket)
		if err != nil {
			return err
		}
		note(put(attempts, attemptKey(a), output))
	}
	for id, node := range change.Nodes {
		if node == nil {
			note(nodes.Delete([]byte(id)))
		} else {
			note(put(nodes, []byte(id), node))
		}
	}
	return err
}
