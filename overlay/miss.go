package overlay

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/orthant/orthant/overlay/internal/wire"
	"github.com/orthant/orthant/space"
)

const (
	// maxNearestRounds bounds the search for the nearest machine, which is only advice.
	maxNearestRounds = 8
	// nearMiss is the share of a lower bound above which a machine has only just missed it.
	nearMiss = 0.9
)

// explain says why a lookup matched nothing. No fitting machine is ever pruned, so if
// there are any, they have answered. Otherwise a second search finds the one that falls least short.
func (l *lookup) explain(r Result) {
	switch {
	case l.busy.count > 0:
		r.Miss = &Miss{Reason: MissBusy, Nearest: l.busy.best, Fitting: l.busy.count}
		r.Miss.blame(l.query.Requirement, func(one space.Requirement) bool { return one.Matches(l.busy.best.Machine) })
	case l.unwilling.count > 0:
		r.Miss = &Miss{Reason: MissUnwilling, Nearest: l.unwilling.best, Fitting: l.unwilling.count}
	case !r.Complete:
		r.Miss = &Miss{Reason: MissUnreachable}
	default:
		g := &nearestGoal{lookup: l}
		l.search = l.p.newSearch(g, l.target())
		l.search.impatient = func() bool { return true }
		l.search.run(func(error) {
			r.Miss = g.miss()
			l.done(r)
		})
		return
	}
	l.done(r)
}

// nearestGoal looks for the machine of least shortfall.
type nearestGoal struct {
	lookup    *lookup
	best      *Match
	shortfall float64
	// keys are all those in use in the fleet, if known.
	keys []string
}

func (g *nearestGoal) ask() *wire.Ask {
	return &wire.Ask{Goal: &wire.Ask_Nearest{Nearest: g.lookup.text}}
}

func (g *nearestGoal) heard(a *answer, c *cell) bool {
	if c.bits == 0 && a.keys != "" && !a.joining {
		g.keys = append(strings.Split(strings.TrimSuffix(a.keys, ","), ","), "name")
	}
	if a.machine != nil {
		need := g.lookup.query.Requirement
		if shortfall := need.Shortfall(*a.machine); g.best == nil || shortfall < g.shortfall {
			g.best = new(a.match(need, g.lookup.p.axes))
			g.shortfall = shortfall
		}
	}
	return false
}

func (g *nearestGoal) wants(c *cell) worth { return waitIf(g.best == nil || c.bound < g.shortfall) }

func (g *nearestGoal) plan(open []*cell, round int) ([]*cell, int) {
	if round >= maxNearestRounds {
		return nil, 0
	}
	slices.SortStableFunc(open, byPromise)
	return open, narrowRound
}

func (g *nearestGoal) miss() *Miss {
	need := g.lookup.query.Requirement
	for _, term := range need.Terms() {
		if g.keys != nil && !term.Negated() && !slices.Contains(g.keys, term.Key()) {
			return &Miss{Reason: MissUnknownKey, Term: term.String(), Key: term.Key(), Suggestion: nearestSpelling(term.Key(), g.keys)}
		}
	}
	if g.best == nil || g.shortfall == 0 { // the fleet changed between the two searches
		return &Miss{Reason: MissUnreachable}
	}
	m := &Miss{Reason: MissTooSmall, Nearest: g.best}
	m.blame(need, func(one space.Requirement) bool { return one.Fits(g.best.Machine) })
	if have, floor := g.best.Machine.Capacity[m.Key], need.Floor(m.Key); have < floor && have >= nearMiss*floor {
		m.Suggestion = lowerBound(m.Key, have)
	}
	return m
}

// blame names the first term that fails on its own.
func (m *Miss) blame(need space.Requirement, holds func(one space.Requirement) bool) {
	for _, term := range need.Terms() {
		if one, err := space.ParseRequirement(term.String(), nil); err == nil && !holds(one) {
			m.Term, m.Key = term.String(), term.Key()
			return
		}
	}
}

// lowerBound writes a term that a capacity meets, though printing rounds it.
func lowerBound(key string, capacity float64) string {
	for value := capacity; value > nearMiss*capacity; value *= 0.998 {
		text := strings.ReplaceAll(space.FormatQuantity(key, value), " ", "")
		if parsed, err := space.ParseQuantity(key, text); err == nil && parsed <= capacity {
			return key + "=" + text
		}
	}
	return ""
}

// nearestSpelling returns the key that was most likely meant, or "" if none is close.
func nearestSpelling(key string, keys []string) (nearest string) {
	if key == space.Net || key == space.MHz { // They are spelled right, but not every machine can tell them.
		return ""
	}
	least := max(2, (len(key)+1)/2) + 1
	for _, other := range keys {
		distance := levenshtein.ComputeDistance(key, other)
		if len(other) > 2 && strings.HasPrefix(key, other) { // memory for mem
			distance = min(distance, 2)
		}
		if distance < least {
			nearest, least = other, distance
		}
	}
	return nearest
}

// String puts the explanation in one line that is safe for a terminal.
func (m *Miss) String() string {
	if m == nil {
		return ""
	}
	return space.Printable(m.text())
}

func (m *Miss) text() string {
	switch {
	case m.Reason == MissUnknownKey && m.Suggestion != "":
		return fmt.Sprintf("no peer has the key %q of %s; did you mean %q?", m.Key, m.Term, m.Suggestion)
	case m.Reason == MissUnknownKey:
		return fmt.Sprintf("no peer has the key %q of %s", m.Key, m.Term)
	case m.Nearest == nil:
		return "no peer that was reached matches, and not all were reached"
	case m.Reason == MissUnwilling && m.Nearest.Draining:
		return fmt.Sprintf("%s, but %s is shutting down: it is draining its commands, and takes no new work", m.fitting(), m.name())
	case m.Nearest.OffDuty != "":
		return fmt.Sprintf("%s, but %s %s", m.fitting(), m.name(), m.Nearest.OffDuty.Explain(m.Nearest.Machine.Name))
	case m.Reason == MissUnwilling:
		return fmt.Sprintf("%s, but unwilling to take this submitter's work; the owner of %s can add it with --allow", m.fitting(), m.name())
	case m.Reason == MissBusy:
		machine := m.Nearest.Machine
		return fmt.Sprintf("%s, but busy: %s fails on %s, which has %s free of %s", m.fitting(), m.Term, m.name(),
			space.FormatQuantity(m.Key, machine.Free[m.Key]), space.FormatQuantity(m.Key, machine.Capacity[m.Key]))
	}
	text := fmt.Sprintf("no machine meets the requirement: %s fails on the nearest, %s, which has %s", m.Term, m.name(), m.value())
	if m.Suggestion != "" {
		text += fmt.Sprintf("; that is a near miss, which %s would admit", m.Suggestion)
	}
	return text
}

func (m *Miss) fitting() string {
	if m.Fitting == 1 {
		return "1 machine is large enough"
	}
	return fmt.Sprintf("%d machines are large enough", m.Fitting)
}

func (m *Miss) name() string {
	if m.Nearest.Machine.Name == "" {
		return "an unnamed peer"
	}
	return m.Nearest.Machine.Name
}

func (m *Miss) value() string {
	machine := m.Nearest.Machine
	if amount, has := machine.Capacity[m.Key]; has || space.Consumable(m.Key) {
		return m.Key + "=" + space.FormatQuantity(m.Key, amount)
	}
	if label, has := machine.Labels[m.Key]; has {
		return m.Key + "=" + label
	}
	if m.Key == "name" {
		return "another name"
	}
	return "no " + m.Key
}
