package simulation

import (
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
)

// fleet is the decide.Fleet of one run.
type fleet struct {
	*opening
	key   job.Key
	lines []*line
	// offered has the archive of each product that nodes may fetch from here.
	offered map[string]job.Attempt
	// stopped is set once the run has been told that the peer is stopping.
	stopped bool
}

type line struct {
	*fleet
	// link is nil until the peer is reached.
	link   *link
	hungUp bool
}

func (f *fleet) newLine() *line {
	if f.current != f {
		f.t.Fatal("a run that has ended opened a stream")
	}
	l := &line{fleet: f}
	f.lines = append(f.lines, l)
	return l
}

func (l *line) HangUp() {
	l.hungUp = true
	l.link.cut()
}

// post is an event at the request manager, a little later.
func (f *fleet) post(d time.Duration, event func()) { f.after(d, func() { f.update(event) }) }

// GiveUp tries for as long as this opening's process lives, or any later one, which is longer than a real one may.
func (f *fleet) GiveUp(node *wire.Peer, notice *wire.GivenUp, wait time.Duration) {
	f.after(wait+latency, func() {
		switch m := f.machine(job.Peer(node.GetId())); {
		case !f.converses(f.host, m):
			f.GiveUp(node, notice, 2*time.Second)
		case m.life != nil:
			m.life.update(func() { m.life.node.GivenUp(m.clock(), f.key, f.rank(notice.GetRosters(), notice.GetEpoch())) })
		}
	})
}

// rank takes the rosters of a stand-in for the keepers to be of the first generation.
func (f *fleet) rank(rosters []*wire.Signed, epoch uint64) job.Rank {
	if f.host == nil {
		return job.Rank{Epoch: epoch}
	}
	roster, err := new(tier.Peer).CheckLeader(f.job, peer.ID(f.id), rosters)
	if err != nil {
		f.t.Fatal(err)
	}
	return roster.Rank(epoch)
}

func (f *fleet) End() {
	if f.current != f {
		f.t.Fatal("a run ended twice")
	}
	for _, l := range f.lines {
		if !l.hungUp {
			f.t.Fatal("a run ended with a stream open")
		}
	}
	f.current = nil
}

var errDamagedInput = errors.New("an input is damaged")

func (f *fleet) CheckInputs(_ int, done func(error)) {
	f.post(latency, func() { done(map[bool]error{true: errDamagedInput}[f.disk.inputsDamaged]) })
}

// nodeLine is a decide.NodeLine.
type nodeLine struct {
	*line
	session *decide.NodeSession
	to      *machine
	life    *nodeLife
	// end is what the request manager reads when the stream ends.
	end     error
	halting bool
}

func (f *fleet) Greet(session *decide.NodeSession, node *wire.Peer, greeting *wire.Greeting) decide.NodeLine {
	l := &nodeLine{line: f.newLine(), session: session, end: errBroken, to: f.machine(job.Peer(node.GetId()))}
	if f.disk.nodes[l.to.id] == nil {
		f.t.Fatalf("%s was greeted before it was on disk, so a restart would not ask what it runs", l.to.id)
	}
	f.post(0, func() { l.dial(greeting) })
	return l
}

func (l *nodeLine) dial(greeting *wire.Greeting) {
	switch {
	case l.hungUp:
	case !l.converses(l.host, l.to):
		l.post(tick, func() { l.dial(greeting) })
	case l.to.life == nil:
		l.session.Ended(errBroken, true)
	default:
		l.life, l.link = l.to.life, l.newLink(l.host, l.to)
		l.link.ends = []func(){
			func() { l.life.unlink(l) },
			func() { l.update(func() { l.session.Ended(l.end, false) }) },
		}
		l.link.send(func() { l.life.greet(l, greeting) })
	}
}

func (l *nodeLine) Send(message *wire.ToNode)     { l.link.send(func() { l.life.obey(l, message) }) }
func (l *nodeLine) SendSoon(message *wire.ToNode) { l.Send(message) }

// toRequestManager does nothing to a nil line.
func (l *nodeLine) toRequestManager(event func()) {
	if l != nil {
		l.link.answer(func() { l.update(event) })
	}
}

// close is the node's clean end of the stream.
func (l *nodeLine) close(end error) {
	if l != nil {
		l.link.answer(func() { l.end = end })
		l.link.hangUp()
	}
}

func (l *nodeLine) Supply(_ int, done func(unreadable bool)) { l.post(latency, func() { done(false) }) }

// Pull may end well although its line was hung up meanwhile, as a real one may.
func (l *nodeLine) Pull(a job.Attempt, done func(archive ledger.Archive, noRoom bool, err error)) {
	l.post(time.Duration(2+l.random.IntN(30))*latency, func() {
		switch c, silent := l.life.held[a], !l.converses(l.host, l.to) || l.to.frozen; {
		case silent && !l.hungUp:
			l.post(tick, func() { l.Pull(a, done) })
		case silent || l.to.life != l.life || c == nil:
			done(ledger.Archive{}, false, errBroken)
		case l.disk.full:
			done(ledger.Archive{}, true, files.ErrDiskFull)
		default:
			done(l.disk.addDraft(a, c.printed), false, nil)
		}
	})
}

// managerLine is a decide.ManagerLine. Its lookups find nobody, and a service manager is started for each task.
type managerLine struct {
	*line
	session *decide.ManagerSession
	manager *serviceManager
}

func (f *fleet) Appoint(session *decide.ManagerSession) decide.ManagerLine {
	return &managerLine{line: f.newLine(), session: session}
}

func (l *managerLine) Find(_ overlay.Query, _ time.Duration, done func(tier.Found)) {
	l.post(latency, func() { done(tier.Found{All: true, Complete: true}) })
}

func (l *managerLine) Await(_ overlay.Query, done func()) { l.post(tick, done) }

func (l *managerLine) Call(_ *wire.Peer, appointment *wire.Appointment) {
	// A keeper's managers are on any machine that is up, and so may outlast it.
	at := l.host
	if at != nil {
		if other := l.machines[l.random.IntN(len(l.machines))]; other.life != nil {
			at = other
		}
	}
	l.link = l.newLink(l.host, at)
	l.manager = l.startServiceManager(l, at, int(appointment.GetTask()))
	l.link.ends = []func(){l.manager.stop, func() { l.update(func() { l.session.Ended(errBroken) }) }}
	l.toRequestManager(func() { l.session.Answered(&wire.Answer{}) })
}

func (l *managerLine) Send(message *wire.ToManager) {
	l.link.send(func() { l.manager.update(func() { l.manager.obey(message) }) })
}

func (l *managerLine) toRequestManager(event func()) { l.link.answer(func() { l.update(event) }) }
