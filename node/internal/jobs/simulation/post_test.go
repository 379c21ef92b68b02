package simulation

import (
	"cmp"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/keeper"
	"github.com/orthant/orthant/node/internal/jobs/keeper/pulse"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// packet is harsher than a stream: it may be lost, overtaken or repeated. It never outlives the process that it was sent to.
func (p *process) packet(to *host, arrive func(*process)) {
	receiver := to.process
	if receiver == nil || !p.reaches(p.machine, to.machine) {
		return
	}
	deliver := func() { receiver.do(func() { arrive(receiver) }) }
	p.after(p.delay(p.machine, to.machine), deliver)
	if p.group.repeats > 0 && p.random.Float64() < p.group.repeats {
		p.after(p.upTo(8*time.Second), deliver)
	}
}

// changePulses tells the job of whatever follows from a change, now or by the passing of time.
func (p *process) changePulses(change func()) {
	change()
	changed, next := p.pulses.Review(p.clock())
	if next < p.reviewAt {
		p.reviewAt = next
		p.at(next, func() {
			p.do(func() {
				if p.reviewAt == next {
					p.reviewAt = 1<<63 - 1
					p.changePulses(func() {})
				}
			})
		})
	}
	if changed && p.open != nil {
		p.open.update(func() {})
	}
}

func (p *process) keepPinging(to *host, token *int) {
	p.do(func() {
		if p.pinging[to] == token {
			p.dial(to)
			p.at(p.clock()+pulse.Every, func() { p.keepPinging(to, token) })
		}
	})
}

func (p *process) dial(to *host) {
	if to.process == nil && p.converses(p.machine, to.machine) {
		p.changePulses(func() { p.pulses.Refused(p.clock(), peer.ID(to.id)) })
	}
	ping := p.pulses.Ping(p.clock())
	p.packet(to, func(other *process) {
		var pong *wire.Pong
		other.changePulses(func() { pong = other.pulses.Pinged(other.clock(), peer.ID(p.id), ping) })
		other.packet(p.host, func(back *process) {
			if back == p {
				p.changePulses(func() { p.pulses.Ponged(p.clock(), peer.ID(to.id), pong) })
			}
		})
	})
}

func (p *process) send(to *host, envelope *wire.Envelope) {
	p.group.mail++
	p.packet(to, func(other *process) {
		if k := other.acquire(); k != nil {
			k.update(func() { k.Receive(peer.ID(p.id), envelope) })
		} else if answer := keeper.Absent(envelope); answer != nil {
			other.send(p.host, answer)
		}
	})
}

// network is a keeper.Network.
type network struct{ *keeping }

func (n network) Watch(peers []*wire.Peer) {
	p := n.process
	for _, h := range p.group.hosts {
		switch wanted := slices.ContainsFunc(peers, func(other *wire.Peer) bool { return other.GetId() == string(h.id) }); {
		case !wanted:
			delete(p.pinging, h)
			p.pulses.Forget(peer.ID(h.id))
		case p.pinging[h] == nil:
			token := new(int)
			p.pinging[h] = token
			p.pulses.Watch(peer.ID(h.id))
			p.after(latency, func() { p.keepPinging(h, token) })
		}
	}
}

func (n network) Send(to *wire.Peer, envelope *wire.Envelope) {
	n.process.send(n.process.group.host(to), envelope)
}

func (n network) Seek(wanted bool) {
	var search func()
	search = func() {
		if n.seeking && n.process.open == n.keeping && n.process.process == n.process {
			n.update(func() {})
			n.after(2*time.Second, search)
		}
	}
	n.seeking = wanted
	n.after(latency, search)
}

func (n network) Candidates() (candidates []keeper.Candidate, known bool) {
	for _, h := range n.process.group.hosts {
		if n.answers(h) && !h.process.leaving {
			candidates = append(candidates, keeper.Candidate{Peer: h.peer()})
		}
	}
	return candidates, true
}

func (n network) answers(h *host) bool {
	return h.process != nil && !h.frozen && n.converses(n.host, h.machine)
}

var errNoRoom = errors.New("it has no room")

func (n network) Invite(to *wire.Peer, rosters []*wire.Signed, done func(seat uint64, err error)) {
	answered, header, summary := false, n.disk.header, n.disk.summary
	answer := func(seat uint64, err error) {
		n.update(func() {
			if !answered {
				answered = true
				done(cmp.Or(n.process.group.falseSeat, seat), err)
			}
		})
	}
	n.after(wire.OpenTimeout, func() { answer(0, errBroken) })
	n.process.packet(n.process.group.host(to), func(other *process) {
		reply := func(seat uint64, err error) { other.packet(n.process.host, func(*process) { answer(seat, err) }) }
		roster, err := new(tier.Peer).CheckLeader(n.job, peer.ID(n.id), rosters)
		switch k := other.acquire(); {
		case err != nil:
			n.t.Fatal(err)
		case other.crowded || other.leaving:
			reply(0, errNoRoom)
			if k != nil {
				k.update(func() {})
			}
		case k != nil:
			k.update(func() { k.Invited(peer.ID(n.id), rosters, reply) })
		default:
			other.copy = newDisk(n.world)
			other.copy.write(ledger.Change{Header: header, Summary: summary})
			other.copy.mark, other.copy.state = ledger.Unfinished, keeper.NewSeat(n.random, roster)
			reply(other.copy.state.GetSeat(), nil)
			other.acquire().update(func() {})
		}
	})
}

func (n network) Interrupt() { n.fetches++ }

// fetch is one request to another keeper. It hangs while that is silent, until it is interrupted or a minute has passed.
func (n network) fetch(from *wire.Peer, seat uint64, take func(source *disk) error, done func(error)) {
	source, fetches, began := n.process.group.host(from), n.fetches, n.now
	var try func()
	try = func() {
		n.update(func() {
			switch {
			case n.fetches != fetches || source.process == nil || n.now-began > time.Minute:
				done(errBroken)
			case !n.answers(source):
				n.after(tick, try)
			case source.process.open == nil || !source.process.open.Serves(peer.ID(n.id), seat):
				done(errBroken)
			case n.disk.full || n.disk.noRoomForFiles:
				done(files.ErrDiskFull)
			default:
				done(take(source.copy))
			}
		})
	}
	n.after(n.delay(n.host, source.machine)+n.disk.delay+n.upTo(30*latency), try)
}

func (n network) FetchInputs(from *wire.Peer, seat uint64, done func(error)) {
	n.fetch(from, seat, func(*disk) error { return nil }, done)
}

func (n network) FetchArchives(from *wire.Peer, seat uint64, archives []*wire.Archive, done func([]ledger.Archive, error)) {
	var drafts []ledger.Archive
	n.fetch(from, seat, func(source *disk) error {
		for _, archive := range archives {
			a := archive.GetAttempt().Unpack()
			if content, there := source.archives[a]; there && crc32.ChecksumIEEE([]byte(content)) == archive.GetChecksum() {
				drafts = append(drafts, n.disk.addDraft(a, content))
			}
		}
		return nil
	}, func(err error) { done(drafts, err) })
}

// Copy takes a few subtasks at a time, while the source goes on changing.
func (n network) Copy(from *wire.Peer, seat uint64, done func(*wire.Summary, error)) {
	const page = 8
	var next func(first int)
	next = func(first int) {
		n.fetch(from, seat, func(source *disk) error {
			d := n.disk
			if first >= n.subtasks {
				d.header, d.summary, d.nodes = source.header, source.summary, maps.Clone(source.nodes)
			}
			for s := first; s < min(first+page, n.subtasks); s++ {
				d.put(s, source.entries[s])
				if d.outputs[s] = source.outputs[s]; source.entries[s] == nil {
					delete(d.entries, s)
				} else if a := (job.Attempt{Subtask: s, Number: int(source.entries[s].GetOutputAttempt())}); source.entries[s].GetArchived() {
					d.archives[a] = source.archives[a]
				}
			}
			return nil
		}, func(err error) {
			if err != nil || first >= n.subtasks {
				done(n.disk.summary, err)
			} else {
				next(first + page)
			}
		})
	}
	next(0)
}

// keptDisk is a keeper.Disk.
type keptDisk struct {
	*diskQueue
	of *keeping
}

func (d keptDisk) Commit(change ledger.Change, done func(error)) {
	d.add(diskStep{takes: d.delay, done: done, do: func() error {
		err := d.commit(change)
		if err == nil {
			d.noteResults(change)
		}
		return err
	}})
}

func (d keptDisk) Write(step ledger.Step, done func(error)) {
	d.add(diskStep{takes: d.delay, done: done, do: func() error {
		if len(step.Entries) > 0 || step.ClearLog {
			d.mark = ledger.Unfinished
		}
		if d.keep(step.Archives); d.full {
			return files.ErrDiskFull
		}
		for _, change := range step.Changes {
			d.write(change)
			d.noteResults(change)
		}
		d.state = step.State
		d.log = slices.Concat(slices.DeleteFunc(slices.Clone(d.log), func(entry *raftpb.Entry) bool {
			replaced := len(step.Entries) > 0 && entry.GetIndex() >= step.Entries[0].GetIndex()
			return step.ClearLog || replaced || entry.GetIndex() <= step.State.GetCompacted()
		}), step.Entries)
		return nil
	}})
}

// noteResults checks that a success is whole on each keeper that records it, and the same on all.
func (d keptDisk) noteResults(change ledger.Change) {
	g := d.of.process.group
	for _, s := range slices.Sorted(maps.Keys(change.Entries)) {
		if change.Entries[s].State != job.StateDone {
			continue
		}
		printed := d.printed(s)
		if before, recorded := g.results[s]; printed == "" || recorded && before != printed {
			g.t.Fatalf("at %v %s records subtask %d with %q, after %q", g.now, d.of.process.name, s, printed, before)
		}
		g.results[s] = printed
	}
}

func (d keptDisk) Load(done func(*ledger.Ledger, ledger.Mark, error)) {
	var loaded *ledger.Ledger
	var mark ledger.Mark
	d.add(diskStep{takes: latency, done: func(error) { done(loaded, mark, nil) }, do: func() error {
		loaded, mark = d.load(), d.mark
		return nil
	}})
}

func (d keptDisk) Unwanted() bool { return d.of.process.crowded }
func (d keptDisk) Remove()        { d.of.removed = true }
