package overlay

import (
	"maps"
	"slices"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
)

const (
	// maxRuns bounds the peers whose sessions are remembered.
	maxRuns = 256
	// overlapMargin allows for messages in flight, and for uptimes in whole seconds.
	overlapMargin  = callTimeout + time.Second
	maxUptime      = 1 << 30 // seconds
	longestSilence = 120     // periods
)

// Two peers with one ID cannot call each other, so it falls to others to notice.
// They keep to the one that started first, and refuse the other, which stands aside.
type identityState struct {
	session uint32
	runs    map[ID]*runs
	// refusers are the peers that have lately refused this one as a duplicate.
	refusers  []*member
	refusedAt time.Duration
	aside     bool
	// shownUntil is the time before which callWitnesses does nothing.
	shownUntil time.Duration
}

// run is one start of a peer, timed on this peer's clock.
type run struct {
	*member
	session            uint32
	startedAt, spokeAt time.Duration
}

// runs are the last two starts heard of under one ID.
type runs struct {
	latest, other run
	reported      bool
}

// isDuplicate records a peer's session, and reports whether an older peer with its ID is running too.
func (p *Peer) isDuplicate(from *member, w *wire.Exchange) bool {
	now := p.now()
	heard := run{from, w.Session, now - time.Duration(min(w.UptimeSeconds, maxUptime))*time.Second, now}
	known := p.identity.runs[from.ID]
	switch {
	case w.Leaving:
		delete(p.identity.runs, from.ID)
		return false
	case known == nil:
		if p.identity.runs == nil {
			p.identity.runs = map[ID]*runs{}
		}
		if len(p.identity.runs) < maxRuns {
			p.identity.runs[from.ID] = &runs{latest: heard, other: heard}
		}
		return false
	case known.latest.session != heard.session:
		known.other = known.latest
	}
	known.latest = heard
	elder, younger := known.other, heard
	if younger.before(elder) {
		elder, younger = younger, elder
	}
	// It is a mere restart unless the earlier run has spoken since the later one began. If the starts were close,
	// either may be the earlier, so both are tested.
	if elder.session == younger.session || elder.spokeAt <= younger.startedAt+overlapMargin || younger.spokeAt <= elder.startedAt+overlapMargin {
		return false
	}
	// The elder run may never call this peer. So it is taken to be alive while the rows show it, up to longestSilence.
	if silence := now - elder.spokeAt; silence > longestSilence*p.cfg.Period || silence > 2*p.cfg.Period && !p.mayKnow(elder.member) {
		known.other, known.reported = heard, false
		return false
	}
	if !known.reported {
		known.reported = true
		p.emit(EventDuplicate, from.Contact, ErrDuplicate)
	}
	return younger == heard
}

// before orders runs by their start, and close starts in a way that all peers agree on.
func (r run) before(other run) bool {
	if gap := other.startedAt - r.startedAt; gap.Abs() > 2*time.Second {
		return gap > 0
	}
	return r.session < other.session
}

func (p *Peer) forgetRuns() {
	oldest := p.now() - rowLifetime*p.cfg.Period
	maps.DeleteFunc(p.identity.runs, func(_ ID, known *runs) bool { return known.latest.spokeAt < oldest })
	if p.identity.refusedAt < oldest && !p.identity.aside {
		p.identity.refusers = nil
	}
}

// refusedAsDuplicate stands aside on the word of two peers, or of one in a fleet with no more to ask.
func (p *Peer) refusedAsDuplicate(by *member) {
	id := &p.identity
	id.refusedAt = p.now()
	if id.aside {
		return
	}
	if !holdsID(id.refusers, by.ID) {
		if id.refusers = append(id.refusers, by); len(id.refusers) >= 2 || p.fleet() <= 3 {
			id.aside = true
			p.emit(EventDuplicate, p.self.Contact, ErrDuplicate)
			return
		}
	}
	p.callWitnesses()
}

// contested reports whether this peer refuses a second peer with the ID.
func (p *Peer) contested(id ID) bool {
	known := p.identity.runs[id]
	return known != nil && known.reported
}

// callWitnesses is run by both peers with one ID, so that a second peer hears them both and refuses the later one too.
// The two call much the same peers: a book is ranked by its owner's ID, and contacts of the rows fill up a short one.
func (p *Peer) callWitnesses() {
	if p.now() < p.identity.shownUntil {
		return
	}
	p.identity.shownUntil = p.now() + 2*p.cfg.Period
	witnesses := p.seeds()
	for _, r := range p.rows {
		for _, m := range r.contacts {
			if len(witnesses) < bookSize && !holdsID(witnesses, m.ID) {
				witnesses = append(witnesses, m)
			}
		}
	}
	for _, m := range p.others(witnesses) {
		p.step(m, func(*exchange, error) {})
	}
}

// askToReturn is the upkeep of a peer that stands aside. It calls the peers that refused it, and joins again once none
// has refused for three periods.
func (p *Peer) askToReturn() {
	id := &p.identity
	if p.now()-id.refusedAt > 3*p.cfg.Period {
		id.aside, id.refusers = false, nil
		p.joinThrough(p.seeds())
		return
	}
	for _, m := range slices.Clone(id.refusers) {
		p.exchange(m, call{walking: true}, func(*exchange, error) {})
	}
}
