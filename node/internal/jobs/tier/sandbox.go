package tier

import (
	"github.com/orthant/orthant/space"
)

// SandboxErrorLabel is on a machine that was told to confine commands and cannot. Its value says why.
const SandboxErrorLabel = "sandbox_error"

// lacksSandbox is the rest of a sentence about such a machine.
func lacksSandbox(why string) string {
	return "cannot confine commands, so it takes no work from others (" + space.Printable(why) + "); `orthant doctor` there names the remedy"
}
