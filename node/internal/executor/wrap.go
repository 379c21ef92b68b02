package executor

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/orthant/orthant/node/internal/executor/confine"
	"github.com/orthant/orthant/node/internal/executor/supervisor"
)

// The parts of a workspace that only a confined command has.
const (
	tempName  = "tmp"
	homeName  = "home"
	stdinName = "stdin"
)

// wrapperFor returns what confines a command, or nil if nothing does.
func (r *Runner) wrapperFor(command Command) confine.Wrapper {
	if r.sandbox == nil || command.unconfined {
		return nil
	}
	return r.sandbox
}

// wrap changes a request for a command into one for the program that confines it.
// Once that has ended, dropPrivate must be called, even after an error.
func (r *Runner) wrap(wrapper confine.Wrapper, w *Workspace, request *supervisor.Request, gpus []string) error {
	view := confine.View{
		Work: w.Dir(), AllWork: filepath.Dir(w.root), Temp: w.path(tempName), Home: w.path(homeName),
		Shared: r.shared, GPUs: gpus, Dir: request.Dir, Env: request.Env,
	}
	for _, m := range request.Mounts {
		view.Mounts = append(view.Mounts, confine.Mount(m))
	}
	if err := cmp.Or(os.MkdirAll(view.Temp, 0o700), os.MkdirAll(view.Home, 0o700)); err != nil {
		return err
	}
	if request.Stdin != "" {
		// Through /proc/self/fd/0 a command could open the file again for writing, so it gets a copy.
		if err := copyFile(request.Stdin, w.path(stdinName)); err != nil {
			return err
		}
		request.Stdin = w.path(stdinName)
	}
	line, err := wrapper.Wrap(view, request.Args)
	if err != nil {
		return err
	}
	request.Program, request.Args, request.Env, request.Dir, request.Mounts = line.Program, line.Args, line.Env, "/", nil
	request.Bubblewrap, w.places = line.Bubblewrap, line.Places
	protectDevices(request, line.Devices)
	return nil
}

// dropPrivate removes what the command left in its private folders. If it cannot, the workspace is not used again.
// The bare folders stay for the same user's next command, since making them anew is a tenth of what a sandbox costs.
func (w *Workspace) dropPrivate() {
	w.confined = true
	for _, name := range [...]string{tempName, homeName} {
		if !vacate(w.path(name), 0o700, w.places) && RemoveTree(w.path(name)) != nil {
			w.soiled = true
		}
	}
	for _, name := range [...]string{stdinName, runtimeName} {
		if RemoveTree(w.path(name)) != nil {
			w.soiled = true
		}
	}
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
