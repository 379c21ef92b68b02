// Package confinement settles whether a peer's commands run in a sandbox, and what they may reach there.
package confinement

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/executor/sandbox"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/space"
)

const (
	// Label is "yes" on a peer that confines its commands.
	Label = "sandbox"
	// homeFolder, below the state folder, is the commands' HOME where the peer's own would show them its keys.
	homeFolder = "home"
)

// A Setup is settled at a peer's start.
type Setup struct {
	On bool
	// Failure is why commands are not confined, although they were to be. The peer then takes only its owner's work.
	Failure error
	// Shared are the absolute paths that confined commands may write, and Hidden those that they must not read.
	Shared, Hidden []string
}

// Plan returns a Setup that is not yet on. The state folder is always hidden.
func Plan(folder state.Folder, share, hide []string) (Setup, error) {
	if slices.Contains(share, "") {
		return Setup{}, rpc.Invalidf("--share: the path is empty")
	}
	secrets := append([]string{string(folder)}, hide...)
	// The work folders or the cache may be kept on another disk.
	entries, _ := os.ReadDir(string(folder)) // a folder that is yet to be made has none
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			secrets = append(secrets, folder.Path(entry.Name()))
		}
	}
	shared, errShared := address.ParseEach("shared path", share, filepath.Abs)
	hidden, errHidden := address.ParseEach("hidden path", slices.DeleteFunc(secrets, func(path string) bool { return path == "" }), filepath.Abs)
	return Setup{Shared: sandbox.Outermost(shared), Hidden: hidden}, errors.Join(errShared, errHidden)
}

// Check refuses a shared path that would undo the confinement.
func (c Setup) Check() error {
	if err := sandbox.CheckShared(c.Shared, c.Hidden); err != nil {
		return rpc.Invalidf("--share: %w", err)
	}
	return nil
}

// TurnOn tries the sandbox as the peer on a folder will use it, and sets On or Failure.
func (c *Setup) TurnOn(ctx context.Context, folder state.Folder, log *slog.Logger) {
	c.Failure = executor.TrySandbox(ctx, executor.Config{Dir: folder.Path(state.WorkFolder), Home: Home(folder), Shared: c.Shared, Hidden: c.Hidden})
	if c.On = c.Failure == nil; c.On {
		log.Info("commands run in a sandbox", "shared", c.Shared)
	} else if ctx.Err() == nil {
		log.Error("cannot confine commands, so this peer takes no work from others", "why", c.Failure, "fix", sandbox.Remedy(c.Failure))
	}
}

// Try tries the sandbox in a temporary folder, so that it changes nothing.
func (c Setup) Try(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "orthant-doctor-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return executor.TrySandbox(ctx, executor.Config{Dir: dir, Shared: c.Shared, Hidden: c.Hidden})
}

// Labels tell the fleet what became of the sandbox.
func (c Setup) Labels() space.Labels {
	const longest = 200
	switch {
	case c.On:
		return space.Labels{Label: "yes"}
	case c.Failure != nil:
		text := c.Failure.Error()
		return space.Labels{tier.SandboxErrorLabel: strings.ToValidUTF8(text[:min(len(text), longest)], "")}
	}
	return nil
}

// Home returns a folder with no key in it if the peer's HOME is, or lies
// in, the state folder. Otherwise it is empty, and commands inherit HOME.
func Home(folder state.Folder) string {
	stateFolder, err := os.Stat(string(folder))
	if err != nil || os.Getenv("HOME") == "" {
		return ""
	}
	home, _ := filepath.Abs(os.Getenv("HOME"))
	if resolved, err := filepath.EvalSymlinks(home); err == nil {
		home = resolved
	}
	for dir := home; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && os.SameFile(info, stateFolder) {
			own, _ := filepath.Abs(folder.Path(homeFolder))
			return own
		}
	}
	return ""
}
