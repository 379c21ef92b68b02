package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// refreshPatience is how long a list of the folder's jobs waits for the peers that lead some of them.
	refreshPatience = time.Second
	// glanceTimeout and maxSightings bound what one peer can make another wait for, and hold.
	glanceTimeout = time.Minute
	maxSightings  = 100_000
)

func (s *server) list(ctx context.Context, c replier) error {
	own, err := s.ownJobs(ctx)
	if err != nil {
		return err
	}
	return replyOldestFirst(c, own)
}

func replyOldestFirst(c replier, jobs []sighting) error {
	slices.SortStableFunc(jobs, func(a, b sighting) int {
		return cmp.Compare(a.GetSummary().GetSubmittedUnixNanos(), b.GetSummary().GetSubmittedUnixNanos())
	})
	for _, job := range jobs {
		if err := replySummary(c, job.GetSummary()); err != nil {
			return err
		}
	}
	return nil
}

// ownJobs lists the jobs in this peer's own folder. One that cannot be read is listed too, with the reason.
func (s *server) ownJobs(ctx context.Context) ([]sighting, error) {
	ids, err := s.config.Folder.IDs()
	if err != nil {
		return nil, err
	}
	if s.user.isLogin() {
		ids = slices.DeleteFunc(ids, s.hidesHeld)
	}
	jobs := make([]sighting, len(ids))
	var asking sync.WaitGroup
	for i, id := range ids {
		summarize := func() {
			seen, err := s.summarize(ctx, id)
			if err != nil {
				seen = &wire.Sighting{Summary: s.config.Folder.LastKnown(id)}
				if seen.Summary.Problem = err.Error(); !errors.Is(err, store.ErrInUse) && !files.Exhausted(err) {
					seen.Summary.State = wire.State_FAILED
				}
			}
			jobs[i] = sighting{Sighting: seen}
		}
		// An unfinished job may be with another peer, which takes time to ask.
		if s.config.Folder.Unfinished(id) {
			asking.Go(summarize)
		} else {
			summarize()
		}
	}
	asking.Wait()
	return jobs, nil
}

// summarize prefers the view of the peer that leads a job.
func (s *server) summarize(ctx context.Context, id string) (*wire.Sighting, error) {
	own, handedOn, err := s.look(id)
	if err != nil || own.GetLeads() || own.GetSummary().GetState().Ended() {
		return own, err
	}
	ctx, cancel := context.WithTimeout(ctx, refreshPatience)
	defer cancel()
	if handedOn != nil {
		if login, is := s.login(handedOn.job.Submitter); is {
			// The other peer may hide the job from anyone else, and the note would then be given up.
			s = s.as(login)
		}
		return &wire.Sighting{Summary: s.refresh(ctx, handedOn)}, nil
	}
	found := s.search(ctx, query{prefix: id, known: own.GetSummary().KeeperPeers(), onlyKnown: true})
	found.seen = slices.Insert(found.seen, 0, sighting{Sighting: own})
	best := found.best()[0].Sighting
	best.Summary.Via = own.GetSummary().GetVia()
	return best, nil
}

// look returns what this peer has of a job: a copy, or else a note. It asks no other peer.
func (s *server) look(id string) (*wire.Sighting, *note, error) {
	if summary, ok := s.jobs.EndedSummary(id); ok {
		return &wire.Sighting{Summary: summary}, nil, nil
	}
	j, err := s.jobs.Acquire(id, time.Millisecond)
	if err != nil {
		return nil, nil, err
	}
	defer j.Release()
	if j.Via != nil {
		handedOn, err := readNote(j)
		return nil, handedOn, err
	}
	summary, leads := j.Glance()
	if !leads && summary.GetSubmittedUnixNanos() != 0 && !summary.GetState().Ended() {
		// A copy has the job's age as of its last change, which may be long ago.
		summary.ElapsedNanos = max(summary.GetElapsedNanos(), time.Now().UnixNano()-summary.GetSubmittedUnixNanos())
	}
	return &wire.Sighting{Summary: summary, Leads: leads}, nil, nil
}

// listFleet lists each job that the user may see, here or on any peer that answers.
func (s *server) listFleet(ctx context.Context, c replier) error {
	var found findings
	var searching sync.WaitGroup
	searching.Go(func() { found = s.search(ctx, query{}) })
	own, errOwn := s.ownJobs(ctx)
	kept, errKept := s.jobs.KeptIDs()
	for _, id := range kept {
		if seen, _, _ := s.look(id); seen != nil && !s.hides(seen.GetSummary()) {
			own = append(own, sighting{Sighting: seen})
		}
	}
	searching.Wait()
	if err := errors.Join(errOwn, errKept); err != nil {
		return err
	}
	found.seen = append(found.seen, own...)
	if err := replyOldestFirst(c, found.best()); err != nil {
		return err
	}
	return c.Reply(&wire.Reply{Kind: &wire.Reply_Silent{Silent: uint32(found.silent)}})
}

// glance tells another peer which of the jobs that it seeks are held here. One that cannot be read is left to its other keepers.
func (s *server) glance(ctx context.Context, c call) error {
	ids, err := s.held(c.GetJob())
	if err != nil {
		return err
	}
	kept, err := s.jobs.KeptIDs()
	if err != nil {
		return err
	}
	for _, id := range ids {
		seen, _, err := s.look(id)
		// A peer may have become a keeper of a job that it handed on. Otherwise it has only a note.
		if seen.GetSummary().GetVia() && slices.Contains(kept, id) {
			seen.Summary.Via = false
		}
		switch {
		case err != nil && id == c.GetJob():
			return err
		case seen != nil && !seen.GetSummary().GetVia() && s.mayUse(s.user.ID, seen.GetSummary()):
			err = c.to.Reply(&wire.Reply{Kind: &wire.Reply_Sighting{Sighting: seen}})
		default:
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// glanceAt is the other end of glance.
func (s *server) glanceAt(ctx context.Context, at *wire.Peer, prefix string, patience time.Duration) (seen []sighting, err error) {
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	x, err := s.dial(ctx, at, &wire.Request{Job: prefix, Kind: &wire.Request_Glance{}}, patience)
	if err != nil {
		return nil, err
	}
	defer x.hangUp()
	x.Silence = max(patience, wire.Silence)
	_, err = relay(x, onReply(func(reply *wire.Reply) error {
		if len(seen) == maxSightings {
			return errors.New("it lists too many jobs")
		}
		if reply.GetSighting() != nil {
			seen = append(seen, sighting{reply.GetSighting(), holder{Peer: at}})
		}
		return nil
	}), func(*wire.Summary) {})
	return seen, err
}
