package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/keeper"
	"github.com/orthant/orthant/node/internal/jobs/keeper/pulse"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/request/lineup"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// group is a world in which every machine can keep the job, with the real keeper code and Raft. The first one takes it.
type group struct {
	*world
	hosts []*host
	// repeats is the chance that a packet arrives a second time, much later.
	repeats float64
	// results has the output of each success that any keeper has recorded.
	results map[int]string
	// mail counts the envelopes that were sent.
	mail    int
	history []*operation
	// falseSeat, if set, is what each invited peer claims for its seat.
	falseSeat uint64
}

// host is a machine as a keeper.
type host struct {
	*machine
	group *group
	key   crypto.PrivKey
	// copy is nil while it has none.
	copy *disk
	// crowded is set while it has too little room for others' jobs.
	crowded bool
	// process is nil while the peer is down.
	process *process
}

// process is one life of a host's peer.
type process struct {
	*host
	pulses   *pulse.Table
	reviewAt time.Duration
	// pinging has the peers that are watched, each with a token for its present pinger.
	pinging map[*host]*int
	// open is nil while the job is closed.
	open    *keeping
	leaving bool
}

// keeping is one opening of the job by a keeper.
type keeping struct {
	opening
	*keeper.Keeper
	process *process
	wake    time.Duration
	seeking bool
	// fetches counts the interruptions.
	fetches int
	removed bool
	// callers are the users' requests that hold the job open.
	callers int
}

func newGroup(t testing.TB, seed uint64, subtasks int, cores ...int) *group {
	g := &group{world: newWorld(t, seed, subtasks, cores...), results: map[int]string{}}
	g.blocked = map[[2]*machine]bool{}
	for i, m := range g.machines {
		key, _, _ := crypto.GenerateEd25519Key(strings.NewReader(strings.Repeat(fmt.Sprint(i), 32)))
		id, _ := peer.IDFromPrivateKey(key)
		m.id = job.Peer(id)
		g.hosts = append(g.hosts, &host{machine: m, group: g, key: key})
	}
	return g
}

// start submits the job, detached, with a number of keepers.
func (g *group) start(keepers int) *group {
	g.submit(g.hosts[0].id, &wire.Annex{Keepers: uint32(keepers), KeepAtOnce: true})
	g.hosts[0].copy = g.disk
	for _, h := range g.hosts {
		h.startProcess()
	}
	return g
}

func (g *group) host(p *wire.Peer) *host {
	return g.hosts[slices.IndexFunc(g.hosts, func(h *host) bool { return string(h.id) == p.GetId() })]
}

func (h *host) peer() *wire.Peer { return &wire.Peer{Id: string(h.id), Name: h.name} }

func (h *host) boot() {
	h.machine.boot()
	h.startProcess()
}

func (h *host) startProcess() {
	p := &process{host: h, pulses: pulse.New(h.clock(), h.random.Uint32()), pinging: map[*host]*int{}, reviewAt: decide.Never}
	h.process = p
	p.changePulses(func() {})
	if h.copy != nil && h.copy.mark != ledger.Unmarked {
		p.acquire().update(func() {})
	}
}

func (h *host) kill() {
	if k := h.process.open; k != nil {
		k.queue.crash()
	}
	h.process = nil
	h.machine.kill()
	for _, other := range h.group.hosts {
		// The stream of pings breaks, and is dialled again at once.
		if p := other.process; p != nil && p.pinging[h] != nil {
			h.after(5*latency+h.delay(h.machine, p.machine), func() { p.do(func() { p.dial(h) }) })
		}
	}
}

func (h *host) loseDisk() {
	h.kill()
	h.copy = nil
	clear(h.journal)
}

// stop ends the process as SIGTERM does, and then calls done.
func (h *host) stop(done func()) {
	p, began := h.process, h.now
	p.leaving = true
	var poll func(stopping bool)
	poll = func(stopping bool) {
		k := p.open
		switch {
		case h.process != p:
			return
		case k != nil && !stopping:
			k.update(k.Leave)
			stopping = !k.HandingOn() || h.now-began > 5*time.Second
		case k != nil && (k.Busy() || !k.idle()) && h.now-began < time.Minute:
			k.update(k.Stop)
		default:
			if k != nil {
				k.update(k.Stop)
			}
			h.kill()
			done()
			return
		}
		h.after(10*latency, func() { p.do(func() { poll(stopping) }) })
	}
	p.do(func() { poll(false) })
}

// do runs an event in the process, if that still lives, and once it is not frozen.
func (p *process) do(event func()) {
	if p.process == p && !p.defers(func() { p.do(event) }) {
		event()
	}
}

// acquire returns nil if the host has no copy.
func (p *process) acquire() *keeping {
	if p.open != nil || p.copy == nil {
		return p.open
	}
	k := &keeping{opening: opening{world: p.world, id: string(p.id), host: p.machine, disk: p.copy}, process: p, wake: decide.Never}
	k.update, k.queue = k.turn, &diskQueue{disk: p.copy, opening: &k.opening}
	clear(p.copy.drafts)
	var err error
	k.Keeper, err = keeper.New(keeper.Config{
		Job: p.job, Summary: p.copy.summary, State: p.copy.state, Entries: slices.Clone(p.copy.log), Self: p.peer(), Reachable: p.peer, Key: p.key,
		Now: p.clock, Random: p.random, Log: slog.New(strictLog{world: p.world}), Disk: keptDisk{k.queue, k}, Pulses: p.pulses, Network: network{k}, NewManager: k.newManager,
	})
	if err != nil {
		p.t.Fatalf("%s cannot open its copy: %v", p.name, err)
	}
	p.open = k
	k.Open(func(error) {})
	return k
}

