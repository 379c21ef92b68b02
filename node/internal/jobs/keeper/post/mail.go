package post

import (
	"bufio"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

const (
	// maxWaiting bounds the mail for a peer that has yet to be reached. Keepers send again what matters.
	maxWaiting = 2048
	// leastPacked is the smallest Raft message that is worth compressing.
	leastPacked = 512
	// idleOutbox is how long a stream stays open with nothing to send.
	idleOutbox = 30 * time.Second
	// flushPatience bounds the wait for the last mail of a peer that stops.
	flushPatience = 500 * time.Millisecond
	// maxEnvelope has room for a whole job, and for its chain of rosters.
	maxEnvelope = wire.MaxMessage + 2*wire.MaxSmallMessage
)

// outbox is the mail for one peer.
type outbox struct {
	to peer.ID
	// link is nil until the stream is open.
	link    *wire.Link
	waiting []*wire.Envelope
	idle    *time.Timer
	closed  chan struct{}
}

// Send never waits, and drops what cannot be delivered.
func (o *Office) Send(to *wire.Peer, envelope *wire.Envelope) {
	// Entries name the same few peers over and over.
	if raft := envelope.GetRaft(); len(raft) >= leastPacked {
		envelope.Raft, envelope.PackedRaft = nil, s2.Encode(nil, raft)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	id := peer.ID(to.GetId())
	box := o.outboxes[id]
	if box == nil {
		box = &outbox{to: id, closed: make(chan struct{})}
		if !o.scope.Go(func() { o.carry(to, box) }) {
			return
		}
		o.outboxes[id] = box
	}
	if box.link != nil {
		box.link.Send(envelope)
		box.idle.Reset(idleOutbox)
	} else if len(box.waiting) < maxWaiting {
		box.waiting = append(box.waiting, envelope)
	}
}

func (o *Office) carry(to *wire.Peer, box *outbox) {
	retire := func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.outboxes[box.to] == box {
			delete(o.outboxes, box.to)
		}
		box.link.Close()
	}
	defer close(box.closed)
	defer retire()
	stream, err := o.open(o.scope.Context(), to, &wire.KeepRequest{Kind: &wire.KeepRequest_Mail{}})
	if err != nil {
		return
	}
	link := wire.NewLink(stream)
	defer link.Cut()
	o.mu.Lock()
	for _, envelope := range box.waiting {
		link.Send(envelope)
	}
	box.link, box.waiting, box.idle = link, nil, time.AfterFunc(idleOutbox, retire)
	if o.closing {
		link.Close()
	}
	o.mu.Unlock()
	defer box.idle.Stop()
	// Nothing comes back, so the read ends with the stream.
	_, _ = stream.Read(make([]byte, 1))
}

func (o *Office) flushMail() {
	var closing []chan struct{}
	o.mu.Lock()
	for _, box := range o.outboxes {
		if box.link.Close(); box.link != nil || o.config.Peer.Mesh.Connected(box.to) {
			closing = append(closing, box.closed)
		}
	}
	o.closing = true
	o.mu.Unlock()
	patience := time.NewTimer(flushPatience)
	defer patience.Stop()
	for _, closed := range closing {
		select {
		case <-closed:
		case <-patience.C:
			return
		}
	}
}

// ServeMail hands each envelope to deliver, which reports whether it came from a keeper of its job. Until one has, only small ones are read.
func ServeMail(stream mesh.Stream, deliver func(*wire.Envelope) (fromKeeper bool)) {
	for mail, limit := bufio.NewReader(stream), 2*wire.MaxSmallMessage; ; {
		envelope := &wire.Envelope{}
		if mesh.Receive(mail, envelope, limit) != nil || !spec.IDPattern.MatchString(envelope.GetJob()) || !unpack(envelope, limit) {
			return
		}
		if deliver(envelope) {
			limit = maxEnvelope
		}
	}
}

// unpack has the limit of a frame, since a few bytes can stand for any size.
func unpack(envelope *wire.Envelope, limit int) (ok bool) {
	packed := envelope.GetPackedRaft()
	if len(packed) == 0 {
		return true
	}
	size, err := s2.DecodedLen(packed)
	if err == nil && size <= limit {
		envelope.PackedRaft = nil
		envelope.Raft, err = s2.Decode(nil, packed)
	}
	return err == nil && size <= limit
}
