package node

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"

	"github.com/orthant/orthant/node/internal/token"
	"github.com/orthant/orthant/space"
)

func TestFindThroughEveryKindOfClient(t *testing.T) {
	first := peerConfig(t, "small", 2)
	small := startPeer(t, first)
	large := startPeer(t, peerConfig(t, "large", 64, small.Addrs()...))
	medium := startPeer(t, peerConfig(t, "medium", 8, large.Addrs()...))
	viaSocket, err := Connect(t.Context(), first.Dir)
	if err != nil {
		t.Fatal(err)
	}
	visitor := startPeer(t, Config{Dir: first.Dir, Transient: true, Bootstrap: medium.Addrs()})
	for name, c := range map[string]*Client{"in process": medium.Client, "socket": viaSocket, "visitor": visitor.Client} {
		t.Run(name, func(t *testing.T) {
			waitToSee(t, c, "large", "medium", "small")
			answer, err := c.Find(t.Context(), Query{Requirement: "cpu=4", Trace: true})
			if err != nil || !slices.Equal(matchNames(answer), []string{"medium", "large"}) || len(answer.Trace) == 0 {
				t.Fatalf("got %+v, %v", answer, err)
			}
			if best := answer.Matches[0]; best.ID != medium.ID() || !slices.Equal(best.Addrs, medium.Addrs()) || best.Free[space.CPU] != 8 {
				t.Errorf("the best match is %+v", best)
			}
			answer, err = c.Find(t.Context(), Query{Requirement: "cpu=65"})
			if err != nil || len(answer.Matches) > 0 || !strings.Contains(answer.Explanation, "large") {
				t.Errorf("a miss: %+v, %v", answer, err)
			}
			_, err = c.Find(t.Context(), Query{Requirement: "mem=32"})
			wantFailure(t, err, ErrInvalid, "mem=32")
			for _, of := range []string{large.ID(), "LARGE", large.Addrs()[0]} {
				if links, err := c.Links(t.Context(), of); err != nil || links.ID != large.ID() || len(links.Point) != 4 {
					t.Errorf("links of %s: %+v, %v", of, links, err)
				}
			}
			_, err = c.Links(t.Context(), "nobody")
			wantFailure(t, err, ErrInvalid, "nobody")
		})
	}
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	down, _ := deadAddr(t)
	config := peerConfig(t, "a", 1)
	config.Relay, config.Listen = true, []string{onLoopback, "/ip4/127.0.0.1/udp/0/quic-v1"}
	a := startPeer(t, config)
	b := startPeer(t, peerConfig(t, "b", 1, append(a.Addrs(), down)...))
	visitor := startPeer(t, Config{Dir: config.Dir, Transient: true, Bootstrap: a.Addrs()})
	viaSocket, err := Connect(t.Context(), config.Dir)
	if err != nil {
		t.Fatal(err)
	}
	waitToSee(t, viaSocket, "a", "b")
	waitToSee(t, visitor.Client, "a", "b")
	if err := errors.Join(visitor.Close(), b.Close(), a.Close()); err != nil {
		t.Fatal(err)
	}
	_, err = viaSocket.Info(t.Context())
	wantFailure(t, err, ErrNotRunning)
	_, err = a.Find(t.Context(), Query{})
	wantFailure(t, err, ErrUnreachable)
}

func TestFailedStartIsUndone(t *testing.T) {
	other := startPeer(t, peerConfig(t, "other", 1))
	config := peerConfig(t, "a", 1)
	running := goleak.IgnoreCurrent()

	_, err := Start(cancelled(), config)
	wantFailure(t, err, context.Canceled)
	taken := config
	taken.Listen = []string{onLoopback, other.mesh.Listening()[0].String()}
	_, err = Start(t.Context(), taken)
	wantFailure(t, err, ErrInvalid, taken.Listen[1], "--listen")
	if err := other.Close(); err != nil {
		t.Fatal(err)
	}
	goleak.VerifyNone(t, running)
	startPeer(t, config) // the lock is free again
}

func TestSecondPeerOnAFolderIsRefused(t *testing.T) {
	config := peerConfig(t, "a", 1)
	startPeer(t, config)
	_, err := Start(t.Context(), config)
	wantFailure(t, err, ErrInvalid, config.Dir, "another peer")
	if _, err := Connect(t.Context(), config.Dir); err != nil {
		t.Errorf("the refusal harmed the first peer: %v", err)
	}
}

