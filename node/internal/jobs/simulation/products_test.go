package simulation

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// fetchPatience is how long a node waits for a holder that is silent.
const fetchPatience = 10 * time.Second

// pipeline is what a world adds for a job with stages. A file is a value, which a command works out from those that it gets.
type pipeline struct {
	tasks      []*wire.Task
	maxRunning int
	// erratic says whether a subtask's file differs from run to run.
	erratic func(subtask int) bool
	// blobs has the value of every product that was ever made, by digest.
	blobs map[string]string
	// earlier has the results of earlier jobs, by cache key.
	earlier map[string]ledger.Details
	// moved counts the products that went from one machine to another.
	moved int
	// evicts makes nodes drop each product that they need not keep.
	evicts bool
	// stepsDone counts the seconds of work of the commands that have checkpoints.
	stepsDone int
}

// valueOf is the file of a subtask that gets these.
func valueOf(subtask int, inputs []string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, subtask, inputs)))[:12]
}

// make gives each product a digest of its own, as the times of real files do.
func (n *nodeLife) make(value string) *wire.Product {
	digest, fingerprint := sha256.Sum256(fmt.Append(nil, value, n.name, n.now)), sha256.Sum256([]byte(value))
	n.blobs[string(digest[:])], n.cache[string(digest[:])] = value, true
	return &wire.Product{Digest: digest[:], Size: 1 << 20, Fingerprint: fingerprint[:]}
}

// preparation is a command on its way to its start.
type preparation struct {
	briefing *wire.Briefing
	// sources are those known so far. Awaited is the place in `after` of the next catalogue, and next is its first subtask.
	sources       []*wire.Source
	awaited, next int
	fetching      bool
}

// ask repeats the question of a command that waits, since a new request manager has not heard it.
func (n *nodeLife) ask(c *command) {
	g, p := n.job.GroupOf(c.Subtask), c.preparing
	switch {
	case p == nil || c.over || p.fetching:
	case p.briefing == nil:
		n.leases[c.key].report(&wire.FromNode{Kind: &wire.FromNode_NeedsBriefing{NeedsBriefing: wire.PackAttempt(c.Attempt)}})
	case p.awaited < len(g.Awaited):
		p.next = max(p.next, n.job.Groups[g.Awaited[p.awaited]].First)
		asked := &wire.Catalogue{Group: uint32(g.Awaited[p.awaited]), First: uint32(p.next)}
		n.leases[c.key].report(&wire.FromNode{Kind: &wire.FromNode_NeedsCatalogue{NeedsCatalogue: asked}})
	default:
		p.fetching = true
		n.fetch(c, n.now)
	}
}

func (n *nodeLife) commands() []*command {
	return slices.SortedFunc(maps.Values(n.held), func(a, b *command) int { return strings.Compare(a.printed, b.printed) })
}

func (n *nodeLife) obeyAboutProducts(l *nodeLine, message *wire.ToNode) {
	switch kind := message.GetKind().(type) {
	case *wire.ToNode_Briefing:
		if c := n.held[kind.Briefing.GetAttempt().Unpack()]; c != nil && c.preparing != nil && c.preparing.briefing == nil {
			n.briefed(c, kind.Briefing)
		}
	case *wire.ToNode_Catalogue:
		for _, c := range n.commands() {
			n.catalogued(c, kind.Catalogue)
		}
	case *wire.ToNode_Retain:
		lacks := &wire.Products{}
		kind.Retain.Each(n.subtasks, func(s int, product *wire.Product) {
			if !n.cache[string(product.GetDigest())] {
				lacks.Add(s, product)
			}
		})
		if len(lacks.GetSubtasks()) > 0 {
			l.report(&wire.FromNode{Kind: &wire.FromNode_Lacks{Lacks: lacks}})
		}
	case *wire.ToNode_Release:
		kind.Release.Each(n.subtasks, func(_ int, product *wire.Product) {
			if n.evicts {
				delete(n.cache, string(product.GetDigest()))
			}
		})
	}
}

func (n *nodeLife) giveBack(c *command) {
	c.starved, c.preparing = true, nil
	n.after(0, func() { n.exit(c, job.Lost) })
}

func (n *nodeLife) briefed(c *command, briefing *wire.Briefing) {
	if briefing.GetUnavailable() {
		n.giveBack(c)
		return
	}
	if c.preparing.briefing, c.basis = briefing, briefing.GetBasis(); briefing.GetSource() != nil {
		c.preparing.sources = []*wire.Source{briefing.GetSource()}
	}
	n.ask(c)
}

func (n *nodeLife) catalogued(c *command, page *wire.Catalogue) {
	g, p := n.job.GroupOf(c.Subtask), c.preparing
	if p == nil || p.briefing == nil || p.awaited == len(g.Awaited) || g.Awaited[p.awaited] != int(page.GetGroup()) || p.next != int(page.GetFirst()) {
		return
	}
	if !slices.Equal(page.GetVersion(), p.briefing.GetVersions()[p.awaited]) {
		n.giveBack(c)
		return
	}
	for _, shelf := range page.GetShelves() {
		shelf.GetProducts().Each(n.subtasks, func(s int, product *wire.Product) {
			p.sources = append(p.sources, &wire.Source{Subtask: uint32(s), Product: product, Holders: shelf.GetHolders()})
		})
	}
	if p.next = int(page.GetNext()); !n.job.Groups[page.GetGroup()].Holds(p.next) {
		p.awaited, p.next = p.awaited+1, 0
	}
	n.ask(c)
}

