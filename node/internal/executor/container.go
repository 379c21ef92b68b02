package executor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/orthant/orthant/node/internal/executor/container"
	"github.com/orthant/orthant/node/internal/executor/sandbox"
	"github.com/orthant/orthant/node/internal/executor/supervisor"
)

// runtimeName is the part of a workspace in which a runtime keeps its records of one container.
const runtimeName = "runtime"

// runInImage is the end of Run for a command that has an image. The runtime confines it, in place of the sandbox.
func (r *Runner) runInImage(ctx context.Context, w *Workspace, command Command, request *supervisor.Request, gpus []string) Exit {
	w.dropPrivate() // an earlier command's sandbox may have left mount points
	defer w.dropPrivate()
	setting := container.Setting{Scratch: w.path(runtimeName), InCgroup: request.Cgroup != ""}
	err := os.Mkdir(setting.Scratch, 0o700)
	if err == nil && len(gpus) > 0 {
		setting.Devices, setting.GPUs, err = sandbox.GPUFiles(gpus, r.cardOf)
	}
	if err != nil {
		return notSetUp(err)
	}
	c := command.Image.loaded.Container(setting)
	defer c.Close()
	// The peer's PATH and the like mean nothing in an image.
	request.Env = environment(nil, command, request.Dir, gpus)
	if err := r.wrap(c, w, request, gpus); errors.Is(err, container.ErrNotShared) {
		return noFolder(command.Dir, err)
	} else if err != nil {
		return notSetUp(err)
	}
	if request.Container = supervisor.CommandFirst; c.HasInit() {
		request.Container = supervisor.InitFirst
	}
	start := time.Now()
	reply, err := launch(ctx, request, command.Lease)
	exit := measured(explain(request, reply, err), reply, start)
	if reply.Ending == supervisor.NoStart {
		exit.Detail = fmt.Sprintf("cannot run %s: %v", request.Program, syscall.Errno(reply.Errno))
	}
	if exit.Cause != Exited || exit.Code == 0 {
		return exit
	}
	failure := c.Failure(exit.Code, string(head(request.Stderr, maxComplaint)))
	if failure == nil {
		return exit
	}
	_ = os.Truncate(request.Stderr, 0) // at worst the cause is shown twice
	if errors.Is(failure, container.ErrNoProgram) {
		return Exit{Code: codeMissing, Cause: NotStarted, Detail: fmt.Sprintf("program %q %v", command.Args[0], failure)}
	}
	// It may be the image's fault or this machine's. Another machine will show which.
	return Exit{Code: codeNotRunnable, Cause: NotStarted, Detail: "cannot start its container: " + failure.Error()}
}
