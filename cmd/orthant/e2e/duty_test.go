//go:build linux

package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

type (
	duty struct {
		ID, Name         string
		Drained, Changed bool
		Running          int
	}
	reloaded struct {
		Applied     []string
		NeedRestart []string `json:"need_restart"`
	}
)

// waitsFor returns once the job's status gives the text as a reason.
func (m *machine) waitsFor(job, text string) {
	m.tb.Helper()
	eventually(m.tb, "the job says "+text, func() bool {
		status := decode[struct{ Waiting []struct{ Detail string } }](m.orthant("status", job, "--json").exits(0))
		return strings.Contains(fmt.Sprint(status.Waiting), text)
	})
}

func TestADrainedPeerFinishesItsCommandsAndTakesNoMoreUntilResumed(t *testing.T) {
	t.Parallel()
	f, gate, started := newFleet(t, "name=desk", "name=server"), scratch(t), scratch(t)
	desk, server := f.peers[0], f.peers[1]
	job := desk.detach("--need", "name=server", "--array", "1-5", "--", "sh", "-c", "echo {} >> "+started+"; "+until(gate))
	eventually(t, "two commands run", func() bool { return len(words(started)) == 2 })

	want := duty{ID: server.ID, Name: "server", Drained: true, Changed: true, Running: 2}
	if got := decode[duty](server.orthant("drain", "--json").exits(0)); got != want {
		t.Errorf("got %+v", got)
	}
	server.peer.says(&server.peer.stderr, "event=drained by="+server.ID)
	waiting := desk.orthant("drain", "server", "--wait")
	waiting.says(&waiting.stderr, "2 commands still run")
	write(t, gate, "")
	if !strings.Contains(waiting.exits(0).output(), "no command runs") {
		t.Error(waiting)
	}
	if done := desk.status(job).in("done"); len(done) != 2 {
		t.Errorf("when the wait ended, these were done: %+v", done)
	}

	staysOut := func() {
		t.Helper()
		const remedy = "is drained, and takes no new work until `orthant resume server`"
		desk.sees(2)
		desk.waitsFor(job, remedy)
		desk.orthant("query", "name=server", "cpu=1").exits(1, remedy)
		desk.orthant("run", "--via", "server", "--", "true").exits(125, remedy)
		server.orthant("run", "--need", "name=server", "--", "true").exits(125, remedy, "--queue")
	}
	staysOut()
	server.peer.kill()
	server.serve(server.flags...).sees(2)
	server.peer.says(&server.peer.stderr, "this peer is drained")
	staysOut()
	if p := server.orthant("doctor").exits(0); !strings.Contains(p.output(), "orthant resume") {
		t.Error(p)
	}
	// Its owner's work goes elsewhere, and can be found from there.
	elsewhere := server.detach("--keepers", "1", "--", "true")
	if s := decode[jobStatus](desk.orthant("wait", elsewhere, "--json").exits(0)).Subtasks[0]; s.Peer != desk.ID {
		t.Errorf("got %+v", s)
	}
	queued := server.detach("--queue", "--need", "name=server", "--", "true")
	server.waitsFor(queued, "drained")
	if got := words(started); len(got) != 2 {
		t.Fatalf("started %v", got)
	}

	newMachine(t).orthant(append([]string{"resume", "server"}, f.visit()...)...).exits(0)
	server.peer.says(&server.peer.stderr, "event=resumed")
	server.orthant("wait", queued).exits(0)
	desk.orthant("wait", job).exits(0)
	if got := words(started); len(got) != 5 {
		t.Errorf("started %v", got)
	}
	server.peer.kill()
	server.serve(server.flags...).orthant("run", "--need", "name=server", "--", "true").exits(0)
}

func TestOnlyThoseWhomAPeerAllowsMayDrainIt(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "name=twin")
	open, private := f.peers[0], newMachine(t).serve(f.visit("--name", "twin")...)
	open.sees(2)
	open.orthant("drain", "twin").exits(2, open.ID, private.ID)
	open.orthant("drain", "").exits(2, "empty")
	open.orthant("drain", private.ID).exits(1, "refuses", "--allow "+open.ID)
	private.orthant("run", "--need", "name=twin", "--via", private.ID, "--", "true").exits(0)
	// Its owner may, even as a short-lived client.
	private.orthant(append([]string{"drain", private.ID}, f.visit()...)...).exits(0)
	open.orthant("resume", private.ID).exits(1, "refuses")
	newMachine(t).orthant("drain").exits(3, "no peer is running")
}

