package supervisor

import "time"

// A Clock is one that all processes of this machine share.
type Clock uint64

// The clocks by which a lease can end.
const (
	SinceBoot Clock = iota // runs on while the machine is suspended, as other machines' clocks do
	Awake                  // stands still then if Go's own clock does
)

// A Lease is the time until which a command may run.
type Lease struct {
	End   time.Duration // a reading of Clock; 0 is no lease
	Clock Clock
	// PauseFor is how long after End the command is kept paused. With 0 it is stopped at End.
	PauseFor time.Duration
}

// Over reports whether the lease has run out.
func (l Lease) Over() bool { return l.End != 0 && l.left() <= 0 }

func (l Lease) left() time.Duration { return l.End - l.Clock.Now() }
