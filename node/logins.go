package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/jobs/control"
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

// allowsLogin is false where there is an authority, whose certificates say so, and can be revoked.
func (n *Node) allowsLogin(id peer.ID) bool {
	_, is := n.logins.Find(id)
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
	err := n.logins.Recall(n.way.Folder, n.ownerKey, n.log)
	if err != nil {
		return err
	}
	if n.loginSocket, err = socket.ListenShared(path); err != nil {
		return rpc.Invalidf("--socket %s: %w", path, err)
	}
	n.onClose(n.loginSocket.Close)
	n.warnOfLogins(path)
	return nil
}

// warnOfLogins names what is seldom meant, but is the owner's to decide.
func (n *Node) warnOfLogins(path string) {
	if n.settings.Sandbox == SandboxOff {
		n.log.Warn("the sandbox is off, so any login's command can read the peer's key and the other logins' work")
	}
	if folder := socket.PrivateAncestor(path); folder != "" {
		n.log.Warn("other logins cannot reach the socket, since only its owner may enter a folder on the way", "socket", path, "folder", folder)
	}
	if os.Geteuid() == 0 {
		n.log.Warn("logins' commands run as root here, and so can read every login's files; give the peer an account of its own")
	}
}

func (n *Node) serveLogins(context.Context) error {
	if shared := n.loginSocket; shared != nil {
		shared.Serve(n.serveLogin)
		n.onClose(shared.Close) // before the services that its callers use
		n.log.Info("serving this machine's logins", "socket", n.settings.Socket)
	}
	return nil
}

// serveLogin takes root and the peer's own uid for logins like any other, since every command that runs here has that uid.
func (n *Node) serveLogin(ctx context.Context, uid uint32, p protocol.ID, stream mesh.Stream) error {
	name, err := n.loginNames.Of(ctx, uid)
	if err != nil {
		return err
	}
	id, err := n.logins.Named(name)
	if err != nil {
		return err
	}
	if err := n.vouch(name, id); err != nil {
		return err
	}
	n.logins.Save(name, id)
	if err = n.mesh.ServeLogin(id, p, stream); errors.Is(err, mesh.ErrOwnerOnly) {
		return errors.New("only the peer's owner may do that; to use a state folder of your own, set ORTHANT_SOCKET=" + NoSocket)
	}
	return err
}

// serveToLogins is serveLocally for a method that tells nothing but what every member of the fleet may know, and changes nothing.
func serveToLogins[Request, Reply any](n *Node, method rpc.Method[Request, Reply], answer func(context.Context, Request) (Reply, error)) {
	serveLocally(n, method, answer)
	n.mesh.OpenToLogins(method.Protocol)
}

func (n *Node) principalOf(id peer.ID) (control.Principal, bool) {
	found, is := n.logins.Find(id)
	return control.Principal{ID: found.ID, Key: found.Key, Login: found.Name}, is
}
