package container

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/orthant/orthant/node/internal/executor/confine"
	"github.com/orthant/orthant/node/internal/image"
)

// podmanSettings take the place of the machine's, which may mount anything. Locks in files go with their folder.
const podmanSettings = `[containers]
pids_limit = 0
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
`

// storageSettings take a store, a folder for what is running, and a list of stores that are only read.
const storageSettings = `[storage]
driver = "overlay"
graphroot = %[1]q
rootless_storage_path = %[1]q
runroot = %[2]q
[storage.options]
additionalimagestores = [%[3]s]
[storage.options.overlay]
ignore_chown_errors = "true"
`

const storeName = "store"

// A podmanHome is a folder with all the state of one Podman, which shares none with any other.
type podmanHome struct {
	program, dir string
	// alias is a short link to dir. Podman 4 refuses a path of over 50 bytes for what is running.
	alias string
}

const aliasPrefix = "/tmp/orthant-podman-"

// sweepAliases removes the links that a killed peer left, once their folders have gone.
var sweepAliases = sync.OnceFunc(func() {
	aliases, _ := filepath.Glob(aliasPrefix + "*") // the pattern is valid
	for _, alias := range aliases {
		if _, err := os.Stat(alias); os.IsNotExist(err) {
			_ = os.Remove(alias) // it may be another user's
		}
	}
})

// open returns the start of every line, and its environment. otherStore may be empty.
func (h *podmanHome) open(otherStore string) (args, env []string, err error) {
	sweepAliases()
	h.alias = aliasPrefix + rand.Text()[:16]
	if otherStore != "" {
		otherStore = fmt.Sprintf("%q", otherStore)
	}
	in := func(name string) string { return filepath.Join(h.dir, name) }
	running := filepath.Join(h.alias, "running")
	if err := cmp.Or(
		os.Symlink(h.dir, h.alias),
		os.WriteFile(in("containers.conf"), []byte(podmanSettings), 0o600),
		os.WriteFile(in("storage.conf"), fmt.Appendf(nil, storageSettings, in(storeName), running, otherStore), 0o600),
	); err != nil {
		return nil, nil, err
	}
	args = []string{h.program, "--log-level=fatal", "--runroot", running, "--tmpdir", in("libpod"), "--default-mounts-file", os.DevNull}
	if runc, err := exec.LookPath("runc"); err == nil {
		// Unlike crun, it also works where cgroups v1 and v2 are mixed.
		args = append(args, "--runtime", runc)
	}
	if os.Geteuid() == 0 {
		// Root's Podman mounts for the whole machine to see, and would leave the mounts if it were killed.
		unshare, err := exec.LookPath("unshare")
		if err != nil {
			return nil, nil, err
		}
		args = append([]string{unshare, "--mount"}, args...)
	}
	return args, append(confine.FromPeer("PATH"),
		"HOME="+h.dir, "XDG_RUNTIME_DIR="+h.dir, "TMPDIR="+h.dir, "CONTAINERS_CONF="+in("containers.conf"), "CONTAINERS_STORAGE_CONF="+in("storage.conf"),
		// A name that has no subordinate IDs makes Podman map the peer's user alone. So every
		// file is the peer's to collect and remove, and the setuid newuidmap is not needed.
		"USER=orthant:single",
	), nil
}

func (h *podmanHome) Close() { _ = os.Remove(h.alias) } // a later peer sweeps

type podmanImage struct{ program, store, id string }

func loadPodman(program string, source Source, dir string, run StepRunner) (Image, error) {
	if source.Reference.Local() {
		// The store of the peer's user is read as that user would, and never run from.
		if _, err := run(Step{Args: []string{program, "save", "--quiet", "--output", ArchiveName, string(source.Reference)}, Env: os.Environ()}); err != nil {
			return nil, err
		}
		source.Kind = image.DockerArchive
	}
	home := &podmanHome{program: program, dir: dir}
	defer home.Close()
	args, env, err := home.open("")
	if err != nil {
		return nil, err
	}
	printed, err := run(Step{Args: append(args, "pull", "--quiet", source.url()), Env: append(env, registryAccess()...)})
	if err != nil {
		return nil, err
	}
	ids := strings.Fields(printed)
	if len(ids) != 1 {
		return nil, fmt.Errorf("it holds %d images, and must hold one", len(ids))
	}
	return &podmanImage{program: program, store: filepath.Join(dir, storeName), id: ids[0]}, nil
}

