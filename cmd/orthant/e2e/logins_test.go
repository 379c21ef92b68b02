//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// openFolder is one that every login may enter, which those of t.TempDir are not.
func openFolder(t testing.TB) string {
	t.Helper()
	folder, err := os.MkdirTemp("", "orthant-open-") //nolint:usetesting // see above
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(folder) })
	must(t, os.Chmod(folder, 0o755))
	return folder
}

// login is an account that the host has already. It has a folder to work in, and no home.
type login struct {
	t                    *testing.T
	name, folder, socket string
	ids                  syscall.Credential
}

func newLogin(t *testing.T, name, socket string) *login {
	t.Helper()
	account, err := user.Lookup(name)
	if _, noSandbox := exec.LookPath("bwrap"); err != nil || noSandbox != nil || os.Geteuid() != 0 {
		lacking(t, "be root, on a machine with bubblewrap and the account "+name)
	}
	ids := numbers([]string{account.Uid, account.Gid})
	l := &login{t: t, name: name, folder: openFolder(t), socket: socket, ids: syscall.Credential{Uid: uint32(ids[0]), Gid: uint32(ids[1])}}
	must(t, os.Chown(l.folder, ids[0], ids[1]))
	must(t, os.Chmod(filepath.Dir(program(t)), 0o755))
	must(t, os.Chmod(program(t), 0o755))
	return l
}

func (l *login) start(env []string, name string, args ...string) *process {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = l.folder, slices.Concat(env, []string{"PATH=" + filepath.Dir(program(l.t)) + ":/usr/bin:/bin"})
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &l.ids}
	return launch(l.t, cmd)
}

func (l *login) orthant(args ...string) *process {
	return l.start([]string{"ORTHANT_SOCKET=" + l.socket}, program(l.t), args...)
}

type namedJob struct{ Job, User, State string }

func namedJobs(p *process) []namedJob { return decode[struct{ Jobs []namedJob }](p.exits(0)).Jobs }

// checkKeptApart needs a fleet of the machines "host", which has the logins' socket, and "other".
func checkKeptApart(t *testing.T, host *machine, first, second *login) {
	input := filepath.Join(first.folder, "input")
	write(t, input, "private\n")
	must(t, os.Chown(input, int(first.ids.Uid), -1))
	detached := first.orthant("run", "--detach", "--input", "input", "--output", "copy", "--need", "name=other", "--", "cp", "input", "copy").exits(0)
	endless := first.orthant("run", "--detach", "--via", "other", "--", "sleep", "600").exits(0).output()

	for _, job := range []string{detached.output(), endless} {
		for _, command := range []string{"status", "logs", "cancel", "retry"} {
			second.orthant(command, job).exits(2, "unknown job")
		}
	}
	own := decode[namedJob](second.orthant("run", "--json", "--cache", "--array", "1", "--", "true").exits(0))
	if jobs := namedJobs(second.orthant("jobs", "--fleet", "--json")); len(jobs) != 1 || jobs[0] != own || own.User != second.name {
		t.Errorf("%s ran %+v, and sees %+v", second.name, own, jobs)
	}
	if jobs := namedJobs(first.orthant("jobs", "--json")); len(jobs) != 2 || jobs[0].User != first.name || jobs[1].User != first.name || jobs[1].State == "cancelled" {
		t.Errorf("%s sees %+v", first.name, jobs)
	}
	first.orthant("cancel", endless).exits(0)

	// The printed command is typed into a shell that lacks the variable.
	_, printed, _ := strings.Cut(detached.stderr.String(), "follow it with: ")
	first.start(nil, "/bin/sh", "-c", strings.TrimSpace(printed)+" --into out").exits(0)
	result := filepath.Join(first.folder, "out", "copy")
	if info, err := os.Stat(result); err != nil || info.Sys().(*syscall.Stat_t).Uid != first.ids.Uid || read(result) != "private\n" {
		t.Errorf("the result is %+v, %v", info, err)
	}

	if p := first.orthant("usage", "--json").exits(0); !strings.Contains(p.output(), `"user":"`+first.name+`"`) {
		t.Error(p)
	}

	key := filepath.Join(host.dir, "identity.key")
	second.orthant("run", "--input", input, "--", "true").exits(2, "permission denied")
	second.orthant("run", "--stdin", key, "--", "cat").exits(2, "permission denied")
	second.orthant("run", "--results", filepath.Join(first.folder, "planted"), "--", "true").exits(2, "permission denied")
	p := second.orthant("run", "--need", "name=host", "--output", "link", "--into", "out", "--", "sh", "-c", "cat $0; ln -s $0 link", key)
	p.wait()
	if info, err := os.Lstat(filepath.Join(second.folder, "out", "link")); p.output() != "" || !strings.Contains(p.stderr.String(), "cat: ") || err == nil && info.Mode().IsRegular() {
		t.Errorf("a command got the peer's key: %s", p)
	}
}

