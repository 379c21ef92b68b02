package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/socket"
	"github.com/orthant/orthant/node/internal/state"
)

// A Client acts on a fleet through one peer, in this process or another. It
// holds nothing open between calls, and is safe for concurrent use.
type Client struct {
	open rpc.Opener
	// folder is set if the peer is in another process, and reached through that folder's socket.
	folder state.Folder
	// onJob, if set, hears of each job that has been submitted or queued again, and of the peer that it was handed to.
	onJob func(id, via string)
}

func (c *Client) noteJob(id, via string) {
	if c.onJob != nil {
		c.onJob(id, via)
	}
}

// Connect returns a client of the peer or testnet that runs on a state folder,
// or an error that is [ErrNotRunning]. An empty dir means [DefaultDir].
func Connect(ctx context.Context, dir string) (*Client, error) {
	folder, err := stateFolder(dir)
	if err != nil {
		return nil, err
	}
	return checked(ctx, &Client{folder: folder, open: func(ctx context.Context, p protocol.ID) (mesh.Stream, error) {
		s, err := socket.Dial(ctx, string(folder), p)
		switch {
		case errors.Is(err, socket.ErrAbsent):
			return nil, notRunning(folder)
		case errors.Is(err, fs.ErrPermission):
			return nil, unreachable(cmp.Or(folder.Check(), fmt.Errorf("only the user that runs the peer on %s may use it: %w", folder, err)))
		case err != nil:
			return nil, unreachable(err)
		}
		return s, nil
	}})
}

// checked returns a client once its peer has accepted a call.
func checked(ctx context.Context, c *Client) (*Client, error) {
	wire.WarmUp()
	s, err := c.open(ctx, infoMethod.Protocol)
	if err != nil {
		return nil, err
	}
	s.Close()
	return c, nil
}
