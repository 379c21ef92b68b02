package job

import "time"

// A Restraint is why a node starts nothing although it has the resources.
type Restraint uint8

// The restraints.
const (
	// OnHold follows a call of Hold.
	OnHold Restraint = iota + 1
	// AfterTrouble follows an attempt that was Unable.
	AfterTrouble
	// AtMaxCommands means that the node runs all the commands that TakeCare allows.
	AtMaxCommands
)

// TakeCare makes the node run at most maxCommands at once, and start a job's commands only a few
// at a time until it has seen that they do not fail at once. It may be called again with another number.
func (n *Node) TakeCare(maxCommands int) { n.maxCommands = max(maxCommands, 1) }

// Hold stops a job from starting commands, or lets it go on. Unlike with Halt, those that run are left alone.
func (n *Node) Hold(key Key, on bool) { n.jobs[key].onHold = on }

func (j *tenant) exited(now, began time.Duration, a Attempt, outcome Outcome) {
	j.running--
	switch {
	case outcome == Succeeded:
		j.pace.Succeeded()
		j.throttle.Succeeded()
	case outcome.failure():
		j.pace.Failed(a.Subtask)
	default:
		j.pace.Stopped(a.Subtask)
	}
	if outcome == Unable {
		j.throttle.Trouble(now, began, j.running)
	}
}

// paced reports that a job must wait a moment, to see how its last commands fare.
func (n *Node) paced(now time.Duration, j *tenant) bool {
	return n.maxCommands > 0 && !j.pace.Allows(now, j.offered)
}

// restraint returns why a job may start no more commands, or 0. Taken is how many slots all jobs hold.
func (n *Node) restraint(now time.Duration, j *tenant, taken int) Restraint {
	switch {
	case j.onHold:
		return OnHold
	case !j.throttle.Allows(now, j.running+j.offered):
		return AfterTrouble
	case n.maxCommands > 0 && taken >= n.maxCommands:
		return AtMaxCommands
	}
	return 0
}

func (n *Node) slotsTaken() (taken int) {
	for _, c := range n.line {
		taken += c.offered + c.running
	}
	return taken
}
