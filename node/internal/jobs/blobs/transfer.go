package blobs

import (
	"context"
	"errors"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// maxAsked is how many blobs one request names.
	maxAsked = 4096
	// maxGaps bounds how often a source may disagree about the chunks that have arrived.
	maxGaps = 2
)

// errLacks ends the answer for one blob.
var errLacks = errors.New("the source lacks the blob")

// ownError is a failure of this peer's, which another source would not mend.
type ownError struct{ error }

// A transfer gets what it can from one source.
type transfer struct {
	*fetch
	from         source
	todo, lacked []files.Entry
	// These two are about the first of todo. Its arrival stays open from one stream to the next, since opening it reads it through.
	arrival *files.Arrival
	doubted bool
	// chunks counts those that were stored.
	chunks int
	mark   files.Mark
}

// run asks again after a failure, as long as each try brings something.
func (t *transfer) run(ctx context.Context) error {
	defer t.closeArrival()
	for gaps := 0; len(t.todo) > 0; {
		before, request := t.chunks, t.request()
		err := t.ask(ctx, t.from, request, func(in *frameReader) error { return t.receive(in, request.GetBlobs()) })
		switch _, own := errors.AsType[ownError](err); {
		case err == nil:
		case own || ctx.Err() != nil:
			return err
		case errors.Is(err, files.ErrMismatch):
			t.doubt()
		case errors.Is(err, files.ErrGap) && gaps < maxGaps:
			gaps++
		case errors.Is(err, files.ErrGap) || t.chunks == before:
			return err
		}
	}
	return nil
}

// doubt gives the source one more try, in which it checks its copy. Only its marks may be damaged, or it may be able to restore the blob.
func (t *transfer) doubt() {
	if t.damaged == nil {
		t.damaged = map[files.Digest]bool{}
	}
	if t.damaged[t.todo[0].Digest] = true; t.doubted {
		t.advance(false)
	} else {
		t.doubted = true
	}
}

func (t *transfer) request() *wire.BlobRequest {
	request := &wire.BlobRequest{Job: t.Job, Pass: t.Want.Pass, Referred: t.from.referred}
	for _, e := range t.todo[:min(len(t.todo), maxAsked)] {
		request.Blobs = append(request.Blobs, &wire.WantedBlob{Digest: e.Digest[:], Size: e.Size, Offset: t.config.Cache.Arrived(e)})
	}
	request.Blobs[0].Doubted = t.doubted
	return request
}

func (t *transfer) receive(in *frameReader, asked []*wire.WantedBlob) error {
	for _, wanted := range asked {
		err := t.receiveBlob(in, t.todo[0], wanted.GetOffset())
		if err != nil && !errors.Is(err, errLacks) {
			return err
		}
		t.advance(err == nil)
	}
	return nil
}

// advance is done with the first of todo.
func (t *transfer) advance(stored bool) {
	if stored {
		t.unclaim(t.todo[0])
	} else {
		t.lacked = append(t.lacked, t.todo[0])
	}
	t.closeArrival()
	t.todo, t.doubted = t.todo[1:], false
}

func (t *transfer) closeArrival() {
	if t.arrival != nil {
		t.arrival.Close()
		t.arrival = nil
	}
}

func (t *transfer) receiveBlob(in *frameReader, e files.Entry, offset int64) error {
	if offset > 0 {
		if err := t.readMark(in); err != nil {
			return err
		}
		if err := t.store(e, func() error { return t.arrival.Resume(offset, t.mark) }); err != nil {
			return err
		}
	}
	buffer, free := files.ChunkBuffer(e.Size)
	defer free()
	for ; offset < e.Size; offset += files.ChunkSize {
		chunk := buffer[:min(files.ChunkSize, e.Size-offset)]
		err := t.readChunk(in, chunk)
		if err == nil && offset+files.ChunkSize < e.Size {
			err = t.readMark(in)
		}
		if err == nil {
			err = t.store(e, func() error { return t.arrival.Append(offset, chunk, &t.mark) })
		}
		if err != nil {
			return err
		}
		t.chunks++
		t.announce(0)
	}
	return nil
}

// store begins the arrival only when there is something for it.
func (t *transfer) store(e files.Entry, use func() error) (err error) {
	if t.arrival == nil {
		t.arrival, err = t.config.Cache.Begin(e)
	}
	if err == nil {
		err = use()
	}
	if err != nil && !errors.Is(err, files.ErrMismatch) && !errors.Is(err, files.ErrGap) {
		return ownError{err}
	}
	return err
}

func (t *transfer) readChunk(in *frameReader, chunk []byte) error {
	for len(chunk) > 0 {
		if err := t.next(in); err != nil {
			return err
		}
		n, err := in.data(chunk)
		if err != nil {
			return err
		}
		// On a slow link, those who wait for the chunk must hear that it is coming.
		if chunk = chunk[n:]; time.Since(t.announcedAt) >= newsEvery {
			t.announce(0)
		}
	}
	return nil
}

func (t *transfer) readMark(in *frameReader) error {
	if err := t.next(in); err != nil {
		return err
	}
	if in.kind != markFrame || in.size != len(t.mark) {
		return errMalformed
	}
	_, err := in.body(t.mark[:])
	return err
}

// next moves to the next frame of a blob's content.
func (t *transfer) next(in *frameReader) error {
	for {
		if err := in.next(); err != nil {
			return err
		}
		if in.kind != waitFrame && in.kind != lacksFrame && in.kind != refusedFrame {
			return nil
		}
		switch body, err := in.body(make([]byte, in.size)); {
		case err != nil:
			return err
		case in.kind == lacksFrame:
			return errLacks
		case in.kind == refusedFrame:
			return errors.New(wire.Clip(string(body)))
		case len(body) != 1:
			return errMalformed
		default:
			t.announce(body[0])
		}
	}
}
