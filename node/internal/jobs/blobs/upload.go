package blobs

import (
	"fmt"
	"io"

	"github.com/orthant/orthant/node/internal/files"
)

// An Uploader sends a user's files to a peer, in the frames in which peers send blobs.
type Uploader struct {
	out frameWriter
	// sent is told of each piece of content, in its bytes before compression.
	sent func(bytes int)
}

// NewUploader compresses if packs is set.
func NewUploader(to io.Writer, packs bool, sent func(bytes int)) *Uploader {
	return &Uploader{out: frameWriter{to: to, packer: packer{on: packs}}, sent: sent}
}

// Send writes a file from the offset that the peer asked for. An error is the file's: that of the stream shows in Broken.
func (u *Uploader) Send(e files.Entry, offset int64, file *files.Original) error {
	if offset < 0 || offset%files.ChunkSize != 0 {
		return fmt.Errorf("the peer asked for it from byte %d, where no chunk begins", offset)
	}
	return sendContent(&u.out, e, offset, func(offset int64, size int) ([]byte, files.Mark, error) {
		body := u.out.body(size)
		mark, err := file.Read(body, offset)
		u.sent(size)
		return body, mark, err
	})
}

// Broken reports whether a write has failed.
func (u *Uploader) Broken() bool { return u.out.err != nil }

// Close ends the upload.
func (u *Uploader) Close() error { return u.out.end() }

// ReceiveUpload stores held entries, each from its offset. The owner of the cache has hashed the files
// and could write to it anyway, so what the owner sends is not hashed again.
func ReceiveUpload(from io.Reader, cache *files.Cache, entries []files.Entry, offsets []int64, fromOwner bool) error {
	in, into := newFrameReader(from), &receiver{cache: cache, believes: fromOwner}
	for i, e := range entries {
		err := into.receive(in, e, offsets[i])
		if into.release(); err != nil {
			return fmt.Errorf("input %s: %w", e.Path, err)
		}
	}
	if err := in.next(); err != nil || in.kind == endFrame {
		return err
	}
	return errMalformed
}

// RelayUpload passes an upload on as it is. It calls ending before it passes on the end, without which the receiver takes no job.
func RelayUpload(to io.Writer, from io.Reader, ending func()) error {
	in, out := newFrameReader(from), &frameWriter{to: to}
	defer out.flush()
	for out.err == nil && in.kind != endFrame {
		if err := in.next(); err != nil {
			return err
		}
		body, err := in.body(out.body(in.size))
		if err != nil {
			return err
		}
		if out.commit(in.kind, body); in.kind == endFrame {
			ending()
		}
		out.flush()
	}
	return out.err
}
