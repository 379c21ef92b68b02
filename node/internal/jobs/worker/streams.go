package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/scheduler/job"
)

// MaxJobs is how many jobs have a place on one peer at a time.
const MaxJobs = 4096

// serveRequestManager holds a job's lease, and carries its results.
func (w *Worker) serveRequestManager(from peer.ID, s mesh.Stream) {
	greeting := &wire.Greeting{}
	if err := w.peer.Mesh.ReceiveOpening(s, greeting, wire.MaxMessage, wire.OpenTimeout); err != nil {
		w.peer.RefuseOversized(s, from, err)
		return
	}
	j, roster, err := w.peer.AdmitFromKeeper(from, greeting.GetJob(), greeting.GetAnnex(), greeting.GetRosters())
	var t *tenant
	var link *wire.Link
	if err == nil {
		leave, full := w.leases.Take(from, w.peer.UserOf(j.Submitter))
		defer leave()
		// Nobody watches an idle peer's disk, and a command that starts on a full one would only stall.
		w.disk.full()
		w.update(func() {
			// A job that has a place keeps it, or its commands would be given up for lost.
			if err = full; err == nil || w.jobs[j.Hash] != nil {
				t, link, err = w.greet(j, job.Greeting{
					From: job.Peer(from), Rank: roster.Rank(greeting.GetEpoch()), Local: from == w.peer.Mesh.ID(),
					Durable: greeting.GetDurable(), Kept: greeting.GetKept(), Thaws: greeting.GetThaws(),
				}, s)
			}
			if err == nil {
				w.noteOrigin(t, greeting)
			}
		})
	}
	if err != nil {
		w.peer.Refuse(s, from, err)
		return
	}
	defer link.Cut()
	current := func() bool { return w.jobs[j.Hash] == t && t.link == link }
	kept := greeting.GetKept()
	_ = wire.Listen(link, wire.MaxSmallMessage, 2*job.Lease, func(message *wire.ToNode, _ bool) {
		if kind, ok := message.GetKind().(*wire.ToNode_Kept); ok {
			kept = kind.Kept
		}
		w.update(func() {
			if current() {
				w.obey(t, message)
			}
		})
	})
	w.update(func() {
		// A lease that ran out while this process was frozen did so before the link broke.
		if w.flush(); !current() {
			return
		}
		t.link = nil
		w.node.Unlink(j.Hash)
		w.passLeaseOn(t)
		if !kept {
			addrs := (&wire.Peer{Id: string(from), Addrs: slices.Concat(greeting.GetAddrs(), greeting.GetKeptAddrs())}).AddrInfo()
			w.group.Go(func() { w.outlast(t, addrs) })
		}
	})
}

func (w *Worker) greet(j *spec.Job, greeting job.Greeting, s mesh.Stream) (*tenant, *wire.Link, error) {
	t := w.jobs[j.Hash]
	if t == nil && len(w.jobs) >= MaxJobs {
		return nil, nil, wire.Waitingf(wire.Waiting_BUSY, "it is at its limit of %d jobs", MaxJobs)
	}
	if err := w.node.Welcome(base.Now(), j.Hash, greeting); err != nil {
		return nil, nil, err
	}
	w.node.Assign(j.Hash, w.peer.UserOf(j.Submitter), j.Priority())
	if t == nil {
		t = &tenant{Job: j, cache: w.peer.CacheOf(j), attempts: map[job.Attempt]*attempt{}, inputs: map[int]*inputs{}, lastResult: -wire.Linger}
		t.ctx, t.cancel = context.WithCancel(w.group.Context())
		w.jobs[j.Hash] = t
	}
	if t.journal == nil && greeting.Durable {
		t.journal = w.journals.of(j.Hash)
		if begun, known := t.journal.read(); known {
			w.node.Remember(j.Hash, begun)
		}
	}
	t.link.Close()
	t.link, t.leader = wire.NewLink(s), j.Leader()
	t.held, t.halting = false, false
	w.reviewHold(t)
	w.passLeaseOn(t)
	account := w.node.Account(j.Hash)
	t.link.Send(&wire.Answer{
		Name: w.peer.Name, Edition: wire.Edition, Held: wire.PackAttempts(account.Held), Spent: wire.PackAttempts(account.Spent), Blank: account.Blank,
	})
	w.node.Resend(j.Hash)
	t.askAgain()
	return t, t.link, nil
}

