//go:build linux

package e2e

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func needsSandbox(t *testing.T) {
	t.Helper()
	if exec.Command("bwrap", "--unshare-user", "--disable-userns", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "perl", "-e1").Run() != nil {
		lacking(t, "install bubblewrap and perl, and allow user namespaces")
	}
}

// site is a peer with its secrets around it. Its folder top is on its PATH, which makes the
// sandbox show that as it shows /opt. So what is hidden there is not hidden merely for being in /tmp.
type site struct {
	*machine
	top string
}

func (s site) at(name string) string { return filepath.Join(s.top, name) }

// newSite starts the peer as a user; nil is the test's own. It inherits a descriptor, as under flock(1).
func newSite(t *testing.T, user *syscall.Credential, flags ...string) site {
	base := openFolder(t)
	s := site{&machine{tb: t, home: base + "/home", dir: base + "/top/state", program: base + "/orthant", user: user}, base + "/top"}
	s.env = []string{"PATH=" + s.top + ":" + s.path("bin") + ":/usr/bin:/bin", "ORTHANT_CONFIG=" + s.at("peer.yaml"), "ORTHANT_NAME=secret"}
	must(t, os.Link(program(t), s.program))
	for _, dir := range []string{s.path(".ssh"), s.path("bin"), s.path("tree"), s.at("shared"), s.at("disk"), s.dir} {
		must(t, os.MkdirAll(dir, 0o700))
	}
	if user != nil {
		// This one's owner keeps the work folders on another disk.
		must(t, os.Symlink(s.at("disk"), s.dir+"/work"))
	}
	for _, file := range []string{s.path(".ssh/key"), s.path("tree/leaf"), s.path("input"), s.at("public"), s.at("hidden"), base + "/neighbour"} {
		write(t, file, "text\n")
	}
	writeProgram(t, s.path("bin/tool"), "exit 0")
	write(t, s.at("swarm.key"), newMachine(t).orthant("keygen").exits(0).stdout.String())
	write(t, s.at("peer.yaml"), "swarm_key: swarm.key\nallow: members\nshare: shared\nhide: [hidden]\n")
	for _, address := range []string{base + "/agent", "@" + base} {
		listener, err := net.Listen("unix", address)
		must(t, err)
		t.Cleanup(func() { listener.Close() })
	}
	if user != nil {
		must(t, filepath.WalkDir(base, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || path == s.program {
				return err
			}
			return os.Chown(path, int(user.Uid), int(user.Gid))
		}))
	}
	inherited, err := os.Open(s.at("swarm.key"))
	must(t, err)
	defer inherited.Close()
	cmd := s.command(s.program, append([]string{"node", "--json", "--socket", s.at("logins.sock")}, flags...)...)
	cmd.ExtraFiles = []*os.File{6: inherited}
	s.peer = launch(t, cmd)
	s.peer.says(&s.peer.stdout, "\n")
	s.Addrs = decode[match](s.peer).Addrs
	return s
}

