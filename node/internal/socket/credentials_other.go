//go:build !linux && !darwin

package socket

import "errors"

var errNoCredentials = errors.New("only Linux and macOS say which login is at the other end of a socket")

func peerUID(uintptr) (uint32, error) { return 0, errNoCredentials }
