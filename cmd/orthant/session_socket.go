package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"al.essio.dev/pkg/shellescape"

	"github.com/orthant/orthant/node"
)

// socketVariable names the socket of a peer that serves logins, or is node.NoSocket.
const socketVariable = "ORTHANT_SOCKET"

// connect returns an error that is node.ErrNotRunning if the command has to do without a running peer.
func (a *app) connect(ctx context.Context) (*session, error) {
	named := os.Getenv(socketVariable)
	switch {
	case a.visit:
		return nil, node.ErrNotRunning
	case named != "" && named != node.NoSocket:
		return a.connectSocket(ctx, absolute(named))
	}
	client, err := node.Connect(ctx, a.dir)
	if err != nil && named == "" && isSocket(node.ServiceSocket) && a.hasNoFleet(err) {
		return a.connectSocket(ctx, node.ServiceSocket)
	}
	return &session{Client: client, app: a, close: func() {}}, err
}

// connectSocket never lets the command go on without that peer: work that was meant for a fleet is not for one machine to run.
func (a *app) connectSocket(ctx context.Context, path string) (*session, error) {
	client, err := node.ConnectSocket(ctx, path)
	if errors.Is(err, node.ErrNotRunning) {
		err = noSocketError(fmt.Sprintf("%v. To do without it, set %s=%s", err, socketVariable, node.NoSocket))
	}
	a.socket = path
	return &session{Client: client, app: a, close: func() {}}, err
}

// A noSocketError is node.ErrUnreachable and not node.ErrNotRunning, on which a command starts a node of its own.
type noSocketError string

func (e noSocketError) Error() string { return string(e) }
func (noSocketError) Unwrap() error   { return node.ErrUnreachable }

func isSocket(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeSocket
}

// hasNoFleet reports whether a user whose own peer could not be reached has named no fleet, and has none in the state folder.
func (a *app) hasNoFleet(unreached error) bool {
	if s := a.settings; s.Join != "" || s.SwarmKey != "" || len(s.Bootstrap) > 0 {
		return false
	}
	if usual, _ := node.DefaultDir(); a.dir == usual {
		// The login may have no home, or one that it cannot enter.
		if _, err := os.Stat(a.dir); err != nil {
			return true
		}
	}
	if !errors.Is(unreached, node.ErrNotRunning) {
		return false
	}
	recalled, err := node.Recall(node.Config{Dir: a.dir, SkipProbe: true})
	return err == nil && !namesFleet(recalled.Config) && recalled.Config.SwarmKey == nil
}

// socketToCarry is what a printed command must begin with to reach the same peer, since the variable may have been set for this command alone.
func (a *app) socketToCarry() string {
	named := os.Getenv(socketVariable)
	switch {
	case a.visit || named == "" || named == node.NoSocket && !isSocket(node.ServiceSocket):
		return ""
	case named != node.NoSocket:
		named = absolute(named)
	}
	return socketVariable + "=" + shellescape.Quote(named) + " "
}
