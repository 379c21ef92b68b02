package blobs

import (
	"context"
	"errors"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// maxAsked is how many blobs one request names.
	maxAsked = 4096
	// maxGaps bounds how often a source may disagree about the chunks that have arrived.
	maxGaps = 2
)

// A transfer gets what it can from one source.
type transfer struct {
	*fetch
	from         source
	todo, lacked []files.Entry
	into         receiver
	// doubted is set once a chunk of the first of todo has come damaged.
	doubted bool
}

// run asks again after a failure, as long as each try brings something.
func (t *transfer) run(ctx context.Context) error {
	defer t.into.release()
	for gaps := 0; len(t.todo) > 0; {
		// Reading a large part through can take longer than a source would wait.
		if t.Cache.Arrived(t.todo[0]) > 0 {
			if err := t.into.store(t.todo[0], func() error { return nil }); err != nil {
				return err
			}
		}
		before, request := t.into.chunks, t.request()
		err := t.ask(ctx, t.from, request, func(in *frameReader) error { return t.receive(in, request.GetBlobs()) })
		switch _, own := errors.AsType[ownError](err); {
		case err == nil:
		case own || ctx.Err() != nil:
			return err
		case errors.Is(err, files.ErrMismatch):
			t.doubt()
		case errors.Is(err, files.ErrGap) && gaps < maxGaps:
			gaps++
		case errors.Is(err, files.ErrGap) || t.into.chunks == before:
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
		request.Blobs = append(request.Blobs, &wire.WantedBlob{Digest: e.Digest[:], Size: e.Size, Offset: t.Cache.Arrived(e)})
	}
	request.Blobs[0].Doubted = t.doubted
	return request
}

func (t *transfer) receive(in *frameReader, asked []*wire.WantedBlob) error {
	for _, wanted := range asked {
		err := t.into.receive(in, t.todo[0], wanted.GetOffset())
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
	t.into.release()
	t.todo, t.doubted = t.todo[1:], false
}
