package guard

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/authority"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/state"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newKey(tb testing.TB) crypto.PrivKey {
	key, err := state.NewKey()
	must(tb, err)
	return key
}

func newGuard(tb testing.TB, key crypto.PrivKey, register *authority.Register) *Guard {
	g, err := New(Config{Key: key, Register: register, Desk: state.Folder(tb.TempDir()), Save: func([][]byte) error { return nil }, Log: slog.New(slog.DiscardHandler)})
	must(tb, err)
	return g
}

func found(tb testing.TB) *Guard {
	key := newKey(tb)
	register, err := authority.Found(key, "admin", time.Now())
	must(tb, err)
	return newGuard(tb, key, register)
}

// newMesh has the one swarm key of these tests.
func newMesh(tb testing.TB, key crypto.PrivKey, admit mesh.Admitter) *mesh.Mesh {
	m, err := mesh.New(mesh.Config{Key: key, SwarmKey: bytes.Repeat([]byte{7}, 32), Admit: admit})
	must(tb, err)
	tb.Cleanup(func() { m.Close() })
	must(tb, m.Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0")))
	return m
}

// A host is a guard that serves a mesh.
type host struct{ *Guard }

func serve(tb testing.TB, g *Guard) host {
	g.Serve(newMesh(tb, g.config.Key, g.Admit), func() {})
	return host{g}
}

func (h host) addr() peer.AddrInfo { return peer.AddrInfo{ID: h.mesh.ID(), Addrs: h.mesh.Addrs()} }

func (h host) admit(tb testing.TB, role authority.Role, name string) *Guard {
	must(tb, h.Invite(authority.Invitation{Hash: authority.HashSecret([]byte(name)), Role: role, Name: name, Made: time.Now(), Expires: time.Now().Add(time.Hour), Uses: 1}))
	g := newGuard(tb, newKey(tb), authority.NewRegister(h.Fleet()))
	caller := newMesh(tb, newKey(tb), g.Redeem([]byte(name), name))
	must(tb, caller.Connect(tb.Context(), h.addr()))
	caller.Close()
	return g
}

func wantDenied(t *testing.T, from *mesh.Mesh, to peer.AddrInfo, words string) {
	t.Helper()
	err := from.Connect(t.Context(), to)
	if dial, _ := errors.AsType[*mesh.DialError](err); dial == nil || dial.Fault != mesh.Denied || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want a denial with %q", err, words)
	}
}

// With no connection there is no stream, so this holds for every protocol.
func TestTheSwarmKeyAloneMakesNoConnection(t *testing.T) {
	admin := serve(t, found(t))
	user := admin.admit(t, authority.Role_USER, "user")

	plain := newMesh(t, newKey(t), nil)
	wantDenied(t, plain, admin.addr(), "only one of the two has a certificate")
	wantDenied(t, admin.mesh, peer.AddrInfo{ID: plain.ID(), Addrs: plain.Addrs()}, "only one of the two has a certificate")

	// It shows a member's certificate, without that member's key.
	thief := serve(t, newGuard(t, newKey(t), user.config.Register))
	wantDenied(t, thief.mesh, admin.addr(), "no certificate")
	wantDenied(t, admin.mesh, thief.addr(), "no certificate")

	wantDenied(t, serve(t, found(t)).mesh, admin.addr(), "different fleets")

	visitor := newMesh(t, newKey(t), user.Admit)
	must(t, visitor.Connect(t.Context(), admin.addr()))
	s, err := visitor.Open(t.Context(), admin.addr(), registerProtocol)
	must(t, err)
	s.Close()
	if admin.UserOf(visitor.ID()) != "user" || admin.IsHost(visitor.ID()) || admin.Check(visitor.ID()) == nil {
		t.Errorf("a deputy is taken for %+v", admin.memberBehind(visitor.ID()))
	}
	other := admin.admit(t, authority.Role_USER, "other")
	wantDenied(t, newMesh(t, other.config.Key, user.Admit), admin.addr(), "another's name")
}

