package mesh

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/orthant/orthant/node/internal/routine"
)

// silentAddr takes connections into its backlog, and never answers.
func silentAddr(t *testing.T) ma.Multiaddr {
	listener, err := manet.Listen(ma.StringCast(loopbackTCP))
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Multiaddr()
}

func closedAddr(t *testing.T) ma.Multiaddr {
	m := newMesh(t, Config{}, loopbackTCP)
	defer m.Close()
	return m.Addrs()[0]
}

func reachedAt(m *Mesh, id peer.ID) ma.Multiaddr {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.touch(id).sighting.reached
}

func stop(t *testing.T, m, seenBy *Mesh) {
	must(t, m.Close())
	eventually(t, "the connection ends", func() bool { return !seenBy.Connected(m.ID()) })
}

func TestASilentAddressDoesNotHideADeath(t *testing.T) {
	for name, connect := range map[string]func(ctx context.Context, survivor, victim *Mesh) error{
		"the survivor dialled": func(ctx context.Context, survivor, victim *Mesh) error { return survivor.Connect(ctx, addrOf(victim)) },
		"the victim dialled":   func(ctx context.Context, survivor, victim *Mesh) error { return victim.Connect(ctx, addrOf(survivor)) },
		"the victim had dialled before": func(ctx context.Context, survivor, victim *Mesh) error {
			_, err := victim.Call(ctx, addrOf(survivor), nil)
			return cmp.Or(err, survivor.Connect(ctx, addrOf(victim)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// One announced address is silent, and another leads to some other peer.
			announced := []ma.Multiaddr{silentAddr(t), newMesh(t, Config{}, loopbackTCP).Addrs()[0]}
			survivor, victim := newMesh(t, Config{}, loopbackTCP), newMesh(t, Config{Announce: announced}, loopbackTCP)
			survivor.HandleDialBacks()
			survivor.HandleCalls(echoCall)
			must(t, connect(t.Context(), survivor, victim))
			to, listening := addrOf(victim), victim.Listening()[0]
			eventually(t, "the victim is located", func() bool { return listening.Equal(reachedAt(survivor, to.ID)) })
			stop(t, victim, survivor)
			if err := survivor.Connect(t.Context(), to); !errors.Is(err, ErrRefused) {
				t.Fatalf("while it is down: %v", err)
			}
			// The silent address is still being dialled, so libp2p would repeat the refusal.
			newMesh(t, victim.config, listening.String())
			must(t, survivor.Connect(t.Context(), to))
		})
	}
}

func TestAFrozenPeerIsNotGoneBecauseAnotherAddressRefuses(t *testing.T) {
	t.Parallel()
	caller, frozen := newMesh(t, Config{}), newMesh(t, Config{}, loopbackTCP)
	to := addrOf(frozen)
	must(t, caller.Connect(t.Context(), to))
	stop(t, frozen, caller)
	deaf, err := manet.Listen(to.Addrs[0])
	must(t, err)
	defer deaf.Close()
	to.Addrs = append(to.Addrs, closedAddr(t), newMesh(t, Config{}, loopbackTCP).Addrs()[0])
	ctx, cancel := context.WithTimeout(t.Context(), 2*otherRouteGrace)
	defer cancel()
	if err := caller.Connect(ctx, to); err == nil || errors.Is(err, ErrRefused) {
		t.Errorf("got %v (refused: %t)", err, errors.Is(err, ErrRefused))
	}
}

func TestADialThatWaitsOnASilentAddressFindsAPeerThatComesBack(t *testing.T) {
	t.Parallel()
	caller, first := newMesh(t, Config{}), newMesh(t, Config{Announce: []ma.Multiaddr{silentAddr(t)}}, loopbackTCP)
	to, listening := addrOf(first), first.Listening()[0]
	must(t, first.Close())
	result := make(chan error)
	go func() { result <- caller.Connect(t.Context(), to) }()
	eventually(t, "the refusal", func() bool {
		caller.mu.Lock()
		defer caller.mu.Unlock()
		return len(caller.diallings[to.ID]) > 0 && len(caller.diallings[to.ID][0].failures) > 0
	})
	newMesh(t, first.config, listening.String())
	must(t, <-result)
}

func TestAHiddenPeerIsReachedAsSoonAsItsRelayIsBack(t *testing.T) {
	relay, hidden, caller := newMesh(t, Config{}, loopbackTCP), newMesh(t, Config{}), newMesh(t, Config{})
	via := addrOf(relay)
	to := peer.AddrInfo{ID: hidden.ID(), Addrs: circuitsThrough(via)}
	must(t, relay.Close())
	if err := caller.Connect(t.Context(), to); err == nil || errors.Is(err, ErrRefused) {
		t.Fatalf("with the relay down: %v", err)
	}
	must(t, newMesh(t, relay.config, via.Addrs[0].String()).ServeRelay())
	must(t, hidden.reserve(t.Context(), via))
	must(t, caller.Connect(t.Context(), to))
}

func TestDialBackCountsOnlyTheAskerItself(t *testing.T) {
	helper := newMesh(t, Config{}, loopbackTCP)
	helper.HandleDialBacks()
	for name, addr := range map[string]ma.Multiaddr{"the helper": helper.Addrs()[0], "another peer": newMesh(t, Config{}, loopbackTCP).Addrs()[0]} {
		reach, err := newMesh(t, Config{Announce: []ma.Multiaddr{addr}}).DialBack(t.Context(), addrOf(helper))
		if err != nil || reach.Dialled != nil {
			t.Errorf("an address that leads to %s: %+v, %v", name, reach, err)
		}
	}
}

func TestAPortThatSaysNothingIsNoWrongKey(t *testing.T) {
	t.Parallel()
	to := peer.AddrInfo{ID: newMesh(t, Config{}).ID(), Addrs: []ma.Multiaddr{silentAddr(t)}}
	err := newMesh(t, Config{}).Diagnose(t.Context(), to, 50*time.Millisecond)
	if failed, ok := errors.AsType[*DialError](err); !ok || failed.Fault != Mute {
		t.Errorf("got %v", err)
	}
}

type scriptedListener struct {
	manet.Listener
	errs []error
}

func (l *scriptedListener) Accept() (_ manet.Conn, err error) {
	err, l.errs = l.errs[0], l.errs[1:]
	return nil, err
}

func TestAListenerOutlastsEveryErrorButClosing(t *testing.T) {
	l := patientListener{&scriptedListener{errs: []error{syscall.ENOBUFS, syscall.EMFILE, nil, net.ErrClosed}}, newMesh(t, Config{})}
	for _, want := range []error{nil, net.ErrClosed} {
		if _, err := l.Accept(); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestAPeerOutOfDescriptorsClosesSpareConnections(t *testing.T) {
	t.Parallel()
	var log logBuffer
	short, held, spare := newMesh(t, Config{Log: log.logger()}), newMesh(t, Config{}, loopbackTCP), newMesh(t, Config{}, loopbackTCP)
	defer short.Hold(held.ID())()
	must(t, errors.Join(short.Connect(t.Context(), addrOf(held)), short.Connect(t.Context(), addrOf(spare))))
	eventually(t, "the spare connection closes", func() bool {
		routine.Offer(short.starved, error(syscall.EMFILE))
		return !short.Connected(spare.ID())
	})
	if warnings := strings.Count(log.String(), "out of file descriptors"); !short.Connected(held.ID()) || warnings == 0 {
		t.Errorf("the held connection is open: %t; the log says %q", short.Connected(held.ID()), log.String())
	}
}

func TestStreamOfAClosedConnectionIsNotKept(t *testing.T) {
	caller, callee := newMesh(t, Config{}), newMesh(t, Config{}, loopbackTCP)
	callee.HandleCalls(echoCall)
	s, err := caller.takeStream(t.Context(), addrOf(callee))
	must(t, err)
	must(t, s.Conn().Close())
	if caller.keepStream(callee.ID(), s) {
		t.Error("the next call would fail on it, though the peer is up")
	}
}
