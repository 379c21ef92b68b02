package decide

import (
	"cmp"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// problems is what holds a job up at its request manager.
type problems struct {
	// storing says why results cannot be stored. It stands while a commit or any pull is stalled.
	storing       string
	commitStalled bool
	pullsStalled  int
	// inputs says why the job's inputs cannot be sent.
	inputs string
	logged bool
}

func (p *problems) text() string { return cmp.Or(p.storing, p.inputs) }

// cannotStore puts the job on hold.
func (m *Manager) cannotStore(err error) {
	if m.problems.storing != "" {
		return
	}
	m.problems.storing = m.config.Disk.Describe(err) + "; the job waits, and goes on by itself once that is mended"
	if !m.problems.logged {
		log := m.config.Log.Error
		if m.problems.logged = true; !m.config.Durable {
			// Whoever runs a short-lived peer is following the job, and is told there.
			log = m.config.Log.Info
		}
		log("a job is held up; its results wait on their nodes", "job", m.Job().ID, "error", err)
	}
	m.tellHold()
}

// reviewStoring lets the job go on if nothing is stalled any more.
func (m *Manager) reviewStoring() {
	if p := &m.problems; p.storing != "" && !p.commitStalled && p.pullsStalled == 0 {
		p.storing = ""
		m.tellHold()
	}
}

func (m *Manager) tellHold() {
	if m.run != nil {
		for _, n := range m.run.sortedNodes() {
			n.send(m.holdMessage())
		}
	}
}

func (m *Manager) holdMessage() *wire.ToNode {
	return &wire.ToNode{Kind: &wire.ToNode_Hold{Hold: m.problems.storing != ""}}
}

// onHold reports whether results cannot be stored, and pile up on the nodes. Their subtasks take no slot, so they are shown as
// waiting and not as running.
func (m *Manager) onHold() bool { return m.problems.storing != "" && m.working() }
