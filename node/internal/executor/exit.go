package executor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/orthant/orthant/node/internal/executor/supervisor"
	"github.com/orthant/orthant/space"
)

// A Cause is why a command ended.
type Cause int

// The causes of a command's end.
const (
	Exited         Cause = iota // by itself, with any code
	Signalled                   // by a signal that the runner did not send
	TimedOut                    // by its timeout
	OutOfMemory                 // by the kernel, for want of memory
	NotStarted                  // its program or its folder is missing on this machine, or cannot be used
	Cancelled                   // by the end of its context or its lease
	MachineTrouble              // the machine could not start it, watch it or store its output; no fault of the command
)

// Exit codes, as shells use them.
const (
	codeNotRunnable = 126
	codeMissing     = 127
	codeSignal      = 128
	codeTerminated  = codeSignal + int(syscall.SIGTERM)
)

// Exit is how a command ended.
type Exit struct {
	// Code is the exit code, or 128 plus the signal; 127 for a missing program
	// and 126 for one that cannot run. It is 0 only if the command succeeded.
	Code    int
	Cause   Cause
	Detail  string        // the cause in words; empty on success
	Elapsed time.Duration // without the time that it was paused
	// Ran is the command's own time, paused or not, without what it took to start it and to hear of its end. It is 0 unless Started.
	Ran time.Duration
	// Started says that the command had begun to run, or may have.
	Started bool
	// CPU and PeakMem cover all the command's processes. PeakMem is in bytes,
	// and never less than the few megabytes of the process that starts them.
	CPU     time.Duration
	PeakMem int64
}

// explain turns a supervisor's reply into an Exit. err, if set, replaces the reply's errno.
func explain(request *supervisor.Request, reply supervisor.Reply, err error) Exit {
	if err == nil && reply.Errno != 0 {
		err = syscall.Errno(reply.Errno)
	}
	code := int(reply.Code)
	if reply.Signal != 0 {
		code = codeSignal + int(reply.Signal)
	}
	// A command that answers SIGTERM with exit 0 has still not done its work.
	stopped := func(cause Cause, detail string) Exit {
		if code == 0 {
			code = codeTerminated
		}
		return Exit{Code: code, Cause: cause, Detail: detail}
	}
	switch reply.Ending {
	case supervisor.NoStart:
		return notStarted(request, err)
	case supervisor.NoSetUp:
		return notSetUp(err)
	case supervisor.NoMount:
		return notSetUp(fmt.Errorf("cannot mount its shared inputs: %w", err))
	case supervisor.NoOutput:
		return stopped(MachineTrouble, fmt.Sprintf("cannot store its output in %s: %v", filepath.Dir(request.Stdout), err))
	case supervisor.TimedOut:
		return stopped(TimedOut, fmt.Sprintf("timed out after %v", request.Timeout))
	case supervisor.Stopped:
		return stopped(Cancelled, "cancelled")
	case supervisor.LeaseOver:
		return stopped(Cancelled, "its lease ran out")
	case supervisor.OutOfMemory:
		if request.Mem == 0 {
			return stopped(OutOfMemory, "killed because the machine ran out of memory; say what it needs with mem=")
		}
		return stopped(OutOfMemory, "ran out of memory at mem="+space.FormatQuantity(space.Mem, request.Mem)+"; ask for more")
	}
	switch {
	case err != nil:
		return stopped(MachineTrouble, err.Error())
	case reply.Signal != 0:
		return stopped(Signalled, fmt.Sprintf("killed by signal %d (%v)", reply.Signal, syscall.Signal(reply.Signal)))
	case code != 0:
		return Exit{Code: code, Detail: fmt.Sprintf("exited with code %d", code)}
	}
	return Exit{}
}

const notSetUpPrefix = "cannot set the command up: "

func notSetUp(err error) Exit {
	return Exit{Code: codeNotRunnable, Cause: MachineTrouble, Detail: notSetUpPrefix + err.Error()}
}

// blameFor tells an error that any command could have met from one about this command's files.
func blameFor(err error) Cause {
	if slices.ContainsFunc(machineErrors, func(target error) bool { return errors.Is(err, target) }) {
		return MachineTrouble
	}
	return NotStarted
}

func noFolder(dir string, err error) Exit {
	return Exit{Code: codeNotRunnable, Cause: blameFor(err), Detail: fmt.Sprintf("cannot run in the folder %q: %v", dir, err)}
}

func notOnPath(request *supervisor.Request) Exit {
	name := request.Args[0]
	detail := fmt.Sprintf("program %q not found on PATH", name)
	if _, err := os.Stat(filepath.Join(request.Dir, name)); err == nil {
		detail += fmt.Sprintf("; to run the input of that name, write %q", "./"+name)
	}
	return Exit{Code: codeMissing, Cause: NotStarted, Detail: detail}
}

func notStarted(request *supervisor.Request, err error) Exit {
	if err := checkFolder(request.Dir); err != nil {
		// It was made or checked a moment ago.
		return notSetUp(fmt.Errorf("its folder %s: %w", request.Dir, err))
	}
	name := request.Args[0]
	exit := Exit{Code: codeNotRunnable, Cause: blameFor(err), Detail: fmt.Sprintf("cannot run %q: %v", name, err)}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		exit.Code = codeMissing
		if _, err := os.Stat(mountViewOf(request).behind(request.Program)); err == nil {
			exit.Detail = fmt.Sprintf("cannot run %q: its interpreter is missing; check its #! line, also for a Windows line ending", name)
		} else {
			exit.Detail = fmt.Sprintf("program %q not found; to send it with the job, name it as an input", name)
		}
	case errors.Is(err, fs.ErrPermission):
		exit.Detail += "; it must be a file with its run bit set (chmod +x)"
	case errors.Is(err, syscall.ENOEXEC):
		exit.Detail += "; a script needs a #! line, and a binary must be built for this os and arch"
	}
	return exit
}
