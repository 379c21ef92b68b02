package overlay

import (
	"hash/maphash"
	"sync/atomic"
)

// Commons lets the peers of one process share the equal values that each would otherwise keep a copy of.
// It changes nothing that they do, and is for simulations: it trusts hashes, and is never emptied.
// Peers may use it from many goroutines.
type Commons struct {
	seed     maphash.Seed
	members  []atomic.Pointer[placed]
	accounts []atomic.Pointer[account]
}

// placed is a member with its classes and addresses as appendPlace packs them.
type placed struct {
	member
	place string
}

// NewCommons returns a Commons for a fleet of about this size, whose peers have the same axes.
func NewCommons(peers int) *Commons {
	peers = max(peers, 1)
	return &Commons{maphash.MakeSeed(), make([]atomic.Pointer[placed], 16*peers), make([]atomic.Pointer[account], 8*peers)}
}

// memberSlot is where the member with this ID is kept, or nil if there is no Commons.
func (c *Commons) memberSlot(id []byte) *atomic.Pointer[placed] {
	if c == nil {
		return nil
	}
	return &c.members[maphash.Bytes(c.seed, id)%uint64(len(c.members))]
}

// keep returns an account equal to a. c may be nil.
func (c *Commons) keep(a *account) *account {
	if c == nil {
		return new(*a)
	}
	slot := &c.accounts[uint64(a.mark)%uint64(len(c.accounts))]
	kept := slot.Load()
	if kept == nil || kept.mark != a.mark || kept.Members != a.Members {
		kept = new(*a)
		slot.Store(kept)
	}
	return kept
}