func (k *keeping) newManager(config decide.Config) *decide.Manager {
	p := k.process
	config.Self, config.Durable, config.PeerKey, config.OwnerKey = p.peer(), true, p.key, p.key
	config.Now, config.Wall, config.Random = p.clock, func() time.Time { return submitted.Add(p.now) }, p.random
	config.Log, config.Begin, config.Line = slog.New(slog.DiscardHandler), k.beginRun, &place{of: k}
	config.Changed = func() {
		if _, leads := k.Tenure(); leads {
			k.world.disk = k.disk
		}
	}
	return decide.New(config)
}

// turn closes the job when a real peer would.
func (k *keeping) turn(events func()) {
	p := k.process
	p.do(func() {
		if p.open != k {
			return
		}
		if events(); p.leaving {
			k.Leave()
		}
		wake := k.Flush()
		switch {
		case !k.Busy() && k.idle() && k.callers == 0:
			k.close()
		case wake < k.wake:
			k.wake = wake
			p.at(wake, func() {
				if k.wake == wake {
					k.wake = decide.Never
					k.update(func() {})
				}
			})
		}
	})
}

func (k *keeping) close() {
	p, unresumed := k.process, k.Unresumed() != nil
	p.open = nil
	clear(p.pinging)
	for _, h := range p.group.hosts {
		p.pulses.Forget(peer.ID(h.id))
	}
	if k.removed {
		p.copy = nil
	} else if unresumed {
		p.after(time.Second, func() { p.do(func() { p.acquire().update(func() {}) }) })
	}
}

// leader returns the keeper that leads with a majority, or nil.
func (g *group) leader() *keeping {
	for _, h := range g.hosts {
		if h.process != nil && !h.frozen && h.process.open != nil {
			if _, leads := h.process.open.Tenure(); leads {
				return h.process.open
			}
		}
	}
	return nil
}

// current lists the keepers that could take over, by the leader's word.
func (g *group) current() (hosts []*host) {
	if leader := g.leader(); leader != nil {
		for _, k := range leader.Keepers() {
			if k.GetCurrent() {
				hosts = append(hosts, g.host(k.GetPeer()))
			}
		}
	}
	return hosts
}

// awaitKeepers returns those that follow.
func (g *group) awaitKeepers(count int) []*host {
	g.t.Helper()
	g.runUntil(func() bool { return len(g.current()) == count })
	return slices.DeleteFunc(g.current(), func(h *host) bool { return h == g.leader().process.host })
}

// String is what each copy has stored.
func (g *group) String() (text string) {
	for _, h := range g.hosts {
		if h.copy == nil {
			continue
		}
		s, seats := h.copy.state, ""
		roster, _ := g.job.OpenRoster(s.GetRosters())
		for _, seat := range roster.Seats() {
			seats += fmt.Sprintf(" %s/%d/%v", seat.GetPeer().GetName(), seat.GetId()%1000, seat.GetVotes())
		}
		text += fmt.Sprintf("\n%s/%d: %v, term %d, applied %d of %d, promised {%v}, roster %d.%d%s", h.name, s.GetSeat()%1000, h.copy.summary.GetState(),
			s.GetTerm(), s.GetApplied(), s.GetCompacted()+uint64(len(h.copy.log)), s.GetPromise(), roster.Generation().Number, roster.Serial(), seats)
	}
	return text
}

func (g *group) holders() (names []string) {
	for _, h := range g.hosts {
		if h.copy != nil {
			names = append(names, h.name)
		}
	}
	return names
}

// wantResults checks that a disk has every success that was ever recorded, with the same output.
func (g *group) wantResults(d *disk) {
	g.t.Helper()
	for _, s := range slices.Sorted(maps.Keys(g.results)) {
		if d.entries[s].GetState() != wire.State_DONE || d.printed(s) != g.results[s] {
			g.t.Fatalf("subtask %d was recorded with %q, and is now {%v} with %q", s, g.results[s], d.entries[s], d.printed(s))
		}
	}
}

// place is a decide.Line that has the job to itself.
type place struct {
	of     *keeping
	lineup lineup.Lineup
	*lineup.Place
}

func (p *place) Join(ticket lineup.Ticket, stage lineup.Stage) {
	ticket.Wake = func() {}
	p.Place = p.lineup.Join(p.of.process.clock(), ticket, stage)
}

func (p *place) Call() (bool, time.Duration) { return p.Place.Call(p.of.process.clock()) }
func (p *place) Leave()                      { p.lineup.Leave(p.Place) }

// strictLog fails the test if a keeper refuses another's message or finds Raft's rules broken, since every keeper here is honest.
type strictLog struct {
	slog.Handler
	world *world
}

func (strictLog) Enabled(context.Context, slog.Level) bool { return true }

func (l strictLog) Handle(_ context.Context, record slog.Record) error {
	text := record.Message
	record.Attrs(func(attribute slog.Attr) bool {
		text += " " + attribute.String()
		return true
	})
	if !l.world.forgeries && (strings.Contains(text, "disagree") || strings.HasPrefix(text, "refused") || strings.HasPrefix(text, "cannot change")) {
		l.world.t.Fatalf("at %v: %s", l.world.now, text)
	}
	if !l.world.forgeries {
		l.world.log("%s", text)
	}
	return nil
}
