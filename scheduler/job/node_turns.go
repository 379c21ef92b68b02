package job

import "slices"

// KeepTurn has a session trade places with its job's first in the line, so that it is offered the job's next slot.
// Other jobs keep their places. It is for tasks that are cuts of one batch, where it does not matter whose subtask runs.
func (n *Node) KeepTurn(s Session) {
	if c := n.claimOf(s); c != nil {
		at := slices.Index(n.line, c)
		first := slices.IndexFunc(n.line, func(other *claim) bool { return other.Job == s.Job })
		n.line[first], n.line[at] = c, n.line[first]
	}
}
