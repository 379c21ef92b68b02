// Package request is the request manager, and the keeper of other peers' jobs. It gives each open job a loop, which
// connects the job's decisions, made in packages keeper and decide, to the disk, to the other keepers and to the other two tiers.
package request

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/keeper/post"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
)

// ErrSubmittedBefore means that a job with that ID is open already.
var ErrSubmittedBefore = errors.New("was submitted before")

// Config describes a request manager.
type Config struct {
	// Folder has the jobs that this peer took, and Copies those that it keeps for others.
	Folder, Copies store.Folder
	// KeepSize is the most that Copies may take. With 0 or less, this peer keeps nothing for others.
	KeepSize int64
	// PeerRuns reports whether another process is the folder's peer.
	PeerRuns func() bool
	// Durable means that this peer comes back to its jobs after a restart. Otherwise closing cancels them.
	Durable bool
	// PeerKey signs grants, and OwnerKey the owner's jobs. They differ in a short-lived peer.
	PeerKey, OwnerKey crypto.PrivKey
}

// Service holds the open jobs.
type Service struct {
	config Config
	peer   *tier.Peer
	scope  *routine.Scope

	office *post.Office
	shelf  store.Shelf
	copies copies
	lineup sharedLineup
	// leaving is set once the peer begins to shut down, and drained while it is drained.
	leaving, drained atomic.Bool

	// mu guards open and working. A job's loop takes it, so whoever holds it must not wait for a loop.
	mu   sync.Mutex
	open map[string]*handle
	// working counts the holds of runs, and of residents.
	working int
	rested  *sync.Cond

	// residents are the jobs that hold themselves open, each with its release. Residence guards them. It is taken whenever a pulse
	// changes, so it must never be held for long.
	residence sync.Mutex
	residents map[*opened]func()
}

// handle shares one open job among its users, since a record can be opened only once.
type handle struct {
	users  int
	loaded sync.Once
	job    *opened
	err    error
	// closed is made when the last user has gone, and closed once the record is free again.
	closed chan struct{}
}

// New returns a service with no job open.
func New(p *tier.Peer, config Config) *Service {
	s := &Service{config: config, peer: p, scope: routine.NewScope(), open: map[string]*handle{}, residents: map[*opened]func(){}}
	s.copies.folder, s.copies.beside = config.Copies, filepath.Dir(string(config.Copies))
	s.copies.limit.Store(config.KeepSize)
	s.office, s.rested = post.New(post.Config{Peer: p, Changed: s.nudgeResidents}), sync.NewCond(&s.mu)
	return s
}

func (s *Service) named() *wire.Peer {
	return &wire.Peer{Id: string(s.peer.Mesh.ID()), Name: s.peer.Name}
}

func (s *Service) reachable() *wire.Peer {
	self := wire.PackPeer(peer.AddrInfo{ID: s.peer.Mesh.ID(), Addrs: s.peer.Mesh.Addrs()})
	self.Name = s.peer.Name
	return self
}

// Context ends when Close begins, before any job stops.
func (s *Service) Context() context.Context { return s.scope.Context() }

// Start takes up the jobs that were unfinished when this peer last ran, and removes old ones from now on.
func (s *Service) Start() {
	s.scope.Go(func() {
		for ok := true; ok; ok = routine.Sleep(s.scope.Context(), time.Hour) {
			err := s.config.Folder.Sweep(time.Now())
			if s.config.Durable {
				err = errors.Join(err, s.copies.sweep(time.Now()))
			}
			if err != nil {
				s.peer.Log.Warn("cannot remove old jobs", "error", err)
			}
		}
	})
	if !s.config.Durable {
		return
	}
	for _, id := range s.unfinished() {
		if !s.tryResume(id) {
			s.scope.Go(func() {
				for opened := false; !opened && routine.Sleep(s.scope.Context(), time.Second); {
					opened = s.tryResume(id)
				}
			})
		}
	}
	s.peer.Mesh.Handle(wire.KeepProtocol, s.serveKeepers)
}

// unfinished lists the jobs to open at the start, oldest first. A copy that no leader has written for as long as a record lasts has expired.
func (s *Service) unfinished() (ids []string) {
	submitted := map[string]int64{}
	for _, folder := range []store.Folder{s.config.Folder, s.config.Copies} {
		all, err := folder.IDs()
		if err != nil {
			s.peer.Log.Error("cannot list jobs", "error", err)
		}
		for _, id := range slices.DeleteFunc(all, func(id string) bool { return !folder.Unfinished(id) }) {
			summary, err := folder.Peek(id)
			expired := len(summary.GetKeepers()) != 1 && folder.Forsaken(id, time.Now())
			if folder == s.config.Copies && (expired || errors.Is(err, store.ErrAbsent)) {
				s.copies.remove(id)
				continue
			}
			submitted[id] = summary.GetSubmittedUnixNanos()
		}
	}
	return slices.SortedFunc(maps.Keys(submitted), func(a, b string) int { return cmp.Compare(submitted[a], submitted[b]) })
}

