package job

import (
	"time"

	"github.com/orthant/orthant/scheduler"
)

const (
	// usualRate is a gigabit link, in bytes a second. It stands for that of a machine which states none.
	usualRate = 125e6
	// fetchSeconds is what fetching takes however few the bytes.
	fetchSeconds = 0.002
	// guessWeight scales work that nobody estimated, beside a transfer whose size is known. The plan then follows the bytes,
	// and idle nodes even out the queues.
	guessWeight = 1e-4
	// worthWaiting is how long, beyond the time of the transfer, work waits for the node that has its bytes while others are idle.
	worthWaiting = 250 * time.Millisecond
)

// nearness is bytes that a subtask needs, and that one node has already.
type nearness struct {
	node  Peer
	bytes float64
}

// Near says that a node has bytes which a subtask needs, and any other would have to fetch. It comes before the Lend.
func (m *Manager) Near(subtask int, node Peer, bytes float64) {
	if m.Tenders == nil {
		m.near[subtask] = nearness{node, max(0, bytes)}
	}
}

func (n nearness) transferTo(c *candidate) float64 {
	if c.Rate > 0 {
		return fetchSeconds + n.bytes/c.Rate
	}
	return fetchSeconds + n.bytes/usualRate
}

// worth is how long work waits for the node that has its bytes.
func (n nearness) worth(c *candidate) time.Duration {
	return worthWaiting + time.Duration(min(n.transferTo(c), time.Hour.Seconds())*float64(time.Second))
}

// timeOn is a cell of the matrix. Its transfer term counts only the bytes that the node lacks.
func (m *Manager) timeOn(c *candidate, subtask int) float64 {
	near, known := m.near[subtask]
	if !known {
		return m.expectedTime(m.Work(subtask), c)
	}
	work := m.Work(subtask)
	if m.WorkIsGuessed {
		work *= guessWeight
	}
	seconds := m.expectedTime(work, c)
	if c.ID != near.node {
		seconds += near.transferTo(c)
	}
	return min(seconds, scheduler.MaxTime)
}

// enqueue adds to a node's plan. A queue that begins with work whose bytes are there is the node's own for a while.
func (m *Manager) enqueue(c *candidate, a Attempt) {
	if near := m.near[a.Subtask]; len(c.queue) == 0 && near.node == c.ID {
		c.keepsUntil = m.now + near.worth(c)
	}
	c.queue = append(c.queue, a)
}

// took notes that a node has taken a subtask. If at its present pace the node will soon empty its queue, others stay out of that
// for longer.
func (m *Manager) took(c *candidate, a Attempt) {
	m.tally(a, -1)
	if near := m.near[a.Subtask]; near.node == c.ID {
		c.pace, c.tookAt = (3*c.pace+min(m.now-c.tookAt, near.worth(c)))/4, m.now
		if c.pace*time.Duration(len(c.queue)) <= 2*near.worth(c) {
			c.keepsUntil = m.now + near.worth(c)
		}
	}
	delete(m.near, a.Subtask)
}

// yields reports whether other nodes may take from a node's queue.
func (m *Manager) yields(c *candidate) bool { return c.stalled && m.now >= c.keepsUntil }
