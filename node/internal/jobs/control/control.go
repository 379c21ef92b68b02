// Package control answers users' calls about jobs: submit, status, follow, cancel and retry.
// It decides nothing about a job. It finds the job's request manager, here or on another peer, passes requests to it, and reads snapshots from it.
package control

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/space"
)

const (
	// openPatience outlasts another process that is only reading a job.
	openPatience = 2 * time.Second
	// statusPage is how many subtasks are read in one snapshot.
	statusPage = 1024
)

// Config describes whose jobs a peer takes.
type Config struct {
	Folder store.Folder
	// TakesJobs lets the submitters that the peer allows hand their jobs to it.
	TakesJobs bool
	// AllowsMembers lets every peer that can connect see, cancel and retry the jobs here, as its commands could anyway.
	AllowsMembers func() bool
	// Refusal says why the peer takes no job that is handed to it for now, if it does not. Queue is the job's.
	Refusal func(queue bool) error
	// OwnerKey signs the owner's jobs.
	OwnerKey crypto.PrivKey
	Owner    peer.ID
	// Login finds the login of this machine whose key has an ID. It may be nil.
	Login func(peer.ID) (Principal, bool)
	// Trust says where the owner's work may go: to all members of a closed fleet, or to those listed.
	Trust func() (members bool, peers []peer.ID)
	Axes  func(context.Context) (space.Axes, error)
	// Serves, if set, reports whether this peer's own machine meets a requirement, and takes a submitter's work.
	Serves func(need space.Requirement, submitter peer.ID) bool
	// PickHost, if set, finds the request manager of a job that names none.
	PickHost func(context.Context) (peer.AddrInfo, error)
	// FindPeer takes an ID, a name or an address.
	FindPeer func(context.Context, string) (peer.AddrInfo, error)
}

type server struct {
	config Config
	peer   *tier.Peer
	jobs   *request.Service
	// user is whom the call in hand acts for. Each call has a copy of the server, made by as.
	user Principal
}

// Serve begins to answer calls, and goes on until the request manager closes.
func Serve(p *tier.Peer, jobs *request.Service, config Config) {
	s := &server{config: config, peer: p, jobs: jobs}
	handler := wire.Control.Handler(jobs.Context(), p.Mesh, s.answer)
	if config.TakesJobs {
		p.Mesh.Handle(wire.ControlProtocol, handler)
		p.Mesh.OpenToLogins(wire.ControlProtocol)
	} else {
		p.Mesh.HandleLocal(wire.ControlProtocol, handler)
	}
}

func invalid(err error) error { return rpc.WithKind(rpc.ErrInvalid, err) }

func (s *server) answer(ctx context.Context, asked *wire.Request, c *caller) error {
	user, err := s.identify(c.From, asked)
	if err != nil {
		return s.refuse(err)
	}
	s = s.as(user)
	switch kind := asked.GetKind().(type) {
	case *wire.Request_Draft:
		return s.draft(ctx, kind.Draft, asked.GetAnnex(), uploader{c, asked.GetUploadTry()})
	case *wire.Request_Submit:
		return s.acceptHandedOn(ctx, kind.Submit, asked.GetAnnex(), uploader{c, asked.GetUploadTry()})
	case *wire.Request_Preview:
		return s.previewHandedOn(ctx, kind.Preview, asked.GetAnnex(), c)
	}
	if s.peer.Users != nil && !user.isLocal() {
		// Asking others in its own name, this peer would lend the caller its rights.
		asked.Redirects = true
	}
	if asked.GetEdition() < wire.EditionKeeps {
		return forFirstRelease(s.dispatch(ctx, call{Request: asked, from: c.From, to: firstReleaseCaller{c}}))
	}
	defer beat(ctx, c)()
	return s.dispatch(ctx, call{Request: asked, from: c.From, to: naming{c, s}})
}

// call is a request from someone who has been identified.
type call struct {
	*wire.Request
	// from is the peer that sent it.
	from peer.ID
	to   replier
}

func (s *server) dispatch(ctx context.Context, c call) error {
	switch kind := c.GetKind().(type) {
	case nil:
		return errUnknownRequest
	case *wire.Request_List:
		return s.list(ctx, c.to)
	case *wire.Request_ListFleet:
		return s.listFleet(ctx, c.to)
	case *wire.Request_Glance:
		return s.glance(ctx, c)
	case *wire.Request_TakeOver:
		return s.takeOver(ctx, c)
	case *wire.Request_RetrySome:
		if kind.RetrySome.GetNeed() != "" || kind.RetrySome != nil && kind.RetrySome.TimeoutNanos != nil {
			return s.retryWithLimits(ctx, c)
		}
	}
	return s.route(ctx, c)
}

var errUnknownRequest = invalid(errors.New("this peer does not know the request; it may be of an older release"))

// answerAbout answers from this peer's copy of a job.
func (s *server) answerAbout(ctx context.Context, j *request.Job, c call) error {
	switch kind := c.GetKind().(type) {
	case *wire.Request_Status:
		return status(j, kind.Status, c.to)
	case *wire.Request_Follow:
		return follow(ctx, j, kind.Follow, c.to)
	case *wire.Request_Cancel:
		return s.audited("cancelled", j.Spec, j.Cancel())
	case *wire.Request_CancelSome:
		return s.audited("cancelled", j.Spec, cancelSome(j, kind.CancelSome))
	case *wire.Request_Retry, *wire.Request_RetrySome:
		return s.audited("retried", j.Spec, s.retry(ctx, j, c.GetRetrySome(), c.to))
	case *wire.Request_Latest:
		return latest(j, kind.Latest, c.to)
	}
	return errUnknownRequest
}

func status(j *request.Job, asked *wire.Status, c replier) error {
	// The summary is read first, so that a job shown as done has no subtask shown as running.
	summary := j.Summary()
	if !asked.GetSubtasks() {
		return replySummary(c, summary)
	}
	summary.Usage = j.Usage()
	if err := replySummary(c, summary); err != nil {
		return err
	}
	return eachSubtask(j, func(_ int, subtask *wire.Subtask) error { return replySubtask(c, subtask) })
}

func eachSubtask(j *request.Job, visit func(s int, subtask *wire.Subtask) error) error {
	for first := 0; first < j.Spec.Subtasks; first += statusPage {
		for i, subtask := range j.Subtasks(first, statusPage) {
			if err := visit(first+i, subtask); err != nil {
				return err
			}
		}
	}
	return nil
}
