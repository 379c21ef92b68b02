package ledger

import (
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// Change is one step of a ledger, stored whole or not at all. Unset parts stay as they are.
type Change struct {
	// Header is set when the job is created or taken up.
	Header  *wire.Header
	Summary *wire.Summary
	// Entries has each subtask that was started, recorded, cancelled or retried.
	Entries map[int]*Entry
	// Nodes has each node that was enrolled, and nil for each that was struck off.
	Nodes map[job.Peer]*wire.Peer

	// The rest is what commands left. It is stored with the change, and is too large to be kept in a Ledger.

	// Outputs has the output of each new result, or nil if that is in an archive.
	Outputs map[int]*wire.InlineOutput
	// Attempts has the output of attempts that did not succeed.
	Attempts map[job.Attempt]*wire.InlineOutput
	Archives []Archive
}

// Archive is an attempt's large output, or its files.
type Archive struct {
	job.Attempt
	// Draft names the file that holds it until a change is stored.
	Draft    string
	Checksum uint32
}

// Empty reports whether there is nothing to store, but perhaps a summary.
func (c Change) Empty() bool {
	return c.Header == nil && len(c.Entries)+len(c.Nodes)+len(c.Outputs)+len(c.Attempts)+len(c.Archives) == 0
}
