package decide

import (
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

const (
	// maxCopies is how many nodes that have fetched all of a task's products are remembered.
	maxCopies = 4
	// archiveTries is how often nodes may fail to get a product from this peer's own archive before that counts as lost.
	archiveTries = 4
)

// holdings is where products are. A node is taken to have those that it made or used, until it leaves or turns out to lack them.
type holdings struct {
	// makers has each node that some entry names as a holder.
	makers map[job.Peer]bool
	// left has the nodes that were struck off, and are not summoned again.
	left    map[job.Peer]bool
	lacking map[job.Peer]map[int]bool
	// archiveMisses counts, for each archive, the nodes that could not get its product.
	archiveMisses map[job.Attempt]int
	remakes       map[int]remake
	// starved has the subtasks that wait only for a product.
	starved map[int]struct{}
	// retain and release have what each node has yet to be told.
	retain, release map[job.Peer][]int
}

// gathering is whether the products of a task that has succeeded can all be had.
type gathering struct {
	// missing has those that cannot. It is nil until they have all been looked at, and stale once the rest deserve another look.
	missing map[int]struct{}
	stale   bool
	lostFor string
	// copies are nodes that have fetched them all.
	copies []job.Peer
}

// availability is whether the products that a subtask needs can be had. The zero value says that they can.
type availability struct {
	pending bool
	// lostFor says why it never will.
	lostFor string
}

func newHoldings() holdings {
	return holdings{
		makers: map[job.Peer]bool{}, left: map[job.Peer]bool{}, lacking: map[job.Peer]map[int]bool{}, archiveMisses: map[job.Attempt]int{},
		remakes: map[int]remake{}, starved: map[int]struct{}{}, retain: map[job.Peer][]int{}, release: map[job.Peer][]int{},
	}
}

// noteHolding takes in what a success says of where products are.
func (r *run) noteHolding(s int, entry ledger.Entry) {
	if entry.State != job.StateDone {
		return
	}
	line, g := entry.Line(), r.job.GroupOf(s)
	if line.Product != nil {
		r.pipeline.makers[line.Holder] = true
	}
	if id := job.Peer(entry.Node.GetId()); g.TakesProducts() && !line.Cached {
		for _, awaited := range g.Awaited {
			if st := &r.pipeline.stages[awaited]; !slices.Contains(st.copies, id) {
				st.copies = append(st.copies[max(0, len(st.copies)+1-maxCopies):], id)
			}
		}
	}
}

// holdersOf lists the linked nodes that should have a subtask's product, its maker first.
func (r *run) holdersOf(s int) (holders []*node) {
	add := func(id job.Peer) {
		if n := r.nodes[id]; n != nil && n.linked() && !r.pipeline.lacking[id][s] && !slices.Contains(holders, n) {
			holders = append(holders, n)
		}
	}
	add(r.m.latest(s).Line().Holder)
	for _, follower := range r.job.GroupOf(s).Followers {
		if entry := r.m.latest(r.job.Counterpart(s, follower)); entry.State == job.StateDone && !entry.Line().Cached && r.job.Groups[follower].TakesProducts() {
			add(job.Peer(entry.Node.GetId()))
		}
	}
	for _, id := range r.stageOf(s).copies {
		add(id)
	}
	return holders
}

// archiveOf returns the stored result from which this peer can make a subtask's product itself.
func (r *run) archiveOf(s int) (a job.Attempt, usable bool) {
	entry := r.m.latest(s)
	a = job.Attempt{Subtask: s, Number: entry.Output}
	return a, entry.Archived && !r.job.GroupOf(s).GetTemporary() && r.pipeline.archiveMisses[a] < archiveTries
}

// availabilityOf says whether a subtask's products from upstream can be had, and sets about getting those that are missing.
func (r *run) availabilityOf(s int) (all availability) {
	g := r.job.GroupOf(s)
	if !g.TakesProducts() {
		return all
	}
	if g.Source != spec.NoGroup {
		all = r.obtain(r.job.Counterpart(s, g.Source))
	}
	for _, awaited := range g.Awaited {
		if one := r.obtainAll(awaited); all.lostFor == "" {
			all = availability{all.pending || one.pending, one.lostFor}
		}
	}
	return all
}

func (r *run) obtainAll(group int) availability {
	g, st := &r.job.Groups[group], &r.pipeline.stages[group]
	var doubted []int
	switch {
	case st.missing == nil:
		for s := range g.Count {
			doubted = append(doubted, g.First+s)
		}
	case st.stale:
		doubted = slices.Sorted(maps.Keys(st.missing))
	default:
		return availability{len(st.missing) > 0, st.lostFor}
	}
	st.missing, st.stale, st.lostFor = map[int]struct{}{}, false, ""
	for _, s := range doubted {
		if one := r.obtain(s); one != (availability{}) {
			if st.missing[s] = struct{}{}; st.lostFor == "" {
				st.lostFor = one.lostFor
			}
		}
	}
	return availability{len(st.missing) > 0, st.lostFor}
}

// obtain says whether the product of a subtask that has succeeded can be had. If not, it waits for the node that made it, or has
// it made again.
func (r *run) obtain(s int) availability {
	entry := r.m.latest(s)
	line := entry.Line()
	switch {
	case line.Product == nil:
		return availability{}
	case entry.Remaking():
		return r.remake(s)
	case r.m.ledger.Entry(s).Remaking():
		// The new product is not stored yet. If a crash took it back, a result made from it would not match the one on record.
		return availability{pending: true}
	}
	if _, archived := r.archiveOf(s); archived || len(r.holdersOf(s)) > 0 {
		return availability{}
	}
	switch maker := r.nodes[line.Holder]; {
	case maker != nil && !maker.linked():
	case maker == nil && !r.pipeline.left[line.Holder] && peer.ID(line.Holder).Validate() == nil && r.job.Trusts(peer.ID(line.Holder)):
		r.later(func() { r.summon(line.Holder) })
	default:
		return r.remake(s)
	}
	return availability{pending: true}
}

// summon enrols a node that made a product in an earlier run, or for an earlier job.
func (r *run) summon(id job.Peer) {
	if r.nodes[id] == nil {
		n := &node{id: id, peer: &wire.Peer{Id: string(id), Name: r.named(id).GetName()}, summoned: true}
		r.nodes[id], r.m.next.Nodes[id] = n, n.peer
		r.record.Summon(r.now(), id)
	}
}

// recheckMissing has the missing products looked at again. It follows anything that may have made one available, or settled that
// it is lost.
func (r *run) recheckMissing() {
	for g := range r.pipeline.stages {
		r.pipeline.stages[g].stale = true
	}
	r.later(func() {
		for _, s := range slices.Sorted(maps.Keys(r.pipeline.starved)) {
			r.record.Wake(s)
		}
		clear(r.pipeline.starved)
	})
}

// recheckAllProducts has every product looked at again. It follows anything that may have made one unavailable.
func (r *run) recheckAllProducts() {
	for g := range r.pipeline.stages {
		r.pipeline.stages[g].missing = nil
	}
	r.recheckMissing()
}

// holderUp follows a node's answer to a greeting. It may have been restarted, so it is told again what to keep.
func (r *run) holderUp(id job.Peer) {
	if r.pipeline == nil {
		return
	}
	delete(r.pipeline.lacking, id)
	for s := 0; r.pipeline.makers[id] && s < r.job.Subtasks; s++ {
		if line := r.m.latest(s).Line(); line.Product != nil && line.Holder == id && r.isNeeded(s) {
			r.pipeline.retain[id] = append(r.pipeline.retain[id], s)
		}
	}
	r.sendRetentions()
	r.recheckMissing()
}

func (r *run) holderGone(id job.Peer) {
	if r.pipeline != nil {
		r.pipeline.left[id] = true
		r.recheckAllProducts()
	}
}

// lacks takes the word that a node does not have a product, or did not give it.
func (r *run) lacks(id job.Peer, s int, product *wire.Product) {
	if n := r.nodes[id]; n != nil && n.linked() && r.m.latest(s).Line().Product.Same(product) {
		if r.pipeline.lacking[id] == nil {
			r.pipeline.lacking[id] = map[int]bool{}
		}
		r.pipeline.lacking[id][s] = true
	}
}

// isNeeded reports whether some subtask that takes a subtask's product has yet to succeed, or is being remade.
func (r *run) isNeeded(s int) bool {
	gathers := func(gatherer int) bool { return !r.succeeded(gatherer) || r.m.ledger.Stage(gatherer).Remaking > 0 }
	follows := func(follower int) bool {
		entry := r.m.ledger.Entry(r.job.Counterpart(s, follower))
		return entry.State != job.StateDone || entry.Remaking()
	}
	return slices.ContainsFunc(r.job.GroupOf(s).Gatherers, gathers) || slices.ContainsFunc(r.job.GroupOf(s).Followers, follows)
}

// holdingStored follows the commit of a success.
func (r *run) holdingStored(s int, entry *ledger.Entry) {
	r.noteHolding(s, *entry)
	if line := entry.Line(); line.Cached && line.Product != nil && r.isNeeded(s) {
		r.pipeline.retain[line.Holder] = append(r.pipeline.retain[line.Holder], s)
	}
	if source := r.job.GroupOf(s).Source; source != spec.NoGroup {
		r.releaseIfUnneeded(r.job.Counterpart(s, source))
	}
}

func (r *run) releaseGathered(gatherer int) {
	for _, awaited := range r.job.Groups[gatherer].Awaited {
		for g, i := &r.job.Groups[awaited], 0; i < g.Count; i++ {
			r.releaseIfUnneeded(g.First + i)
		}
	}
}

// releaseIfUnneeded lets a product's maker evict it. The maker still counts as a holder until it turns out to lack the product.
func (r *run) releaseIfUnneeded(s int) {
	if line := r.m.latest(s).Line(); line.Product != nil && !r.isNeeded(s) && !r.m.ledger.Ended() {
		r.pipeline.release[line.Holder] = append(r.pipeline.release[line.Holder], s)
	}
}

func (r *run) sendRetentions() {
	send := func(lists map[job.Peer][]int, wrap func(*wire.Products) *wire.ToNode) {
		for _, id := range slices.Sorted(maps.Keys(lists)) {
			for subtasks := range slices.Chunk(lists[id], wire.MaxProducts) {
				products := &wire.Products{}
				for _, s := range subtasks {
					products.Add(s, r.m.latest(s).Line().Product)
				}
				if n := r.nodes[id]; n != nil && n.linked() {
					n.session.line.SendSoon(wrap(products))
				}
			}
		}
		clear(lists)
	}
	send(r.pipeline.retain, func(p *wire.Products) *wire.ToNode { return &wire.ToNode{Kind: &wire.ToNode_Retain{Retain: p}} })
	send(r.pipeline.release, func(p *wire.Products) *wire.ToNode { return &wire.ToNode{Kind: &wire.ToNode_Release{Release: p}} })
}

// whereabouts tells phase 2 which node has the bytes of each attempt. It returns nil if there is nothing to tell.
func (r *run) whereabouts(t int, attempts []job.Attempt) (known *wire.Whereabouts) {
	g := r.job.GroupOfTask(t)
	if g.Source == spec.NoGroup || !g.TakesProducts() {
		return nil
	}
	known = &wire.Whereabouts{}
	for _, a := range attempts {
		source := r.job.Counterpart(a.Subtask, g.Source)
		if product, holders := r.m.latest(source).Line().Product, r.holdersOf(source); product != nil && len(holders) > 0 {
			known.Add(a.Subtask, holders[0].id, product.GetSize())
		}
	}
	return known
}
