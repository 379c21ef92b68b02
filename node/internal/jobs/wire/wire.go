// Package wire holds the messages of the job protocols, and the link that carries them.
package wire

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/scheduler/job"
)

// The job protocols. The higher tier always makes the connection, so a request manager need not be dialable.
const (
	ControlProtocol protocol.ID = "/orthant/jobs/1"
	ManageProtocol  protocol.ID = "/orthant/manage/1"
	WorkProtocol    protocol.ID = "/orthant/work/1"
	LeaseProtocol   protocol.ID = "/orthant/lease/1"
	FilesProtocol   protocol.ID = "/orthant/files/1"
	KeepProtocol    protocol.ID = "/orthant/keep/1"
	BlobsProtocol   protocol.ID = "/orthant/blobs/1"
	UsageProtocol   protocol.ID = "/orthant/usage/1"
)

// Edition is the newest format of a signed job that this release reads. Peers advertise it, and it
// also stands for the optional messages that came with that format. The first release advertises 0.
const Edition = 4

// The first editions that understand some optional messages.
const (
	// EditionHalts nodes obey Halt and Hold.
	EditionHalts = 2
	// EditionSteers service managers obey Avoid and SetAside.
	EditionSteers = 2
	// EditionKeeps peers can keep a job, serve any of its keepers, and pause commands.
	EditionKeeps = 2
	// EditionBlobs peers fetch files from one another, and resume a transfer.
	EditionBlobs = 3
	// EditionUsers peers know of named users and their shares, and run commands in images.
	EditionUsers = 4
)

const (
	// MaxJobSize bounds the encoded job: its commands, items and list of inputs.
	MaxJobSize = 32 << 20
	// MaxMessage bounds a message that may hold a job, or an entry for each subtask.
	MaxMessage = MaxJobSize + 1<<20
	// MaxSmallMessage bounds every other message.
	MaxSmallMessage = 1 << 20
	// MaxInlineOutput is the most output that travels inside a result.
	MaxInlineOutput = 8 << 10
	// ChunkSize is how much of a stream of output goes in one message.
	ChunkSize = 64 << 10

	maxText  = 1024
	maxAddrs = 32
)

// DamagedCause begins the cause of a subtask whose output could not be read back.
const DamagedCause = "its stored result is damaged"

// Clip bounds a peer's words before they are kept.
func Clip(text string) string {
	if len(text) > maxText {
		text = text[:maxText] + "…"
	}
	return strings.ToValidUTF8(text, "?")
}

// PackAttempts encodes a list of attempts.
func PackAttempts(attempts []job.Attempt) *Attempts {
	packed := &Attempts{Subtasks: make([]uint32, len(attempts)), Numbers: make([]uint32, len(attempts))}
	for i, a := range attempts {
		packed.Subtasks[i], packed.Numbers[i] = uint32(a.Subtask), uint32(a.Number)
	}
	return packed
}

// PackOrder encodes a manager's message to a node.
func PackOrder(order job.Order) *Order {
	packed := &Order{
		Start: PackAttempts(order.Start), Release: uint32(order.Release), Want: uint32(order.Want),
		FillsGaps: order.FillsGaps, Passable: order.Passable, ToGoNanos: int64(order.ToGo),
	}
	for _, takes := range order.Takes {
		packed.TakesNanos = append(packed.TakesNanos, int64(takes))
	}
	return packed
}

// Unpack decodes a manager's message to a node.
func (x *Order) Unpack() job.Order {
	order := job.Order{
		Start: x.GetStart().Unpack(), Release: int(x.GetRelease()), Want: int(x.GetWant()),
		FillsGaps: x.GetFillsGaps(), Passable: x.GetPassable(), ToGo: time.Duration(x.GetToGoNanos()),
	}
	for _, nanos := range x.GetTakesNanos() {
		order.Takes = append(order.Takes, time.Duration(nanos))
	}
	return order
}

// Unpack decodes a list of attempts.
func (x *Attempts) Unpack() []job.Attempt {
	attempts := make([]job.Attempt, min(len(x.GetSubtasks()), len(x.GetNumbers())))
	for i := range attempts {
		attempts[i] = job.Attempt{Subtask: int(x.Subtasks[i]), Number: int(x.Numbers[i])}
	}
	return attempts
}

