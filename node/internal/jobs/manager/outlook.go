package manager

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
)

// tick tells the request manager why work waits, which also shows that this manager lives.
func (t *task) tick() {
	for routine.Sleep(t.goroutines.Context(), tier.Tick) {
		t.update(func() {
			if outlook := t.outlook(); tier.Now()-t.toldAt >= job.RenewEvery || !proto.Equal(outlook, t.told) {
				t.tell(outlook)
			}
			t.watchIfStarved()
		})
	}
}

// tellOfFirstWait sends the first reason to wait at once. Later ones wait for the tick, since a busy batch has a new one after
// every command.
func (t *task) tellOfFirstWait() {
	if t.hasWaited {
		return
	}
	if outlook := t.outlook(); outlook.GetWaiting() != nil {
		t.tell(outlook)
	}
}

func (t *task) tell(outlook *wire.Outlook) {
	t.up.Send(&wire.FromManager{Kind: &wire.FromManager_Outlook{Outlook: outlook}})
	t.told, t.toldAt, t.hasWaited = outlook, tier.Now(), t.hasWaited || outlook.GetWaiting() != nil
}

func (t *task) outlook() *wire.Outlook {
	if t.manager.Waiting() == 0 {
		return &wire.Outlook{}
	}
	var linked int
	var example *node
	for _, n := range t.nodes {
		if n.link != nil {
			linked++
		}
		if n.busy != nil && (example == nil || n.tellsMoreThan(example)) {
			example = n
		}
	}
	switch {
	case linked == 0:
		// A machine that is only full of other jobs, or off duty, is worth waiting for.
		return &wire.Outlook{Waiting: t.why, Stuck: t.why != nil && t.why.GetReason() != wire.Waiting_BUSY && !t.why.GetOffDuty()}
	case example == nil:
		return &wire.Outlook{}
	case linked == 1:
		return &wire.Outlook{Waiting: example.busy}
	}
	return &wire.Outlook{Waiting: wire.Waitingf(wire.Waiting_BUSY, "no slot is free on %d machines; %s", linked, example.busy.GetDetail())}
}

// tellsMoreThan orders busy nodes. One that is merely full of this job's work must not hide another's trouble.
func (n *node) tellsMoreThan(other *node) bool {
	atWork := func(n *node) bool { return strings.HasSuffix(n.busy.GetDetail(), tier.TakenByThisJob) }
	if atWork(n) != atWork(other) {
		return atWork(other)
	}
	return n.GetId() < other.GetId()
}

func (t *task) watchIfStarved() {
	switch now := tier.Now(); {
	case t.watching:
	case !t.manager.Starved():
		t.starvedSince = 0
	case t.starvedSince == 0:
		t.starvedSince = now
	case now-t.starvedSince >= watchAfter:
		t.watching = true
		t.goroutines.Go(func() { t.peer.Watch(t.goroutines.Context(), t.query(), t.appeared) })
	}
}

func (t *task) appeared(match overlay.Match) {
	if t.peer.Unsuitable(t.job, match) == nil {
		t.update(func() { t.manager.Appeared(tier.Now(), t.meet(match)) })
	}
}
