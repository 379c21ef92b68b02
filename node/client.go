package node

import (
	"context"
	"path/filepath"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/local"
	"github.com/orthant/orthant/node/internal/rpc"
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
	return checked(ctx, &Client{folder: folder, open: local.OnFolder(folder)})
}

// ConnectSocket returns a client that acts as this process's login, through the peer that has path as its [Config.Socket].
// It needs no state folder. If nothing serves the socket, the error is [ErrNotRunning].
func ConnectSocket(ctx context.Context, path string) (*Client, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, rpc.Invalid(err)
	}
	return checked(ctx, &Client{open: local.AtSocket(path)})
}

// checked returns a client once its peer has accepted a call.
func checked(ctx context.Context, c *Client) (*Client, error) {
	wire.WarmUp()
	if err := local.Check(ctx, c.open); err != nil {
		return nil, err
	}
	return c, nil
}
