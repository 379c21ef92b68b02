package blobs

import "io"

// A Writer frames a stream of bytes that is no blob, so that it can be compressed, and its end told from a cut.
type Writer struct{ out frameWriter }

// NewWriter compresses if packs is set.
func NewWriter(to io.Writer, packs bool) *Writer {
	return &Writer{frameWriter{to: to, packer: packer{on: packs}}}
}

func (w *Writer) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; rest = rest[min(len(rest), maxBody):] {
		w.out.write(plainFrame, rest[:min(len(rest), maxBody)])
	}
	if w.out.flush(); w.out.err != nil {
		return 0, w.out.err
	}
	return len(p), nil
}

// Close ends the stream.
func (w *Writer) Close() error { return w.out.end() }

type streamReader struct {
	in     *frameReader
	room   []byte
	unread []byte
}

// NewReader returns what a Writer was given, and io.EOF only if that was closed.
func NewReader(from io.Reader) io.Reader { return &streamReader{in: newFrameReader(from)} }

func (r *streamReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if r.in.kind != endFrame {
			if err := r.in.next(); err != nil {
				return 0, err
			}
		}
		if r.in.kind == endFrame {
			return 0, io.EOF
		}
		if len(p) >= maxBody || r.in.kind == plainFrame && len(p) >= r.in.size {
			return r.in.data(p)
		}
		if r.room == nil {
			r.room = make([]byte, maxBody)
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
