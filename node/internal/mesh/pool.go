package mesh

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"golang.org/x/time/rate"

	"github.com/orthant/orthant/node/internal/routine"
)

const (
	// keptConnections is how many connections a peer keeps before it closes
	// the least recently used. It needs about 50 in a fleet of any size.
	keptConnections = 512
	// idleTimeout outlasts the overlay's search for links under churn, since
	// one handshake costs as much as dozens of calls.
	idleTimeout = 2 * time.Minute
	// grace spares a connection that has only just been used: its last bytes
	// may still be on their way.
	grace = time.Second
)

// A Pool bounds the connections of one or more meshes, counting each end. It
// closes those that are idle, and the least recently used when there are too
// many. It never closes one that is held.
type Pool struct {
	size int
	idle time.Duration
	open atomic.Int64

	trimming sync.Mutex
	mu       sync.Mutex
	meshes   map[*Mesh]struct{}
}

// NewPool returns a pool of the given size that closes connections idle for that long.
func NewPool(size int, idle time.Duration) *Pool {
	return &Pool{size: size, idle: idle, meshes: make(map[*Mesh]struct{})}
}

func (p *Pool) add(m *Mesh) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.meshes[m] = struct{}{}
}

func (p *Pool) remove(m *Mesh) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.meshes, m)
}

// trim makes room for many connections at once, so that it runs seldom.
func (p *Pool) trim() {
	if !p.trimming.TryLock() {
		return
	}
	defer p.trimming.Unlock()
	if p.open.Load() <= int64(p.size) {
		return
	}
	p.mu.Lock()
	meshes := slices.Collect(maps.Keys(p.meshes))
	p.mu.Unlock()
	var spare []spareConn
	for _, m := range meshes {
		spare = append(spare, m.spareConns(grace)...)
	}
	closeOldest(spare, int(p.open.Load())-(p.size-p.size/16))
}

// usage is what a mesh knows of a peer that it is connected to or holds. It is under Mesh.mu.
type usage struct {
	holds int
	used  time.Time
	kept  *callStream   // an idle stream for the next call to the peer
	calls *rate.Limiter // of calls from the peer
	// sighting outlasts the connections, for as long as the peer is still dialled.
	sighting sighting
	located  network.Conn // the connection whose ends were last located
}

// touch notes that a peer is in use. The caller holds m.mu.
func (m *Mesh) touch(id peer.ID) *usage {
	u := m.usage[id]
	if u == nil {
		u = new(usage)
		m.usage[id] = u
	}
	u.used = time.Now()
	return u
}

// Hold keeps this end from closing its connections with a peer until release,
// which must be called exactly once.
func (m *Mesh) Hold(id peer.ID) (release func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	u := m.touch(id)
	u.holds++
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		u.used = time.Now()
		u.holds--
	}
}

func (m *Mesh) connected(_ network.Network, conn network.Conn) {
	id := conn.RemotePeer()
	only := len(m.host.Network().ConnsToPeer(id)) <= 1
	m.mu.Lock()
	u := m.touch(id)
	u.sighting = u.sighting.after(conn, only)
	m.endDiallings(conn)
	m.mu.Unlock()
	m.counters.handshakes.Add(1)
	if pool := m.config.Pool; pool.open.Add(1) > int64(pool.size) {
		routine.Wake(m.crowded)
	}
}

func (m *Mesh) disconnected(_ network.Network, conn network.Conn) {
	m.config.Pool.open.Add(-1)
	m.mu.Lock()
	defer m.mu.Unlock()
	u := m.usage[conn.RemotePeer()]
	if u == nil {
		return
	}
	if u.kept != nil && u.kept.Conn() == conn {
		u.kept = nil
	}
	if u.located == conn {
		u.located = nil
	}
}

func (m *Mesh) janitor() {
	pool := m.config.Pool
	ticker := time.NewTicker(pool.idle / 4)
	defer ticker.Stop()
	looks := time.NewTicker(lookEvery)
	defer looks.Stop()
	var warned time.Time
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-m.crowded:
		case <-looks.C:
			m.checkSilent(time.Now())
		case cause := <-m.starved:
			if time.Since(warned) >= warnEvery {
				warned = time.Now()
				m.config.Log.Warn("this peer is out of file descriptors, so new connections must wait", "cause", cause, "fix", FixDescriptors)
			}
			m.freeDescriptors()
		case <-ticker.C:
			for _, s := range m.spareConns(pool.idle) {
				s.close()
			}
			m.forgetAbsent()
		}
		pool.trim()
	}
}

// freeDescriptors closes the least recently used quarter of the spare connections.
func (m *Mesh) freeDescriptors() {
	spare := m.spareConns(grace)
	closeOldest(spare, (len(spare)+3)/4)
}

func closeOldest(spare []spareConn, count int) {
	slices.SortFunc(spare, func(a, b spareConn) int { return a.used.Compare(b.used) })
	for _, s := range spare[:min(max(count, 0), len(spare))] {
		s.close()
	}
}

func (m *Mesh) forgetAbsent() {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.usage, func(id peer.ID, u *usage) bool {
		return u.holds == 0 && !m.Connected(id) && time.Since(u.used) >= m.config.Pool.idle/4
	})
}

// A spareConn is a connection that nobody needed when it was listed.
type spareConn struct {
	mesh *Mesh
	conn network.Conn
	used time.Time
}

// spareConns lists the connections that have not been used for a while.
func (m *Mesh) spareConns(unused time.Duration) []spareConn {
	conns := m.host.Network().Conns()
	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	var spare []spareConn
	for _, conn := range conns {
		if u := m.usage[conn.RemotePeer()]; u != nil && u.holds == 0 && now.Sub(u.used) >= unused {
			spare = append(spare, spareConn{mesh: m, conn: conn, used: u.used})
		}
	}
	return spare
}

// close leaves a connection alone that has come to be needed since it was listed.
func (s spareConn) close() {
	if !s.mesh.needs(s.conn) {
		_ = s.conn.CloseWithError(network.ConnGarbageCollected)
	}
}

// needs reports whether a connection is held, or carries a circuit of a relay's.
func (m *Mesh) needs(conn network.Conn) bool {
	m.mu.Lock()
	u := m.usage[conn.RemotePeer()]
	held := u != nil && u.holds > 0
	m.mu.Unlock()
	return held || slices.ContainsFunc(conn.GetStreams(), func(stream network.Stream) bool {
		return stream.Protocol() == circuit.ProtoIDv2Hop || stream.Protocol() == circuit.ProtoIDv2Stop
	})
}
