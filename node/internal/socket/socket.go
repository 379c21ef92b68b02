// Package socket is the way in to a running peer from other processes: a Unix
// socket in the state folder for its owner, and a shared one for every login. A connection begins with a line
// that names a protocol, which the peer answers with a line of its own, "ok" or
// a reason. That protocol's stream follows.
package socket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/mesh"
)

const (
	// folderName is a folder of the socket's own. Its mode keeps other users
	// out from the first instant, whatever the umask and the state folder's mode.
	folderName = "run"
	socketName = "peer.sock"
	// starvedName is there while the peer has no descriptor with which to
	// accept a connection and say so. It is a folder, since making one takes none.
	starvedName = "out-of-descriptors"
	// maxPath fits a socket address on every system: 104 bytes on macOS, 108 elsewhere.
	maxPath          = 100
	maxLine          = 256
	handshakeTimeout = 10 * time.Second
	acceptRetry      = 100 * time.Millisecond
	// maxAnswer leaves room for a reason that says what to do.
	maxAnswer = 1024
	accepted  = "ok"
	// The reasons of a shared socket begin with one of these. Only after the second is it worth trying again.
	refused = "refused: "
	busy    = "busy: "
)

// A Server accepts connections until it is closed.
type Server struct {
	listener *net.UnixListener
	path     string
	ctx      context.Context
	cancel   context.CancelFunc
	tasks    sync.WaitGroup
	closing  sync.Once
}

// Listen serves the socket of a state folder, whose lock the caller holds.
// Unless serve fails, it takes over the stream.
func Listen(dir string, serve func(protocol.ID, mesh.Stream) error) (*Server, error) {
	folder := filepath.Join(dir, folderName)
	if err := errors.Join(os.MkdirAll(folder, 0o700), os.Chmod(folder, 0o700)); err != nil {
		return nil, err
	}
	path := filepath.Join(folder, socketName)
	os.Remove(path) // left by a peer that was killed
	s, err := bind(path, 0o600)
	if err != nil {
		return nil, err
	}
	marker, marked := filepath.Join(folder, starvedName), true // a killed peer may have left it
	s.accept(func(err error) {
		if files.Exhausted(err) {
			_ = os.Mkdir(marker, 0o700)
			marked = true
		} else if marked {
			os.Remove(marker)
			marked = false
		}
	}, func(_ context.Context, conn *net.UnixConn) { greet(conn, serve) })
	return s, nil
}

func bind(path string, mode fs.FileMode) (*Server, error) {
	s := &Server{path: path}
	err := withShortPath(path, func(short string) (err error) {
		s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: short})
		return err
	})
	if err != nil {
		return nil, err
	}
	s.listener.SetUnlinkOnClose(false)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if err := os.Chmod(path, mode); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// accept goes on in the background. It tells note how each try went, and last that the listener is closed.
func (s *Server) accept(note func(error), welcome func(context.Context, *net.UnixConn)) {
	s.tasks.Go(func() {
		defer note(net.ErrClosed)
		for s.ctx.Err() == nil {
			conn, err := s.listener.AcceptUnix()
			if note(err); err != nil { // callers wait in the backlog meanwhile
				select {
				case <-s.ctx.Done():
				case <-time.After(acceptRetry):
				}
				continue
			}
			s.tasks.Go(func() {
				defer context.AfterFunc(s.ctx, func() { conn.Close() })()
				welcome(s.ctx, conn)
			})
		}
	})
}

