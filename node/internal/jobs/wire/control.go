package wire

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/rpc"
)

const (
	// HeartbeatEvery lets a caller tell a quiet job from a dead peer.
	HeartbeatEvery = time.Second
	// Silence is how long a peer that sends heartbeats may say nothing before it is taken for frozen.
	Silence = 5 * HeartbeatEvery
	// FirstReleaseSilence is the same for a peer of the first release, whose only heartbeats are the summaries of a Follow.
	FirstReleaseSilence = 20 * time.Second
)

// Control is a user's call about a job.
var Control = rpc.Method[*Request, *Reply]{Protocol: ControlProtocol, Codec: controlCodec{}, MaxFrame: MaxMessage, Uploads: true}

// WarmUp has protobuf learn the messages of a run in the background. It does that at the first
// use of each, which takes a process that makes one call a tenth of its time.
var WarmUp = sync.OnceFunc(func() {
	go func() {
		proto.Size(&Request{Kind: &Request_Draft{Draft: &Draft{Job: &Job{Tasks: []*Task{{}}}}}, Annex: &Annex{}})
		proto.Size(&Reply{Kind: &Reply_Subtask{Subtask: &Subtask{}}})
	}()
})

type controlCodec struct{}

func (controlCodec) EncodeRequest(request *Request) ([]byte, error) { return proto.Marshal(request) }

func (controlCodec) DecodeRequest(frame []byte) (*Request, error) {
	request := &Request{}
	return request, proto.Unmarshal(frame, request)
}

func (controlCodec) EncodeReply(reply *Reply) ([]byte, error) { return proto.Marshal(reply) }

func (controlCodec) EncodeEnd(err error) ([]byte, error) {
	if err == nil {
		return proto.Marshal(&Reply{Kind: &Reply_Done{}})
	}
	return proto.Marshal(&Reply{Kind: &Reply_Fault{Fault: faultOf(err)}})
}

func (controlCodec) DecodeReply(frame []byte) (*Reply, bool, error) {
	reply := &Reply{}
	if err := proto.Unmarshal(frame, reply); err != nil {
		return nil, false, &rpc.BrokenError{Cause: err}
	}
	switch kind := reply.GetKind().(type) {
	case *Reply_Fault:
		return nil, false, kind.Fault
	case *Reply_Done:
		return nil, false, nil
	}
	return reply, true, nil
}

// Faultf makes an error whose kind survives the wire.
func Faultf(kind Fault_Kind, format string, args ...any) *Fault {
	return &Fault{Kind: kind, Text: fmt.Sprintf(format, args...)}
}

func (x *Fault) Error() string { return x.GetText() }

var faultKinds = map[Fault_Kind]error{
	Fault_INVALID: rpc.ErrInvalid, Fault_NO_MACHINE: rpc.ErrNoMachine,
	Fault_UNREACHABLE: rpc.ErrUnreachable, Fault_LEADERLESS: rpc.ErrUnreachable, Fault_UPLOAD_CUT: rpc.ErrUnreachable,
}

// Unwrap returns the fault's kind, or nil.
func (x *Fault) Unwrap() error { return faultKinds[x.GetKind()] }

// IsLeaderless reports whether the request that met an error may succeed if it is made again.
func IsLeaderless(err error) bool {
	fault, _ := errors.AsType[*Fault](err)
	return fault.GetKind() == Fault_LEADERLESS
}

func faultOf(err error) *Fault {
	if fault, ok := errors.AsType[*Fault](err); ok {
		return fault
	}
	for _, kind := range []Fault_Kind{Fault_INVALID, Fault_UNREACHABLE, Fault_NO_MACHINE} {
		if errors.Is(err, faultKinds[kind]) {
			return Faultf(kind, "%v", err)
		}
	}
	return Faultf(Fault_OTHER, "%v", err)
}

// KeeperPeers lists the peers that hold the job's record.
func (s *Summary) KeeperPeers() (peers []*Peer) {
	for _, keeper := range s.GetKeepers() {
		peers = append(peers, keeper.GetPeer())
	}
	return peers
}

// Exchange is one call about a job.
type Exchange = rpc.Exchange[*Reply]

// An Asker makes a call, and hands over each reply, heartbeats included.
type Asker func(ctx context.Context, request *Request, handle func(*Exchange, *Reply) error) error

// Subtasks returns a job's summary and each of its subtasks.
func (ask Asker) Subtasks(ctx context.Context, id string) (summary *Summary, subtasks []*Subtask, err error) {
	err = ask(ctx, &Request{Job: id, Kind: &Request_Status{Status: &Status{Subtasks: true}}}, func(_ *Exchange, reply *Reply) error {
		switch kind := reply.GetKind().(type) {
		case *Reply_Subtask:
			subtasks = append(subtasks, kind.Subtask)
		case *Reply_Summary:
			summary = kind.Summary
		}
		return nil
	})
	return summary, subtasks, err
}
