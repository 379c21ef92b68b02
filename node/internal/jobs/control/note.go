package control

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// note is what the state folder has of a job that was handed on.
type note struct {
	job      *spec.Job
	via      *wire.Peer
	lastSeen *wire.Summary
}

func readNote(j *request.Job) (*note, error) {
	lastSeen, err := j.Record.Summary()
	return &note{job: j.Spec, via: j.Via, lastSeen: lastSeen}, err
}

// query looks for the job: first where it was handed, among some keepers, and among those last seen.
func (n *note) query(keepers []*wire.Peer) query {
	return query{prefix: n.job.ID, job: n.job, via: n.via, known: slices.Concat([]*wire.Peer{n.via}, keepers, n.lastSeen.KeeperPeers())}
}

// handOn gives a job to another request manager. It first stores a note of where the job goes, or a crash here could leave a job
// running of which its submitter's folder has no trace.
func (s *server) handOn(ctx context.Context, j *spec.Job, to peer.AddrInfo, c uploader) error {
	summary, via := ledger.NewSummary(j, time.Now()), wire.PackPeer(to)
	summary.Via = true
	record, err := s.config.Folder.Create(&wire.Header{Job: j.Signed, Via: via}, summary)
	if err != nil {
		return err
	}
	record.Close()
	err = s.submitTo(ctx, via, j, c)
	if _, mayHaveIt := errors.AsType[brokenError](err); err != nil && !mayHaveIt {
		_ = s.config.Folder.Remove(j.ID)
	}
	// The first release names only the two version numbers.
	if tooOld := j.CheckEdition(0); err != nil && tooOld != nil && strings.HasSuffix(err.Error(), "this release knows version 1") {
		return wire.Faultf(wire.Fault_NO_MACHINE, "%s cannot take the job: %v", via.Label(), tooOld)
	}
	return err
}

// remember keeps what was last seen of a job that was handed on.
func (s *server) remember(id string, summary *wire.Summary) {
	if summary == nil {
		return
	}
	s.editNote(id, func(j *request.Job) {
		if j.Record.Commit(ledger.Change{Summary: summary}) == nil && summary.GetState().Ended() {
			j.Record.MarkEnded()
		}
	})
}

// editNote does nothing while another process has the note.
func (s *server) editNote(id string, edit func(*request.Job)) {
	j, err := s.jobs.Acquire(id, time.Millisecond)
	if err != nil {
		return
	}
	defer j.Release()
	if j.Via != nil {
		edit(j)
	}
}

// refresh asks how a job that was handed on stands, and falls back on what was last seen.
func (s *server) refresh(ctx context.Context, n *note) *wire.Summary {
	var summary *wire.Summary
	found := s.search(ctx, n.query(nil))
	err := found.explain(invalid(errors.New(n.via.Label() + " never took it, or has removed it")))
	gone := found.silent == 0
	if best := found.best(); len(best) > 0 && best[0].holder.firstRelease {
		asking := &trip{server: s, id: n.job.ID, call: call{to: onReply(func(reply *wire.Reply) error {
			summary = reply.GetSummary()
			return nil
		})}}
		_, err = asking.forward(ctx, best[0].holder, &wire.Request{Job: n.job.ID, Kind: &wire.Request_Status{}})
		fault, _ := errors.AsType[*wire.Fault](err)
		gone = fault.GetKind() == wire.Fault_INVALID
	} else if len(best) > 0 {
		summary = best[0].GetSummary()
	}
	if summary != nil {
		summary.Via = true
		s.remember(n.job.ID, summary)
		return summary
	}
	if gone {
		// No end will be heard of, so let the note be swept.
		s.editNote(n.job.ID, func(j *request.Job) { j.Record.MarkEnded() })
	}
	if n.lastSeen.Problem = "as last seen"; err != nil {
		n.lastSeen.Problem += "; " + err.Error()
	}
	return n.lastSeen
}
