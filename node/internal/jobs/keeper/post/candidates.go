package post

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/orthant/orthant/node/internal/jobs/keeper"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/overlay"
)

const (
	// A lookup is repeated for as long as a job lacks keepers, less often while it finds the same.
	firstSearchPause = time.Second
	lastSearchPause  = 15 * time.Second
	// mostCandidates ends the widening in a fleet that is nearly all desktops.
	mostCandidates = 4 * spec.FirstCircle
	siteLabel      = "site"
)

// search looks for peers that would keep one submitter's jobs, on behalf of all of those.
type search struct {
	jobs       int
	candidates []keeper.Candidate
	known      bool
	// foundAt is when the last lookup ended. One that is too old is not shown to a job that has just begun to look.
	foundAt time.Duration
	hurry   chan struct{}
}

// Seek says that one more of a submitter's jobs wants candidates, or one fewer. Lookups go on while any does.
func (o *Office) Seek(submitter peer.ID, wanted bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := o.searches[submitter]
	if !wanted {
		s.jobs--
		return
	}
	if s == nil {
		s = &search{hurry: make(chan struct{}, 1)}
		o.searches[submitter] = s
		o.scope.Go(func() { o.search(submitter, s) })
	}
	if s.jobs++; s.known && Now()-s.foundAt > firstSearchPause {
		s.known = false
		routine.Wake(s.hurry)
	}
}

// Candidates returns what the last lookup for a submitter found.
func (o *Office) Candidates(submitter peer.ID) (candidates []keeper.Candidate, known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if s := o.searches[submitter]; s != nil {
		return s.candidates, s.known
	}
	return nil, false
}

func (o *Office) search(submitter peer.ID, s *search) {
	ctx := o.scope.Context()
	samePeer := func(a, b keeper.Candidate) bool {
		return a.Peer.GetId() == b.Peer.GetId() && slices.Equal(a.Peer.GetAddrs(), b.Peer.GetAddrs())
	}
	for pause := firstSearchPause; ; pause = min(2*pause, lastSearchPause) {
		found := o.lookUp(ctx, submitter)
		o.mu.Lock()
		differs := !slices.EqualFunc(found, s.candidates, samePeer)
		changed := differs || !s.known
		s.candidates, s.known, s.foundAt = found, true, Now()
		o.mu.Unlock()
		if differs {
			pause = firstSearchPause
		}
		if changed {
			o.config.Changed()
		}
		select {
		case <-ctx.Done():
			return
		case <-s.hurry:
		case <-time.After(pause):
		}
		if o.endIfUnwanted(submitter, s) {
			return
		}
	}
}

func (o *Office) endIfUnwanted(submitter peer.ID, s *search) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if s.jobs == 0 {
		delete(o.searches, submitter)
	}
	return s.jobs == 0
}

// lookUp widens until it has enough peers that are new enough and are no desktops, or all of them.
func (o *Office) lookUp(ctx context.Context, submitter peer.ID) (candidates []keeper.Candidate) {
	for count := spec.FirstCircle; ; count *= 4 {
		// A lookup that fails finds nobody, and is repeated.
		result, _ := o.config.Peer.Lookup(ctx, overlay.Query{Count: count, ByCapacity: true, Submitter: overlay.ID(submitter)})
		candidates = nil
		desktops := 0
		for _, match := range result.Matches {
			if p := tier.PeerOf(match); match.Edition >= wire.EditionKeeps && o.config.Peer.Entrusts(peer.ID(p.GetId()), submitter) {
				candidates = append(candidates, keeper.Candidate{Peer: p, Site: match.Machine.Labels[siteLabel], Host: hostOf(p), WhenIdle: tier.WhenIdle(match.Machine)})
				if tier.WhenIdle(match.Machine) {
					desktops++
				}
			}
		}
		if len(candidates)-desktops >= 2*spec.MaxKeepers || len(candidates) >= mostCandidates || len(result.Matches) < count {
			slices.SortFunc(candidates, func(a, b keeper.Candidate) int { return strings.Compare(a.Peer.GetId(), b.Peer.GetId()) })
			return candidates
		}
	}
}

// hostOf is a peer's first address that is not loopback, or empty.
func hostOf(p *wire.Peer) string {
	for _, addr := range p.AddrInfo().Addrs {
		if ip, err := manet.ToIP(addr); err == nil && !mesh.IsLoopback(addr) {
			return ip.String()
		}
	}
	return ""
}
