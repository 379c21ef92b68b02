package gossip

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/mesh/meshtest"
)

type member struct {
	*Membership
	mesh  *mesh.Mesh
	heard chan string
}

func join(t *testing.T, valid func([]byte) bool) *member {
	t.Helper()
	m := &member{mesh: meshtest.New(t), heard: make(chan string, 2*queueSize)}
	router := New(m.mesh.Host())
	t.Cleanup(router.Close)
	var err error
	m.Membership, err = router.Join(Topic{Name: "test", Valid: valid, Deliver: func(_ peer.ID, data []byte) { m.heard <- string(data) }})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func anything([]byte) bool { return true }

func link(t *testing.T, a, b *member) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := a.mesh.Connect(ctx, meshtest.Info(b.mesh)); err != nil {
		t.Fatal(err)
	}
	other := make(chan error)
	go func() { other <- b.Meet(ctx, a.mesh.ID()) }()
	if err := errors.Join(a.Meet(ctx, b.mesh.ID()), <-other); err != nil {
		t.Fatal(err)
	}
}

func (m *member) publish(t *testing.T, text string) {
	t.Helper()
	if err := m.Publish(t.Context(), []byte(text)); err != nil {
		t.Fatal(err)
	}
}

func (m *member) next(t *testing.T) string {
	t.Helper()
	select {
	case text := <-m.heard:
		return text
	case <-time.After(time.Minute):
		t.Fatal("nothing was heard")
		return ""
	}
}

func TestABurstRightAfterMeetingArrivesWhole(t *testing.T) {
	a, b := join(t, anything), join(t, anything)
	link(t, a, b)
	const burst = 500
	for i := range burst {
		a.publish(t, strconv.Itoa(i))
	}
	for seen := map[string]bool{}; len(seen) < burst; {
		seen[b.next(t)] = true
	}
}

func TestMessagesPassThroughOtherMembers(t *testing.T) {
	a, b, c := join(t, anything), join(t, anything), join(t, anything)
	link(t, a, b)
	link(t, b, c)
	// Passing on waits for the mesh, which forms at a heartbeat.
	for range 600 {
		a.publish(t, "far")
		select {
		case <-c.heard:
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
	t.Error("nothing came through the member in between")
}

func TestMessagesCrossTheRelayOfAnOpenFleet(t *testing.T) {
	relay, a, hidden := meshtest.New(t), join(t, anything), join(t, anything)
	if err := relay.ServeRelay(); err != nil {
		t.Fatal(err)
	}
	tied := make(chan struct{}, 2)
	hidden.mesh.Go(func(ctx context.Context) {
		_ = hidden.mesh.Tether(ctx, meshtest.Info(relay), func() { tied <- struct{}{} })
		close(tied)
	})
	<-tied
	// Identify tells no loopback address, so this one connection is all that they have.
	to := meshtest.Info(hidden.mesh)
	to.Addrs = slices.DeleteFunc(to.Addrs, func(addr ma.Multiaddr) bool { return !mesh.IsRelayed(addr) })
	if err := a.mesh.Connect(t.Context(), to); err != nil {
		t.Fatal(err)
	}
	link(t, a, hidden)
	a.publish(t, "relayed")
	if got := hidden.next(t); got != "relayed" || a.mesh.Host().Network().Connectedness(to.ID) != network.Limited {
		t.Errorf("heard %q, over %v", got, a.mesh.Host().Network().ConnsToPeer(to.ID))
	}
}

func TestMalformedAndOversizedMessagesAreNotDelivered(t *testing.T) {
	a, b := join(t, anything), join(t, func(data []byte) bool { return !bytes.Equal(data, []byte("malformed")) })
	link(t, a, b)
	if err := a.Publish(t.Context(), make([]byte, MaxMessage+1)); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("past the limit: %v", err)
	}
	// The check that judges other peers' messages judges this one too.
	if err := a.topic.Publish(t.Context(), make([]byte, MaxMessage+1)); err == nil {
		t.Error("a message past the limit is taken as valid")
	}
	a.publish(t, "malformed")
	a.publish(t, strings.Repeat("x", MaxMessage))
	if got := b.next(t); len(got) != MaxMessage {
		t.Errorf("heard %.20q, want the message at the limit", got)
	}
}

func TestPeersThatWereNotIntroducedShareNoGossipStream(t *testing.T) {
	a, b, stranger := join(t, anything), join(t, anything), join(t, anything)
	if err := a.mesh.Connect(t.Context(), meshtest.Info(stranger.mesh)); err != nil {
		t.Fatal(err)
	}
	link(t, a, b)
	a.publish(t, "hello")
	b.next(t)
	for _, conn := range a.mesh.Host().Network().ConnsToPeer(stranger.mesh.ID()) {
		if slices.ContainsFunc(conn.GetStreams(), func(s network.Stream) bool { return s.Protocol() == gossipProtocol }) {
			t.Error("there is a gossip stream with the stranger")
		}
	}
}