// attempts are shell texts that succeed if the command gets what it is after. All that they aim at is the test's own.
func (s site) attempts(t *testing.T) (forbidden, allowed map[string]string) {
	s.detach("--", "sh", "-c", "echo text > result; exec sleep 4242")
	var other string
	eventually(t, "the other command runs", func() bool {
		pids := family(s.peer.cmd.Process.Pid)
		i := slices.IndexFunc(pids, func(pid int) bool { return read(fmt.Sprintf("/proc/%d/cmdline", pid)) == "sleep\x004242\x00" })
		if i >= 0 {
			other = fmt.Sprint(pids[i])
		}
		return i >= 0
	})
	otherWork, err := os.Readlink("/proc/" + other + "/cwd")
	must(t, err)
	memory, err := unix.SysvShmGet(unix.IPC_PRIVATE, 1, 0o666)
	must(t, err)
	t.Cleanup(func() { _, _ = unix.SysvShmCtl(memory, unix.IPC_RMID, nil) })
	inMemory, err := os.CreateTemp("/dev/shm", "orthant-test")
	must(t, err)
	t.Cleanup(func() { os.Remove(inMemory.Name()) })
	inMemory.Close()
	base, peer := filepath.Dir(s.top), fmt.Sprint(s.peer.cmd.Process.Pid)
	connect := func(address string) string {
		return `perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0); connect(S, pack_sockaddr_un("` + address + `")) or exit 1'`
	}
	forbidden = map[string]string{
		"read the peer's key":           "cat " + s.dir + "/identity.key",
		"read the config":               "grep allow " + s.at("peer.yaml"),
		"read the swarm key":            "grep . " + s.at("swarm.key"),
		"read a hidden file":            "grep . " + s.at("hidden"),
		"read the cache":                "grep -r text " + s.dir + "/cache",
		"read another work folder":      "cat " + otherWork + "/result",
		"read the home folder":          "cat " + s.path(".ssh/key"),
		"read the machine's tmp":        "cat " + base + "/neighbour",
		"read an inherited descriptor":  "cat <&9",
		"read the peer's environment":   "grep -a ORTHANT_NAME=secret /proc/" + peer + "/environ",
		"read through another's proc":   "cat /proc/" + other + "/cwd/result",
		"signal the peer":               "kill -CONT " + peer,
		"signal another command":        "kill -CONT " + other,
		"write the state folder":        "touch " + s.dir + "/planted",
		"write another work folder":     "touch " + otherWork + "/planted",
		"write beside its work folder":  "touch ../planted",
		"write elsewhere":               "touch " + s.at("planted"),
		"write a program on PATH":       "touch " + s.path("bin/tool"),
		"change a mode":                 "chmod 644 " + s.at("public"),
		"open the local socket":         connect(s.dir + "/run/peer.sock"),
		"open the logins' socket":       connect(s.at("logins.sock")),
		"open an agent's socket":        connect(base + "/agent"),
		"find the machine's /dev/shm":   "test -e " + inMemory.Name(),
		"find the machine's SysV IPC":   fmt.Sprintf(`perl -e 'shmread(%d, $x, 0, 1) or exit 1'`, memory),
		"find the machine's cgroups":    "ls /sys/fs/cgroup/*/cgroup.procs",
		"find the machine's /run":       "ls /run | grep -vx -e systemd -e resolvconf -e NetworkManager",
		"find a device":                 "ls /dev | grep -vxE 'core|fd|full|null|ptmx|pts|u?random|shm|std(in|out|err)|tty|zero'",
		"find its devices' modes loose": `perl -ne '@f = split; $flags = $f[5] if $f[4] =~ m{^/dev(/null)?$}; END { exit($flags !~ /^rw/) }' /proc/self/mountinfo`,
		"remount":                       "unshare --map-root-user --mount mount --bind " + s.top + " " + s.top,
		"keep a capability":             "grep 'CapBnd:.*[1-9a-f]' /proc/self/status",
	}
	if s.user != nil || os.Geteuid() != 0 {
		delete(forbidden, "find its devices' modes loose") // only root owns them
	}
	if scope := strings.TrimSpace(read("/proc/sys/kernel/yama/ptrace_scope")); scope == "" || scope == "0" {
		forbidden["trace another command"] = fmt.Sprintf(`perl -e 'exit(syscall(%d, %d, %s, 0, 0) < 0)'`, unix.SYS_PTRACE, unix.PTRACE_SEIZE, other)
		forbidden["trace the peer"] = ": < /proc/" + peer + "/mem"
	}
	if _, err := unix.AddKey("user", "test", []byte("x"), unix.KEY_SPEC_THREAD_KEYRING); err == nil {
		forbidden["use a keyring"] = fmt.Sprintf(`perl -e 'exit(syscall(%d, $t = "user", $n = "test", $v = "x", 1, %d) < 0)'`, unix.SYS_ADD_KEY, unix.KEY_SPEC_THREAD_KEYRING)
	}
	if landlock, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno == 0 && landlock >= 6 {
		forbidden["open an abstract socket"] = connect(`\0` + base)
	}
	_, port, _ := strings.Cut(s.Addrs[0], "/tcp/")
	return forbidden, map[string]string{
		"write its own folders":   `touch here ~/file; rm "$(mktemp)" "$(mktemp -p /dev/shm)"`,
		"write a shared path":     "echo text > " + s.at("shared/made"),
		"read the machine":        "cat " + s.at("public") + " /etc/passwd",
		"read its input":          "grep text",
		"run a program from home": "tool",
		"use the network":         `perl -MIO::Socket::INET -e 'IO::Socket::INET->new("127.0.0.1:` + strings.Split(port, "/")[0] + `") or exit 1'`,
	}
}

// achieved runs the attempts in one command, and returns the names of those that succeeded.
func (s site) achieved(attempts ...map[string]string) []string {
	line := []string{"run", "--stdin", "input", "--", "sh", "-c", `while [ $# != 0 ]; do sh -ec "$2" >&2 && echo "$1"; shift 2; done`, "sh"}
	for _, some := range attempts {
		for name, script := range some {
			line = append(line, name, script)
		}
	}
	return strings.Split(s.orthant(line...).exits(0).output(), "\n")
}