func TestInADepartmentOnlyAnAdminDrainsAndUsersJobsGoToADesktopLast(t *testing.T) {
	t.Parallel()
	d := newDepartment(t, "name=server")
	_, hostRoot := openTerminal(t)
	server, desktop, user := d.machines[0], newMachine(t), d.user("first")
	desktop.env = []string{"ORTHANT_HOST_ROOT=" + hostRoot}
	desktop.serve("--join", d.invite("--machine"), "--when-idle", "1h")
	for _, m := range []*machine{d.admin, server, desktop, user} {
		m.sees(3)
	}
	submit := func(to *machine) (job string) {
		t.Helper()
		job = user.detach("--queue", "--keepers", "1", "--need", "name=server", "--", "true")
		status := decode[struct {
			Leader string `json:"request_manager"`
		}](user.orthant("status", job, "--json").exits(0))
		if status.Leader != to.ID {
			t.Errorf("the job went to %s, not %s", status.Leader, to.ID)
		}
		return job
	}
	user.orthant("drain", "server").exits(1, "only an admin")
	desktop.orthant("drain", "server").exits(1, "only an admin")
	d.admin.orthant("drain", "server").exits(0)
	server.peer.says(&server.peer.stderr, "event=drained by=admin")
	d.admin.orthant("drain").exits(0)
	job := submit(desktop)
	user.waitsFor(job, "orthant resume server")
	d.admin.orthant("drain", desktop.ID).exits(0)
	user.orthant("run", "--", "true").exits(125, "drained", "--queue")
	held := submit(server)
	user.waitsFor(held, "orthant resume server")
	if p := user.orthant("jobs").exits(0); strings.Contains(p.output(), "last seen") {
		t.Error(p)
	}

	d.admin.remembers(server)
	d.admin.peer.kill()
	d.admin.orthant("resume", server.ID).exits(0)
	user.orthant("wait", job).exits(0)
	user.orthant("wait", held).exits(0)
	submit(server)
}

func TestOldAndNewPeersAndADrainedOne(t *testing.T) {
	eachRelease(t, func(t *testing.T, released string) {
		f := newMixedFleet(t, released, "desk")
		old, current := f.peers["old-desk"], f.peers["new-desk"]
		current.orthant("drain", "old-desk").exits(3, "a release that cannot be drained")
		current.orthant("drain").exits(0)
		job := old.detach("--queue", "--need", "name=new-desk", "--", "true")
		old.waitsFor(job, "unwilling")
		current.orthant("resume").exits(0)
		old.orthant("wait", job).exits(0)
	})
}

func TestAReloadChangesSettingsAndLosesNoCommand(t *testing.T) {
	t.Parallel()
	f, gate, started := newFleet(t, "name=desk"), scratch(t), scratch(t)
	desk, server := f.peers[0], newMachine(t)
	file := server.path("config.yaml")
	write(t, file, "allow: members\nset: {cpu: 1, mem: 4GiB, site: lyon}\n")
	cmd := server.command(program(t), append([]string{"node", "--config", file, "--name", "server"}, f.visit()...)...)
	cmd.Env = append(cmd.Env, "ORTHANT_SET=")
	peer := launch(t, cmd)
	desk.sees(2)
	job := desk.detach("--need", "name=server", "--array", "1-6", "--", "sh", "-c", "echo {} >> "+started+"; "+until(gate))
	eventually(t, "one command runs", func() bool { return len(words(started)) == 1 })

	// More cores move the peer's point. The flag wins over the name.
	const larger = "set: {cpu: 4, mem: 4GiB}\nlabel: {room: 12}\nname: other\nhttp: 127.0.0.1:0\n"
	write(t, file, "allow: members\n"+larger)
	got := decode[reloaded](server.orthant("reload", "--json").exits(0))
	if !slices.Equal(got.Applied, []string{"label", "set"}) || !slices.Equal(got.NeedRestart, []string{"http"}) {
		t.Errorf("got %+v", got)
	}
	eventually(t, "four commands run", func() bool { return len(words(started)) == 4 })
	eventually(t, "lookups see the change", func() bool {
		return slices.Equal(desk.query("--capacity", "cpu=4", "room=12").names(), []string{"server"})
	})
	desk.sees(2)
	desk.orthant("query", "site=lyon").exits(1)

	write(t, file, "allow: nobody\nset: {cpu: 1}\n")
	server.orthant("reload").exits(2, `"nobody"`, "stay as they were")
	write(t, file, "share: "+server.path("missing")+"\n")
	server.orthant("reload").exits(2, "cannot share", "stay as they were")
	write(t, file, "alow: members\n")
	server.orthant("reload", "--config", file).exits(2, "alow", "stay as they were")
	peer.signal(syscall.SIGHUP)
	peer.says(&peer.stderr, "alow")
	desk.orthant("query", "--capacity", "cpu=4").exits(0)

	// Without the allowance its commands finish, and no more start.
	write(t, file, larger)
	peer.signal(syscall.SIGHUP)
	peer.says(&peer.stderr, "applied=allow")
	write(t, gate, "")
	eventually(t, "four are done", func() bool { return len(desk.status(job).in("done")) == 4 })
	desk.waitsFor(job, "--allow")
	if got := words(started); len(got) != 4 {
		t.Errorf("started %v", got)
	}
	write(t, file, "allow: members\nlog_level: error\n"+larger)
	server.orthant("reload").exits(0)
	desk.orthant("wait", job).exits(0)
	if got := words(started); len(got) != 6 || strings.Contains(peer.stderr.String(), "log_level") {
		t.Errorf("started %v: %s", got, peer)
	}
}

