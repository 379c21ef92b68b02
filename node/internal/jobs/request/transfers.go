package request

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/scheduler/job"
)

func (f *fleet) openFiles(ctx context.Context, from peer.AddrInfo, request *wire.FileRequest) (mesh.Stream, error) {
	request.JobHash, request.Edition = []byte(f.job.Hash), wire.Edition
	return f.peer.OpenFor(ctx, f.job.Submitter, from, wire.FilesProtocol, request)
}

func (l *nodeLine) Supply(group int, done func(unreadable bool)) {
	f := l.fleet
	f.goroutines.Go(func() {
		err := l.supply(group)
		if err != nil {
			f.peer.Log.Debug("sending inputs failed", "job", f.job.ID, "error", err)
		}
		_, unreadable := errors.AsType[*tier.UnreadableError](err)
		f.loop.post(func() { done(unreadable) })
	})
}

func (l *nodeLine) supply(group int) error {
	f := l.fleet
	stream, err := f.openFiles(l.ctx, l.address, &wire.FileRequest{Kind: &wire.FileRequest_Supply{Supply: uint32(group)}})
	if err != nil {
		return err
	}
	defer stream.Close()
	asked := &wire.Digests{}
	if err := wire.ReceiveFirst(stream, asked, wire.MaxMessage); err != nil {
		return err
	}
	tier.CloseWithReader(stream)
	return tier.SendInputs(wire.Transfer(stream), asked, f.job.Groups[group].Needed, f.opened.cache().Open)
}

func (l *nodeLine) Pull(a job.Attempt, done func(archive ledger.Archive, noRoom bool, err error)) {
	l.fleet.goroutines.Go(func() {
		archive, err := l.pull(&wire.FileRequest{Kind: &wire.FileRequest_Pull{Pull: wire.PackAttempt(a)}}, a)
		l.fleet.loop.post(func() { done(archive, lacksRoom(err), err) })
	})
}

// pull tries once to fetch an archive into a draft of an attempt, going on from what earlier tries left, on any line.
func (l *nodeLine) pull(request *wire.FileRequest, as job.Attempt) (ledger.Archive, error) {
	o := l.fleet.opened
	draft := o.takeDraft(as)
	had := draft.Have.Size
	request.Have, request.Compress = draft.Have, l.address.ID != l.fleet.peer.Mesh.ID()
	stream, err := l.fleet.openFiles(l.ctx, l.address, request)
	if err == nil {
		defer stream.Close()
		if err = o.receiveAnswer(draft, wire.Transfer(stream)); err == nil {
			return draft.Archive, nil
		}
	}
	if draft.Have.Size > had {
		err = fmt.Errorf("%w: %w", decide.ErrAdvanced, err)
	}
	o.setAside(draft)
	return ledger.Archive{}, err
}

// receiveAnswer undoes any compression. A node before wire.EditionBlobs sends the bare archive.
func (o *opened) receiveAnswer(draft *store.Draft, stream io.Reader) error {
	answer := bufio.NewReader(stream)
	first, err := answer.Peek(1)
	if err != nil {
		return fmt.Errorf("nothing arrived: %w", err)
	}
	if first[0] != wire.MarkFramed {
		return o.receiveDraft(draft, answer, false)
	}
	_, _ = answer.Discard(1)
	return o.receiveDraft(draft, blobs.NewReader(answer), false)
}

// Command is an attempt that was seen running.
type Command struct {
	Node  *wire.Peer
	fleet *fleet
}

// Tail passes on the command's output from its node. Only the reader's failure is an error: the result will have the rest.
func (c *Command) Tail(ctx context.Context, request *wire.Tail, emit func(*wire.Output) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.fleet.goroutines.Context(), cancel)()
	attempt := request.GetFrom().GetAttempt()
	stream, err := c.fleet.openFiles(ctx, c.Node.AddrInfo(), &wire.FileRequest{Kind: &wire.FileRequest_Tail{Tail: request}})
	if err != nil {
		return nil
	}
	defer stream.Close()
	for output := new(wire.Output); mesh.Receive(stream, output, wire.MaxSmallMessage) == nil; {
		output.Attempt = attempt
		if err := emit(output); err != nil {
			return err
		}
	}
	return nil
}