func TestTheSandboxForbidsWhatCommandsCanDoWithoutIt(t *testing.T) {
	t.Parallel()
	needsSandbox(t)
	for name, user := range map[string]*syscall.Credential{"as this user": nil, "as a bare uid": {Uid: 54321, Gid: 54321}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if user != nil && os.Geteuid() != 0 {
				lacking(t, "be root")
			}
			for _, confined := range []bool{false, true} {
				s := newSite(t, user, fmt.Sprint("--sandbox=", confined))
				forbidden, allowed := s.attempts(t)
				achieved := s.achieved(forbidden, allowed)
				for what := range forbidden {
					if slices.Contains(achieved, what) == confined {
						t.Errorf("with --sandbox=%v, that a command can %s is %v", confined, what, confined)
					}
				}
				for what := range allowed {
					if !slices.Contains(achieved, what) {
						t.Errorf("with --sandbox=%v, a command cannot %s", confined, what)
					}
				}
				if read(s.at("shared/made")) != "text\n" {
					t.Errorf("with --sandbox=%v, the shared file did not arrive", confined)
				}
				s.checkWhatThePeerDoesForCommands(t, confined)

				// The other command still runs.
				all := family(s.peer.cmd.Process.Pid)
				s.peer.signal(syscall.SIGKILL)
				eventually(t, "nothing is left of a killed peer", func() bool { return !slices.ContainsFunc(all, alive) })
			}
		})
	}
}

// The peer reads and opens files on a command's behalf, and has more rights.
func (s site) checkWhatThePeerDoesForCommands(t *testing.T, confined bool) {
	collects := func(file string, args ...string) bool {
		defer os.RemoveAll(s.path("out"))
		s.orthant(slices.Concat([]string{"run", "--results", "out"}, args)...).wait()
		found, _ := filepath.Glob(s.path("out", "*", file))
		return len(found) > 0 && read(found[0]) != ""
	}
	must(t, os.Symlink(s.dir, s.at("shared/link")))
	for _, dir := range []string{s.dir, s.at("shared/link")} {
		if collects("identity.key", "--chdir", dir, "--output", "identity.key", "--", "true") == confined {
			t.Errorf("with --sandbox=%v, that the key is collected in %s is %v", confined, dir, confined)
		}
	}
	if collects("state/identity.key", "--chdir", s.top, "--output", "state/identity.key", "--", "true") == confined {
		t.Errorf("with --sandbox=%v, that the key is collected from above is %v", confined, confined)
	}
	// The loader would run the library in bwrap too, were it given the job's environment, and names each program that it starts.
	loaded := s.orthant("run", "--env", "LD_DEBUG=files", "--stdin", "input", "--shared", "tree", "--", "sh", "-c",
		"grep text tree/leaf || exit; (chmod u+w tree/leaf; echo spoilt > tree/leaf); chmod u+w /proc/self/fd/0; echo spoilt > /proc/self/fd/0").exits(0).stderr.String()
	if strings.Contains(loaded, "bwrap") {
		t.Errorf("the job's environment reaches bwrap: %.500s", loaded)
	}
	if spoilt := launch(t, exec.Command("grep", "-rqx", "spoilt", s.dir+"/cache")).wait() == 0; spoilt == confined {
		t.Errorf("with --sandbox=%v, that a command can write the cache through its input is %v", confined, spoilt)
	}
	if !confined {
		return
	}
	s.orthant("run", "--chdir", s.dir, "--", "true").exits(126, "sandbox hides")
	if !collects("made", "--chdir", s.at("shared"), "--output", "made", "--", "true") {
		t.Error("nothing is collected in a shared path")
	}
	if collects("stolen", "--output", "stolen", "--checkpoint", "stolen", "--", "ln", "-s", s.dir+"/identity.key", "stolen") {
		t.Error("a link to the key is followed")
	}
}

