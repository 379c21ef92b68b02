package blobs

import (
	"io"
)

// An Uploader frames what a user's command sends to a peer, so that it can be compressed, and its end can be seen on the way.
type Uploader struct{ out frameWriter }

// NewUploader compresses if packs is set.
func NewUploader(to io.Writer, packs bool) *Uploader {
	return &Uploader{frameWriter{to: to, packer: packer{on: packs}}}
}

func (u *Uploader) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; rest = rest[min(len(rest), maxBody):] {
		u.out.write(plainFrame, rest[:min(len(rest), maxBody)])
	}
	if u.out.flush(); u.out.err != nil {
		return 0, u.out.err
	}
	return len(p), nil
}

// Close ends the upload.
func (u *Uploader) Close() error {
	u.out.write(endFrame, nil)
	u.out.flush()
	return u.out.err
}

// An uploadReader undoes an Uploader.
type uploadReader struct {
	in     *frameReader
	room   []byte
	unread []byte
}

// ReadUpload returns what an Uploader was given, and io.EOF only if that was closed.
func ReadUpload(from io.Reader) io.Reader {
	return &uploadReader{in: newFrameReader(from), room: make([]byte, maxBody)}
}

func (r *uploadReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if r.in.kind != endFrame {
			if err := r.in.next(); err != nil {
				return 0, err
			}
		}
		if r.in.kind == endFrame {
			return 0, io.EOF
		}
		if len(p) >= maxBody {
			return r.in.data(p)
		}
		n, err := r.in.data(r.room)
		if err != nil {
			return 0, err
		}
		r.unread = r.room[:n]
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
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
