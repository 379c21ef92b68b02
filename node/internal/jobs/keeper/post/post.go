// Package post carries what keepers say to one another. Between two peers there is one
// stream of pings and one of mail in each direction, whatever the number of jobs.
package post

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/executor/supervisor"
	"github.com/orthant/orthant/node/internal/jobs/keeper/pulse"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
)

// Now is the keepers' clock. It runs on while the machine is suspended, so a leader that wakes knows that it has been away.
func Now() time.Duration { return supervisor.SinceBoot.Now() }

// Config describes the peer that an Office serves.
type Config struct {
	Peer *tier.Peer
	// Changed is called when pulses or candidates may answer differently. It must not wait.
	Changed func()
}

// Office is one peer's end of those streams, and looks up candidates for its jobs. It is safe for concurrent use, and starts
// nothing until it is used.
type Office struct {
	config Config
	scope  *routine.Scope

	mu       sync.Mutex
	table    *pulse.Table
	review   *time.Timer
	watchers map[peer.ID]*watcher
	outboxes map[peer.ID]*outbox
	searches map[peer.ID]*search
	closing  bool
}

// New returns an office that runs until Close.
func New(config Config) *Office {
	return &Office{
		config: config, scope: routine.NewScope(), table: pulse.New(Now(), rand.Uint32()),
		watchers: map[peer.ID]*watcher{}, outboxes: map[peer.ID]*outbox{}, searches: map[peer.ID]*search{},
	}
}

// Close first gives the last mail, which may name a successor, a moment to arrive.
func (o *Office) Close() {
	o.flushMail()
	o.scope.Stop()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.review != nil {
		o.review.Stop()
	}
}

// OpenFor starts a stream to another keeper of a submitter's job, or to a candidate.
func (o *Office) OpenFor(ctx context.Context, submitter peer.ID, to *wire.Peer, request *wire.KeepRequest) (mesh.Stream, error) {
	return o.config.Peer.OpenFor(ctx, submitter, o.addressOf(to), wire.KeepProtocol, request)
}

// open starts a stream that all jobs share.
func (o *Office) open(ctx context.Context, to *wire.Peer, request *wire.KeepRequest) (mesh.Stream, error) {
	return o.config.Peer.Open(ctx, o.addressOf(to), wire.KeepProtocol, request)
}

// addressOf leaves out loopback addresses if there are others. A roster is read on many hosts, and on all but one they lead to the
// wrong peer.
func (o *Office) addressOf(p *wire.Peer) peer.AddrInfo {
	info := p.AddrInfo()
	o.mu.Lock()
	if w := o.watchers[info.ID]; w != nil && w.moved != nil {
		info.Addrs = slices.Clone(w.moved)
	}
	o.mu.Unlock()
	if slices.ContainsFunc(info.Addrs, func(addr ma.Multiaddr) bool { return !mesh.IsLoopback(addr) }) {
		info.Addrs = slices.DeleteFunc(info.Addrs, mesh.IsLoopback)
	}
	return info
}