// openTerminal makes a pseudo-terminal on which a program is reading, and a host whose only terminal that is.
func openTerminal(t *testing.T) (keyboard *os.File, hostRoot string) {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { keyboard.Close() })
	must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	must(t, err)
	path, hostRoot := fmt.Sprint("/dev/pts/", number), t.TempDir()
	terminal, err := os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { terminal.Close() })
	go io.Copy(io.Discard, terminal) //nolint:errcheck // it ends with the terminal
	// Linux would not note input within seconds of the terminal's making.
	must(t, os.Chtimes(path, time.Now().Add(-time.Hour), time.Time{}))
	must(t, os.MkdirAll(filepath.Join(hostRoot, "dev/pts"), 0o700))
	must(t, os.Symlink(path, filepath.Join(hostRoot, path)))
	return keyboard, hostRoot
}

func TestADesktopGivesItsWorkBackWhenItsOwnerReturns(t *testing.T) {
	t.Parallel()
	keyboard, hostRoot := openTerminal(t)
	desktop, started := newMachine(t), scratch(t)
	desktop.env = []string{"ORTHANT_HOST_ROOT=" + t.TempDir()}
	desktop.orthant("node", "--when-idle", "1").exits(2, "--when-idle", "nothing here shows")
	desktop.env = []string{"ORTHANT_HOST_ROOT=" + hostRoot}
	must(t, os.MkdirAll(desktop.dir, 0o700))
	config := filepath.Join(desktop.dir, "config.yaml")
	whenIdle := func(duration string) {
		write(t, config, "when_idle: "+duration+"\n")
		desktop.orthant("reload").exits(0)
	}
	write(t, config, "when_idle: 1h\n")
	desktop.serve().orthant("query", "when_idle=yes", "cpu=1").exits(1, "in use by its owner")
	job := desktop.detach("--queue", "--checkpoint", "saved", "--grace", "60", "--", "sh", "-c",
		`cat saved && exit; trap 'echo progress > saved; exit 1' TERM; echo > `+started+`; while :; do sleep 0.1; done`)
	desktop.waitsFor(job, "in use by its owner")
	if read(started) != "" {
		t.Fatal("it started before the machine had been left alone")
	}
	whenIdle("1s")
	eventually(t, "the command runs", func() bool { return read(started) != "" })

	// From here on the machine stays in use for as long as the test needs.
	whenIdle("1h")
	if s := desktop.status(job).Subtasks[0]; s.State != "running" {
		t.Fatalf("after a reload: %+v", s)
	}
	_, err := keyboard.WriteString("ls\n")
	must(t, err)
	desktop.peer.says(&desktop.peer.stderr, "the owner is back")
	desktop.waitsFor(job, "in use by its owner")
	if p := desktop.orthant("doctor").exits(0); !strings.Contains(p.output(), "input on "+hostRoot) {
		t.Error(p)
	}
	whenIdle("1s")
	if p := desktop.orthant("wait", job).exits(0); p.output() != "progress" {
		t.Error(p)
	}
	if s := desktop.status(job).Subtasks[0]; s.Attempts != 2 {
		t.Errorf("got %+v", s)
	}
}
