package mesh

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	yamuxer "github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-yamux/v5"
)

// A connection whose far end has vanished must be closed: streams would wait on it
// for ever, and calls would go to it in place of a new one. yamux and TCP find that
// out by pinging every connection, which would be much of an idle peer's traffic.
// Here one that nobody uses is left in peace until the pool closes it.

const (
	// longSilence is how long a connection may bring nothing before it is doubted.
	longSilence = 25 * time.Second
	// lookEvery is how often a mesh looks for such connections.
	lookEvery = 5 * time.Second
	// roundTripEvery outlasts an unused connection. yamux measures the round trip
	// as a connection opens and this often after, to size the windows of streams.
	roundTripEvery = 5 * idleTimeout
)

// checkSilent pings the silent connections that are needed. Of the others it closes
// those that were tried in vain, or passed over for another with the same peer.
func (m *Mesh) checkSilent(now time.Time) {
	for _, conn := range m.host.Network().Conns() {
		var quiet *quietConn
		if !conn.As(&quiet) { // QUIC has keep-alives of its own
			continue
		}
		switch heard := quiet.wire.lastHeard(); {
		case now.Sub(heard) < longSilence:
		case m.needs(conn):
			m.spawn(quiet.pingOrClose)
		case m.lastUsed(conn.RemotePeer()).Sub(heard) > grace: // a call that was answered ends just after its reply
			spareConn{mesh: m, conn: conn}.close()
		}
	}
}

func (m *Mesh) lastUsed(id peer.ID) (used time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if u := m.usage[id]; u != nil {
		used = u.used
	}
	return used
}

// A quietMuxer is yamux without its keep-alives.
type quietMuxer struct{ yamuxer.Transport }

func newQuietMuxer() *quietMuxer {
	muxer := &quietMuxer{*yamuxer.DefaultTransport}
	muxer.MaxStreamWindowSize = maxStreamWindow
	muxer.EnableKeepAlive, muxer.MeasureRTTInterval = false, roundTripEvery
	return muxer
}

func (q *quietMuxer) NewConn(secured net.Conn, isServer bool, scope network.PeerScope) (network.MuxedConn, error) {
	conn := &quietConn{wire: &heardConn{Conn: secured, opened: time.Now()}}
	var err error
	if conn.MuxedConn, err = q.Transport.NewConn(conn.wire, isServer, scope); err != nil {
		return nil, err
	}
	conn.MuxedConn.As(&conn.session)
	return conn, nil
}

type quietConn struct {
	network.MuxedConn
	session *yamux.Session
	wire    *heardConn
}

// pingOrClose waits for yamux's 10 s. Pings that overlap are sent as one.
func (c *quietConn) pingOrClose() {
	heard := c.wire.lastHeard()
	// The answer may be stuck behind data, which will do as well.
	if _, err := c.session.Ping(); err != nil && c.wire.lastHeard().Equal(heard) {
		c.Close()
	}
}

// As is libp2p's way to reach the layers of a connection.
func (c *quietConn) As(target any) bool {
	if quiet, ok := target.(**quietConn); ok {
		*quiet = c
		return true
	}
	return c.MuxedConn.As(target)
}

// A heardConn notes when it last brought anything.
type heardConn struct {
	net.Conn
	opened time.Time
	heard  atomic.Int64 // a time.Duration since opened
}

func (c *heardConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if n > 0 {
		c.heard.Store(int64(time.Since(c.opened)))
	}
	return n, err
}

func (c *heardConn) lastHeard() time.Time { return c.opened.Add(time.Duration(c.heard.Load())) }
