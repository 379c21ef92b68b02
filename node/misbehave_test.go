package node

import (
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/joining"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/state"
)

// mockPeer is a libp2p host on loopback that speaks no protocol until told to.
func mockPeer(t *testing.T) *mesh.Mesh {
	mock, err := joining.New(joining.Way{Folder: state.Folder(t.TempDir())}, nil).TransientMesh(nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { mock.Close() })
	if err := mock.Listen(ma.StringCast(onLoopback)); err != nil {
		t.Fatal(err)
	}
	return mock
}

func TestPeerOutlastsAFloodOfNonsense(t *testing.T) {
	honest, mock := startPeer(t, peerConfig(t, "honest", 1)), mockPeer(t)
	random := rand.NewChaCha8([32]byte{})
	declined := 0
	for i := range 300 {
		request := make([]byte, 1+i*i)
		_, _ = random.Read(request)
		if _, err := mock.Call(t.Context(), honest.self(), request); err != nil {
			if _, is := errors.AsType[*mesh.DeclinedError](err); !is {
				t.Fatalf("call %d: %v", i, err)
			}
			declined++
		}
	}
	if declined < 290 {
		t.Errorf("only %d calls were declined", declined)
	}
	if _, err := mock.Open(t.Context(), honest.self(), findMethod.Protocol); !errors.Is(err, mesh.ErrUnsupported) {
		t.Errorf("another peer opened the owner's protocol: %v", err)
	}
	waitToSee(t, startPeer(t, peerConfig(t, "late", 1, honest.Addrs()...)).Client, "honest", "late")
}

func TestLookupEndsWhateverTheBootstrapPeerDoes(t *testing.T) {
	for name, handler := range map[string]mesh.Handler{
		"not Orthant": nil,
		"silence":     func(_ peer.ID, s mesh.Stream) { _, _ = io.Copy(io.Discard, s) },
		"malformed":   func(_ peer.ID, s mesh.Stream) { _ = mesh.WriteFrame(s, []byte("\x00\xff\xff")) },
		"oversized":   func(_ peer.ID, s mesh.Stream) { _, _ = s.Write([]byte("\xff\xff\xff\xff\x0f")) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mock := mockPeer(t)
			if handler != nil {
				mock.Handle(mesh.CallProtocol, handler)
			}
			addrs := address.Texts(peer.AddrInfo{ID: mock.ID(), Addrs: mock.Addrs()})
			_, err := startPeer(t, Config{Dir: t.TempDir(), Transient: true, Bootstrap: addrs}).Find(t.Context(), Query{})
			wantFailure(t, err, ErrUnreachable)
		})
	}
}

func FuzzFindRequest(f *testing.F) {
	f.Add([]byte(`{"requirement":"cpu=1 name=a*","count":3,"trace":true}`))
	f.Add([]byte(`{"count":-1}`))
	config := peerConfig(f, "a", 1)
	config.Transient = true
	n := startPeer(f, config)
	f.Fuzz(func(t *testing.T, request []byte) {
		s, err := n.open(t.Context(), findMethod.Protocol)
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		_ = mesh.WriteFrame(s, request) // the read shows any failure
		response, err := mesh.ReadFrame(s, findMethod.MaxFrame)
		var out struct {
			Response Answer
			Error    *struct{ Text string }
		}
		if err != nil || json.Unmarshal(response, &out) != nil || out.Error == nil && out.Response.Matches == nil {
			t.Fatalf("%q got %q, %v", request, response, err)
		}
	})
}
