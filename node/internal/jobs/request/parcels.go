package request

import (
	"bufio"
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

// parcels sends another keeper a request for count files, and calls take with the content of each. What take leaves unread is skipped.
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

var chunks = sync.Pool{New: func() any { return new([wire.ChunkSize]byte) }}

// copyReadable writes as much of a file as can be read. Its receiver can tell if that is not all.
func copyReadable(to io.Writer, open func() (*os.File, error)) error {
	file, err := open()
	if files.Exhausted(err) {
		return err
	}
	if err == nil {
		defer file.Close()
		chunk := chunks.Get().(*[wire.ChunkSize]byte)
		defer chunks.Put(chunk)
		for n, _ := file.Read(chunk[:]); n > 0; n, _ = file.Read(chunk[:]) {
			if _, err := to.Write(chunk[:n]); err != nil {
				return err
			}
		}
	}
	return nil
}

// parcelWriter sends the frames of one file, but for the empty one that ends it.
type parcelWriter struct{ stream io.Writer }

func (p parcelWriter) Write(data []byte) (int, error) {
	for frame := range slices.Chunk(data, wire.ChunkSize) {
		if err := mesh.WriteFrame(p.stream, frame); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
