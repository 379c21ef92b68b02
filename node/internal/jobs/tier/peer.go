// Package tier is what the three tiers of a job need from the peer that they run on.
package tier

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/federation"
	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/overlay"
)

// Tick is how often a tier with work in hand looks at the time.
const Tick = 200 * time.Millisecond

// notEntrusted ends a sentence about a peer.
const notEntrusted = "is neither a machine of the fleet nor a peer of the job's user"

// TakenByThisJob ends what a node says when it is busy only with the job that asks.
const TakenByThisJob = "is taken by this job"

// Peer is the local peer.
type Peer struct {
	Mesh *mesh.Mesh
	Name string
	// Takes reports whether the owner lets a submitter's work run or be managed here.
	Takes func(submitter peer.ID) bool
	// SandboxError, if set, is why Takes is false of all but the owner.
	SandboxError error
	// Users names the people behind the keys. It is nil in a fleet with no authority.
	Users Users
	// Apart gives each submitter but the Owner a view of the cache, as an authority does anyway.
	Apart bool
	Owner peer.ID
	// Lookup ends with its context.
	Lookup func(context.Context, overlay.Query) (overlay.Result, error)
	// Watch reports machines that come to fit a query, until its context ends.
	Watch func(context.Context, overlay.Query, func(overlay.Match))
	// Locate finds a peer that may have come back at other addresses.
	Locate  func(context.Context, peer.ID) (peer.AddrInfo, error)
	Tenders *federation.Service
	// Cache is the common view, which may have anybody's blobs. A job's are reached only through CacheOf.
	Cache *files.Cache
	Blobs *blobs.Exchange
	Log   *slog.Logger
}

var processStart = time.Now()

// Now is the monotonic time that the state machines are given. It may stand still while the machine is suspended.
func Now() time.Duration { return time.Since(processStart) }

// CheckJob checks a job that names a peer as its request manager.
func (p *Peer) CheckJob(from peer.ID, signed *wire.Signed, annex *wire.Annex) (*spec.Job, error) {
	j, _, err := p.CheckJobFromKeeper(from, signed, annex, nil)
	return j, err
}

// CheckJobFromKeeper checks a job that has been sent here, and that the sender may lead it. The job's Leader is then the sender.
func (p *Peer) CheckJobFromKeeper(from peer.ID, signed *wire.Signed, annex *wire.Annex, rosters []*wire.Signed) (*spec.Job, *spec.Roster, error) {
	// A stranger is turned away before its job costs anything to read.
	submitter, err := spec.Signer(signed)
	if err != nil {
		return nil, nil, err
	}
	if err := p.CheckTakes(submitter); err != nil {
		return nil, nil, err
	}
	j, err := spec.Open(signed, annex)
	if err != nil {
		return nil, nil, err
	}
	roster, err := p.CheckLeader(j, from, rosters)
	if err != nil {
		return nil, nil, err
	}
	if from != j.RequestManager {
		j = j.LedBy(from)
	}
	return j, roster, nil
}

// CheckLeader opens the rosters by which a peer claims to be a job's request manager.
func (p *Peer) CheckLeader(j *spec.Job, from peer.ID, rosters []*wire.Signed) (*spec.Roster, error) {
	if !p.Entrusts(from, j.Submitter) {
		return nil, errors.New("the sender " + notEntrusted)
	}
	roster, err := j.OpenRoster(rosters)
	if err == nil && !j.MayLead(roster, from) {
		return nil, errors.New("the job names another request manager, and the sender is none of its keepers")
	}
	return roster, err
}

// CheckTakes returns an error, with the remedy, if this peer takes no work from a submitter.
func (p *Peer) CheckTakes(submitter peer.ID) error {
	if p.Users != nil {
		if err := p.Users.Check(submitter); err != nil {
			return err
		}
	}
	if !p.Takes(submitter) {
		if p.SandboxError != nil {
			return errors.New("it " + lacksSandbox(p.SandboxError.Error()))
		}
		return errors.New("it takes no work from this submitter; start it with --allow " + submitter.String())
	}
	return nil
}

// Refuse answers the first message of a stream with the reason why not.
func (p *Peer) Refuse(s mesh.Stream, from peer.ID, err error) {
	p.Log.Debug("refused work", "from", from, "reason", err)
	_ = mesh.Send(wire.Transfer(s), &wire.Answer{Refusal: RefusalFor(err)})
}

