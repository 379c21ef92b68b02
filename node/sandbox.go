package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/executor/sandbox"
	"github.com/orthant/orthant/node/internal/executor/supervisor"
	"github.com/orthant/orthant/node/internal/jobs/base"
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

const (
	// SandboxSubject is the Subject of the finding of [CheckSandbox].
	SandboxSubject = "sandbox"
	// sandboxLabel is "yes" on a peer that confines its commands.
	sandboxLabel = "sandbox"
)

// confinement is settled at a peer's start.
type confinement struct {
	on bool
	// failure is why commands are not confined, although they were to be. The peer then takes only its owner's work.
	failure        error
	shared, hidden []string
}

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
		return invalidf("--socket: %w", err)
	}
	c := &n.confinement
	// Containers get the shared paths even with no sandbox.
	used := n.wantsSandbox() || n.role == rolePeer
	if c.shared, c.hidden, err = n.settings.sandboxPaths(); err == nil && used {
		err = checkShared(c.shared, c.hidden)
	}
	if err != nil || !n.wantsSandbox() {
		return err
	}
	c.failure = executor.TrySandbox(ctx, executor.Config{
		Dir: n.settings.folder.Path(workFolder), Home: commandsHome(n.settings.folder), Shared: c.shared, Hidden: c.hidden,
	})
	if c.on = c.failure == nil; c.on {
		n.log.Info("commands run in a sandbox", "shared", c.shared)
	} else if ctx.Err() == nil {
		n.log.Error("cannot confine commands, so this peer takes no work from others", "why", c.failure, "fix", sandbox.Remedy(c.failure))
	}
	return nil
}

// sandboxPaths returns the absolute paths that confined commands may write, and those that they must not read.
func (s settings) sandboxPaths() (shared, hidden []string, err error) {
	if slices.Contains(s.Share, "") {
		return nil, nil, invalidf("--share: the path is empty")
	}
	secrets := append([]string{string(s.folder)}, s.Hide...)
	if s.Socket != NoSocket {
		secrets = append(secrets, s.Socket)
	}
	// The work folders or the cache may be kept on another disk.
	entries, _ := os.ReadDir(string(s.folder)) // a folder that is yet to be made has none
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			secrets = append(secrets, s.folder.Path(entry.Name()))
		}
	}
	shared, errShared := parseEach("shared path", s.Share, filepath.Abs)
	hidden, errHidden := parseEach("hidden path", slices.DeleteFunc(secrets, func(path string) bool { return path == "" }), filepath.Abs)
	return sandbox.Outermost(shared), hidden, errors.Join(errShared, errHidden)
}

func checkShared(shared, hidden []string) error {
	if err := sandbox.CheckShared(shared, hidden); err != nil {
		return invalidf("--share: %w", err)
	}
	return nil
}

// labels tell the fleet what became of the sandbox.
func (c confinement) labels() space.Labels {
	const longest = 200
	switch {
	case c.on:
		return space.Labels{sandboxLabel: "yes"}
	case c.failure != nil:
		text := c.failure.Error()
		return space.Labels{base.SandboxErrorLabel: strings.ToValidUTF8(text[:min(len(text), longest)], "")}
	}
	return nil
}

func (r *resources) cardOf(gpu string) (card sandbox.Card) {
	card.UUID, card.Index = r.probedHost().CardOf(gpu)
	return card
}

// CheckSandbox tries the sandbox that a peer with the config would use, unless the peer that runs on its
// folder has done so. A failure is a problem only where commands are to be confined. It changes nothing.
func CheckSandbox(ctx context.Context, config Config) (Finding, error) {
	s, err := config.parse()
	if err != nil {
		return Finding{}, err
	}
	labels := s.runningLabels(ctx)
	wanted := s.Sandbox == SandboxOn || s.Sandbox == SandboxDefault && s.Socket != "" && s.Socket != NoSocket
	var failure error
	if text := labels[base.SandboxErrorLabel]; text != "" {
		wanted, failure = true, errors.New(text)
	} else if labels[sandboxLabel] == "" {
		failure = s.trySandbox(ctx)
	}
	finding := Finding{Kind: FindingOK, Subject: SandboxSubject, Detail: "commands can be confined"}
	switch {
	case failure != nil && wanted:
		finding.Kind, finding.Fix = FindingNoSandbox, sandbox.Remedy(failure)+"; then start the peer again"
		finding.Detail = fmt.Sprintf("commands cannot be confined, so the peer takes no work from others: %v", failure)
	case failure != nil:
		finding.Kind, finding.Fix = FindingNote, sandbox.Remedy(failure)
		finding.Detail = fmt.Sprintf("commands cannot be confined, which matters with --sandbox and on the machines of a fleet made with `init`: %v", failure)
	case !supervisor.ScopesAbstractSockets():
		finding.Detail += "; without Landlock of Linux 6.12 they can still reach abstract sockets, such as that of an X server"
	}
	return finding, ctx.Err()
}

func (s settings) runningLabels(ctx context.Context) space.Labels {
	running, err := Connect(ctx, string(s.folder))
	if err != nil {
		return nil
	}
	info, _ := running.Info(ctx) // Doctor reports a peer that does not answer
	return info.Labels
}

func (s settings) trySandbox(ctx context.Context) error {
	shared, hidden, err := s.sandboxPaths()
	if err = cmp.Or(err, checkShared(shared, hidden)); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "orthant-doctor-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return executor.TrySandbox(ctx, executor.Config{Dir: dir, Shared: shared, Hidden: hidden})
}
