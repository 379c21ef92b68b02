package request

import (
	"sync"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/request/lineup"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// sharedLineup is the one that all of a peer's jobs use, each from its own loop.
type sharedLineup struct {
	mu sync.Mutex
	lineup.Lineup
}

// place is one manager's decide.Line.
type place struct {
	in    *sharedLineup
	loop  *loop
	taken *lineup.Place
}

func (p *place) Join(ticket lineup.Ticket, stage lineup.Stage) {
	p.in.mu.Lock()
	defer p.in.mu.Unlock()
	ticket.Wake = p.loop.nudge
	p.taken = p.in.Join(p.loop.clock(), ticket, stage)
}

func (p *place) Call() (called bool, again time.Duration) {
	p.in.mu.Lock()
	defer p.in.mu.Unlock()
	return p.taken.Call(p.loop.clock())
}

func (p *place) Report(stage lineup.Stage, why *wire.Waiting) {
	p.in.mu.Lock()
	defer p.in.mu.Unlock()
	p.taken.Report(stage, why)
}

func (p *place) Reason() *wire.Waiting {
	p.in.mu.Lock()
	defer p.in.mu.Unlock()
	return p.taken.Reason()
}

func (p *place) Leave() {
	p.in.mu.Lock()
	defer p.in.mu.Unlock()
	p.in.Leave(p.taken)
}
