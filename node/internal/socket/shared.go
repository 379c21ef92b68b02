package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/mesh"
)

// MaxPerLogin bounds the connections that one login holds open, so that it cannot use up the peer's descriptors.
const MaxPerLogin = 256

// A Shared is a socket that every login of the machine may connect to. The caller's uid comes from the kernel, never
// from the caller.
type Shared struct {
	*Server
	mu   sync.Mutex
	open map[uint32]int
}

// ListenShared makes the socket, and its folder if need be. Callers wait until Serve.
func ListenShared(path string) (*Shared, error) {
	if errNoCredentials != nil {
		return nil, errNoCredentials
	}
	if err := makeOpenFolder(filepath.Dir(path)); err != nil {
		return nil, err
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	server, err := bind(path, 0o666)
	if err != nil {
		return nil, err
	}
	return &Shared{Server: server, open: map[uint32]int{}}, nil
}

// makeOpenFolder leaves a folder that exists as it is: its mode is how an admin keeps the socket to one group.
func makeOpenFolder(folder string) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) || folder == filepath.Dir(folder) {
		return err
	}
	if err := makeOpenFolder(filepath.Dir(folder)); err != nil {
		return err
	}
	if err := os.Mkdir(folder, 0o755); err != nil {
		return err
	}
	return os.Chmod(folder, 0o755) // whatever the umask
}

// removeStale removes only the socket of a peer that was killed.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("it exists, and is not a socket")
	}
	conn, err := connect(context.Background(), path)
	switch {
	case err == nil:
		conn.Close()
		return errors.New("another process serves it")
	case errors.Is(err, ErrAbsent):
		return os.Remove(path)
	}
	return err
}

// Serve accepts connections until Close. Unless serve fails, it takes over the stream. The caller is told its error.
func (s *Shared) Serve(serve func(ctx context.Context, uid uint32, p protocol.ID, stream mesh.Stream) error) {
	s.accept(func(error) {}, func(ctx context.Context, conn *net.UnixConn) {
		uid, err := callerOf(conn)
		if err != nil {
			turnAway(conn, refused+"cannot tell who is calling: "+err.Error())
			return
		}
		if !s.enter(uid) {
			turnAway(conn, fmt.Sprintf("%sthis login has %d connections to it, which is the limit; run fewer commands at once, or one batch", busy, MaxPerLogin))
			return
		}
		counted := &countedConn{Conn: conn, leave: sync.OnceFunc(func() { s.leave(uid) })}
		greet(counted, func(p protocol.ID, stream mesh.Stream) error {
			if err := serve(ctx, uid, p, stream); err != nil {
				return fmt.Errorf("%s%w", refused, err)
			}
			return nil
		})
	})
}

func (s *Shared) enter(uid uint32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[uid] == MaxPerLogin {
		return false
	}
	s.open[uid]++
	return true
}

func (s *Shared) leave(uid uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[uid]--; s.open[uid] == 0 {
		delete(s.open, uid)
	}
}

type countedConn struct {
	net.Conn
	leave func()
}

func (c *countedConn) Close() error {
	c.leave()
	return c.Conn.Close()
}

// callerOf returns the uid that the other end had when it connected.
func callerOf(conn *net.UnixConn) (uid uint32, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(fd uintptr) { uid, err = peerUID(fd) }); closed != nil {
		return 0, closed
	}
	return uid, err
}

// DialShared opens a stream to the peer that serves a shared socket.
func DialShared(ctx context.Context, path string, p protocol.ID) (mesh.Stream, error) {
	conn, err := connect(ctx, path)
	if err != nil {
		return nil, err
	}
	if err := introduce(ctx, conn, p); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
