package decide

import (
	"errors"
	"fmt"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// maxPulls is how many archives come from one node at a time.
	maxPulls = 4
	// maxUnpulled is far more results than a node that keeps the rules holds for one job.
	maxUnpulled = 1 << 15
	// pullTries outlasts a broken link, which ends the pull without blame.
	pullTries = 5
)

// ErrAdvanced marks a pull that failed, but left more of its archive for the next to go on from.
var ErrAdvanced = errors.New("part of it has arrived")

// pull is a result that is taken in once its archive has arrived.
type pull struct {
	result *wire.Result
	// failures counts the tries that failed through no fault of this peer's.
	failures int
	// stalled is set once this peer has had no room for it.
	stalled bool
}

func (s *NodeSession) queuePull(result *wire.Result) {
	if len(s.pulls) >= maxUnpulled {
		s.Ended(errors.New("it reports too many results"), false)
		return
	}
	a, p := attemptOf(result), &pull{result: result}
	s.pulls[a], s.waitingPulls = p, append(s.waitingPulls, p)
	s.run.arriving[a.Subtask] = struct{}{}
	s.startPulls()
}

func (s *NodeSession) startPulls() {
	for len(s.waitingPulls) > 0 && len(s.pulls)-len(s.waitingPulls) < maxPulls {
		p := s.waitingPulls[0]
		s.waitingPulls = s.waitingPulls[1:]
		s.beginPull(p)
	}
}

// beginPull fetches the last checkpoint first, so that it is stored with the result, before any next attempt.
func (s *NodeSession) beginPull(p *pull) {
	rest := func() {
		if s.needsArchive(p.result) {
			s.tryPull(p)
			return
		}
		s.forgetPull(p)
		s.finished(p.result, nil)
		s.startPulls()
		s.endHaltIfDone()
	}
	if saving := s.lastCheckpoint(p.result); saving != nil {
		s.pullCheckpoint(saving, func() bool { return s.wanted(attemptOf(p.result)) }, rest)
	} else {
		rest()
	}
}

func (s *NodeSession) tryPull(p *pull) {
	r := s.run
	again := func(pause time.Duration) {
		r.after(pause, func() {
			if s.open() {
				s.tryPull(p)
			}
		})
	}
	s.line.Pull(attemptOf(p.result), func(archive ledger.Archive, noRoom bool, err error) {
		switch {
		case !s.open():
			if err == nil {
				r.m.config.Disk.Discard(archive)
			}
		case noRoom && !r.closing:
			// The node keeps the result until there is room for it, or the job is cancelled.
			if p.failures = 0; !p.stalled {
				p.stalled = true
				r.m.problems.pullsStalled++
				r.m.cannotStore(err)
			}
			again(DiskPatience)
		case errors.Is(err, ErrAdvanced) && !noRoom:
			p.failures = 0
			again(tier.Tick)
		case err != nil && !noRoom && p.failures+1 < pullTries:
			p.failures++
			again(time.Duration(p.failures) * tier.Tick)
		default:
			s.forgetPull(p)
			s.pulled(p.result, archive, err)
			s.startPulls()
			s.endHaltIfDone()
		}
	})
}

// pulled takes in a result after its last pull. An archive that was refused loses the attempt.
func (s *NodeSession) pulled(result *wire.Result, archive ledger.Archive, err error) {
	r, label := s.run, s.node.peer.Label()
	switch wanted := s.wanted(attemptOf(result)); {
	case wanted && err == nil:
		s.finished(result, &archive)
	case wanted && !r.closing:
		r.m.config.Log.Warn("refused a result", "job", r.job.ID, "node", label, "error", err)
		s.finished(&wire.Result{Start: result.GetStart(), Cause: fmt.Sprintf("its result from %s was refused: %v", label, err)}, nil)
	default:
		if err == nil {
			r.m.config.Disk.Discard(archive)
		}
		s.finished(result, nil)
	}
}

func (s *NodeSession) forgetPull(p *pull) {
	a := attemptOf(p.result)
	delete(s.pulls, a)
	delete(s.run.arriving, a.Subtask)
	if p.stalled {
		s.run.m.problems.pullsStalled--
		s.run.m.reviewStoring()
	}
}

func (s *NodeSession) abandonPulls() {
	for _, p := range s.pulls {
		s.forgetPull(p)
	}
	s.waitingPulls = nil
}

// supply sends a node the inputs that it lacks. The node asks again if this fails.
func (s *NodeSession) supply(group int) {
	if groups := len(s.run.groups); group >= groups || s.supplying >= 2*groups {
		return
	}
	s.supplying++
	s.line.Supply(group, func(unreadable bool) {
		if s.supplying--; unreadable {
			s.run.checkInputs(group)
		}
	})
}

// checkInputs reads this peer's copy of a task's inputs, when there is reason to doubt it.
func (r *run) checkInputs(group int) {
	news := &r.groups[group]
	if news.checking || news.badInput != nil || r.m.run != r {
		return
	}
	news.checking = true
	r.fleet.CheckInputs(group, func(err error) {
		if news.checking = false; err != nil && !files.Exhausted(err) && r.m.run == r {
			news.badInput = fmt.Errorf("the request manager's copy of %w; submit the job again", err)
			r.m.problems.inputs = news.badInput.Error()
		}
	})
}
