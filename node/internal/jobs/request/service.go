// Package request is the request manager. It gives each open job a loop, which
// connects the job's decisions, made in package decide, to the disk and to the other two tiers.
package request

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// ErrSubmittedBefore means that a job with that ID is open already.
var ErrSubmittedBefore = errors.New("was submitted before")

// Config describes a request manager.
type Config struct {
	Folder store.Folder
	// Durable means that this peer comes back to its jobs after a restart. Otherwise closing cancels them.
	Durable bool
	// PeerKey signs grants, and OwnerKey the owner's jobs. They differ in a short-lived peer.
	PeerKey, OwnerKey crypto.PrivKey
}

// Service holds the open jobs.
type Service struct {
	config Config
	peer   *base.Peer
	group  *base.Group

	mu   sync.Mutex
	open map[string]*handle
}

// handle shares one open job among its users, since a record can be opened only once.
type handle struct {
	users  int
	loaded sync.Once
	job    *Job
	err    error
}

// New returns a service with no job open.
func New(p *base.Peer, config Config) *Service {
	return &Service{config: config, peer: p, group: base.NewGroup(), open: map[string]*handle{}}
}

// Context ends when Close begins, before any job stops.
func (s *Service) Context() context.Context { return s.group.Context() }

// Start takes up the jobs that were unfinished when this peer last ran, and removes old ones from now on.
func (s *Service) Start() {
	folder := s.config.Folder
	s.group.Go(func() {
		for ok := true; ok; ok = base.Sleep(s.group.Context(), time.Hour) {
			if err := folder.Sweep(time.Now()); err != nil {
				s.peer.Log.Warn("cannot remove old jobs", "error", err)
			}
		}
	})
	if !s.config.Durable {
		return
	}
	ids, err := folder.IDs()
	if err != nil {
		s.peer.Log.Error("cannot list jobs", "error", err)
	}
	for _, id := range ids {
		if folder.Unfinished(id) && !s.tryResume(id) {
			s.group.Go(func() {
				for opened := false; !opened && base.Sleep(s.group.Context(), time.Second); {
					opened = s.tryResume(id)
				}
			})
		}
	}
}

// tryResume reports false while another process has the job open, or this one lacks the room or the descriptors for it.
func (s *Service) tryResume(id string) bool {
	if s.CheckRoom() != nil {
		return false
	}
	j, err := s.Acquire(id, time.Millisecond)
	switch {
	case errors.Is(err, store.ErrInUse), files.Exhausted(err):
		return false
	case err != nil:
		s.peer.Log.Error("cannot resume a job", "error", err)
		return true
	}
	defer j.Release()
	return j.unresumed() == nil
}

// CheckRoom refuses one more job if its record would take a descriptor that the others need to end.
func (s *Service) CheckRoom() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit := store.MaxOpen(); len(s.open) >= limit {
		return fmt.Errorf("the peer's limit on open files allows %d unfinished jobs; wait for some to end, or raise it with ulimit -n, or LimitNOFILE", limit)
	}
	return nil
}

// Close stops every job. A durable peer leaves their commands running, to be collected after its restart.
func (s *Service) Close() error {
	s.group.Stop()
	return nil
}

// Acquire opens a job, and resumes it if it is this peer's to run. It waits this long for another process to close it.
func (s *Service) Acquire(id string, patience time.Duration) (*Job, error) {
	return s.acquireWith(id, func() (*Job, error) {
		record, err := s.config.Folder.Open(id, patience)
		if err != nil {
			return nil, err
		}
		return s.load(id, record)
	})
}

// Create stores a job and starts it. If either fails, nothing of the job is left for anyone to find and start.
func (s *Service) Create(submitted *spec.Job) (*Job, error) {
	created := false
	j, err := s.acquireWith(submitted.ID, func() (*Job, error) {
		created = true
		return s.create(submitted)
	})
	if err == nil && !created {
		j.Release()
		return nil, fmt.Errorf("job %s %w", submitted.ID, ErrSubmittedBefore)
	}
	return j, err
}

func (s *Service) create(submitted *spec.Job) (*Job, error) {
	header := &wire.Header{Job: submitted.Signed, Annex: submitted.Annex, Durable: s.config.Durable}
	record, err := s.config.Folder.Create(header, ledger.NewSummary(submitted, time.Now()))
	if err != nil {
		return nil, err
	}
	j, err := s.load(submitted.ID, record)
	if err == nil {
		if err = j.unresumed(); err == nil {
			return j, nil
		}
		j.close()
	}
	return nil, errors.Join(err, s.config.Folder.Remove(submitted.ID))
}

func (s *Service) acquireWith(id string, open func() (*Job, error)) (*Job, error) {
	h := s.retain(id)
	h.loaded.Do(func() { h.job, h.err = open() })
	// A damaged record may leave its lock behind, so its verdict is kept. An absent one may be on its way.
	if h.err != nil && (!errors.Is(h.err, store.ErrDamaged) || errors.Is(h.err, store.ErrAbsent)) {
		s.release(id)
	}
	return h.job, h.err
}

func (s *Service) retain(id string) *handle {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[id] == nil {
		s.open[id] = &handle{}
	}
	s.open[id].users++
	return s.open[id]
}

// release closes a job under the lock, so that the next to open it finds its record free.
func (s *Service) release(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.open[id]
	if h.users--; h.users > 0 {
		return
	}
	delete(s.open, id)
	if h.job != nil {
		h.job.close()
	}
}

// EndedSummary reads no more of a job that has ended than its summary. It fails for any other, and for one that is open.
func (s *Service) EndedSummary(id string) (*wire.Summary, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[id] != nil || s.config.Folder.Unfinished(id) {
		return nil, false
	}
	summary, err := s.config.Folder.Peek(id)
	return summary, err == nil && summary.GetState().Ended()
}
