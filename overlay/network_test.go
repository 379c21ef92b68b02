package overlay

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/orthant/orthant/space"
)

const gib = 1 << 30

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// network runs peers in memory, on virtual time. Addresses are host numbers.
type network struct {
	t      failer
	rng    *rand.Rand
	now    time.Duration
	timers []timer // latest first
	hosts  map[string]*host
	order  []*host
	calls  int
	// tap sees every request that is delivered, with its reply.
	tap func(from, to *host, request, reply []byte)
}

type timer struct {
	at time.Duration
	f  func()
}

// host is a peer, or a mock if it has a handler of its own.
type host struct {
	*Peer
	net     *network
	contact Contact
	machine space.Machine
	handle  func(from ID, request []byte) ([]byte, error)
	// waits puts Serve in the place of handle.
	waits  bool
	events []Event
	// origin offsets the host's clock, and grows by drift each time that it is read.
	origin, drift time.Duration
	// A dead host refuses calls. A frozen one, or one on another side, lets them time out.
	dead, frozen bool
	side         int
	thawed       []func()
}

var (
	errRefused = errors.New("connection refused")
	errTimeout = errors.New("timed out")
)

func newNetwork(t failer, seed uint64) *network {
	return &network{t: t, rng: rand.New(rand.NewPCG(seed, 1)), hosts: map[string]*host{}}
}

func (n *network) after(d time.Duration, f func()) {
	i, _ := slices.BinarySearchFunc(n.timers, n.now+d, func(t timer, at time.Duration) int { return cmp.Compare(at, t.at) })
	n.timers = slices.Insert(n.timers, i, timer{n.now + d, f})
}

// until runs the network until done holds or limit has passed, and reports which.
func (n *network) until(limit time.Duration, done func() bool) bool {
	for end := n.now + limit; !done(); {
		last := len(n.timers) - 1
		if last < 0 || n.timers[last].at > end {
			n.now = end
			return false
		}
		next := n.timers[last]
		n.timers, n.now = n.timers[:last], next.at
		next.f()
	}
	return true
}

func (n *network) run(d time.Duration) { n.until(d, func() bool { return false }) }

func (h *host) Now() time.Duration {
	h.origin += h.drift
	return h.net.now + h.origin
}

func (h *host) After(d time.Duration, f func()) {
	h.net.after(d, func() {
		if h.frozen {
			h.thawed = append(h.thawed, f)
		} else if !h.dead {
			f()
		}
	})
}

func (h *host) thaw() {
	h.frozen = false
	for _, f := range h.thawed {
		h.After(0, f)
	}
	h.thawed = nil
}

func (h *host) Call(to Contact, request []byte, timeout time.Duration, done func([]byte, error)) {
	n := h.net
	n.calls++
	latency := time.Millisecond + time.Duration(n.rng.Int64N(int64(time.Millisecond)))
	n.after(latency, func() {
		callee := n.find(to)
		answer := func(reply []byte, err error) {
			if n.tap != nil && err == nil {
				n.tap(h, callee, request, reply)
			}
			if errors.Is(err, errTimeout) {
				latency = timeout - latency
			}
			h.After(latency, func() { done(reply, err) })
		}
		switch {
		case callee == nil:
			answer(nil, errRefused)
		case callee.frozen || callee.side != h.side:
			answer(nil, errTimeout)
		case callee.waits:
			callee.Serve(h.contact.ID, request, answer)
		default:
			answer(callee.handle(h.contact.ID, request))
		}
	})
}

func (n *network) find(c Contact) *host {
	for _, addr := range c.Addrs {
		if h := n.hosts[addr]; h != nil && !h.dead && h.contact.ID == c.ID {
			return h
		}
	}
	return nil
}

func (n *network) newHost(id ID) *host {
	addr := fmt.Sprint(len(n.hosts))
	h := &host{net: n, contact: Contact{cmp.Or(id, ID(fmt.Sprintf("peer-%016x", n.rng.Uint64()))), []string{addr}}}
	n.hosts[addr] = h
	return h
}

// start runs a peer that joins through the first one. change may alter its configuration.
func (n *network) start(m space.Machine, change ...func(*Config)) *host {
	n.t.Helper()
	h := n.newHost("")
	h.machine = m
	cfg := Config{
		Self: h.contact, Machine: func() space.Machine { return h.machine }, Transport: h, Clock: h,
		Rand:    rand.New(rand.NewPCG(n.rng.Uint64(), 2)),
		OnEvent: func(e Event) { h.events = append(h.events, e) },
	}
	if len(n.order) > 0 {
		cfg.Bootstrap = []Contact{n.order[0].contact}
	}
	for _, f := range change {
		f(&cfg)
	}
	peer, err := New(cfg)
	if err != nil {
		n.t.Fatalf("New: %v", err)
	}
	h.Peer, h.handle, h.contact = peer, peer.Handle, cfg.Self
	if !cfg.Visitor {
		n.order = append(n.order, h)
	}
	peer.Start()
	return h
}

func asVisitor(cfg *Config) { cfg.Visitor, cfg.Machine = true, nil }

func withID(id ID) func(*Config) { return func(cfg *Config) { cfg.Self.ID = id } }

func withAxes(axes space.Axes) func(*Config) { return func(cfg *Config) { cfg.Axes = axes } }

