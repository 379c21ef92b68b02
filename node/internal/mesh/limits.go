package mesh

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/x/rate"
	ma "github.com/multiformats/go-multiaddr"
)

// The limits are fixed. libp2p's own scale with memory, and are low enough to
// turn away a mass join, or an office behind one address.
const (
	// MaxConnections is how many connections a peer has at once.
	MaxConnections = 4096
	// MaxConnectionsPerAddress counts an IPv4 address or an IPv6 /56. Loopback is exempt.
	MaxConnectionsPerAddress = 1024
	// MaxConnectionRate is how many new connections a second one address may
	// make, after a burst of MaxConnectionsPerAddress. Loopback is exempt.
	MaxConnectionRate = 200
	// MaxStreamsPerPeer is how many streams one peer may have open to this one.
	MaxStreamsPerPeer = 1024

	maxStreams = 16384
	// maxBuffered bounds the windows of all streams, which are promised but
	// seldom filled.
	maxBuffered     = 4 << 30
	maxStreamWindow = 4 << 20

	// warnEvery is the least time between two warnings of the same trouble.
	warnEvery = 10 * time.Second
)

func newResourceManager(refused *refusals) (network.ResourceManager, error) {
	limits := rcmgr.PartialLimitConfig{
		System:      rcmgr.ResourceLimits{Conns: MaxConnections, Streams: maxStreams, Memory: maxBuffered},
		PeerDefault: rcmgr.ResourceLimits{StreamsInbound: MaxStreamsPerPeer, Memory: maxBuffered / 4},
	}
	newRate := rate.Limit{RPS: MaxConnectionRate, Burst: MaxConnectionsPerAddress}
	manager, err := rcmgr.NewResourceManager(
		rcmgr.NewFixedLimiter(limits.Build(rcmgr.InfiniteLimits)),
		rcmgr.WithMetricsDisabled(),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: MaxConnectionsPerAddress}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 56, ConnCount: MaxConnectionsPerAddress}}),
		rcmgr.WithConnRateLimiters(&rate.Limiter{
			NetworkPrefixLimits: []rate.PrefixLimit{
				{Prefix: netip.MustParsePrefix("127.0.0.0/8")},
				{Prefix: netip.MustParsePrefix("::1/128")},
			},
			SubnetRateLimiter: rate.SubnetLimiter{
				IPv4SubnetLimits: []rate.SubnetLimit{{PrefixLength: 32, Limit: newRate}},
				IPv6SubnetLimits: []rate.SubnetLimit{{PrefixLength: 56, Limit: newRate}},
				GracePeriod:      time.Minute,
			},
		}))
	if err != nil {
		return nil, err
	}
	return reportingManager{manager, refused}, nil
}

// A reportingManager tells the user what libp2p refuses in silence.
type reportingManager struct {
	network.ResourceManager
	refused *refusals
}

func (r reportingManager) OpenConnection(dir network.Direction, usesFD bool, remote ma.Multiaddr) (network.ConnManagementScope, error) {
	scope, err := r.ResourceManager.OpenConnection(dir, usesFD, remote)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", r.refused.report(connectionLimit(err), remote), err)
	}
	return scope, nil
}

// connectionLimit names the limit behind an error, which has only its text to go by.
func connectionLimit(err error) limit {
	switch {
	case strings.Contains(err.Error(), "rate limit"):
		return limit{"new connections a second from one address", MaxConnectionRate}
	case strings.Contains(err.Error(), "per ip"):
		return limit{"connections with one address", MaxConnectionsPerAddress}
	}
	return limit{"connections", MaxConnections}
}

func (r reportingManager) OpenStream(id peer.ID, dir network.Direction) (network.StreamManagementScope, error) {
	scope, err := r.ResourceManager.OpenStream(id, dir)
	if err == nil {
		return scope, nil
	}
	over := limit{"streams", maxStreams}
	if strings.Contains(err.Error(), "peer:") {
		over = limit{"streams from one peer", MaxStreamsPerPeer}
	}
	return nil, fmt.Errorf("%w: %w", r.refused.report(over, id), err)
}

// Refused counts and logs that a service has turned a peer away at a limit of its own.
func (m *Mesh) Refused(who peer.ID, most int, what string) {
	_ = m.refusals.report(limit{what, most}, who)
}

type limit struct {
	name  string
	value int
}

func (l limit) Error() string { return fmt.Sprintf("over the limit of %d %s", l.value, l.name) }

// refusals counts what was turned away, and logs each limit now and then, so
// that a flood cannot fill the log.
type refusals struct {
	log    *slog.Logger
	mu     sync.Mutex
	total  uint64
	logged map[limit]time.Time
}

// report returns the limit, as the error to pass on.
func (r *refusals) report(l limit, who fmt.Stringer) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.total++
	if last, ok := r.logged[l]; ok && time.Since(last) < warnEvery {
		return l
	}
	if r.logged == nil {
		r.logged = make(map[limit]time.Time)
	}
	r.logged[l] = time.Now()
	r.log.Warn("refused a peer: "+l.Error(), "peer", who.String())
	return l
}

func (r *refusals) count() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.total
}
