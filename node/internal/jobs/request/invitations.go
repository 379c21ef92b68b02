package request

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/keeper"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// consider answers an invitation to keep a job, with this peer's seat.
func (s *Service) consider(from peer.ID, invitation *wire.Invitation) (seat uint64, err error) {
	header := invitation.GetHeader()
	job, roster, err := s.peer.CheckJobFromKeeper(from, header.GetJob(), header.GetAnnex(), invitation.GetRosters())
	if err != nil {
		return 0, err
	}
	own := job.RequestManager == s.peer.Mesh.ID()
	switch _, misfit := ledger.UnpackChange(job, &wire.Change{Header: header, Summary: invitation.GetSummary()}); {
	case misfit != nil || invitation.GetSummary() == nil || !job.Trusts(s.peer.Mesh.ID()):
		return 0, errors.New("the invitation does not fit the job")
	case s.leaving.Load() || s.Context().Err() != nil:
		return 0, errors.New("it is shutting down")
	case s.drained.Load() && !own:
		return 0, errors.New("it is drained")
	case !own:
		if err := s.copies.checkRoom(job.ID, invitation.GetBytes()); err != nil {
			return 0, err
		}
	}
	j, err := s.acquireCopy(job.ID)
	if err != nil {
		return 0, err
	}
	if j == nil {
		return s.createCopy(job, roster, invitation, own)
	}
	defer j.Release()
	if j.Spec.Submitter != job.Submitter || j.Spec.RequestManager != job.RequestManager {
		return 0, errors.New("it has another job with that ID")
	}
	err = j.loop.ask(func(done func(error)) {
		j.keeper.Invited(from, invitation.GetRosters(), func(given uint64, err error) {
			seat = given
			done(err)
		})
	})
	return seat, err
}

// createCopy stores an empty copy of a job. With own, the job is one that this peer took and has lost, and goes back among its own.
func (s *Service) createCopy(job *spec.Job, roster *spec.Roster, invitation *wire.Invitation, own bool) (seat uint64, err error) {
	folder, state := s.config.Copies, keeper.NewSeat(newRandom(), roster)
	if own {
		folder = s.config.Folder
	} else if s.config.Folder.Has(job.ID) && !s.isNoteOf(job) {
		return 0, errors.New("it has another job with that ID")
	}
	j, err := s.createWith(job.ID, func() (*opened, error) {
		record, err := folder.CreateCopy(invitation.GetHeader(), invitation.GetSummary(), state)
		if err != nil {
			return nil, fmt.Errorf("it cannot store the job: %w", err)
		}
		return s.load(folder, job.ID, record)
	})
	if err != nil {
		return 0, err
	}
	j.Release()
	return state.GetSeat(), nil
}

// isNoteOf reports whether what this peer's owner has under a job's ID is the note that it handed that job on. A copy hides it.
func (s *Service) isNoteOf(job *spec.Job) bool {
	summary, err := s.config.Folder.Peek(job.ID)
	return err == nil && summary.GetVia() && peer.ID(summary.GetSubmitter()) == job.Submitter
}
