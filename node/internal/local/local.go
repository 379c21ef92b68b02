// Package local finds the peer that runs on this machine, and keeps a state folder to one peer.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/socket"
	"github.com/orthant/orthant/node/internal/state"
)

// InfoProtocol is served by a peer of every release, to its owner and to logins.
const InfoProtocol protocol.ID = "/orthant/local/info/1"

// ErrNotRunning is exported and explained by package node.
var ErrNotRunning = errors.New("no peer is running")

// OnFolder opens calls to the peer or testnet that runs on a state folder.
func OnFolder(folder state.Folder) rpc.Opener {
	return func(ctx context.Context, p protocol.ID) (mesh.Stream, error) {
		s, err := socket.Dial(ctx, string(folder), p)
		switch {
		case errors.Is(err, socket.ErrAbsent):
			return nil, NotRunning(folder)
		case errors.Is(err, fs.ErrPermission):
			return nil, rpc.Unreachable(cmp.Or(folder.Check(), fmt.Errorf("only the user that runs the peer on %s may use it: %w", folder, err)))
		case err != nil:
			return nil, rpc.Unreachable(err)
		}
		return s, nil
	}
}

// AtSocket opens calls, as this process's login, to the peer that serves a machine's logins at path.
func AtSocket(path string) rpc.Opener {
	return func(ctx context.Context, p protocol.ID) (mesh.Stream, error) {
		s, err := socket.DialShared(ctx, path, p)
		switch {
		case errors.Is(err, socket.ErrAbsent):
			return nil, rpc.Unreachable(fmt.Errorf("%w at the socket %s; its owner starts one with --socket", ErrNotRunning, path))
		case errors.Is(err, socket.ErrRefused):
			return nil, rpc.Invalidf("socket %s: %w", path, err)
		case err != nil:
			return nil, rpc.Unreachable(fmt.Errorf("socket %s: %w", path, err))
		}
		return s, nil
	}
}

// Check returns nil if the peer accepts a call.
func Check(ctx context.Context, open rpc.Opener) error {
	s, err := open(ctx, InfoProtocol)
	if err == nil {
		s.Close()
	}
	return err
}
