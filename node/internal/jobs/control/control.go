// Package control answers users' calls about jobs: submit, status, follow, cancel and retry.
// It decides nothing about a job. It passes requests to the job's request manager, and reads snapshots from it.
package control

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/store"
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
	// OwnerKey signs the owner's jobs.
	OwnerKey crypto.PrivKey
	// Trust says where the owner's work may go: to all members of a closed fleet, or to those listed.
	Trust func() (members bool, peers []peer.ID)
	Axes  func(context.Context) (space.Axes, error)
	// FindPeer takes an ID, a name or an address.
	FindPeer func(context.Context, string) (peer.AddrInfo, error)
}

type server struct {
	config Config
	peer   *base.Peer
	jobs   *request.Service
}

type caller = rpc.Caller[*wire.Reply]

// Serve answers calls until the request manager closes.
func Serve(p *base.Peer, jobs *request.Service, config Config) {
	s := &server{config: config, peer: p, jobs: jobs}
	handler := wire.Control.Handler(jobs.Context(), p.Mesh, s.answer)
	if config.TakesJobs {
		p.Mesh.Handle(wire.ControlProtocol, handler)
	} else {
		p.Mesh.HandleLocal(wire.ControlProtocol, handler)
	}
}

func invalid(err error) error { return rpc.WithKind(rpc.ErrInvalid, err) }

var errOtherSubmitter = invalid(errors.New("the job is another submitter's"))

func replySummary(c *caller, summary *wire.Summary) error {
	return c.Reply(&wire.Reply{Kind: &wire.Reply_Summary{Summary: summary}})
}

func replySubtask(c *caller, subtask *wire.Subtask) error {
	return c.Reply(&wire.Reply{Kind: &wire.Reply_Subtask{Subtask: subtask}})
}

// identify returns whom a remote caller acts for. That is empty for the peer's owner, who may act on every job.
func (s *server) identify(from peer.ID, asked *wire.Request) (submitter peer.ID, err error) {
	if from == s.peer.Mesh.ID() {
		return "", nil
	}
	if submitter, err = spec.OpenDelegation(asked.GetDelegation(), from, s.peer.Mesh.ID()); err != nil {
		return "", err
	}
	switch asked.GetKind().(type) {
	case *wire.Request_Draft, *wire.Request_List:
		return "", errors.New("only its owner may ask that")
	}
	return submitter, s.peer.CheckTakes(submitter)
}

func (s *server) answer(ctx context.Context, asked *wire.Request, c *caller) error {
	submitter, err := s.identify(c.From, asked)
	if err != nil {
		return wire.Faultf(wire.Fault_NO_MACHINE, "%s refuses: %v", s.peer.Name, err)
	}
	switch kind := asked.GetKind().(type) {
	case *wire.Request_Draft:
		return s.draft(ctx, kind.Draft, asked.GetAnnex(), c)
	case *wire.Request_Submit:
		return s.acceptHandedOn(ctx, submitter, kind.Submit, asked.GetAnnex(), c)
	case *wire.Request_List:
		return s.list(ctx, c)
	}
	id, err := s.config.Folder.Resolve(asked.GetJob())
	if errors.Is(err, store.ErrUnknown) {
		return invalid(err)
	} else if err != nil {
		return err
	}
	j, err := s.jobs.Acquire(id, openPatience)
	if err != nil {
		return err
	}
	release := sync.OnceFunc(j.Release)
	defer release()
	switch {
	case submitter != "" && (submitter != j.Spec.Submitter || j.Via != nil):
		return errOtherSubmitter
	case j.Via != nil:
		// Other processes may want the record while this one waits.
		release()
		asked.Job = id
		return s.forward(ctx, id, j.Via, asked, c)
	}
	return answerAbout(ctx, j, asked, c)
}

func answerAbout(ctx context.Context, j *request.Job, asked *wire.Request, c *caller) error {
	switch kind := asked.GetKind().(type) {
	case *wire.Request_Status:
		return status(j, kind.Status, c)
	case *wire.Request_Follow:
		return follow(ctx, j, kind.Follow, c)
	case *wire.Request_Cancel:
		return j.Cancel()
	case *wire.Request_Retry:
		return retry(ctx, j, c)
	}
	return invalid(errors.New("this peer does not know the request; it may be of an older release"))
}

func status(j *request.Job, asked *wire.Status, c *caller) error {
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

// retry first reads every successful result, so that those that are damaged run again too.
func retry(ctx context.Context, j *request.Job, c *caller) error {
	err := eachSubtask(j, func(s int, subtask *wire.Subtask) error {
		if subtask.GetState() == wire.State_DONE {
			output, _ := openResult(ctx, j, s, subtask) // Its only error is the context's.
			output.close()
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	requeued, err := j.Retry()
	if err != nil {
		return err
	}
	return errors.Join(c.Reply(&wire.Reply{Kind: &wire.Reply_Requeued{Requeued: uint32(requeued)}}), replySummary(c, j.Summary()))
}
