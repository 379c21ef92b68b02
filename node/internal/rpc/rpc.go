// Package rpc carries a user's calls to a peer: in memory, over the local socket, or from another peer.
//
// A call has a stream of its own. The client sends one request, the peer sends
// replies, and either gives up by closing the stream. Each is a frame, whose
// content a Codec decides.
package rpc

import (
	"github.com/libp2p/go-libp2p/core/protocol"
)

// Method is one kind of call.
type Method[Request, Reply any] struct {
	Protocol protocol.ID
	Codec    Codec[Request, Reply]
	// MaxFrame bounds a request, and each reply.
	MaxFrame int
	// Uploads means that the client may send more after its request. Otherwise that is thrown away.
	Uploads bool
}

// WithMaxFrame returns the method with another bound.
func (m Method[Request, Reply]) WithMaxFrame(bytes int) Method[Request, Reply] {
	m.MaxFrame = bytes
	return m
}

// Codec is the content of a method's frames.
type Codec[Request, Reply any] interface {
	EncodeRequest(Request) ([]byte, error)
	DecodeRequest([]byte) (Request, error)
	EncodeReply(Reply) ([]byte, error)
	// EncodeEnd makes the frame that follows the last reply, or nil for none. The error keeps its kind.
	EncodeEnd(error) ([]byte, error)
	// DecodeReply reads a reply or, if more is false, an end.
	DecodeReply([]byte) (reply Reply, more bool, err error)
}
