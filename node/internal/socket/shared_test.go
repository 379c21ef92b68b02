//go:build linux || darwin

package socket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/mesh"
)

func serveShared(t *testing.T, path string, serve func(context.Context, uint32, protocol.ID, mesh.Stream) error) *Shared {
	t.Helper()
	s, err := ListenShared(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	s.Serve(serve)
	return s
}

func TestASharedSocketKnowsItsCallerAndSaysWhyItRefuses(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("a-long-folder-name/", 6), "shared.sock")
	refuse := func(_ context.Context, uid uint32, _ protocol.ID, _ mesh.Stream) error {
		return fmt.Errorf("uid %d\nmay not%s", uid, strings.Repeat("…", maxAnswer))
	}
	killed := serveShared(t, path, refuse)
	killed.cancel()
	killed.listener.Close()
	serveShared(t, path, refuse)
	if _, err := DialShared(t.Context(), path, "/hello/1"); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), fmt.Sprintf("uid %d; may not", os.Geteuid())) {
		t.Errorf("got %v", err)
	}
	for path, want := range map[string]os.FileMode{path: 0o666, filepath.Dir(path): 0o755} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestOneLoginsConnectionsAreBounded(t *testing.T) {
	path, held := filepath.Join(t.TempDir(), "s"), make(chan io.Closer, MaxPerLogin)
	s := serveShared(t, path, func(_ context.Context, _ uint32, _ protocol.ID, stream mesh.Stream) error {
		held <- stream
		return nil
	})
	dial := func() error {
		stream, err := DialShared(t.Context(), path, "/hello/1")
		if err == nil {
			stream.Close()
		}
		return err
	}
	for range MaxPerLogin {
		if err := dial(); err != nil {
			t.Fatal(err)
		}
	}
	if err := dial(); err == nil || errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "which is the limit") {
		t.Fatalf("one too many: %v", err)
	}
	if !s.enter(uint32(os.Geteuid()) + 1) {
		t.Error("another login is kept out too")
	}
	(<-held).Close()
	if err := dial(); err != nil {
		t.Errorf("after one has ended: %v", err)
	}
	for len(held) > 0 {
		(<-held).Close()
	}
}