// tryResume reports false while another process has the job open, or this one lacks the room or the descriptors for it.
func (s *Service) tryResume(id string) bool {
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
// Only a short-lived peer has such a limit: it must keep each record locked, as other processes may share its folder.
func (s *Service) CheckRoom() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit := store.MaxOpen(); !s.config.Durable && len(s.open) >= limit {
		return fmt.Errorf("the peer's limit on open files allows %d unfinished jobs; wait for some to end, or raise it with ulimit -n, or LimitNOFILE", limit)
	}
	return nil
}

// Acquire opens a job, and resumes it if it is this peer's alone to run. It waits this long for another process to close it.
// If the job was handed on from here, and this peer has become one of its keepers, it opens that copy and not the note.
func (s *Service) Acquire(id string, patience time.Duration) (*Job, error) {
	return s.acquireWith(id, func() (*opened, error) {
		folder := s.folderOf(id)
		record, err := folder.Open(id, patience)
		if err != nil {
			return nil, err
		}
		return s.load(folder, id, record)
	})
}

func (s *Service) folderOf(id string) store.Folder {
	if s.config.Copies.Has(id) {
		return s.config.Copies
	}
	return s.config.Folder
}

// Resolve finds the one job whose ID starts with prefix, among this peer's own and those that it keeps for others.
func (s *Service) Resolve(prefix string) (string, error) {
	return s.config.Folder.Resolve(prefix, s.config.Copies)
}

// KeptIDs lists the jobs that other peers took, and of which this one has a whole copy.
func (s *Service) KeptIDs() ([]string, error) { return s.config.Copies.WholeIDs() }

// Create stores a job and starts it. If either fails, nothing of the job is left for anyone to find and start.
func (s *Service) Create(submitted *spec.Job) (*Job, error) {
	j, err := s.createWith(submitted.ID, func() (*opened, error) { return s.create(submitted) })
	if err != nil {
		return nil, err
	}
	if err := j.Record.Settle(); err != nil {
		j.loop.do(j.keeper.Stop)
		j.Release()
		return nil, errors.Join(err, s.config.Folder.Remove(submitted.ID))
	}
	if _, err := j.Consult(context.Background(), ToRead); err != nil {
		j.Release()
		return nil, err
	}
	return j, nil
}

func (s *Service) createWith(id string, create func() (*opened, error)) (*Job, error) {
	created := false
	j, err := s.acquireWith(id, func() (*opened, error) {
		if created = true; s.config.Copies.Has(id) {
			return nil, fmt.Errorf("job %s %w", id, ErrSubmittedBefore)
		}
		return create()
	})
	if err == nil && !created {
		j.Release()
		return nil, fmt.Errorf("job %s %w", id, ErrSubmittedBefore)
	}
	return j, err
}

func (s *Service) create(submitted *spec.Job) (*opened, error) {
	header := &wire.Header{Job: submitted.Signed, Annex: submitted.Annex, Durable: s.config.Durable}
	record, err := s.config.Folder.Begin(header, ledger.NewSummary(submitted, time.Now()))
	if err != nil {
		return nil, err
	}
	j, err := s.begin(&opened{ID: submitted.ID, Record: record, folder: s.config.Folder, submitted: true})
	if err == nil {
		if err = j.unresumed(); err == nil {
			return j, nil
		}
		j.close()
	}
	return nil, errors.Join(err, s.config.Folder.Remove(submitted.ID))
}

func (s *Service) acquireWith(id string, open func() (*opened, error)) (*Job, error) {
	h := s.retain(id)
	h.loaded.Do(func() { h.job, h.err = open() })
	// A damaged record may have left its file locked, so its handle stays, with the error. An absent record may be about to be created.
	if h.err != nil && (!errors.Is(h.err, store.ErrDamaged) || errors.Is(h.err, store.ErrAbsent)) {
		s.release(id)
	}
	if h.err != nil {
		return nil, h.err
	}
	return &Job{opened: h.job}, nil
}

func (s *Service) retain(id string) *handle {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.open[id] != nil && s.open[id].closed != nil {
		closed := s.open[id].closed
		s.mu.Unlock()
		<-closed
		s.mu.Lock()
	}
	if s.open[id] == nil {
		s.open[id] = &handle{}
	}
	s.open[id].users++
	return s.open[id]
}

func (s *Service) release(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.open[id]
	if h.users--; h.users > 0 || h.closed != nil {
		return
	}
	if h.closed = make(chan struct{}); h.job != nil {
		s.mu.Unlock()
		h.job.close()
		s.mu.Lock()
	}
	delete(s.open, id)
	close(h.closed)
}

// EndedSummary reads no more of a job that has ended than its summary. It fails for any other, and for one that is open.
func (s *Service) EndedSummary(id string) (*wire.Summary, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	folder := s.folderOf(id)
	if s.open[id] != nil || folder.Unfinished(id) {
		return nil, false
	}
	summary, err := folder.Peek(id)
	if err == nil && folder != s.config.Folder {
		summary.Via = s.config.Folder.Has(id)
	}
	if err == nil && summary.Keepers == nil && summary.GetRequestManager() != "" {
		summary.Keepers = s.onlyKeeper(summary.GetRequestManager())
	}
	return summary, err == nil && summary.GetState().Ended()
}
