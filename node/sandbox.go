package node

import (
	"context"
	"slices"

	"github.com/orthant/orthant/node/internal/confinement"
	"github.com/orthant/orthant/node/internal/doctor"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/space"
)

// A SandboxMode says whether a peer confines its commands.
type SandboxMode int

// The values of [Config.Sandbox].
const (
	// SandboxDefault confines them where other users' work runs: on the machines and admins of a fleet with an authority, and with a Socket.
	SandboxDefault SandboxMode = iota
	SandboxOn
	SandboxOff
)

// FindingNoSandbox means that a peer is to confine its commands, and cannot.
const FindingNoSandbox FindingKind = "no-sandbox"

// SandboxSubject is the Subject of the finding of [CheckSandbox].
const SandboxSubject = "sandbox"

func (n *Node) wantsSandbox() bool {
	if n.settings.Sandbox == SandboxDefault {
		return n.settings.Socket != "" || n.role == rolePeer && n.hasAuthority() && n.users().IsHost(n.owner)
	}
	return n.settings.Sandbox == SandboxOn && n.role != roleVisitor
}

// setToKeepApart reports whether the settings call for keeping users apart, even if the sandbox has failed.
func (n *Node) setToKeepApart() bool { return n.settings.Socket != "" || n.wantsSandbox() }

func (n *Node) setUpSandbox(ctx context.Context) (err error) {
	// The socket calls for a sandbox, and is hidden by it.
	if err := n.chooseSocket(); err != nil {
		return rpc.Invalidf("--socket: %w", err)
	}
	// Containers get the shared paths even with no sandbox.
	if n.confinement, err = n.settings.confinement(n.wantsSandbox() || n.role == rolePeer); err == nil && n.wantsSandbox() {
		n.confinement.TurnOn(ctx, n.way.Folder, n.log)
	}
	return err
}

// confinement has the paths of the settings, and is not yet on. They are checked if they will be used.
func (s settings) confinement(used bool) (confinement.Setup, error) {
	hide := s.Hide
	if s.Socket != NoSocket {
		hide = append(slices.Clip(hide), s.Socket)
	}
	c, err := confinement.Plan(s.way.Folder, s.Share, hide)
	if err == nil && used {
		err = c.Check()
	}
	return c, err
}

// CheckSandbox tries the sandbox that a peer with the config would use, unless the peer that runs on its
// folder has done so. A failure is a problem only where commands are to be confined. It changes nothing.
func CheckSandbox(ctx context.Context, config Config) (Finding, error) {
	s, err := config.parse()
	if err != nil {
		return Finding{}, err
	}
	wanted := s.Sandbox == SandboxOn || s.Sandbox == SandboxDefault && s.Socket != "" && s.Socket != NoSocket
	return newFindings(doctor.CheckSandbox(s.runningLabels(ctx), wanted, func() error {
		c, err := s.confinement(true)
		if err != nil {
			return err
		}
		return c.Try(ctx)
	}))[0], ctx.Err()
}

func (s settings) runningLabels(ctx context.Context) space.Labels {
	running, err := Connect(ctx, string(s.way.Folder))
	if err != nil {
		return nil
	}
	info, _ := running.Info(ctx) // Doctor reports a peer that does not answer
	return info.Labels
}
