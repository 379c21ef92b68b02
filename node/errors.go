package node

import (
	"github.com/orthant/orthant/node/internal/local"
	"github.com/orthant/orthant/node/internal/rpc"
)

// The kinds of failure that a caller can act on. Test for them with errors.Is;
// the error's own text names the cause and the fix.
var (
	// ErrInvalid marks bad input: a requirement, an address, a key, a setting.
	ErrInvalid = rpc.ErrInvalid
	// ErrUnreachable marks a fleet or a peer that could not be reached.
	ErrUnreachable = rpc.ErrUnreachable
	// ErrNotRunning means that no peer or testnet runs on a state folder.
	ErrNotRunning = local.ErrNotRunning
)
