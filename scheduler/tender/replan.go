package tender

import (
	"cmp"
	"math"
	"slices"
)

// searchEffort bounds the queue entries that the search from one start may read, so that a large
// tender ends soon and a given one always ends alike.
const searchEffort = 30_000_000

// A planner keeps each queue in order of deadline, which meets every deadline if any order does.
type planner struct {
	*ledger
	effort int
}

// replan plays the cooperative game. The best plan is NP-hard to find, so it improves several
// starts and keeps the best. The other two games are among them, so it never does worse than they do.
func replan(lots []Lot, ready []float64) *ledger {
	quickest := make([]float64, len(lots))
	for lot := range lots {
		quickest[lot] = math.Inf(1)
		for _, time := range lots[lot].Times {
			quickest[lot] = min(quickest[lot], time)
		}
	}
	shortestFirst := sortedLots(len(lots), func(lot int) float64 { return quickest[lot] })
	dueFirst := sortedLots(len(lots), func(lot int) float64 { return lots[lot].Deadline })

	var best *ledger
	for _, start := range []*ledger{
		fill(lots, ready, shortestFirst, func(_, time float64) float64 { return time }),
		fill(lots, ready, shortestFirst, func(end, time float64) float64 { return end + time }),
		fill(lots, ready, dueFirst, func(end, time float64) float64 { return end + time }),
		auction(lots, ready, 0),
		auction(lots, ready, maxHandovers),
	} {
		if best == nil || start.beats(best) {
			best = start
		}
		if p, ok := plannerFrom(start, dueFirst); ok {
			if p.improve(shortestFirst); p.beats(best) {
				best = p.ledger
			}
		}
	}
	best.numberByStart()
	return best
}

func sortedLots(count int, key func(lot int) float64) []int {
	order := make([]int, count)
	for lot := range order {
		order[lot] = lot
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(key(a), key(b)) })
	return order
}

// fill gives each lot in turn to the agent of least cost that has room for it.
func fill(lots []Lot, ready []float64, order []int, cost func(end, time float64) float64) *ledger {
	p := planner{ledger: newLedger(lots, ready)}
	for _, lot := range order {
		if agent := p.roomFor(lot, unplaced, cost); agent != unplaced {
			p.insert(lot, agent)
		}
	}
	return p.ledger
}

// plannerFrom copies a ledger into order of deadline. It fails if rounding then makes a lot late.
func plannerFrom(l *ledger, dueFirst []int) (*planner, bool) {
	p := &planner{newLedger(l.lots, l.ready), searchEffort}
	for _, lot := range dueFirst {
		if agent := l.agentOf[lot]; agent != unplaced {
			if p.push(lot, agent); !p.meets(lot, p.ends[agent]) {
				return nil, false
			}
		}
	}
	return p, true
}

func (p *planner) improve(order []int) {
	for changed := true; changed && p.effort > 0; {
		changed = false
		for _, lot := range order {
			if p.agentOf[lot] == unplaced && p.effort > 0 && p.placeRejected(lot) {
				changed = true
			}
		}
		for p.effort > 0 && p.shorten() {
			changed = true
		}
	}
}

// placeRejected finds room for a rejected lot, if need be by moving another to a different agent.
func (p *planner) placeRejected(lot int) bool {
	quickest := func(_, time float64) float64 { return time }
	if agent := p.roomFor(lot, unplaced, quickest); agent != unplaced {
		p.insert(lot, agent)
		return true
	}
	for agent, queue := range p.queues {
		if !p.meets(lot, p.ready[agent]+p.time(lot, agent)) {
			continue
		}
		for _, other := range queue {
			if p.effort <= 0 || !p.fits(lot, agent, other) {
				continue
			}
			if to := p.roomFor(other, agent, quickest); to != unplaced {
				p.remove(other)
				p.insert(other, to)
				p.insert(lot, agent)
				return true
			}
		}
	}
	return false
}

