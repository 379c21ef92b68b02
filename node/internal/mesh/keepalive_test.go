package mesh

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestASilentConnectionIsPingedOnlyIfNeededAndClosedIfTriedInVain(t *testing.T) {
	server, caller := newMesh(t, Config{}, loopbackTCP), newMesh(t, Config{})
	server.HandleCalls(echoCall)
	_, err := caller.Call(t.Context(), addrOf(server), nil)
	must(t, err)
	conn := caller.host.Network().ConnsToPeer(server.ID())[0]
	var quiet *quietConn
	if !conn.As(&quiet) {
		t.Fatal("a TCP connection is not watched")
	}
	check := func(silence, usedAfter time.Duration) {
		heard := quiet.wire.lastHeard()
		caller.mu.Lock()
		caller.touch(server.ID()).used = heard.Add(usedAfter)
		caller.mu.Unlock()
		caller.checkSilent(heard.Add(silence))
	}

	if check(time.Hour, time.Millisecond); conn.IsClosed() {
		t.Fatal("closed after a call that was answered")
	}
	if check(longSilence-time.Second, 2*grace); conn.IsClosed() {
		t.Fatal("closed after a short silence")
	}
	release, heard := caller.Hold(server.ID()), quiet.wire.lastHeard()
	eventually(t, "a held connection is pinged", func() bool {
		check(time.Hour, 2*grace)
		return quiet.wire.lastHeard().After(heard)
	})
	if release(); conn.IsClosed() {
		t.Fatal("closed while it was held")
	}
	if check(time.Hour, 2*grace); !conn.IsClosed() {
		t.Fatal("kept after a call that went unanswered")
	}
}

func newQuietConn(t *testing.T, on net.Conn, isServer bool) *quietConn {
	conn, err := newQuietMuxer().NewConn(on, isServer, nil)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.(*quietConn)
}

func TestAnUnusedConnectionCarriesNothingForAsLongAsItIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		near, far := newQuietConn(t, a, false), newQuietConn(t, b, true)
		opened := time.Now()
		time.Sleep(2 * idleTimeout)
		if near.wire.lastHeard().After(opened) || far.wire.lastHeard().After(opened) {
			t.Error("something was sent")
		}
		if near.pingOrClose(); near.IsClosed() {
			t.Error("a connection that answers was closed")
		}
	})
}

func TestAConnectionThatAnswersNoPingIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, mute := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, mute) }()
		conn := newQuietConn(t, a, false)
		time.Sleep(longSilence + lookEvery)
		conn.pingOrClose()
		if took := time.Since(conn.wire.lastHeard()); !conn.IsClosed() || took > 40*time.Second {
			t.Errorf("closed: %t, after %v", conn.IsClosed(), took)
		}
	})
}
