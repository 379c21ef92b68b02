package request

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/keeper"
	"github.com/orthant/orthant/node/internal/jobs/keeper/post"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

// serveKeepers answers the other keepers of any job.
func (s *Service) serveKeepers(from peer.ID, stream mesh.Stream) {
	request := &wire.KeepRequest{}
	if s.peer.Mesh.ReceiveOpening(stream, request, wire.MaxMessage+wire.MaxSmallMessage, wire.OpenTimeout) != nil {
		return
	}
	switch kind := request.GetKind().(type) {
	case *wire.KeepRequest_Pulses:
		s.office.ServePulses(from, stream)
	case *wire.KeepRequest_Mail:
		post.ServeMail(stream, func(envelope *wire.Envelope) bool { return s.deliver(from, envelope) })
	case *wire.KeepRequest_Invitation:
		answer := &wire.Acceptance{}
		if seat, err := s.consider(from, kind.Invitation); err == nil {
			answer.Seat = seat
		} else {
			s.peer.Log.Debug("refused to keep a job", "from", from, "reason", err)
			answer.Refusal = err.Error()
		}
		_ = mesh.Send(wire.Transfer(stream), answer) // A leader that has gone needs no answer.
	default:
		defer context.AfterFunc(s.Context(), func() { stream.Close() })()
		tier.CloseWithReader(stream)
		if err := s.serveCopy(from, request, wire.Transfer(stream)); err != nil {
			s.peer.Log.Debug("sending a copy of a job failed", "to", from, "error", err)
		}
	}
}

// acquireCopyFor is acquireCopy for a request from another peer. To one that may not hold the job, there is no such job.
func (s *Service) acquireCopyFor(from peer.ID, id string) (*Job, error) {
	j, err := s.acquireCopy(id)
	if j != nil && !s.peer.Entrusts(from, j.Spec.Submitter) {
		j.Release()
		return nil, nil
	}
	return j, err
}

// acquireCopy returns nil, and no error, if this peer has no record of a job that it could keep.
func (s *Service) acquireCopy(id string) (*Job, error) {
	if !s.folderOf(id).Has(id) {
		return nil, nil
	}
	j, err := s.Acquire(id, time.Millisecond)
	switch {
	case errors.Is(err, store.ErrDamaged) && !errors.Is(err, store.ErrAbsent):
		return nil, nil
	case err == nil && j.Via != nil:
		j.Release()
		return nil, nil
	}
	return j, err
}

func (s *Service) deliver(from peer.ID, envelope *wire.Envelope) (fromKeeper bool) {
	j, err := s.acquireCopyFor(from, envelope.GetJob())
	if j != nil {
		j.loop.do(func() { fromKeeper = j.keeper.Receive(from, envelope) })
		s.release(j.ID)
	} else if answer := keeper.Absent(envelope); err == nil && answer != nil {
		s.office.Send(&wire.Peer{Id: string(from)}, answer)
	}
	return fromKeeper
}

var errNoKeeper = errors.New("it is none of the job's keepers")

func (s *Service) serveCopy(from peer.ID, request *wire.KeepRequest, to io.Writer) error {
	j, err := s.acquireCopyFor(from, request.GetJob())
	if j == nil {
		return errors.Join(errNoKeeper, err)
	}
	defer j.Release()
	serves := func() (serves bool) {
		j.loop.read(func() { serves = j.keeper.Serves(from, request.GetSeat()) })
		return serves
	}
	if !serves() {
		return errNoKeeper
	}
	switch kind := request.GetKind().(type) {
	case *wire.KeepRequest_Page:
		page, err := j.Record.Page(int(kind.Page), j.Spec.Subtasks)
		// After a takeover the record may hold what the caller's generation never committed.
		if err != nil || !serves() {
			return errors.Join(errNoKeeper, err)
		}
		return mesh.Send(to, page)
	case *wire.KeepRequest_Archives:
		return j.sendArchives(to, kind.Archives)
	}
	return nil
}
