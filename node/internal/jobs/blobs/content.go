package blobs

import (
	"errors"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// errLacks ends the answer for one blob.
var errLacks = errors.New("the sender lacks it")

// ownError is a failure of this peer's, which another sender would not mend.
type ownError struct{ error }

func (e ownError) Unwrap() error { return e.error }

// A filler reads the next body of a frameWriter from a blob, with the mark at its end.
type filler func(offset int64, size int) (body []byte, mark files.Mark, err error)

// sendContent writes the frames of a blob from an offset. It returns only the filler's error, since the writer keeps its own.
func sendContent(out *frameWriter, e files.Entry, offset int64, fill filler) error {
	size := min(maxBody, e.Size)
	if offset > 0 {
		// Resumed content begins with the mark alone.
		size = 0
	}
	for ; offset < e.Size && out.err == nil; size = min(maxBody, e.Size-offset) {
		body, mark, err := fill(offset, int(size))
		if err != nil {
			return err
		}
		if offset += size; size > 0 {
			out.commit(plainFrame, body)
		}
		if offset%files.ChunkSize == 0 && offset < e.Size {
			// Chunks that compress well would otherwise fill the buffer too slowly for the receiver.
			out.write(markFrame, mark[:])
			out.flush()
		}
	}
	return nil
}

// A receiver stores what sendContent writes, one blob after another.
type receiver struct {
	cache *files.Cache
	// believes is set if the sender's marks need no checking.
	believes bool
	// heard, if set, is told of each frame that shows progress. Hops is as in a wait frame.
	heard func(hops byte, stored bool)
	// arrival stays open from one stream to the next until release, since opening it reads it through.
	arrival *files.Arrival
	// chunks counts those that were stored.
	chunks int
	mark   files.Mark
}

func (r *receiver) receive(in *frameReader, e files.Entry, offset int64) error {
	if offset > 0 {
		if err := r.readMark(in); err != nil {
			return err
		}
		if err := r.store(e, func() error { return r.arrival.Resume(offset, r.mark) }); err != nil {
			return err
		}
	}
	buffer, free := files.ChunkBuffer(e.Size)
	defer free()
	for ; offset == 0 || offset < e.Size; offset += files.ChunkSize {
		chunk, before := buffer[:min(files.ChunkSize, e.Size-offset)], r.mark
		err := r.readChunk(in, chunk)
		if err == nil && offset+files.ChunkSize < e.Size {
			err = r.readMark(in)
		}
		if err != nil {
			return err
		}
		err = r.store(e, func() error {
			if r.believes {
				return r.arrival.AppendUnchecked(offset, chunk, before, r.mark)
			}
			return r.arrival.Append(offset, chunk, &r.mark)
		})
		if err != nil {
			return err
		}
		r.chunks++
		r.tell(0, true)
	}
	return nil
}

func (r *receiver) tell(hops byte, stored bool) {
	if r.heard != nil {
		r.heard(hops, stored)
	}
}

// store begins the arrival only when there is something for it.
func (r *receiver) store(e files.Entry, use func() error) (err error) {
	if r.arrival == nil {
		r.arrival, err = r.cache.Begin(e)
	}
	if err == nil {
		err = use()
	}
	if err != nil && !errors.Is(err, files.ErrMismatch) && !errors.Is(err, files.ErrGap) {
		return ownError{err}
	}
	return err
}

// release must come before the next blob.
func (r *receiver) release() {
	if r.arrival != nil {
		r.arrival.Close()
		r.arrival = nil
	}
}

func (r *receiver) readChunk(in *frameReader, chunk []byte) error {
	for len(chunk) > 0 {
		if err := r.next(in); err != nil {
			return err
		}
		n, err := in.data(chunk)
		if err != nil {
			return err
		}
		chunk = chunk[n:]
		r.tell(0, false)
	}
	return nil
}

func (r *receiver) readMark(in *frameReader) error {
	if err := r.next(in); err != nil {
		return err
	}
	if in.kind != markFrame || in.size != len(r.mark) {
		return errMalformed
	}
	_, err := in.body(r.mark[:])
	return err
}

// next moves to the next frame of a blob's content.
func (r *receiver) next(in *frameReader) error {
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
			r.tell(body[0], false)
		}
	}
}
