package job

import "github.com/orthant/orthant/space"

// Refuse ends every session, and so withdraws the slots on offer. It opens none until it is called with nil. Running commands go on.
func (n *Node) Refuse(why error) {
	if n.refusal = why; why != nil {
		n.hangUpOnAll(why)
	}
}

// EndSessions withdraws a job's slots. Its running commands go on.
func (n *Node) EndSessions(key Key, why error) { n.hangUpAll(n.jobs[key], why) }

// Resize changes the capacity, and ends every session, since its demand was cut to the old one.
// Running commands go on, even if they now hold more than there is.
func (n *Node) Resize(capacity space.Amounts, why error) {
	n.capacity = capacity
	n.hangUpOnAll(why)
}

func (n *Node) hangUpOnAll(why error) {
	for _, key := range sortedKeys(n.jobs) {
		n.hangUpAll(n.jobs[key], why)
	}
}
