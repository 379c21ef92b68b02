package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/orthant/orthant/node/internal/state"
)

// holderPatience is how long a start waits for a peer that may run on another machine.
const holderPatience = 2 * time.Second

// claimFolder makes this peer the only one on its state folder, which machines
// may share. A host name alone never refuses a start: hosts are renamed, folders
// are moved, and a container has a new name each time.
func (n *Node) claimFolder(ctx context.Context) error {
	folder := n.settings.folder
	unlock, err := folder.Lock()
	holder, elsewhere := holderElsewhere(folder)
	switch locked := errors.Is(err, state.ErrLocked); {
	case locked && elsewhere:
		return fmt.Errorf("%w, on the machine %s; %s", err, holder.Host, fixShared(folder))
	case locked:
		if _, silent := Connect(ctx, string(folder)); silent != nil {
			return fmt.Errorf("%w, and does not answer on this machine; if it runs on another, %s", err, fixShared(folder))
		}
		return fmt.Errorf("%w; stop it, or give this one its own folder with --dir", err)
	case err != nil:
		return err
	}
	n.onClose(unlock)
	// Some network file systems keep each machine's locks to itself.
	if elsewhere && n.settings.answers(ctx, holder) {
		return fmt.Errorf("the peer of %s is running on the machine %s, which shares this folder or has a copy of it; %s", folder, holder.Host, fixShared(folder))
	}
	return nil
}

// signFolder tells other machines that share the folder where its peer runs.
func (n *Node) signFolder(context.Context) error {
	if !n.role.ownsFolder() {
		return nil
	}
	folder := n.settings.folder
	if err := folder.SaveHolder(state.Holder{Host: hostName(), Peer: n.self()}); err != nil {
		// The peer runs without it, and its user hears of a full disk from the scribe.
		n.log.Debug("cannot record where the peer runs", "cause", err)
		folder.ForgetHolder()
	}
	n.onClose(func() error {
		folder.ForgetHolder()
		return nil
	})
	return nil
}

// holderElsewhere reports whether the folder's peer was started under another host name, and not seen to stop.
func holderElsewhere(folder state.Folder) (holder state.Holder, elsewhere bool) {
	holder, _ = folder.Holder() // without it, only the lock guards the folder
	return holder, holder.Host != "" && holder.Host != hostName()
}

// answers reports whether the folder's peer is alive where it was last started.
func (s settings) answers(ctx context.Context, holder state.Holder) bool {
	saved, _ := s.folder.Fleet() // the start fails on it later
	visitor, err := s.transientMesh(saved.SwarmKey)
	if err != nil {
		return false
	}
	defer visitor.Close()
	ctx, cancel := context.WithTimeout(ctx, holderPatience)
	defer cancel()
	return visitor.Connect(ctx, holder.Peer) == nil
}

func fixShared(folder state.Folder) string {
	own := shellescape.Quote(string(folder) + "-" + hostName())
	return fmt.Sprintf("each machine needs a state folder of its own: run `export ORTHANT_DIR=%s` here, or give that as --dir, and join with a token from the other", own)
}

// notRunning is the error for a folder whose socket nothing serves. A socket works only on the machine that made it.
func notRunning(folder state.Folder) error {
	if holder, elsewhere := holderElsewhere(folder); elsewhere {
		return unreachable(fmt.Errorf("%w on %s on this machine; its peer was last started on %s, so run this there. If both are to be peers, %s",
			ErrNotRunning, folder, holder.Host, fixShared(folder)))
	}
	return unreachable(fmt.Errorf("%w on %s; start one with `orthant node`", ErrNotRunning, folder))
}

func hostName() string {
	name, _ := os.Hostname() // machines with no name are told apart by the lock alone
	return name
}