// PackAttempt encodes an attempt.
func PackAttempt(a job.Attempt) *Attempt {
	return &Attempt{Subtask: uint32(a.Subtask), Number: uint32(a.Number)}
}

// Unpack decodes an attempt.
func (x *Attempt) Unpack() job.Attempt {
	return job.Attempt{Subtask: int(x.GetSubtask()), Number: int(x.GetNumber())}
}

// PackNodes encodes a list of peers.
func PackNodes(ids []job.Peer) *Nodes {
	packed := &Nodes{}
	for _, id := range ids {
		packed.Ids = append(packed.Ids, string(id))
	}
	return packed
}

// Unpack decodes at most limit peers.
func (x *Nodes) Unpack(limit int) (ids []job.Peer) {
	for _, id := range x.GetIds()[:min(len(x.GetIds()), limit)] {
		ids = append(ids, job.Peer(id))
	}
	return ids
}

// PackLimits encodes the most work that each node may be given.
func PackLimits(mostWork map[job.Peer]float64) *Limits {
	packed := &Limits{MostWork: map[string]float64{}}
	for id, work := range mostWork {
		packed.MostWork[string(id)] = work
	}
	return packed
}

// Unpack is the inverse of PackLimits.
func (x *Limits) Unpack() map[job.Peer]float64 {
	mostWork := map[job.Peer]float64{}
	for id, work := range x.GetMostWork() {
		mostWork[job.Peer(id)] = work
	}
	return mostWork
}

// Advance moves past a piece of output, starting afresh if it is another attempt's.
func (x *Position) Advance(output *Output) {
	if x.GetAttempt().Unpack() != output.GetAttempt().Unpack() {
		x.Attempt, x.Stdout, x.Stderr = output.GetAttempt(), 0, 0
	}
	if output.GetStderr() {
		x.Stderr += int64(len(output.GetData()))
	} else {
		x.Stdout += int64(len(output.GetData()))
	}
}

// AddrInfo returns where to dial the peer, leaving out addresses that do not parse.
func (x *Peer) AddrInfo() peer.AddrInfo {
	info := peer.AddrInfo{ID: peer.ID(x.GetId())}
	for _, raw := range x.GetAddrs()[:min(len(x.GetAddrs()), maxAddrs)] {
		if addr, err := ma.NewMultiaddrBytes([]byte(raw)); err == nil {
			info.Addrs = append(info.Addrs, addr)
		}
	}
	return info
}

// PackPeer encodes where to dial a peer.
func PackPeer(info peer.AddrInfo) *Peer {
	packed := &Peer{Id: string(info.ID)}
	for _, addr := range info.Addrs {
		packed.Addrs = append(packed.Addrs, string(addr.Bytes()))
	}
	return packed
}

// Label names the peer for people.
func (x *Peer) Label() string {
	if x.GetName() != "" {
		return x.GetName()
	}
	return peer.ID(x.GetId()).String()
}

// Waitingf makes a reason with its detail.
func Waitingf(reason Waiting_Reason, format string, args ...any) *Waiting {
	return &Waiting{Reason: reason, Detail: Clip(fmt.Sprintf(format, args...))}
}

// About puts a peer's name before what it said.
func (x *Waiting) About(who *Peer) *Waiting {
	about := Waitingf(x.GetReason(), "%s: %s", who.Label(), x.GetDetail())
	about.OffDuty = x.GetOffDuty()
	return about
}

// OffDuty is the reason that a machine gives when it takes no work for now, and is expected back.
func OffDuty(detail string) *Waiting {
	return &Waiting{Reason: Waiting_UNWILLING, Detail: Clip(detail), OffDuty: true}
}

func (x *Waiting) Error() string { return x.GetDetail() }

// WaitingFor turns the failure of a stream into a reason. A peer's own refusal stands as it is.
func WaitingFor(err error) *Waiting {
	if why, refused := errors.AsType[*Waiting](err); refused {
		return why
	}
	return Waitingf(Waiting_UNREACHABLE, "%v", err)
}

// Ended reports whether nothing more will happen in this state.
func (x State) Ended() bool { return x >= State_DONE }