func greet(conn net.Conn, serve func(protocol.ID, mesh.Stream) error) {
	_ = conn.SetReadDeadline(time.Now().Add(handshakeTimeout))
	name, err := readLine(conn, maxLine)
	if err != nil {
		conn.Close()
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	stream := &greetedConn{Conn: conn, greeted: make(chan struct{})}
	defer close(stream.greeted)
	if err := serve(protocol.ID(name), stream); err != nil {
		turnAway(conn, err.Error())
		return
	}
	fmt.Fprintln(conn, accepted)
}

func turnAway(conn net.Conn, reason string) {
	fmt.Fprintf(conn, "%.*s\n", (maxAnswer-1)/utf8.UTFMax, strings.ReplaceAll(reason, "\n", "; "))
	conn.Close()
}

// A greetedConn holds back its handler's writes, and its Close, until the line "ok" has been written. The handler
// starts before that, and the client would take its bytes for the line.
type greetedConn struct {
	net.Conn
	greeted chan struct{}
}

func (c *greetedConn) Write(b []byte) (int, error) {
	<-c.greeted
	return c.Conn.Write(b)
}

func (c *greetedConn) Close() error {
	<-c.greeted
	return c.Conn.Close()
}

// Close stops accepting, and removes the socket. Streams that were handed over go on.
func (s *Server) Close() (err error) {
	s.closing.Do(func() {
		s.cancel()
		// The path goes first. Once the listener is closed, another peer may find the socket dead and put its own
		// there.
		os.Remove(s.path)
		err = s.listener.Close()
		s.tasks.Wait()
	})
	return err
}

var (
	// ErrAbsent means that no peer serves the socket.
	ErrAbsent = errors.New("nothing serves the socket")
	// ErrRefused means that the peer of a shared socket will not do that for this login.
	ErrRefused = errors.New("the peer refuses")
)

// Dial opens a stream to the peer that runs on a state folder.
func Dial(ctx context.Context, dir string, p protocol.ID) (mesh.Stream, error) {
	conn, err := connect(ctx, filepath.Join(dir, folderName, socketName))
	if err != nil {
		return nil, err
	}
	if err := introduce(ctx, conn, p); err != nil {
		conn.Close()
		if errors.Is(err, os.ErrDeadlineExceeded) && starved(dir) {
			return nil, errors.New("the running peer is out of file descriptors; try again when it is less busy, or " + mesh.FixDescriptors)
		}
		return nil, err
	}
	return conn, nil
}

func connect(ctx context.Context, path string) (conn net.Conn, err error) {
	err = withShortPath(path, func(short string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", short)
		// A full backlog, or a lack of descriptors, does not show that the peer is absent.
		errno, _ := errors.AsType[syscall.Errno](err)
		if err != nil && ctx.Err() == nil && !errors.Is(err, fs.ErrPermission) && !errno.Temporary() && !files.Exhausted(err) {
			return fmt.Errorf("%w: %w", ErrAbsent, err)
		}
		return err
	})
	return conn, err
}

func starved(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, folderName, starvedName))
	return err == nil
}

func introduce(ctx context.Context, conn net.Conn, p protocol.ID) error {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	// The error is left to the read, which either fails too or brings the peer's reason for hanging up.
	_, _ = fmt.Fprintln(conn, p)
	switch answer, err := readLine(conn, maxAnswer); {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("the running peer does not answer: %w", err)
	case strings.HasPrefix(answer, refused):
		return fmt.Errorf("%w: %s", ErrRefused, answer[len(refused):])
	case strings.HasPrefix(answer, busy):
		return fmt.Errorf("the peer is busy: %s", answer[len(busy):])
	case answer != accepted:
		return fmt.Errorf("the running peer answered %q; if it is another release, restart it", answer)
	}
	return conn.SetDeadline(time.Time{})
}

// readLine reads a byte at a time, to leave what follows in the stream.
func readLine(r io.Reader, limit int) (string, error) {
	line := make([]byte, limit)
	for i := range line {
		if _, err := io.ReadFull(r, line[i:i+1]); err != nil {
			return "", err
		}
		if line[i] == '\n' {
			return string(line[:i]), nil
		}
	}
	return "", fmt.Errorf("a line is over the limit of %d bytes", limit)
}

// withShortPath calls use with a path to the socket that fits a socket address.
// A deep folder is reached through a link that lasts only for the call.
func withShortPath(path string, use func(short string) error) error {
	if len(path) <= maxPath {
		return use(path)
	}
	target, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return err
	}
	parent := os.TempDir()
	if len(parent) > maxPath/3*2 {
		parent = "/tmp"
	}
	short, err := os.MkdirTemp(parent, "orthant")
	if err != nil {
		return err
	}
	defer os.RemoveAll(short)
	link := filepath.Join(short, "d")
	if err := os.Symlink(target, link); err != nil {
		return err
	}
	return use(filepath.Join(link, filepath.Base(path)))
}
