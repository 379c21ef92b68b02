package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/overlay"
)

// newsOfAJoin is how long a small fleet takes to learn of a new peer's size and labels. Until then lookups may rule it out.
const newsOfAJoin = 500 * time.Millisecond

// draft completes and signs the job of the owner or of a login, and then takes it, hands it on or previews it.
func (s *server) draft(ctx context.Context, draft *wire.Draft, annex *wire.Annex, c uploader) (err error) {
	requestManager := peer.AddrInfo{ID: s.peer.Mesh.ID()}
	if draft.GetVia() != "" {
		if requestManager, err = s.config.FindPeer(ctx, draft.GetVia()); err != nil {
			return c.stillCut(err)
		}
		if err := s.config.Refusal(draft.GetJob().GetQueue()); err != nil && requestManager.ID == s.peer.Mesh.ID() {
			return s.refuse(err)
		}
	} else if s.config.PickHost != nil {
		if requestManager, err = s.config.PickHost(ctx); err != nil {
			return c.stillCut(err)
		}
	}
	if !s.peer.Entrusts(requestManager.ID, s.user.ID) {
		return invalid(fmt.Errorf("%s is no machine of this fleet, so it cannot be given the job", draft.GetVia()))
	}
	j, err := s.sign(ctx, draft.GetJob(), annex, requestManager.ID)
	switch {
	case err != nil:
		return err
	case draft.GetPreview() && requestManager.ID != s.peer.Mesh.ID() && s.peer.Users != nil:
		return s.previewAt(ctx, wire.PackPeer(requestManager), j, c.caller)
	case draft.GetPreview():
		return s.preview(ctx, j, c.caller)
	case requestManager.ID != s.peer.Mesh.ID():
		return s.handOn(ctx, j, requestManager, c)
	}
	return s.accept(ctx, j, c)
}

func (s *server) sign(ctx context.Context, draft *wire.Job, annex *wire.Annex, requestManager peer.ID) (*spec.Job, error) {
	if err := spec.Check(draft); err != nil {
		return nil, invalid(err)
	}
	axes, err := s.config.Axes(ctx)
	if err != nil {
		return nil, err
	}
	if err := spec.Complete(draft, axes); err != nil {
		return nil, invalid(err)
	}
	id := make([]byte, 6)
	_, _ = rand.Read(id) // it never fails
	draft.Id, draft.RequestManager = hex.EncodeToString(id), string(requestManager)
	var trusted []peer.ID
	if draft.TrustsMembers, trusted = s.config.Trust(); !draft.GetTrustsMembers() {
		for _, id := range trusted {
			draft.Trusted = append(draft.Trusted, string(id))
		}
	}
	j, err := spec.Sign(s.user.Key, draft, annex)
	if err != nil {
		return nil, invalid(err)
	}
	return j, nil
}

func (s *server) acceptHandedOn(ctx context.Context, signed *wire.Signed, annex *wire.Annex, c uploader) error {
	j, err := s.checkHandedOn(signed, annex)
	if err != nil {
		return err
	}
	return s.accept(ctx, j, c)
}

func (s *server) checkHandedOn(signed *wire.Signed, annex *wire.Annex) (*spec.Job, error) {
	if err := s.peer.CheckTakes(s.user.ID); err != nil {
		return nil, s.refuse(err)
	}
	j, err := s.peer.CheckJob(s.peer.Mesh.ID(), signed, annex)
	if err != nil {
		return nil, invalid(err)
	}
	if j.Submitter != s.user.ID {
		return nil, errOtherSubmitter
	}
	if err := s.config.Refusal(j.Queue); err != nil {
		return nil, s.refuse(err)
	}
	return j, nil
}

// accept answers with the job's summary only once the job and its inputs are stored.
func (s *server) accept(ctx context.Context, j *spec.Job, c uploader) error {
	if err := cmp.Or(s.checkMachines(ctx, j, j.Groups), s.jobs.CheckRoom()); err != nil {
		return err
	}
	release, err := s.receiveInputs(j, c)
	if err != nil {
		return err
	}
	defer release()
	taken, err := s.jobs.Create(j)
	if errors.Is(err, request.ErrSubmittedBefore) {
		return invalid(err)
	} else if err != nil {
		return fmt.Errorf("cannot record the job: %w", err)
	}
	defer taken.Release()
	s.audit("submitted", j)
	if err = ctx.Err(); err == nil {
		err = errors.Join(replySummary(c, taken.Summary()), c.Flush())
	}
	if err != nil {
		// The submitter has gone without the ID, and so could never cancel the job.
		return errors.Join(err, taken.Cancel())
	}
	return nil
}

// checkMachines refuses a job that has a task with nowhere to run, before its inputs travel.
func (s *server) checkMachines(ctx context.Context, j *spec.Job, groups []spec.Group) error {
	if j.Queue {
		return nil
	}
	checked := map[string]bool{}
	for _, group := range groups {
		if checked[group.GetNeed()] {
			continue
		}
		checked[group.GetNeed()] = true
		if s.runsHere(j, group) {
			continue
		}
		found := s.findOne(ctx, j, group)
		if len(found.Matches) > 0 {
			continue
		}
		what, kind := "the job", wire.Fault_NO_MACHINE
		if len(j.Groups) > 1 {
			what = "task " + group.GetName()
		}
		if found.Why.GetReason() == wire.Waiting_UNREACHABLE {
			kind = wire.Fault_UNREACHABLE
		}
		if found.Why.GetOffDuty() {
			return wire.Faultf(kind, "no machine can run %s now: %v; --queue waits for that", what, found.Why)
		}
		return wire.Faultf(kind, "no machine can run %s: %v", what, found.Why)
	}
	return nil
}

// runsHere spares the lookup for a task that this peer could run itself.
func (s *server) runsHere(j *spec.Job, group spec.Group) bool {
	if s.config.Serves == nil || !s.config.Serves(group.Requirement, j.Submitter) {
		return false
	}
	return s.peer.Unsuitable(j, overlay.Match{Contact: overlay.Contact{ID: overlay.ID(s.peer.Mesh.ID())}, Edition: wire.Edition}) == nil
}

// findOne looks twice before it gives up, so that a script can start a peer and send it work in the next line.
func (s *server) findOne(ctx context.Context, j *spec.Job, group spec.Group) tier.Found {
	query := overlay.Query{Requirement: group.Requirement, Count: 1, ByCapacity: true, Hurry: true, Explain: true}
	found := s.peer.Find(ctx, j, query)
	if len(found.Matches) > 0 || found.Why.GetReason() == wire.Waiting_UNREACHABLE || !routine.Sleep(ctx, newsOfAJoin) {
		return found
	}
	return s.peer.Find(ctx, j, query)
}
