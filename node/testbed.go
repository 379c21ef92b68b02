package node

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
)

// callsPerCore keeps the cores busy, and each call well within its timeout.
const callsPerCore = 16

// TestbedConfig describes a [Testbed].
type TestbedConfig struct {
	// Commands is how many commands all its peers may run at once.
	Commands int
	// Connections is how many connections they keep in all, counting both ends.
	Connections int
	// Idle is how long an unused connection is kept.
	Idle time.Duration
	// Control answers [Client.Control]. It may be nil.
	Control func(ctx context.Context, request []byte) ([]byte, error)
}

// A Testbed runs many peers in one process. They trust each other, share its
// limits, and remember no fleet. When the process cannot keep up with them,
// their upkeep slows down and nothing times out. Most callers want package testnet, which is
// built on it.
type Testbed struct {
	config TestbedConfig
	pool   *mesh.Pool
	pace   *membership.Pace
	// commandSlots holds a value for each command that runs.
	commandSlots chan struct{}

	mu    sync.RWMutex
	peers map[peer.ID]*Node
	away  map[peer.ID]bool // the far side of a split
}

// NewTestbed returns a testbed with no peers.
func NewTestbed(config TestbedConfig) *Testbed {
	return &Testbed{
		config:       config,
		pool:         mesh.NewPool(config.Connections, max(config.Idle, time.Second)),
		pace:         membership.NewPace(callsPerCore * runtime.GOMAXPROCS(0)),
		commandSlots: make(chan struct{}, max(config.Commands, 1)),
		peers:        make(map[peer.ID]*Node),
	}
}

// StartHead starts a peer that has the identity of config.Dir, locks it, serves
// its socket and keeps jobs there.
func (t *Testbed) StartHead(ctx context.Context, config Config) (*Node, error) {
	return t.start(ctx, config, roleTestbedHead)
}

// Start starts a peer with a throwaway identity. It uses config.Dir only to run commands.
func (t *Testbed) Start(ctx context.Context, config Config) (*Node, error) {
	return t.start(ctx, config, roleTestbedPeer)
}

func (t *Testbed) start(ctx context.Context, config Config, as role) (*Node, error) {
	n, err := start(ctx, config, as, t)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.peers[n.owner] = n
	n.onClose(func() error {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.peers, n.owner)
		return nil
	})
	return n, nil
}

// Kill stops a peer as a crash would, without a word to the others.
func (t *Testbed) Kill(n *Node) error {
	// With the network gone first, nothing that the peer says in closing gets out.
	n.mesh.Host().Network().Close()
	return n.stop()
}

// Split cuts the given peers off from the testbed's others, until the next
// Split. With none it heals. Peers outside the testbed reach both sides.
func (t *Testbed) Split(away []*Node) {
	t.mu.Lock()
	t.away = make(map[peer.ID]bool)
	for _, n := range away {
		t.away[n.owner] = true
	}
	t.mu.Unlock()
	for _, n := range away {
		n.mesh.CutUnreachable()
	}
}

// gate says which peers one of the testbed's may connect with.
func (t *Testbed) gate(self peer.ID) func(peer.ID) bool {
	return func(other peer.ID) bool {
		t.mu.RLock()
		defer t.mu.RUnlock()
		return t.peers[other] == nil || t.away[self] == t.away[other]
	}
}

func (t *Testbed) ids() []peer.ID {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.peers))
}

func (t *Testbed) has(id peer.ID) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.peers[id] != nil
}

var controlMethod = rpc.JSON[[]byte, []byte]("/orthant/local/control/1")

// Control passes a request to the [TestbedConfig.Control] of the peer's testbed.
func (c *Client) Control(ctx context.Context, request []byte) ([]byte, error) {
	return controlMethod.Ask(ctx, c.open, request)
}

func (n *Node) control(ctx context.Context, request []byte) ([]byte, error) {
	if n.testbed == nil || n.testbed.config.Control == nil {
		return nil, rpc.Invalidf("what runs on %s is a peer, not a testnet", n.way.Folder)
	}
	return n.testbed.config.Control(ctx, request)
}