func TestTwoLoginsShareOneSocketOfAKeygenFleet(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(openFolder(t), "run", "peer.sock")
	first, second := newLogin(t, "nobody", socket), newLogin(t, "daemon", socket)
	first.orthant("run", "--", "true").exits(125, "no peer is running", socket)
	f := newFleet(t, "name=other")
	host := newMachine(t).serve(f.visit("--name", "host", "--socket", socket)...)
	host.sees(2)
	checkKeptApart(t, host, first, second)

	job := first.orthant("run", "--detach", "--queue", "--need", "late=1", "--", "echo", "still mine").exits(0).output()
	waiting := first.orthant("wait", job)
	waiting.says(&waiting.stderr, "late")
	host.peer.kill()
	host.serve(append(host.flags, "--set", "late=1")...)
	if waiting.exits(0).output() != "still mine" {
		t.Error(waiting)
	}
}

// withServiceFolder makes a machine's commands see a folder as /run/orthant.
func withServiceFolder(t *testing.T, m *machine, folder string) *machine {
	needsNamespaces(t)
	m.program = filepath.Join(t.TempDir(), "orthant")
	must(t, os.WriteFile(m.program, []byte(`#!/bin/sh
exec unshare --map-root-user --mount sh -ec 'mount -t tmpfs none /run; mkdir /run/orthant; mount --bind "$0" /run/orthant; exec "$@"' `+
		folder+" "+program(t)+` "$@"
`), 0o700))
	m.env = append(m.env, "ORTHANT_SOCKET=")
	return m
}

func TestCommandsUseTheServiceOnlyIfTheyHaveNoOtherFleet(t *testing.T) {
	t.Parallel()
	folder, f := t.TempDir(), newFleet(t, "name=own")
	write(t, filepath.Join(folder, "key"), newMachine(t).orthant("keygen").exits(0).stdout.String())
	service := newMachine(t).serve("--name", "service", "--swarm-key", filepath.Join(folder, "key"), "--socket", filepath.Join(folder, "peer.sock"))
	finds := func(m *machine, name string, flags ...string) {
		t.Helper()
		if got := m.query(flags...).names(); len(got) != 1 || got[0] != name {
			t.Errorf("found %v, want %s", got, name)
		}
	}
	newcomer, member := withServiceFolder(t, newMachine(t), folder), withServiceFolder(t, f.peers[0], folder)
	finds(newcomer, "service")
	if _, err := os.Stat(newcomer.dir); err == nil {
		t.Error("a state folder was made")
	}
	finds(newcomer, "own", f.visit()...)
	finds(member, "own")
	member.peer.kill()
	member.orthant("query").exits(0, "this machine alone")

	service.peer.kill()
	newcomer.orthant("query").exits(3, "/run/orthant/peer.sock", "ORTHANT_SOCKET=none")
	newcomer.env = append(newcomer.env, "ORTHANT_SOCKET=none")
	newcomer.orthant("query").exits(0, "this machine alone")
}

func TestTwoLoginsAreNamedUsersOfAFleetWithAnAuthority(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(openFolder(t), "peer.sock")
	first, second := newLogin(t, "nobody", socket), newLogin(t, "daemon", socket)
	d := newDepartment(t, "name=other")
	newMachine(t).orthant("node", "--join", d.invite("--machine"), "--socket", socket).exits(2, "--logins")
	host := d.machine([]string{"--logins"}, "--name", "host", "--socket", socket)
	host.sees(3)
	checkKeptApart(t, host, first, second)

	// A login is the same user as a device of that name.
	job := d.user(first.name).detach("--", "echo", "from the laptop")
	if p := first.orthant("wait", job).exits(0); p.output() != "from the laptop" {
		t.Error(p)
	}
	second.orthant("status", job).exits(2, "unknown job")
	for _, command := range [][]string{{"revoke", first.name}, {"drain", "host"}} {
		second.orthant(command...).exits(2, "only the peer's owner")
	}
	if p := second.orthant("members").exits(0); !strings.Contains(p.output(), first.name) {
		t.Error(p)
	}

	d.admin.orthant("revoke", first.name).exits(0)
	first.orthant("run", "--", "true").exits(2, "revoked")
	second.orthant("run", "--", "true").exits(0)
}

func TestTheServiceHasASocketIfItWasInvitedForLogins(t *testing.T) {
	t.Parallel()
	outsider := newLogin(t, "daemon", "")
	d := newDepartment(t)
	for _, c := range []struct {
		invite, node []string
		serves       bool
	}{{}, {invite: []string{"--logins"}, node: []string{"--socket", "none"}}, {invite: []string{"--logins"}, serves: true}} {
		folder := openFolder(t)
		service := withServiceFolder(t, newMachine(t), folder)
		service.env = append(service.env, "RUNTIME_DIRECTORY=/run/orthant")
		service.serve(append(c.node, "--join", d.invite(append(c.invite, "--machine")...))...)
		outsider.socket = filepath.Join(folder, "peer.sock")
		if _, err := os.Stat(outsider.socket); (err == nil) != c.serves {
			t.Errorf("%+v: %v", c, err)
		}
	}
	// This service is in a user namespace, which lacks the login's uid.
	outsider.orthant("jobs").exits(2, "look alike")
}