// fetch starts the command once it has all its sources.
func (n *nodeLife) fetch(c *command, began time.Duration) {
	n.after(2*latency, func() {
		n.update(func() {
			if c.over {
				return
			}
			p := c.preparing
			for _, source := range append(slices.Clone(p.sources), p.briefing.GetCheckpoint()) {
				switch got, silent := n.fetchOne(c, source); {
				case got:
				case silent && n.now-began < fetchPatience:
					n.after(tick, func() { n.fetch(c, began) })
					return
				default:
					shelf := &wire.Shelf{Holders: source.GetHolders(), Products: &wire.Products{}}
					shelf.Products.Add(int(source.GetSubtask()), source.GetProduct())
					n.leases[c.key].report(&wire.FromNode{Kind: &wire.FromNode_Unfetched{Unfetched: shelf}})
					n.giveBack(c)
					return
				}
			}
			slices.SortStableFunc(p.sources, func(a, b *wire.Source) int { return int(a.GetSubtask()) - int(b.GetSubtask()) })
			for _, source := range p.sources {
				c.inputs = append(c.inputs, n.blobs[string(source.GetProduct().GetDigest())])
			}
			c.steps, c.preparing = len(n.blobs[string(p.briefing.GetCheckpoint().GetProduct().GetDigest())]), nil
			n.begin(c)
		})
	})
}

func (n *nodeLife) fetchOne(c *command, source *wire.Source) (got, silent bool) {
	digest := string(source.GetProduct().GetDigest())
	if source == nil || n.cache[digest] {
		return true, false
	}
	for _, holder := range source.GetHolders() {
		if l := n.leases[c.key]; l != nil && l.id == holder.GetId() && l.restores(digest) {
			got = true
		} else if holder.GetId() != requestManagerID {
			m := n.world.machine(job.Peer(holder.GetId()))
			quiet := m.frozen || !n.converses(n.machine, m)
			got, silent = !quiet && m.life != nil && m.cache[digest], silent || quiet
		}
		if got {
			n.cache[digest] = true
			n.moved++
			return true, false
		}
	}
	return false, silent
}

// restores reports whether the request manager can make a product from one of its archives, whose content is the command's or a digest.
func (f *fleet) restores(digest string) bool {
	a, offered := f.offered[digest]
	content := f.disk.archives[a]
	made := func(c *command) bool { return c.printed == content && string(c.product.GetDigest()) == digest }
	return offered && f.current == f && (content == digest || slices.ContainsFunc(f.ofSubtask[a.Subtask], made))
}

func (f *fleet) Offer(product *wire.Product, archive job.Attempt) {
	f.offered[string(product.GetDigest())] = archive
}

func (f *fleet) Recall(queries []decide.Query, done func([]decide.Recollection)) {
	answers := make([]decide.Recollection, len(queries))
	for i, q := range queries {
		if found, known := f.earlier[string(q.Key.GetDigest())]; known {
			answers[i] = decide.Recollection{Found: &found, Output: &wire.InlineOutput{Stdout: []byte("earlier")}}
		}
	}
	f.post(3*latency, func() { done(answers) })
}

// save is one step of a command that has checkpoints. A checkpoint's value is as long as the steps that were done.
func (n *nodeLife) save(c *command) {
	n.after(time.Second, func() {
		if !c.over && !c.paused {
			c.steps++
			n.stepsDone++
			c.product = n.make(strings.Repeat("s", c.steps))
			n.leases[c.key].report(&wire.FromNode{Kind: &wire.FromNode_Saving{Saving: &wire.Saving{Attempt: wire.PackAttempt(c.Attempt), Product: c.product, Basis: c.basis}}})
		}
		if !c.over {
			n.save(c)
		}
	})
}

func (l *nodeLine) PullCheckpoint(saving *wire.Saving, done func(archive ledger.Archive, err error)) {
	l.post(time.Duration(2+l.random.IntN(30))*latency, func() {
		if !l.converses(l.host, l.to) || l.to.life != l.life || l.disk.full {
			done(ledger.Archive{}, errBroken)
		} else {
			done(l.disk.addDraft(job.Attempt{}, string(saving.GetProduct().GetDigest())), nil)
		}
	})
}

// produce follows the success of a command.
func (n *nodeLife) produce(c *command) {
	if c.value, c.product = valueOf(c.Subtask, c.inputs), nil; n.erratic != nil && n.erratic(c.Subtask) {
		c.value += c.printed
	}
	if n.job.MakesProducts(n.job.GroupOf(c.Subtask)) {
		c.product = n.make(c.value)
	}
}

// wantRightValues checks each recorded result against a recomputation of the whole pipeline.
func (w *world) wantRightValues() {
	w.t.Helper()
	want := make([]string, w.subtasks)
	for _, group := range w.job.Order {
		g := &w.job.Groups[group]
		for s := g.First; s < g.First+g.Count; s++ {
			var inputs []string
			for u := range w.subtasks {
				if g.Source != spec.NoGroup && u == w.job.Counterpart(s, g.Source) {
					inputs = append(inputs, want[u])
				}
				if slices.Contains(g.Awaited, w.job.GroupNumberOf(u)) {
					inputs = append(inputs, want[u])
				}
			}
			want[s] = valueOf(s, inputs)
			right := func(c *command) bool { return c.printed == w.disk.printed(s) && c.value == want[s] }
			if entry := w.disk.entries[s]; entry.GetState() != wire.State_DONE || !entry.GetCached() && !slices.ContainsFunc(w.ofSubtask[s], right) {
				w.t.Fatalf("subtask %d is {%v}, and no command that it ran gave that with the right file: %v", s, entry, w.ofSubtask[s])
			}
		}
	}
}
