package request

import (
	"context"
	"errors"
	"sync"

	"github.com/orthant/orthant/node/internal/jobs/keeper"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// network is a job's keeper.Network. Its goroutines do the waiting, and the keeper holds the job open until each has reported.
type network struct {
	*opened
	watching []*wire.Peer
	seeking  bool
	// fetches ends at Interrupt, and is nil until something is fetched.
	fetches   context.Context
	interrupt context.CancelFunc

	// releaseInputs is set while the inputs are held for the sake of keeping the job.
	mu            sync.Mutex
	releaseInputs func()
}

func (n *network) Watch(peers []*wire.Peer) {
	n.service.office.Rewatch(n.watching, peers)
	n.watching = peers
}

func (n *network) Send(to *wire.Peer, envelope *wire.Envelope) { n.service.office.Send(to, envelope) }

func (n *network) Seek(wanted bool) {
	if wanted != n.seeking {
		n.seeking = wanted
		n.service.office.Seek(n.Spec.Submitter, wanted)
	}
}

func (n *network) Candidates() ([]keeper.Candidate, bool) {
	return n.service.office.Candidates(n.Spec.Submitter)
}

func (n *network) Invite(to *wire.Peer, rosters []*wire.Signed, done func(seat uint64, err error)) {
	go func() {
		seat, err := n.invite(to, rosters)
		n.loop.post(func() { done(seat, err) })
	}()
}

func (n *network) invite(to *wire.Peer, rosters []*wire.Signed) (seat uint64, err error) {
	header, errHeader := n.Record.Header()
	summary, errSummary := n.Record.Summary()
	if err := errors.Join(errHeader, errSummary); err != nil {
		return 0, err
	}
	summary.Keepers = nil
	invitation := &wire.Invitation{Header: header, Summary: summary, Rosters: rosters, Bytes: n.folder.Size(n.ID)}
	stream, err := n.service.office.OpenFor(n.service.Context(), n.Spec.Submitter, to, &wire.KeepRequest{Kind: &wire.KeepRequest_Invitation{Invitation: invitation}})
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	answer := &wire.Acceptance{}
	if err = wire.ReceiveFirst(stream, answer, wire.MaxSmallMessage); err == nil && answer.GetRefusal() != "" {
		err = errors.New(wire.Clip(answer.GetRefusal()))
	}
	return answer.GetSeat(), err
}

func (n *network) Interrupt() {
	if n.fetches != nil {
		n.interrupt()
		n.fetches = nil
	}
}

// close follows the end of the loop.
func (n *network) close() {
	n.Interrupt()
	n.Watch(nil)
	n.Seek(false)
	n.holdInputs(nil)
}

// holdInputs replaces the hold that there was.
func (n *network) holdInputs(release func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.releaseInputs != nil {
		n.releaseInputs()
	}
	n.releaseInputs = release
}
