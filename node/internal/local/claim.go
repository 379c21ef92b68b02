package local

import (
	"context"
	"errors"
	"fmt"

	"al.essio.dev/pkg/shellescape"

	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/node/internal/state"
)

// Claim makes this peer the only one on its state folder, which machines
// may share. A host name alone never refuses a start: hosts are renamed, folders
// are moved, and a container has a new name each time.
func Claim(ctx context.Context, folder state.Folder, answers func(context.Context, state.Holder) bool) (unlock func() error, err error) {
	unlock, err = folder.Lock()
	holder, elsewhere := folder.HolderElsewhere()
	switch locked := errors.Is(err, state.ErrLocked); {
	case locked && elsewhere:
		return nil, fmt.Errorf("%w, on the machine %s; %s", err, holder.Host, fixShared(folder))
	case locked:
		if Check(ctx, OnFolder(folder)) != nil {
			return nil, fmt.Errorf("%w, and does not answer on this machine; if it runs on another, %s", err, fixShared(folder))
		}
		return nil, fmt.Errorf("%w; stop it, or give this one its own folder with --dir", err)
	case err != nil:
		return nil, err
	}
	// Some network file systems keep each machine's locks to itself.
	if elsewhere && answers(ctx, holder) {
		_ = unlock() // the refusal is the error to show
		return nil, fmt.Errorf("the peer of %s is running on the machine %s, which shares this folder or has a copy of it; %s", folder, holder.Host, fixShared(folder))
	}
	return unlock, nil
}

func fixShared(folder state.Folder) string {
	own := shellescape.Quote(string(folder) + "-" + state.HostName())
	return fmt.Sprintf("each machine needs a state folder of its own: run `export ORTHANT_DIR=%s` here, or give that as --dir, and join with a token from the other", own)
}

// NotRunning is the error for a folder whose socket nothing serves. A socket works only on the machine that made it.
func NotRunning(folder state.Folder) error {
	if holder, elsewhere := folder.HolderElsewhere(); elsewhere {
		return rpc.Unreachable(fmt.Errorf("%w on %s on this machine; its peer was last started on %s, so run this there. If both are to be peers, %s",
			ErrNotRunning, folder, holder.Host, fixShared(folder)))
	}
	return rpc.Unreachable(fmt.Errorf("%w on %s; start one with `orthant node`", ErrNotRunning, folder))
}
