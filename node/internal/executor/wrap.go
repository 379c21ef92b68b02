package executor

import (
	"cmp"
	"errors"
	"io"
	"os"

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
		Work: w.Dir(), Temp: w.path(tempName), Home: w.path(homeName),
		Shared: r.shared, Hidden: r.hidden, GPUs: gpus, Dir: request.Dir, Env: request.Env,
	}
	for _, m := range request.Mounts {
		view.Mounts = append(view.Mounts, confine.Mount(m))
	}
	if err := cmp.Or(os.Mkdir(view.Temp, 0o700), os.Mkdir(view.Home, 0o700)); err != nil {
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
	request.Bubblewrap = line.Bubblewrap
	protectDevices(request, line.Devices)
	return nil
}

// dropPrivate removes what wrap made. If it cannot, the workspace is not used again.
func (w *Workspace) dropPrivate() {
	w.confined = true
	for _, name := range [...]string{tempName, homeName, stdinName, runtimeName} {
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