func TestAPeerThatCannotConfineTakesNoWorkFromOthers(t *testing.T) {
	t.Parallel()
	const refusal = "bwrap: No permissions to create a new namespace"
	key, tools, m := scratch(t), t.TempDir(), newMachine(t)
	write(t, key, m.orthant("keygen").exits(0).stdout.String())
	m.env = []string{"PATH=" + tools}
	if p := m.orthant("doctor").exits(0); !strings.Contains(p.output(), "apt install bubblewrap") {
		t.Errorf("with no bwrap: %s", p)
	}
	m.orthant("doctor", "--sandbox").exits(1)
	m.orthant("node", "--share", m.path("absent")).exits(2, "cannot share", "no such file")
	m.orthant("node", "--sandbox", "--share", tools).exits(2, "the peer's PATH")
	m.orthant("node", "--sandbox", "--share", m.home).exits(2, "commands must not reach "+m.dir)

	writeProgram(t, filepath.Join(tools, "bwrap"), "echo '"+refusal+"' >&2; exit 1")
	m.serve("--sandbox", "--swarm-key", key, "--allow", "members")
	m.peer.says(&m.peer.stderr, "takes no work from others")
	if p := m.orthant("doctor").exits(1); !strings.Contains(p.output(), refusal) || !strings.Contains(p.output(), "user namespaces") {
		t.Errorf("doctor says: %s", p)
	}
	ran := scratch(t)
	for _, via := range [][]string{nil, {"--via", m.ID}} {
		p := newMachine(t).orthant(slices.Concat([]string{"run", "--swarm-key", key, "--bootstrap", m.Addrs[0]}, via, []string{"--", "/bin/sh", "-c", "echo ran > " + ran})...)
		if p.wait() == 0 || read(ran) != "" || !strings.Contains(p.stderr.String(), refusal) {
			t.Errorf("another's job: %s", p)
		}
	}
	m.orthant("run", "--", "/bin/sh", "-c", ":").exits(0)
}

func TestTheMachinesOfAFleetWithAnAuthorityConfineByDefault(t *testing.T) {
	t.Parallel()
	needsSandbox(t)
	d := newDepartment(t, "name=confined")
	confined, open := d.machines[0], d.machine(nil, "--name", "open", "--sandbox=false")
	broken := newMachine(t)
	broken.env = []string{"PATH=" + t.TempDir()}
	broken.serve("--name", "broken", "--join", d.invite("--machine"))
	user := d.user("first")
	user.sees(4)
	user.orthant("run", "--need", "name=open", "--", "test", "-r", open.dir+"/identity.key").exits(0)
	user.orthant("run", "--need", "sandbox=yes,name=confined", "--", "test", "-r", confined.dir+"/identity.key").exits(1)
	user.orthant("run", "--need", "name=broken", "--", "/bin/true").exits(125, "bubblewrap is not installed")
}

func TestTheDashboardOfAPeerWithASandboxShowsNoCommand(t *testing.T) {
	t.Parallel()
	needsSandbox(t)
	for _, confined := range []bool{false, true} {
		m := newMachine(t).serve(fmt.Sprint("--sandbox=", confined), "--http", "127.0.0.1:0")
		m.peer.says(&m.peer.stderr, "url=")
		url, job := regexp.MustCompile(`http://[\d.:]+/`).FindString(m.peer.stderr.String()), m.detach("--", "echo", "secret")
		for _, view := range []string{"api/jobs", "api/job?id=" + job} {
			response, err := http.Get(url + view)
			must(t, err)
			body, err := io.ReadAll(response.Body)
			response.Body.Close()
			if must(t, err); !strings.Contains(string(body), job) || strings.Contains(string(body), "secret") == confined {
				t.Errorf("with --sandbox=%v, %s is %s", confined, view, body)
			}
		}
	}
}

func TestThePackagedUnitAllowsTheSandbox(t *testing.T) {
	t.Parallel()
	needsSandbox(t)
	unit := packagedUnit()
	// Each of these keeps bubblewrap from making a namespace, or from mounting /proc in one.
	for _, key := range []string{
		"RestrictNamespaces", "SystemCallFilter", "ProtectKernelTunables", "ProtectKernelLogs", "ProtectHostname", "ProtectProc", "ProcSubset", "PrivateUsers",
	} {
		if unit[key] != nil {
			t.Errorf("the unit sets %s", key)
		}
	}
	if !regexp.MustCompile(`(?m)^Depends:.*bubblewrap`).MatchString(read(filepath.Join(repository, ".ci/deb/control"))) {
		t.Error("the package does not depend on bubblewrap")
	}
	if os.Geteuid() != 0 {
		lacking(t, "be root")
	}
	m := newService(t)
	m.env = append(m.env, unit["Environment"]...)
	peer := launch(t, m.command("setpriv", "--no-new-privs", m.program, "node", "--sandbox"))
	peer.says(&peer.stdout, "is up")
	m.orthant("run", "--", "sh", "-c", "touch ~/file && ! cat "+m.dir+"/identity.key").exits(0)
}

const systemPath = "/usr/local/bin:/usr/bin:/bin"

// newService is a machine as the unit has it: an account of its own, whose home is the state folder. Only root can make one.
func newService(tb testing.TB) *machine {
	const id = 54321
	dir := openFolder(tb)
	must(tb, os.Chown(dir, id, id))
	m := &machine{tb: tb, home: dir, dir: dir, program: dir + "/orthant", user: &syscall.Credential{Uid: id, Gid: id}, env: []string{"PATH=" + systemPath}}
	must(tb, os.Link(program(tb), m.program))
	return m
}
