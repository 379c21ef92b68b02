package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
)

const (
	// headStart is how long the peers that have been asked are waited for: before more are asked, or once one has the job.
	headStart = 400 * time.Millisecond
	// maxAsking bounds the peers that are asked at once.
	maxAsking = 64
	// maxKnown bounds the peers that a query names.
	maxKnown = 64
)

// query says which jobs to look for.
type query struct {
	// prefix is the start of an ID. An empty one asks for every job.
	prefix string
	// job is the one that is sought, if this peer has it.
	job *spec.Job
	// known are asked first, and believed, since the owner or a holder of the job named them. Via is one of them, or nil.
	known []*wire.Peer
	via   *wire.Peer
	// onlyKnown leaves the rest of the fleet alone.
	onlyKnown bool
	except    []peer.ID
}

// search is a query in progress. It asks ever wider circles of peers, without waiting for the slow ones of the last.
type search struct {
	*server
	query
	findings
	believed func(peer.ID) bool

	running sync.WaitGroup
	turns   chan struct{}
	answers chan answer
	circles chan circle

	asked map[peer.ID]bool
	// awaited are the peers that have not answered yet.
	awaited map[peer.ID]bool
	// next is the lookup that finds the next circle, or nil if there is none.
	next    *overlay.Query
	looking bool
}

type answer struct {
	from      *wire.Peer
	sightings []sighting
	err       error
}

type circle struct {
	overlay.Result
	err error
}

func (s *server) search(ctx context.Context, q query) findings {
	r := &search{
		server: s, query: q, believed: s.believes(q.job),
		turns: make(chan struct{}, maxAsking), answers: make(chan answer), circles: make(chan circle),
		asked: map[peer.ID]bool{s.peer.Mesh.ID(): true}, awaited: map[peer.ID]bool{},
	}
	for _, id := range q.except {
		r.asked[id] = true
	}
	if members, trusted := s.config.Trust(); !q.onlyKnown && (members || len(trusted) > 1 || q.job != nil) {
		r.next = &overlay.Query{Count: spec.FirstCircle, ByCapacity: true, Hurry: true, Submitter: overlay.ID(s.signer().ID), OffDutyToo: true}
	}
	defer r.running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.known = q.known[:min(len(q.known), maxKnown)]
	for _, known := range r.known {
		r.ask(ctx, known, wire.OpenTimeout)
	}
	r.run(ctx)
	for _, known := range r.known {
		if r.awaited[peer.ID(known.GetId())] {
			r.take(answer{from: known, err: errNoAnswer})
		}
	}
	r.silent = max(r.silent+len(r.awaited), r.unreached)
	return r.findings
}

func (r *search) run(ctx context.Context) {
	var settle <-chan time.Time
	for widen := time.After(headStart); ; {
		if len(r.awaited) == 0 && !r.widen(ctx) {
			return
		}
		select {
		case <-widen:
			r.widen(ctx)
		case found := <-r.circles:
			r.enter(ctx, found)
			widen = time.After(headStart)
		case a := <-r.answers:
			if r.take(a); r.exact() && slices.ContainsFunc(a.sightings, sighting.GetLeads) {
				return
			}
		case <-settle:
			return
		case <-ctx.Done():
			if r.looking || r.next != nil {
				r.unreached = max(r.unreached, 1)
			}
			return
		}
		if settle == nil && r.enough() {
			settle = time.After(headStart)
		}
	}
}

func (r *search) exact() bool { return spec.IDPattern.MatchString(r.prefix) }

// enough reports whether more circles could change nothing. Part of an ID may fit another job too, so all who answer promptly are asked.
func (r *search) enough() bool {
	return len(r.seen) > 0 && r.prefix != "" && (r.exact() || r.next == nil || !r.next.Hurry)
}

// widen reports whether another circle is being looked up.
func (r *search) widen(ctx context.Context) bool {
	if r.next == nil || r.enough() {
		return false
	}
	if lookup := *r.next; !r.looking {
		r.looking = true
		r.running.Go(func() {
			result, err := r.peer.Lookup(ctx, lookup)
			deliver(ctx, r.circles, circle{result, cmp.Or(err, result.Err)})
		})
	}
	return true
}

func deliver[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}

func (r *search) enter(ctx context.Context, found circle) {
	for _, match := range found.Matches {
		if match.Edition >= wire.EditionKeeps && r.believed(peer.ID(match.Contact.ID)) {
			r.ask(ctx, tier.PeerOf(match), dialPatience)
		}
	}
	last := r.next
	r.looking, r.lookupFailure, r.unreached = false, found.err, 0
	if !found.Complete {
		r.unreached = max(found.Silent, 1)
	}
	r.next = nextCircle(*last, found)
}

// nextCircle is four times as wide. Only the last waits for slow peers, and only if the others missed some.
func nextCircle(last overlay.Query, found circle) *overlay.Query {
	switch {
	case found.err != nil || !last.Hurry:
		return nil
	case last.Submitter != "" || len(found.Matches) >= last.Count:
		// A peer that takes no new work from the user, as while it drains, may still hold the job.
		return &overlay.Query{Count: 4 * last.Count, ByCapacity: true, Hurry: true}
	case !found.Complete:
		return &overlay.Query{ByCapacity: true}
	}
	return nil
}

func (r *search) ask(ctx context.Context, to *wire.Peer, patience time.Duration) {
	id := peer.ID(to.GetId())
	if r.asked[id] {
		return
	}
	r.asked[id], r.awaited[id] = true, true
	r.running.Go(func() {
		select {
		case r.turns <- struct{}{}:
			defer func() { <-r.turns }()
			sightings, err := r.glanceAt(ctx, to, r.prefix, patience)
			if ctx.Err() == nil {
				deliver(ctx, r.answers, r.judge(answer{to, sightings, err}))
			}
		case <-ctx.Done():
		}
	})
}

// judge drops what is not the job sought. The peer that a job was handed to may be too old to be glanced at, and is then asked outright.
func (r *search) judge(a answer) answer {
	if _, said := errors.AsType[*wire.Fault](a.err); said && a.from == r.via {
		held := &wire.Sighting{Summary: &wire.Summary{Id: r.prefix}, Leads: len(r.known) == 1}
		return answer{from: a.from, sightings: []sighting{{held, holder{Peer: a.from, firstRelease: true}}}}
	}
	a.sightings = slices.DeleteFunc(a.sightings, func(s sighting) bool {
		return !startsID(r.prefix, s.GetSummary().GetId()) || r.hides(s.GetSummary()) ||
			!r.peer.Entrusts(peer.ID(a.from.GetId()), peer.ID(s.GetSummary().GetSubmitter())) ||
			r.job != nil && peer.ID(s.GetSummary().GetSubmitter()) != r.job.Submitter
	})
	return a
}

func (r *search) take(a answer) {
	delete(r.awaited, peer.ID(a.from.GetId()))
	r.seen = append(r.seen, a.sightings...)
	// A peer that refuses has nothing that the user may see.
	if fault, _ := errors.AsType[*wire.Fault](a.err); a.err == nil || fault.GetKind() == wire.Fault_NO_MACHINE {
		return
	}
	if r.silent++; slices.Contains(r.known, a.from) && (r.lost == nil || a.from == r.via) {
		r.lost = unreached(a.from, a.err)
	}
}
