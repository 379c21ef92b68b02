package control

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
)

// refreshPatience is how long a list of jobs waits for a peer that one was handed to.
const refreshPatience = time.Second

// handOn gives a job to another request manager. The note of where it went is written first, so that it cannot go missing.
func (s *server) handOn(ctx context.Context, j *spec.Job, to peer.AddrInfo, c *caller) error {
	summary, via := ledger.NewSummary(j, time.Now()), wire.PackPeer(to)
	summary.Via = true
	record, err := s.config.Folder.Create(&wire.Header{Job: j.Signed, Via: via}, summary)
	if err != nil {
		return err
	}
	record.Close()
	err = s.forward(ctx, j.ID, via, &wire.Request{Kind: &wire.Request_Submit{Submit: j.Signed}, Annex: j.Annex}, c)
	if _, mayHaveIt := errors.AsType[*brokenError](err); err != nil && !mayHaveIt {
		_ = s.config.Folder.Remove(j.ID)
	}
	// The first release names only the two version numbers.
	if tooOld := j.CheckEdition(0); err != nil && tooOld != nil && strings.HasSuffix(err.Error(), "this release knows version 1") {
		return wire.Faultf(wire.Fault_NO_MACHINE, "%s cannot take the job: %v", via.Label(), tooOld)
	}
	return err
}

// brokenError is a forwarded request that was sent and not answered to its end.
type brokenError struct{ *wire.Fault }

func (e *brokenError) Unwrap() error { return e.Fault }

// forward passes a request to the peer that has the job, and its replies back.
func (s *server) forward(ctx context.Context, id string, via *wire.Peer, asked *wire.Request, c *caller) error {
	stream, err := s.openVia(ctx, via, asked)
	if err != nil {
		return err
	}
	defer stream.Close()
	go func() {
		_, _ = io.Copy(wire.Transfer(stream), c.Stream)
		stream.Close()
	}()
	var latest *wire.Summary
	defer func() { s.remember(id, latest) }()
	for x := wire.Control.Replies(stream); ; {
		reply, more, err := x.Next()
		if broken, is := errors.AsType[*rpc.BrokenError](err); is {
			return &brokenError{wire.Faultf(wire.Fault_UNREACHABLE, "lost touch with %s, which has job %s: %v", via.Label(), id, broken.Cause)}
		}
		if !more {
			return err
		}
		if reply.GetSummary() != nil {
			latest = reply.GetSummary()
			latest.Id, latest.Via = id, true
		}
		if err = c.Reply(reply); err == nil && !x.Pending() {
			err = c.Flush()
		}
		if err != nil {
			return &brokenError{wire.Faultf(wire.Fault_OTHER, "%v", err)}
		}
	}
}

func (s *server) openVia(ctx context.Context, via *wire.Peer, asked *wire.Request) (stream mesh.Stream, err error) {
	to := via.AddrInfo()
	if asked.Delegation, err = spec.Delegate(s.config.OwnerKey, s.peer.Mesh.ID(), to.ID); err != nil {
		return nil, err
	}
	if stream, err = s.peer.Open(ctx, to, wire.ControlProtocol, asked); err == nil {
		return stream, nil
	}
	// It may have restarted at another address.
	if moved, notFound := s.config.FindPeer(ctx, to.ID.String()); notFound == nil {
		stream, err = s.peer.Open(ctx, moved, wire.ControlProtocol, asked)
	}
	if err != nil {
		return nil, wire.Faultf(wire.Fault_UNREACHABLE, "cannot reach the job's request manager %s: %v", via.Label(), err)
	}
	return stream, nil
}

// remember keeps what was last seen of a job that was handed on.
func (s *server) remember(id string, summary *wire.Summary) {
	if summary == nil {
		return
	}
	j, err := s.jobs.Acquire(id, time.Millisecond)
	if err != nil {
		return
	}
	defer j.Release()
	if j.Record.Commit(ledger.Change{Summary: summary}) == nil && summary.GetState().Ended() {
		j.Record.MarkEnded()
	}
}

// refresh asks how a job that was handed on stands, and falls back on what was last seen.
func (s *server) refresh(ctx context.Context, j *request.Job) (*wire.Summary, error) {
	ctx, cancel := context.WithTimeout(ctx, refreshPatience)
	defer cancel()
	reply := &wire.Reply{}
	stream, err := s.openVia(ctx, j.Via, &wire.Request{Job: j.ID, Kind: &wire.Request_Status{}})
	if err == nil {
		defer stream.Close()
		err = mesh.Receive(stream, reply, wire.MaxSmallMessage)
	}
	if summary := reply.GetSummary(); summary != nil {
		summary.Id, summary.Via = j.ID, true
		s.remember(j.ID, summary)
		return summary, nil
	}
	if err == nil {
		err = reply.GetFault()
	}
	if reply.GetFault().GetKind() == wire.Fault_INVALID {
		// The peer never took the job, or has removed it. No end will be heard of, so let the note be swept.
		j.Record.MarkEnded()
	}
	summary, unreadable := j.Record.Summary()
	summary.Problem = "as last seen; " + err.Error()
	return summary, unreadable
}
