// Package presence tells whether a person is using this machine.
package presence

import "time"

// A Sign shows that someone is at the machine.
type Sign struct {
	// What says where it was seen, such as "input on /dev/pts/3".
	What string
	// Blind is how long further input of the same kind may leave no trace.
	Blind time.Duration
}

// An Owner is what is known of the person whose machine this is. Its times are on any one clock.
type Owner struct {
	// until is the latest time at which the owner may have been there.
	until time.Duration
	last  string
}

// NewOwner takes the owner to have been there until now, since not every kind of use leaves a trace that can be read later.
func NewOwner(now time.Duration) Owner { return Owner{until: now} }

// Seen notes a sign that has just appeared.
func (o *Owner) Seen(now time.Duration, sign Sign) {
	o.until, o.last = max(o.until, now+sign.Blind), sign.What
}

// Away reports whether the owner is sure to have left the machine alone for a time.
func (o *Owner) Away(now, forAtLeast time.Duration) bool { return now-o.until >= forAtLeast }

// LastSign is empty if there has been none.
func (o *Owner) LastSign() string { return o.last }
