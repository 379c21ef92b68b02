//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

type (
	member struct {
		ID, Name, Role string
		Revoked        bool
	}
	usersJob struct{ Job, User, State string }
)

func (m *machine) usersJobs() []usersJob {
	m.tb.Helper()
	return decode[struct{ Jobs []usersJob }](m.orthant("jobs", "--fleet", "--json").exits(0)).Jobs
}

// sleepers counts the commands `sleep SECONDS` under the peers.
func sleepers(seconds string, peers ...*machine) (count int) {
	for _, m := range peers {
		for _, pid := range family(m.peer.cmd.Process.Pid) {
			if read(fmt.Sprintf("/proc/%d/cmdline", pid)) == "sleep\x00"+seconds+"\x00" {
				count++
			}
		}
	}
	return count
}

// logged reports whether any of the peers has logged an event, as JSON, of a user's and by someone.
func logged(event, user, by string, peers ...*machine) bool {
	for _, m := range peers {
		for line := range strings.Lines(m.peer.stderr.String()) {
			var got struct{ Event, User, By string }
			if json.Unmarshal([]byte(line), &got) == nil && got.Event == event && got.User == user && got.By == by {
				return true
			}
		}
	}
	return false
}

func TestUsersAreKeptApartAndTheAdminSeesAll(t *testing.T) {
	t.Parallel()
	d := newDepartment(t)
	d.machine(nil, "--name", "one", "--log-format", "json")
	d.machine(nil, "--name", "two", "--log-format", "json").sees(3)
	first, second, token := d.user("first"), newMachine(t), d.invite("--user", "second")
	second.orthant("run", "--join", token, "--", "echo", "hello").exits(0)
	newMachine(t).orthant("join", token).exits(2, "spent")
	newMachine(t).orthant("node", "--join", token).exits(2, "spent")

	members := decode[struct{ Members []member }](second.orthant("members", "--json").exits(0)).Members
	var listed []string
	for _, m := range members {
		listed = append(listed, m.Role+" "+m.Name)
	}
	if slices.Sort(listed); !slices.Equal(listed, []string{"admin admin", "machine one", "machine two", "user first", "user second"}) {
		t.Errorf("the members are %q", listed)
	}

	private := first.detach("--", "sh", "-c", "echo private; exec sleep 7001")
	// A command that its user is watching is no more hidden from the admin than one that was detached.
	attached := second.orthant("run", "--", "sleep", "7002")
	eventually(t, "both run", func() bool { return sleepers("7001", d.machines...)+sleepers("7002", d.machines...) == 2 })
	for _, command := range []string{"status", "logs", "wait", "cancel", "retry"} {
		if p := second.orthant(command, private).exits(2); strings.Contains(p.String(), "private") {
			t.Error(p)
		}
	}
	second.orthant("revoke", "first").exits(2, "only an admin")
	if jobs := second.usersJobs(); len(jobs) != 2 || slices.ContainsFunc(jobs, func(j usersJob) bool { return j.User != "second" }) {
		t.Errorf("the second user sees %+v", jobs)
	}
	if got := d.user("first").orthant("logs", private).exits(0).output(); got != "private" {
		t.Errorf("another device of the same user reads %q", got)
	}

	running := slices.DeleteFunc(d.admin.usersJobs(), func(j usersJob) bool { return j.State != "running" })
	if len(running) != 2 || running[0] != (usersJob{private, "first", "running"}) || running[1].User != "second" {
		t.Fatalf("the admin sees %+v", running)
	}
	for _, job := range running {
		d.admin.orthant("cancel", job.Job).exits(0)
	}
	if attached.wait() == 0 || first.status(private).State != "cancelled" || sleepers("7001", d.machines...)+sleepers("7002", d.machines...) > 0 {
		t.Errorf("a job outlived its cancel: %v", attached)
	}
	for _, event := range [][3]string{{"joined", "first", "admin"}, {"submitted", "first", "first"}, {"cancelled", "second", "admin"}} {
		if !logged(event[0], event[1], event[2], d.machines...) {
			t.Errorf("no machine logged %q", event)
		}
	}

	// The admin's machine is switched off. Its folder finds the fleet by the book, which is written only once a second.
	d.admin.remembers(d.machines[0])
	d.admin.peer.kill()
	job := first.detach("--cache", "--array", "1-6", "--", "expr", "{}", "+", "1000")
	first.orthant("wait", job, "--results", "out").exits(0)
	checkSums(t, first.path("out"), 6)
	type previewed struct{ Tasks []struct{ Cached int } }
	if got := decode[previewed](first.orthant("run", "--dry-run", "--json", "--cache", "--array", "1-7", "--", "expr", "{}", "+", "1000").exits(0)); got.Tasks[0].Cached != 6 {
		t.Errorf("a second run would find %+v", got)
	}
	if jobs := d.admin.usersJobs(); !slices.Contains(jobs, usersJob{job, "first", "done"}) {
		t.Errorf("with its peer stopped, the admin sees %+v", jobs)
	}
	d.machines[0].peer.kill()
	d.machines[0].serve(d.machines[0].flags...)
	second.orthant("run", "--queue", "--need", "name=one", "--", "true").exits(0)
}

