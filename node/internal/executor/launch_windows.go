package executor

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/orthant/orthant/node/internal/executor/supervisor"
)

// Containment says how this system keeps processes from outliving their command.
const Containment = "a job object ends every descendant, without warning, even if the peer is killed"

// inherited names what a command takes from the peer's environment.
var inherited = []string{"PATH", "PATHEXT", "SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "USERNAME", "USERPROFILE", "TEMP", "TMP"}

var resumeProcess = windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess")

// launch runs one request to its end. Windows needs no supervisor: it kills the
// members of a job object when the last handle to that closes.
func launch(ctx context.Context, request *supervisor.Request, lease *Lease) (supervisor.Reply, error) {
	if lease.current().Over() {
		return supervisor.Reply{Ending: supervisor.LeaseOver}, nil
	}
	unready := supervisor.Reply{Ending: supervisor.NoSetUp}
	if len(request.Mounts) > 0 {
		return unready, errors.ErrUnsupported
	}
	job, err := newJob()
	if err != nil {
		return unready, err
	}
	defer windows.CloseHandle(job) //nolint:errcheck // the handle is valid
	var outputs [2]*os.File
	for i, path := range [...]string{request.Stdout, request.Stderr} {
		if outputs[i], err = os.OpenFile(path, os.O_WRONLY, 0); err != nil {
			return unready, err
		}
		defer outputs[i].Close()
	}
	leased, endLease := context.WithCancel(ctx)
	defer endLease()
	if lease != nil {
		go watchLease(leased, lease, endLease)
	}
	limited := leased
	if request.Timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(leased, request.Timeout)
		defer cancel()
	}
	cmd := exec.CommandContext(limited, request.Program)
	cmd.Args, cmd.Env, cmd.Dir = request.Args, request.Env, request.Dir
	cmd.Stdout, cmd.Stderr = outputs[0], outputs[1]
	if request.Stdin != "" {
		stdin, err := os.Open(request.Stdin)
		if err != nil {
			return unready, err
		}
		defer stdin.Close()
		cmd.Stdin = stdin
	}
	// Suspended, it can start no child before it is in the job.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NEW_PROCESS_GROUP}
	if err := cmd.Start(); err != nil {
		return supervisor.Reply{Ending: supervisor.NoStart}, err
	}
	if err := addToJob(job, cmd.Process); err != nil {
		return unready, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	failed := cmd.Wait() != nil
	reply := supervisor.Reply{Code: uint32(cmd.ProcessState.ExitCode()), Started: true}
	reply.CPU, reply.PeakMem = usageOf(job)
	switch {
	case failed && ctx.Err() != nil:
		reply.Ending = supervisor.Stopped
	case failed && leased.Err() != nil:
		reply.Ending = supervisor.LeaseOver
	case failed && limited.Err() != nil:
		reply.Ending = supervisor.TimedOut
	}
	return reply, nil
}

// watchLease looks at the lease's clock, since a timer may not count the time that the machine slept.
func watchLease(ctx context.Context, lease *Lease, stop func()) {
	for !lease.current().Over() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(250 * time.Millisecond):
		}
	}
	stop()
}

// usageOf returns zeros where the system does not answer.
func usageOf(job windows.Handle) (cpu time.Duration, peakMem int64) {
	// This is JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, whose times count 100 ns.
	var account struct {
		user, kernel int64
		_            [2]int64
		_            [4]uint32
	}
	_ = windows.QueryInformationJobObject(job, windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(&account)), uint32(unsafe.Sizeof(account)), nil)
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	_ = windows.QueryInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)), nil)
	return time.Duration(account.user+account.kernel) * 100, int64(limits.PeakJobMemoryUsed)
}

func newJob() (windows.Handle, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return 0, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return 0, errors.Join(err, windows.CloseHandle(job))
	}
	return job, nil
}

// addToJob puts a suspended process in the job and lets it run.
func addToJob(job windows.Handle, process *os.Process) (err error) {
	held := process.WithHandle(func(handle uintptr) {
		if err = windows.AssignProcessToJobObject(job, windows.Handle(handle)); err != nil {
			return
		}
		if status, _, _ := resumeProcess.Call(handle); status != 0 {
			err = windows.NTStatus(status)
		}
	})
	return errors.Join(held, err)
}

func retireIdle() {}

// CanPause says whether this system can pause a command at the end of its lease.
const CanPause = false
