package request

import (
	"context"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
)

// managerLine is a decide.ManagerLine.
type managerLine struct {
	line
	session *decide.ManagerSession
}

func (f *fleet) Appoint(session *decide.ManagerSession) decide.ManagerLine {
	return &managerLine{line: f.newLine(), session: session}
}

func (l *managerLine) Send(message *wire.ToManager) { l.link.Send(message) }

func (l *managerLine) Find(query overlay.Query, within time.Duration, done func(tier.Found)) {
	f := l.fleet
	f.goroutines.Go(func() {
		ctx := l.ctx
		if within > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, within)
			defer cancel()
		}
		found := f.peer.Find(ctx, f.job, query)
		f.loop.post(func() { done(found) })
	})
}

func (l *managerLine) Await(query overlay.Query, done func()) {
	f := l.fleet
	query.Submitter = overlay.ID(f.job.Submitter)
	f.goroutines.Go(func() {
		watching, appeared := context.WithCancel(l.ctx)
		defer appeared()
		f.peer.Watch(watching, query, func(match overlay.Match) {
			if f.peer.Unsuitable(f.job, match) == nil {
				appeared()
			}
		})
		f.loop.post(done)
	})
}

func (l *managerLine) Call(manager *wire.Peer, appointment *wire.Appointment) {
	l.fleet.goroutines.Go(func() {
		err := l.converse(manager, appointment)
		l.fleet.loop.post(func() { l.session.Ended(err) })
	})
}

func (l *managerLine) converse(manager *wire.Peer, appointment *wire.Appointment) error {
	link, answer, err := l.fleet.peer.Link(l.ctx, l.fleet.job.Submitter, manager.AddrInfo(), wire.ManageProtocol, appointment)
	if err != nil {
		return err
	}
	defer link.Cut()
	l.fleet.loop.post(func() {
		l.link = link
		l.session.Answered(answer)
	})
	return wire.Listen(link, wire.MaxMessage, job.Lease, func(message *wire.FromManager, _ bool) {
		l.fleet.loop.post(func() { l.session.Heard(message) })
	})
}