func (i *podmanImage) Container(s Setting) Container {
	return &podman{podmanHome: podmanHome{program: i.program, dir: s.Scratch}, image: i, Setting: s}
}

type podman struct {
	podmanHome
	image *podmanImage
	Setting
	work string
}

// podmanIsolation also overrules what an image says of its user, its volumes and its entry point.
// Root in the container is the peer's user, with no capability.
var podmanIsolation = []string{
	"--rm", "--pull=never", "--interactive", "--detach-keys=", "--log-driver=none", "--no-healthcheck", "--systemd=false", "--entrypoint=",
	"--user=0:0", "--cap-drop=all", "--security-opt=no-new-privileges", "--security-opt=label=disable", "--security-opt=mask=" + confine.CgroupFolder,
	"--read-only", "--read-only-tmpfs=false", "--image-volume=ignore", "--shm-size=0", "--network=host", "--http-proxy=false",
}

// pidFile appears once the container has been made, and its program found.
func (c *podman) pidFile() string { return filepath.Join(c.dir, "pid") }

func (c *podman) Wrap(view confine.View, command []string) (confine.Line, error) {
	p, err := planFor(view, c.GPUs)
	if err != nil {
		return confine.Line{}, err
	}
	args, env, err := c.open(c.image.store)
	if err != nil {
		return confine.Line{}, err
	}
	c.work = view.Work
	cgroups := "--cgroups=no-conmon"
	if c.InCgroup {
		cgroups = "--cgroups=split" // the container's goes below the command's, and so within its limits
	}
	args = slices.Concat(args, []string{"run", cgroups, "--pidfile", c.pidFile(), "--workdir", p.dir}, podmanIsolation, ownLimits(), p.mountOptions())
	for _, gpu := range c.GPUs {
		if len(c.Devices) > 0 {
			args = append(args, "--device=nvidia.com/gpu="+gpu)
		}
	}
	// Every login can read a process's arguments, so a variable goes there only if a line of the env file cannot hold
	// it.
	lines := []string{"HOME=" + homePlace}
	for _, variable := range p.env {
		if strings.ContainsAny(variable, "\r\n") || len(variable) >= bufio.MaxScanTokenSize-1 {
			args = append(args, "--env="+variable)
		} else {
			lines = append(lines, variable)
		}
	}
	envFile := filepath.Join(c.dir, "env")
	args = slices.Concat(args, []string{"--env-file", envFile, c.image.id}, command)
	return confine.Line{Program: args[0], Args: args, Env: env}, os.WriteFile(envFile, []byte(strings.Join(lines, "\n")), 0o600)
}

// Close ends a container that is still there. Podman detaches it, so it outlives a supervisor that is killed.
func (c *podman) Close() {
	defer c.podmanHome.Close()
	text, _ := os.ReadFile(c.pidFile())
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return
	}
	first, err := os.FindProcess(pid)
	if err != nil {
		return
	}
	defer first.Release() //nolint:errcheck // it only closes a descriptor
	// The number may be another process's by now.
	theirs, errTheirs := os.Stat(fmt.Sprintf("/proc/%d/root%s", pid, workPlace))
	if ours, err := os.Stat(c.work); err == nil && errTheirs == nil && os.SameFile(ours, theirs) {
		_ = first.Kill() // it may have just ended
	}
}

func (*podman) HasInit() bool { return false }

func (c *podman) Failure(code int, stderr string) error {
	const notFound = 127
	switch _, err := os.Stat(c.pidFile()); {
	case code == 0 || err == nil:
		return nil
	case code == notFound && strings.Contains(stderr, "exec: "):
		return ErrNoProgram
	}
	return complaint(image.Podman, stderr)
}
