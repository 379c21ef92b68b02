package overlay

import (
	"strings"

	"github.com/orthant/orthant/overlay/internal/wire"
)

// OffDuty says why a member takes no work for now. It is empty for one that does.
type OffDuty string

// The reasons for being off duty.
const (
	// Drained lasts until someone resumes the peer.
	Drained OffDuty = "drained"
	// InUse lasts until the machine's owner has left it alone for a while.
	InUse OffDuty = "in-use"
)

var offDutyCodes = map[OffDuty]wire.OffDuty{Drained: wire.OffDuty_OFF_DUTY_DRAINED, InUse: wire.OffDuty_OFF_DUTY_IN_USE}

// decodeOffDuty ignores a reason of a later release. Such a peer is unwilling all the same.
func decodeOffDuty(code wire.OffDuty) OffDuty {
	for why, known := range offDutyCodes {
		if known == code {
			return why
		}
	}
	return ""
}

// Explain gives the cause and the remedy, as the rest of a sentence about the peer with this name.
func (o OffDuty) Explain(name string) string {
	if o == InUse {
		return "is in use by its owner, and takes work only once it has been left idle (--when-idle)"
	}
	// The peer chose its name, and the reader may paste the command into a shell.
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	if name == "" || name[0] == '-' || strings.Trim(name, plain) != "" {
		name = "PEER"
	}
	return "is drained, and takes no new work until `orthant resume " + name + "`"
}
