package request

import (
	"bufio"
	"io"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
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
		n.loop.post(func() { done(drafts, err) })
	}()
}

// archives returns no drafts with an error. If a stream broke, all that has arrived is set aside for the next try.
func (s source) archives(wanted []*wire.Archive) (whole []ledger.Archive, err error) {
	var asked []*wire.Archive
	var drafts []*store.Draft
	for _, archive := range wanted {
		if a := archive.GetAttempt().Unpack(); !s.Record.HasArchive(a, archive.Checksum) {
			draft := s.takeDraft(a)
			asked, drafts = append(asked, &wire.Archive{Attempt: archive.GetAttempt(), Checksum: archive.Checksum, Have: draft.Have}), append(drafts, draft)
		}
	}
	var fetching errgroup.Group
	fetching.SetLimit(fetchStreams)
	for first, most := 0, min(maxFetched, len(asked)/fetchStreams+1); first < len(asked); first += most {
		share, into := asked[first:min(first+most, len(asked))], drafts[first:]
		fetching.Go(func() error {
			request := &wire.KeepRequest{Kind: &wire.KeepRequest_Archives{Archives: &wire.Archives{Archives: share}}}
			return s.parcels(request, len(share), func(i int, content io.Reader) error { return s.receive(share[i], into[i], content) })
		})
	}
	err = fetching.Wait()
	for _, draft := range drafts {
		switch {
		case lacksRoom(err):
			s.dropDraft(draft)
		case err != nil:
			s.setAside(draft)
		case draft.Have.Size > 0:
			whole = append(whole, draft.Archive)
		}
	}
	return whole, err
}

// receive leaves the draft empty, with no error, if the other keeper's archive is damaged. Reading the result will tell of that.
func (s source) receive(archive *wire.Archive, draft *store.Draft, content io.Reader) error {
	err := s.receiveDraft(draft, content, s.copying)
	if lacksRoom(err) {
		return err
	}
	if _, broken := io.Copy(io.Discard, content); broken != nil {
		return broken
	}
	if err != nil || archive.Checksum != nil && draft.Checksum != archive.GetChecksum() {
		s.dropDraft(draft)
	}
	return nil
}

func (j *Job) sendArchives(to io.Writer, asked *wire.Archives) error {
	out := bufio.NewWriterSize(to, wire.ChunkSize)
	for _, archive := range asked.GetArchives() {
		frames := parcelWriter{out}
		if archive.GetHave().GetSize() > 0 {
			// The signs of life that are sent while the prefix is checked must not wait in the buffer.
			if err := out.Flush(); err != nil {
				return err
			}
			frames = parcelWriter{to}
		}
		open := func() (*os.File, error) { return j.Record.OpenUnchecked(archive.GetAttempt().Unpack()) }
		if err := archive.GetHave().SendAfter(frames, func(w io.Writer) error { return copyReadable(w, open) }); err != nil {
			return err
		}
		if err := mesh.WriteFrame(out, nil); err != nil {
			return err
		}
	}
	return out.Flush()
}
