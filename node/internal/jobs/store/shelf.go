package store

import (
	"fmt"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
)

// shelfSize is how many records that are not in use keep their descriptors.
const shelfSize = 16

// Shelf lets a peer have any number of records open with few descriptors. It closes the file of the one
// that was used longest ago, and that record opens it again when it is next used. The zero value is ready.
type Shelf struct {
	mu      sync.Mutex
	records []*Record
}

// Shelve puts the record on a shelf until Close. While its file is closed, nothing keeps another process out of it.
func (r *Record) Shelve(shelf *Shelf) {
	r.shelf = shelf
	shelf.touch(r)
}

func (s *Shelf) touch(r *Record) {
	var oldest *Record
	s.mu.Lock()
	if s.records = append(s.without(r), r); len(s.records) > shelfSize {
		oldest, s.records = s.records[0], s.records[1:]
	}
	s.mu.Unlock()
	if oldest != nil {
		oldest.rest()
	}
}

func (s *Shelf) without(r *Record) []*Record {
	return slices.DeleteFunc(s.records, func(other *Record) bool { return other == r })
}

func (s *Shelf) remove(r *Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records = s.without(r)
}

// rest closes the record's file, unless it is in use. In that case use puts the record back on the shelf afterwards.
func (r *Record) rest() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.users == 0 && r.db != nil {
		r.restedAt = r.lastWrite()
		r.db.Close()
		r.db = nil
	}
}

func (r *Record) lastWrite() (id int) {
	_ = r.guard(func() error {
		return r.db.View(func(tx *bolt.Tx) error {
			id = tx.ID()
			return nil
		})
	})
	return id
}

// use runs a transaction, with the file open.
func (r *Record) use(transact func(*bolt.DB) error) error {
	db, err := r.take()
	if err != nil {
		return err
	}
	err = r.guard(func() error { return transact(db) })
	r.mu.Lock()
	r.users--
	r.mu.Unlock()
	if r.shelf != nil {
		r.shelf.touch(r)
	}
	return err
}

func (r *Record) take() (*bolt.DB, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, fmt.Errorf("the record of job %s is closed", r.id)
	}
	if r.db == nil {
		if err := r.openExisting(&bolt.Options{Timeout: time.Second}); err != nil {
			return nil, err
		}
		if r.lastWrite() != r.restedAt {
			r.db.Close()
			r.db = nil
			return nil, fmt.Errorf("another process has changed the record of job %s; restart this peer", r.id)
		}
	}
	r.users++
	return r.db, nil
}