func TestARevocationPassesFromHostToHostAndCutsTheUserOff(t *testing.T) {
	admin := serve(t, found(t))
	near, far, away := admin.admit(t, authority.Role_MACHINE, "near"), admin.admit(t, authority.Role_MACHINE, "far"), admin.admit(t, authority.Role_MACHINE, "away")
	first, second, user := serve(t, near), serve(t, far), serve(t, admin.admit(t, authority.Role_USER, "user"))
	for _, link := range [][2]host{{admin, first}, {first, second}, {user, second}} {
		must(t, link[0].mesh.Connect(t.Context(), link[1].addr()))
	}
	held := make(chan struct{})
	second.mesh.Handle("/hold", func(_ peer.ID, s mesh.Stream) {
		_, _ = io.Copy(io.Discard, s)
		close(held)
	})
	_, err := user.mesh.Open(t.Context(), second.addr(), "/hold")
	must(t, err)

	_, err = admin.Revoke("user")
	must(t, err)
	<-held
	must(t, user.mesh.Host().Network().ClosePeer(second.mesh.ID())) // this end may not have noticed yet
	wantDenied(t, user.mesh, second.addr(), "revoked by admin")
	if user.Self().RevokedBy != "admin" {
		t.Error("the user has not learned of it")
	}

	back := serve(t, away)
	must(t, back.mesh.Connect(t.Context(), second.addr()))
	wantDenied(t, user.mesh, back.addr(), "revoked by admin")
}

// Whatever a stranger says, at either end of a connection, it is not let in.
func FuzzHandshake(f *testing.F) {
	// Each fuzzing process must found the same fleet, or the seeds would be another fleet's.
	key, _, err := crypto.GenerateEd25519Key(strings.NewReader(strings.Repeat("k", 32)))
	must(f, err)
	register, err := authority.Found(key, "admin", time.Unix(1e9, 0))
	must(f, err)
	admin := serve(f, newGuard(f, key, register))
	fleet := admin.Fleet()
	must(f, admin.Invite(authority.Invitation{Hash: authority.HashSecret([]byte("a secret that no fuzzer finds")), Role: authority.Role_MACHINE, Uses: 1}))
	deputy, err := authority.Deputize(admin.config.Key, admin.issuer.Self)
	must(f, err)
	for _, hello := range []*authority.Hello{
		{Fleet: fleet[:], Entries: admin.issuer.Since(0)}, {Fleet: fleet[:], Deputy: deputy}, {Fleet: fleet[:], Secret: []byte("x"), MachineName: "\xff"}, {Refusal: "\x1b[2J"},
	} {
		var said bytes.Buffer
		must(f, mesh.Send(&said, hello))
		f.Add(said.Bytes(), false)
		f.Add(said.Bytes(), true)
	}
	var update bytes.Buffer
	must(f, mesh.Send(&update, &authority.Update{Have: admin.issuer.IDs(), Entries: admin.issuer.Since(0)}))
	f.Add(bytes.Repeat(update.Bytes(), 2), false)
	stranger, err := peer.IDFromPrivateKey(newKey(f))
	must(f, err)
	f.Fuzz(func(t *testing.T, said []byte, dialled bool) {
		conn := struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(said), io.Discard}
		err := admin.Admit(context.Background(), mesh.Handshake{ReadWriter: conn, Local: admin.issuer.Self, Remote: stranger, Dialled: dialled})
		if err == nil || strings.Contains(err.Error(), "\x1b") || len(admin.Members()) != 1 {
			t.Fatalf("the handshake ended with %q", err)
		}
		// A member may say the same once it is in.
		_, _ = admin.reconcile(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(said), io.Discard}, admin.issuer.Self, dialled)
		if frame, err := mesh.ReadFrame(bytes.NewReader(said), len(said)); err == nil {
			s, err := admin.mesh.Open(t.Context(), admin.addr(), registerProtocol)
			must(t, err)
			defer s.Close()
			must(t, mesh.WriteFrame(s, frame))
			sound := proto.Unmarshal(frame, &authority.Update{}) == nil
			if err := mesh.Receive(s, &authority.Update{}, maxCall); sound != (err == nil) {
				t.Fatalf("the update %q was answered with %v", frame, err)
			}
		}
		if len(admin.Members()) != 1 {
			t.Fatal("an update made a member")
		}
	})
}
