package sim

import (
	"time"

	"github.com/orthant/orthant/overlay"
)

const (
	// calmTime lets the last calls of a join, and the partners that only it needed, lapse.
	calmTime    = 3 * overlay.DefaultPeriod
	relapseTime = time.Minute
	churnTime   = 10 * time.Minute
	// newcomerBootstraps is how many running peers a replacement is told of.
	newcomerBootstraps = 3
)

func (w *world) join(r *Report) {
	var peers []*overlay.Peer
	var bootstrap []overlay.Contact
	for range w.cfg.Peers {
		h := w.add(bootstrap...)
		if h == nil {
			return
		}
		peers, bootstrap = append(peers, h.peer), []overlay.Contact{w.hosts[0].contact}
	}
	if r.Preloaded {
		overlay.Preload(peers)
	}
	for _, h := range w.hosts {
		if !r.Preloaded {
			h.callees = map[*host]struct{}{}
		}
		if !r.Static {
			h.peer.Start()
		}
	}
	truths := w.truths()
	if w.err != nil {
		return
	}
	if !r.Preloaded {
		r.Join = &Join{Repair: w.repair(truths, 0), BootstrapCalls: w.hosts[0].callsTaken}
		r.Join.Calls = spreadOver(w.hosts, func(h *host) float64 { return float64(h.callsMade) })
		r.Join.Callees = spreadOver(w.hosts, func(h *host) float64 { return float64(len(h.callees)) })
	}
	w.resetTraffic()
	w.run(calmTime)
	right, total := 0, 0
	for _, t := range truths {
		some, of := w.judgeLinks(t, t.of.peer.Table())
		right, total = right+some, total+of
	}
	r.ExactLinks, r.Judged = share(right, total), len(truths)
}

func (w *world) idle(r *Report) {
	w.resetTraffic()
	oldest := make([]float64, len(w.hosts))
	for left := w.cfg.Idle; left > 0 && w.err == nil; left -= overlay.DefaultPeriod {
		w.run(min(left, overlay.DefaultPeriod))
		for i, h := range w.hosts {
			oldest[i] = max(oldest[i], oldestRow(h))
		}
	}
	seconds := w.cfg.Idle.Seconds()
	r.IdleBytesPerSecond = w.meanBytes() / seconds
	r.Idle = &Idle{
		BytesPerSecond: spreadOver(w.hosts, func(h *host) float64 { return float64(h.bytes) / seconds }),
		CallsPerPeriod: spreadOver(w.hosts, func(h *host) float64 {
			return float64(h.callsMade+h.callsTaken) / seconds * overlay.DefaultPeriod.Seconds()
		}),
		Partners:  spreadOver(w.hosts, func(h *host) float64 { return float64(len(h.peer.Partners())) }),
		OldestRow: spreadOf(oldest),
	}
}

func oldestRow(h *host) (seconds float64) {
	for _, r := range h.peer.Table().Rows {
		seconds = max(seconds, r.Age.Seconds())
	}
	return seconds
}

func (w *world) meanBytes() float64 {
	sum := 0
	for _, h := range w.hosts {
		sum += h.bytes
	}
	return float64(sum) / float64(len(w.live()))
}

func (w *world) crash(r *Report) {
	live, start := w.shuffled(w.live()), w.now
	for _, h := range live[:int(w.cfg.Crash*float64(len(live)))] {
		h.dead = true
	}
	all, truths := w.recall(w.requirements(w.recallCount())), w.truths()
	r.Crash = &Crash{Repair: w.repair(truths, start)}
	for range relapseTime / overlay.DefaultPeriod {
		if w.run(overlay.DefaultPeriod); w.err == nil && !w.allExact(truths) {
			r.Crash.Relapses++
		}
	}
	r.Crash.Recall = all.share()
}

func (w *world) split(r *Report) {
	for i, h := range w.shuffled(w.live()) {
		h.side = i % 2
	}
	w.apart = true
	w.run(w.cfg.Split)
	w.apart = false
	r.Split = new(w.repair(w.truths(), w.now))
}

// churn replaces peers at random times, with no goodbye. It looks up in the second half, once the churn is steady.
func (w *world) churn(r *Report) {
	w.resetTraffic()
	live := w.live()
	all, lookups := &recall{batch: w.newBatch()}, w.recallCount()
	meanGap := float64(time.Minute) / (w.cfg.Churn * float64(len(live)))
	start, nextChange, started, bytes := w.now, w.now, 0, 0.0
	for w.err == nil && w.now < start+churnTime {
		nextLookup := start + churnTime/2 + churnTime/2*time.Duration(started)/time.Duration(lookups)
		if w.run(min(nextChange, nextLookup) - w.now); w.now == nextChange {
			w.replace(live)
			nextChange += time.Duration(min(w.rng.ExpFloat64()*meanGap, float64(churnTime)))
		} else if started < lookups {
			if started == 0 {
				bytes = w.meanBytes()
			}
			all.try(w.requirement(live), live, func(overlay.Result, bool) {})
			started++
		}
	}
	r.Churn = &Churn{Recall: all.share(), BytesPerSecond: bytes / (churnTime / 2).Seconds()}
}

func (w *world) replace(live []*host) {
	var bootstrap []overlay.Contact
	for range newcomerBootstraps {
		bootstrap = append(bootstrap, w.anyOf(live).contact)
	}
	if h := w.add(bootstrap...); h != nil {
		i := w.rng.IntN(len(live))
		live[i].dead, live[i] = true, h
		h.peer.Start()
	}
}
