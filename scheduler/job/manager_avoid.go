package job

import "slices"

// pickyWindow is how many of the attempts that avoid some node are looked through at a time.
const pickyWindow = 256

// avoidance is which nodes a manager uses only if there is no other.
type avoidance struct {
	aside   map[Peer]bool
	avoided map[int][]Peer
	// picky holds the attempts that avoid some node. They are never planned: the first other node with a slot takes them.
	picky []Attempt
}

// Avoid names the nodes that have failed a subtask. It comes before the Lend of its next attempt.
func (m *Manager) Avoid(subtask int, nodes []Peer) {
	if len(nodes) == 0 {
		delete(m.avoided, subtask)
	} else {
		m.avoided[subtask] = nodes
	}
}

// SetAside names the nodes that fail what others finish, in place of those named before.
func (m *Manager) SetAside(nodes []Peer) {
	m.aside = map[Peer]bool{}
	for _, id := range nodes {
		m.aside[id] = true
	}
}

// dislike ranks a node for a subtask: 0 if nothing speaks against it.
func (m *Manager) dislike(c *candidate, avoided []Peer) (rank int) {
	if m.aside[c.ID] {
		rank += 2
	}
	if slices.Contains(avoided, c.ID) {
		rank++
	}
	return rank
}

// accepts reports whether a node may run a subtask that avoids some: nothing speaks against it, or no node in the fleet is better.
func (m *Manager) accepts(c *candidate, avoided []Peer) bool {
	rank := m.dislike(c, avoided)
	better := func(other *candidate) bool { return m.dislike(other, avoided) < rank }
	return rank == 0 || m.knowsAll() && !slices.ContainsFunc(m.nodes, better)
}

// barred reports whether a node is to get no work at all.
func (m *Manager) barred(c *candidate) bool { return len(m.aside) > 0 && !m.accepts(c, nil) }

// knowsAll reports that a further lookup would find no more. The first one that misses a peer is repeated,
// and a node whose stream has just broken is looked for again.
func (m *Manager) knowsAll() bool {
	return m.Tenders != nil || m.foundAll && m.backoff != firstBackoff && (m.hopedFor == 0 || !m.due && !m.looking)
}

// unplanBarred takes back what was planned for nodes that have since been set aside.
func (m *Manager) unplanBarred() {
	for _, c := range m.nodes {
		if len(c.queue) > 0 && m.barred(c) {
			m.unplan(c)
		}
	}
}

func (m *Manager) pickyInView() []Attempt { return m.picky[:min(len(m.picky), pickyWindow)] }

// pickyFor counts, up to what a node can be offered at once, the picky attempts that it may take.
func (m *Manager) pickyFor(c *candidate) (count int) {
	for _, a := range m.pickyInView() {
		if m.accepts(c, m.avoided[a.Subtask]) {
			if count++; count == min(c.Slots, maxOffers) {
				break
			}
		}
	}
	return count
}

func (m *Manager) takePicky(c *candidate) (Attempt, bool) {
	accepted := func(a Attempt) bool { return m.accepts(c, m.avoided[a.Subtask]) }
	if !slices.ContainsFunc(m.pickyInView(), accepted) {
		return Attempt{}, false
	}
	a, _ := takeFirst(&m.picky, accepted)
	delete(m.avoided, a.Subtask)
	return a, true
}

// stranded counts the picky attempts that no node in use is about to take.
func (m *Manager) stranded() (count int) {
	for _, a := range m.pickyInView() {
		if !slices.ContainsFunc(m.nodes, func(c *candidate) bool { return c.link != unused && !c.stalled && m.accepts(c, m.avoided[a.Subtask]) }) {
			count++
		}
	}
	return count
}