func TestBadSettingsNameTheCause(t *testing.T) {
	id := startPeer(t, peerConfig(t, "a", 1)).ID()
	for want, spoil := range map[string]func(*Config){
		"/ip4/192.0.2.7/tcp/4001": func(c *Config) { c.Listen = []string{"localhost:4001"} },
		"/p2p/":                   func(c *Config) { c.Bootstrap = []string{"/ip4/127.0.0.1/tcp/1"} },
		"no host":                 func(c *Config) { c.Bootstrap = []string{"/p2p/" + id} },
		"cannot dial":             func(c *Config) { c.Announce = []string{"/ip4/0.0.0.0/tcp/4001"} },
		"orthant id":              func(c *Config) { c.Allow = []string{"bob"} },
		"trusted peer":            func(c *Config) { c.Trust = []string{id[1:]} },
		"needs a swarm key":       func(c *Config) { c.Allow = []string{"members"} },
		"must have 32":            func(c *Config) { c.SwarmKey = SwarmKey("short") },
		"only TCP":                func(c *Config) { c.SwarmKey, c.Listen = NewSwarmKey(), []string{"/ip4/127.0.0.1/udp/0/quic-v1"} },
		"--set licences=":         func(c *Config) { c.Consumable = []string{"licences"} },
		"named twice":             func(c *Config) { c.Axes = space.Axes{"cpu", "CPU"} },
		"orthant invite":          func(c *Config) { c.Join = "hello" },
	} {
		config := peerConfig(t, "b", 1)
		spoil(&config)
		_, err := Start(t.Context(), config)
		wantFailure(t, err, ErrInvalid, want)
	}
}

func TestBootstrapPeerThatIsDownIsRetried(t *testing.T) {
	addr, late := deadAddr(t)
	var told userMessages
	config := peerConfig(t, "early", 1, addr)
	config.Log = told.logger()
	early := startPeer(t, config)
	told.waitFor(t, "nothing is listening")
	if answer, err := early.Find(t.Context(), Query{}); err != nil || answer.Complete {
		t.Errorf("a peer that has not joined answers %+v, %v", answer, err)
	}
	startPeer(t, late)
	waitToSee(t, early.Client, "early", "late")
	told.waitFor(t, "joined")
}

func TestJoinByTokenThenRejoinWithNoSettings(t *testing.T) {
	founding := peerConfig(t, "a", 1)
	founding.SwarmKey, founding.Axes = NewSwarmKey(), space.Axes{space.Mem, space.CPU}
	a := startPeer(t, founding)
	b := startPeer(t, peerConfigWithToken(t, "b", a))
	waitToSee(t, a.Client, "a", "b")

	// The token outlives the peer that issued it.
	config := peerConfigWithToken(t, "c", a)
	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
	c := startPeer(t, config)
	waitToSee(t, c.Client, "b", "c")
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}

	config.Join, config.Machine.Capacity = "", space.Amounts{space.CPU: 1, space.Mem: 2 * oneGiB}
	again := startPeer(t, config)
	waitToSee(t, again.Client, "b", "c")
	waitUntil(t, func() error {
		answer, err := b.Find(t.Context(), Query{Requirement: "mem==2GiB"})
		if err == nil && (len(answer.Matches) != 1 || answer.Matches[0].ID != c.ID()) {
			return errors.New("the restarted peer is not listed with its new memory")
		}
		return err
	})
	if info, err := again.Info(t.Context()); err != nil || !info.Closed || !slices.Equal(info.Axes, founding.Axes) {
		t.Errorf("after the restart: %+v, %v", info, err)
	}

	// A visitor on that folder uses its key where it is needed, and only there.
	waitToSee(t, startPeer(t, Config{Dir: config.Dir, Transient: true, Bootstrap: b.Addrs()}).Client, "b", "c")
	open := startPeer(t, peerConfig(t, "open", 1))
	visitor := startPeer(t, Config{Dir: config.Dir, Transient: true, Bootstrap: open.Addrs()})
	waitToSee(t, visitor.Client, "open")
	if visitor.trusts(open.owner) {
		t.Error("a saved swarm key made the visitor trust an open fleet")
	}
}