func (w *Worker) obey(t *tenant, message *wire.ToNode) {
	switch kind := message.GetKind().(type) {
	case *wire.ToNode_Renew:
		w.node.Renew(base.Now(), t.Hash)
		w.passLeaseOn(t)
		t.link.SendSoon(&wire.FromNode{Kind: &wire.FromNode_Renewed{}})
		if paused := w.node.Paused(t.Hash); len(paused) > 0 {
			t.link.Send(&wire.FromNode{Kind: &wire.FromNode_Paused{Paused: wire.PackAttempts(paused)}})
		}
	case *wire.ToNode_Thaw:
		for _, a := range kind.Thaw.Unpack() {
			w.node.Thaw(base.Now(), t.Hash, a)
		}
	case *wire.ToNode_Kept:
		w.node.Keep(t.Hash, kind.Kept)
		w.passLeaseOn(t)
		t.link.Send(&wire.FromNode{Kind: &wire.FromNode_Kept{Kept: kind.Kept}})
	case *wire.ToNode_Fence:
		if task := int(kind.Fence.GetTask()); t.GroupOfTask(task) != nil {
			w.node.Fence(t.Hash, task, kind.Fence.GetEpoch())
			t.link.Send(&wire.FromNode{Kind: &wire.FromNode_Fenced{Fenced: kind.Fence.GetEpoch()}})
		}
	case *wire.ToNode_Drop:
		for _, a := range kind.Drop.Unpack() {
			w.node.Drop(t.Hash, a)
		}
	case *wire.ToNode_Stop:
		for _, a := range kind.Stop.Unpack() {
			w.node.Stop(t.Hash, a)
		}
	case *wire.ToNode_Briefing, *wire.ToNode_Catalogue:
		t.answered(message)
	case *wire.ToNode_Retain:
		w.group.Go(func() { w.retainAgain(t, kind.Retain) })
	case *wire.ToNode_Release:
		w.group.Go(func() { w.releaseProducts(t, cmp.Or(kind.Release, &wire.Products{})) })
	case *wire.ToNode_Close:
		w.node.Close(t.Hash)
	case *wire.ToNode_Hold:
		t.held = kind.Hold
		w.reviewHold(t)
	case *wire.ToNode_Halt:
		// The job is cancelled, so nothing will run elsewhere, and the commands may take all their grace.
		// That must not thaw those whose lease has run out unnoticed.
		if w.flush(); w.jobs[t.Hash] != t {
			return
		}
		w.extend(t, base.Now()+t.LongestGrace()+job.Lease)
		t.halting = true
		w.node.Halt(t.Hash)
		t.answerHalt()
	}
}

// answerHalt tells the request manager once every command has been reported.
func (t *tenant) answerHalt() {
	if t.halting && t.running == 0 {
		t.halting = false
		t.link.Send(&wire.FromNode{Kind: &wire.FromNode_Halted{}})
	}
}

// serveManager offers slots to a service manager, and starts what it puts in them.
func (w *Worker) serveManager(from peer.ID, s mesh.Stream) {
	signed := &wire.Signed{}
	if w.peer.Mesh.ReceiveOpening(s, signed, wire.MaxSmallMessage, wire.OpenTimeout) != nil {
		return
	}
	grant, signer, err := spec.OpenGrant(signed, time.Now())
	var t *tenant
	var in *inputs
	leave := func() {}
	if err == nil {
		w.update(func() {
			if t, err = w.checkGrant(grant, signer, from); err == nil {
				leave, err = w.orders.Take(from, w.peer.UserOf(t.Submitter))
			}
			if err == nil {
				in = w.useInputs(t, t.Tasks[grant.Task].Group)
			}
		})
	}
	defer leave()
	if err == nil {
		defer w.update(func() { t.leaveInputs(in) })
		err = in.reserved()
	}
	var link *wire.Link
	if err == nil {
		link, err = w.open(t, grant, signer, in, s)
	}
	if err != nil {
		w.peer.Refuse(s, from, err)
		return
	}
	defer link.Cut()
	group := t.GroupOfTask(grant.Task)
	_ = wire.Listen(link, wire.MaxSmallMessage, 0, func(message *wire.Order, _ bool) {
		order := message.Unpack()
		if slices.ContainsFunc(order.Start, func(a job.Attempt) bool { return !group.Holds(a.Subtask) }) {
			link.Close()
			return
		}
		w.update(func() {
			if w.sessions[grant.Session] != nil {
				t.journal.add(order.Start, func() []job.Attempt { return w.node.Unstored(t.Hash) })
			}
			w.node.Order(base.Now(), grant.Session, order)
		})
	})
	w.update(func() {
		w.node.Shut(grant.Session)
		delete(w.sessions, grant.Session)
	})
}

func (w *Worker) checkGrant(grant spec.Grant, signer, caller peer.ID) (*tenant, error) {
	t := w.jobs[grant.Job]
	if t == nil {
		return nil, job.ErrNoLease
	}
	group := t.GroupOfTask(grant.Task)
	switch {
	case signer != t.leader || group == nil:
		return nil, errors.New("the grant is not from the job's request manager")
	case grant.Manager != caller || grant.Node != w.peer.Mesh.ID():
		return nil, errors.New("the grant was made for other peers")
	case !group.Requirement.Fits(w.Machine):
		return nil, fmt.Errorf("it does not meet %s", group.Requirement)
	}
	// A reload may have changed that since the job came.
	return t, w.peer.CheckTakes(t.Submitter)
}

// open starts the session, unless the job has left while room was made for its inputs.
func (w *Worker) open(t *tenant, grant spec.Grant, signer peer.ID, in *inputs, s mesh.Stream) (link *wire.Link, err error) {
	w.update(func() {
		if w.jobs[grant.Job] != t {
			err = job.ErrNoLease
		} else {
			// Another keeper may lead by now, whose epochs say nothing about this grant.
			_, err = w.checkGrant(grant, signer, grant.Manager)
		}
		if err == nil {
			err = w.node.Open(grant.Session, t.GroupOfTask(grant.Task).Demand)
		}
		if err == nil {
			link = wire.NewLink(s)
			link.Send(&wire.Answer{Name: w.peer.Name})
			w.sessions[grant.Session] = &session{link: link, manager: string(grant.Manager), inputs: in}
		}
	})
	return link, err
}
