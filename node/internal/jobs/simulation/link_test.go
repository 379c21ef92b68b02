package simulation

import (
	"errors"
	"slices"
	"time"
)

var errBroken = errors.New("the stream broke")

// link is a stream. Each way delivers in order until it breaks, and messages wait while that way is blocked.
type link struct {
	*world
	// opener and machine are its ends. Either is nil for a process that has a sound machine to itself.
	opener, machine *machine
	down, up        way
	broken          bool
	// patience is how long a message may wait before the stream is given up, or 0.
	patience time.Duration
	// ends are told of a break, each in its own time.
	ends []func()
}

type way struct {
	from, to *machine
	queue    []func()
}

func (w *world) newLink(opener, m *machine) *link {
	l := &link{world: w, opener: opener, machine: m, down: way{from: opener, to: m}, up: way{from: m, to: opener}}
	w.links = append(slices.DeleteFunc(w.links, func(l *link) bool { return l.broken }), l)
	return l
}

// reaches reports whether a packet gets from one machine to another.
func (w *world) reaches(from, to *machine) bool {
	cutOff := func(m *machine) bool { return m != nil && m.cutOff }
	return from == to || !cutOff(from) && !cutOff(to) && !w.blocked[[2]*machine{from, to}]
}

// converses reports whether a connection can be made, or refused.
func (w *world) converses(a, b *machine) bool { return w.reaches(a, b) && w.reaches(b, a) }

func (w *world) delay(from, to *machine) time.Duration {
	if from == nil || to == nil || from == to || from.lag+to.lag == 0 {
		return latency
	}
	return latency + w.upTo(latency+from.lag+to.lag)
}

// send goes from the opener, and answer to it. Both do nothing to a nil link.
func (l *link) send(deliver func()) {
	if l != nil {
		l.carry(&l.down, deliver)
	}
}

func (l *link) answer(deliver func()) {
	if l != nil {
		l.carry(&l.up, deliver)
	}
}

func (l *link) carry(w *way, deliver func()) {
	if !l.broken {
		w.queue = append(w.queue, deliver)
		sent := l.now
		l.after(l.delay(w.from, w.to), func() { l.pump(w, sent) })
	}
}

func (l *link) pump(w *way, sent time.Duration) {
	switch {
	case l.broken:
	case l.reaches(w.from, w.to) && (w.to == nil || !w.to.frozen):
		deliver := w.queue[0]
		w.queue = w.queue[1:]
		deliver()
	case l.patience > 0 && l.now-sent > l.patience:
		l.cut()
	default:
		l.after(tick, func() { l.pump(w, sent) })
	}
}

func (l *link) cut() {
	if l == nil || l.broken {
		return
	}
	l.broken = true
	for _, end := range l.ends {
		l.after(time.Duration(1+l.random.IntN(20))*latency, end)
	}
}

// close breaks the link once what the opener has sent has arrived, and hangUp once what the other end has.
func (l *link) close()  { l.send(l.cut) }
func (l *link) hangUp() { l.answer(l.cut) }
