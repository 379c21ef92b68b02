package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/jobs/control"
	"github.com/orthant/orthant/node/internal/login"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/socket"
)

const (
	// ServiceSocket is where the system's peer serves logins, and where commands look for it.
	ServiceSocket = "/run/orthant/peer.sock"
	// NoSocket as [Config.Socket] keeps even the service from serving logins.
	NoSocket = "none"
)

// logins are those of this machine that the peer has served. The zero value has none.
type logins struct {
	socket *socket.Shared
	names  login.Names

	mu     sync.RWMutex
	byID   map[peer.ID]control.Principal
	byName map[string]peer.ID

	// saving guards saved, which has the names that are in the state folder.
	saving sync.Mutex
	saved  []string
}

func (l *logins) find(id peer.ID) (control.Principal, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	found, is := l.byID[id]
	return found, is
}

// nameOf replaces the ID of a login's key with its name.
func (l *logins) nameOf(user string) string {
	id, _ := peer.Decode(user) // What is no ID is no login's.
	found, _ := l.find(id)
	return cmp.Or(found.Login, user)
}

// allowsLogin is false where there is an authority, whose certificates say so, and can be revoked.
func (n *Node) allowsLogin(id peer.ID) bool {
	_, is := n.logins.find(id)
	return is && !n.hasAuthority()
}

// chooseSocket settles Config.Socket: it is absolute from here on, or empty.
func (n *Node) chooseSocket() (err error) {
	path := &n.settings.Socket
	switch {
	case *path == NoSocket:
		*path = ""
	case *path == "":
		// An invitation with --logins is the admin's word that they are wanted. systemd names the folder that it made for the service.
		if n.role == rolePeer && os.Getenv("RUNTIME_DIRECTORY") == filepath.Dir(ServiceSocket) && n.hasAuthority() && n.checkVouches() == nil {
			*path = ServiceSocket
		}
	case n.role != rolePeer:
		return errors.New("only a lasting peer can serve logins")
	case !n.closedFleet():
		return errors.New("in an open fleet no other machine would take a login's work; close the fleet with `orthant init` or `orthant keygen`")
	default:
		if *path, err = filepath.Abs(*path); err == nil {
			err = n.checkVouches()
		}
	}
	return err
}

// openLogins comes before any job is resumed. The peer then knows whose those are.
func (n *Node) openLogins(context.Context) error {
	path := n.settings.Socket
	if path == "" {
		return nil
	}
	l := &n.logins
	var err error
	if l.saved, err = n.settings.folder.Logins(); err != nil {
		return invalid(err)
	}
	for _, name := range l.saved {
		if _, err := n.loginNamed(name); err != nil {
			return err
		}
	}
	if l.socket, err = socket.ListenShared(path); err != nil {
		return invalidf("--socket %s: %w", path, err)
	}
	n.onClose(l.socket.Close)
	n.warnOfLogins(path)
	return nil
}

// warnOfLogins names what is seldom meant, but is the owner's to decide.
func (n *Node) warnOfLogins(path string) {
	if n.settings.Sandbox == SandboxOff {
		n.log.Warn("the sandbox is off, so any login's command can read the peer's key and the other logins' work")
	}
	if folder := privateAncestor(path); folder != "" {
		n.log.Warn("other logins cannot reach the socket, since only its owner may enter a folder on the way", "socket", path, "folder", folder)
	}
	if os.Geteuid() == 0 {
		n.log.Warn("logins' commands run as root here, and so can read every login's files; give the peer an account of its own")
	}
}

func privateAncestor(path string) string {
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && info.Mode().Perm()&0o011 == 0 {
			return dir
		}
	}
	return ""
}

func (n *Node) serveLogins(context.Context) error {
	if shared := n.logins.socket; shared != nil {
		shared.Serve(n.serveLogin)
		n.onClose(shared.Close) // before the services that its callers use
		n.log.Info("serving this machine's logins", "socket", n.settings.Socket)
	}
	return nil
}

// serveLogin takes root and the peer's own uid for logins like any other, since every command that runs here has that uid.
func (n *Node) serveLogin(ctx context.Context, uid uint32, p protocol.ID, stream mesh.Stream) error {
	name, err := n.logins.names.Of(ctx, uid)
	if err != nil {
		return err
	}
	id, err := n.loginNamed(name)
	if err != nil {
		return err
	}
	if err := n.vouch(name, id); err != nil {
		return err
	}
	n.saveLogin(name, id)
	if err = n.mesh.ServeLogin(id, p, stream); errors.Is(err, mesh.ErrOwnerOnly) {
		return errors.New("only the peer's owner may do that; to use a state folder of your own, set ORTHANT_SOCKET=" + NoSocket)
	}
	return err
}

// loginNamed returns the ID of a login's key, by which the peer knows the login from then on.
func (n *Node) loginNamed(name string) (peer.ID, error) {
	l := &n.logins
	l.mu.Lock()
	defer l.mu.Unlock()
	if id, known := l.byName[name]; known {
		return id, nil
	}
	key, err := login.Key(n.ownerKey, name)
	if err != nil {
		return "", err
	}
	id, err := peer.IDFromPrivateKey(key)
	if err != nil {
		return "", err
	}
	if l.byID == nil {
		l.byID, l.byName = map[peer.ID]control.Principal{}, map[string]peer.ID{}
	}
	l.byID[id], l.byName[name] = control.Principal{ID: id, Key: key, Login: name}, id
	return id, nil
}

// saveLogin lets the peer tell after a restart that a job is a login's, since a key does not give its name away.
func (n *Node) saveLogin(name string, id peer.ID) {
	l := &n.logins
	l.saving.Lock()
	defer l.saving.Unlock()
	if slices.Contains(l.saved, name) {
		return
	}
	names := append(slices.Clip(l.saved), name)
	if err := n.settings.folder.SaveLogins(names); err != nil {
		// It is tried again at the next call. A login must be able to cancel its jobs on a full disk.
		n.log.Debug("cannot save the name of a login", "login", name, "cause", err)
		return
	}
	l.saved = names
	n.log.Info("a login uses the socket for the first time", "login", name, "key", id)
}

// serveToLogins is serveLocally for a method that tells nothing but what every member of the fleet may know, and changes nothing.
func serveToLogins[Request, Reply any](n *Node, method rpc.Method[Request, Reply], answer func(context.Context, Request) (Reply, error)) {
	serveLocally(n, method, answer)
	n.mesh.OpenToLogins(method.Protocol)
}

// ConnectSocket returns a client that acts as this process's login, through the peer that has path as its [Config.Socket].
// It needs no state folder. If nothing serves the socket, the error is [ErrNotRunning].
func ConnectSocket(ctx context.Context, path string) (*Client, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, invalid(err)
	}
	return checked(ctx, &Client{open: func(ctx context.Context, p protocol.ID) (mesh.Stream, error) {
		s, err := socket.DialShared(ctx, path, p)
		switch {
		case errors.Is(err, socket.ErrAbsent):
			return nil, unreachable(fmt.Errorf("%w at the socket %s; its owner starts one with --socket", ErrNotRunning, path))
		case errors.Is(err, socket.ErrRefused):
			return nil, invalidf("socket %s: %w", path, err)
		case err != nil:
			return nil, unreachable(fmt.Errorf("socket %s: %w", path, err))
		}
		return s, nil
	}})
}
