package netns

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/scheduler/job"
)

var fixedPort = []string{"--listen", "/ip4/0.0.0.0/tcp/4001"}

// addDockerHost gives a host the bridges that every machine with Docker has.
func (l *lan) addDockerHost() *host {
	h := l.addHost()
	for i, name := range []string{"docker0", "br-0123456789ab", "br-ba9876543210"} {
		h.sh("ip link add name %s type bridge; ip addr add 172.%d.0.1/16 dev %[1]s; ip link set %[1]s up", name, 17+i)
	}
	return h
}

// diagnosis is the doctor's finding about a peer, given all its addresses.
func (h *host) diagnosis(of *peer, flags ...string) node.Finding {
	h.t.Helper()
	for _, addr := range of.Addrs {
		if !strings.Contains(addr, "/127.") {
			flags = append(flags, "--bootstrap", addr)
		}
	}
	out, err := h.orthant(h.t.TempDir(), append([]string{"doctor", "--json"}, flags...)...)
	var report struct{ Findings []node.Finding }
	if json.Unmarshal([]byte(out), &report) != nil {
		h.t.Fatalf("doctor printed %q, %v", out, err)
	}
	about := slices.IndexFunc(report.Findings, func(f node.Finding) bool { return f.Subject == of.ID })
	if about < 0 {
		h.t.Fatalf("doctor says nothing of %s: %s", of.ID, out)
	}
	return report.Findings[about]
}

func TestDoctorIsNotMisledByASharedBridgeAddress(t *testing.T) {
	t.Parallel()
	l, key := newLAN(t, "192.0.2"), []string{"--swarm-key", swarmKeyFile(t)}
	here, there := l.addDockerHost(), l.addDockerHost()
	far := there.startPeer("far", append(key, fixedPort...)...)
	check := func(when string, want node.FindingKind) {
		t.Helper()
		if got := here.diagnosis(far, key...); got.Kind != want || strings.Contains(got.Detail, "/172.") {
			t.Errorf("%s: %+v, want %s", when, got, want)
		}
	}
	there.filter(`iifname "eth0" drop`)
	check("behind a firewall, with no peer here", node.FindingNoAnswer)
	near := here.startPeer("near", append(key, fixedPort...)...)
	check("behind a firewall", node.FindingNoAnswer)
	there.filter()
	check("in the open", node.FindingOK)
	far.kill()
	check("stopped", node.FindingNotListening)

	if got := here.diagnosis(near, "--swarm-key", swarmKeyFile(t)); got.Kind != node.FindingWrongKey {
		t.Errorf("a peer that really is on this machine, with another key: %+v", got)
	}
}

func TestBridgesDoNotCrowdTheRealAddressOutOfAToken(t *testing.T) {
	t.Parallel()
	l := newLAN(t, "192.0.2")
	first := l.addDockerHost().startPeer("first")
	if !strings.Contains(first.Addrs[0], first.host.ip) {
		t.Errorf("the address to join by is %s", first.Addrs[0])
	}
	token := strings.TrimSpace(first.orthant("invite"))
	if _, err := l.addDockerHost().orthant(t.TempDir(), "query", "--join", token); err != nil {
		t.Error(err)
	}
}

// runLongCommand has a worker run a command of the desk's, and returns a test of whether it still runs.
func runLongCommand(t *testing.T, desk, worker *peer) (running func() bool) {
	t.Helper()
	waitUntil(t, func() error { return desk.sees([]*peer{desk, worker}) })
	pidFile := filepath.Join(t.TempDir(), "pid")
	desk.orthant("run", "--detach", "--need", "name="+worker.name, "--", "sh", "-c", "echo $$ >"+pidFile+"; exec sleep 300")
	running = func() bool {
		pid, _ := os.ReadFile(pidFile)
		stat, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/stat")
		// A command that is paused has the state T.
		return strings.Contains(string(stat), "(sleep) S")
	}
	waitUntil(t, func() error { return unless(running(), "the command has not started") })
	return running
}

func unless(holds bool, failure string) error {
	if holds {
		return nil
	}
	return errors.New(failure)
}

func TestAFirewalledAddressDoesNotHideThatAPeerWasKilled(t *testing.T) {
	t.Parallel()
	l, key := newLAN(t, "192.0.2"), swarmKeyFile(t)
	worker, deskHost := l.addHost().startPeer("worker", "--swarm-key", key, "--allow", "members"), l.addHost()
	deskHost.sh("ip addr add 192.0.2.200/24 dev eth0")
	deskHost.filter("ip daddr 192.0.2.200 drop")
	desk := deskHost.startPeer("desk", worker.joining("--swarm-key", key)...)
	running := runLongCommand(t, desk, worker)
	desk.kill()
	if time.Sleep(job.Lease + job.RenewEvery); !running() {
		t.Error("the command was paused, as if its request manager were cut off")
	}
}

