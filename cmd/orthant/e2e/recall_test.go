//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// stopPeer ends the machine's peer as its user would.
func (m *machine) stopPeer() {
	m.tb.Helper()
	m.peer.signal(syscall.SIGTERM)
	m.peer.exits(0)
}

// remembers waits until the machine's book has each of the peers.
func (m *machine) remembers(peers ...*machine) {
	m.tb.Helper()
	for _, peer := range peers {
		eventually(m.tb, "the book has a peer", func() bool { return strings.Contains(read(filepath.Join(m.dir, "book.json")), peer.ID) })
	}
}

// pastes runs in a shell the first printed command that starts with the given words.
func (m *machine) pastes(printed, start string) *process {
	m.tb.Helper()
	line := regexp.MustCompile(regexp.QuoteMeta(start) + "[^`\n]*").FindString(printed)
	if line == "" {
		m.tb.Fatalf("no %q in %s", start, printed)
	}
	return launch(m.tb, m.command("sh", "-c", "exec "+line))
}

func listedStates(m *machine) map[string]string {
	m.tb.Helper()
	states := map[string]string{}
	for _, job := range decode[struct{ Jobs []jobStatus }](m.orthant("jobs", "--json").exits(0)).Jobs {
		states[job.Job] = job.State
	}
	return states
}

// failsUntil is a command that says where it runs, and fails until the file gate exists.
func failsUntil(gate string) []string {
	return []string{"--", "sh", "-c", "echo $ORTHANT_PEER_NAME; test -e " + gate}
}

func TestAStoppedPeersFolderUsesItsFleet(t *testing.T) {
	t.Parallel()
	f, gate := newFleet(t, "name=head", "name=server", "name=laptop"), scratch(t)
	head, server, laptop := f.peers[0], f.peers[1], f.peers[2]
	failed := decode[jobStatus](laptop.orthant(append([]string{"run", "--json", "--array", "1"}, failsUntil(gate)...)...).exits(1)).Job
	laptop.remembers(head)
	head.stopPeer() // The bootstrap peer is not the only way in.
	// The book has only peers that have spoken to this one, which the server need not have until now.
	laptop.remembers(server)
	laptop.stopPeer()

	laptop.sees(1)
	if got := laptop.query("--all").names(); !slices.Equal(got, []string{"server"}) {
		t.Errorf("found %v", got)
	}
	run := laptop.orthant("run", "--array", "1-4", "--", "printenv", "ORTHANT_PEER_NAME").exits(0, "using the fleet", "this machine takes no work")
	if run.stdout.String() != strings.Repeat("server\n", 4) {
		t.Error(run)
	}
	laptop.orthant("links").exits(0)
	write(t, gate, "")
	if retry := laptop.orthant("retry", failed).exits(0); retry.output() != "server" {
		t.Error(retry)
	}
	// A config file that names only the peer that is down loses nothing of what is remembered.
	write(t, laptop.path("config.yaml"), "bootstrap: "+head.Addrs[0])
	laptop.orthant("query", "--config", "config.yaml", "name=server").exits(0)

	server.stopPeer()
	mark := scratch(t)
	laptop.orthant("query").exits(3, "none of the members")
	laptop.orthant("run", "--array", "1-2", "--", "touch", mark).exits(3, "none of the members")
	refusal := laptop.orthant("run", "--", "touch", mark).exits(125, "none of the members")
	if _, err := os.Stat(mark); err == nil {
		t.Error("it fell back on this machine")
	}
	if states := listedStates(laptop); len(states) != 2 || states[failed] != "done" {
		t.Errorf("lists %v", states)
	}
	for _, command := range []string{"status", "logs", "wait", "retry"} {
		for _, config := range []string{os.DevNull, "config.yaml"} {
			if p := laptop.orthant(command, failed, "--config", config).exits(0); p.output() == "" || strings.Contains(p.stderr.String(), "fleet") {
				t.Error(p)
			}
		}
	}

	peer := laptop.pastes(refusal.stderr.String(), "orthant node")
	peer.says(&peer.stdout, " is up")
	laptop.orthant("run", "--", "touch", mark).exits(0)
}

func TestAStoppedPeersFolderKeepsItsTrust(t *testing.T) {
	t.Parallel()
	laptop := newMachine(t)
	server := newMachine(t).serve("--name", "server", "--allow", laptop.orthant("id").exits(0).output())
	laptop.serve("--bootstrap", server.Addrs[0], "--trust", server.ID).remembers(server)
	laptop.stopPeer()
	if run := laptop.orthant("run", "--", "printenv", "ORTHANT_PEER_NAME").exits(0); run.output() != "server" {
		t.Error(run)
	}
}

func TestAFolderWhosePeerMetNobodyStillRunsAlone(t *testing.T) {
	t.Parallel()
	founder := newFleet(t, "name=founder").peers[0]
	token := founder.orthant("invite").exits(0).output()
	newMachine(t).orthant("query", "--join", token).exits(0) // A visitor is no member.
	founder.stopPeer()
	founder.orthant("run", "--", "true").exits(0, "this machine alone")

	shutOut := newMachine(t).serve("--join", token)
	shutOut.stopPeer()
	shutOut.orthant("run", "--", "true").exits(0, "cannot reach the fleet", "this machine alone")
}