func TestARevokedUserIsOutEverywhere(t *testing.T) {
	t.Parallel()
	d := newDepartment(t, "name=on,cpu=3", "name=off")
	on, off := d.machines[0], d.machines[1]
	gone, stays := d.user("gone"), d.user("stays")
	// This device leads its own job, so no machine can cancel that.
	device := newMachine(t).serve("--join", d.invite("--user", "gone"), "--set", "cpu=0")
	off.peer.signal(syscall.SIGTERM)
	off.peer.exits(0)

	const stubborn = "trap '' TERM; exec sleep 7003"
	device.detach("--queue", "--keepers", "1", "--grace", "1h", "--", "sh", "-c", stubborn)
	attached := gone.orthant("run", "--grace", "1h", "--", "sh", "-c", stubborn)
	other := stays.detach("--", "sleep", "7004")
	eventually(t, "all run", func() bool { return sleepers("7003", on) == 2 && sleepers("7004", on) == 1 })

	revoked := decode[struct{ Revoked []member }](d.admin.orthant("revoke", "gone", "--json").exits(0)).Revoked
	if len(revoked) != 2 {
		t.Errorf("revoked %+v", revoked)
	}
	eventually(t, "the commands have stopped", func() bool { return sleepers("7003", on) == 0 })
	attached.exits(2, "revoked by admin")
	device.peer.exits(2, "revoked by admin")
	eventually(t, "the job is cancelled", func() bool {
		return slices.ContainsFunc(d.admin.usersJobs(), func(j usersJob) bool { return j.User == "gone" && j.State == "cancelled" })
	})
	if s := stays.status(other).Subtasks[0]; s.State != "running" || s.Attempts != 1 || sleepers("7004", on) != 1 {
		t.Errorf("the other user's command is %+v", s)
	}

	// The machine that was off hears of it from the other, with no admin running. The user's copy of its folder has heard nothing.
	unaware := d.user("late")
	d.admin.orthant("revoke", "late").exits(0)
	d.admin.peer.kill()
	off.serve()
	on.peer.kill()
	unaware.orthant("run", "--bootstrap", off.Addrs[0], "--", "true").exits(2, "revoked by admin")
	stays.orthant("run", "--bootstrap", off.Addrs[0], "--", "true").exits(0)
}

func TestABadTokenSaysWhatIsWrongWithIt(t *testing.T) {
	t.Parallel()
	d, m := newDepartment(t), newMachine(t)
	m.orthant("join", d.invite("--user", "slow", "--expires", "0.001")).exits(2, "expired")
	token := d.invite("--user", "user", "--uses", "2")
	altered := []byte(token)
	altered[100] = "AB"[min(1, strings.Count(token[100:101], "A"))]
	m.orthant("join", string(altered)).exits(2, "altered")
	if _, err := os.Stat(filepath.Join(m.dir, "fleet.json")); err == nil {
		t.Error("a token that failed has moved the folder")
	}
	for _, flags := range [][]string{{}, {"--user", "a b"}, {"--user", "x", "--logins"}, {"--machine", "--uses", "0"}, {"--machine", "--user", "x"}} {
		d.admin.orthant(append([]string{"invite"}, flags...)...).exits(2)
	}
	d.admin.orthant("init").exits(2, "stop it first")
	d.admin.orthant("revoke", "nobody").exits(2, "no member is named")

	write(t, m.path("token.txt"), "\ufeff"+token+"\r\n")
	m.orthant("join", "token.txt").exits(0)
	d.admin.peer.kill()
	newMachine(t).orthant("join", token).exits(3, "has to run")
	m.orthant("init").exits(2, "already belongs")

	// Losing the file with the swarm key must not turn the admin's peer into an open one.
	must(t, os.Remove(filepath.Join(d.admin.dir, "fleet.json")))
	d.admin.serve()
	newMachine(t).orthant("query", "--bootstrap", d.admin.Addrs[0]).exits(3, "swarm key")
}

func TestAKeygenFleetMovesUnderAnAuthority(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "name=a", "name=b")
	a, b, visitor := f.peers[0], f.peers[1], newMachine(t)
	visitor.orthant("join", a.orthant("invite").exits(0).output()).exits(0)
	visitor.orthant("run", "--need", "name=b", "--", "true").exits(0)
	a.orthant("invite", "--machine").exits(2, "no authority")
	old := b.detach("--keepers", "1", "--", "echo", "before")
	b.orthant("wait", old).exits(0)
	for _, m := range f.peers {
		m.peer.signal(syscall.SIGTERM)
		m.peer.exits(0)
	}

	a.orthant("init", "--admin", "admin").exits(0)
	a.serve("--swarm-key", f.key)
	visitor.orthant("query", "--swarm-key", f.key, "--bootstrap", a.Addrs[0]).exits(3, "certificate")
	b.serve("--name", "b", "--join", a.orthant("invite", "--machine").exits(0).output()).sees(2)
	if got := b.orthant("logs", old).exits(0).output(); got != "before" {
		t.Errorf("the old job printed %q", got)
	}
	a.orthant("run", "--queue", "--need", "name=b", "--", "true").exits(0)
}