func peerConfigWithToken(t *testing.T, name string, inviter *Node) Config {
	token, err := inviter.Invite(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	config := peerConfig(t, name, 1)
	config.Join = token
	return config
}

func TestLeavingAClosedFleetForAnOpenOneIsNotSilent(t *testing.T) {
	config := peerConfig(t, "mover", 1)
	config.SwarmKey = NewSwarmKey()
	if err := startPeer(t, config).Close(); err != nil {
		t.Fatal(err)
	}
	var told userMessages
	open := startPeer(t, peerConfig(t, "open", 1))
	config.SwarmKey, config.Join, config.Log = nil, token.Token{Peers: []peer.AddrInfo{open.self()}}.Text(), told.logger()
	startPeer(t, config)
	told.waitFor(t, "the token is for an open fleet")
}

func TestFounderRejoinsFromItsBook(t *testing.T) {
	config := peerConfig(t, "a", 1)
	a := startPeer(t, config)
	b := startPeer(t, peerConfig(t, "b", 1, a.Addrs()...))
	waitToSee(t, a.Client, "a", "b")
	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
	waitToSee(t, startPeer(t, config).Client, "a", "b") // on another port, which b cannot know
	waitToSee(t, b.Client, "a", "b")
}

func TestMistakenStartLosesNothing(t *testing.T) {
	founding := peerConfig(t, "a", 1)
	founding.SwarmKey = NewSwarmKey()
	a := startPeer(t, founding)
	config := peerConfigWithToken(t, "b", a)
	b := startPeer(t, config)
	waitToSee(t, b.Client, "a", "b")
	config.Join = ""
	wrongKey, wrongAxes := config, config
	wrongKey.SwarmKey, wrongKey.Bootstrap = NewSwarmKey(), a.Addrs()
	wrongAxes.Axes = space.Axes{space.CPU}
	for _, next := range []Config{wrongKey, wrongAxes, config} {
		if err := b.Close(); err != nil {
			t.Fatal(err)
		}
		b = startPeer(t, next)
	}
	waitToSee(t, b.Client, "a", "b")
}

func TestOtherAxesAreRefusedWithBothNamed(t *testing.T) {
	fleet := startPeer(t, peerConfig(t, "a", 1))
	config := peerConfig(t, "b", 1, fleet.Addrs()...)
	config.Axes = space.Axes{space.CPU, space.MHz}
	wantFailure(t, <-startPeer(t, config).Failed(), ErrInvalid, "cpu,mhz", "cpu,mem,disk,gpu")
	waitToSee(t, fleet.Client, "a")
}

func TestVisitorAndDoctorNameWhatIsWrong(t *testing.T) {
	down, _ := deadAddr(t)
	open := startPeer(t, peerConfig(t, "open", 1))
	closing := peerConfig(t, "closed", 1)
	closing.SwarmKey = NewSwarmKey()
	closed := startPeer(t, closing)
	for kind, c := range map[FindingKind]struct {
		config Config
		says   string
	}{
		FindingOK:           {Config{Bootstrap: closed.Addrs(), SwarmKey: closing.SwarmKey}, ""},
		FindingOtherAxes:    {Config{Bootstrap: open.Addrs(), Axes: space.Axes{space.CPU}}, ""},
		FindingNotListening: {Config{Bootstrap: []string{down}}, "nothing is listening"},
		FindingWrongID:      {Config{Bootstrap: []string{strings.Replace(open.Addrs()[0], open.ID(), closed.ID(), 1)}}, open.ID()},
		FindingWrongKey:     {Config{Bootstrap: closed.Addrs(), SwarmKey: NewSwarmKey()}, "swarm key"},
	} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			c.config.Dir, c.config.Transient = t.TempDir(), true
			findings, err := Doctor(t.Context(), c.config)
			if err != nil || len(findings) != 2 || findings[0].Kind != FindingNote || findings[1].Kind != kind {
				t.Fatalf("got %+v, %v", findings, err)
			}
			if c.says != "" {
				_, err = Start(t.Context(), c.config)
				wantFailure(t, err, ErrUnreachable, c.says)
			}
		})
	}
}

