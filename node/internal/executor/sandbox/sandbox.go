// Package sandbox confines commands with bubblewrap. It decides what a command sees of the machine, and turns that into
// bubblewrap's options. The supervisor runs them.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/executor/confine"
)

// Why there can be no sandbox.
var (
	errNotLinux     = errors.New("the sandbox needs Linux")
	errNotInstalled = errors.New("bubblewrap is not installed: there is no bwrap on PATH")
)

const (
	// serviceSettings is hidden whole, since an editor leaves copies of a file beside it.
	serviceSettings = "/etc/orthant"
	// spareHome is HOME for a peer that has none.
	spareHome = "/tmp/home"
)

// isolation is the part of the options that is the same everywhere.
//
// It lacks --die-with-parent, which would kill a command's children the moment that it ends, with no grace and
// with their CPU time uncounted. The supervisor ends them. A command may make no user namespace of its own, in which it could mount its cgroup.
var isolation = []string{
	"--unshare-user", "--disable-userns", "--unshare-pid", "--unshare-ipc", "--unshare-cgroup", "--new-session", "--cap-drop", "ALL",
	"--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev",
}

// basicDevices are the machine's own files that every command finds in /dev.
var basicDevices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

// Config describes a Sandbox.
type Config struct {
	// Shared and Hidden are those of every view, and have passed Outermost and CheckShared.
	Shared, Hidden []string
	// Home is the HOME that commands would inherit.
	Home string
	// CardOf is asked about each granted GPU.
	CardOf func(gpu string) Card
}

// A Sandbox is a confine.Wrapper.
type Sandbox struct {
	config  Config
	program string
	home    string // HOME inside the sandbox
	// covered is what is hidden, wherever it exists when a command starts.
	covered []string
	// shown is worked out once, before any command could have laid a link in its way.
	shown     []area
	temporary []string
}

// New looks at the machine, and runs nothing.
func New(config Config) (*Sandbox, error) {
	if runtime.GOOS != "linux" {
		return nil, errNotLinux
	}
	program, err := exec.LookPath("bwrap")
	if err != nil {
		return nil, errNotInstalled
	}
	s := &Sandbox{config: config, program: program, home: spareHome}
	for _, path := range config.Shared {
		s.shown = append(s.shown, show(path, writable)...)
	}
	if isHome(config.Home) {
		s.home = resolve(config.Home)
	}
	for _, path := range temporaryFolders {
		if exists(path) {
			s.temporary = append(s.temporary, resolve(path))
		}
	}
	for _, path := range coveredPaths() {
		s.covered = append(s.covered, resolve(path))
	}
	closed := slices.Concat(s.covered, s.temporary, []string{s.home})
	for _, path := range installedPaths() {
		resolved := resolve(path)
		opens := slices.ContainsFunc(closed, func(other string) bool { return within(other, resolved) })
		secret := slices.ContainsFunc(config.Hidden, func(other string) bool { return within(resolved, resolve(other)) })
		// A command may have turned a folder in a shared path into a link to anywhere.
		shared := slices.ContainsFunc(config.Shared, func(other string) bool { return reaches(other, path) })
		if !opens && !secret && !shared {
			s.shown = append(s.shown, show(path, readOnly)...)
		}
	}
	return s, nil
}

// layout leaves out the work folder.
func (s *Sandbox) layout(view confine.View) layout {
	areas := append(slices.Clone(s.shown), area{path: s.home, access: private, source: view.Home})
	for _, path := range s.temporary {
		areas = append(areas, area{path: path, access: private, source: view.Temp})
	}
	hidden := slices.Clone(s.covered)
	for _, path := range s.config.Hidden {
		hidden = append(hidden, resolve(path))
	}
	for _, path := range hidden {
		if info, err := os.Lstat(path); err == nil && info.IsDir() {
			areas = append(areas, area{path: path, access: hiddenFolder, holdsWork: within(view.Work, path)})
		} else if err == nil && !within(path, "/dev") && !within(path, "/proc") { // such as a key that was read from /dev/stdin
			areas = append(areas, area{path: path, access: hiddenFile})
		}
	}
	return arrange(areas)
}

// Hides returns the folder or file by which commands are kept from a path of the machine, if they are.
func (s *Sandbox) Hides(path string) (by string, hidden bool) {
	a := s.layout(confine.View{}).at(resolve(path))
	return a.path, !a.access.showsMachine()
}

// SharedAround returns the shared path that a path lies in, and the way from there to it.
func (s *Sandbox) SharedAround(path string) (shared, below string, found bool) {
	path = resolve(path)
	for _, a := range s.shown {
		if a.access == writable && within(path, a.path) {
			return a.path, filepath.Join(".", strings.TrimPrefix(path, a.path)), true
		}
	}
	return "", "", false
}

// Wrap leaves the search of PATH to bubblewrap, so that it finds only what the command can see.
func (s *Sandbox) Wrap(view confine.View, args []string) (confine.Line, error) {
	// Bubblewrap cannot make a folder to mount on behind a link.
	work := resolve(view.Work)
	dir := work
	if view.Dir != view.Work {
		dir = resolve(view.Dir)
	}
	l := s.layout(confine.View{Work: work, Temp: view.Temp, Home: view.Home})
	options := append(slices.Clone(isolation), l.mounts()...)
	options = append(options, "--bind", work, work)
	for _, m := range view.Mounts {
		options = append(options, "--ro-bind", m.Source, work+strings.TrimPrefix(m.Target, view.Work))
	}
	gpus, devices := view.GPUs, slices.Clone(basicDevices)
	if len(gpus) > 0 {
		files, names, err := GPUFiles(gpus, s.config.CardOf)
		if err != nil {
			return confine.Line{}, err
		}
		for _, file := range slices.DeleteFunc(files, func(file string) bool { return !exists(file) }) {
			options, devices = append(options, "--dev-bind", file, file), append(devices, file)
		}
		gpus = names
	} else if os.Geteuid() == 0 {
		// Root owns the kernel's files there, and could change their modes. CUDA has to write some of its own.
		options = append(options, "--remount-ro", "/proc")
	}
	options = append(append(options, l.seals()...), "--chdir", dir)
	options = append(options, s.environment(view.Env, gpus)...)
	return confine.Line{Program: s.program, Args: append([]string{"bwrap", "--"}, args...), Bubblewrap: options, Devices: devices, Places: l.places(view.AllWork)}, nil
}

// environment points HOME and TMPDIR to the command's own folders, unless its job has chosen others.
func (s *Sandbox) environment(env, gpus []string) []string {
	options := []string{"--setenv", "HOME", s.home, "--setenv", "TMPDIR", "/tmp"}
	for _, variable := range env {
		switch key, value, _ := strings.Cut(variable, "="); {
		case key == "", key == "HOME" && value == s.config.Home, key == "TMPDIR" && value == os.Getenv(key):
		case key == "CUDA_VISIBLE_DEVICES":
			options = append(options, "--setenv", key, strings.Join(gpus, ","))
		default:
			options = append(options, "--setenv", key, value)
		}
	}
	return options
}

// HiddenError is the error for a path that Hides reports as hidden.
func HiddenError(by string) error {
	return fmt.Errorf("the machine's sandbox hides %s; its owner can open a path to commands with --share", by)
}