func TestAJobThatRanAloneIsRetriedAlone(t *testing.T) {
	t.Parallel()
	f, m, gate := newFleet(t, "name=server"), newMachine(t), scratch(t)
	job := decode[jobStatus](m.orthant(append([]string{"run", "--json"}, failsUntil(gate)...)...).exits(1)).Job
	m.serve(f.visit()...).remembers(f.peers[0])
	m.stopPeer()
	write(t, gate, "")
	if retry := m.orthant("retry", job).exits(0, "this machine alone"); retry.output() == "server" {
		t.Error(retry)
	}
}

func TestAJobHandedToAFleetIsFollowedWithNoFlags(t *testing.T) {
	t.Parallel()
	f, home := newFleet(t, "name=server"), newFleet(t, "name=desk", "name=member")
	token := f.peers[0].orthant("invite").exits(0).output()
	secrets := []string{token, words(f.key)[2]}
	guest := newMachine(t)
	for _, c := range []struct {
		m   *machine
		way []string
	}{{guest, []string{"--join", token}}, {newMachine(t), f.visit()}, {home.peers[1], []string{"--join", token}}} {
		m, gate := c.m, scratch(t)
		run := m.orthant(slices.Concat([]string{"run", "--via", "server", "--detach"}, c.way, []string{"--", "sh", "-c", until(gate) + "; echo $ORTHANT_PEER_NAME"})...).exits(0)
		job := run.output()
		if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(run.stderr.String(), secret) }) {
			t.Errorf("a secret is printed: %s", run)
		}
		eventually(t, "the list shows it running", func() bool { return listedStates(m)[job] == "running" })
		m.orthant("cancel", job[:5]).exits(0)
		if state := m.status(job).State; state != "cancelled" {
			t.Errorf("it is %s", state)
		}
		write(t, gate, "")
		m.orthant("retry", job).exits(0, "1 subtask queued again")
		for _, p := range []*process{m.pastes(run.stderr.String(), "orthant wait").exits(0), m.orthant("logs", job).exits(0)} {
			if p.output() != "server" {
				t.Error(p)
			}
		}
		if info, err := os.Stat(filepath.Join(m.dir, "jobs", job, "visit.json")); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the file with the swarm key: %v, %v", info, err)
		}
	}

	// Neither folder has joined the fleet that it visited.
	guest.orthant("run", "--", "true").exits(0, "this machine alone")
	if got := guest.serve("--name", "guest").query("--all").names(); !slices.Equal(got, []string{"guest"}) {
		t.Errorf("the guest's peer sees %v", got)
	}
	home.peers[1].stopPeer()
	home.peers[1].serve("--name", "member").sees(2)
	if got := home.peers[1].query("--all").names(); !slices.Equal(got, []string{"desk", "member"}) {
		t.Errorf("the member sees %v", got)
	}
}

func TestAVisitorsJobIsRetriedInItsFleet(t *testing.T) {
	t.Parallel()
	f, home, gate := newFleet(t, "name=server"), newFleet(t, "name=member"), scratch(t)
	token := f.peers[0].orthant("invite").exits(0).output()
	jobs := map[*machine]*process{}
	for _, m := range []*machine{newMachine(t), home.peers[0]} {
		jobs[m] = m.orthant(append([]string{"run", "--join", token, "--array", "1"}, failsUntil(gate)...)...).exits(1)
	}
	write(t, gate, "")
	for m, run := range jobs {
		if retry := m.pastes(run.stderr.String(), "orthant retry").exits(0); retry.output() != "server" {
			t.Error(retry)
		}
	}
}

func TestAJobHandedToAnAddressNeedsNoOtherMember(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "name=server", "name=laptop")
	server, laptop, stranger := f.peers[0], f.peers[1], newMachine(t)
	laptop.stopPeer()
	server.stopPeer()
	moved := server.serve(server.flags...).Addrs[0]
	laptop.orthant("wait", laptop.detach("--via", moved, "--", "true")).exits(0)
	stranger.orthant("wait", stranger.detach("--swarm-key", f.key, "--via", moved, "--", "true")).exits(0)
}

func TestJobsInSeveralFleetsAreListedAsTheyStand(t *testing.T) {
	t.Parallel()
	home, closed, gate := newFleet(t, "name=desk", "name=laptop"), newFleet(t, "name=server"), scratch(t)
	laptop, command := home.peers[1], []string{"--", "sh", "-c", until(gate)}
	open := newMachine(t).serve("--allow", laptop.ID)
	jobs := []string{
		laptop.detach(append([]string{"--via", "desk", "--need", "name=desk"}, command...)...),
		laptop.detach(slices.Concat(closed.visit("--via", "server"), command)...),
		laptop.detach(append([]string{"--bootstrap", open.Addrs[0], "--via", open.ID, "--trust", open.ID}, command...)...),
	}
	laptop.stopPeer()
	write(t, gate, "")
	eventually(t, "all are listed as done", func() bool {
		states := listedStates(laptop)
		return !slices.ContainsFunc(jobs, func(job string) bool { return states[job] != "done" })
	})
	for _, job := range jobs {
		laptop.orthant("wait", job).exits(0)
	}
}
