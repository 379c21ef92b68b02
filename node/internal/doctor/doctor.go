// Package doctor finds what keeps a machine from its fleet or from running work, and says what to do about it.
package doctor

import (
	"fmt"

	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/overlay"
)

// The kinds of finding. Package node exports them.
const (
	OK           = "ok"
	Note         = "note"
	NotListening = "nothing-listening"
	NoAnswer     = "no-answer"
	WrongID      = "wrong-peer-id"
	WrongKey     = "wrong-key"
	NoMember     = "not-a-member"
	OtherAxes    = "other-axes"
	NotDialable  = "not-dialable"
	Duplicate    = "duplicate-identity"
	NoSandbox    = "no-sandbox"
)

const fixNoMember = "join with a token from an admin's `orthant invite`"

// FixDuplicate is what to do about two peers with one ID.
const FixDuplicate = "if two machines share the folder, give one its own with --dir; else, on the machine with the copy, stop the peer, delete identity.key from its state folder and start it again"

// A Finding is the outcome of one check.
type Finding struct{ Kind, Subject, Detail, Fix string }

func (f Finding) problem() bool { return f.Kind != OK && f.Kind != Note }

// Stopped is the finding for a folder on which no peer runs.
func Stopped(folder state.Folder) Finding {
	return Finding{
		Kind: Note, Subject: string(folder),
		Detail: "no peer is running on this folder, so whether it can be dialled was not checked", Fix: "start one with `orthant node`",
	}
}

// Running is what a running peer says of itself.
type Running struct {
	ID, Name  string
	Joined    bool
	Fleet     int
	OffDuty   overlay.OffDuty
	OwnerSign string
}

// Findings says where the peer stands, and why it runs nothing if it is off duty.
func (r Running) Findings() []Finding {
	runs := Finding{Kind: OK, Subject: r.ID, Detail: fmt.Sprintf("this peer is running, in a fleet of %d", r.Fleet)}
	if !r.Joined {
		runs.Kind, runs.Detail = Note, "this peer is running, and has not joined a fleet"
	}
	note := Finding{Kind: Note, Subject: r.ID}
	switch r.OffDuty {
	case overlay.Drained:
		note.Detail, note.Fix = "this peer is drained, and takes no new work", "run `orthant resume`"
	case overlay.InUse:
		note.Detail = "this machine " + overlay.InUse.Explain(r.Name)
		if r.OwnerSign != "" {
			note.Detail += "; the last sign was " + r.OwnerSign
		}
	default:
		return []Finding{runs}
	}
	return []Finding{runs, note}
}
