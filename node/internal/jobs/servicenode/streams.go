package servicenode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/scheduler/job"
)

// MaxJobs is how many jobs have a place on one peer at a time.
const MaxJobs = 4096

// serveRequestManager holds a job's lease, and carries its results.
func (sn *Service) serveRequestManager(from peer.ID, s mesh.Stream) {
	greeting := &wire.Greeting{}
	if err := sn.peer.Mesh.ReceiveOpening(s, greeting, wire.MaxMessage, wire.OpenTimeout); err != nil {
		sn.peer.RefuseOversized(s, from, err)
		return
	}
	j, roster, err := sn.peer.CheckJobFromKeeper(from, greeting.GetJob(), greeting.GetAnnex(), greeting.GetRosters())
	var t *tenant
	var link *wire.Link
	if err == nil {
		leave, full := sn.leases.Take(from, sn.peer.UserOf(j.Submitter))
		defer leave()
		// Nobody watches an idle peer's disk, and a command that starts on a full one would only stall.
		sn.disk.full()
		sn.update(func() {
			// The limit on streams does not turn away a job that is here already, or its commands would be given up for lost.
			if err = full; err == nil || sn.jobs[j.Hash] != nil {
				t, link, err = sn.greet(j, job.Greeting{
					From: job.Peer(from), Rank: roster.Rank(greeting.GetEpoch()), Local: from == sn.peer.Mesh.ID(),
					Durable: greeting.GetDurable(), Kept: greeting.GetKept(), Thaws: greeting.GetThaws(),
				}, s)
			}
			if err == nil {
				sn.noteOrigin(t, greeting)
			}
		})
	}
	if err != nil {
		sn.peer.Refuse(s, from, err)
		return
	}
	defer link.Cut()
	current := func() bool { return sn.jobs[j.Hash] == t && t.link == link }
	kept := greeting.GetKept()
	_ = wire.Listen(link, wire.MaxSmallMessage, 2*job.Lease, func(message *wire.ToNode, _ bool) {
		if kind, ok := message.GetKind().(*wire.ToNode_Kept); ok {
			kept = kind.Kept
		}
		sn.update(func() {
			if current() {
				sn.obey(t, message)
			}
		})
	})
	sn.update(func() {
		// A lease that ran out while this process was frozen did so before the link broke.
		if sn.flush(); !current() {
			return
		}
		t.link = nil
		sn.node.Unlink(j.Hash)
		sn.passLeaseOn(t)
		if !kept {
			addrs := (&wire.Peer{Id: string(from), Addrs: slices.Concat(greeting.GetAddrs(), greeting.GetKeptAddrs())}).AddrInfo()
			sn.scope.Go(func() { sn.outlast(t, addrs) })
		}
	})
}

func (sn *Service) greet(j *spec.Job, greeting job.Greeting, s mesh.Stream) (*tenant, *wire.Link, error) {
	t := sn.jobs[j.Hash]
	if t == nil && len(sn.jobs) >= MaxJobs {
		return nil, nil, wire.Waitingf(wire.Waiting_BUSY, "it is at its limit of %d jobs", MaxJobs)
	}
	if err := sn.node.Welcome(tier.Now(), j.Hash, greeting); err != nil {
		return nil, nil, err
	}
	sn.node.Assign(j.Hash, sn.peer.UserOf(j.Submitter), j.Priority())
	if t == nil {
		t = &tenant{Job: j, cache: sn.peer.CacheOf(j), attempts: map[job.Attempt]*attempt{}, inputs: map[int]*inputs{}, lastResult: -wire.Linger}
		t.ctx, t.cancel = context.WithCancel(sn.scope.Context())
		sn.jobs[j.Hash] = t
	}
	if t.journal == nil && greeting.Durable {
		t.journal = sn.journals.of(j.Hash)
		if begun, known := t.journal.read(); known {
			sn.node.Remember(j.Hash, begun)
		}
	}
	t.link.Close()
	t.link, t.leader = wire.NewLink(s), j.Leader()
	t.onHold, t.halting = false, false
	sn.reviewHold(t)
	sn.passLeaseOn(t)
	account := sn.node.Account(j.Hash)
	t.link.Send(&wire.Answer{
		Name: sn.peer.Name, Edition: wire.Edition, Held: wire.PackAttempts(account.Held), Spent: wire.PackAttempts(account.Spent), Blank: account.Blank,
	})
	sn.node.Resend(j.Hash)
	t.askAgain()
	return t, t.link, nil
}

