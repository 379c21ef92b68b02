package overlay

import (
	"slices"
	"time"
)

// newsState paces the news: the calls that pass on a change without waiting for the period. Unrest is an unbroken run
// of changes to the table. The longer it has lasted, the longer the wait before each round of news.
type newsState struct {
	// The table has kept changing from unrestSince to changedAt.
	unrestSince, changedAt time.Duration
	// fleetBefore is the number of peers when that began.
	fleetBefore int
	due         bool
}

// stir notes that the table has changed.
func (p *Peer) stir() {
	now := p.now()
	if p.version <= 1 || p.calm() {
		p.news.unrestSince, p.news.fleetBefore = now, p.fleet()
	}
	p.news.changedAt = now
	p.emit(EventTableChanged, Contact{}, nil)
	p.planNews()
	p.planRelink()
}

// calm reports whether the last run of changes is over.
func (p *Peer) calm() bool { return p.now()-p.news.changedAt > 3*p.cfg.Period/2 }

// unrest is the length of the last run of changes.
func (p *Peer) unrest() time.Duration { return p.news.changedAt - p.news.unrestSince }

func (p *Peer) newsDelay() time.Duration {
	unrest, fleet := p.unrest(), p.fleet()
	switch {
	case unrest >= steadyUnrest*p.cfg.Period:
	case fleet < p.news.fleetBefore-p.news.fleetBefore/16:
		// The last news of a mass crash comes when its rows expire, and has half a minute left to climb through every row.
		unrest = min(unrest, unrestShare*p.cfg.Period/4)
	default:
		unrest = min(unrest, unrestShare*p.cfg.Period/2)
	}
	return min(newsDelay(unrest, p.roundTrip, fleet), p.cfg.Period)
}

func (p *Peer) planNews() {
	if p.news.due || !p.joined || !p.active() {
		return
	}
	if delay := p.newsDelay(); delay < p.cfg.Period {
		p.news.due = true
		p.after(p.jitter(delay), p.tellNews)
	}
}

// tellNews calls every partner that has not heard the latest change.
func (p *Peer) tellNews() {
	if p.news.due = false; !p.active() {
		return
	}
	p.expire()
	for _, r := range slices.Clone(p.rows) {
		if len(r.partners) == 0 && r.told < p.version && p.probes(r, 1) {
			p.probe(r)
		}
		for _, q := range r.partners {
			if q.told < p.version && !q.calling {
				q.calling = true
				p.exchange(q.member, call{}, func(_ *exchange, err error) {
					if q.calling = false; err == nil && q.told < p.version {
						p.planNews()
					}
				})
			}
		}
	}
}
