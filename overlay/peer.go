package overlay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/orthant/orthant/space"
)

// Peer is one member of a fleet, or a visitor to it.
//
// It has no lock. Its methods, and the callbacks that it hands to the Clock and the Transport, must run one at a time.
//
// Callbacks that are passed to its methods run later, from the Clock or the Transport, and never inside the call that
// took them. Serve is the one exception.
type Peer struct {
	cfg Config
	// machine is the machine as it was at New or Redescribe, which fixes the position and the summary.
	machine  space.Machine
	axes     space.Axes
	axesText string
	// adopting holds while the axes are a guess that the fleet may overrule.
	adopting bool

	table
	book      book
	roundTrip time.Duration
	origin    time.Duration
	started   bool
	joined    bool
	left      bool
	listening bool
	periods   int

	news     newsState
	walk     walkState
	relink   relinkState
	identity identityState
	// These pace the calls that are taken from strangers, and the asks that are passed on.
	strangers, scouts allowance
	// entry is the member through which a visitor last entered.
	entry *member
}

// member is a peer whose position is known. It is never changed, so tables share it.
type member struct {
	Contact
	point space.Point
}

// New checks cfg and returns a peer that is silent until Start.
func New(cfg Config) (*Peer, error) {
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("overlay: %w", err)
	}
	cfg.Period = cmp.Or(cfg.Period, DefaultPeriod)
	cfg.Bootstrap = slices.DeleteFunc(slices.Clone(cfg.Bootstrap), func(c Contact) bool { return c.ID == cfg.Self.ID })
	p := &Peer{cfg: cfg, adopting: cfg.Axes == nil, roundTrip: firstRoundTrip, book: book{owner: cfg.Self.ID}}
	p.origin, p.commons = cfg.Clock.Now(), cfg.Commons
	if !cfg.Visitor {
		p.machine = cfg.Machine()
		if err := p.machine.Check(); err != nil {
			return nil, fmt.Errorf("overlay: %w", err)
		}
		p.free = freeOf(p.machine)
	}
	for _, c := range cfg.Book {
		p.book.offer(&member{Contact: c})
	}
	p.identity.session = cfg.Rand.Uint32()
	p.place(cfg.Axes)
	return p, nil
}

func (cfg *Config) check() error {
	switch {
	case cfg.Self.ID == "" || len(cfg.Self.ID) > maxIDLength:
		return fmt.Errorf("an ID must have 1 to %d bytes", maxIDLength)
	case cfg.Transport == nil || cfg.Clock == nil || cfg.Rand == nil:
		return errors.New("a transport, a clock and randomness are required")
	case cfg.Machine == nil && !cfg.Visitor:
		return errors.New("a member needs a machine")
	case cfg.Period < 0 || cfg.Period > maxPeriod:
		return fmt.Errorf("a period of %v is outside the limit of %v", cfg.Period, maxPeriod)
	case cfg.Axes != nil:
		_, err := decodeAxes(cfg.Axes.String())
		return err
	}
	return nil
}

// place sets the axes, and so the peer's point. The peer must have no rows yet, since a row's depth is relative to that
// point.
func (p *Peer) place(axes space.Axes) {
	if axes == nil {
		axes = space.DefaultAxes()
	}
	p.axes, p.axesText = axes, axes.String()
	p.links = make([]*member, 1<<len(axes))
	p.describeSelf(p.cfg.Self.Addrs)
}

func (p *Peer) describeSelf(addrs []string) {
	id := string(p.cfg.Self.ID)
	p.cfg.Self.Addrs = addrs
	p.self = &member{p.cfg.Self, space.PointOf(id, p.axes, p.machine.Capacity)}
	own := space.Summarize(id, addrs, p.self.point, p.machine)
	own.Listening = p.listening
	p.own = accountOf(own, p.machine.Labels)
	p.forgetSides(len(p.rows))
}

// Start joins the fleet and begins upkeep. A visitor need not be started.
func (p *Peer) Start() {
	if p.started || p.cfg.Visitor {
		return
	}
	p.started = true
	p.periods = p.cfg.Rand.IntN(sweepInterval)
	p.after(time.Duration(p.cfg.Rand.Int64N(int64(p.cfg.Period))), p.tick)
	if !p.joined {
		p.join()
	}
}

// Meet introduces a peer that was found by other means, such as on the local network.
func (p *Peer) Meet(c Contact) {
	switch {
	case c.ID == p.self.ID:
	case p.cfg.Visitor || !p.started:
		p.book.offer(&member{Contact: c})
	default:
		p.meet(c)
	}
}

// SetAddrs changes the addresses that the peer gives out.
func (p *Peer) SetAddrs(addrs []string) {
	if !slices.Equal(addrs, p.self.Addrs) {
		p.redescribe(slices.Clone(addrs))
	}
}

// SetListening sets whether a lookup for listeners finds this peer. While nobody listens, such a lookup asks nobody.
func (p *Peer) SetListening(listening bool) {
	if listening != p.listening {
		p.listening = listening
		p.redescribe(p.self.Addrs)
	}
}

func (p *Peer) redescribe(addrs []string) {
	p.describeSelf(addrs)
	p.version++
	p.stir()
}

// Leave tells the fleet that the peer is going, and ends its upkeep.
func (p *Peer) Leave(done func()) {
	var nearest []*member
	if r := p.row(p.deepest()); r != nil && p.active() {
		nearest = p.candidates(r)
	}
	p.left = true
	p.firstOf(nearest, hedgeDelay(p.roundTrip), func(m *member, done func(bool)) {
		p.exchange(m, call{leaving: true}, func(_ *exchange, err error) { done(err == nil) })
	}, func(*member) { done() })
}

// Axes returns the axes in use. Until a peer that adopts has heard from the fleet, they are the default ones.
func (p *Peer) Axes() space.Axes { return slices.Clone(p.axes) }

// Joined reports whether the peer has found its place.
func (p *Peer) Joined() bool { return p.joined }

// Book returns the peers to remember for the next start.
func (p *Peer) Book() []Contact { return contactsOf(p.book.entries) }

// Partners lists the peers that this one talks to every period. Their connections are worth keeping.
func (p *Peer) Partners() []ID {
	var ids []ID
	for _, r := range p.rows {
		for _, partner := range r.partners {
			ids = append(ids, partner.ID)
		}
	}
	return ids
}

// placed reports whether the peer's rows can be taken to tile the space.
func (p *Peer) placed() bool { return p.joined && !p.identity.aside }

// active reports whether the peer takes part in upkeep.
func (p *Peer) active() bool { return p.started && !p.left && !p.identity.aside }

// now is the time since New.
func (p *Peer) now() time.Duration { return p.cfg.Clock.Now() - p.origin }

// after schedules a step of upkeep, which ends when the peer leaves.
func (p *Peer) after(d time.Duration, f func()) {
	p.cfg.Clock.After(d, func() {
		if !p.left {
			f()
		}
	})
}

// jitter spreads d over half to one and a half times itself.
func (p *Peer) jitter(d time.Duration) time.Duration {
	return d/2 + time.Duration(p.cfg.Rand.Int64N(int64(d)+1))
}

func (p *Peer) emit(kind EventKind, about Contact, err error) {
	if p.cfg.OnEvent != nil {
		p.cfg.OnEvent(Event{kind, about, err})
	}
}

func contactsOf(members []*member) []Contact {
	contacts := make([]Contact, len(members))
	for i, m := range members {
		contacts[i] = m.Contact
	}
	return contacts
}

func holdsID(members []*member, id ID) bool {
	return slices.ContainsFunc(members, func(m *member) bool { return m.ID == id })
}
