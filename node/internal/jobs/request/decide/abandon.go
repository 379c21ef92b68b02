package decide

import (
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// Abandon ends this peer's work on the job at once, as a crash would, since another may lead.
// The manager can still be read, and shows whatever its ledger says from then on.
// It asks nothing more of the disk but to release the inputs, and every request fails with why.
// Calling it again only changes the reason.
func (m *Manager) Abandon(why error) {
	defer m.config.Changed()
	first := m.abandoned == nil
	if m.abandoned = why; !first {
		return
	}
	if r := m.run; r != nil {
		r.hangUpAll()
	}
	m.next, m.writing, m.problems = newBatch(), nil, problems{}
	m.awaitingCommit, m.awaitingStops, m.requests = nil, nil, nil
	m.leaveLine()
	m.endFleet()
	for _, tell := range slices.Clone(m.unanswered) {
		(*tell)(why)
	}
}

// owe registers a caller that waits, and returns the function that answers it, at most once. If the job is abandoned first,
// Abandon answers.
func (m *Manager) owe(done func(error)) (answer func(error)) {
	m.unanswered = append(m.unanswered, &answer)
	return func(err error) {
		if at := slices.Index(m.unanswered, &answer); at >= 0 {
			m.unanswered = slices.Delete(m.unanswered, at, at+1)
			done(err)
		}
	}
}

// inTurn carries out a resume, a cancel or a retry once those before it have been answered.
func (m *Manager) inTurn(done func(error), request func(answer func(error))) {
	if m.abandoned != nil {
		done(m.abandoned)
		return
	}
	done = m.owe(done)
	m.requests.take(func(finished func()) {
		request(func(err error) {
			done(err)
			finished()
		})
	})
}

// ownDisk passes on the Disk's outcomes only until the job is abandoned. One that came later would set off the next step of a
// manager that no longer leads.
type ownDisk struct {
	Disk
	m *Manager
}

func (d ownDisk) heed(done func(error)) func(error) {
	return func(err error) {
		if d.m.abandoned == nil {
			done(err)
		}
	}
}

func (d ownDisk) TakeUp(header *wire.Header, done func(error))  { d.Disk.TakeUp(header, d.heed(done)) }
func (d ownDisk) Commit(change ledger.Change, done func(error)) { d.Disk.Commit(change, d.heed(done)) }
func (d ownDisk) MarkCancelled(done func(error))                { d.Disk.MarkCancelled(d.heed(done)) }
func (d ownDisk) HoldInputs(done func(error))                   { d.Disk.HoldInputs(d.heed(done)) }

func (d ownDisk) Discard(draft ledger.Archive) {
	if d.m.abandoned == nil {
		d.Disk.Discard(draft)
	}
}
