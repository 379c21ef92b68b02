// Package blame decides whose fault a failure is, and how a machine slows down after one.
// Like the state machines that use it, it has no socket, goroutine or clock.
package blame

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// suspectAfter is the fewest different subtasks that a machine must fail in a row to be set aside.
	suspectAfter = 3
	// chance bounds how often a sound machine is set aside because some subtasks fail wherever they run.
	chance = 0.01
	// newcomerFor is how long a machine that has just joined gets to start its first command.
	newcomerFor = 2 * time.Second
	// FirstRest is how long a machine is set aside before it is tried again. Each failed trial doubles that, up to longestRest.
	FirstRest   = 10 * time.Second
	longestRest = 5 * time.Minute
)

// Standings compares the machines that run one list of subtasks, and sets aside those that fail what others finish.
//
// One machine's failures prove nothing, since the command may be at fault. So a machine stays aside only while
// there is a witness: another that is doing better. When every machine fails, none is a witness, and all go on.
type Standings[M cmp.Ordered] struct {
	machines  map[M]*standing
	successes int
	// suspects counts the machines with a long streak. Without any, a review has nothing to do.
	suspects int
	// proven is set if the last review found a witness that had finished a subtask.
	proven bool
}

type standing struct {
	present             bool
	joined              time.Duration
	running             int
	successes, failures int
	// tried is set by any failure, counted or not.
	tried bool
	// streak counts the failures since the last success, and recent has the first few different subtasks among them.
	streak int
	recent []int

	// blamed is set while the evidence is against the machine. It rests until restEnds, and is then on trial.
	blamed         bool
	rest, restEnds time.Duration
}

func (s *standing) suspect() bool { return len(s.recent) >= suspectAfter }

// rate estimates how often subtasks fail. With no results it is one in five.
func rate(failures, successes int) float64 {
	return float64(failures+1) / float64(failures+successes+5)
}

// vouches reports whether the machine shows, or may be about to show, that the subtasks can succeed.
func (s *standing) vouches(now time.Duration) bool {
	untried := !s.tried && (s.running > 0 || now-s.joined < newcomerFor)
	return s.present && !s.suspect() && (s.successes > 0 || untried)
}

func (s *Standings[M]) of(machine M) *standing {
	if s.machines[machine] == nil {
		if s.machines == nil {
			s.machines = map[M]*standing{}
		}
		s.machines[machine] = &standing{}
	}
	return s.machines[machine]
}

// Joined reports that a machine is about to be used.
func (s *Standings[M]) Joined(now time.Duration, machine M) {
	if m := s.of(machine); !m.present {
		m.present, m.joined = true, now
	}
}

// Left reports that a machine has gone. What it did is remembered.
func (s *Standings[M]) Left(machine M) {
	if m := s.machines[machine]; m != nil {
		m.present = false
	}
}

// Running reports a change in how many subtasks a machine runs.
func (s *Standings[M]) Running(machine M, change int) {
	m := s.of(machine)
	m.running += change
	m.present = m.present || change > 0
}

// Succeeded clears a machine.
func (s *Standings[M]) Succeeded(machine M) {
	m := s.of(machine)
	if m.suspect() {
		s.suspects--
	}
	s.successes++
	m.successes++
	m.streak, m.recent, m.blamed, m.rest = 0, nil, false, 0
}

// Failed reports a failure, and whether it came from trying a machine again that is known to fail what others finish.
// A subtask that has failed before is likely to be at fault itself, so it only adds to a case that stands already.
func (s *Standings[M]) Failed(now time.Duration, machine M, subtask int, failedBefore bool) (onTrial bool) {
	m := s.of(machine)
	if m.tried = true; failedBefore && !m.blamed {
		if m.successes > 0 && !m.suspect() {
			s.strikeOut(subtask)
		}
		return false
	}
	m.failures++
	m.streak++
	if !m.suspect() && !slices.Contains(m.recent, subtask) {
		if m.recent = append(m.recent, subtask); m.suspect() {
			s.suspects++
		}
	}
	if m.blamed && now >= m.restEnds {
		m.rest = min(2*m.rest, longestRest)
		m.restEnds = now + m.rest
	}
	return m.blamed && m.rest > FirstRest && s.proven
}

// strikeOut takes a subtask out of the case against each machine, since it has failed on a sound one too.
func (s *Standings[M]) strikeOut(subtask int) {
	for _, m := range s.machines {
		if at := slices.Index(m.recent, subtask); at >= 0 {
			if m.suspect() {
				s.suspects--
			}
			m.streak, m.recent, m.blamed = m.streak-1, slices.Delete(m.recent, at, at+1), false
		}
	}
}

// Review returns, in order, the machines that are to get no work for now.
func (s *Standings[M]) Review(now time.Duration) (aside []M) {
	if s.suspects == 0 {
		return nil
	}
	present, best := 0, math.Inf(1)
	s.proven = false
	for _, m := range s.machines {
		if m.present {
			present++
		}
		if m.vouches(now) {
			s.proven, best = s.proven || m.successes > 0, min(best, rate(m.failures, m.successes))
		}
	}
	if present == 1 {
		// A second opinion: setting the only machine aside makes its manager look for another. If there is none, it goes on.
		best = 0
	}
	for id, m := range s.machines {
		// The more a machine has run, the more streaks it has had the chance of.
		unlikely := math.Pow(max(best, rate(m.failures-m.streak, m.successes)), float64(m.streak)) < chance/float64(1+m.successes)
		if blamed := m.suspect() && unlikely; blamed != m.blamed {
			m.blamed, m.rest, m.restEnds = blamed, FirstRest, now+FirstRest
		}
		if m.blamed && now < m.restEnds {
			aside = append(aside, id)
		}
	}
	slices.Sort(aside)
	return aside
}

// Hopeful reports whether some machine outside a list runs the subtasks with success, or may be about to.
func (s *Standings[M]) Hopeful(now time.Duration, outside []M) bool {
	for id, m := range s.machines {
		if m.vouches(now) && !slices.Contains(outside, id) {
			return true
		}
	}
	return false
}

// BlamesAll reports whether each of the machines is set aside or on trial.
func (s *Standings[M]) BlamesAll(machines []M) bool {
	return !slices.ContainsFunc(machines, func(id M) bool { return !s.of(id).blamed })
}

// Evidence is the case against a machine.
type Evidence[M cmp.Ordered] struct {
	Machine                     M
	Failures, FinishedElsewhere int
}

// Blamed lists the machines that are set aside or on trial, once others have finished what they fail.
func (s *Standings[M]) Blamed() (all []Evidence[M]) {
	if s.suspects == 0 || !s.proven {
		return nil
	}
	for id, m := range s.machines {
		if m.blamed {
			all = append(all, Evidence[M]{id, m.streak, s.successes - m.successes})
		}
	}
	slices.SortFunc(all, func(a, b Evidence[M]) int { return cmp.Compare(a.Machine, b.Machine) })
	return all
}