// Containers on two machines often have one address, as do laptops in two homes.
func TestARefusalByOnesOwnMachineDoesNotKeepCommandsRunning(t *testing.T) {
	t.Parallel()
	l, key := newLAN(t, "192.0.2"), swarmKeyFile(t)
	workerHost, deskHost := l.addHost(), l.addHiddenHost()
	worker := workerHost.startPeer("worker", "--swarm-key", key, "--allow", "members")
	workerHost.sh("ip link add name inner type bridge; ip addr add %s/32 dev inner; ip link set inner up", deskHost.ip)
	desk := deskHost.startPeer("desk", worker.joining("--swarm-key", key)...)
	running := runLongCommand(t, desk, worker)
	deskHost.router.sh("nft insert rule ip router through meta l4proto tcp reject with tcp reset")
	workerHost.sh("nft 'table ip cut { chain out { type filter hook output priority 0; ip daddr %s meta l4proto tcp reject with tcp reset; }; }'", deskHost.router.ip)
	waitUntil(t, func() error {
		return unless(!running(), "the command runs on, though its request manager is only cut off")
	})
}

func TestLANFollowsAChangeOfAddress(t *testing.T) {
	t.Parallel()
	a, b := newLAN(t, "198.51.100").addHost().startPeer("a", "--lan"), newLAN(t, "203.0.113").addHost().startPeer("b", "--lan")
	office := newLAN(t, "192.0.2")
	for _, p := range []*peer{a, b} {
		p.host.sh("ip link del eth0")
		p.host.ip = office.plug(p.host, "eth1")
	}
	waitWhole(t, "moved to one network", a, b)
	waitUntil(t, func() error {
		answer, err := a.find("name=b")
		return unless(err == nil && len(answer.Matches) == 1 && strings.Contains(answer.Matches[0].Addrs[0], b.host.ip), fmt.Sprint(answer, err))
	})
}

// A relayed fleet has a hidden peer, and one outside that has a connection with it only through the relay.
type relayedFleet struct{ relay, hidden, outside *peer }

func startRelayedFleet(t *testing.T) relayedFleet {
	l := newLAN(t, "192.0.2")
	f := relayedFleet{relay: l.addHost().startPeer("relay", "--relay", "--swarm-key", swarmKeyFile(t))}
	token := strings.TrimSpace(f.relay.orthant("invite"))
	hiddenHost, outsideHost := l.addHiddenHost(), l.addHost()
	// With a route, the hidden peer's own address is silent, as it is on a real network.
	outsideHost.sh("ip route add default via %s", hiddenHost.router.ip)
	outsideHost.filter("ip saddr " + hiddenHost.router.ip + " drop")
	f.hidden, f.outside = hiddenHost.startPeer("hidden", "--join", token), outsideHost.startPeer("outside", "--join", token)
	waitUntil(t, func() error { return f.dialHidden(recovery) })
	return f
}

// dialHidden has the peer outside call the hidden one through the relay.
func (f relayedFleet) dialHidden(patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	client, err := node.Connect(ctx, f.outside.dir)
	if err == nil {
		_, err = client.Links(ctx, f.relay.Addrs[0]+"/p2p-circuit/p2p/"+f.hidden.ID)
	}
	return err
}

func (f relayedFleet) awaitTethers(t *testing.T, count int) {
	t.Helper()
	waitUntil(t, func() error {
		return unless(strings.Count(f.hidden.log(), "reach it through a relay") >= count, "the hidden peer is not on the relay")
	})
}

func TestAHiddenPeerThatIsBackOnItsRelayAnswersTheFirstDial(t *testing.T) {
	t.Parallel()
	outages := map[string]func(*testing.T, *relayedFleet, func()){
		"the relay restarts": func(t *testing.T, f *relayedFleet, meanwhile func()) {
			f.relay.kill()
			meanwhile()
			// Until the end it shuns the peer outside, whose dial must be its own.
			f.relay.host.sh("nft 'table ip shun { chain out { type filter hook output priority 0; ip daddr %s tcp flags == syn drop; }; }'", f.outside.host.ip)
			f.relay = f.relay.host.startPeerOn(f.relay.dir, "relay", "--relay")
			f.awaitTethers(t, 2)
		},
		"the hidden peer restarts": func(t *testing.T, f *relayedFleet, meanwhile func()) {
			f.hidden.kill()
			meanwhile()
			f.hidden = f.hidden.host.startPeerOn(f.hidden.dir, "hidden")
			f.awaitTethers(t, 1)
		},
	}
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startRelayedFleet(t)
			outage(t, &f, func() {
				for range 3 {
					if f.dialHidden(time.Second) == nil {
						t.Fatal("the hidden peer answered during the outage")
					}
				}
			})
			if err := f.dialHidden(recovery); err != nil {
				t.Error(err)
			}
		})
	}
}
