package request

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

const (
	// Archives come on several streams, since each is synced before the next is read.
	fetchStreams = 4
	// maxFetched is how many files one request names.
	maxFetched = 1024
)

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
	return s.service.office.Open(s.ctx, s.from, request)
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

func (s source) discard(drafts []ledger.Archive) {
	for _, draft := range drafts {
		s.discardDraft(draft)
	}
}

func (n *network) FetchArchives(from *wire.Peer, seat uint64, archives []*wire.Archive, done func([]ledger.Archive, error)) {
	s := n.source(from, seat)
	go func() {
		drafts, err := s.archives(archives)
		if err != nil {
			s.discard(drafts)
			drafts = nil
		}
		n.loop.post(func() { done(drafts, err) })
	}()
}

func (s source) archives(wanted []*wire.Archive) (drafts []ledger.Archive, err error) {
	wanted = slices.DeleteFunc(slices.Clone(wanted), func(a *wire.Archive) bool { return s.Record.HasArchive(a.GetAttempt().Unpack(), a.Checksum) })
	var fetching errgroup.Group
	var mu sync.Mutex
	fetching.SetLimit(fetchStreams)
	for share := range slices.Chunk(wanted, min(maxFetched, len(wanted)/fetchStreams+1)) {
		fetching.Go(func() error {
			return s.parcels(&wire.KeepRequest{Kind: &wire.KeepRequest_Archives{Archives: &wire.Archives{Archives: share}}}, len(share), func(i int, content io.Reader) error {
				draft, err := s.receive(share[i], content)
				if draft != nil {
					mu.Lock()
					defer mu.Unlock()
					drafts = append(drafts, *draft)
				}
				return err
			})
		})
	}
	err = fetching.Wait()
	return drafts, err
}

// receive returns no draft, and no error, if the other keeper's archive is damaged. Reading the result will tell of that.
func (s source) receive(archive *wire.Archive, content io.Reader) (*ledger.Archive, error) {
	draft, err := s.receiveDraft(archive.GetAttempt().Unpack(), content, s.copying)
	switch _, unwritable := errors.AsType[*store.WriteError](err); {
	case unwritable || files.Exhausted(err):
		return nil, err
	case err != nil:
		return nil, nil
	case archive.Checksum != nil && draft.Checksum != archive.GetChecksum():
		s.discardDraft(draft)
		return nil, nil
	}
	return &draft, nil
}

func (n *network) FetchInputs(from *wire.Peer, seat uint64, done func(error)) {
	s := n.source(from, seat)
	go func() {
		err := s.inputs()
		n.loop.post(func() { done(err) })
	}()
}

func (s source) inputs() error {
	cache := s.service.peer.Inputs
	missing, release, err := cache.Hold(s.Spec.Inputs())
	if _, tooLarge := errors.AsType[*files.NoRoomError](err); tooLarge {
		return fmt.Errorf("%w: %w", files.ErrDiskFull, err)
	} else if err != nil {
		return err
	}
	s.holdInputs(release)
	for share := range slices.Chunk(missing, maxFetched) {
		err := s.parcels(&wire.KeepRequest{Kind: &wire.KeepRequest_Inputs{Inputs: base.DigestsOf(share)}}, len(share), func(i int, content io.Reader) error {
			// Any other failure is that of the stream, or means that the other keeper has lost the input too.
			if err := cache.Put(share[i].Digest, share[i].Size, content); files.Exhausted(err) {
				return err
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// parcels hands take the content of each file that a request names. What take leaves unread is skipped.
func (s source) parcels(request *wire.KeepRequest, count int, take func(i int, content io.Reader) error) error {
	stream, err := s.open(request)
	if err != nil {
		return err
	}
	defer stream.Close()
	buffered := bufio.NewReaderSize(wire.Transfer(stream), wire.ChunkSize)
	for i := range count {
		content := &parcelReader{stream: buffered}
		if err := take(i, content); err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, content); err != nil {
			return err
		}
	}
	return nil
}

// parcelReader is one file. An error of the stream stays, so that a reader cannot take it for the file's end.
type parcelReader struct {
	stream io.Reader
	unread []byte
	err    error
}

func (p *parcelReader) Read(buffer []byte) (int, error) {
	for len(p.unread) == 0 && p.err == nil {
		p.unread, p.err = mesh.ReadFrame(p.stream, wire.ChunkSize)
		if errors.Is(p.err, io.EOF) {
			p.err = io.ErrUnexpectedEOF
		} else if p.err == nil && len(p.unread) == 0 {
			p.err = io.EOF
		}
	}
	if len(p.unread) == 0 {
		return 0, p.err
	}
	n := copy(buffer, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}