func (sn *Service) obey(t *tenant, message *wire.ToNode) {
	switch kind := message.GetKind().(type) {
	case *wire.ToNode_Renew:
		sn.node.Renew(tier.Now(), t.Hash)
		sn.passLeaseOn(t)
		t.link.SendSoon(&wire.FromNode{Kind: &wire.FromNode_Renewed{}})
		if paused := sn.node.Paused(t.Hash); len(paused) > 0 {
			t.link.Send(&wire.FromNode{Kind: &wire.FromNode_Paused{Paused: wire.PackAttempts(paused)}})
		}
	case *wire.ToNode_Thaw:
		for _, a := range kind.Thaw.Unpack() {
			sn.node.Thaw(tier.Now(), t.Hash, a)
		}
	case *wire.ToNode_Kept:
		sn.node.Keep(t.Hash, kind.Kept)
		sn.passLeaseOn(t)
		t.link.Send(&wire.FromNode{Kind: &wire.FromNode_Kept{Kept: kind.Kept}})
	case *wire.ToNode_Fence:
		if task := int(kind.Fence.GetTask()); t.GroupOfTask(task) != nil {
			sn.node.Fence(t.Hash, task, kind.Fence.GetEpoch())
			t.link.Send(&wire.FromNode{Kind: &wire.FromNode_Fenced{Fenced: kind.Fence.GetEpoch()}})
		}
	case *wire.ToNode_Drop:
		for _, a := range kind.Drop.Unpack() {
			sn.node.Drop(t.Hash, a)
		}
	case *wire.ToNode_Stop:
		for _, a := range kind.Stop.Unpack() {
			sn.node.Stop(t.Hash, a)
		}
	case *wire.ToNode_Briefing, *wire.ToNode_Catalogue:
		t.answered(message)
	case *wire.ToNode_Retain:
		sn.scope.Go(func() { sn.retainAgain(t, kind.Retain) })
	case *wire.ToNode_Release:
		sn.scope.Go(func() { sn.releaseProducts(t, cmp.Or(kind.Release, &wire.Products{})) })
	case *wire.ToNode_Close:
		sn.node.Close(t.Hash)
	case *wire.ToNode_Hold:
		t.onHold = kind.Hold
		sn.reviewHold(t)
	case *wire.ToNode_Halt:
		// The job is cancelled, so nothing will run elsewhere, and the commands may take all their grace.
		// That must not thaw those whose lease has run out unnoticed.
		if sn.flush(); sn.jobs[t.Hash] != t {
			return
		}
		sn.extend(t, tier.Now()+t.LongestGrace()+job.Lease)
		t.halting = true
		sn.node.Halt(t.Hash)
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
func (sn *Service) serveManager(from peer.ID, s mesh.Stream) {
	signed := &wire.Signed{}
	if sn.peer.Mesh.ReceiveOpening(s, signed, wire.MaxSmallMessage, wire.OpenTimeout) != nil {
		return
	}
	grant, signer, err := spec.OpenGrant(signed, time.Now())
	var t *tenant
	var in *inputs
	leave := func() {}
	if err == nil {
		sn.update(func() {
			if t, err = sn.checkGrant(grant, signer, from); err == nil {
				leave, err = sn.orders.Take(from, sn.peer.UserOf(t.Submitter))
			}
			if err == nil {
				in = sn.useInputs(t, t.Tasks[grant.Task].Group)
			}
		})
	}
	defer leave()
	if err == nil {
		defer sn.update(func() { t.leaveInputs(in) })
		err = in.reserved()
	}
	var link *wire.Link
	if err == nil {
		link, err = sn.open(t, grant, signer, in, s)
	}
	if err != nil {
		sn.peer.Refuse(s, from, err)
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
		sn.update(func() {
			if sn.sessions[grant.Session] != nil {
				t.journal.add(order.Start, func() []job.Attempt { return sn.node.Unstored(t.Hash) })
			}
			sn.node.Order(tier.Now(), grant.Session, order)
		})
	})
	sn.update(func() {
		sn.node.Shut(grant.Session)
		delete(sn.sessions, grant.Session)
	})
}

func (sn *Service) checkGrant(grant spec.Grant, signer, caller peer.ID) (*tenant, error) {
	t := sn.jobs[grant.Job]
	if t == nil {
		return nil, job.ErrNoLease
	}
	group := t.GroupOfTask(grant.Task)
	switch {
	case signer != t.leader || group == nil:
		return nil, errors.New("the grant is not from the job's request manager")
	case grant.Manager != caller || grant.Node != sn.peer.Mesh.ID():
		return nil, errors.New("the grant was made for other peers")
	case !group.Requirement.Fits(sn.Machine):
		return nil, fmt.Errorf("it does not meet %s", group.Requirement)
	}
	// A reload may have changed that since the job came.
	return t, sn.peer.CheckTakes(t.Submitter)
}

// open starts the session, unless the job has left while room was made for its inputs.
func (sn *Service) open(t *tenant, grant spec.Grant, signer peer.ID, in *inputs, s mesh.Stream) (link *wire.Link, err error) {
	sn.update(func() {
		if sn.jobs[grant.Job] != t {
			err = job.ErrNoLease
		} else {
			// Another keeper may lead by now, whose epochs say nothing about this grant.
			_, err = sn.checkGrant(grant, signer, grant.Manager)
		}
		if err == nil {
			err = sn.node.Open(grant.Session, t.GroupOfTask(grant.Task).Demand)
		}
		if err == nil {
			link = wire.NewLink(s)
			link.Send(&wire.Answer{Name: sn.peer.Name})
			sn.sessions[grant.Session] = &session{link: link, manager: string(grant.Manager), inputs: in}
		}
	})
	return link, err
}