// shorten relieves the agent that ends last by one move or swap, and reports whether it could.
// Of those that help, it takes the one that adds the least work, which leaves room for the next.
func (p *planner) shorten() bool {
	last, makespan := p.last()
	if last == unplaced {
		return false
	}
	bar := makespan * (1 - 1e-9) // a gain below rounding is none
	out, in, to, least := unplaced, unplaced, unplaced, math.Inf(1)
	consider := func(lot, other, agent int, here, there float64) {
		added := (here + there) / -here
		if makespan+here < bar && p.ends[agent]+there < bar && added < least &&
			p.fits(lot, agent, other) && (other == unplaced || p.fits(other, last, lot)) {
			out, in, to, least = lot, other, agent, added
		}
	}
	for _, lot := range p.queues[last] {
		for agent, time := range p.lots[lot].Times {
			if agent != last {
				consider(lot, unplaced, agent, -p.time(lot, last), time)
			}
		}
		p.effort -= len(p.ends)
	}
	moved := out != unplaced
	for _, lot := range p.queues[last] {
		if moved || p.effort <= 0 {
			break
		}
		for other, agent := range p.agentOf {
			if agent != last && agent != unplaced {
				consider(lot, other, agent, p.time(other, last)-p.time(lot, last), p.time(lot, agent)-p.time(other, agent))
			}
		}
		p.effort -= len(p.lots)
	}
	if out == unplaced {
		return false
	}
	p.remove(out)
	if in != unplaced {
		p.remove(in)
		p.insert(in, last)
	}
	p.insert(out, to)
	return true
}

// roomFor returns the agent of least cost, but for one, whose queue can take the lot.
func (p *planner) roomFor(lot, but int, cost func(end, time float64) float64) int {
	best, least := unplaced, math.Inf(1)
	for agent, time := range p.lots[lot].Times {
		c := cost(p.ends[agent], time)
		better := c < least || c == least && best != unplaced && p.ends[agent] < p.ends[best]
		if agent != but && better && p.fits(lot, agent, unplaced) {
			best, least = agent, c
		}
	}
	p.effort -= len(p.ends)
	return best
}

// fits reports whether an agent would meet every deadline with one lot added and another left out.
func (p *planner) fits(lot, agent, without int) bool {
	queue, place := p.queues[agent], p.placeFor(lot, agent)
	if place == len(queue) && without == unplaced {
		return p.meets(lot, p.ends[agent]+p.time(lot, agent))
	}
	p.effort -= len(queue)
	end := p.ready[agent]
	for _, part := range [...][]int{queue[:place], {lot}, queue[place:]} {
		for _, next := range part {
			if next == without {
				continue
			}
			if end += p.time(next, agent); !p.meets(next, end) {
				return false
			}
		}
	}
	return true
}

// placeFor returns the lot's place in an agent's queue: behind all that are due no later.
func (p *planner) placeFor(lot, agent int) int {
	place, _ := slices.BinarySearchFunc(p.queues[agent], p.lots[lot].Deadline, func(other int, deadline float64) int {
		return cmp.Or(cmp.Compare(p.lots[other].Deadline, deadline), -1)
	})
	return place
}

func (p *planner) insert(lot, agent int) {
	place := p.placeFor(lot, agent)
	if place == len(p.queues[agent]) {
		p.push(lot, agent)
		return
	}
	p.queues[agent] = slices.Insert(p.queues[agent], place, lot)
	p.agentOf[lot] = agent
	p.total(agent)
}

// last returns the agent whose contracts end last, and when.
func (l *ledger) last() (agent int, makespan float64) {
	agent = unplaced
	for a, queue := range l.queues {
		if len(queue) > 0 && l.ends[a] > makespan {
			agent, makespan = a, l.ends[a]
		}
	}
	return agent, makespan
}

// beats reports whether l rejects fewer lots than other, or as many with a lesser makespan.
func (l *ledger) beats(other *ledger) bool {
	lead := 0
	for agent := range l.queues {
		lead += len(l.queues[agent]) - len(other.queues[agent])
	}
	_, mine := l.last()
	_, theirs := other.last()
	return lead > 0 || lead == 0 && mine < theirs
}

// numberByStart orders contracts that were all made at once by when they start.
func (l *ledger) numberByStart() {
	var order []int
	starts := make([]float64, len(l.lots))
	for agent, queue := range l.queues {
		start := l.ready[agent]
		for _, lot := range queue {
			order, starts[lot] = append(order, lot), start
			start += l.time(lot, agent)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(starts[a], starts[b]) })
	for serial, lot := range order {
		l.made[lot] = serial
	}
}
