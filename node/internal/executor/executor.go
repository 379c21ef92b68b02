// Package executor runs commands, each with its own work folder, its own GPU
// devices and a clean environment, and leaves none of their processes behind.
// Commands run as the peer's user, with all its rights unless they are confined.
package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/orthant/orthant/node/internal/cgroup"
	"github.com/orthant/orthant/node/internal/executor/sandbox"
	"github.com/orthant/orthant/node/internal/executor/supervisor"
)

// KillGrace is the usual time between SIGTERM and SIGKILL, and the longest by
// which a command may outlast its lease or its peer.
const KillGrace = supervisor.Grace

// Config describes a Runner.
type Config struct {
	// Dir holds the work folders. Several processes may share it.
	Dir string
	// GPUs names the devices to hand out, as CUDA_VISIBLE_DEVICES does.
	GPUs []string
	// Home, if set, is the commands' HOME in place of the peer's. It is made at the first command.
	Home string
	// Sandbox confines the commands with bubblewrap. CardOf must then be set if there are GPUs.
	Sandbox bool
	CardOf  func(gpu string) sandbox.Card
	// Shared and Hidden are those of each confined command's view. No shared path lies inside another.
	Shared, Hidden []string
	// Log may be nil.
	Log *slog.Logger
}

// A Command is what to run and what it was granted.
type Command struct {
	Args    []string
	Env     []string      // KEY=value, over the few variables that are inherited
	CPU     float64       // cores; 0 is no limit
	Mem     float64       // bytes; 0 is no limit
	GPUs    float64       // whole devices, or below 1 a share of one
	Timeout time.Duration // 0 is none. Time spent paused, or waiting for a full disk, does not count
	// Grace is the time from SIGTERM to SIGKILL after a timeout or the end of
	// the context; 0 is KillGrace. The end of Lease cuts it short.
	Grace time.Duration
	// Lease, if set, pauses or stops the command when it runs out. If it stops it, the Exit is Cancelled.
	Lease *Lease
	// DiskPatience is how long the command is held up, with no output lost,
	// while a full disk takes none of it. After that it ends in MachineTrouble.
	DiskPatience time.Duration
	// Stdin is the path of the file that the command reads; empty for no input.
	Stdin string
	// Dir, if set, is the absolute path of an existing folder to run in, in
	// place of the workspace's. Nothing there is ever removed.
	Dir string
	// Mounts are seen by this command alone. They need a runner that CanMount.
	Mounts []Mount
	// Image, if set, is what the command runs in, as a container.
	Image *Image

	// unconfined is for the peer's own programs.
	unconfined bool
}

// A Runner runs any number of commands at once. It does not decide whether
// they fit: the caller grants resources.
type Runner struct {
	log      *slog.Logger
	env      []string
	folders  folders
	programs programs
	gpus     *devices
	home     string
	homeMade atomic.Bool
	mounting mounting

	sandbox        *sandbox.Sandbox // nil if commands are not confined
	shared, hidden []string
	cardOf         func(gpu string) sandbox.Card
}

// New removes the work folders that dead processes left in config.Dir. It
// creates and starts nothing.
func New(config Config) (*Runner, error) {
	dir, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, err
	}
	r := &Runner{log: config.Log, folders: folders{dir: dir}, gpus: newDevices(config.GPUs), home: config.Home}
	r.shared, r.hidden, r.cardOf = config.Shared, config.Hidden, config.CardOf
	if r.log == nil {
		r.log = slog.New(slog.DiscardHandler)
	}
	r.env = inheritedEnvironment(config.Home)
	if config.Sandbox {
		home := cmp.Or(config.Home, os.Getenv("HOME"))
		r.sandbox, err = sandbox.New(sandbox.Config{Shared: config.Shared, Hidden: config.Hidden, Home: home, CardOf: config.CardOf})
		if err != nil {
			return nil, err
		}
	}
	if err := r.folders.sweep(); err != nil {
		r.log.Warn("cannot remove old work folders", "error", err)
	}
	return r, nil
}

// Close removes the runner's folders and ends idle supervisors. Every Run must
// have returned.
func (r *Runner) Close() error {
	retireIdle()
	return r.folders.close()
}

// delegation is the cgroup below which commands are limited, and why a limit
// does not hold there. The answer belongs to the process, not to one runner.
var delegation = sync.OnceValues(func() (cgroup.Delegation, error) { return cgroup.Delegate("/") })

// WarnOfUnenforcedLimits sets up the cgroup now and not at the first command,
// and logs which of cpu and mem commands are not held to.
func (r *Runner) WarnOfUnenforcedLimits() {
	if group, err := delegation(); err != nil {
		r.log.Warn("commands are not held to their "+group.Unenforced(), "why", err)
	}
}

// MaxCommands is how many commands this process's limit of descriptors allows
// at once. It asks the system each time, since the limit can be raised.
func (r *Runner) MaxCommands() int { return maxCommands() }

