package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// An uploader is a caller that submits a job, and sends its inputs when asked.
type uploader struct {
	*caller
	// try is 0 if it cannot resume an upload.
	try uint32
}

// stillCut turns a failure that left the job untaken into UPLOAD_CUT if the caller is resuming an upload, so that it tries again.
func (c uploader) stillCut(err error) error {
	if c.try > 1 {
		return wire.Faultf(wire.Fault_UPLOAD_CUT, "%v", err)
	}
	return err
}

func (s *server) receiveInputs(j *spec.Job, c uploader) (release func(), err error) {
	cache := s.peer.CacheOf(j)
	missing, release, err := cache.Hold(j.Inputs())
	if _, tooLarge := errors.AsType[*files.NoRoomError](err); tooLarge {
		return nil, invalid(fmt.Errorf("%w; raise it with --cache-size", err))
	} else if err != nil || len(missing) == 0 {
		return release, err
	}
	asked := tier.DigestsOf(missing)
	if c.try > 0 {
		for _, e := range missing {
			asked.Offsets = append(asked.Offsets, cache.Arrived(e))
		}
	}
	switch err = errors.Join(c.Reply(&wire.Reply{Kind: &wire.Reply_Missing{Missing: asked}}), c.Flush()); {
	case err != nil:
	case c.try > 0:
		// A login's call is local too, but its job is signed with another key.
		fromOwner := c.From == s.peer.Mesh.ID() && j.Submitter == s.config.Owner
		err = blobs.ReceiveUpload(wire.Transfer(c.Stream), cache, missing, asked.GetOffsets(), fromOwner)
		if errors.Is(err, files.ErrGap) {
			err = wire.Faultf(wire.Fault_UPLOAD_CUT, "%v", err)
		}
	default:
		_, err = tier.ReceiveInputs(c.Stream, cache, missing)
	}
	if _ = c.Stream.SetReadDeadline(time.Time{}); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// submitTo sends a job to another request manager, with the inputs that the caller uploads.
func (s *server) submitTo(ctx context.Context, via *wire.Peer, j *spec.Job, c uploader) error {
	x, err := s.dial(ctx, via, &wire.Request{Kind: &wire.Request_Submit{Submit: j.Signed}, Annex: j.Annex, UploadTry: c.try}, 2*wire.OpenTimeout)
	if err != nil {
		return c.stillCut(wire.Faultf(wire.Fault_UNREACHABLE, "%v", unreached(via, err)))
	}
	defer x.hangUp()
	passer := &uploadPasser{uploader: c, to: x}
	var latest *wire.Summary
	_, err = relay(x, passer, func(summary *wire.Summary) { summary.Id, summary.Via, latest = j.ID, true, summary })
	s.remember(j.ID, latest)
	if _, broken := errors.AsType[brokenError](err); !broken {
		return err
	}
	// Once the stream is closed, an end that has not been passed on never will be.
	if x.hangUp(); passer.unfinished.Load() {
		return wire.Faultf(wire.Fault_UPLOAD_CUT, "lost touch with %s while sending it the inputs: %v", via.Label(), err)
	}
	return brokenError{wire.Faultf(wire.Fault_UNREACHABLE, "lost touch with %s, which has job %s: %v", via.Label(), j.ID, err)}
}

// An uploadPasser stands between an uploader and the peer that its job is handed to. It passes replies one way, and inputs the other.
type uploadPasser struct {
	uploader
	to    *remote
	asked bool
	// unfinished is set while the other peer cannot have taken the job. That of the first release does not show it.
	unfinished atomic.Bool
}

func (p *uploadPasser) Reply(reply *wire.Reply) error {
	if missing := reply.GetMissing(); missing != nil && !p.asked {
		p.asked = true
		p.unfinished.Store(len(missing.GetOffsets()) > 0)
		go p.pass(len(missing.GetOffsets()) > 0)
	}
	return p.uploader.Reply(reply)
}

func (p *uploadPasser) pass(framed bool) {
	if to := wire.Transfer(p.to.Stream); !framed {
		_, _ = io.Copy(to, p.Stream)
	} else if blobs.RelayUpload(to, p.Stream, func() { p.unfinished.Store(false) }) == nil {
		return
	}
	p.to.hangUp()
}
