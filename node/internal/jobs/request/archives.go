package request

import (
	"bufio"
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// Archives come on several streams, since each is synced before the next is read.
const fetchStreams = 4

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

func (j *Job) sendArchives(to io.Writer, asked *wire.Archives) error {
	out := bufio.NewWriterSize(to, wire.ChunkSize)
	for _, archive := range asked.GetArchives() {
		if err := sendParcels(out, func() (*os.File, error) { return j.Record.OpenUnchecked(archive.GetAttempt().Unpack()) }); err != nil {
			return err
		}
	}
	return out.Flush()
}
