package doctor

import (
	"errors"
	"fmt"

	"github.com/orthant/orthant/node/internal/confinement"
	"github.com/orthant/orthant/node/internal/executor/sandbox"
	"github.com/orthant/orthant/node/internal/executor/supervisor"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/space"
)

// SandboxSubject is the Subject of the finding of CheckSandbox.
const SandboxSubject = "sandbox"

// CheckSandbox goes by the labels of the running peer if they tell, and otherwise calls try.
// A failure is a problem only if the sandbox is wanted.
func CheckSandbox(labels space.Labels, wanted bool, try func() error) Finding {
	var failure error
	if text := labels[tier.SandboxErrorLabel]; text != "" {
		wanted, failure = true, errors.New(text)
	} else if labels[confinement.Label] == "" {
		failure = try()
	}
	finding := Finding{Kind: OK, Subject: SandboxSubject, Detail: "commands can be confined"}
	switch {
	case failure != nil && wanted:
		finding.Kind, finding.Fix = NoSandbox, sandbox.Remedy(failure)+"; then start the peer again"
		finding.Detail = fmt.Sprintf("commands cannot be confined, so the peer takes no work from others: %v", failure)
	case failure != nil:
		finding.Kind, finding.Fix = Note, sandbox.Remedy(failure)
		finding.Detail = fmt.Sprintf("commands cannot be confined, which matters with --sandbox and on the machines of a fleet made with `init`: %v", failure)
	case !supervisor.ScopesAbstractSockets():
		finding.Detail += "; without Landlock of Linux 6.12 they can still reach abstract sockets, such as that of an X server"
	}
	return finding
}
