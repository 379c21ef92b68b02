package simulation

import (
	"errors"
	"slices"
	"time"
)

var errBroken = errors.New("the stream broke")

// link delivers in order until it breaks. While its machine is cut off, messages wait.
type link struct {
	*world
	machine *machine
	broken  bool
	queue   []func()
	// ends are told of a break, each in its own time.
	ends []func()
}

func (w *world) newLink(m *machine) *link {
	l := &link{world: w, machine: m}
	w.links = append(slices.DeleteFunc(w.links, func(l *link) bool { return l.broken }), l)
	return l
}

func (l *link) send(deliver func()) {
	if l != nil && !l.broken {
		l.queue = append(l.queue, deliver)
		l.after(latency, l.pump)
	}
}

func (l *link) pump() {
	switch {
	case l.broken:
	case l.machine != nil && l.machine.cutOff:
		l.after(tick, l.pump)
	default:
		deliver := l.queue[0]
		l.queue = l.queue[1:]
		deliver()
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

// close breaks the link once what has been sent has arrived.
func (l *link) close() { l.send(l.cut) }
