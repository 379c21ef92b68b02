package mesh

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
)

// MaxOpeningBytes bounds the memory of the large first messages that a peer reads at once. No handler has checked their
// senders yet, so without it any peer could use up this one's memory.
const MaxOpeningBytes = 128 << 20

// ReceiveOpening is ReadOpening for a protobuf message.
func (m *Mesh) ReceiveOpening(s Stream, message proto.Message, limit int, timeout time.Duration) error {
	var malformed error
	if err := m.ReadOpening(s, limit, timeout, func(frame []byte) { malformed = proto.Unmarshal(frame, message) }); err != nil {
		return err
	}
	return malformed
}

// ReadOpening reads the frame with which another peer's stream begins. A large one waits its turn,
// which lasts until decode returns. The whole must arrive within timeout.
func (m *Mesh) ReadOpening(s Stream, limit int, timeout time.Duration, decode func(frame []byte)) error {
	_ = s.SetReadDeadline(time.Now().Add(timeout))
	defer s.SetReadDeadline(time.Time{}) //nolint:errcheck // a broken stream shows at its next read
	size, err := readSize(s, limit)
	if _, tooBig := errors.AsType[*SizeError](err); tooBig {
		m.Refused(senderOn(s), limit, "bytes in the first message of a stream")
	}
	if err != nil {
		return err
	}
	if size > largeCall {
		ctx, cancel := context.WithTimeout(m.ctx, timeout)
		defer cancel()
		if err := m.openings.Acquire(ctx, int64(size)); err != nil {
			return err
		}
		defer m.openings.Release(int64(size))
	}
	body, err := readBody(s, size)
	if err == nil {
		decode(body)
	}
	return err
}

// senderOn returns no ID for a stream from this peer itself.
func senderOn(s Stream) peer.ID {
	if remote, ok := s.(network.Stream); ok {
		return remote.Conn().RemotePeer()
	}
	return ""
}