// RefusalFor returns the reason that an error carries, or else makes it one of unwillingness.
func RefusalFor(err error) *wire.Waiting {
	if why, hasReason := errors.AsType[*wire.Waiting](err); hasReason {
		return why
	}
	return wire.Waitingf(wire.Waiting_UNWILLING, "%v", err)
}

// RefuseOversized refuses a first message that was too large, and names the limit. One that merely failed to arrive gets no
// answer: the request manager may take a refusal to mean that nothing of the job runs here, and move its work at once.
func (p *Peer) RefuseOversized(s mesh.Stream, from peer.ID, err error) {
	if _, oversized := errors.AsType[*mesh.SizeError](err); oversized {
		p.Refuse(s, from, err)
	}
}

// Open starts a stream with its first message. The stream is closed when ctx ends.
func (p *Peer) Open(ctx context.Context, to peer.AddrInfo, id protocol.ID, first proto.Message) (mesh.Stream, error) {
	return p.open(ctx, to, id, first, func() bool { return true })
}

// OpenFor is Open for a stream that gives a peer some part in a submitter's job. Whoever named that peer,
// it is sent nothing unless it is entrusted with the work. That is asked once it has connected, and so has shown its certificate.
func (p *Peer) OpenFor(ctx context.Context, submitter peer.ID, to peer.AddrInfo, id protocol.ID, first proto.Message) (mesh.Stream, error) {
	return p.open(ctx, to, id, first, func() bool { return p.Entrusts(to.ID, submitter) })
}

func (p *Peer) open(ctx context.Context, to peer.AddrInfo, id protocol.ID, first proto.Message, entrusted func() bool) (mesh.Stream, error) {
	dialling, cancel := context.WithTimeout(ctx, wire.OpenTimeout)
	defer cancel()
	opened, err := p.Mesh.Open(dialling, to, id)
	if err != nil {
		return nil, err
	}
	if !entrusted() {
		opened.Close()
		return nil, wire.Waitingf(wire.Waiting_UNWILLING, "it %s", notEntrusted)
	}
	s := boundStream{Stream: opened, unbind: context.AfterFunc(ctx, func() { opened.Close() })}
	if err := mesh.Send(wire.Transfer(s), first); err != nil {
		s.Close()
		return nil, err
	}
	_ = s.SetWriteDeadline(time.Time{})
	return s, nil
}

// CloseWithReader closes a stream once its reader, which says nothing more, has gone.
// Nothing else ends a write that waits for that reader.
func CloseWithReader(s mesh.Stream) {
	_ = s.SetReadDeadline(time.Time{})
	go func() {
		_, _ = s.Read(make([]byte, 1))
		s.Close()
	}()
}

type boundStream struct {
	mesh.Stream
	unbind func() bool
}

func (s boundStream) Close() error {
	s.unbind()
	return s.Stream.Close()
}

// Link opens a stream between tiers, as OpenFor does, and waits for its answer. A refusal is a *wire.Waiting.
func (p *Peer) Link(ctx context.Context, submitter peer.ID, to peer.AddrInfo, id protocol.ID, first proto.Message) (*wire.Link, *wire.Answer, error) {
	s, err := p.OpenFor(ctx, submitter, to, id, first)
	if err != nil {
		return nil, nil, err
	}
	answer := &wire.Answer{}
	if err = wire.ReceiveFirst(s, answer, wire.MaxSmallMessage); err == nil && answer.GetRefusal() != nil {
		err = answer.GetRefusal()
	}
	if err != nil {
		s.Close()
		return nil, nil, err
	}
	return wire.NewLink(s), answer, nil
}

// ForPeer leaves out the loopback addresses of about, unless they are told to a peer on this host.
func (p *Peer) ForPeer(to peer.ID, about *wire.Peer) *wire.Peer {
	info := about.AddrInfo()
	if to != p.Mesh.ID() && !p.Mesh.OnThisHost(to, false) {
		info.Addrs = slices.DeleteFunc(info.Addrs, mesh.IsLoopback)
	}
	told := wire.PackPeer(info)
	told.Name = about.GetName()
	return told
}
