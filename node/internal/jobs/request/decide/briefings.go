package decide

import (
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// maxHolders is how many nodes are named for one product, besides this peer.
const maxHolders = 3

// heardOfProducts takes the messages of a node that fetches or keeps products.
func (s *NodeSession) heardOfProducts(message *wire.FromNode) {
	r := s.run
	if r.pipeline == nil {
		return
	}
	switch kind := message.GetKind().(type) {
	case *wire.FromNode_NeedsBriefing:
		s.node.send(&wire.ToNode{Kind: &wire.ToNode_Briefing{Briefing: s.brief(kind.NeedsBriefing.Unpack())}})
	case *wire.FromNode_NeedsCatalogue:
		s.node.send(&wire.ToNode{Kind: &wire.ToNode_Catalogue{Catalogue: r.catalogue(kind.NeedsCatalogue)}})
	case *wire.FromNode_Lacks:
		kind.Lacks.Each(r.job.Subtasks, func(subtask int, product *wire.Product) { r.lacks(s.node.id, subtask, product) })
		r.recheckAllProducts()
	case *wire.FromNode_Unfetched:
		r.unfetched(kind.Unfetched)
	case *wire.FromNode_Saving:
		s.saving(kind.Saving)
	}
}

// brief says what an attempt starts with. That is decided only now, since holders come and go while it waits for a slot.
func (s *NodeSession) brief(a job.Attempt) *wire.Briefing {
	r, briefing := s.run, &wire.Briefing{Attempt: wire.PackAttempt(a), Unavailable: true}
	if !r.runsOn(s.node.id, a) || r.whyNeverStarts(a.Subtask) != "" {
		return briefing
	}
	if _, waits := r.awaitedBy(a.Subtask); waits || r.availabilityOf(a.Subtask) != (availability{}) {
		return briefing
	}
	briefing.Unavailable, briefing.Checkpoint = false, r.checkpointOf(a.Subtask)
	if g := r.job.GroupOf(a.Subtask); g.TakesProducts() {
		if briefing.Basis = r.pipeline.bases.Of(a.Subtask); g.Source != spec.NoGroup {
			briefing.Source = r.sourceOf(r.job.Counterpart(a.Subtask, g.Source))
		}
		for _, awaited := range g.Awaited {
			briefing.Versions = append(briefing.Versions, r.pipeline.bases.Version(awaited))
		}
	}
	return briefing
}

// sourceOf returns nil for a subtask that left no files.
func (r *run) sourceOf(s int) *wire.Source {
	source, holders := &wire.Source{Subtask: uint32(s), Product: r.m.latest(s).Line().Product}, r.holdersOf(s)
	if source.GetProduct() == nil {
		return nil
	}
	for _, n := range holders[:min(len(holders), maxHolders)] {
		source.Holders = append(source.Holders, n.peer)
	}
	if a, archived := r.archiveOf(s); archived {
		r.fleet.Offer(source.GetProduct(), a)
		source.Holders = append(source.Holders, r.m.config.Self)
	}
	return source
}

// catalogue has no version if the task's products cannot be had now.
func (r *run) catalogue(asked *wire.Catalogue) *wire.Catalogue {
	page := &wire.Catalogue{Group: asked.GetGroup(), First: asked.GetFirst()}
	group, next := int(asked.GetGroup()), int(asked.GetFirst())
	if group < 0 || group >= len(r.job.Groups) || !r.job.Groups[group].Holds(next) || !r.succeeded(group) || r.obtainAll(group) != (availability{}) {
		return page
	}
	// Each shelf repeats its holders' addresses, so a page may have only so many.
	const maxShelves = 64
	for g := &r.job.Groups[group]; g.Holds(next) && next < int(asked.GetFirst())+wire.MaxProducts && len(page.GetShelves()) < maxShelves; next++ {
		source := r.sourceOf(next)
		if source == nil {
			continue
		}
		at := slices.IndexFunc(page.GetShelves(), func(shelf *wire.Shelf) bool { return slices.Equal(shelf.GetHolders(), source.GetHolders()) })
		if at < 0 {
			at, page.Shelves = len(page.GetShelves()), append(page.Shelves, &wire.Shelf{Holders: source.GetHolders(), Products: &wire.Products{}})
		}
		page.Shelves[at].Products.Add(next, source.GetProduct())
	}
	page.Next, page.Version = uint32(next), r.pipeline.bases.Version(group)
	return page
}

// unfetched takes a node's word that no holder gave it some products. A holder that is not linked is not judged: its lease settles that.
func (r *run) unfetched(shelf *wire.Shelf) {
	holders := shelf.GetHolders()[:min(len(shelf.GetHolders()), maxHolders+1)]
	fromArchive := slices.ContainsFunc(holders, func(p *wire.Peer) bool { return p.GetId() == r.m.config.Self.GetId() })
	shelf.GetProducts().Each(r.job.Subtasks, func(s int, product *wire.Product) {
		for _, holder := range holders {
			r.lacks(job.Peer(holder.GetId()), s, product)
		}
		switch entry := r.m.latest(s); {
		case !fromArchive:
		case entry.Line().Product.Same(product):
			r.pipeline.archiveMisses[job.Attempt{Subtask: s, Number: entry.Output}]++
		case entry.Checkpoint.GetProduct().Same(product):
			r.pipeline.archiveMisses[job.Attempt{Subtask: s, Number: int(entry.Checkpoint.GetNumber())}]++
		}
	})
	r.recheckAllProducts()
}

// isStale reports whether a command ran on files that have been replaced since.
func (r *run) isStale(s int, basis []byte) bool {
	return r.job.GroupOf(s).TakesProducts() && !slices.Equal(basis, r.pipeline.bases.Of(s))
}