func TestWhoseWorkIsTakenAndWhoIsTrusted(t *testing.T) {
	stranger := startPeer(t, peerConfig(t, "stranger", 1))
	friend := startPeer(t, peerConfig(t, "friend", 1))
	config := peerConfig(t, "a", 1)
	config.Allow, config.Trust = []string{friend.ID()}, []string{friend.ID()}
	open := startPeer(t, config)
	visitor := startPeer(t, Config{Dir: config.Dir, Transient: true, Bootstrap: open.Addrs()})
	config = peerConfig(t, "b", 1)
	config.SwarmKey = NewSwarmKey()
	closed := startPeer(t, config)
	config.Dir, config.Allow = t.TempDir(), []string{AllowMembers}
	generous := startPeer(t, config)
	for name, c := range map[string]struct {
		n             *Node
		other         peer.ID
		takes, trusts bool
	}{
		"itself":                    {stranger, stranger.owner, true, true},
		"by default":                {stranger, friend.owner, false, false},
		"named":                     {open, friend.owner, true, true},
		"not named":                 {open, stranger.owner, false, false},
		"a visitor's peer":          {visitor, open.owner, true, true},
		"trusted by visitor's peer": {visitor, friend.owner, false, true},
		"unknown to visitor's peer": {visitor, stranger.owner, false, false},
		"a member":                  {closed, stranger.owner, false, true},
		"an allowed member":         {generous, stranger.owner, true, true},
	} {
		if takes, trusts := c.n.takes(c.other), c.n.trusts(c.other); takes != c.takes || trusts != c.trusts {
			t.Errorf("%s: takes %t, trusts %t", name, takes, trusts)
		}
	}
	if err := open.Drain(t.Context()); err != nil || open.takes(friend.owner) {
		t.Errorf("a drained peer still takes work (%v)", err)
	}
}

func TestPoolOfOneMachineNeitherListensNorLocks(t *testing.T) {
	config := peerConfig(t, "peer", 1)
	startPeer(t, config)
	alone := startPeer(t, Config{Dir: config.Dir, Transient: true, Machine: space.Machine{Name: "alone"}})
	answer := waitToSee(t, alone.Client, "alone")
	if got := answer.Matches[0]; len(got.Addrs) > 0 || got.Capacity[space.CPU] <= 0 || got.Labels["os"] == "" {
		t.Errorf("the probed machine is %+v", got)
	}
}

func TestFreeIsCapacityLessWhatIsGranted(t *testing.T) {
	config := peerConfig(t, "a", 4096)
	config.SkipProbe, config.Consumable = false, []string{"Seats"}
	config.Machine.Capacity["seats"], config.Machine.Capacity["score"] = 3, 9
	parsed, err := config.parse()
	if err != nil {
		t.Fatal(err)
	}
	n := &Node{settings: parsed, way: parsed.way, log: parsed.Log}
	if err := n.describeMachine(t.Context()); err != nil {
		t.Fatal(err)
	}
	n.resources.Granted = func() space.Amounts { return space.Amounts{space.CPU: 96, "seats": 1} }
	free := n.resources.Live().Free
	if _, has := free["score"]; has || free[space.CPU] != 4000 || free["seats"] != 2 || free[space.Disk] > n.resources.Whole().Capacity[space.Disk] {
		t.Errorf("free: %v", free)
	}
}

// The fixture's peers do not exist, so the node is taken only as far as reading the folder.
func TestStateFolderOfTheFirstReleaseOpens(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	fixture, _ := fs.Sub(os.DirFS("testdata"), "state-v1")
	if err := os.CopyFS(dir, fixture); err != nil {
		t.Fatal(err)
	}
	parsed, err := Config{Dir: dir}.parse()
	if err != nil {
		t.Fatal(err)
	}
	n := &Node{settings: parsed, way: parsed.way, log: parsed.Log, cancel: func() {}}
	if err := errors.Join(n.openFolder(t.Context()), n.stop()); err != nil {
		t.Fatal(err)
	}
	s := n.settings
	if n.ID() != "12D3KooWMRroAxy3sM3hauAS1giytRSnAqiWKwNvfSGL3ikwZgWi" || string(n.way.SwarmKey) != strings.Repeat("\x07", 32) || s.Axes.String() != "cpu,mem" || n.recalled.Port != 4002 {
		t.Errorf("read %s with %+v", n.ID(), s)
	}
	if len(n.way.Bootstrap) != 1 || len(n.way.Book) != 2 || n.way.Book[1].Addrs[1].String() != "/ip6/2001:db8::8/tcp/4001" {
		t.Errorf("read the bootstrap peers %v and the book %v", n.way.Bootstrap, n.way.Book)
	}
}

func TestATokenIsNoBootstrapAddressAndIsNotQuoted(t *testing.T) {
	given := token.Token{SwarmKey: NewSwarmKey()}.Text()
	_, err := Config{Dir: t.TempDir(), Bootstrap: []string{given}}.parse()
	if wantFailure(t, err, ErrInvalid, "--join"); strings.Contains(err.Error(), given[10:40]) {
		t.Errorf("the secret is in the message: %v", err)
	}
}
