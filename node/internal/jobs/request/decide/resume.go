package decide

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// Resume decides what becomes of a job that has just been created or opened.
func (m *Manager) Resume(done func(error)) {
	header := m.ledger.Header()
	switch {
	case m.abandoned != nil:
		done(m.abandoned)
	case m.ledger.Ended():
		m.reviewEnd()
		done(nil)
	case m.mark == ledger.Cancelled:
		m.Cancel(nil, done)
	case m.isKeeper(), m.Job().RequestManager == m.self() && (header.GetRun() == 0 || m.config.Durable && header.GetDurable()):
		m.inTurn(done, m.carryOn)
	case header.GetDurable():
		// The folder's own peer has the job, and is not running.
		done(nil)
	default:
		// The process that ran it is gone for good, and the leases with it.
		m.Cancel(nil, done)
	}
}

// Unresumed is why a job that is this peer's to run was not taken up, for want of room or descriptors.
// It can still be read and cancelled, and is taken up when it is next opened.
func (m *Manager) Unresumed() error { return m.unresumed }

func (m *Manager) self() peer.ID { return peer.ID(m.config.Self.GetId()) }

func (m *Manager) carryOn(done func(error)) {
	m.config.Disk.HoldInputs(func(evicted error) {
		if evicted != nil {
			// Nodes that have the inputs can go on. The others will say that they cannot.
			m.problems.inputs = evicted.Error()
		}
		if m.joinLine() {
			done(nil)
			return
		}
		m.takeUp(m.Job(), func(err error) {
			if files.Exhausted(err) {
				m.unresumed, err = err, nil
			}
			done(err)
		})
	})
}

// takeUp starts a run, or else releases the inputs. It stores the run's number first. That is the high half of each of the run's
// epochs, so they are above those of all earlier runs, even after a crash. With a number that was used before, a grant from the
// earlier run could pass this run's greeting and start attempts that are lent again.
func (m *Manager) takeUp(signed *spec.Job, done func(error)) {
	fail := func(err error) {
		m.config.Disk.ReleaseInputs()
		done(err)
	}
	if signed.RequestManager != m.self() && !m.isKeeper() {
		var err error
		if signed, err = signed.HandTo(m.config.OwnerKey, m.self()); err == nil && signed.Submitter != m.Job().Submitter {
			err = fmt.Errorf("job %s was handed to this folder's peer; start that with `orthant node`", m.Job().ID)
		}
		if err != nil {
			fail(err)
			return
		}
	}
	header := &wire.Header{Job: signed.Signed, Annex: signed.Annex, Durable: m.config.Durable, Run: m.ledger.Header().GetRun() + 1}
	m.takingUp = true
	m.config.Disk.TakeUp(header, func(err error) {
		if m.takingUp = false; err != nil {
			fail(err)
			return
		}
		m.ledger.Apply(ledger.Change{Header: header})
		m.mark = ledger.Unfinished
		m.startRun(signed)
		done(nil)
	})
}

// Stop ends the run, since the peer is stopping. A durable peer leaves the commands running, to be collected after its restart.
func (m *Manager) Stop() {
	r := m.run
	if r == nil {
		m.leaveLine()
		return
	}
	if !m.config.Durable {
		r.halt()
	}
	if r.closing {
		r.windDown()
	} else {
		r.end()
	}
}

// Away says why nobody works on the job, or returns nil during a run and while it waits for its turn.
func (m *Manager) Away() error {
	switch {
	case m.run != nil || m.line.parked:
		return nil
	case m.abandoned != nil:
		return m.abandoned
	case m.unresumed != nil:
		return wire.Faultf(wire.Fault_UNREACHABLE, "job %s goes on once its request manager can write again: %v", m.Job().ID, m.unresumed)
	}
	return wire.Faultf(wire.Fault_UNREACHABLE, "the request manager of job %s is not running; start it again with `orthant node`", m.Job().ID)
}