// FreeDisk returns the room on the work folders' disk, which is 0 if no inode
// is left. It needs no descriptor.
func (r *Runner) FreeDisk() (bytes int64, known bool) { return r.measureDisk(freeDisk) }

// FreeInodes returns how many more files that disk can hold, if it has a fixed number.
func (r *Runner) FreeInodes() (count int64, known bool) { return r.measureDisk(freeInodes) }

func (r *Runner) measureDisk(measure func(dir string) (int64, error)) (free int64, known bool) {
	for dir := r.folders.dir; ; dir = filepath.Dir(dir) {
		free, err := measure(dir)
		// The folder is made only at the first command.
		if !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			return free, err == nil
		}
	}
}

// GPURoom is the largest gpu demand that could be given devices now. A command
// takes its devices only in Run, and waits there if others came first.
func (r *Runner) GPURoom() float64 { return r.gpus.room() }

// Run runs a command in w, and returns when none of its processes is left.
// The end of ctx stops it.
func (r *Runner) Run(ctx context.Context, w *Workspace, command Command) Exit {
	w.silent = false
	if err := command.check(); err != nil {
		return Exit{Code: codeNotRunnable, Cause: NotStarted, Detail: err.Error()}
	}
	if err := cmp.Or(r.checkVisible(command.Dir), checkFolder(command.Dir)); err != nil {
		return noFolder(command.Dir, err)
	}
	if err := r.makeHome(); err != nil {
		return notSetUp(err)
	}
	gpus, err := r.gpus.take(ctx, command.GPUs)
	defer r.gpus.release(gpus)
	if ctx.Err() != nil {
		return Exit{Code: codeTerminated, Cause: Cancelled, Detail: "cancelled before it started"}
	}
	if err != nil {
		return notSetUp(err)
	}
	dir := cmp.Or(command.Dir, w.Dir())
	request := &supervisor.Request{
		Dir: dir, Stdout: w.StdoutPath(), Stderr: w.StderrPath(),
		Args: command.Args, Env: environment(r.env, command, dir, r.gpus.namesOf(gpus)),
		Timeout: command.Timeout, Grace: cmp.Or(command.Grace, KillGrace), DiskPatience: command.DiskPatience,
		Mounts: command.Mounts,
	}
	group, _ := delegation() // without a cgroup a command is trusted to keep to its share
	request.Cgroup = group.Dir
	if group.CPU {
		request.CPU = command.CPU
	}
	if group.Mem {
		request.Mem = command.Mem
	}
	if command.Stdin != "" {
		// A supervisor does not share this process's current folder.
		if request.Stdin, err = filepath.Abs(command.Stdin); err != nil {
			return notSetUp(err)
		}
	}
	if command.Image != nil {
		return r.runInImage(ctx, w, command, request, r.gpus.namesOf(gpus))
	}
	unwrapped := *request
	if wrapper := r.wrapperFor(command); wrapper != nil {
		defer w.dropPrivate()
		if err := r.wrap(wrapper, w, request, r.gpus.namesOf(gpus)); err != nil {
			return notSetUp(err)
		}
	} else {
		var found bool
		if request.Program, found = r.programs.find(command.Args[0], lookUp(request.Env, "PATH"), mountViewOf(request)); !found {
			return notOnPath(request)
		}
	}
	start := time.Now()
	reply, err := launch(ctx, request, command.Lease)
	var exit Exit
	if len(request.Bubblewrap) > 0 {
		exit = r.explainSandboxed(&unwrapped, reply, err)
		if reply.Ending == supervisor.NoSandbox {
			w.places = nil // an earlier command may have left a folder where a file or a link has to go
		}
	} else {
		exit = explain(request, reply, err)
	}
	return measured(exit, reply, start)
}

// measured adds what a command used.
func measured(exit Exit, reply supervisor.Reply, start time.Time) Exit {
	exit.Elapsed, exit.Started, exit.CPU, exit.PeakMem = time.Since(start)-reply.Paused, reply.Started, reply.CPU, reply.PeakMem
	if exit.Started {
		exit.Ran = cmp.Or(reply.Ran, time.Since(start))
	}
	return exit
}

func (r *Runner) makeHome() error {
	if r.home == "" || r.homeMade.Load() {
		return nil
	}
	err := os.MkdirAll(r.home, 0o700)
	r.homeMade.Store(err == nil)
	return err
}

// checkFolder says why a command could not run in dir, if that is set.
func checkFolder(dir string) error {
	if dir == "" {
		return nil
	}
	if !filepath.IsAbs(dir) {
		return errors.New("it is not an absolute path on this machine")
	}
	// Through the dot, a file or a folder that may not be entered fails too.
	_, err := os.Stat(dir + string(filepath.Separator) + ".")
	return errors.Unwrap(err)
}

func (c Command) check() error {
	if len(c.Args) == 0 || c.Args[0] == "" {
		return errors.New("the command is empty")
	}
	for _, text := range slices.Concat(c.Args, c.Env) {
		if strings.Contains(text, "\x00") {
			return fmt.Errorf("%.40q holds a NUL byte, which no program can be given", text)
		}
	}
	return nil
}
