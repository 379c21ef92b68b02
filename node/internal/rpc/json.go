package rpc

import (
	"encoding/json"
	"errors"

	"github.com/libp2p/go-libp2p/core/protocol"
)

// maxJSON holds the answer to a query that 100,000 peers match.
const maxJSON = 256 << 20

// JSON returns a method whose frames are JSON. A success has no frame at its end.
func JSON[Request, Reply any](id protocol.ID) Method[Request, Reply] {
	return Method[Request, Reply]{Protocol: id, Codec: jsonCodec[Request, Reply]{}, MaxFrame: maxJSON}
}

type jsonCodec[Request, Reply any] struct{}

type jsonReply[Reply any] struct {
	Response Reply      `json:"response"`
	Error    *jsonError `json:"error,omitempty"`
}

type jsonError struct {
	Text        string `json:"text"`
	Invalid     bool   `json:"invalid,omitempty"`
	Unreachable bool   `json:"unreachable,omitempty"`
}

func (jsonCodec[Request, Reply]) EncodeRequest(request Request) ([]byte, error) {
	return json.Marshal(request)
}

func (jsonCodec[Request, Reply]) DecodeRequest(frame []byte) (request Request, err error) {
	err = json.Unmarshal(frame, &request)
	return request, err
}

func (jsonCodec[Request, Reply]) EncodeReply(reply Reply) ([]byte, error) {
	return json.Marshal(jsonReply[Reply]{Response: reply})
}

func (jsonCodec[Request, Reply]) EncodeEnd(err error) ([]byte, error) {
	if err == nil {
		return nil, nil
	}
	return json.Marshal(jsonReply[Reply]{Error: &jsonError{Text: err.Error(), Invalid: errors.Is(err, ErrInvalid), Unreachable: errors.Is(err, ErrUnreachable)}})
}

func (jsonCodec[Request, Reply]) DecodeReply(frame []byte) (reply Reply, more bool, err error) {
	var decoded jsonReply[Reply]
	if err := json.Unmarshal(frame, &decoded); err != nil {
		return reply, false, &BrokenError{err}
	}
	if decoded.Error == nil {
		return decoded.Response, true, nil
	}
	switch err = errors.New(decoded.Error.Text); {
	case decoded.Error.Invalid:
		err = WithKind(ErrInvalid, err)
	case decoded.Error.Unreachable:
		err = WithKind(ErrUnreachable, err)
	}
	return reply, false, err
}
