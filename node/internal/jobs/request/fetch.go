package request

import (
	"context"
	"errors"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

// maxFetched is how many files one request names.
const maxFetched = 1024

// source is the keeper that this one copies from.
type source struct {
	*network
	ctx  context.Context
	from *wire.Peer
	seat uint64
	// copying is set for a snapshot, which is given up if it passes the limit on copies.
	copying bool
}

func (n *network) source(from *wire.Peer, seat uint64) source {
	if n.fetches == nil {
		n.fetches, n.interrupt = context.WithCancel(n.service.Context())
	}
	return source{network: n, ctx: n.fetches, from: from, seat: seat}
}

func (s source) open(request *wire.KeepRequest) (mesh.Stream, error) {
	request.Job, request.Seat = s.ID, s.seat
	return s.service.office.OpenFor(s.ctx, s.Spec.Submitter, s.from, request)
}

func (n *network) Copy(from *wire.Peer, seat uint64, done func(*wire.Summary, error)) {
	s := n.source(from, seat)
	s.copying = true
	go func() {
		summary, err := s.copy()
		n.loop.post(func() { done(summary, err) })
	}()
}

func (s source) copy() (*wire.Summary, error) {
	for first := 0; ; {
		page, err := s.page(first)
		if err != nil {
			return nil, err
		}
		count, last := int(page.GetCount()), first == s.Spec.Subtasks
		change, err := ledger.UnpackChange(s.Spec, page.GetChange())
		if err != nil || first+count > s.Spec.Subtasks || last != (count == 0) || last && change.Summary == nil {
			return nil, errors.Join(errors.New("a page does not fit the job"), err)
		}
		if change.Archives, err = s.archives(page.GetChange().GetArchives()); err == nil {
			err = s.Record.Replace(first, count, change)
		}
		if err = errors.Join(err, s.service.copies.grew(s.opened)); err != nil || last {
			s.discard(change.Archives)
			return change.Summary, err
		}
		first += count
	}
}

func (s source) page(first int) (*wire.Page, error) {
	stream, err := s.open(&wire.KeepRequest{Kind: &wire.KeepRequest_Page{Page: uint32(first)}})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	page := &wire.Page{}
	return page, mesh.Receive(wire.Transfer(stream), page, wire.MaxMessage+wire.MaxSmallMessage)
}
