package blobs

import (
	"errors"
	"io/fs"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

const (
	// readerPatience is how long a caller may read nothing, or take over its next request.
	readerPatience = time.Minute
	// newsEvery is how often a holder that has nothing to send says that it is at work.
	newsEvery = 500 * time.Millisecond
	// maxHops is deeper than any tree. It ends news that goes round between peers who wait for each other through two jobs.
	maxHops = 20
)

// A session answers the requests of one stream.
type session struct {
	*Exchange
	caller peer.ID
	out    frameWriter
	// verified is the last request whose pass was checked, and signer is who signed that.
	verified *wire.BlobRequest
	signer   peer.ID
	toldAt   time.Time
}

func (x *Exchange) serve(from peer.ID, stream mesh.Stream) {
	s := &session{Exchange: x, caller: from}
	// Within one machine, compressing anything large costs more than it saves.
	s.out = frameWriter{to: &patientStream{Stream: stream, within: readerPatience}, packer: packer{on: !x.config.Mesh.OnThisHost(from, true)}}
	for s.out.err == nil {
		request := &wire.BlobRequest{}
		if x.config.Mesh.ReceiveOpening(stream, request, wire.MaxSmallMessage, readerPatience) != nil {
			return
		}
		err := s.answer(request)
		if s.out.flush(); err != nil {
			return
		}
	}
}

// answer returns an error if the stream must end. The caller then learns nothing of what this peer has.
func (s *session) answer(request *wire.BlobRequest) error {
	shares := s.granting(request)
	if len(shares) == 0 {
		s.out.write(refusedFrame, []byte("it does not serve the job's files to this peer"))
		return nil
	}
	if join := request.GetJoin(); join != nil {
		return s.answerJoin(request, join)
	}
	for _, wanted := range request.GetBlobs() {
		offset := wanted.GetOffset()
		if len(wanted.GetDigest()) != len(files.Digest{}) || offset < 0 || offset >= wanted.GetSize() || offset%files.ChunkSize != 0 {
			return errMalformed
		}
		e, err := files.Entry{Digest: files.Digest(wanted.GetDigest()), Size: wanted.GetSize()}, fs.ErrNotExist
		if cache := offering(shares, e, s.slowly); cache != nil {
			if wanted.GetDoubted() {
				s.slowly(func() { s.check(cache, shares, e) })
			}
			err = s.send(cache, e, offset, request.GetReferred())
		}
		if s.out.err != nil || files.Exhausted(err) {
			return errors.Join(s.out.err, err)
		}
		if err != nil {
			s.out.write(lacksFrame, nil)
		}
	}
	return nil
}

// granting returns the shares from which the caller may fetch.
func (s *session) granting(request *wire.BlobRequest) (granting []*Share) {
	shares := s.sharesOf(request.GetJob())
	if len(shares) > 0 && (request.GetJob() != s.verified.GetJob() || !proto.Equal(request.GetPass(), s.verified.GetPass())) {
		s.verified = &wire.BlobRequest{Job: request.GetJob(), Pass: request.GetPass()}
		s.signer, _ = spec.OpenPass(request.GetPass(), request.GetJob(), s.caller) // A bad pass has no signer.
	}
	for _, share := range shares {
		if s.signer != "" && share.Honours(s.signer) || share.Admits != nil && share.Admits(s.caller) {
			granting = append(granting, share)
		}
	}
	return granting
}

func (s *session) answerJoin(request *wire.BlobRequest, join *wire.Join) (err error) {
	if len(join.GetKey()) != len(files.Digest{}) {
		return errMalformed
	}
	referral := s.refer(request.GetJob(), s.caller, files.Digest(join.GetKey()), join.GetAddrs())
	if request.GetPass() == nil && len(referral.GetPeers()) > 0 {
		if referral.Pass, err = s.Pass(request.GetJob(), s.caller); err != nil {
			return err
		}
	}
	body, err := proto.Marshal(referral)
	if err == nil {
		s.out.write(referralFrame, body)
	}
	return err
}

// check drops a blob that is damaged, and restores it if it can. Callers who doubt it at once share one reading.
func (x *Exchange) check(cache *files.Cache, shares []*Share, e files.Entry) {
	name := cache.Name(e.Digest)
	_, _, _ = x.checks.Do(string(name[:]), func() (any, error) {
		if cache.Check([]files.Entry{e}) != nil {
			offering(shares, e, directly)
		}
		return nil, nil
	})
}

// directly stands in for session.slowly where no signs of life need be sent.
func directly(work func()) { work() }

// slowly keeps the caller from giving up while work runs. Work must not write frames.
func (s *session) slowly(work func()) {
	done, quiet := make(chan struct{}), make(chan struct{})
	teller := time.AfterFunc(newsEvery, func() {
		defer close(quiet)
		for {
			s.tell(0)
			select {
			case <-done:
				return
			case <-time.After(newsEvery):
			}
		}
	})
	if work(); !teller.Stop() {
		close(done)
		<-quiet
	}
}

func (s *session) tell(hops byte) {
	s.out.write(waitFrame, []byte{hops})
	s.out.flush()
	s.toldAt = time.Now()
}

func (s *session) send(cache *files.Cache, e files.Entry, offset int64, follows bool) error {
	reader := cache.NewReader(e)
	defer reader.Close()
	if e.Size > files.ChunkSize {
		// Opening a blob that has no marks yet reads it through.
		s.slowly(func() { _, _ = reader.Read(nil, 0) })
	}
	return sendContent(&s.out, e, offset, func(offset int64, size int) ([]byte, files.Mark, error) {
		return s.read(reader, cache.Name(e.Digest), offset, size, follows)
	})
}

// read fills the next frame's body. If it follows this peer's own fetch, it waits for as long as that gets on.
func (s *session) read(reader *files.Reader, name files.Digest, offset int64, size int, follows bool) ([]byte, files.Mark, error) {
	for {
		// This comes first, so that no news falls between the read and the wait.
		var news *news
		if follows {
			news = s.newsOf(name)
		}
		body := s.out.body(size)
		mark, err := reader.Read(body, offset)
		if news == nil || !errors.Is(err, fs.ErrNotExist) {
			return body, mark, err
		}
		if s.out.flush(); s.out.err != nil {
			return nil, mark, s.out.err
		}
		select {
		case <-news.came:
		case <-time.After(referredPatience):
			return nil, mark, err
		}
		if news.hops < maxHops && time.Since(s.toldAt) >= newsEvery {
			s.tell(news.hops + 1)
		}
	}
}
