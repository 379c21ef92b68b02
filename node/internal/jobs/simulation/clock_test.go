package simulation

import (
	"slices"
	"sort"
	"time"
)

const (
	latency = time.Millisecond
	tick    = 200 * time.Millisecond
)

// clock is virtual time. Events at the same instant run in the order in which they were set.
type clock struct {
	now time.Duration
	// events has the latest first, since most are added and taken near the present.
	events []event
}

type event struct {
	at  time.Duration
	run func()
}

func (c *clock) after(d time.Duration, run func()) {
	at := c.now + d
	c.events = slices.Insert(c.events, sort.Search(len(c.events), func(i int) bool { return c.events[i].at <= at }), event{at, run})
}

func (c *clock) every(alive func() bool, run func()) {
	c.after(tick, func() {
		if alive() {
			run()
			c.every(alive, run)
		}
	})
}

func (c *clock) step() {
	last := len(c.events) - 1
	next := c.events[last]
	c.now, c.events = next.at, c.events[:last]
	next.run()
}