func through(hosts ...*host) func(*Config) {
	return func(cfg *Config) {
		cfg.Bootstrap = nil
		for _, h := range hosts {
			cfg.Bootstrap = append(cfg.Bootstrap, h.contact)
		}
	}
}

// newFleet starts size mixed machines together, and waits until they are exact.
func newFleet(t failer, seed uint64, size int) *network {
	t.Helper()
	n := newNetwork(t, seed)
	for range size {
		n.start(n.mixedMachine())
	}
	n.settle(time.Minute)
	return n
}

func (n *network) mixedMachine() space.Machine {
	pick := func(values ...float64) float64 { return values[n.rng.IntN(len(values))] }
	cpu := pick(2, 4, 8, 8, 16, 64)
	m := space.Machine{
		Name: fmt.Sprintf("m%d", len(n.hosts)),
		Capacity: space.Amounts{
			"cpu": cpu, "mem": cpu * pick(1.95, 4) * gib, "disk": pick(100, 500, 2000) * gib,
			"gpu": pick(0, 0, 0, 1, 4), "mhz": pick(2000, 2400, 3600),
		},
		Labels: space.Labels{"site": []string{"Lyon", "nancy", "rennes"}[n.rng.IntN(3)]},
	}
	if n.rng.IntN(2) == 0 {
		m.Capacity["net"] = pick(1e9, 1e10)
	}
	if m.Capacity["gpu"] > 0 {
		m.Labels["gpu_model"] = []string{"V100-32", "A100", "T4"}[n.rng.IntN(3)]
	}
	return m
}

func plainMachine(name string, cpu, mem float64) space.Machine {
	return space.Machine{Name: name, Capacity: space.Amounts{"cpu": cpu, "mem": mem * gib}}
}

// members are the running peers on one side.
func (n *network) members(side int) []*host {
	return slices.DeleteFunc(slices.Clone(n.order), func(h *host) bool {
		return h.dead || h.frozen || h.side != side || h.identity.aside
	})
}

// flaw compares every table with brute force, and describes the first difference.
func (n *network) flaw() string {
	for side := range 2 {
		members := n.members(side)
		for _, h := range members {
			if table := h.Table(); !table.Settled || table.Fleet != len(members) {
				return fmt.Sprintf("%s counts %d of %d peers (settled: %v)", h.machine.Name, table.Fleet, len(members), table.Settled)
			}
		}
		for _, h := range members {
			if flaw := tableFlaw(h, members); flaw != "" {
				return h.machine.Name + ": " + flaw
			}
		}
	}
	return ""
}

func tableFlaw(h *host, members []*host) string {
	table := h.Table()
	links, counts := map[int]Link{}, map[int]int{}
	for _, other := range members {
		if other == h {
			continue
		}
		at := space.PointOf(string(other.contact.ID), table.Axes, other.machine.Capacity)
		counts[table.Point.Split(&at)]++
		orthant := table.Point.Orthant(&at)
		if best, has := links[orthant]; !has || table.Point.Chebyshev(&at) < table.Point.Chebyshev(&best.Point) {
			links[orthant] = Link{orthant, other.contact, at}
		}
	}
	for _, link := range table.Links {
		if want := links[link.Orthant]; link.Contact.ID != want.Contact.ID || !slices.Equal(link.Contact.Addrs, want.Contact.Addrs) {
			return fmt.Sprintf("orthant %d links to %v, want %v", link.Orthant, link.Contact, want.Contact)
		}
	}
	for _, row := range table.Rows {
		if row.Count != counts[row.Depth] {
			return fmt.Sprintf("row %d counts %d, want %d", row.Depth, row.Count, counts[row.Depth])
		}
	}
	if len(table.Links) != len(links) || len(table.Rows) != len(counts) {
		return fmt.Sprintf("%d links and %d rows, want %d and %d", len(table.Links), len(table.Rows), len(links), len(counts))
	}
	return ""
}

// settle fails unless every table is exact within limit.
func (n *network) settle(limit time.Duration) {
	n.t.Helper()
	for end := n.now + limit; n.flaw() != ""; n.run(min(limit/20, 500*time.Millisecond)) {
		if n.now >= end {
			n.t.Fatalf("not exact after %v: %s", limit, n.flaw())
		}
	}
}

func (h *host) lookup(text string, q Query) (result Result) {
	n := h.net
	n.t.Helper()
	q.Requirement = n.requirement(text)
	calls := 0
	h.Lookup(q, func(r Result) { result, calls = r, calls+1 })
	if !n.until(lookupTimeout+2*askTimeout, func() bool { return calls > 0 }) {
		n.t.Fatalf("the lookup of %q did not end", text)
	}
	return result
}

func (n *network) requirement(text string) space.Requirement {
	n.t.Helper()
	need, err := space.ParseRequirement(text, space.DefaultAxes())
	if err != nil {
		n.t.Fatalf("%v", err)
	}
	return need
}

func (h *host) heard(kind EventKind) []Event {
	return slices.DeleteFunc(slices.Clone(h.events), func(e Event) bool { return e.Kind != kind })
}

func names(matches []Match) []string {
	var names []string
	for _, m := range matches {
		names = append(names, m.Machine.Name)
	}
	slices.Sort(names)
	return names
}
