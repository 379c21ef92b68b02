package job

import "time"

const (
	// MaxMachines is the most service nodes that one task uses.
	MaxMachines  = 1024
	firstBackoff = 250 * time.Millisecond
	lastBackoff  = 30 * time.Second
)

// search widens the set of service nodes while work waits. Once a lookup has
// found them all, it looks again only because a node dropped out.
type search struct {
	looking  bool
	asked    int
	foundAll bool
	// again is when the next lookup is due, if one is.
	again   time.Duration
	due     bool
	backoff time.Duration
	shunned map[Peer]shun
	// hopedFor, unless it is 0, is when a node that has only just dropped out can be found again.
	hopedFor time.Duration
}

// shun keeps a node that dropped out from being enlisted in a tight loop.
type shun struct{ until, backoff time.Duration }

func longer(backoff time.Duration) time.Duration {
	return min(max(2*backoff, firstBackoff), lastBackoff)
}

// Found ends a lookup. When all is set, no other machine fits. An incomplete lookup is repeated.
func (m *Manager) Found(now time.Duration, machines []Machine, all, complete bool) {
	m.looking, m.foundAll = false, all || m.asked >= MaxMachines
	if now >= m.hopedFor {
		m.hopedFor = 0
	}
	if complete {
		m.backoff = 0
	} else {
		m.backoff = longer(m.backoff)
		m.lookAgain(now + m.backoff)
	}
	for _, machine := range machines {
		m.Appeared(now, machine)
	}
}

// Appeared reports a fitting machine, such as one that has just joined the fleet.
func (m *Manager) Appeared(now time.Duration, machine Machine) {
	switch until := m.shunned[machine.ID].until; {
	case m.byID[machine.ID] != nil, len(m.nodes) >= MaxMachines, machine.Slots < 1:
	case m.Tenders != nil && len(m.nodes) >= MaxAgents:
	case now < until:
		m.lookAgain(until)
	default:
		c := &candidate{Machine: machine}
		m.nodes, m.byID[machine.ID] = append(m.nodes, c), c
	}
}

// Excused is Unlinked for a node that went off duty. However often it does, it can be used again as soon as it is back.
func (m *Manager) Excused(now time.Duration, id Peer) {
	delete(m.shunned, id)
	m.Unlinked(now, id)
}

// Starved reports that work waits although every fitting machine has been found, so only a new one can help.
func (m *Manager) Starved() bool {
	return m.Tenders == nil && m.foundAll && m.overflow()+len(m.picky) > 0
}

func (m *Manager) widen(now time.Duration) {
	if m.looking || m.foundAll && (!m.due || now < m.again) {
		return
	}
	if !m.foundAll {
		// A few more than can be used, so that the plan has speeds to choose from.
		m.asked = min(MaxMachines, max(4*m.asked, m.Breadth, min(16, 2+2*m.Waiting())))
	}
	m.looking, m.due = true, false
	m.Actions.Lookup(m.asked)
}

func (s *search) lookAgain(at time.Duration) {
	if !s.due || at < s.again {
		s.due, s.again = true, at
	}
}

func (s *search) shun(now time.Duration, id Peer) {
	backoff := longer(s.shunned[id].backoff)
	s.shunned[id] = shun{until: now + backoff, backoff: backoff}
	if s.lookAgain(now + backoff); backoff <= 2*firstBackoff {
		s.hopedFor = max(s.hopedFor, now+backoff)
	}
}
