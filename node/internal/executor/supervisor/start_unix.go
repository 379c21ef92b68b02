//go:build unix

package supervisor

import (
	"bufio"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/orthant/orthant/node/internal/cgroup"
)

// run returns when no process of the command is left.
func run(request *Request, notes *bufio.Reader, buffer []byte) Reply {
	c := &command{
		exitFD: -1, notes: notes, buffer: buffer,
		grace: request.Grace, patience: request.DiskPatience, lease: request.Lease,
	}
	for _, m := range request.Mounts {
		if err := m.make(); err != nil {
			return Reply{Ending: NoMount, Errno: errno(err)}
		}
	}
	stdin := 0 // the supervisor's own, which is the null device
	if request.Stdin != "" {
		var err error
		if stdin, err = syscall.Open(request.Stdin, syscall.O_RDONLY|syscall.O_CLOEXEC, 0); err != nil {
			return Reply{Ending: NoSetUp, Errno: errno(err)}
		}
		defer syscall.Close(stdin)
	}
	for i, path := range [...]string{request.Stdout, request.Stderr} {
		if err := c.outputs[i].open(path); err != nil {
			return Reply{Ending: NoSetUp, Errno: errno(err)}
		}
		defer c.outputs[i].close()
	}
	attributes := &syscall.SysProcAttr{Setpgid: true}
	watchExit(attributes, &c.exitFD)
	if request.Cgroup != "" {
		c.group = cgroup.Of(request.Cgroup, os.Getpid())
		defer c.group.Remove() //nolint:errcheck // with no process left, nothing keeps it
		release, err := startInCgroup(attributes, c.group, request)
		if err != nil {
			return Reply{Ending: NoSetUp, Errno: errno(err)}
		}
		defer release()
	}
	if c.container = request.Container; c.container != NoContainer {
		if err := c.container.prepare(); err != nil {
			return Reply{Ending: NoSetUp, Errno: errno(err)}
		}
	}
	if len(request.Bubblewrap) > 0 {
		var err error
		if c.bubblewrap, err = newBubblewrap(request, c.group); err != nil {
			return Reply{Ending: NoSetUp, Errno: errno(err)}
		}
		defer c.bubblewrap.close()
		// If this process is killed, the peer finds the sandbox's processes through bwrap.
		outliveSupervisor(attributes)
	}
	if err := c.start(request, stdin, attributes); err != nil {
		return Reply{Ending: NoStart, Errno: errno(err)}
	}
	began := c.changed
	c.watch()
	c.reply.Ran = time.Since(began)
	c.thaw() // Nothing is left to run, but a group that cannot be removed must not hold the next command.
	failed := c.reply.Code != 0 || c.reply.Signal != 0
	if c.group != "" && failed && c.reply.Ending == Finished && c.group.OutOfMemory() {
		c.reply.Ending = OutOfMemory
	}
	c.reply.Started, c.reply.CPU, c.reply.PeakMem = true, c.usage.cpu, c.usage.peak()
	if c.bubblewrap != nil {
		c.bubblewrap.settle(&c.reply, buffer)
	}
	return c.reply
}

func (c *command) start(request *Request, stdin int, attributes *syscall.SysProcAttr) (err error) {
	process := &syscall.ProcAttr{
		Dir: request.Dir, Env: request.Env, Sys: attributes,
		Files: []uintptr{uintptr(stdin), uintptr(c.outputs[0].writeEnd), uintptr(c.outputs[1].writeEnd)},
	}
	if c.bubblewrap != nil {
		process.Files = append(process.Files, c.bubblewrap.files()...)
	}
	// A program that the peer has just written is busy while any child that
	// the peer forked meanwhile has yet to exec.
	for pause := time.Millisecond; ; pause *= 2 {
		c.pid, err = syscall.ForkExec(request.Program, request.Args, process)
		if !errors.Is(err, syscall.ETXTBSY) || pause > time.Second {
			break
		}
		time.Sleep(pause)
	}
	c.changed = time.Now()
	c.usage.begin(c.changed)
	if request.Timeout > 0 {
		c.termAt = c.changed.Add(request.Timeout)
	}
	return err
}

func errno(err error) uint32 {
	number := syscall.EIO
	errors.As(err, &number)
	return uint32(number)
}
