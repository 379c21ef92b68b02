package overlay

import (
	"time"

	"github.com/orthant/orthant/space"
)

// Query asks for the machines that meet a requirement.
type Query struct {
	Requirement space.Requirement
	// Count is how many are wanted, those of least waste. 0 asks for all.
	Count int
	// ByCapacity ignores load.
	ByCapacity bool
	// Submitter, if set, limits the matches to peers that would take its work.
	Submitter ID
	// OffDutyToo adds those that would take it if they were not off duty.
	OffDutyToo bool
	// Listening limits the matches to peers that have called SetListening.
	Listening bool
	// Greedy walks the orthant links alone, and stops at the local optimum.
	Greedy bool
	// Hurry does not wait for slow peers once there is a match. The result is then incomplete.
	Hurry bool
	// Trace records every ask.
	Trace bool
	// Explain says why, when nothing matches. It may cost a second, short lookup.
	Explain bool
}

// Match is a peer's own word on its machine.
type Match struct {
	Contact Contact
	Machine space.Machine
	Waste   int
	// Edition, Draining and OffDuty are from the peer's Config.
	Edition  uint32
	Draining bool
	OffDuty  OffDuty
}

// Result is the outcome of a lookup.
type Result struct {
	// Matches are in order of waste, least first.
	Matches []Match
	// Complete means that every known cell that could have changed the result was asked or ruled out.
	Complete bool
	// Fleet is the number of peers that the lookup saw evidence of.
	Fleet int
	// Silent is the number of peers in cells that mattered and gave no answer.
	Silent int
	// Skipped is the number of peers left unasked, with Count matches in hand, because they were last known to be busy.
	Skipped int
	// Rounds and Asked count the waves of requests and the other peers that they went to.
	Rounds, Asked int
	Trace         []Hop
	// Miss is set when the query asked for an explanation and nothing matched.
	Miss *Miss
	// Err is ErrUnreachable or an *AxesError, when a visitor could not enter the fleet.
	Err error
}

// LinkKind is how a lookup came to ask a peer.
type LinkKind string

// The kinds of link.
const (
	// LinkStart is the asker itself, or a visitor's bootstrap peer.
	LinkStart LinkKind = "start"
	// LinkOrthant is an orthant link of a peer asked earlier.
	LinkOrthant LinkKind = "orthant"
	// LinkCell is a contact from a row of a peer asked earlier.
	LinkCell LinkKind = "cell"
)

// Hop is one ask of a lookup.
type Hop struct {
	// Round is 0 for the asker's own answer.
	Round int
	// From is the peer that named To.
	From, To ID
	Link     LinkKind
	Answered bool
	Matched  bool
	// Machine is zero unless the peer answered.
	Machine space.Machine
	Elapsed time.Duration
}

// MissReason says why nothing matched.
type MissReason string

// The reasons for a miss.
const (
	// MissTooSmall means that no machine would meet the requirement even if idle.
	MissTooSmall MissReason = "too-small"
	// MissBusy means that some would, and none has enough free.
	MissBusy MissReason = "busy"
	// MissUnwilling means that those that would do not take the submitter's work.
	MissUnwilling MissReason = "unwilling"
	// MissUnknownKey means that no peer has an attribute or label that the requirement names.
	MissUnknownKey MissReason = "unknown-key"
	// MissUnreachable means that a match may be among peers that did not answer, or that a greedy walk did not reach.
	MissUnreachable MissReason = "unreachable"
)

// Miss explains a lookup that matched nothing.
type Miss struct {
	Reason MissReason
	// Term is the term that fails, and Key its key. Both are empty for MissUnwilling and MissUnreachable.
	Term, Key string
	// Nearest is the machine that comes closest, if any answered.
	Nearest *Match
	// Fitting is the number of machines that would meet the requirement if idle and willing.
	Fitting int
	// Suggestion is a term that would admit a near miss, or for MissUnknownKey the nearest key in use.
	Suggestion string
}

// Table is a copy of a peer's links and rows.
type Table struct {
	Self  Contact
	Axes  space.Axes
	Point space.Point
	Links []Link
	// Rows leaves out cells that are known to be empty. It runs from shallow to deep.
	Rows []Row
	// Fleet is the number of peers in the rows, and one for the peer itself.
	Fleet int
	// Settled means that the peer has joined, has no news to pass on, and has checked its links against
	// its rows. A fleet is exact when all its peers are settled and count all the others.
	Settled bool
}

// Link is the nearest peer in one orthant by Chebyshev distance, the least ID among equals.
type Link struct {
	Orthant int
	Contact Contact
	Point   space.Point
}

// Row describes the cell whose keys first differ from the peer's at Depth.
type Row struct {
	Depth, Count int
	Contacts     []Contact
	Age          time.Duration
}
