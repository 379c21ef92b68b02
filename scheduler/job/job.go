// Package job holds the state machine of each tier of a running job: the request manager's Record, the service Manager and the
// service Node.
//
// None has a socket, goroutine or clock. The caller reports events, calls Flush after each batch of them and a few times a second,
// and carries out the actions. Actions must not call back into the state machine. Between two tiers, messages arrive in order or
// the link is reported down.
//
// The request manager lends attempts to service managers: it numbers them, and lets a manager choose where they run. A service
// node offers slots, a service manager fills them, and the node reports straight to the request manager, which also renews its
// lease. So a service manager knows nothing that has to outlive it.
//
// A task gets a machine in three steps. The service manager enlists it, which only says that it wants it. The request manager
// enrols it, once for the whole job, by storing its name and greeting it. Last the request manager admits it to that task, by
// giving the service manager a grant with which to open one session there.
//
// Each grant has an epoch, a number that only rises. A fence tells a node to refuse a task's grants up to some epoch, and a
// greeting does that for all tasks. This is how the request manager stops a service manager that it cannot reach.
package job

import "time"

const (
	// Lease is how long a service node runs a job's commands without a renewal. It then pauses or kills them by itself, so that
	// the request manager can give the work of a silent node to others without running a subtask twice at once.
	Lease = 9 * time.Second
	// RenewEvery lets two renewals go missing in a lease.
	RenewEvery = Lease / 3
	// margin is how much longer than Lease the request manager waits before it gives a node up. It covers clock drift, and the
	// time that the node takes to pause or kill a command.
	margin = 3 * time.Second
	// MaxLosses is how many attempts a subtask may lose with their machines before it fails.
	MaxLosses = 5
)

// Peer names a peer.
type Peer string

// Attempt is one run of a subtask. Subtasks count from 0 through the job, and attempts from 1.
type Attempt struct {
	Subtask, Number int
}

// Outcome is what a service node knows of an attempt.
type Outcome uint8

// The outcomes. A failure is the command's, the machine's or the submitter's, and that decides what follows.
const (
	Unfinished Outcome = iota
	Succeeded
	// Failed is a command that ran and failed. It uses up a retry.
	Failed
	// Lost says nothing against the command: its machine gave up on it. It counts towards MaxLosses.
	Lost
	// NeverStarted means that the machine lacks the program. The subtask moves, using no retry, while there is a machine left to try.
	NeverStarted
	// Unable means that the machine was short of something. The subtask moves, using no retry, and the machine runs fewer at once.
	Unable
	// BadInput is the submitter's fault, and no machine could do better. The subtask fails, with no retry.
	BadInput
)

// failure reports whether the outcome counts against a machine.
func (o Outcome) failure() bool { return o == Failed || o == NeverStarted }

// Machine is a service node as a lookup found it.
type Machine struct {
	ID Peer
	// Slots is how many of the task's subtasks fit at once, and FreeSlots how many fit now.
	Slots, FreeSlots int
	// Speed is work a second. Rate is input bytes a second, or 0 if unknown.
	Speed, Rate float64
}
