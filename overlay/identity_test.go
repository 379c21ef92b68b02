package overlay

import (
	"testing"
	"time"
)

// In a young fleet, the original may so far have had exchanges with one peer alone.
func TestACopyOfAFreshPeerIsToldSoon(t *testing.T) {
	for seed := range uint64(150) {
		n := newNetwork(t, seed)
		for range 4 + seed%3 {
			n.start(plainMachine("alike", 8, 64))
			n.run(time.Second)
		}
		n.run(3 * time.Second) // closer starts are ordered by chance
		original := n.order[len(n.order)-1]
		copied := n.start(original.machine, withID(original.contact.ID))
		if !n.until(8*period, func() bool { return copied.identity.aside }) || original.identity.aside {
			t.Errorf("seed %d: the copy stands aside: %v; the original: %v", seed, copied.identity.aside, original.identity.aside)
		}
	}
}

// Starts this close are put in order by chance, so the dead run may pass for the later one.
func TestAnImmediateRestartIsNoDuplicate(t *testing.T) {
	for seed := range uint64(8) {
		n := newFleet(t, seed, 2)
		old := n.order[1]
		old.dead = true
		n.start(old.machine, withID(old.contact.ID))
		if n.run(lifetime); len(n.order[0].heard(EventDuplicate)) > 0 {
			t.Errorf("seed %d: a restart was taken for a duplicate", seed)
		}
	}
}
