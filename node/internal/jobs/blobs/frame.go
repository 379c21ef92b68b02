package blobs

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/mesh"
)

// A frame is one byte of kind, three of length, and a body.
//
// The content of a blob is its bytes from the offset asked for, in plain or packed frames, none of which spans two
// chunks. A mark comes before each chunk but the blob's first. Lacks, at any point, ends the answer for that blob.
type frameKind byte

const (
	plainFrame frameKind = iota + 1
	// packedFrame is a plain one, compressed with Zstandard.
	packedFrame
	markFrame
	lacksFrame
	// waitFrame says that the holder is at work. Its one byte counts the peers that have passed that news on.
	waitFrame
	// refusedFrame has the reason, and is the whole answer to a request.
	refusedFrame
	referralFrame
	// endFrame ends an upload, or what a Writer wrote.
	endFrame
)

const (
	headerSize = 4
	// maxBody bounds a frame's body, and what it unpacks to.
	maxBody = 128 << 10
)

var errMalformed = errors.New("the peer sent a frame that does not belong there")

// frameBuffer takes two full frames, and small ones between them.
type frameBuffer [2*maxBody + 1024]byte

var frameBuffers = sync.Pool{New: func() any { return new(frameBuffer) }}

// A frameWriter gathers frames, so that small ones share a write. Its first error stays.
type frameWriter struct {
	to     io.Writer
	packer packer
	// buffer is borrowed only until the next flush.
	buffer *frameBuffer
	filled int
	err    error
}

// body returns where to put the body of the next frame.
func (w *frameWriter) body(size int) []byte {
	if w.filled+headerSize+size > len(frameBuffer{}) {
		w.flush()
	}
	if w.buffer == nil {
		w.buffer = frameBuffers.Get().(*frameBuffer)
	}
	return w.buffer[w.filled+headerSize:][:size]
}

// commit makes a frame of what body returned last.
func (w *frameWriter) commit(kind frameKind, body []byte) {
	size := len(body)
	if kind == plainFrame {
		if packed := w.packer.pack(body); packed < size {
			kind, size = packedFrame, packed
		}
	}
	binary.BigEndian.PutUint32(w.buffer[w.filled:], uint32(kind)<<24|uint32(size))
	w.filled += headerSize + size
}

func (w *frameWriter) write(kind frameKind, content []byte) {
	body := w.body(len(content))
	copy(body, content)
	w.commit(kind, body)
}

func (w *frameWriter) flush() {
	if w.filled > 0 && w.err == nil {
		_, w.err = w.to.Write(w.buffer[:w.filled])
	}
	if w.buffer != nil {
		frameBuffers.Put(w.buffer)
	}
	w.buffer, w.filled = nil, 0
}

func (w *frameWriter) end() error {
	w.write(endFrame, nil)
	w.flush()
	return w.err
}

type frameReader struct {
	from *bufio.Reader
	kind frameKind
	// size is that of the body, which must be read before the next frame.
	size int
}

func newFrameReader(from io.Reader) *frameReader { return &frameReader{from: bufio.NewReader(from)} }

func (r *frameReader) next() error {
	header, err := r.from.Peek(headerSize)
	if err != nil {
		return cutShort(err)
	}
	word := binary.BigEndian.Uint32(header)
	if r.kind, r.size = frameKind(word>>24), int(word&(1<<24-1)); r.size > maxBody {
		return &mesh.SizeError{Size: uint64(r.size), Limit: maxBody}
	}
	_, err = r.from.Discard(headerSize)
	return err
}

// body reads the frame's body into the start of room.
func (r *frameReader) body(room []byte) ([]byte, error) {
	if r.size > len(room) {
		return nil, errMalformed
	}
	_, err := io.ReadFull(r.from, room[:r.size])
	return room[:r.size], cutShort(err)
}

// data reads a plain or packed frame into the start of room, and returns how many bytes it held.
func (r *frameReader) data(room []byte) (int, error) {
	switch {
	case r.size == 0 || r.kind != plainFrame && r.kind != packedFrame:
		return 0, errMalformed
	case r.kind == plainFrame:
		if _, err := r.body(room); err != nil {
			return 0, err
		}
		return r.size, nil
	}
	buffer := frameBuffers.Get().(*frameBuffer)
	defer frameBuffers.Put(buffer)
	packed, err := r.body(buffer[:])
	if err != nil {
		return 0, err
	}
	// The decoder writes beyond what it returns, so it gets room of its own.
	plain, err := unpack(packed, buffer[maxBody:maxBody])
	if err != nil || len(plain) == 0 || len(plain) > len(room) {
		return 0, fmt.Errorf("%w: it does not unpack to what is wanted", errMalformed)
	}
	return copy(room, plain), nil
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// A patientStream fails once it has made no progress for a time. It moves its deadlines only now and then, since each move costs a timer.
type patientStream struct {
	mesh.Stream
	within          time.Duration
	readBy, writeBy time.Time
}

func (s *patientStream) Read(p []byte) (int, error) {
	s.extend(&s.readBy, s.SetReadDeadline)
	return s.Stream.Read(p)
}

func (s *patientStream) Write(p []byte) (int, error) {
	s.extend(&s.writeBy, s.SetWriteDeadline)
	return s.Stream.Write(p)
}

func (s *patientStream) extend(deadline *time.Time, set func(time.Time) error) {
	if due := time.Now().Add(s.within); due.Sub(*deadline).Abs() > s.within/8 {
		*deadline = due
		_ = set(due) // A broken stream shows at once.
	}
}
