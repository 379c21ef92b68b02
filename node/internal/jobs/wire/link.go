package wire

import (
	"bufio"
	"encoding/binary"
	"io"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
)

const (
	// Linger is how long a message that is in no hurry waits for others to share its write.
	Linger = 25 * time.Millisecond
	// OpenTimeout bounds a dial, and the first message of a stream.
	OpenTimeout = 10 * time.Second
	// maxBacklog cuts a link whose other end has stopped reading.
	maxBacklog   = 2 * MaxMessage
	writeTimeout = 30 * time.Second
)

// Link sends messages in order without ever blocking the sender, so that a state machine can use it under its lock.
type Link struct {
	stream mesh.Stream

	mu        sync.Mutex
	backlog   []byte
	lingering *time.Timer
	closing   bool
	wake      chan struct{}
	done      chan struct{}
}

// NewLink starts the link's writer, which runs until Close or Cut.
func NewLink(s mesh.Stream) *Link {
	l := &Link{stream: s, wake: make(chan struct{}, 1), done: make(chan struct{})}
	go l.write()
	return l
}

// Send queues a message, and sends all that is queued. A nil link drops it.
func (l *Link) Send(message proto.Message) {
	if l != nil {
		l.queue(message, false)
		l.rouse()
	}
}

// SendSoon queues a message, to go within Linger.
func (l *Link) SendSoon(message proto.Message) {
	if l != nil {
		l.queue(message, true)
	}
}

func (l *Link) queue(message proto.Message, linger bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closing {
		return
	}
	framed, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(binary.AppendUvarint(l.backlog, uint64(proto.Size(message))), message)
	if l.backlog = framed; err != nil || len(framed) > maxBacklog {
		l.backlog, l.closing = nil, true
		l.rouse()
	} else if linger && l.lingering == nil {
		l.lingering = time.AfterFunc(Linger, l.rouse)
	}
}

func (l *Link) rouse() {
	routine.Wake(l.wake)
}

// Close sends what is queued and then closes the stream. It does not wait.
func (l *Link) Close() {
	if l != nil {
		l.mu.Lock()
		l.closing = true
		l.mu.Unlock()
		l.rouse()
	}
}

// Cut closes the stream at once, and waits for the writer.
func (l *Link) Cut() {
	l.Close()
	l.stream.Close()
	<-l.done
}

func (l *Link) write() {
	defer close(l.done)
	defer l.stream.Close()
	var batch []byte
	for range l.wake {
		if cap(batch) > MaxSmallMessage {
			batch = nil
		}
		l.mu.Lock()
		batch, l.backlog = l.backlog, batch[:0]
		closing := l.closing
		if l.lingering != nil {
			l.lingering.Stop()
			l.lingering = nil
		}
		l.mu.Unlock()
		var err error
		if len(batch) > 0 {
			_ = l.stream.SetWriteDeadline(time.Now().Add(writeTimeout))
			_, err = l.stream.Write(batch)
		}
		if err != nil || closing {
			l.Close()
			return
		}
	}
}

type messagePointer[M any] interface {
	*M
	proto.Message
}

// Listen hands each message to handle, until the stream fails or is silent for
// too long (0: no limit). Last is set when no further message is already at hand.
func Listen[M any, P messagePointer[M]](l *Link, limit int, silence time.Duration, handle func(message P, last bool)) error {
	stream := l.stream
	if silence > 0 {
		stream = patient{Stream: stream, within: silence}
	}
	for reader := bufio.NewReader(stream); ; {
		message := P(new(M))
		if err := mesh.Receive(reader, message, limit); err != nil {
			return err
		}
		handle(message, reader.Buffered() == 0)
	}
}

// ReceiveFirst reads the first message back on a stream that this peer opened.
func ReceiveFirst(s mesh.Stream, message proto.Message, limit int) error {
	_ = s.SetReadDeadline(time.Now().Add(OpenTimeout))
	defer s.SetReadDeadline(time.Time{}) //nolint:errcheck // a broken stream shows at its next read
	return mesh.Receive(s, message, limit)
}

// patient is a stream on which each read and write must make progress within a time, however long the whole takes.
type patient struct {
	mesh.Stream
	within time.Duration
}

func (p patient) Read(b []byte) (int, error) {
	_ = p.SetReadDeadline(time.Now().Add(p.within))
	return p.Stream.Read(b)
}

func (p patient) Write(b []byte) (int, error) {
	_ = p.SetWriteDeadline(time.Now().Add(p.within))
	return p.Stream.Write(b)
}

// Transfer wraps a stream so that a read or write fails after a minute without progress, however long the whole takes.
func Transfer(s mesh.Stream) io.ReadWriter { return patient{Stream: s, within: time.Minute} }
