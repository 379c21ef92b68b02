package executor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/orthant/orthant/node/internal/executor/sandbox"
	"github.com/orthant/orthant/node/internal/executor/supervisor"
)

// TrySandbox runs a command that does nothing in the sandbox of a config, and says why that failed.
func TrySandbox(ctx context.Context, config Config) (err error) {
	config.Sandbox = true
	r, err := New(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	w, err := r.Prepare()
	if err != nil {
		return err
	}
	if exit := r.Run(ctx, w, Command{Args: []string{"/bin/sh", "-c", ":"}, Timeout: time.Minute}); exit.Code != 0 {
		return errors.New(strings.TrimPrefix(exit.Detail, notSetUpPrefix))
	}
	return nil
}

// OutputsIn says how to collect the outputs of a command that ran in dir, a folder of its job's choice: at below,
// inside top, by no link that leaves top. The peer can read more than a sandboxed command, so with a sandbox dir must
// lie in a shared path. Otherwise a job could have the peer collect files that are hidden from its commands.
func (r *Runner) OutputsIn(dir string) (top, below string, allowed bool) {
	if r.sandbox == nil {
		return dir, ".", true
	}
	return r.sandbox.SharedAround(dir)
}

// checkVisible says why the sandbox keeps a command from running in dir, if that is set.
func (r *Runner) checkVisible(dir string) error {
	if r.sandbox != nil && filepath.IsAbs(dir) {
		if by, hidden := r.sandbox.Hides(dir); hidden {
			return sandbox.HiddenError(by)
		}
	}
	return nil
}

// protectDevices is for a peer that runs as root, which owns the files in /dev and needs no capability to change
// their modes. Bubblewrap cannot mount a device read-only, but it keeps one so that was mounted that way before.
func protectDevices(request *supervisor.Request, devices []string) {
	if len(devices) == 0 || os.Geteuid() != 0 {
		return
	}
	for _, path := range devices {
		request.Mounts = append(request.Mounts, Mount{Source: path, Target: path})
	}
	// The supervisor's own stdin is a null device that was opened before these mounts, so the command gets a new one.
	request.Stdin = cmp.Or(request.Stdin, os.DevNull)
}

// explainSandboxed is explain for a command that bubblewrap was to run. request is as it was before it was wrapped.
func (r *Runner) explainSandboxed(request *supervisor.Request, reply supervisor.Reply, err error) Exit {
	switch {
	case reply.Ending == supervisor.NoStart && !errors.Is(syscall.Errno(reply.Errno), syscall.E2BIG):
		return notSetUp(fmt.Errorf("cannot run bwrap: %w", syscall.Errno(reply.Errno)))
	case reply.Ending == supervisor.NoMount:
		return notSetUp(fmt.Errorf("cannot make its devices read-only: %w", syscall.Errno(reply.Errno)))
	case reply.Ending == supervisor.NoSandbox:
		ofProgram, failure := sandbox.ReadFailure(string(head(request.Stderr, 8<<10)))
		_ = os.Truncate(request.Stderr, 0) // at worst the cause is shown twice
		if !ofProgram {
			return notSetUp(failure)
		}
		return r.notStartedInSandbox(request, failure)
	case reply.Ending == supervisor.Finished && (reply.Code == 2 || reply.Code == codeNotRunnable || reply.Code == codeMissing):
		// Bubblewrap hands a program that the kernel refuses to sh, which ends with one of these.
		if name := request.Args[0]; strings.Contains(name, "/") && filepath.IsLocal(name) && isForeign(mountViewOf(request).behind(filepath.Join(request.Dir, name))) {
			return notStarted(request, syscall.ENOEXEC)
		}
	}
	return explain(request, reply, err)
}

func (r *Runner) notStartedInSandbox(request *supervisor.Request, failure error) Exit {
	var found bool
	if request.Program, found = r.programs.find(request.Args[0], lookUp(request.Env, "PATH"), mountViewOf(request)); !found {
		return notOnPath(request)
	}
	if errors.Is(failure, fs.ErrNotExist) && !strings.HasPrefix(request.Program, request.Dir+separator) {
		if err := r.checkVisible(request.Program); err != nil {
			return Exit{Code: codeMissing, Cause: NotStarted, Detail: fmt.Sprintf("program %q not found: %v", request.Args[0], err)}
		}
	}
	return notStarted(request, failure)
}

// isForeign reports whether a file is a binary for another system or processor than this program's.
func isForeign(path string) bool {
	const machineAt, size = 18, 20 // in an ELF header
	theirs, ours := head(path, size), head("/proc/self/exe", size)
	if len(theirs) < size || len(ours) < size || bytes.HasPrefix(theirs, []byte("#!")) || !bytes.Contains(theirs, []byte{0}) {
		return false
	}
	return !bytes.Equal(theirs[:4], ours[:4]) || !bytes.Equal(theirs[machineAt:], ours[machineAt:])
}

// head returns the start of a regular file, or nothing.
func head(path string, most int64) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, most))
	return data
}
